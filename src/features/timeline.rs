//! Encoded flows in the order of their stream, and each one's seat in a window.
//!
//! Rows come in any order. A few words of each are sorted, and the rows stay where they were put.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::common::cast::as_primitive_array;
use datafusion::execution::TaskContext;
use flowsieve_udfs::context::Part;
use flowsieve_udfs::context::times::{Span, Time, Times, input};
use flowsieve_udfs::kernels::hash::hash_values;
use flowsieve_udfs::sorter::Sorter;
use xxhash_rust::xxh3::xxh3_64;

use super::derive::Deriver;
use super::encoder::Encoder;
use super::matrix::Matrix;
use super::shelf::Shelf;
use super::windows::{Order, Past, Windows};
use crate::error::{Error, Result};
use crate::parallel;

/// A ticket is a row's number times four, with these bits.
const COUNTS: u64 = 1;
const ASKS: u64 = 2;
/// The end of a row that has no place in the stream.
const NEVER: u64 = u64::MAX;
/// The seats that are written at once.
const BLOCK: usize = 8192;

/// A row's number among those that asked, where its window begins in the stream, and the flows before it there.
pub type Seat = [u32; 3];

pub struct Timeline {
    rows: Shelf<f32>,
    /// The row at each place of the stream.
    order: Shelf<u32>,
    /// In the order of the stream.
    pub seats: Shelf<Seat>,
    /// The rows that asked and have no time.
    pub unplaced: usize,
}

impl Timeline {
    /// The rows that ask come before the history.
    pub fn gather(
        rows: impl Iterator<Item = Result<(RecordBatch, Part)>>,
        (windows, deriver, encoder): (&Windows, &Deriver, &Encoder),
        task: &Arc<TaskContext>,
    ) -> Result<Self> {
        let mut timeline =
            Self { rows: Shelf::new(encoder.width), order: Shelf::new(1), seats: Shelf::new(1), unplaced: 0 };
        let (mut events, mut span) = (Sorter::new(task), Span::EMPTY);
        let encode = |(batch, part): (RecordBatch, Part)| Ok((encoder.encode(&deriver.apply(&batch)?)?, batch, part));
        for encoded in parallel::lazily(rows, encode) {
            let (encoded, batch, part) = encoded?;
            let (first, mut kept) = (timeline.rows.rows(), Vec::new());
            let sensors = hash_values(&input(&batch, &windows.inputs, "sensor"))?;
            for (row, time) in times(&batch, windows, first)?.into_iter().enumerate() {
                let Time { start, end, counts } = time.unwrap_or(Time { start: 0, end: NEVER, counts: false });
                let is_needed = span.first / windows.stretch() <= end / windows.stretch() && end <= span.last;
                let ticket = match part {
                    Part::History if !counts || !is_needed => continue,
                    Part::History => COUNTS,
                    _ => ASKS | u64::from(counts && part == Part::Both),
                };
                match time {
                    Some(_) if part != Part::History => span.add(end),
                    Some(_) => {}
                    None => timeline.unplaced += 1,
                }
                let values = xxh3_64(bytemuck::cast_slice(encoded.row(row)));
                events.push([sensors[row], end, start, values, ((first + kept.len()) as u64) << 2 | ticket])?;
                kept.push(row);
            }
            timeline.rows.push(&encoded.take(kept).values)?;
        }
        if u32::try_from(timeline.rows.rows()).is_err() {
            return Err(Error::Data(format!("at most {} flows can be put into windows at once", u32::MAX)));
        }
        timeline.sweep(events, windows)?;
        Ok(timeline)
    }

    /// Flows that tie in their times and in every feature have no order, so they share one place.
    fn sweep(&mut self, events: Sorter<5>, windows: &Windows) -> Result<()> {
        let (mut tie, mut waiting, mut place, mut position) = ([NEVER; 4], None, 0, 0);
        let (mut order, mut seats) = (Vec::new(), Vec::new());
        for event in events.finish()? {
            let [sensor, end, start, values, ticket] = event?;
            if tie != [sensor, end, start, values] {
                if let Some(row) = waiting.take() {
                    order.push(row);
                    (place, position) = (place + 1, position + 1);
                }
                if (tie[0], tie[1] / windows.stretch()) != (sensor, end / windows.stretch()) {
                    position = 0;
                }
                tie = [sensor, end, start, values];
            }
            let (row, earlier) = ((ticket >> 2) as u32, windows.frame.earlier(position) as u32);
            if ticket & ASKS != 0 {
                seats.push([row, place - earlier, earlier]);
            }
            if ticket & COUNTS != 0 {
                waiting = Some(row);
            }
            if order.len() + seats.len() >= BLOCK {
                self.order.push(&std::mem::take(&mut order))?;
                self.seats.push(&std::mem::take(&mut seats))?;
            }
        }
        self.order.push(&order)?;
        self.seats.push(&seats)
    }

    /// The seats in the order of their rows.
    pub fn seats_by_row(&self) -> Result<Shelf<Seat>> {
        let mut by_row = Shelf::new(1);
        for first in (0..self.seats.rows()).step_by(BLOCK) {
            for seat in self.seats.take(first..self.seats.rows().min(first + BLOCK))? {
                by_row.put(seat[0] as usize, &[seat])?;
            }
        }
        Ok(by_row)
    }

    pub fn rows(&self, rows: impl IntoIterator<Item = u32>) -> Result<Matrix> {
        Ok(Matrix { values: self.rows.take(rows.into_iter().map(|row| row as usize))?, width: self.rows.width })
    }

    /// Seats of one window that follow each other share its flows.
    pub fn past(&self, seats: &[Seat]) -> Result<Past> {
        let (mut places, mut seen) = (Vec::new(), Vec::new());
        for window in seats.chunk_by(|a, b| a[1] == b[1]) {
            seen.extend(window.iter().map(|seat| places.len()..places.len() + seat[2] as usize));
            let most = window.iter().map(|seat| seat[2]).max().unwrap_or_default();
            places.extend(window[0][1] as usize..(window[0][1] + most) as usize);
        }
        Ok(Past { flows: self.rows(self.order.take(places)?)?, seen })
    }
}

/// In file order a row's number stands for its time. Without `row_id`, the rows are numbered from `first`.
fn times(batch: &RecordBatch, windows: &Windows, first: usize) -> Result<Vec<Option<Time>>> {
    let numbered = |number: u64| Time { start: number, end: number, counts: true };
    Ok(match (windows.order, batch.column_by_name("row_id")) {
        (Order::Time, _) => {
            let times = Times::of(batch, &windows.inputs)?;
            (0..batch.num_rows()).map(|row| times.get(row)).collect()
        }
        (Order::File, Some(ids)) => as_primitive_array::<UInt64Type>(&cast(ids, &DataType::UInt64)?)?
            .iter()
            .map(|id| id.map(numbered))
            .collect(),
        (Order::File, None) => (first..first + batch.num_rows()).map(|row| Some(numbered(row as u64))).collect(),
    })
}
