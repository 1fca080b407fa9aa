use datafusion::arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flaw, Job, Output, Place, Read, Stage, settings};
use crate::alerts::{self, Grouping};
use crate::error::Result;
use crate::lake::manifest::Recipe;
use crate::sql::Session;

/// Groups flagged flows by host, class and time, and gives each group its reasons.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Alerts {
    /// A `score` stage's table, or some of its rows.
    on: String,
    /// The pause after which a host's next flagged flow begins a new alert.
    #[serde(default = "default_gap")]
    #[schemars(range(min = 0, max = 1_000_000))]
    gap_minutes: f64,
}

fn default_gap() -> f64 {
    90.0
}

impl Stage for Alerts {
    fn reads(&self, _: &Session) -> Result<Vec<Read>, Vec<Flaw>> {
        Ok(vec![Read::table("on", &self.on)])
    }

    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        place.columns("on", &self.on, &alerts::NEEDS).map(|_| Some(alerts::schema()))
    }

    fn recipe(&self) -> Recipe {
        settings(self)
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let grouping = Grouping {
            lake: job.lake,
            session: job.session,
            home: job.schema,
            scored: job.table(&self.on)?,
            before: job.lake.manifest.table(job.schema, job.name),
            gap: (self.gap_minutes * 60e6) as i64,
        };
        Ok(Output::Table(job.store(job.name, grouping.alerts()?)?, None))
    }
}
