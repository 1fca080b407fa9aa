use std::collections::BTreeSet;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use flowsieve_udfs::kernels::columns::text;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Flaw, Job, Output, Place, Read, Stage};
use crate::error::{Error, Result};
use crate::lake::Lake;
use crate::lake::manifest::{Recipe, Table};
use crate::lake::registry::Found;
use crate::models::bundle::Bundle;
use crate::models::detector::{Detector, scored_schema};
use crate::sql::Session;

/// Gives every row of a table its verdict.
#[derive(Deserialize, JsonSchema)]
pub struct Score {
    /// The table to score.
    on: String,
    /// A `train` stage, or a stored model such as `kdd99.detector@2`.
    model: String,
}

/// A registered version's bundle, which knows its number.
pub fn load(lake: &Lake, found: &Found) -> Result<Bundle> {
    let mut bundle = Bundle::from_bytes(&lake.store.read(&found.version.path)?, &found.version.path)?;
    bundle.card.version = Some(found.version.number);
    Ok(bundle)
}

/// Scores a stream of rows, and notes the labels that the model has no class for.
pub struct Scorer<'a> {
    detector: &'a Detector,
    run_id: &'a str,
    unseen: BTreeSet<String>,
}

impl<'a> Scorer<'a> {
    /// Enough to show what is wrong, even if the label is the wrong column.
    const LISTED: usize = 8;

    pub fn new(detector: &'a Detector, run_id: &'a str) -> Self {
        Self { detector, run_id, unseen: BTreeSet::new() }
    }

    pub fn score(
        &mut self,
        rows: impl Iterator<Item = Result<RecordBatch>> + Send,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let mut state = Vec::new();
        rows.map(move |batch| {
            let batch = batch?;
            for label in
                batch.column_by_name("label").map(|labels| text(labels)).transpose()?.iter().flatten().flatten()
            {
                if self.unseen.len() <= Self::LISTED
                    && self.detector.card.classes.iter().all(|(class, _)| class != label)
                    && !self.unseen.contains(label)
                {
                    self.unseen.insert(label.to_owned());
                }
            }
            self.detector.score(&batch, &mut state, self.run_id)
        })
    }

    pub fn report_unseen(self) {
        if !self.unseen.is_empty() {
            let names: Vec<&str> = self.unseen.iter().take(Self::LISTED).map(String::as_str).collect();
            let more = if self.unseen.len() > Self::LISTED { ", ..." } else { "" };
            tracing::warn!(
                "the model never predicts these labels, which its training left unseen or renamed: {}{more}",
                names.join(", ")
            );
        }
    }
}

impl Stage for Score {
    fn reads(&self, _: &Session) -> Result<Vec<Read>, Vec<Flaw>> {
        Ok(vec![Read::table("on", &self.on), Read { name: self.model.clone(), is_model: true, key: Some("model") }])
    }

    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        place.columns("on", &self.on, &[]).map(|on| Some(scored_schema(&on)))
    }

    fn recipe(&self) -> Recipe {
        Recipe::new()
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let found = job.lake.manifest.find_model(&self.model, Some(job.schema))?;
        let detector = Detector::load(load(job.lake, &found)?, job.device.resolve()?)?;
        Ok(Output::Table(job.score(&self.on, &detector)?, None))
    }
}

impl Job<'_> {
    /// Scores the changed partitions of the table `on`.
    pub fn score(&self, on: &str, detector: &Detector) -> Result<Table> {
        let input = self.table(on)?.schema();
        detector.check(&input)?;
        if let Some((column, file)) = self.gaps.iter().find(|(column, _)| detector.requires(column)) {
            return Err(Error::input(file, format!("the model needs the column `{column}`, which this file lacks")));
        }
        let mut scorer = Scorer::new(detector, self.run_id);
        let table = self.by_partition(on, 0, &scored_schema(&input), |_, rows, writer| {
            writer.write(scorer.score(self.session.scan(&self.lake.store, rows)?), Ok)
        })?;
        scorer.report_unseen();
        Ok(table)
    }
}
