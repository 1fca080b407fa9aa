//! Rows to compressed Parquet row groups, on any thread.

use std::hash::Hash;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, SchemaRef};
use datafusion::common::HashSet;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{ArrowColumnChunk, compute_leaves};
use datafusion::parquet::basic::{Compression, Encoding, ZstdLevel};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::ColumnPath;

use super::constant;
use crate::error::Result;

/// Large enough to compress well, and small enough that a few at once stay in the cache.
const ROWS: usize = 128 * 1024;
const BYTES: usize = 24 << 20;

/// The values by which a column's encoding is chosen.
const SAMPLE: usize = 256;

/// Besides times, the columns whose least and greatest value let a query skip a row group. In the others every
/// group has about the same range, and finding it costs two comparisons a value.
const RANGED: [&str; 5] = ["row_id", "sensor", "split", "attack_score", "model_version"];

pub struct RowGroup {
    columns: Vec<Chunk>,
    pub rows: usize,
}

enum Chunk {
    Encoded(ArrowColumnChunk),
    Constant(Bytes, ColumnCloseResult),
}

fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(ROWS)
        .set_write_batch_size(8192)
}

/// A Parquet file that takes row groups.
pub fn file<W: io::Write + Send>(sink: W, schema: &SchemaRef) -> Result<SerializedFileWriter<W>> {
    Ok(ArrowWriter::try_new(sink, schema.clone(), Some(properties().build()))?.into_serialized_writer()?.0)
}

impl RowGroup {
    pub fn encode(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Self> {
        let mut properties = properties();
        for (field, column) in schema.fields().iter().zip(batches.first().map_or(&[][..], RecordBatch::columns)) {
            let path = ColumnPath::from(field.name().as_str());
            if !field.data_type().is_temporal() && !RANGED.contains(&field.name().as_str()) {
                properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
            }
            if let Some(encoding) = direct_encoding(column) {
                properties =
                    properties.set_column_dictionary_enabled(path.clone(), false).set_column_encoding(path, encoding);
            }
        }
        let (file, factory) =
            ArrowWriter::try_new(io::sink(), Arc::clone(schema), Some(properties.build()))?.into_serialized_writer()?;
        let mut writers = factory.create_column_writers(0)?.into_iter();
        let (mut columns, rows) = (Vec::new(), batches.iter().map(RecordBatch::num_rows).sum());
        for (i, field) in schema.fields().iter().enumerate() {
            let mut constants = batches.iter().map(|batch| constant::value(batch.column(i)));
            if let Some(value) = constants.next().flatten().filter(|first| constants.all(|other| other == Some(first)))
                && *field.data_type() == DataType::Utf8
                && field.is_nullable()
            {
                let (bytes, close) = constant::encode(file.schema_descr().column(columns.len()), value, rows)?;
                columns.push(Chunk::Constant(bytes, close));
                writers.next();
                continue;
            }
            let leaves = batches.iter().map(|batch| match constant::value(batch.column(i)) {
                Some(_) => compute_leaves(field, &cast(batch.column(i), field.data_type())?),
                None => compute_leaves(field, batch.column(i)),
            });
            let mut leaves = leaves.collect::<Result<Vec<_>, _>>()?;
            for (leaf, mut writer) in (0..leaves.first().map_or(0, Vec::len)).zip(&mut writers) {
                leaves.iter_mut().try_for_each(|leaves| writer.write(&leaves[leaf]))?;
                columns.push(Chunk::Encoded(writer.close()?));
            }
        }
        Ok(Self { columns, rows })
    }

    pub fn append_to<W: io::Write + Send>(self, file: &mut SerializedFileWriter<W>) -> Result<()> {
        let mut group = file.next_row_group()?;
        self.columns.into_iter().try_for_each(|column| match column {
            Chunk::Encoded(chunk) => chunk.append_to_row_group(&mut group),
            Chunk::Constant(bytes, close) => group.append_column(&bytes, close),
        })?;
        group.close()?;
        Ok(())
    }
}

/// How to write a column without a dictionary, where building one would cost more than it saves.
fn direct_encoding(column: &ArrayRef) -> Option<Encoding> {
    let (rows, plain) = (column.len(), |is_varied: bool| is_varied.then_some(Encoding::PLAIN));
    match column.data_type() {
        DataType::Int64 | DataType::Timestamp(..) => Some(Encoding::DELTA_BINARY_PACKED),
        DataType::Float64 => {
            plain(distinct(rows, |row| column.as_primitive::<Float64Type>().value(row).to_bits()) > SAMPLE / 5)
        }
        DataType::Float32 => {
            plain(distinct(rows, |row| column.as_primitive::<Float32Type>().value(row).to_bits()) > SAMPLE / 5)
        }
        DataType::Utf8 => plain(distinct(rows, |row| column.as_string::<i32>().value(row)) > SAMPLE * 3 / 4),
        _ => None,
    }
}

/// How many of some spaced rows differ.
fn distinct<T: Hash + Eq>(rows: usize, value: impl Fn(usize) -> T) -> usize {
    (0..rows).step_by(rows.div_ceil(SAMPLE).max(1)).map(value).collect::<HashSet<_>>().len()
}

/// Gathers batches into runs that each make a row group.
pub fn gather(batches: impl Iterator<Item = Result<RecordBatch>>) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    let mut batches = batches.fuse();
    std::iter::from_fn(move || {
        let (mut run, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < ROWS && bytes < BYTES {
            match batches.next() {
                Some(Ok(batch)) if batch.num_rows() == 0 => {}
                Some(Ok(batch)) => {
                    rows += batch.num_rows();
                    bytes +=
                        batch.columns().iter().map(|c| c.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>();
                    run.push(batch);
                }
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        (!run.is_empty()).then_some(Ok(run))
    })
}
