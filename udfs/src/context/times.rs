//! When flows start and end, which is what orders them.

use std::ops::RangeInclusive;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, RecordBatch, TimestampMicrosecondArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::error::Result;

use crate::kernels::columns::numbers;

/// In microseconds, as all times here.
pub const HOUR: u64 = 3_600_000_000;
const DAY: u64 = 24 * HOUR;
/// A longer flow is in no other's context. So a flow's context starts on its own date, the one before or the next.
const LONGEST: u64 = DAY - HOUR;
/// Times count from this long before 1970: whole days, far beyond any date, and far from overflow.
const EPOCH: i64 = (DAY << 24) as i64;

#[derive(Clone, Copy)]
pub struct Time {
    pub start: u64,
    pub end: u64,
    /// It is short enough to be in the context of other flows.
    pub counts: bool,
}

pub struct Times {
    starts: TimestampMicrosecondArray,
    durations: Float64Array,
}

pub fn is_timed(table: &Schema) -> bool {
    table.field_with_name("ts").is_ok_and(|ts| matches!(ts.data_type(), DataType::Timestamp(..)))
}

/// The batch's column if it is one of `inputs`, and else NULLs.
pub fn input(batch: &RecordBatch, inputs: &[String], name: &str) -> ArrayRef {
    let given = batch.column_by_name(name).filter(|_| inputs.iter().any(|input| input == name));
    given.cloned().unwrap_or_else(|| new_null_array(&DataType::Null, batch.num_rows()))
}

impl Times {
    pub fn of(batch: &RecordBatch, inputs: &[String]) -> Result<Self> {
        let starts =
            cast(&input(batch, inputs, "ts"), &DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))?;
        Ok(Self { starts: starts.as_primitive().clone(), durations: numbers(&input(batch, inputs, "duration"))? })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<Time> {
        let start = (self.starts.is_valid(row).then(|| self.starts.value(row))?.clamp(HOUR as i64 - EPOCH, EPOCH)
            + EPOCH) as u64;
        let length = if self.durations.is_valid(row) { (self.durations.value(row) * 1e6 + 0.5) as u64 } else { 0 };
        Some(Time { start, end: start + length.min(LONGEST), counts: length <= LONGEST })
    }
}

/// The first and the last of some flows' ends.
#[derive(Clone, Copy)]
pub struct Span {
    pub first: u64,
    pub last: u64,
}

impl Span {
    pub const EMPTY: Self = Self { first: u64::MAX, last: 0 };

    #[inline]
    pub fn add(&mut self, end: u64) {
        *self = Self { first: self.first.min(end), last: self.last.max(end) };
    }

    /// The days since 1970 on which the history of those flows can start.
    pub fn days(&self) -> RangeInclusive<i64> {
        let day = |moment: u64| (moment / DAY) as i64 - EPOCH / DAY as i64;
        day(self.first) - 1..=day(self.last)
    }
}
