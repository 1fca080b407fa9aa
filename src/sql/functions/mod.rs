//! The functions over tables that need the lake's models.

mod lineage;
mod predict;
mod shap;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::{HashSet, exec_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use flowsieve_udfs::context::{Contexts, Part, Stream};
use flowsieve_udfs::kernels::hash::hash_values;
use flowsieve_udfs::spool::{Batches, Spool};
use flowsieve_udfs::table::Function;
use serde_json::{Map, Value};

use super::{Scope, Session};
use crate::error::Result;
use crate::features::derive::Deriver;
use crate::lake::Lake;
use crate::lake::manifest::PUBLIC;
use crate::scoring::detectors::{DETECTOR, Detectors};
use crate::scoring::history;

pub const FUNCTIONS: &[Function] = &[predict::FUNCTION, shap::FUNCTION];

/// The commit that a session sees, and its models.
pub struct Surroundings {
    detectors: Detectors,
}

/// The model that a call names.
pub fn model_of(function: &str, arguments: &Map<String, Value>) -> Option<String> {
    let given = arguments.get("model").and_then(Value::as_str);
    given.or((function == predict::FUNCTION.doc.name).then_some(DETECTOR)).map(str::to_owned)
}

impl Surroundings {
    /// `home` is the schema of a model that goes by its bare name.
    pub fn new(lake: &Lake, home: Option<&str>) -> Self {
        Self { detectors: Detectors::new(lake, home) }
    }

    fn of(task: &TaskContext) -> Result<Arc<Self>> {
        let found = task.session_config().get_extension::<Self>();
        Ok(found.ok_or_else(|| exec_datafusion_err!("this query has no lake to find a model in"))?)
    }

    /// The contexts of the input's rows, if the model reads them: among the lake's tables `from`, or else among themselves.
    fn contexts(&self, deriver: &Deriver, input: &Spool, from: &[lineage::Name]) -> Result<Option<Contexts>> {
        let Some(inputs) = &deriver.context else { return Ok(None) };
        let (mut stream, lake) = (Stream::new(inputs, input.task()), &self.detectors.lake);
        let part = if from.is_empty() { Part::Both } else { Part::Asking };
        input.batches().try_for_each(|batch| stream.add(&batch?, part))?;
        let (session, days) = (Session::new(lake, Scope::Pipeline(PUBLIC))?, stream.days());
        // Two tables may hold one flow, as `raw` and `scored` do.
        let (may_overlap, mut seen) = (from.len() > 1, HashSet::new());
        for table in from.iter().filter_map(|(schema, name)| lake.manifest.table(schema, name)) {
            lineage::check_sensor(inputs, table, input.schema())?;
            let near = table.part(|partition| {
                partition.is_mixed() || partition.date.is_some_and(|date| days.contains(&date.to_epoch_days().into()))
            });
            let narrow =
                near.with_columns(|name| inputs.iter().any(|input| input == name) || (may_overlap && name == "row_id"));
            for batch in session.scan(&lake.store, &narrow)? {
                let mut batch = batch?;
                if let Some(ids) = batch.column_by_name("row_id") {
                    batch = filter_record_batch(
                        &batch,
                        &hash_values(ids)?.into_iter().map(|id| seen.insert(id)).collect(),
                    )?;
                }
                stream.add(&batch, Part::History)?;
            }
        }
        history::finish(stream, deriver, from.is_empty()).map(Some)
    }
}

fn rows_of(input: &Spool) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
    input.batches().map(|batch| Ok(batch?))
}

fn batches(rows: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Batches {
    Box::new(rows.map(|batch| batch.map_err(DataFusionError::from)))
}
