//! A column's cells to an Arrow array.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, NullArray, StringBuilder, TimestampMicrosecondArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;

use super::numbers::{self, is_missing};
use super::times::{self, Clock};
use crate::ingest::targets::Want;
use crate::ingest::{DateOrder, DecimalMark};
use crate::lake::system::timestamp;

/// How a column's cells are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// No cell has a value.
    Empty,
    Whole(DecimalMark),
    Real(DecimalMark),
    Time(DateOrder),
    Text,
}

impl Reading {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Empty => DataType::Null,
            Self::Whole(_) => DataType::Int64,
            Self::Real(_) => DataType::Float64,
            Self::Time(_) => timestamp(),
            Self::Text => DataType::Utf8,
        }
    }

    /// A cell's number or time as 64 bits, if it has one in this reading.
    pub fn bits(self, cell: &[u8], want: Want, clock: &Clock) -> Option<u64> {
        match self {
            Self::Whole(mark) if want == Want::Port => numbers::port(cell, mark).map(|port| port as u64),
            Self::Whole(mark) => numbers::whole(cell, mark).map(|whole| whole as u64),
            Self::Real(mark) => {
                numbers::real(cell, mark, want == Want::Anything).filter(|real| real.is_finite()).map(f64::to_bits)
            }
            Self::Time(order) => times::parse(cell, order).map(|written| clock.resolve(written) as u64),
            Self::Empty | Self::Text => None,
        }
    }
}

/// A cell without the spaces and quotes around it.
pub fn unquote(cell: &[u8], quote: u8) -> Cow<'_, [u8]> {
    match cell.trim_ascii() {
        [open, inner @ .., close] if *open == quote && *close == quote && inner.contains(&quote) => {
            let mut doubled = false;
            let is_first = |byte: &u8| {
                doubled = *byte == quote && !doubled;
                *byte != quote || doubled
            };
            inner.iter().copied().filter(is_first).collect()
        }
        [open, inner @ .., close] if *open == quote && *close == quote => Cow::Borrowed(inner),
        plain => Cow::Borrowed(plain),
    }
}

pub struct Builder {
    reading: Reading,
    want: Want,
    /// Numbers and times.
    words: Vec<u64>,
    null_rows: Vec<usize>,
    text: StringBuilder,
}

impl Builder {
    pub fn new(reading: Reading, want: Want, rows: usize) -> Self {
        let (words, texts) = if reading == Reading::Text { (0, rows) } else { (rows, 0) };
        Self {
            reading,
            want,
            words: Vec::with_capacity(words),
            null_rows: Vec::new(),
            text: StringBuilder::with_capacity(texts, texts * 8),
        }
    }

    /// Adds the cells at these starts and ends of `bytes`. Calls `unfit` with the index of each
    /// that the reading cannot hold.
    pub fn extend(
        &mut self,
        bytes: &[u8],
        cells: impl Iterator<Item = (usize, usize)>,
        quote: u8,
        clock: &Clock,
        unfit: impl FnMut(usize),
    ) {
        match self.reading {
            Reading::Whole(_) => self.extend_with(bytes, cells, quote, clock, unfit, |rest, length| {
                numbers::quick_whole(rest, length).map(|whole| whole as u64)
            }),
            Reading::Real(mark) => {
                let mark = if mark == DecimalMark::Point { b'.' } else { b',' };
                self.extend_with(bytes, cells, quote, clock, unfit, |rest, length| {
                    numbers::quick_real(rest, length, mark).map(f64::to_bits)
                });
            }
            _ => self.extend_with(bytes, cells, quote, clock, unfit, |_, _| None),
        }
    }

    #[inline(always)]
    fn extend_with(
        &mut self,
        bytes: &[u8],
        cells: impl Iterator<Item = (usize, usize)>,
        quote: u8,
        clock: &Clock,
        mut unfit: impl FnMut(usize),
        quick: impl Fn(&[u8], usize) -> Option<u64>,
    ) {
        for (index, (start, end)) in cells.enumerate() {
            match quick(&bytes[start..], end - start) {
                Some(word) => self.words.push(word),
                None if self.push(&unquote(&bytes[start..end], quote), clock) => {}
                None => unfit(index),
            }
        }
    }

    /// Adds an unquoted cell. If the reading cannot hold it, adds NULL and returns false.
    pub fn push(&mut self, cell: &[u8], clock: &Clock) -> bool {
        if self.reading == Reading::Text {
            match cell {
                b"" | b"-" | b"?" => self.text.append_null(),
                text => self.text.append_value(
                    std::str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed),
                ),
            }
            return true;
        }
        let word = self.reading.bits(cell.trim_ascii(), self.want, clock);
        if word.is_none() {
            self.null_rows.push(self.words.len());
        }
        self.words.push(word.unwrap_or(0));
        word.is_some() || is_missing(cell.trim_ascii())
    }

    pub fn finish(mut self) -> ArrayRef {
        let rows = self.words.len();
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = vec![true; rows];
            self.null_rows.iter().for_each(|&row| valid[row] = false);
            NullBuffer::from(valid)
        });
        let words = datafusion::arrow::buffer::Buffer::from_vec(self.words);
        match self.reading {
            Reading::Empty => Arc::new(NullArray::new(rows)),
            Reading::Whole(_) => Arc::new(Int64Array::new(words.into(), nulls)),
            Reading::Real(_) => Arc::new(Float64Array::new(words.into(), nulls)),
            Reading::Time(_) => Arc::new(TimestampMicrosecondArray::new(words.into(), nulls).with_timezone("UTC")),
            Reading::Text => Arc::new(self.text.finish()),
        }
    }
}
