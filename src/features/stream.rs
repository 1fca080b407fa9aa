//! Where the rows of a training sit in the stream that they were taken from.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use flowsieve_udfs::context::Part;
use flowsieve_udfs::kernels::hash::hash_values;
use flowsieve_udfs::spool::Spool;
use rayon::prelude::*;

use super::derive::Deriver;
use super::encoder::Encoder;
use super::selection::Selection;
use super::timeline::{Seat, Timeline};
use super::windows::Windows;
use crate::error::Result;

pub struct Stream {
    timeline: Arc<Timeline>,
    /// Sorted by a hash of `row_id`.
    seats: Vec<(u64, Seat)>,
}

impl Stream {
    /// `rows` are all flows, of every split, with their `row_id`.
    pub fn new(rows: &Spool, coding: (&Windows, &Deriver, &Encoder)) -> Result<Self> {
        let timeline = Timeline::gather(rows.batches().map(|batch| Ok((batch?, Part::Both))), coding, rows.task())?;
        let (column, mut ids) = (rows.schema().index_of("row_id")?, Vec::new());
        for batch in rows.batches() {
            ids.extend(hash_values(batch?.column(column))?);
        }
        let seats = timeline.seats.take(0..ids.len())?;
        let mut seats: Vec<_> = seats.into_iter().map(|seat| (ids[seat[0] as usize], seat)).collect();
        seats.par_sort_unstable();
        Ok(Self { timeline: Arc::new(timeline), seats })
    }

    /// A synthetic row takes its parent's seat, and one that is not in the stream sits alone.
    pub fn seat(&self, rows: &Selection) -> Result<(Arc<Timeline>, Vec<Seat>)> {
        let mut seats = vec![Seat::default(); rows.labels.len()];
        for part in rows.batches() {
            let (batch, ranks) = part?;
            for ids in id_columns(&batch) {
                for (row, id) in hash_values(ids)?.into_iter().enumerate().filter(|(row, _)| ids.is_valid(*row)) {
                    let found = self.seats.binary_search_by_key(&id, |(id, _)| *id);
                    seats[ranks[row] as usize] = found.map(|found| self.seats[found].1).unwrap_or_default();
                }
            }
        }
        Ok((self.timeline.clone(), seats))
    }
}

fn id_columns(batch: &RecordBatch) -> impl Iterator<Item = &ArrayRef> {
    ["parent_id", "row_id"].into_iter().filter_map(|name| batch.column_by_name(name))
}
