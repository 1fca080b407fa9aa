//! One input file to its data files and rejects.

use datafusion::arrow::datatypes::SchemaRef;
use indicatif::ProgressBar;
use serde::Serialize;

use super::Options;
use super::input::Input;
use super::plan::Digests;
use super::reader::{NO_FLOWS, NOT_A_TABLE, OTHER_LAYOUT, Parsed, Reader, Reject};
use super::shape::Origin;
use super::task::{Kind, Task};
use crate::error::{Error, Result};
use crate::lake::manifest::{Column, Counts, DataFile, PUBLIC, Source, Unread};
use crate::lake::store::Store;
use crate::lake::system;
use crate::lake::writer::{Encoded, TableWriter};

/// What is skipped as no record at all.
const LINE_KINDS: [&str; 5] = ["title", "comment", "empty row", "repeated header", "summary"];

pub(super) struct Job<'a> {
    pub store: &'a Store,
    pub schema: &'a str,
    pub table: &'a str,
    pub options: &'a Options,
    pub digests: &'a Digests,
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
        let mut outcome = self.outcome(task, number);
        if let Kind::PartOf(whole) = &task.kind {
            let cause = task.input.error(format!("all its packets are in {whole}"));
            outcome.source.unread = Some(Unread::PassedOver(cause.to_string()));
            return Ok(outcome);
        }
        self.convert(&task.input, &mut outcome, threads)
            .or_else(|error| self.give_up(&task.input, &mut outcome, error))?;
        Ok(outcome)
    }

    /// The outcome of a file, before it is read.
    pub fn outcome(&self, task: &Task, number: u64) -> Outcome {
        let Task { input, replaces, .. } = task;
        let copies = replaces
            .iter()
            .flat_map(|source| source.stamps.iter().skip(1))
            .filter(|copy| copy.location != input.stamp.location);
        let source = Source {
            number,
            sensor: input.sensor.clone(),
            stamps: [&input.stamp].into_iter().chain(copies).cloned().collect(),
            folder_values: input.folder_values(),
            options: if matches!(task.kind, Kind::Capture(_)) { &self.digests.captures } else { &self.digests.tables }
                .clone(),
            read_by: crate::VERSION.to_owned(),
            is_traffic: task.is_traffic(),
            ..Source::default()
        };
        let replaces_rows = replaces.as_ref().is_some_and(|source| source.unread.is_none());
        Outcome { name: input.name.clone(), source, files: Vec::new(), columns: Vec::new(), replaces_rows }
    }

    /// Passes a file over or sets it aside, if `error` is the file's own.
    pub fn give_up(&self, input: &Input, outcome: &mut Outcome, error: Error) -> Result<()> {
        let Error::Input { cause, line, .. } = &error else { return Err(error) };
        if is_stray(input, cause, self.options.among_traffic) && !outcome.replaces_rows {
            outcome.source.unread = Some(Unread::PassedOver(error.to_string()));
            return Ok(());
        }
        let (reject, rejects) = (
            Reject { position: *line, reason: format!("the file is set aside: {cause}"), record: None },
            self.rejects_writer(),
        );
        self.write_rejects(&rejects, input, &[reject])?;
        (outcome.source.rejects, outcome.source.unread) =
            (rejects.finish()?, Some(Unread::SetAside(error.to_string())));
        Ok(())
    }

    fn convert(&self, input: &Input, outcome: &mut Outcome, threads: usize) -> Result<()> {
        let mut reader = Reader::open(input, self.options)?;
        let source = &mut outcome.source;
        let origin = Origin { number: source.number, file: input.name.clone(), sensor: source.sensor.clone() };
        // A reader that meets a value outside its column's type widens the type, and starts again.
        for bar in [self.bar, &ProgressBar::hidden()] {
            let schema = reader.schema()?;
            let rows = self.writer(schema.clone(), source.number);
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
            let warning = judge(
                input,
                &source.counts,
                first_reject.map(|reject| (reject.position, reject.reason)),
                reader.is_strict(),
            )?;
            warning.iter().for_each(|warning| tracing::warn!("{warning}; see the table `rejects`"));
            if source.counts.kept == 0 && source.counts.skipped.contains_key("event_type alert") {
                tracing::warn!("{} has alerts and no flows; the layout `suricata-alerts` reads those", input.name);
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

    /// For the rows of the source `number`.
    pub fn writer(&self, schema: SchemaRef, number: u64) -> TableWriter {
        TableWriter::new(self.store, &format!("{}/{}", self.schema, self.table), schema, Some(number.to_string()))
    }

    pub fn write_rejects(&self, writer: &TableWriter, input: &Input, rejects: &[Reject]) -> Result<()> {
        if rejects.is_empty() { Ok(()) } else { writer.append(self.encode_rejects(writer, input, rejects)?) }
    }

    pub fn rejects_writer(&self) -> TableWriter {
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

/// Refuses a file that is mostly rejected, or with `strict` at all, and gives a warning for one that is partly.
/// `first` is its first reject's line and reason.
pub fn judge(
    input: &Input,
    counts: &Counts,
    first: Option<(Option<u64>, String)>,
    strict: bool,
) -> Result<Option<String>> {
    let Some((line, reason)) = first else { return Ok(None) };
    let records = counts.rejected + counts.kept;
    let cause = format!("{reason} ({} of its {records} records are rejected)", counts.rejected);
    let error = Error::Input { file: input.name.clone(), line, cause };
    // The events that a layout skips show that the file is sound; its titles and comments do not.
    let other_events: u64 =
        counts.skipped.iter().filter(|(kind, _)| !LINE_KINDS.contains(&kind.as_str())).map(|(_, count)| count).sum();
    if strict || counts.rejected > counts.kept + other_events { Err(error) } else { Ok(Some(error.to_string())) }
}

/// Whether a file only lay among the others, and nothing says that it was meant to be read.
pub fn is_stray(input: &Input, cause: &str, among_traffic: bool) -> bool {
    let is_meant =
        ["csv", "tsv", "arff", "parquet", "pcap", "pcapng", "cap", "binetflow"].contains(&input.extension().as_str());
    let is_unlike =
        cause.starts_with(OTHER_LAYOUT) || (cause.starts_with(NOT_A_TABLE) && (input.stamp.bytes == 0 || !is_meant));
    cause.starts_with(NO_FLOWS) || (is_unlike && (!input.named || (among_traffic && !is_meant)))
}
