//! The functions over tables that need the lake's models.

mod lineage;
mod predict;
mod shap;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::exec_datafusion_err;
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use flowsieve_udfs::spool::{Batches, Spool};
use flowsieve_udfs::table::Function;
use serde_json::{Map, Value};

use crate::error::Result;
use crate::features::derive::Deriver;
use crate::lake::Lake;
use crate::scoring::detectors::{DETECTOR, Detectors};
use crate::scoring::feed::{Feed, Rows};

pub const FUNCTIONS: &[Function] = &[predict::FUNCTION, shap::FUNCTION];

/// The model that a call names.
pub fn model_of(function: &str, arguments: &Map<String, Value>) -> Option<String> {
    let given = arguments.get("model").and_then(Value::as_str);
    given.or((function == predict::FUNCTION.doc.name).then_some(DETECTOR)).map(str::to_owned)
}

/// The models of the commit that the query sees.
fn detectors(task: &TaskContext) -> Result<Arc<Detectors>> {
    let found = task.session_config().get_extension();
    Ok(found.ok_or_else(|| exec_datafusion_err!("this query has no lake to find a model in"))?)
}

/// The input's rows among those of the lake's tables `from`, or else among themselves.
fn feed<'a>(input: &'a Spool, from: &[lineage::Name], deriver: &Deriver, lake: &'a Lake) -> Result<Feed<'a>> {
    let tables: Vec<_> = from.iter().filter_map(|(schema, name)| lake.manifest.table(schema, name)).collect();
    match tables.is_empty() || !deriver.looks_back() {
        true => Ok(Feed::of_whole(|_| Ok(rows_of(input)), input.task())),
        false => Feed::among(|| rows_of(input), &tables, deriver, lake, input.task()),
    }
}

fn rows_of(input: &Spool) -> Rows<'static> {
    Box::new(input.batches().map(|batch| Ok(batch?)))
}

fn batches(rows: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Batches {
    Box::new(rows.map(|batch| batch.map_err(DataFusionError::from)))
}
