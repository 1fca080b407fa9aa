//! The messages of NetFlow v5, NetFlow v9 (RFC 3954) and IPFIX (RFC 7011).
//!
//! Version 5 is read as one fixed template, so that all three share one reader of records.

use serde::{Deserialize, Serialize};

use crate::ingest::capture::SECOND;
use crate::ingest::capture::link::u16_at;

/// Marks the reverse direction's copy of an element (RFC 5103).
pub const REVERSE: u16 = 0x8000;
const REVERSE_ENTERPRISE: u64 = 29305;
/// An element that we do not read.
const OTHER: u16 = 0;
/// The length of an element that states its own.
const VARIABLE: u16 = 0xffff;
/// Sets below this number hold templates.
pub const FIRST_DATA_SET: u16 = 256;

#[rustfmt::skip]
const V5_RECORD: [(u16, u16); 19] = [
    (8, 4), (12, 4), (15, 4), (10, 2), (14, 2), (2, 4), (1, 4), (22, 4), (21, 4), (7, 2), (11, 2), (OTHER, 1), (6, 1),
    (4, 1), (5, 1), (16, 2), (17, 2), (OTHER, 2), (OTHER, 2),
];

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub version: u16,
    /// Microseconds since 1970.
    pub exported: i64,
    /// Milliseconds since the exporter started. IPFIX has none.
    pub uptime: Option<u32>,
    pub domain: u32,
    pub sampling_interval: Option<u64>,
    bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    /// Each element's number and length.
    pub fields: Vec<(u16, u16)>,
    /// Its records describe the exporter, and not flows.
    pub is_options: bool,
}

/// Of up to eight bytes. An exporter may send a number in fewer bytes than its type has.
pub fn number(bytes: &[u8]) -> Option<u64> {
    (1..=8).contains(&bytes.len()).then(|| bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    bytes.split_off(..count)
}

fn take_u16(bytes: &mut &[u8]) -> Option<u16> {
    u16_at(take(bytes, 2)?, 0)
}

impl Header {
    /// `None` unless `message` begins an export of `length` bytes.
    pub fn read(message: &[u8], length: usize) -> Option<Self> {
        let at = |start: usize, count: usize| number(message.get(start..start + count)?);
        let (version, count) = (u16_at(message, 0)?, usize::from(u16_at(message, 2)?));
        let (bytes, seconds, uptime, domain) = match version {
            5 if length == 24 + 48 * count && count > 0 => (24, at(8, 4)?, at(4, 4), at(20, 2)?),
            9 if matches!(at(20, 2)?, 0 | 1 | 256..) && (4..=length as u64 - 20).contains(&at(22, 2)?) => {
                (20, at(8, 4)?, at(4, 4), at(16, 4)?)
            }
            10 if length == count => (16, at(4, 4)?, None, at(12, 4)?),
            _ => return None,
        };
        let (nanos, sampling) = if version == 5 { (at(12, 4)?, at(22, 2)? & 0x3fff) } else { (0, 0) };
        Some(Self {
            version,
            exported: seconds as i64 * SECOND + nanos as i64 / 1000,
            uptime: uptime.map(|uptime| uptime as u32),
            domain: domain as u32,
            sampling_interval: (sampling > 0).then_some(sampling),
            bytes,
        })
    }

    /// Each set's number and content, and then `None` if the rest is malformed.
    pub fn sets<'a>(&self, message: &'a [u8]) -> impl Iterator<Item = Option<(u16, &'a [u8])>> + use<'a> {
        let (mut rest, is_v5) = (&message[self.bytes..], self.version == 5);
        std::iter::from_fn(move || {
            let mut all = std::mem::take(&mut rest);
            if all.iter().all(|&byte| byte == 0) {
                return None;
            }
            if is_v5 {
                return Some(Some((FIRST_DATA_SET, all)));
            }
            let mut next = || {
                let (id, length) = (take_u16(&mut all)?, usize::from(take_u16(&mut all)?));
                Some((id, take(&mut all, length.checked_sub(4)?)?))
            };
            Some(next().inspect(|_| rest = all))
        })
    }
}

impl Template {
    pub fn of_v5() -> Self {
        Self { fields: V5_RECORD.to_vec(), is_options: false }
    }

    /// Takes the next template and its number off the set `set`. One without fields withdraws that number.
    pub fn take(set: u16, bytes: &mut &[u8]) -> Option<(u16, Self)> {
        let (id, first) = (take_u16(bytes)?, take_u16(bytes)?);
        let (count, scopes) = match set {
            // Version 9 gives the bytes of the scopes and of the options, and numbers scopes in its own way.
            1 => (first / 4 + take_u16(bytes)? / 4, first / 4),
            3 if first > 0 => take_u16(bytes).map(|_| (first, 0))?,
            0 | 2 | 3 => (first, 0),
            _ => return None,
        };
        let field = |nth: u16| {
            let (element, length) = (take_u16(bytes)?, take_u16(bytes)?);
            let element = match element & REVERSE != 0 {
                true if set >= 2 && number(take(bytes, 4)?) == Some(REVERSE_ENTERPRISE) => element,
                false if nth >= scopes => element,
                _ => OTHER,
            };
            Some((element, length))
        };
        let mut fields = (0..count).map(field).collect::<Option<Vec<_>>>()?;
        // They hold nothing, and thousands of them would make each byte of data costly.
        fields.retain(|(_, length)| *length > 0);
        Some((id, Self { fields, is_options: set % 2 == 1 }))
    }

    /// What is left of a set when it is shorter than this is padding.
    pub fn least_bytes(&self) -> usize {
        self.fields.iter().map(|&(_, length)| if length == VARIABLE { 1 } else { usize::from(length) }).sum()
    }

    /// Takes the next record off `bytes`, and hands each element to `visit`.
    pub fn take_record(&self, bytes: &mut &[u8], mut visit: impl FnMut(u16, &[u8])) -> Option<()> {
        for &(element, mut length) in &self.fields {
            if length == VARIABLE {
                length = take(bytes, 1)?[0].into();
                if length == 255 {
                    length = take_u16(bytes)?;
                }
            }
            visit(element, take(bytes, length.into())?);
        }
        Some(())
    }
}
