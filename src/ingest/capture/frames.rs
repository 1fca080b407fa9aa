//! A pcap or pcapng file's frames.

use std::io::{self, Read};
use std::ops::ControlFlow;

use pcap_parser::nom::{Err, Needed};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, InterfaceDescriptionBlock, PcapError, PcapHeader};

/// Small enough that frames are still in the cache when they are decoded.
const READ_BYTES: usize = 256 << 10;
/// Four times libpcap's greatest snapshot.
const LONGEST_FRAME: usize = 1 << 20;
/// As in Wireshark. Blocks of names and keys can be long.
const LONGEST_BLOCK: usize = 16 << 20;
const MOST_INTERFACES: usize = 1 << 16;
/// The end of the year 9999, in microseconds.
const LATEST: i64 = 253_402_300_800_000_000;

pub struct Frame<'a> {
    /// Microseconds since 1970.
    pub time: i64,
    pub link_type: u16,
    pub bytes: &'a [u8],
    /// Its length before any snapshot limit.
    pub wire_length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Whole,
    /// In the middle of a record, as a file is while it is written.
    Cut,
    /// Nothing from this byte on can be read.
    Damaged(u64),
}

pub fn is_capture(head: &[u8]) -> bool {
    matches!(
        head,
        [0xd4, 0xc3, 0xb2, 0xa1, ..]
            | [0x4d, 0x3c, 0xb2, 0xa1, ..]
            | [0x34, 0xcd, 0xb2, 0xa1, ..]
            | [0xa1, 0xb2, 0xc3, 0xd4, ..]
            | [0xa1, 0xb2, 0x3c, 0x4d, ..]
            | [0x0a, 0x0d, 0x0d, 0x0a, _, _, _, _, 0x4d | 0x1a, ..]
    )
}

/// Hands each frame to `visit`, until it breaks off or the file ends.
pub fn read(mut reader: impl Read, mut visit: impl FnMut(Frame) -> ControlFlow<()>) -> io::Result<Ending> {
    let (mut buffer, mut format, mut passed) = (Vec::new(), Format::Unknown, 0);
    loop {
        let (before, wanted) = (buffer.len(), buffer.len().max(READ_BYTES));
        buffer.reserve(wanted);
        let is_cut = match reader.by_ref().take(wanted as u64).read_to_end(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => true,
            read => read.map(|_| false)?,
        };
        let mut rest = buffer.as_slice();
        loop {
            match format.next(rest) {
                Ok((after, frame)) => {
                    if frame.is_some_and(|frame| visit(frame).is_break()) {
                        return Ok(Ending::Whole);
                    }
                    rest = after;
                }
                Err(Stop::Incomplete) => break,
                Err(Stop::Damaged) => return Ok(Ending::Damaged(passed + (buffer.len() - rest.len()) as u64)),
            }
        }
        if is_cut || buffer.len() < before + wanted {
            return Ok(if is_cut || !rest.is_empty() { Ending::Cut } else { Ending::Whole });
        }
        let used = buffer.len() - rest.len();
        buffer.drain(..used);
        passed += used as u64;
    }
}

enum Format {
    Unknown,
    Pcap(PcapHeader),
    Pcapng { is_big_endian: bool, interfaces: Vec<Interface>, last_time: i64 },
}

struct Interface {
    link_type: u16,
    ticks_a_second: u64,
    offset_seconds: i64,
}

enum Stop {
    Incomplete,
    Damaged,
}

/// A record that claims more than `longest` bytes is damage, and not worth waiting for.
fn stop(longest: usize) -> impl Fn(Err<PcapError<&[u8]>>) -> Stop {
    move |error| match error {
        Err::Incomplete(Needed::Size(more)) if more.get() <= longest => Stop::Incomplete,
        _ => Stop::Damaged,
    }
}

impl Format {
    /// What follows the next record, and its frame if it holds one.
    #[inline]
    fn next<'a>(&mut self, bytes: &'a [u8]) -> Result<(&'a [u8], Option<Frame<'a>>), Stop> {
        match self {
            Self::Unknown if bytes.first() == Some(&0x0a) => {
                *self = Self::Pcapng { is_big_endian: false, interfaces: Vec::new(), last_time: 0 };
                Ok((bytes, None))
            }
            Self::Unknown => {
                let (rest, header) = pcap_parser::parse_pcap_header(bytes).map_err(stop(LONGEST_FRAME))?;
                *self = Self::Pcap(header);
                Ok((rest, None))
            }
            Self::Pcap(header) => {
                let parsed = match (header.is_bigendian(), header.is_modified_format()) {
                    (true, _) => pcap_parser::parse_pcap_frame_be(bytes),
                    (false, true) => pcap_parser::parse_pcap_frame_modified(bytes),
                    (false, false) => pcap_parser::parse_pcap_frame(bytes),
                };
                let (rest, record) = parsed.map_err(stop(LONGEST_FRAME))?;
                // A crash can leave a file's end as zeros.
                if record.caplen == 0 && record.ts_sec == 0 {
                    return Err(Stop::Damaged);
                }
                let micros = if header.is_nanosecond_precision() { record.ts_usec / 1000 } else { record.ts_usec };
                let time = i64::from(record.ts_sec) * 1_000_000 + i64::from(micros);
                // The upper bits of the link type describe a checksum.
                let link_type = header.network.0 as u16;
                Ok((rest, Some(Frame { time, link_type, bytes: record.data, wire_length: record.origlen })))
            }
            Self::Pcapng { is_big_endian, interfaces, last_time } => {
                let parse = if *is_big_endian { pcap_parser::parse_block_be } else { pcap_parser::parse_block_le };
                let (rest, block) = parse(bytes).map_err(stop(LONGEST_BLOCK))?;
                let (interface, bytes, wire_length) = match block {
                    Block::EnhancedPacket(packet) => {
                        let interface = interfaces.get(packet.if_id as usize).ok_or(Stop::Damaged)?;
                        let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                        *last_time = interface.time(ticks).ok_or(Stop::Damaged)?;
                        (interface, &packet.data[..packet.packet_data().len()], packet.origlen)
                    }
                    // It has no time of its own.
                    Block::SimplePacket(packet) => (
                        interfaces.first().ok_or(Stop::Damaged)?,
                        &packet.data[..packet.packet_data().len()],
                        packet.origlen,
                    ),
                    Block::SectionHeader(section) => {
                        (*is_big_endian, *interfaces) = (section.big_endian(), Vec::new());
                        return Ok((rest, None));
                    }
                    Block::InterfaceDescription(described) => {
                        let interface = Interface::new(&described).filter(|_| interfaces.len() < MOST_INTERFACES);
                        interfaces.push(interface.ok_or(Stop::Damaged)?);
                        return Ok((rest, None));
                    }
                    _ => return Ok((rest, None)),
                };
                Ok((rest, Some(Frame { time: *last_time, link_type: interface.link_type, bytes, wire_length })))
            }
        }
    }
}

impl Interface {
    fn new(block: &InterfaceDescriptionBlock) -> Option<Self> {
        let base: u64 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        let ticks_a_second = base.checked_pow(u32::from(block.if_tsresol & 0x7f))?;
        Some(Self { link_type: block.linktype.0 as u16, ticks_a_second, offset_seconds: block.if_tsoffset })
    }

    fn time(&self, ticks: u64) -> Option<i64> {
        let micros = match self.ticks_a_second {
            1_000_000 => i128::from(ticks),
            1_000_000_000 => i128::from(ticks / 1000),
            other => i128::from(ticks) * 1_000_000 / i128::from(other),
        };
        let time = i64::try_from(micros + i128::from(self.offset_seconds) * 1_000_000).ok();
        time.filter(|time| (0..LATEST).contains(time))
    }
}
