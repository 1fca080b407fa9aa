//! Files to a table of the lake: only what is new, with every record accounted for.

pub mod capture;
pub mod direct;
mod file;
mod find;
mod guard;
mod input;
pub mod layout;
mod ledger;
mod options;
mod parquet;
mod plan;
mod reader;
mod shape;
mod targets;
mod task;
mod text;
mod whole;

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::DataType;
use flowsieve_udfs::roles::{EITHER, MEASURE};
use indexmap::IndexMap;
use serde::Serialize;

use self::file::Outcome;
pub use self::options::{Captured, DateOrder, DecimalMark, Options, parse_zone};
pub use self::plan::{Plan, Request};
pub use self::shape::POSITIONS;
use self::task::{Kind, Task};
pub use self::whole::read_whole;
use crate::error::{Error, Result};
use crate::lake::Lake;
use crate::lake::manifest::{Column, Counts, DataFile, Table, Unread, digest};
use crate::{parallel, progress, resources};

/// What an ingest did.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub files_read: usize,
    pub files_unchanged: usize,
    /// The records of the files that were read.
    #[serde(flatten)]
    pub counts: Counts,
    pub new_rows: u64,
    /// Each begins with the file's name.
    pub set_aside: Vec<String>,
    pub passed_over: Vec<String>,
}

/// A file this small is one thread's work.
const SMALL_FILE: u64 = 1 << 20;

impl Plan {
    /// Reads the files into `schema.name`. The caller commits the table that results.
    pub fn run(self, lake: &mut Lake, schema: &str, name: &str) -> Result<(Table, Report)> {
        let Self { mut table, tasks, options, digests, found, .. } = self;
        let new = tasks.iter().filter(|task| task.replaces.is_none()).count() as u64;
        let mut last_number = match new {
            0 => 0,
            _ => lake.commit(|manifest| {
                manifest.last_source += new;
                Ok(manifest.last_source - new)
            })?,
        };
        let mut number = |task: &Task| {
            last_number += u64::from(task.replaces.is_none());
            task.replaces.as_ref().map_or(last_number, |source| source.number)
        };
        let mut numbered: Vec<(u64, &Task)> = tasks.iter().map(|task| (number(task), task)).collect();

        let bar = progress::bytes("reading", tasks.iter().map(|task| task.input.stamp.bytes).sum());
        let job =
            file::Job { store: &lake.store, schema, table: name, options: &options, digests: &digests, bar: &bar };
        let mut report = Report { files_unchanged: found.len(), ..Report::default() };
        let (rows_before, threads) = (table.rows(), resources::get().threads);
        let (mut concerned, mut readable) = (found.into_keys().collect::<BTreeSet<_>>(), false);
        let metered = capture::read(&job, &numbered, &mut table)?;
        let mut take = |outcome: Outcome| {
            if let (Some(Unread::SetAside(cause)), true) = (&outcome.source.unread, outcome.replaces_rows) {
                // What was read of it earlier stays, and it is tried again next time.
                report.set_aside.push(cause.clone());
                readable = true;
            } else {
                concerned.insert(add(&mut table, outcome, lake, &mut report));
            }
            Ok(())
        };
        metered.into_iter().try_for_each(&mut take)?;
        numbered.retain(|(_, task)| !matches!(task.kind, Kind::Capture(_)));
        let is_small = |task: &Task| task.input.stamp.bytes < SMALL_FILE;
        for alike in numbered.chunk_by(|a, b| is_small(a.1) == is_small(b.1)) {
            // Enough files keep every thread busy, even where decompressing cannot be shared.
            let side_by_side = is_small(alike[0].1) || alike.len() >= 4 * threads;
            let (outer, inner) = if side_by_side { (threads, 1) } else { (1, threads) };
            let read = |&(number, task): &(u64, &Task)| job.read(task, number, inner);
            parallel::ordered(outer, alike.iter().map(Ok), read, &mut take)?;
        }
        for source in table.ledger.sources.iter().filter(|source| concerned.contains(&source.number)) {
            match &source.unread {
                Some(Unread::SetAside(cause)) => report.set_aside.push(cause.clone()),
                Some(Unread::PassedOver(cause)) => report.passed_over.push(cause.clone()),
                None => readable = true,
            }
        }
        if !readable {
            return Err(Error::Data([report.set_aside, report.passed_over].concat().join("\n")));
        }
        report.set_aside.iter().for_each(|cause| tracing::warn!("set aside {cause}"));
        report.passed_over.iter().for_each(|cause| tracing::warn!("passed over {cause}"));
        report.new_rows = table.rows().saturating_sub(rows_before);
        tidy(&mut table);
        table.ledger.options = serde_json::json!(options);
        if !tasks.is_empty() {
            warn_of_differences(&table);
        }
        Ok((table, report))
    }
}

/// Puts a file's rows in the table, unless it is a copy. Returns the number of its source.
fn add(table: &mut Table, outcome: Outcome, lake: &Lake, report: &mut Report) -> u64 {
    let Outcome { mut source, files, columns, name, .. } = outcome;
    remove_source(table, source.number);
    if source.unread.is_none() {
        if let Some(original) = table.ledger.sources.iter_mut().find(|known| known.repeats(&source)) {
            tracing::warn!("{name} repeats another file, and adds no rows");
            files.iter().chain(&source.rejects).for_each(|file| lake.store.discard(&file.path));
            original.stamps.append(&mut source.stamps);
            return original.number;
        }
        report.files_read += 1;
        report.counts.add(&source.counts);
        let shape = source.shape.insert(digest(&columns));
        table.ledger.shapes.insert(shape.clone(), columns);
    }
    let number = source.number;
    table.files.extend(files);
    table.ledger.sources.push(source);
    number
}

fn remove_source(table: &mut Table, number: u64) {
    let origin = Some(number.to_string());
    table.files.retain(|file| file.origin != origin);
    table.ledger.sources.retain(|source| source.number != number);
}

fn warn_of_differences(table: &Table) {
    let gaps = table.gaps();
    if let Some((column, file)) = gaps.first_key_value() {
        tracing::warn!("some files lack {} of the columns, which are NULL there; {file} lacks `{column}`", gaps.len());
    }
    let is_numeric_somewhere = |name: &String| {
        table.ledger.shapes.values().flatten().any(|own| own.name == *name && own.data_type.is_numeric())
    };
    for column in
        table.columns.iter().filter(|column| column.data_type == DataType::Utf8 && is_numeric_somewhere(&column.name))
    {
        tracing::warn!("`{}` holds numbers in some files and text in others, so the column is text", column.name);
    }
}

/// Orders the sources and their files, and takes the columns from those that are left.
fn tidy(table: &mut Table) {
    table.files.sort_by_key(DataFile::source_number);
    let ledger = &mut table.ledger;
    ledger.sources.sort_by_key(|source| source.number);
    let mut used = BTreeSet::new();
    let shapes = ledger.sources.iter().filter_map(|source| source.shape.as_ref()).filter(|shape| used.insert(*shape));
    table.columns = merge_columns(shapes.filter_map(|shape| ledger.shapes.get(shape)));
    ledger.shapes.retain(|shape, _| used.contains(shape));
}

/// Every column of any file, in a type that holds all its values.
fn merge_columns<'a>(shapes: impl Iterator<Item = &'a Vec<Column>>) -> Vec<Column> {
    let mut merged: IndexMap<&str, Column> = IndexMap::new();
    for column in shapes.flatten() {
        let known = merged.entry(&column.name).or_insert_with(|| column.clone());
        known.data_type = match (&known.data_type, &column.data_type) {
            (same, other) if same == other => same.clone(),
            (DataType::Null, other) | (other, DataType::Null) => other.clone(),
            (a, b) if a.is_numeric() && b.is_numeric() => DataType::Float64,
            _ => DataType::Utf8,
        };
        for (key, value) in &column.metadata {
            let kept = known.metadata.entry(key.clone()).or_insert_with(|| value.clone());
            if key == MEASURE && !kept.contains(value) {
                *kept = format!("{kept}{EITHER}{value}");
            }
        }
    }
    merged.into_values().collect()
}
