//! One input file to its data files and rejects.

use std::path::Path;

use indicatif::ProgressBar;
use serde::Serialize;

use super::Options;
use super::input::Input;
use super::plan::Task;
use super::reader::{NOT_A_TABLE, Parsed, Reader, Reject};
use super::shape::Origin;
use crate::error::{Error, Result};
use crate::lake::manifest::{Column, DataFile, PUBLIC, Source, Unread};
use crate::lake::store::Store;
use crate::lake::system;
use crate::lake::writer::{Encoded, TableWriter};

pub struct Job<'a> {
    pub store: &'a Store,
    pub schema: &'a str,
    pub table: &'a str,
    pub options: &'a Options,
    pub options_digest: &'a str,
    pub bar: &'a ProgressBar,
}

pub struct Outcome {
    pub name: String,
    pub source: Source,
    pub files: Vec<DataFile>,
    pub columns: Vec<Column>,
    /// The table has rows from an earlier state of this file.
    pub replaces_rows: bool,
}

impl Job<'_> {
    /// Fails only if the lake does. A file that cannot be read is an outcome.
    pub fn read(&self, task: &Task, number: u64, threads: usize) -> Result<Outcome> {
        let Task { input, replaces, .. } = task;
        let sensor = replaces.as_ref().map_or(&input.sensor, |source| &source.sensor).clone();
        let copies = replaces
            .iter()
            .flat_map(|source| source.stamps.iter().skip(1))
            .filter(|copy| copy.location != input.stamp.location);
        let stamps = [&input.stamp].into_iter().chain(copies).cloned().collect();
        let source = Source {
            number,
            sensor,
            stamps,
            folder_values: input.folder_values(),
            options: self.options_digest.to_owned(),
            read_by: crate::VERSION.to_owned(),
            ..Source::default()
        };
        let replaces_rows = replaces.as_ref().is_some_and(|source| source.unread.is_none());
        let mut outcome =
            Outcome { name: input.name.clone(), source, files: Vec::new(), columns: Vec::new(), replaces_rows };
        match self.convert(input, &mut outcome, threads) {
            Err(ref error @ Error::Input { ref cause, line, .. }) => {
                outcome.source.unread = Some(if cause.starts_with(NOT_A_TABLE) && is_stray(input) && !replaces_rows {
                    Unread::PassedOver(error.to_string())
                } else {
                    let reject =
                        Reject { position: line, reason: format!("the file is set aside: {cause}"), record: None };
                    let rejects = self.rejects_writer();
                    rejects.append(self.encode_rejects(&rejects, input, &[reject])?)?;
                    outcome.source.rejects = rejects.finish()?;
                    Unread::SetAside(error.to_string())
                });
            }
            other => other?,
        }
        Ok(outcome)
    }

    fn convert(&self, input: &Input, outcome: &mut Outcome, threads: usize) -> Result<()> {
        let mut reader = Reader::open(input, self.options)?;
        let source = &mut outcome.source;
        let origin = Origin { number: source.number, file: input.name.clone(), sensor: source.sensor.clone() };
        // A reader that meets a value outside its column's type widens the type, and starts again.
        for bar in [self.bar, &ProgressBar::hidden()] {
            let schema = reader.schema()?;
            let rows = TableWriter::new(
                self.store,
                &format!("{}/{}", self.schema, self.table),
                schema.clone(),
                Some(source.number.to_string()),
            );
            let (rejects, mut first_reject) = (self.rejects_writer(), None);
            let encode = |parsed: Parsed| {
                let encoded = (rows.encode(&parsed.batches)?, self.encode_rejects(&rejects, input, &parsed.rejects)?);
                Ok((encoded, parsed.counts, parsed.rejects.into_iter().next()))
            };
            source.counts = Default::default();
            let content = reader.read(&origin, threads, bar, encode, |((kept, rejected), counts, reject)| {
                source.counts.add(&counts);
                first_reject = first_reject.take().or(reject);
                rows.append(kept).and_then(|()| rejects.append(rejected))
            })?;
            let Some(content) = content else { continue };
            if let Some(Reject { position, reason, .. }) = first_reject {
                let (rejected, records) = (source.counts.rejected, source.counts.rejected + source.counts.kept);
                let (line, cause) =
                    (position.unwrap_or(1), format!("{reason} ({rejected} of its {records} records are rejected)"));
                if rejected > source.counts.kept {
                    return Err(input.error_at(line, cause));
                }
                tracing::warn!("{}; see the table `rejects`", input.error_at(line, cause));
            }
            if schema.index_of("source_ts").is_ok() && schema.index_of("ts").is_err() {
                tracing::warn!(
                    "{}: `ts` holds neither dates nor seconds since 1970, so it is kept as `source_ts`",
                    input.name
                );
            }
            (source.content, source.rejects) = (content, rejects.finish()?);
            (outcome.files, outcome.columns) = (rows.finish()?, Column::all(&schema));
            return Ok(());
        }
        Err(input.error("it changed while it was read"))
    }

    fn rejects_writer(&self) -> TableWriter {
        TableWriter::new(self.store, "public/rejects", system::rejects_schema(), None)
    }

    fn encode_rejects(&self, writer: &TableWriter, input: &Input, rejects: &[Reject]) -> Result<Encoded> {
        #[derive(Serialize)]
        struct Row<'a> {
            table_name: &'a str,
            source_file: &'a str,
            #[serde(flatten)]
            reject: &'a Reject,
        }

        let table_name =
            if self.schema == PUBLIC { self.table.to_owned() } else { format!("{}.{}", self.schema, self.table) };
        let rows: Vec<Row> =
            rejects.iter().map(|reject| Row { table_name: &table_name, source_file: &input.name, reject }).collect();
        writer.encode(&[system::batch(&system::rejects_schema(), &rows)?])
    }
}

/// Whether a file only lay among the tables, and nothing says that it was meant as one.
fn is_stray(input: &Input) -> bool {
    let name = input.name.to_lowercase();
    let extension =
        Path::new(name.trim_end_matches(".gz").trim_end_matches(".zst")).extension().and_then(|e| e.to_str());
    !input.named && (input.stamp.bytes == 0 || !matches!(extension, Some("csv" | "tsv" | "arff" | "parquet")))
}
