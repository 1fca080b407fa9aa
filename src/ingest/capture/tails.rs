//! The ends of a series' streams, and which of them a further file continues.

use std::io::{self, BufWriter, Write};

use super::feed::File;
use super::{Consumer, SECOND};
use crate::error::{Error, Result};
use crate::lake::manifest::Metered;
use crate::lake::store::Store;

/// Begins a packed state. Any change to a consumer's fields needs a new one.
const STATE_FORMAT: &[u8] = b"flowsieve stream 1\n";

/// A stream's last file so far, and what is still open after it.
pub struct Tail<C> {
    pub number: u64,
    pub metered: Metered,
    pub state: State<C>,
}

pub enum State<C> {
    Live(C),
    /// While another stream is read, so that only one is in memory in full.
    Packed(Vec<u8>),
    /// In the lake, by an earlier run.
    Stored(String),
}

impl<C: Consumer> State<C> {
    pub fn pack(&self, store: &Store) -> Result<Vec<u8>> {
        let pack = |consumer: &C| {
            let mut packed = BufWriter::new(zstd::Encoder::new(Vec::new(), 1)?);
            packed.write_all(STATE_FORMAT)?;
            postcard::to_io(consumer, packed).map_err(io::Error::other)?.into_inner()?.finish()
        };
        match self {
            Self::Live(consumer) => pack(consumer).map_err(Error::io("packing a stream's open flows")),
            Self::Packed(bytes) => Ok(bytes.clone()),
            Self::Stored(path) => Ok(store.read(path)?.into()),
        }
    }

    /// `None` if it is in another version's format. Its flows then stay as they were last written.
    pub fn unpack(self, store: &Store) -> Result<Option<C>> {
        if let Self::Live(consumer) = self {
            return Ok(Some(consumer));
        }
        let plain = zstd::decode_all(self.pack(store)?.as_slice()).ok();
        Ok(plain.and_then(|plain| postcard::from_bytes(plain.strip_prefix(STATE_FORMAT)?).ok()))
    }
}

/// Takes the stream that `file` continues. Captures that overlap in time are different sensors',
/// and of several that have ended, it follows the one whose name is most like its own.
pub fn take_before<C: Consumer>(tails: &mut Vec<Tail<C>>, file: &File) -> Option<Tail<C>> {
    let (start, name) = (file.start?, &file.task.input.name);
    let has_ended = |Metered { first, last, .. }: &Metered| start >= last - ((last - first) / 2).clamp(0, SECOND);
    let likeness = |tail: &Tail<C>| {
        let shared = tail.metered.name.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
        (tail.number == file.number, shared, tail.metered.last)
    };
    let ended = tails.iter().enumerate().filter(|(_, tail)| !C::SPANS_FILES || has_ended(&tail.metered));
    let (best, _) = ended.max_by_key(|(_, tail)| likeness(tail))?;
    Some(tails.swap_remove(best))
}
