//! The kinds of file that can be read, each known by its content.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use indicatif::ProgressBar;
use serde::Serialize;

use super::Options;
use super::guard::decoding;
use super::input::Input;
use super::parquet::ParquetTable;
use super::shape::Origin;
use super::text::{SAMPLE_BYTES, TextTable};
use crate::error::Result;
use crate::lake::manifest::{Content, Counts};

/// How the cause begins when a file is of no kind that we read.
pub const NOT_A_TABLE: &str = "it is not a table";

pub enum Reader<'a> {
    Text(TextTable<'a>),
    Parquet(ParquetTable<'a>),
}

/// A stretch of a file.
#[derive(Default)]
pub struct Parsed {
    pub batches: Vec<RecordBatch>,
    pub rejects: Vec<Reject>,
    pub counts: Counts,
}

#[derive(Serialize)]
pub struct Reject {
    /// A line or a row, from 1.
    pub position: Option<u64>,
    pub reason: String,
    pub record: Option<String>,
}

impl Parsed {
    pub fn reject(&mut self, position: u64, reason: String, record: &[u8]) {
        self.counts.rejected += 1;
        self.rejects.push(Reject {
            position: Some(position),
            reason,
            record: Some(String::from_utf8_lossy(record).into_owned()),
        });
    }
}

impl<'a> Reader<'a> {
    pub fn open(input: &'a Input, options: &'a Options) -> Result<Self> {
        let head = input.head(SAMPLE_BYTES)?;
        let other = match head.trim_ascii_start() {
            [b'P', b'A', b'R', b'1', ..] => {
                return decoding(input, || ParquetTable::open(input, options)).map(Self::Parquet);
            }
            [] => "it is empty",
            _ if !input.named && is_document(&input.name) => "its name is a document's",
            [b'P', b'K', 3, 4, ..] => "it is a zip archive or a workbook; unpack it, or save it as CSV",
            [b'B', b'Z', b'h', b'1'..=b'9', ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                "of compressed files, gzip and zstd are read"
            }
            [b'{' | b'[', b'"' | b'{' | b'\n' | b'\r', ..] | [b'{', b' ', ..] => "it is JSON",
            log if log.starts_with(b"#separator ") => "it is a Zeek log",
            text if text[..text.len().min(1024)].contains(&0) => "it is binary, or UTF-16 without a byte order mark",
            _ => return TextTable::open(input, options, &head).map(Self::Text),
        };
        Err(input.error(format!("{NOT_A_TABLE}: {other}")))
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        match self {
            Self::Text(table) => table.schema(),
            Self::Parquet(table) => table.schema(),
        }
    }

    /// Hands each stretch to `map` on some thread, and the results to `sink` in order. `None` means
    /// that the schema has changed, and the file must be read again.
    pub fn read<U: Send>(
        &mut self,
        origin: &Origin,
        threads: usize,
        bar: &ProgressBar,
        map: impl Fn(Parsed) -> Result<U> + Sync,
        sink: impl FnMut(U) -> Result<()> + Send,
    ) -> Result<Option<Content>> {
        match self {
            Self::Text(table) => table.read(origin, threads, bar, map, sink),
            Self::Parquet(table) => table.read(origin, threads, bar, map, sink).map(Some),
        }
    }
}

fn is_document(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default().to_lowercase();
    name.ends_with(".md") || ["readme", "license", "licence"].contains(&name.trim_end_matches(".txt"))
}
