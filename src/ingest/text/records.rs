//! Delimited text to records and cells.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2, memrchr};

/// A quote that is not closed within this many bytes is taken as text, so that one stray quote
/// costs one row and not the rest of the file.
pub const LONGEST_QUOTED: usize = 1 << 18;

#[derive(Clone, Copy, Debug)]
pub struct Syntax {
    pub separator: u8,
    pub quote: u8,
    /// A carriage return before a line feed belongs to no cell.
    pub newline: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub line: u64,
    /// Where its bounds begin in the [`Splitter`].
    pub first: usize,
    pub cells: usize,
}

/// Reads the records of some whole lines.
pub struct Splitter<'a> {
    pub bytes: &'a [u8],
    syntax: Syntax,
    pub at: usize,
    pub line: u64,
    /// For each record, the start of each cell, and then one past the end of the last.
    pub bounds: Vec<u32>,
}

impl<'a> Splitter<'a> {
    pub fn new(bytes: &'a [u8], syntax: Syntax, line: u64) -> Self {
        Self { bytes, syntax, at: 0, line, bounds: Vec::new() }
    }

    pub fn span(&self, record: Record, cells: Range<usize>) -> &'a [u8] {
        &self.bytes
            [self.bounds[record.first + cells.start] as usize..self.bounds[record.first + cells.end] as usize - 1]
    }

    pub fn cell(&self, record: Record, cell: usize) -> &'a [u8] {
        self.span(record, cell..cell + 1)
    }

    pub fn next_record(&mut self) -> Option<Record> {
        let (bytes, start, syntax) = (self.bytes, self.at, self.syntax);
        if start >= bytes.len() {
            return None;
        }
        let (first, line) = (self.bounds.len(), self.line);
        self.bounds.push(start as u32);
        let mut end =
            memchr2(syntax.newline, syntax.quote, &bytes[start..]).map_or(bytes.len(), |offset| start + offset);
        if bytes.get(end) == Some(&syntax.quote) {
            end = syntax.walk(bytes, start, |cell| self.bounds.push(cell as u32));
            self.line += memchr_iter(syntax.newline, &bytes[start..end]).count() as u64;
        } else {
            self.push_separators(start, end);
        }
        (self.at, self.line) = (end + 1, self.line + 1);
        self.bounds.push((end + 1 - usize::from(end > start && bytes[end - 1] == b'\r')) as u32);
        Some(Record { line, first, cells: self.bounds.len() - first - 1 })
    }

    fn push_separators(&mut self, start: usize, end: usize) {
        for from in (start..end).step_by(64) {
            let mut found = match self.bytes[from..].first_chunk() {
                Some(block) => positions(block, self.syntax.separator),
                None => memchr_iter(self.syntax.separator, &self.bytes[from..]).fold(0, |found, i| found | 1 << i),
            };
            found &= u64::MAX >> (64 - (end - from).min(64));
            self.bounds.extend((0..found.count_ones()).map(|_| {
                let next = from as u32 + found.trailing_zeros() + 1;
                found &= found - 1;
                next
            }));
        }
    }
}

/// A bit for each byte of `block` that is `byte`.
#[cfg(target_arch = "x86_64")]
fn positions(block: &[u8; 64], byte: u8) -> u64 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8};
    block.as_chunks::<16>().0.iter().enumerate().fold(0, |found, (i, part)| {
        // SAFETY: every x86-64 processor has SSE2, and `part` has 16 bytes.
        let bits = unsafe {
            _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si128(part.as_ptr().cast()), _mm_set1_epi8(byte as i8)))
        };
        found | (bits as u64) << (16 * i)
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn positions(block: &[u8; 64], byte: u8) -> u64 {
    memchr_iter(byte, block).fold(0, |found, i| found | 1 << i)
}

impl Syntax {
    /// Walks one record that may have quotes. Calls `next_cell` with the start of each cell after
    /// the first, and returns the record's end.
    fn walk(self, bytes: &[u8], mut at: usize, mut next_cell: impl FnMut(usize)) -> usize {
        loop {
            let text = at + bytes[at..].iter().take_while(|&&byte| byte == b' ' && byte != self.separator).count();
            let quoted_end = (bytes.get(text) == Some(&self.quote)).then(|| self.quoted_end(bytes, text)).flatten();
            let plain_end = || {
                bytes[at..]
                    .iter()
                    .position(|&byte| byte == self.separator || byte == self.newline)
                    .map(|offset| at + offset)
            };
            let end = quoted_end.or_else(plain_end).unwrap_or(bytes.len());
            if bytes.get(end) != Some(&self.separator) {
                return end;
            }
            at = end + 1;
            next_cell(at);
        }
    }

    /// The end of the cell whose quote opens at `open`, if a quote closes it.
    fn quoted_end(self, bytes: &[u8], open: usize) -> Option<usize> {
        let within = &bytes[..bytes.len().min(open + LONGEST_QUOTED)];
        let mut at = open + 1;
        loop {
            at += memchr(self.quote, within.get(at..)?)? + 1;
            if bytes.get(at) != Some(&self.quote) {
                let is_padding =
                    |byte: &&u8| matches!(**byte, b' ' | b'\r') && **byte != self.separator && **byte != self.newline;
                let end = at + bytes[at..].iter().take_while(is_padding).count();
                return bytes
                    .get(end)
                    .is_none_or(|&byte| byte == self.separator || byte == self.newline)
                    .then_some(end);
            }
            at += 1;
        }
    }

    /// The length of the records that are certainly whole, when more bytes follow.
    pub fn whole_records(self, bytes: &[u8]) -> usize {
        let Some(quote) = memchr(self.quote, bytes) else {
            return memrchr(self.newline, bytes).map_or(0, |end| end + 1);
        };
        let mut whole = memrchr(self.newline, &bytes[..quote]).map_or(0, |end| end + 1);
        loop {
            let end = self.walk(bytes, whole, drop);
            if end + LONGEST_QUOTED >= bytes.len() {
                return whole;
            }
            whole = end + 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ingest::text::cells::unquote;

    const CSV: Syntax = Syntax { separator: b',', quote: b'"', newline: b'\n' };

    fn split(text: &[u8]) -> Vec<Vec<String>> {
        let (mut splitter, mut rows) = (Splitter::new(text, CSV, 1), Vec::new());
        while let Some(record) = splitter.next_record() {
            let cell = |i| String::from_utf8_lossy(&unquote(splitter.cell(record, i), b'"')).into_owned();
            rows.push((0..record.cells).map(cell).collect());
        }
        rows
    }

    #[test]
    fn a_stray_quote_costs_no_other_row() {
        assert_eq!(split(b"\"a,1\nb,2\n\"c\",3"), [["\"a", "1"], ["b", "2"], ["c", "3"]]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn written_cells_are_read_back(rows in prop::collection::vec(prop::collection::vec("[a-c]{0,9}|[a,\"\n\r ]{1,9}", 1..30), 1..9), end in "\n|\r\n") {
            let write = |cell: &String| if cell.contains([',', '"', '\n', '\r', ' ']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell.clone() };
            let text: String = rows.iter().map(|row| row.iter().map(write).collect::<Vec<_>>().join(",") + &end).collect();
            prop_assert_eq!(split(text.as_bytes()), rows);
        }
    }
}
