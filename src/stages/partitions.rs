//! Stages that make their table a partition at a time, and so remake only those that changed.

use datafusion::arrow::datatypes::SchemaRef;

use super::{Job, Read};
use crate::error::Result;
use crate::lake::manifest::{DataFile, Partition, Table, digest};
use crate::lake::writer::TableWriter;
use crate::progress;

/// A partition of a stage's input.
pub struct Piece<'a> {
    pub partition: &'a Partition,
    /// Its rows, and those of the partitions that it depends on.
    pub rows: Table,
    own_rows: u64,
    made_from: String,
    /// Its files from before, if they still stand.
    kept: Option<Vec<DataFile>>,
}

impl Piece<'_> {
    pub fn is_stale(&self) -> bool {
        self.kept.is_none()
    }
}

impl Job<'_> {
    /// The partitions of the table `input`. The result for one depends on those that it `reaches`.
    pub(super) fn pieces(
        &self,
        input: &str,
        reaches: impl Fn(&Partition, &Partition) -> bool,
    ) -> Result<Vec<Piece<'_>>> {
        let (source, before) = (self.table(input)?, self.lake.manifest.table(self.schema, self.name));
        let mut rest = self.recipe.clone();
        rest.remove(&Read::ingredient(input, false));
        let piece = |partition| {
            let rows = source.part(|other| other == partition || reaches(partition, other));
            let (origin, made_from) = (digest(partition), digest(&(&rest, rows.fingerprint())));
            let files = |before: &Table| {
                before.files.iter().filter(|file| file.origin.as_ref() == Some(&origin)).cloned().collect()
            };
            let kept = before.filter(|before| before.origins.get(&origin) == Some(&made_from)).map(files);
            Piece { partition, own_rows: rows.part(|other| other == partition).rows(), rows, made_from, kept }
        };
        Ok(source.partitions().into_iter().map(piece).collect())
    }

    /// Calls `make` for each stale piece, in order.
    pub(super) fn remake(
        &self,
        pieces: Vec<Piece>,
        schema: &SchemaRef,
        mut make: impl FnMut(&Partition, &Table, TableWriter) -> Result<Vec<DataFile>>,
    ) -> Result<Table> {
        let kept = pieces.iter().filter(|piece| !piece.is_stale()).count();
        if kept > 0 {
            tracing::info!("{}: {kept} of {} partitions are unchanged", self.name, pieces.len());
        }
        let mut table = Table::of(schema, Vec::new());
        let bar = progress::steps("rows", pieces.iter().map(|piece| piece.own_rows).sum());
        for Piece { partition, rows, own_rows, made_from, kept } in pieces {
            let origin = digest(partition);
            let made = || make(partition, &rows, self.writer(schema.clone(), Some(origin.clone())));
            table.files.extend(kept.map_or_else(made, Ok)?);
            table.origins.insert(origin, made_from);
            bar.inc(own_rows);
        }
        Ok(table)
    }
}
