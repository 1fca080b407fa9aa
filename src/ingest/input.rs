//! An input file's bytes, decompressed.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::StreamExt;
use futures::stream::BoxStream;
use indicatif::ProgressBar;
use object_store::{ObjectStore, ObjectStoreExt};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::error::{Error, Result};
use crate::lake::manifest::{Content, Stamp, hex};
use crate::resources::wait;

/// The ledger knows a file by this many bytes of its beginning.
pub const HEAD_BYTES: usize = 4096;

pub type Reader = Box<dyn Read + Send>;

#[derive(Clone, Debug)]
pub struct Input {
    /// As the user would write it.
    pub name: String,
    pub sensor: String,
    /// Captures can continue each other only within one series.
    pub series: String,
    pub stamp: Stamp,
    /// The user named this very file, and not a folder or a pattern.
    pub named: bool,
    pub remote: Option<(Arc<dyn ObjectStore>, object_store::path::Path)>,
}

impl Input {
    /// The columns that folders named `name=value` stand for, as Spark and pandas write them.
    pub fn folder_values(&self) -> Vec<(String, String)> {
        let folders = self
            .name
            .rsplit('/')
            .skip(1)
            .filter(|folder| folder.contains('=') && !folder.ends_with("=__HIVE_DEFAULT_PARTITION__"));
        folders.filter_map(|folder| url::form_urlencoded::parse(folder.as_bytes()).into_owned().next()).collect()
    }

    /// In lower case, before that of any compression.
    pub fn extension(&self) -> String {
        let name = self.name.to_lowercase();
        let plain = std::path::Path::new(name.trim_end_matches(".gz").trim_end_matches(".zst"));
        plain.extension().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::input(&self.name, cause)
    }

    pub fn error_at(&self, line: u64, cause: String) -> Error {
        Error::Input { file: self.name.clone(), line: Some(line), cause }
    }

    /// The content, decompressed by what it is and not by its name. Text with a byte order mark
    /// becomes UTF-8. `bar` follows the bytes read.
    pub fn open(&self, bar: &ProgressBar) -> Result<Reader> {
        let open = || -> io::Result<Reader> {
            let stored: Reader = match &self.remote {
                Some((store, path)) => {
                    Box::new(Download { stream: wait(store.get(path))?.into_stream(), rest: Bytes::new() })
                }
                // What a writer adds from now on is for the next run, which will see another stamp.
                None => Box::new(File::open(&self.stamp.location)?.take(self.stamp.bytes)),
            };
            let mut stored = bar.wrap_read(stored);
            let magic = read_up_to(&mut stored, 4)?;
            let whole = BufReader::with_capacity(1 << 17, Read::chain(Cursor::new(magic.clone()), stored));
            let content: Reader = match magic.as_slice() {
                [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
                [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                    Box::new(zstd::Decoder::with_buffer(whole)?)
                }
                _ => Box::new(whole),
            };
            Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(content)))
        };
        open().map_err(|error| self.error(error))
    }

    pub fn head(&self, bytes: usize) -> Result<Vec<u8>> {
        read_up_to(&mut self.open(&ProgressBar::hidden())?, bytes).map_err(|error| self.unreadable(&error))
    }

    pub fn unreadable(&self, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => self.error("its compressed data is cut short"),
            _ => self.error(error),
        }
    }
}

fn read_up_to(reader: &mut impl Read, bytes: usize) -> io::Result<Vec<u8>> {
    let mut read = Vec::new();
    reader.take(bytes as u64).read_to_end(&mut read)?;
    Ok(read)
}

/// A reader that learns the [`Content`] of what passes through it.
pub struct Hashed {
    reader: Reader,
    head: Vec<u8>,
    hash: Xxh3,
    length: u64,
}

impl Hashed {
    pub fn new(reader: Reader) -> Self {
        Self { reader, head: Vec::new(), hash: Xxh3::new(), length: 0 }
    }

    /// Of the bytes read so far.
    pub fn content(&self) -> Content {
        Content { length: self.length, head: hex(xxh3_128(&self.head)), whole: hex(self.hash.digest128()) }
    }

    /// Reads on until `length` bytes have passed, or the content ends.
    pub fn skip_to(&mut self, length: u64) -> io::Result<()> {
        let rest = length.saturating_sub(self.length);
        io::copy(&mut BufReader::with_capacity(1 << 17, self.take(rest)), &mut io::sink()).map(drop)
    }
}

impl Read for Hashed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A piece that is still in the cache when it is hashed.
        let piece = buffer.len().min(1 << 18);
        let count = self.reader.read(&mut buffer[..piece])?;
        self.head.extend(&buffer[..count.min(HEAD_BYTES - self.head.len())]);
        self.hash.update(&buffer[..count]);
        self.length += count as u64;
        Ok(count)
    }
}

struct Download {
    stream: BoxStream<'static, object_store::Result<Bytes>>,
    rest: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            let Some(piece) = wait(self.stream.next()) else {
                self.stream = futures::stream::empty().boxed();
                return Ok(0);
            };
            self.rest = piece?;
        }
        (&mut self.rest).reader().read(buffer)
    }
}
