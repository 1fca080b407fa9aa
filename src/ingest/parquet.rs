//! Parquet files, given the same names and types as text would get.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, make_array};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, filter};
use datafusion::arrow::datatypes::{DataType, Float32Type, SchemaRef, TimeUnit, TimestampMicrosecondType};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use flowsieve_udfs::kernels::columns::{numbers, text};
use indicatif::ProgressBar;
use tempfile::NamedTempFile;

use super::Options;
use super::guard::decoding;
use super::input::{Hashed, Input};
use super::layout::{self, filter::Filter};
use super::reader::{self, Parsed};
use super::shape::{Origin, Shape};
use super::targets::{Target, Want};
use super::text::cells::{Builder, Reading};
use super::text::survey::{self, Survey};
use crate::error::Result;
use crate::lake::manifest::Content;
use crate::lake::row_groups;
use crate::lake::system::timestamp;
use crate::{parallel, resources};

pub const MAGIC: &[u8] = b"PAR1";

pub struct ParquetTable<'a> {
    input: &'a Input,
    path: PathBuf,
    /// Parquet is read from its end, so a remote or compressed file is first copied here.
    _copy: Option<NamedTempFile>,
    metadata: ArrowReaderMetadata,
    pub shape: Shape,
    filter: Filter,
    /// For text in a column that wants numbers or times.
    readings: Vec<Option<Reading>>,
}

fn is_text(kind: &DataType) -> bool {
    matches!(kind, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
        || matches!(kind, DataType::Dictionary(_, values) if is_text(values))
}

impl<'a> ParquetTable<'a> {
    pub fn open(input: &'a Input, options: &Options) -> Result<Self> {
        let in_place = File::open(&input.stamp.location)
            .ok()
            .and_then(|file| ArrowReaderMetadata::load(&file, Default::default()).ok());
        let (path, copy, metadata) = match in_place {
            Some(metadata) => (PathBuf::from(&input.stamp.location), None, metadata),
            None => {
                let folder = &resources::get().temp_dir;
                let mut copy = NamedTempFile::new_in(folder).map_err(crate::error::Error::io(folder.display()))?;
                io::copy(&mut input.open(&ProgressBar::hidden())?, &mut copy)
                    .map_err(|error| input.unreadable(&error))?;
                let metadata = ArrowReaderMetadata::load(copy.as_file(), Default::default())
                    .map_err(|error| input.error(error))?;
                (copy.path().to_owned(), Some(copy), metadata)
            }
        };
        let schema = metadata.schema().clone();
        let survey = |column: usize, want: Want| -> Result<Survey> {
            let mut survey = Survey::new(want);
            let file = File::open(&path).map_err(|error| input.error(error))?;
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata.clone());
            let mask = ProjectionMask::roots(builder.parquet_schema(), [column]);
            for batch in builder.with_projection(mask).build().map_err(|error| input.error(error))? {
                text(batch.map_err(|error| input.error(error))?.column(0))?
                    .iter()
                    .flatten()
                    .for_each(|cell| survey.add(cell.as_bytes(), 0));
            }
            Ok(survey)
        };
        let suits = |i: usize, want: Want| match (schema.field(i).data_type(), want) {
            (kind, Want::Anything | Want::Text) => !kind.is_nested(),
            (kind, _) if is_text(kind) || (want == Want::Time && kind.is_numeric()) => {
                survey(i, want).is_ok_and(|survey| survey.suits())
            }
            (DataType::Timestamp(..) | DataType::Date32 | DataType::Date64, Want::Time) => true,
            (kind, _) => kind.is_numeric(),
        };
        let names: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let constants = input.folder_values();
        let layout = layout::choose(names.iter().chain(constants.iter().map(|(name, _)| name)), options)
            .map_err(|cause| input.error(cause))?;
        if options.among_traffic && options.layout.is_none() {
            reader::refuse_stray(input, &layout, &names)?;
        }
        let filter = Filter::new(&layout, &names);
        let shape = Shape::new(input, &names, layout, options, suits)?;
        let reading = |(i, target): (usize, &Target)| {
            if matches!(target.want, Want::Anything | Want::Text) || !is_text(schema.field(i).data_type()) {
                return Ok(None);
            }
            let readings = survey::settle(&[survey(i, target.want)?], options, shape.dates(), true);
            readings.map(|readings| Some(readings[0])).map_err(|doubt| input.error(doubt.explain(&target.name)))
        };
        let readings = shape.targets.iter().enumerate().map(reading).collect::<Result<_>>()?;
        Ok(Self { input, path, _copy: copy, metadata, shape, filter, readings })
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        let empty = RecordBatch::new_empty(self.metadata.schema().clone());
        Ok(self.convert(&empty, 0, &Origin::default(), &mut Parsed::default())?.schema())
    }

    /// The file's own columns, for [`Self::convert`].
    pub fn batches(&self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
        let file = File::open(&self.path).map_err(|error| self.input.error(error))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
        let mut reader =
            decoding(self.input, || builder.with_batch_size(8192).build().map_err(|error| self.input.error(error)))?;
        Ok(std::iter::from_fn(move || {
            decoding(self.input, || reader.next().transpose().map_err(|error| self.input.error(error))).transpose()
        }))
    }

    pub fn read<U: Send>(
        &self,
        origin: &Origin,
        threads: usize,
        bar: &ProgressBar,
        map: impl Fn(Parsed) -> Result<U> + Sync,
        sink: impl FnMut(U) -> Result<()> + Send,
    ) -> Result<Content> {
        let mut rows = 0;
        let runs = row_groups::gather(self.batches()?).map(|run| {
            let (run, first) = (run?, rows);
            rows += run.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
            Ok((first, run))
        });
        let parse = |(mut first, run): (u64, Vec<RecordBatch>)| {
            let mut parsed = Parsed::default();
            for batch in run {
                let converted = self.convert(&batch, first, origin, &mut parsed)?;
                parsed.batches.push(converted);
                first += batch.num_rows() as u64;
            }
            map(parsed)
        };
        parallel::ordered(threads, runs, parse, sink)?;
        let mut whole = Hashed::new(self.input.open(bar)?);
        whole.skip_to(u64::MAX).map_err(|error| self.input.unreadable(&error))?;
        Ok(whole.content())
    }

    pub fn convert(
        &self,
        batch: &RecordBatch,
        rows_before: u64,
        origin: &Origin,
        parsed: &mut Parsed,
    ) -> Result<RecordBatch> {
        let mut keep = vec![true; batch.num_rows()];
        let filtered = self.filter.columns().map(|column| Ok((column, text(batch.column(column))?)));
        let filtered = filtered.collect::<Result<HashMap<_, _>>>()?;
        for (row, keep) in keep.iter_mut().enumerate() {
            if let Some(kind) = self.filter.skips(|column| filtered[&column].value(row)) {
                parsed.counts.skip(&kind, 1);
                *keep = false;
            }
        }
        let mut columns = Vec::new();
        for ((column, target), reading) in batch.columns().iter().zip(&self.shape.targets).zip(&self.readings) {
            let Some(reading) = reading else {
                columns.push(
                    self.plain(column, target)
                        .map_err(|error| self.input.error(format!("`{}`: {error}", target.name)))?,
                );
                continue;
            };
            let mut builder = Builder::new(*reading, target.want, batch.num_rows());
            for (row, cell) in text(column)?.iter().map(|cell| cell.unwrap_or_default().as_bytes()).enumerate() {
                if !builder.push(cell, &self.shape.clock(target)) && std::mem::take(&mut keep[row]) {
                    parsed.reject(
                        rows_before + row as u64 + 1,
                        survey::complaint(&target.name, target.want, cell),
                        cell,
                    );
                }
            }
            columns.push(builder.finish());
        }
        let positions: Vec<u64> =
            (rows_before + 1..).zip(&keep).filter(|(_, keep)| **keep).map(|(position, _)| position).collect();
        let keep = BooleanArray::from(keep);
        parsed.counts.kept += positions.len() as u64;
        self.shape.batch(
            columns.iter().map(|column| filter(column, &keep)).collect::<Result<_, _>>()?,
            &positions,
            origin,
        )
    }

    /// The column in the few types that the lake uses, with NULL for what is not finite.
    fn plain(&self, column: &ArrayRef, target: &Target) -> Result<ArrayRef> {
        let (want, clock) = (target.want, self.shape.clock(target));
        let exactly = |kind| cast_with_options(column, &kind, &CastOptions { safe: false, ..CastOptions::default() });
        Ok(match column.data_type() {
            kind if is_text(kind) || want == Want::Text => cast(column, &DataType::Utf8)?,
            DataType::Dictionary(_, values) => self.plain(&cast(column, values)?, target)?,
            DataType::UInt64 if want == Want::Anything => column.clone(),
            kind if kind.is_integer() => exactly(DataType::Int64)?,
            _ if want == Want::Port => cast(&numbers(column)?, &DataType::Int64)?,
            DataType::Float32 => Arc::new(
                column
                    .as_primitive::<Float32Type>()
                    .unary_opt::<_, Float32Type>(|value| value.is_finite().then_some(value)),
            ),
            kind if kind.is_floating() => Arc::new(numbers(column)?),
            DataType::Timestamp(_, Some(zone)) => {
                let instants = exactly(DataType::Timestamp(TimeUnit::Microsecond, Some(zone.clone())))?;
                make_array(instants.to_data().into_builder().data_type(timestamp()).build()?)
            }
            DataType::Timestamp(_, None) | DataType::Date32 | DataType::Date64 => {
                let local = exactly(DataType::Timestamp(TimeUnit::Microsecond, None))?;
                let instants = local
                    .as_primitive::<TimestampMicrosecondType>()
                    .unary::<_, TimestampMicrosecondType>(|local| clock.instant(local));
                Arc::new(instants.with_timezone("UTC"))
            }
            _ => column.clone(),
        })
    }
}
