//! A query's result in the types that files hold.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use flowsieve_udfs::roles::traced_schema;

use crate::error::Result;
use crate::lake::system::timestamp;

/// The result's columns with their roles, and with the lake's one type for text and one for times.
pub fn stored_schema(plan: &LogicalPlan) -> SchemaRef {
    fn stored(kind: &DataType) -> DataType {
        match kind {
            DataType::Dictionary(_, values) => stored(values),
            DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
            DataType::Timestamp(..) => timestamp(),
            other => other.clone(),
        }
    }
    let traced = traced_schema(plan);
    let fields = traced
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_data_type(stored(field.data_type())).with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?).map_err(Into::into)
}
