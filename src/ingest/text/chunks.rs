//! A stream of text cut into runs of whole records, for threads to share.

use std::io::Read;

use memchr::memchr_iter;

use super::dialect::{Dialect, Format};
use crate::error::Result;
use crate::ingest::input::Input;
use crate::resources;

pub struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
    pub line_ends: usize,
}

impl Chunk {
    pub fn new(mut bytes: Vec<u8>, first_line: u64, dialect: &Dialect) -> Self {
        if let Format::Zeek(header) = &dialect.format {
            header.respell(&mut bytes);
        }
        Self { line_ends: memchr_iter(dialect.syntax.newline, &bytes).count(), bytes, first_line }
    }
}

/// The chunks after the header. Each becomes a row group, and no line may be longer than one.
pub fn chunks<'a>(
    input: &'a Input,
    mut reader: impl Read + Send + 'a,
    dialect: &'a Dialect,
) -> impl Iterator<Item = Result<Chunk>> + Send {
    let resources = resources::get();
    // A thread holds a chunk, its columns, and their encoding.
    let size = (resources.memory / resources.threads / 32).clamp(4 << 20, 8 << 20);
    let (mut rest, mut line, mut header, mut ended) = (Vec::new(), dialect.first_line, dialect.start, false);
    std::iter::from_fn(move || {
        if ended {
            return None;
        }
        let mut bytes = Vec::with_capacity(size.min(input.stamp.bytes as usize * 16));
        bytes.append(&mut rest);
        let skipped =
            std::io::copy(&mut reader.by_ref().take(std::mem::take(&mut header) as u64), &mut std::io::sink());
        let read = skipped.and_then(|_| reader.by_ref().take((size - bytes.len()) as u64).read_to_end(&mut bytes));
        ended = bytes.len() < size;
        if let Err(error) = read {
            return Some(Err(input.unreadable(&error)));
        }
        if !ended {
            rest = bytes.split_off(dialect.syntax.whole_records(&bytes));
            if bytes.is_empty() {
                ended = true;
                return Some(Err(
                    input.error_at(line, format!("the line is longer than the limit of {} MiB", size >> 20))
                ));
            }
        }
        let chunk = Chunk::new(bytes, line, dialect);
        line += chunk.line_ends as u64;
        Some(Ok(chunk))
    })
}
