use datafusion::arrow::datatypes::SchemaRef;
use flowsieve_udfs::context::Part;
use schemars::JsonSchema;
use serde::Deserialize;

use super::partitions::Piece;
use super::{Flaw, Job, Output, Place, Read, Stage};
use crate::error::{Error, Result};
use crate::lake::manifest::{Recipe, Table};
use crate::models::detector::{Detector, scored_schema};
use crate::scoring::feed::{Feed, is_near};
use crate::scoring::history::History;
use crate::scoring::{self, Scorer};
use crate::sql::Session;

/// Gives every row of a table its verdict.
#[derive(Deserialize, JsonSchema)]
pub struct Score {
    /// The table to score.
    on: String,
    /// A `train` stage, or a stored model such as `kdd99.detector@2`.
    model: String,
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
        let detector = scoring::load(scoring::find_bundle(job.lake, &self.model, Some(job.schema))?)?;
        Ok(Output::Table(job.score(&self.on, detector)?, None))
    }
}

impl Job<'_> {
    /// Scores the partitions of the table `on` whose rows, or whose rows' context, may have changed.
    pub fn score(&self, on: &str, detector: Detector) -> Result<Table> {
        let (table, deriver) = (self.table(on)?, &detector.deriver);
        deriver.check(&table.schema())?;
        if let Some((column, file)) = self.gaps.iter().find(|(column, _)| deriver.requires(column)) {
            return Err(Error::input(file, format!("the model needs the column `{column}`, which this file lacks")));
        }
        let pieces = self.pieces(on, |own, other| is_near(deriver, own, other))?;
        let mut history = self.history(&detector, table, &pieces)?;
        let scorer = Scorer::new(detector, Some(self.run_id));
        self.remake(pieces, &scored_schema(&table.schema()), |partition, near, writer| {
            let rows = self.session.scan(&self.lake.store, &near.part(|other| other == partition))?;
            writer.write(Scorer::score_all(&scorer, rows, &mut history), Ok)
        })
    }

    /// That of the stale pieces' rows.
    fn history(&self, detector: &Detector, table: &Table, pieces: &[Piece]) -> Result<History> {
        let stale: Vec<_> = pieces.iter().filter(|piece| piece.is_stale()).map(|piece| piece.partition).collect();
        let around = table
            .part(|other| !stale.contains(&other) && stale.iter().any(|own| is_near(&detector.deriver, own, other)));
        let own = stale.iter().map(|&own| (table.part(|other| other == own), Part::Both));
        let task = self.session.context.task_ctx();
        let feed = Feed::of_parts(own.chain([(around, Part::History)]).collect(), self.lake, &task);
        History::gather(detector, &Feed { is_whole: stale.len() == pieces.len(), ..feed })
    }
}
