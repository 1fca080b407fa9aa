//! Passes over a spool that several functions share.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::error::Result;
use rayon::prelude::*;

use crate::kernels::columns::numbers;
use crate::kernels::moments::Moments;
use crate::spool::{Batches, Spool};

/// Rows in a batch that a function makes.
pub const BATCH_ROWS: usize = 8192;

/// Maps each batch, given the positions of its rows.
pub fn map(
    spool: &Spool,
    mut map: impl FnMut(RecordBatch, Range<usize>) -> Result<RecordBatch> + Send + 'static,
) -> Batches {
    let mut end = 0;
    Box::new(spool.batches().map(move |batch| {
        let batch = batch?;
        let positions = end..end + batch.num_rows();
        end = positions.end;
        map(batch, positions)
    }))
}

/// The rows at the positions where `keep` is true.
pub fn filter(spool: &Spool, keep: Vec<bool>, output: SchemaRef) -> Batches {
    map(spool, move |batch, positions| {
        let kept = filter_record_batch(&batch, &BooleanArray::from(keep[positions].to_vec()))?;
        Ok(RecordBatch::try_new(output.clone(), kept.columns().to_vec())?)
    })
}

/// The rows at the given distinct positions, in that order.
pub fn gather(spool: &Spool, positions: &[u32]) -> Result<RecordBatch> {
    let mut sorted = positions.to_vec();
    sorted.sort_unstable();
    let (mut first, mut rest, mut parts) = (0, sorted.as_slice(), Vec::new());
    for batch in spool.batches() {
        let batch = batch?;
        let end = first + batch.num_rows() as u32;
        let here = rest.split_off(..rest.partition_point(|&position| position < end)).unwrap_or_default();
        if !here.is_empty() {
            parts.push(take_record_batch(
                &batch,
                &here.iter().map(|position| position - first).collect::<UInt32Array>(),
            )?);
        }
        first = end;
    }
    let order: UInt32Array = positions.iter().map(|position| sorted.partition_point(|p| p < position) as u32).collect();
    Ok(take_record_batch(&concat_batches(spool.schema(), &parts)?, &order)?)
}

/// The moments of numeric columns.
pub fn moments(spool: &Spool, columns: &[usize]) -> Result<Vec<Moments>> {
    let mut moments = vec![Moments::default(); columns.len()];
    for batch in spool.batches() {
        let batch = batch?;
        moments
            .par_iter_mut()
            .zip(columns)
            .try_for_each(|(moments, &i)| numbers(batch.column(i)).map(|v| moments.add(&v)))?;
    }
    Ok(moments)
}

/// The type of [`ids`].
pub fn id_type(input: &Schema) -> DataType {
    input.field_with_name("row_id").map_or(DataType::Int64, |field| field.data_type().clone())
}

/// The rows' `row_id`, or their positions in a table that has none.
pub fn ids(batch: &RecordBatch, positions: impl Iterator<Item = usize>) -> ArrayRef {
    batch
        .column_by_name("row_id")
        .cloned()
        .unwrap_or_else(|| Arc::new(Int64Array::from_iter_values(positions.map(|p| p as i64))))
}

/// The numeric `columns` as points, one after another. NULL counts as the column's mean.
pub fn points<T: Copy + Default>(
    batch: &RecordBatch,
    columns: &[usize],
    moments: &[Moments],
    convert: impl Fn(f64, &Moments) -> T,
) -> Result<Vec<T>> {
    let mut points = vec![T::default(); batch.num_rows() * columns.len()];
    // A stretch at a time, so that the scattered writes stay in the cache.
    const STRETCH: usize = 1024;
    for (nth, points) in points.chunks_mut((STRETCH * columns.len()).max(1)).enumerate() {
        for (dim, (&column, moments)) in columns.iter().zip(moments).enumerate() {
            let values = numbers(&batch.column(column).slice(nth * STRETCH, points.len() / columns.len()))?;
            for (point, value) in points.chunks_mut(columns.len()).zip(&values) {
                point[dim] = convert(value.unwrap_or(moments.mean), moments);
            }
        }
    }
    Ok(points)
}
