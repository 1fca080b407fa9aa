use datafusion::arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Flaw, Job, Output, Place, Read, Stage, in_sql};
use crate::error::Result;
use crate::evaluate;
use crate::lake::manifest::{Recipe, Table};
use crate::sql::Session;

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
        let trained_on =
            |model: &str| job.lake.manifest.find_model(model, None).ok().map(|found| found.version.classes);
        let metrics = evaluate::metrics(job.session, &in_sql(&self.on), trained_on);
        let files = job.writer(evaluate::schema(), None).write(std::iter::once(metrics), Ok)?;
        Ok(Output::Table(Table::of(&evaluate::schema(), files), None))
    }
}
