//! The columns that a layout computes from others.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use flowsieve_udfs::roles::Role;

use crate::error::Result;
use crate::lake::system::timestamp;
use crate::sql::{self, Session};

/// The value of `sql` in each row, and its role. `None` if it reads one of `optional`, which the rows lack.
pub fn evaluate(sql: &str, rows: &RecordBatch, optional: &[&str]) -> Result<Option<(ArrayRef, Role)>> {
    static STATE: OnceLock<SessionState> = OnceLock::new();
    let state = match STATE.get() {
        Some(state) => state,
        None => Session::empty().map(|session| STATE.get_or_init(|| session.context.state()))?,
    };
    sql::parse_one(&format!("SELECT {sql}"))?;
    let schema = DFSchema::try_from(rows.schema())?;
    let expr = match state.create_logical_expr(sql, &schema) {
        Err(error) if missing_column(&error).is_some_and(|name| optional.contains(&name)) => return Ok(None),
        expr => expr?,
    };
    let read =
        expr.column_refs().into_iter().filter_map(|column| rows.schema_ref().field_with_name(column.name()).ok());
    let role = read.map(Role::of).find(|role| *role == Role::Label).unwrap_or(Role::Feature);
    let values = sql::compile(state, expr, Arc::new(schema))?.evaluate(rows)?.into_array(rows.num_rows())?;
    let stored = match values.data_type() {
        DataType::Timestamp(..) | DataType::Date32 => timestamp(),
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        kind if kind.is_integer() => DataType::Int64,
        kind => kind.clone(),
    };
    Ok(Some((cast(&values, &stored)?, role)))
}

fn missing_column(error: &DataFusionError) -> Option<&str> {
    match error.find_root() {
        DataFusionError::SchemaError(error, _) => match error.as_ref() {
            SchemaError::FieldNotFound { field, .. } => Some(field.name()),
            _ => None,
        },
        _ => None,
    }
}
