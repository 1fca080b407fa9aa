use datafusion::arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Flaw, Job, Output, Place, Read, Stage, in_sql};
use crate::error::Result;
use crate::lake::manifest::Recipe;
use crate::sql::Session;
use crate::{evaluate, scoring};

/// Measures a scored table against its labels, split by split.
#[derive(Deserialize, JsonSchema)]
pub struct Evaluate {
    /// A `score` stage's table.
    on: String,
}

impl Stage for Evaluate {
    fn reads(&self, _: &Session) -> Result<Vec<Read>, Vec<Flaw>> {
        Ok(vec![Read::table("on", &self.on)])
    }

    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        place.columns("on", &self.on, &evaluate::NEEDS).map(|_| Some(evaluate::schema()))
    }

    fn recipe(&self) -> Recipe {
        Recipe::new()
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let card = |model: &str| scoring::find_bundle(job.lake, model, None).ok().map(|bundle| bundle.card);
        let metrics = evaluate::metrics(job.session, &in_sql(&self.on), &job.table(&self.on)?.schema(), card)?;
        Ok(Output::Table(job.store(job.name, metrics)?, None))
    }
}
