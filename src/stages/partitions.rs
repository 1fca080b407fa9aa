//! Stages that make their table a partition at a time, and so remake only those that changed.

use chrono::Days;
use datafusion::arrow::datatypes::SchemaRef;

use super::{Job, Read};
use crate::error::Result;
use crate::lake::manifest::{DataFile, Partition, Table, digest};
use crate::lake::writer::TableWriter;
use crate::progress;

impl Job<'_> {
    /// Calls `make` for each partition of the table `input` whose rows have changed, or whose
    /// sensor's rows of the `days_back` days before it have. `make` gets all those rows.
    pub(super) fn by_partition(
        &self,
        input: &str,
        days_back: u64,
        schema: &SchemaRef,
        mut make: impl FnMut(&Partition, &Table, TableWriter) -> Result<Vec<DataFile>>,
    ) -> Result<Table> {
        let (source, before) = (self.table(input)?, self.lake.manifest.table(self.schema, self.name));
        let mut rest = self.recipe.clone();
        rest.remove(&Read::ingredient(input, false));
        let (mut table, partitions, mut kept) = (Table::of(schema, Vec::new()), source.partitions(), 0);
        let bar = progress::steps("rows", source.rows());
        for &partition in &partitions {
            let first = partition.date.and_then(|date| date.checked_sub_days(Days::new(days_back)));
            let rows =
                source.part(|other| other.sensor == partition.sensor && (first..=partition.date).contains(&other.date));
            let (origin, made_from) = (digest(partition), digest(&(&rest, rows.fingerprint())));
            match before.filter(|before| before.origins.get(&origin) == Some(&made_from)) {
                Some(before) => {
                    table
                        .files
                        .extend(before.files.iter().filter(|file| file.origin.as_ref() == Some(&origin)).cloned());
                    kept += 1;
                }
                None => table.files.extend(make(partition, &rows, self.writer(schema.clone(), Some(origin.clone())))?),
            }
            table.origins.insert(origin, made_from);
            bar.inc(source.part(|other| other == partition).rows());
        }
        if kept > 0 {
            tracing::info!("{}: {kept} of {} partitions are unchanged", self.name, partitions.len());
        }
        Ok(table)
    }
}
