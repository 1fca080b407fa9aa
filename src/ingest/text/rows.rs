//! A chunk's records, sorted into rows, lines to skip, and rejects.

use std::borrow::Cow;

use indexmap::IndexSet;
use memchr::memchr;

use super::cells::unquote;
use super::chunks::Chunk;
use super::dialect::{Dialect, Format};
use super::json::Objects;
use super::records::{Record, Splitter};
use crate::ingest::reader::Parsed;

/// Rows are parsed a column at a time, in blocks of this many bytes, which stay in the first cache.
const BLOCK_BYTES: usize = 20 << 10;

pub struct Rows<'a> {
    splitter: Splitter<'a>,
    dialect: &'a Dialect,
    /// For JSON: its reader, and the block's cells, which the splitter's bounds then describe.
    json: Option<(Objects<'a>, Vec<u8>)>,
    /// Each has a cell for every column.
    pub block: Vec<Record>,
    /// The text of each record of the block.
    written: Vec<&'a [u8]>,
    in_trailer: bool,
    /// The records that are no rows.
    pub left_out: Parsed,
    /// The keys of JSON rows that are no columns.
    pub new_keys: IndexSet<String>,
    /// The line at which a Zeek log names other fields than it began with.
    pub other_fields: Option<u64>,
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
            json: matches!(dialect.format, Format::Json { .. }).then(|| (Objects::new(&dialect.names), Vec::new())),
            block: Vec::new(),
            written: Vec::new(),
            in_trailer: false,
            left_out,
            new_keys: IndexSet::new(),
            other_fields: None,
        }
    }

    /// Returns false at the end of the chunk.
    pub fn next_block(&mut self) -> bool {
        self.block.clear();
        self.written.clear();
        self.splitter.bounds.clear();
        self.json.iter_mut().for_each(|(_, cells)| cells.clear());
        let start = self.splitter.at;
        while self.splitter.at < self.splitter.bytes.len().min(start + BLOCK_BYTES) {
            if self.json.is_some() { self.next_object() } else { self.next_record() }
        }
        self.splitter.at > start
    }

    fn next_record(&mut self) {
        let Some(record) = self.splitter.next_record() else { return };
        let (width, written) = (self.dialect.names.len(), self.splitter.span(record, 0..record.cells));
        if let Some(kind) = self.skipped_as(record) {
            self.left_out.counts.skip(kind, 1);
        } else if record.cells < width || (record.cells > width && !self.is_blank(record, width)) {
            let reason = format!("the row has {} cells, and the table {width} columns", record.cells);
            self.left_out.reject(record.line, reason, written);
        } else if let Some(kind) =
            self.dialect.filter.skips(|column| unquote(self.splitter.cell(record, column), self.dialect.syntax.quote))
        {
            self.left_out.counts.skip(&kind, 1);
        } else {
            self.block.push(record);
            self.written.push(written);
        }
    }

    fn next_object(&mut self) {
        let (Some((objects, cells)), splitter) = (&mut self.json, &mut self.splitter) else { return };
        let (rest, line) = (&splitter.bytes[splitter.at..], splitter.line);
        let written = &rest[..memchr(b'\n', rest).unwrap_or(rest.len())];
        (splitter.at, splitter.line) = (splitter.at + written.len() + 1, line + 1);
        if written.trim_ascii().is_empty() {
            self.left_out.counts.skip("empty row", 1);
        } else if let Err(fault) = objects.read(written) {
            self.left_out.reject(line, fault.to_owned(), written);
        } else if let Some(kind) = self.dialect.filter.skips(|column| objects.cell(column)) {
            self.left_out.counts.skip(&kind, 1);
        } else {
            objects.add_unknown(&mut self.new_keys);
            self.block.push(Record { line, first: splitter.bounds.len(), cells: self.dialect.names.len() });
            self.written.push(written);
            splitter.bounds.push(cells.len() as u32);
            objects.write_cells(cells, &mut splitter.bounds);
        }
    }

    /// What the block's cells are parts of.
    pub fn bytes(&self) -> &[u8] {
        self.json.as_ref().map_or(self.splitter.bytes, |(_, cells)| cells)
    }

    /// The start and end of one column's cell in each row of the block.
    pub fn cells(&self, column: usize) -> impl Iterator<Item = (usize, usize)> {
        let bounds = &self.splitter.bounds[column.min(self.splitter.bounds.len())..];
        self.block.iter().map(move |record| (bounds[record.first] as usize, bounds[record.first + 1] as usize - 1))
    }

    /// One cell of the block, unquoted.
    pub fn cell(&self, row: usize, column: usize) -> Cow<'_, [u8]> {
        let bounds = &self.splitter.bounds[self.block[row].first + column..];
        unquote(&self.bytes()[bounds[0] as usize..bounds[1] as usize - 1], self.dialect.syntax.quote)
    }

    pub fn reject(&mut self, row: usize, reason: String) {
        self.left_out.reject(self.block[row].line, reason, self.written[row]);
    }

    fn skipped_as(&mut self, record: Record) -> Option<&'static str> {
        const BOM: &[u8] = "\u{feff}".as_bytes();
        let (dialect, first) = (self.dialect, self.splitter.cell(record, 0));
        let is_name = |cell: usize, name: &String| {
            let cell = self.splitter.cell(record, cell);
            let cell = unquote(cell.strip_prefix(BOM).unwrap_or(cell), dialect.syntax.quote);
            cell.trim_ascii().eq_ignore_ascii_case(name.as_bytes())
        };
        let names_from = |start: usize| {
            record.cells >= start + dialect.names.len()
                && (start..).zip(&dialect.names).all(|(i, name)| is_name(i, name))
        };
        let is_short = record.cells < dialect.names.len();
        match (first.first(), &dialect.format) {
            (Some(b'#'), Format::Zeek(_)) => {
                if first == b"#fields" && !(names_from(1) && record.cells == dialect.names.len() + 1) {
                    self.other_fields.get_or_insert(record.line);
                }
                Some("comment")
            }
            (Some(b'%'), Format::Arff) => Some("comment"),
            (Some(b'#'), _) if is_short || !dialect.layout.holds_flows() => Some("comment"),
            _ if self.is_blank(record, 0) => Some("empty row"),
            _ if dialect.has_header && names_from(0) => {
                self.in_trailer = false;
                Some("repeated header")
            }
            _ if is_short && (self.in_trailer || dialect.layout.trailer.iter().any(|line| is_name(0, line))) => {
                self.in_trailer = true;
                Some("summary")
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
