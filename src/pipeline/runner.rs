//! Runs a checked pipeline, with a commit for each stage.

use std::collections::BTreeMap;
use std::time::Instant;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::check::{Checked, bind_stored};
use crate::error::{Error, Result};
use crate::ingest::{Options, Report};
use crate::lake::Lake;
use crate::lake::manifest::{Manifest, Table};
use crate::lake::system::{self, RunRow};
use crate::sql::{Scope, Session};
use crate::stages::{Job, Output};
use crate::{VERSION, progress};

pub struct Run {
    pub run_id: String,
    /// Up to the first that failed.
    pub stages: Vec<StageRun>,
    pub error: Option<Error>,
}

#[derive(Debug, Serialize)]
pub struct StageRun {
    pub name: String,
    pub kind: &'static str,
    pub status: Status,
    pub reasons: Vec<String>,
    pub started: DateTime<Utc>,
    pub seconds: f64,
    /// Of its table, or that its model was trained on.
    pub rows: Option<u64>,
    /// Its warnings.
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingest: Option<Report>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub enum Status {
    Ran,
    Cached,
    Failed,
}

impl From<Status> for &str {
    fn from(status: Status) -> Self {
        match status {
            Status::Ran => "ran",
            Status::Cached => "cached",
            Status::Failed => "failed",
        }
    }
}

/// Unique, and sorts by time.
pub fn new_run_id() -> String {
    format!("{}-{:.6}", Utc::now().format("%Y%m%dT%H%M%S%3f"), uuid::Uuid::new_v4().simple().to_string())
}

impl Checked {
    /// A stage's failure is in the result, and in the table `runs`. The stages before it stay committed.
    pub fn run(&mut self, lake: &mut Lake) -> Run {
        let mut run = Run { run_id: new_run_id(), stages: Vec::new(), error: None };
        for index in self.order.clone() {
            let (step, clock) = (&self.definition.steps[index], Instant::now());
            let mut stage = StageRun {
                name: step.name.clone(),
                kind: step.kind.map_or("", |kind| kind.name),
                status: Status::Cached,
                reasons: Vec::new(),
                started: Utc::now(),
                seconds: 0.0,
                rows: None,
                notes: Vec::new(),
                ingest: None,
            };
            run.error = self.run_step(index, lake, &run.run_id, &mut stage).err();
            stage.seconds = clock.elapsed().as_secs_f64();
            stage.notes.extend(progress::take_warnings());
            if run.error.is_some() {
                stage.status = Status::Failed;
            }
            tracing::info!("{}: {} in {:.1} s", stage.name, <&str>::from(stage.status), stage.seconds);
            run.stages.push(stage);
            if run.error.is_some() {
                break;
            }
        }
        let recorded = self.record(lake, &run);
        run.error = run.error.or(recorded.err());
        run
    }

    fn run_step(&mut self, index: usize, lake: &mut Lake, run_id: &str, report: &mut StageRun) -> Result<()> {
        let (schema, name, owner) = (self.definition.name.clone(), report.name.clone(), self.definition.source.owner());
        let (recipe, reading) = (self.recipe(index, &lake.manifest), self.reading(index).cloned().unwrap_or_default());
        let gaps = self.gaps(index, &lake.manifest);
        report.reasons = self.reasons(index, &recipe, &lake.manifest);
        let Some(stage) = &mut self.definition.steps[index].stage else { return Ok(()) };
        if !report.reasons.is_empty() {
            report.status = Status::Ran;
            tracing::info!("{name}: running, because {}", report.reasons.join("; "));
        }
        if report.status == Status::Ran || stage.changes().is_some() {
            let _spinner = progress::spinner(name.clone());
            let session = Session::new(lake, Scope::Pipeline(&schema))?;
            let links = || self.links[index].iter().filter(|link| !link.read.is_model);
            bind_stored(&session, lake, links())?;
            let tables = links()
                .filter_map(|link| {
                    Some((link.read.name.clone(), lake.manifest.table(&link.schema, &link.name)?.clone()))
                })
                .collect();
            let contents = |manifest: &Manifest| {
                manifest.schemas.get(&schema).map(|own| (own.tables.clone(), own.models.clone())).unwrap_or_default()
            };
            let before = contents(&lake.manifest);
            let mut output = stage.run(&mut Job {
                lake,
                session: &session,
                schema: &schema,
                name: &name,
                run_id,
                recipe: &recipe,
                tables,
                reading,
                gaps,
            })?;
            if let Output::Table(table, ingested) = &mut output {
                (table.recipe, report.ingest) = (recipe, ingested.take());
                // An ingest runs every time, and reports on the files as they are then.
                if report.ingest.is_none() {
                    table.notes = progress::take_warnings();
                }
            }
            if !matches!(&output, Output::Table(table, _) if before.0.get(&name) == Some(table)) {
                lake.commit(|manifest| {
                    if contents(manifest) != before {
                        return Err(Error::Lake(format!(
                            "another run of `{schema}` is writing to it; run this one again when that one has ended"
                        )));
                    }
                    manifest.namespace(&schema).owner = Some(owner.clone());
                    match &output {
                        Output::Table(table, _) => {
                            drop(manifest.namespace(&schema).tables.insert(name.clone(), table.clone()))
                        }
                        Output::Model(version) => manifest.add_version(&schema, &name, version),
                    }
                    Ok(())
                })?;
            }
        }
        report.notes = lake.manifest.table(&schema, &name).map(|table| table.notes.clone()).unwrap_or_default();
        let trained_on =
            || lake.manifest.find_model(&name, Some(&schema)).ok().map(|found| found.version.training_rows);
        report.rows =
            if report.kind == "train" { trained_on() } else { lake.manifest.table(&schema, &name).map(Table::rows) };
        Ok(())
    }

    /// How the files behind a step were read.
    fn reading(&self, index: usize) -> Option<&Options> {
        let own = self.definition.steps[index].stage.as_ref()?.reading();
        own.or_else(|| self.links[index].iter().find_map(|link| self.reading(link.step?)))
    }

    /// The columns that some of the files behind a step lack.
    fn gaps(&self, index: usize, manifest: &Manifest) -> BTreeMap<String, String> {
        let mut gaps = BTreeMap::new();
        for link in self.links[index].iter().filter(|link| !link.read.is_model) {
            gaps.extend(manifest.table(&link.schema, &link.name).map(Table::gaps).unwrap_or_default());
            gaps.extend(link.step.map(|step| self.gaps(step, manifest)).unwrap_or_default());
        }
        gaps
    }

    /// Adds the run to `runs`. If it succeeded, its pipeline becomes the default.
    fn record(&self, lake: &mut Lake, run: &Run) -> Result<()> {
        let (pipeline, error) = (&self.definition.name, run.error.as_ref().map(Error::to_string));
        let params = serde_json::json!(self.definition.params.values).to_string();

        let row = |stage: &StageRun| RunRow {
            run_id: &run.run_id,
            pipeline,
            stage: stage.name.clone(),
            kind: stage.kind,
            status: stage.status.into(),
            reason: Some(stage.reasons.join("; ")).filter(|reason| !reason.is_empty()),
            started: stage.started,
            seconds: stage.seconds,
            rows: stage.rows,
            notes: Some(stage.notes.join("\n")).filter(|notes| !notes.is_empty()),
            error: error.as_deref().filter(|_| stage.status == Status::Failed),
            params: &params,
            version: VERSION,
        };
        let files = system::write_runs(&lake.store, &run.stages.iter().map(row).collect::<Vec<_>>())?;
        lake.commit(|manifest| {
            manifest.runs.extend(files.iter().cloned());
            if run.error.is_none() || manifest.default_pipeline.is_none() {
                manifest.default_pipeline = Some(pipeline.clone());
            }
            Ok(())
        })
    }
}
