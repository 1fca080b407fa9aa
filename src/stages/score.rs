use datafusion::arrow::datatypes::SchemaRef;
use flowsieve_udfs::context::{Contexts, Part, Stream};
use schemars::JsonSchema;
use serde::Deserialize;

use super::partitions::Piece;
use super::{Flaw, Job, Output, Place, Read, Stage};
use crate::error::{Error, Result};
use crate::features::derive::Deriver;
use crate::lake::manifest::{Recipe, Table};
use crate::models::detector::{Detector, scored_schema};
use crate::scoring::{self, Scorer, history};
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
        let pieces = self.pieces(on, |own, other| deriver.context.is_some() && history::is_near(own, other))?;
        let mut contexts = self.contexts(deriver, table, &pieces)?;
        let scorer = Scorer::new(detector, Some(self.run_id));
        self.remake(pieces, &scored_schema(&table.schema()), |partition, near, writer| {
            let rows = self.session.scan(&self.lake.store, &near.part(|other| other == partition))?;
            writer.write(scorer.score_all(rows, contexts.as_mut()), Ok)
        })
    }

    /// Those of the stale pieces' rows, if the model reads them, from one pass over a few columns.
    fn contexts(&self, deriver: &Deriver, table: &Table, pieces: &[Piece]) -> Result<Option<Contexts>> {
        let Some(inputs) = &deriver.context else { return Ok(None) };
        let table = table.with_columns(|name| inputs.iter().any(|input| input == name));
        let stale: Vec<_> = pieces.iter().filter(|piece| piece.is_stale()).map(|piece| piece.partition).collect();
        let mut stream = Stream::new(inputs, &self.session.context.task_ctx());
        let mut add = |rows: Table, part| {
            self.session
                .scan(&self.lake.store, &rows)?
                .try_for_each(|batch| Result::<()>::Ok(stream.add(&batch?, part)?))
        };
        stale.iter().try_for_each(|&own| add(table.part(|other| other == own), Part::Both))?;
        add(
            table.part(|other| !stale.contains(&other) && stale.iter().any(|own| history::is_near(own, other))),
            Part::History,
        )?;
        history::finish(stream, deriver, stale.len() == pieces.len()).map(Some)
    }
}
