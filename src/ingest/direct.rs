//! One Parquet file's rows as an ingest would give them, but without a lake. Text cannot be read so,
//! since its last row may still change a column's type.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

use super::file::judge;
use super::guard::decoding;
use super::input::Input;
use super::parquet::{MAGIC, ParquetTable};
use super::reader::Parsed;
use super::shape::Origin;
use super::{Options, Request};
use crate::error::Result;

pub struct Direct<'a> {
    input: &'a Input,
    table: ParquetTable<'a>,
}

/// The file, if the request names one Parquet file and nothing else.
pub fn only_parquet(request: &Request) -> Result<Option<Input>> {
    let Ok([input]) = <[Input; 1]>::try_from(request.inputs(None)?) else { return Ok(None) };
    Ok((input.named && input.head(MAGIC.len()).is_ok_and(|head| head == MAGIC)).then_some(input))
}

impl<'a> Direct<'a> {
    pub fn open(input: &'a Input, options: &Options) -> Result<Self> {
        Ok(Self { input, table: decoding(input, || ParquetTable::open(input, options))? })
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        self.table.schema()
    }

    /// One pass over the rows. It ends with an error if most were rejected, and with `warn` notes if some were.
    pub fn rows(&self, warn: bool) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
        let origin = Origin { number: 1, file: self.input.name.clone(), sensor: self.input.sensor.clone() };
        let (mut batches, mut parsed, mut rows) = (Some(self.table.batches()?), Parsed::default(), 0);
        Ok(std::iter::from_fn(move || {
            let Some(batch) = batches.as_mut()?.next() else {
                batches = None;
                let first = parsed.rejects.pop().map(|reject| (reject.position, reject.reason));
                let warning = judge(self.input, &parsed.counts, first, self.table.shape.layout.strict).transpose()?;
                return warning.map(|warning| warn.then(|| tracing::warn!("{warning}"))).err().map(Err);
            };
            Some(batch.and_then(|batch| {
                let converted = self.table.convert(&batch, rows, &origin, &mut parsed);
                rows += batch.num_rows() as u64;
                parsed.rejects.truncate(1);
                converted
            }))
        }))
    }
}
