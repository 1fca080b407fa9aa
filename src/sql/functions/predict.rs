use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use flowsieve_udfs::Doc;
use flowsieve_udfs::spool::{Batches, Spool};
use flowsieve_udfs::table::{Call, Function, bind};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Surroundings, batches, lineage, rows_of};
use crate::models::detector::scored_schema;
use crate::parallel;
use crate::scoring::explainers::DETECTOR;
use crate::scoring::{self, Scorer, history};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "predict",
        syntax: "predict(t, model => 'detector')",
        description: "`t` with the columns of [`scored`](lake.md#tables), as the `score` stage gives them, and a NULL `run_id`. \
            `model` is a name such as `detector`, `kdd99.detector` or `detector@2`.\n\nRows whose `ts`, `src_ip` and `dst_ip` \
            come unchanged from a table of the lake get their host context from that whole table, whatever the filter. Any \
            other rows, such as a file's, are their own history.",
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

    fn run(&self, input: Spool, _: SchemaRef) -> Result<Batches> {
        let around = Surroundings::of(&input)?;
        let model = self.model.as_deref().unwrap_or(DETECTOR);
        let detector = scoring::load(scoring::find_bundle(&around.lake, model, around.home.as_deref())?)?;
        detector.deriver.check(input.schema())?;
        let contexts = detector.deriver.context.as_ref().map(|inputs| around.contexts(inputs, &input, &self.history));
        let (rows, scorer) = (history::attach(rows_of(&input), contexts.transpose()?), Scorer::new(detector, None));
        Ok(batches(parallel::lazily(rows, move |batch| scorer.score(&batch))))
    }
}
