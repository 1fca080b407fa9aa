//! A column's cells to an Arrow array.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanBufferBuilder, Float64Array, Int64Array, NullArray, StringArray,
    TimestampMicrosecondArray,
};
use datafusion::arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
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
    null_rows: Vec<u32>,
    /// The cells of text, not yet checked for UTF-8, and the start of each and the end of the last.
    text: Vec<u8>,
    offsets: Vec<i32>,
}

impl Builder {
    pub fn new(reading: Reading, want: Want, rows: usize) -> Self {
        let (words, texts) = if reading == Reading::Text { (0, rows) } else { (rows, 0) };
        let mut offsets = Vec::with_capacity(texts + 1);
        offsets.push(0);
        Self {
            reading,
            want,
            words: Vec::with_capacity(words),
            null_rows: Vec::new(),
            text: Vec::with_capacity(texts * 8),
            offsets,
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
            Reading::Text => {
                for (start, end) in cells {
                    let is_bare = |byte: &u8| *byte > b' ' && *byte != quote;
                    match &bytes[start..end] {
                        cell @ [first, .., last] if is_bare(first) && is_bare(last) => {
                            append(&mut self.text, &bytes[start..], cell.len());
                            self.offsets.push(self.text.len() as i32);
                        }
                        cell => self.push_text(&unquote(cell, quote)),
                    }
                }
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
                None if matches!(bytes[start..end], [] | [b'-']) => self.push_null(),
                None if self.push(&unquote(&bytes[start..end], quote), clock) => {}
                None => unfit(index),
            }
        }
    }

    #[inline]
    fn push_null(&mut self) {
        self.null_rows.push(self.words.len() as u32);
        self.words.push(0);
    }

    #[inline]
    fn push_text(&mut self, cell: &[u8]) {
        match cell {
            b"" | b"-" | b"?" => self.null_rows.push(self.offsets.len() as u32 - 1),
            text => self.text.extend_from_slice(text),
        }
        self.offsets.push(self.text.len() as i32);
    }

    /// Adds an unquoted cell. If the reading cannot hold it, adds NULL and returns false.
    pub fn push(&mut self, cell: &[u8], clock: &Clock) -> bool {
        if self.reading == Reading::Text {
            self.push_text(cell);
            return true;
        }
        let word = self.reading.bits(cell.trim_ascii(), self.want, clock);
        match word {
            Some(word) => self.words.push(word),
            None => self.push_null(),
        }
        word.is_some() || is_missing(cell.trim_ascii())
    }

    pub fn finish(self) -> ArrayRef {
        let rows = self.words.len() + self.offsets.len() - 1;
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.null_rows.iter().for_each(|&row| valid.set_bit(row as usize, false));
            NullBuffer::new(valid.finish())
        });
        let words = Buffer::from_vec(self.words);
        match self.reading {
            Reading::Empty => Arc::new(NullArray::new(rows)),
            Reading::Whole(_) => Arc::new(Int64Array::new(words.into(), nulls)),
            Reading::Real(_) => Arc::new(Float64Array::new(words.into(), nulls)),
            Reading::Time(_) => Arc::new(TimestampMicrosecondArray::new(words.into(), nulls).with_timezone("UTC")),
            Reading::Text => {
                let cells =
                    BinaryArray::new(OffsetBuffer::new(self.offsets.into()), Buffer::from_vec(self.text), nulls);
                let lossy = |_| cells.iter().map(|cell| cell.map(String::from_utf8_lossy)).collect();
                Arc::new(StringArray::try_from_binary(cells.clone()).unwrap_or_else(lossy))
            }
        }
    }
}

/// Appends the first `length` bytes of `rest`. A copy of a fixed length needs no call.
#[inline(always)]
pub fn append(to: &mut Vec<u8>, rest: &[u8], length: usize) {
    match rest.first_chunk::<32>().filter(|_| length <= 32) {
        Some(more) => {
            to.extend_from_slice(more);
            to.truncate(to.len() - 32 + length);
        }
        None => to.extend_from_slice(&rest[..length]),
    }
}
