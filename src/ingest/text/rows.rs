//! A chunk's records, sorted into rows, lines to skip, and rejects.

use super::cells::unquote;
use super::chunks::Chunk;
use super::dialect::Dialect;
use super::records::{Record, Splitter};
use crate::ingest::reader::Parsed;

/// Rows are parsed a column at a time, in blocks of this many bytes, which stay in the first cache.
const BLOCK_BYTES: usize = 20 << 10;

pub struct Rows<'a> {
    pub splitter: Splitter<'a>,
    dialect: &'a Dialect,
    /// Each has a cell for every column.
    pub block: Vec<Record>,
    /// The records that are no rows.
    pub left_out: Parsed,
}

impl<'a> Rows<'a> {
    pub fn new(chunk: &'a Chunk, dialect: &'a Dialect) -> Self {
        let mut left_out = Parsed::default();
        if chunk.first_line == dialect.first_line {
            left_out.counts.skip("title", dialect.title_lines);
        }
        Self {
            splitter: Splitter::new(&chunk.bytes, dialect.syntax, chunk.first_line),
            dialect,
            block: Vec::new(),
            left_out,
        }
    }

    /// Returns false at the end of the chunk.
    pub fn next_block(&mut self) -> bool {
        self.block.clear();
        self.splitter.bounds.clear();
        let (start, width) = (self.splitter.at, self.dialect.names.len());
        while self.splitter.at < start + BLOCK_BYTES
            && let Some(record) = self.splitter.next_record()
        {
            if let Some(kind) = self.skipped_as(record) {
                self.left_out.counts.skip(kind, 1);
            } else if record.cells == width || (record.cells > width && self.is_blank(record, width)) {
                self.block.push(record);
            } else {
                self.reject(record, format!("the row has {} cells, and the table {width} columns", record.cells));
            }
        }
        self.splitter.at > start
    }

    /// The start and end of one column's cell in each row of the block.
    pub fn cells(&self, column: usize) -> impl Iterator<Item = (usize, usize)> {
        let bounds = &self.splitter.bounds[column.min(self.splitter.bounds.len())..];
        self.block.iter().map(move |record| (bounds[record.first] as usize, bounds[record.first + 1] as usize - 1))
    }

    pub fn reject(&mut self, record: Record, reason: String) {
        self.left_out.reject(record.line, reason, self.splitter.span(record, 0..record.cells));
    }

    fn skipped_as(&self, record: Record) -> Option<&'static str> {
        const BOM: &[u8] = "\u{feff}".as_bytes();
        let is_name = |(i, name): (usize, &String)| {
            let cell = self.splitter.cell(record, i);
            let cell = unquote(cell.strip_prefix(BOM).unwrap_or(cell), self.dialect.syntax.quote);
            cell.trim_ascii().eq_ignore_ascii_case(name.as_bytes())
        };
        match self.splitter.cell(record, 0).first() {
            Some(b'%') if self.dialect.is_arff => Some("comment"),
            Some(b'#') if record.cells < self.dialect.names.len() => Some("comment"),
            _ if self.is_blank(record, 0) => Some("empty row"),
            _ if self.dialect.has_header
                && record.cells >= self.dialect.names.len()
                && self.dialect.names.iter().enumerate().all(is_name) =>
            {
                Some("repeated header")
            }
            _ => None,
        }
    }

    /// Whether the cells from `first` on hold nothing. DOS ends a file with the byte 0x1a.
    fn is_blank(&self, record: Record, first: usize) -> bool {
        let syntax = self.dialect.syntax;
        self.splitter.span(record, first..record.cells).iter().all(|&byte| {
            byte == syntax.separator
                || byte == syntax.quote
                || byte.is_ascii_whitespace()
                || matches!(byte, b'-' | 0x1a)
        })
    }
}
