use datafusion::arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Flaw, Job, Output, Place, Stage, settings};
use crate::error::{Error, Result};
use crate::ingest::{Options, Plan, Request};
use crate::lake::manifest::{Column, Recipe};

/// Reads files into a table.
#[derive(Deserialize, JsonSchema)]
pub struct Ingest {
    /// Files, folders, globs or URLs.
    from: Paths,
    /// In folders, read only the files whose names match one of these globs.
    #[serde(default)]
    only: Vec<String>,
    /// Keep the rows of files that have since been deleted or replaced.
    #[serde(default)]
    keep_missing: bool,
    #[serde(flatten)]
    options: Options,
    #[serde(skip)]
    plan: Option<Plan>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Paths {
    One(String),
    Many(#[schemars(length(min = 1))] Vec<String>),
}

/// Where a setting takes files or a table, a table's name has no `/` and no extension.
pub fn names_table(given: &str) -> bool {
    given.strip_prefix("public.").unwrap_or(given).bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Paths {
    pub fn table(&self) -> Option<&str> {
        match self {
            Self::One(name) if names_table(name) => Some(name),
            _ => None,
        }
    }

    pub fn all(&self) -> &[String] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Many(paths) => paths,
        }
    }
}

impl Ingest {
    pub fn of(from: Paths, options: Options) -> Self {
        Self { from, only: Vec::new(), keep_missing: false, options, plan: None }
    }
}

impl Stage for Ingest {
    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        self.options.check().map_err(|(key, cause)| vec![Flaw::at(key, cause, None)])?;
        let request =
            Request { paths: self.from.all(), only: &self.only, options: &self.options, mirror: !self.keep_missing };
        // The table may be another kind of stage's, from before the pipeline was edited.
        let before =
            place.lake.manifest.table(place.schema, place.name).filter(|table| !table.ledger.sources.is_empty());
        let planned = Plan::new(place.lake, before, &request).and_then(|plan| self.plan.insert(plan).columns());
        let columns = planned.map_err(|error| vec![Flaw::at("from", error, None)])?;
        Ok(Some(Column::schema(&columns)))
    }

    fn recipe(&self) -> Recipe {
        settings(&self.options)
    }

    fn changes(&self) -> Option<Vec<String>> {
        const LISTED: usize = 3;
        let mut changes = self.plan.as_ref()?.changes();
        if changes.len() > LISTED + 1 {
            let more = changes.split_off(LISTED).len();
            changes.push(format!("{more} more files differ"));
        }
        Some(changes)
    }

    fn reading(&self) -> Option<&Options> {
        Some(&self.options)
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let plan = self.plan.take().ok_or_else(|| Error::Data("the stage was not checked".to_owned()))?;
        let (table, report) = plan.run(job.lake, job.schema, job.name)?;
        Ok(Output::Table(table, Some(report)))
    }
}
