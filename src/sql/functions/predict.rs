use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use flowsieve_udfs::Doc;
use flowsieve_udfs::spool::{Batches, Spool};
use flowsieve_udfs::table::{BatchMap, Call, Function, bind};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{batches, detectors, feed, lineage, rows_of};
use crate::models::detector::scored_schema;
use crate::scoring::Scorer;
use crate::scoring::detectors::DETECTOR;
use crate::scoring::history::History;

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "predict",
        syntax: "predict(t, model => 'detector')",
        description: "`t` with the columns of [`scored`](lake.md#tables), as the `score` stage gives them, and a NULL `run_id`. \
            `model` is a name such as `detector`, `kdd99.detector` or `detector@2`.\n\nRows from a table of the lake get their \
            host context and windows from that whole table, whatever the filter. A file's rows are their own history, and so are rows in \
            which the query has changed a column that context is made of, such as `ts`, `duration` or `sensor`.",
    },
    bind: bind::<Predict>,
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Predict {
    model: Option<String>,
    #[serde(default)]
    history: Vec<lineage::Name>,
}

impl Call for Predict {
    fn implied(&self, input: &LogicalPlan) -> Map<String, Value> {
        lineage::history(input)
    }

    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        Ok(scored_schema(input).fields().iter().map(|field| field.as_ref().clone()).collect())
    }

    fn row_wise(&self, task: &TaskContext, input: &Schema) -> Result<Option<BatchMap>> {
        let scorer = self.scorer(task, input)?;
        Ok((!scorer.detector.deriver.looks_back()).then(|| Arc::new(move |batch| Ok(scorer.score(&batch, None)?)) as _))
    }

    fn run(&self, input: Spool, _: SchemaRef) -> Result<Batches> {
        let (detectors, scorer) = (detectors(input.task())?, self.scorer(input.task(), input.schema())?);
        let feed = feed(&input, &self.history, &scorer.detector.deriver, &detectors.lake)?;
        let history = History::gather(&scorer.detector, &feed)?;
        Ok(batches(Scorer::score_all(scorer, rows_of(&input), history)))
    }
}

impl Predict {
    fn scorer(&self, task: &TaskContext, input: &Schema) -> Result<Scorer> {
        let detector = detectors(task)?.get(self.model.as_deref().unwrap_or(DETECTOR))?;
        detector.deriver.check(input)?;
        Ok(Scorer::new(detector, None))
    }
}
