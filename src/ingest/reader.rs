//! The kinds of table that can be read, each known by its content.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use indicatif::ProgressBar;
use serde::Serialize;

use super::Options;
use super::guard::decoding;
use super::input::Input;
use super::layout::{Layout, public};
use super::parquet::{MAGIC, ParquetTable};
use super::shape::Origin;
use super::text::dialect::{Dialect, Format};
use super::text::{SAMPLE_BYTES, TextTable};
use crate::error::Result;
use crate::lake::manifest::{Content, Counts};

/// How the cause begins when a file is of no kind that we read.
pub const NOT_A_TABLE: &str = "it is not a table";

/// How it begins when a table does not have the layout that the user named.
pub const OTHER_LAYOUT: &str = "it does not have the layout";
/// How it begins when a table lies among traffic, and holds something else.
pub const NO_FLOWS: &str = "it holds no flows";

pub enum Reader<'a> {
    Text(Box<TextTable<'a>>),
    Parquet(Box<ParquetTable<'a>>),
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
    /// A line, a row or a packet, from 1.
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
            start if start.starts_with(MAGIC) => {
                return decoding(input, || ParquetTable::open(input, options).map(Box::new)).map(Self::Parquet);
            }
            [] => "it is empty",
            _ if !input.named && is_document(&input.name) => "its name is a document's",
            [b'P', b'K', 3, 4, ..] => "it is a zip archive or a workbook; unpack it, or save it as CSV",
            [b'B', b'Z', b'h', b'1'..=b'9', ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                "of compressed files, gzip and zstd are read"
            }
            [0x0c, 0xa5, ..] => "it is nfcapd's own format; save it with `nfdump -o csv`",
            text if text[..text.len().min(1024)].contains(&0) => "it is binary, or UTF-16 without a byte order mark",
            _ => return Self::text(input, options, &head),
        };
        Err(input.error(format!("{NOT_A_TABLE}: {other}")))
    }

    fn text(input: &'a Input, options: &'a Options, head: &[u8]) -> Result<Self> {
        let dialect = Dialect::sniff(head, &input.folder_values(), options).map_err(|cause| input.error(cause))?;
        // Folders hold logs and JSON of every kind, with or without flows beside them.
        let only_flows = options.among_traffic
            || match &dialect.format {
                Format::Zeek(_) => !input.named,
                Format::Json { .. } => !input.named && !matches!(input.extension().as_str(), "jsonl" | "ndjson"),
                Format::Delimited | Format::Arff => false,
            };
        if only_flows && options.layout.is_none() {
            if let Format::Zeek(header) = &dialect.format
                && let Some(path) = header.path.as_ref().filter(|path| *path != "conn")
            {
                return Err(input.error(format!("{NO_FLOWS}: it is Zeek's {path} log")));
            }
            refuse_stray(input, &dialect.layout, &dialect.names)?;
        }
        TextTable::open(input, options, head, dialect).map(|table| Self::Text(Box::new(table)))
    }

    pub fn is_strict(&self) -> bool {
        match self {
            Self::Text(table) => table.shape.layout.strict,
            Self::Parquet(table) => table.shape.layout.strict,
        }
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

/// For where only flows are wanted.
pub fn refuse_stray(input: &Input, layout: &Layout, names: &[String]) -> Result<()> {
    let of_flows = public::among(names).filter(|name| !matches!(*name, "ts" | "label")).count();
    let is_meant = input.named && public::among(names).any(|name| name == "label");
    let cause = match layout.name.as_str() {
        "" if of_flows < 2 && !is_meant => "its columns are of no known layout, and are not a flow's".to_owned(),
        name if !layout.holds_flows() => format!("its layout is `{name}`"),
        _ => return Ok(()),
    };
    Err(input.error(format!("{NO_FLOWS}: {cause}")))
}

fn is_document(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default().to_lowercase();
    name.ends_with(".md")
        || name.ends_with(".names")
        || ["readme", "license", "licence"].contains(&name.trim_end_matches(".txt"))
}
