//! Functions over tables: `f(table, name => value, ...)`.
//!
//! A call is planned as a node that holds the function's name and its arguments as JSON, and does
//! no work until it is executed.

mod deduplicate;
mod execution;
mod host_context;
mod neighbors;
mod planning;
mod rows;
mod select_features;
mod smote;
mod split;
mod undersample;

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::execution::CallQueryPlanner;
pub use self::planning::{Registry, called};
pub use self::rows::{id_type, ids};
use crate::roles::Role;
use crate::spool::{Batches, Spool};
use crate::{Doc, suggest};

pub const FUNCTIONS: &[Function] = &[
    split::STRATIFIED,
    split::BY_TIME,
    split::BY_METHOD,
    deduplicate::FUNCTION,
    undersample::FUNCTION,
    smote::FUNCTION,
    neighbors::FUNCTION,
    select_features::FUNCTION,
    host_context::FUNCTION,
];

#[derive(Debug)]
pub struct Function {
    pub doc: Doc,
    pub bind: fn(&Value) -> Result<Arc<dyn Call>, serde_json::Error>,
}

pub type BatchMap = Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// A function with its arguments.
pub trait Call: Debug + Send + Sync {
    /// Further arguments, which follow from how the input is made.
    fn implied(&self, _input: &LogicalPlan) -> Map<String, Value> {
        Map::new()
    }

    /// A column of the input and the output, on which a filter gives the same rows before the call as after it.
    fn passes_filters_on(&self, _input: &Schema) -> Option<&'static str> {
        None
    }

    /// Checks the arguments against the input, and gives the output's fields.
    fn fields(&self, input: &Schema) -> Result<Vec<Field>>;

    /// A map of each batch by itself, if that is all the call needs. Then its input streams, and `run` is not called.
    fn row_wise(&self, _task: &TaskContext, _input: &Schema) -> Result<Option<BatchMap>> {
        Ok(None)
    }

    /// Computes the output. It runs on a thread that may block.
    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches>;
}

pub fn bind<C: Call + DeserializeOwned + 'static>(arguments: &Value) -> Result<Arc<dyn Call>, serde_json::Error> {
    Ok(Arc::new(C::deserialize(arguments)?))
}

fn default_label() -> String {
    "label".to_owned()
}

/// The position of a column that an argument names.
fn column(input: &Schema, name: &str) -> Result<usize> {
    input.index_of(name).map_err(|_| {
        plan_datafusion_err!(
            "there is no column `{name}`; {}",
            suggest::hint(name, input.fields().iter().map(|f| f.name()))
        )
    })
}

/// As [`column`], but a table of unlabelled rows may lack `label`.
fn label_column(input: &Schema, name: &str) -> Result<Option<usize>> {
    if name == default_label() { Ok(input.index_of(name).ok()) } else { column(input, name).map(Some) }
}

/// The feature columns, less the one that a call names as its label.
fn features(input: &Schema, label: Option<usize>) -> Vec<usize> {
    let is_feature = |&i: &usize| {
        Some(i) != label && Role::of(input.field(i)) == Role::Feature && !input.field(i).data_type().is_nested()
    };
    (0..input.fields().len()).filter(is_feature).collect()
}

fn fields_of(input: &Schema) -> Vec<Field> {
    input.fields().iter().map(|field| field.as_ref().clone()).collect()
}

/// Refuses a count that is zero or past its limit.
fn within(name: &str, value: usize, most: usize) -> Result<()> {
    if (1..=most).contains(&value) { Ok(()) } else { plan_err!("`{name}` must be from 1 to {most}, not {value}") }
}
