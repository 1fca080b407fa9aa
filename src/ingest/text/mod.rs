//! Delimited text, ARFF, Zeek's TSV and lines of JSON.
//!
//! Columns are typed by the file's beginning. If a later value does not fit, the whole file is
//! surveyed and read again, so that no value is lost or changed.

pub mod cells;
mod chunks;
mod delimited;
pub mod dialect;
mod json;
mod numbers;
mod records;
mod rows;
pub mod survey;
pub mod times;
mod zeek;

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::SchemaRef;
use indexmap::IndexSet;
use indicatif::ProgressBar;

use self::cells::{Builder, Reading};
use self::chunks::{Chunk, chunks};
use self::dialect::Dialect;
use self::rows::Rows;
use self::survey::Survey;
use super::Options;
use super::input::{Hashed, Input};
use super::reader::Parsed;
use super::shape::{MOST_COLUMNS, Origin, Shape};
use super::targets::Want;
use crate::error::Result;
use crate::lake::manifest::Content;
use crate::{parallel, resources};

/// The beginning of a file, from which its dialect and types are taken.
pub const SAMPLE_BYTES: usize = 1 << 19;

pub struct TextTable<'a> {
    input: &'a Input,
    options: &'a Options,
    dialect: Dialect,
    /// The first rows.
    sample: Chunk,
    pub shape: Shape,
    readings: Vec<Reading>,
    /// The readings rest on every row, and not on the first ones.
    surveyed: bool,
}

impl<'a> TextTable<'a> {
    pub fn open(input: &'a Input, options: &'a Options, head: &[u8], dialect: Dialect) -> Result<Self> {
        let is_whole = head.len() < SAMPLE_BYTES;
        let body = &head[dialect.start..];
        let body = if is_whole { body } else { &body[..dialect.syntax.whole_records(body)] };
        let sample = Chunk::new(body.to_vec(), dialect.first_line, &dialect);
        let shape = shape(input, options, &dialect, &sample)?;
        let mut table = Self { input, options, dialect, sample, shape, readings: Vec::new(), surveyed: is_whole };
        match table.settle(&survey(&table.sample, &table.dialect, &table.wants()).0) {
            Err(_) if !is_whole => table.survey_whole(resources::get().threads)?,
            readings => table.readings = readings?,
        }
        Ok(table)
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        self.shape.schema(self.readings.iter().map(|reading| reading.data_type()))
    }

    fn wants(&self) -> Vec<(usize, Want)> {
        self.shape.targets.iter().map(|target| target.want).enumerate().collect()
    }

    fn settle(&self, surveys: &[Survey]) -> Result<Vec<Reading>> {
        survey::settle(surveys, self.options, self.shape.dates(), self.dialect.syntax.separator == b',')
            .map_err(|doubt| self.input.error_at(doubt.line, doubt.explain(&self.shape.targets[doubt.column].name)))
    }

    fn survey_whole(&mut self, threads: usize) -> Result<()> {
        let wants = self.wants();
        let mut surveys: Vec<Survey> = wants.iter().map(|&(_, want)| Survey::new(want)).collect();
        let mut new_keys = IndexSet::new();
        let all = chunks(self.input, self.input.open(&ProgressBar::hidden())?, &self.dialect);
        parallel::ordered(
            threads,
            all,
            |chunk| Ok(survey(&chunk, &self.dialect, &wants)),
            |(later, keys)| {
                new_keys.extend(keys.into_iter().take((MOST_COLUMNS + 1).saturating_sub(new_keys.len())));
                surveys.iter_mut().zip(later).for_each(|(survey, later)| survey.merge(later));
                Ok(())
            },
        )?;
        if !new_keys.is_empty() {
            self.dialect.learn(new_keys);
            (self.shape, self.readings) = (shape(self.input, self.options, &self.dialect, &self.sample)?, Vec::new());
            return self.survey_whole(threads);
        }
        let readings = self.settle(&surveys)?;
        for ((before, survey), target) in self.readings.iter().zip(&surveys).zip(&self.shape.targets) {
            if let (Reading::Whole(_) | Reading::Real(_) | Reading::Time(_), Some((line, cell))) =
                (before, &survey.last_straw)
            {
                tracing::warn!(
                    "{}",
                    self.input
                        .error_at(*line, format!("`{}` holds `{cell}`, so the column is kept as text", target.name))
                );
            }
        }
        (self.readings, self.surveyed) = (readings, true);
        Ok(())
    }

    pub fn read<U: Send>(
        &mut self,
        origin: &Origin,
        threads: usize,
        bar: &ProgressBar,
        map: impl Fn(Parsed) -> Result<U> + Sync,
        sink: impl FnMut(U) -> Result<()> + Send,
    ) -> Result<Option<Content>> {
        let mut reader = Hashed::new(self.input.open(bar)?);
        let misfit = AtomicBool::new(false);
        let parse = |chunk| {
            let parsed = self.parse(&chunk, origin)?;
            misfit.fetch_or(parsed.is_none(), Ordering::Relaxed);
            map(parsed.ok_or_else(|| self.input.error("a value does not fit its column"))?)
        };
        match parallel::ordered(threads, chunks(self.input, &mut reader, &self.dialect), parse, sink) {
            Err(_) if misfit.into_inner() => self.survey_whole(threads).map(|()| None),
            done => done.map(|()| Some(reader.content())),
        }
    }

    /// `None` if a column needs another reading, or there is a new one.
    fn parse(&self, chunk: &Chunk, origin: &Origin) -> Result<Option<Parsed>> {
        let (targets, quote) = (&self.shape.targets, self.dialect.syntax.quote);
        let most_rows = (chunk.line_ends + 1).min(chunk.bytes.len() / targets.len() + 1);
        let mut builders: Vec<Builder> = self
            .readings
            .iter()
            .zip(targets)
            .map(|(reading, target)| Builder::new(*reading, target.want, most_rows))
            .collect();
        let (mut rows, mut positions, mut keep) = (Rows::new(chunk, &self.dialect), Vec::new(), Vec::new());
        while rows.next_block() {
            if let Some(line) = rows.other_fields {
                return Err(self
                    .input
                    .error_at(line, "`#fields` differs from the first one; split the log here".to_owned()));
            }
            if !rows.new_keys.is_empty() {
                return Ok(None);
            }
            let before = keep.len();
            keep.resize(before + rows.block.len(), true);
            for (column, (builder, target)) in builders.iter_mut().zip(targets).enumerate() {
                let mut unfit = Vec::new();
                builder
                    .extend(rows.bytes(), rows.cells(column), quote, &self.shape.clock(target), |row| unfit.push(row));
                for row in unfit {
                    let cell = rows.cell(row, column).into_owned();
                    let mut alone = Survey::new(target.want);
                    alone.add(&cell, 0);
                    if target.want == Want::Anything || (alone.suits() && !self.surveyed) {
                        return Ok(None);
                    }
                    if std::mem::take(&mut keep[before + row]) {
                        rows.reject(row, survey::complaint(&target.name, target.want, &cell));
                    }
                }
            }
            positions.extend(
                rows.block.iter().zip(&keep[before..]).filter(|(_, keep)| **keep).map(|(record, _)| record.line),
            );
        }
        let mut columns: Vec<_> = builders.into_iter().map(Builder::finish).collect();
        if positions.len() < keep.len() {
            let keep = BooleanArray::from(keep);
            columns = columns.iter().map(|column| filter(column, &keep)).collect::<Result<_, _>>()?;
        }
        let mut parsed = rows.left_out;
        parsed.rejects.sort_by_key(|reject| reject.position);
        parsed.counts.kept = positions.len() as u64;
        parsed.batches.push(self.shape.batch(columns, &positions, origin)?);
        Ok(Some(parsed))
    }
}

fn shape(input: &Input, options: &Options, dialect: &Dialect, sample: &Chunk) -> Result<Shape> {
    let suits = |column: usize, want: Want| survey(sample, dialect, &[(column, want)]).0[0].suits();
    Shape::new(input, &dialect.names, dialect.layout.clone(), options, suits)
}

/// Also gives the keys of JSON that are no columns.
fn survey(chunk: &Chunk, dialect: &Dialect, wants: &[(usize, Want)]) -> (Vec<Survey>, IndexSet<String>) {
    let mut surveys: Vec<Survey> = wants.iter().map(|&(_, want)| Survey::new(want)).collect();
    let mut rows = Rows::new(chunk, dialect);
    while rows.next_block() {
        for (survey, &(column, _)) in surveys.iter_mut().zip(wants).filter(|(survey, _)| survey.is_open()) {
            rows.block.iter().enumerate().for_each(|(row, record)| survey.add(&rows.cell(row, column), record.line));
        }
    }
    (surveys, rows.new_keys)
}
