//! What a frame's headers say. Lengths come from the IP header, so a snapped frame counts in full.

use std::net::IpAddr;

use etherparse::{Ipv4HeaderSlice, Ipv6HeaderSlice};
use flowsieve_udfs::kernels::network::{ICMP, ICMP6, SCTP, TCP, Tuple, UDP};
use serde::{Deserialize, Serialize};

use super::frames::Frame;
use super::link::{Left, ip_packet, u16_at};

pub const FIN: u8 = 1;
pub const SYN: u8 = 2;
pub const RST: u8 = 4;
pub const PSH: u8 = 8;
pub const ACK: u8 = 16;
pub const URG: u8 = 32;
pub const ECE: u8 = 64;
pub const CWR: u8 = 128;

const BAD_HEADER: Left = Left::Rejected("its IP header is cut short or invalid");

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Packet {
    pub time: i64,
    pub row_id: u64,
    pub tuple: Tuple,
    pub ip_bytes: u32,
    pub payload_bytes: u32,
    /// Of the transport's header.
    pub header_bytes: u8,
    pub flags: u8,
    pub window: u16,
    pub sequence: u32,
    pub vlan: Option<u16>,
    pub fragment: Option<Fragment>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fragment {
    pub id: u32,
    /// Only the first has the ports.
    pub is_first: bool,
}

impl Packet {
    /// Also gives as much of the payload as was captured.
    #[inline]
    pub fn decode<'a>(frame: &Frame<'a>, row_id: u64) -> Result<(Self, &'a [u8]), Left> {
        let (ip, vlan) = ip_packet(frame)?;
        let mut packet = Self { time: frame.time, row_id, vlan, ..Self::default() };
        let (start, declared) = if ip[0] >> 4 == 6 { packet.ipv6(ip) } else { packet.ipv4(ip) }.ok_or(BAD_HEADER)?;
        // A network card that segments for the host leaves the length at 0.
        let on_wire = || (frame.wire_length as usize).max(frame.bytes.len()) - (frame.bytes.len() - ip.len());
        let length = declared.unwrap_or_else(on_wire);
        let carried = length.checked_sub(start).ok_or(BAD_HEADER)?;
        let segment = ip.get(start..length.min(ip.len())).unwrap_or_default();
        if packet.fragment.is_none_or(|fragment| fragment.is_first) {
            packet.transport(segment);
        }
        let header = carried.min(packet.header_bytes.into());
        (packet.ip_bytes, packet.header_bytes, packet.payload_bytes) =
            (length as u32, header as u8, (carried - header) as u32);
        Ok((packet, segment.get(header..).unwrap_or_default()))
    }

    /// Gives where the transport begins, and the packet's length if it states one.
    #[inline]
    fn ipv4(&mut self, ip: &[u8]) -> Option<(usize, Option<usize>)> {
        let header = Ipv4HeaderSlice::from_slice(ip).ok()?;
        let addresses = [header.source_addr(), header.destination_addr()].map(|address| IpAddr::from(address).into());
        self.tuple = Tuple { addresses, ports: None, protocol: header.protocol().0 };
        if header.is_fragmenting_payload() {
            let is_first = header.fragments_offset().value() == 0;
            self.fragment = Some(Fragment { id: header.identification().into(), is_first });
        }
        Some((header.slice().len(), Some(header.total_len().into()).filter(|&length| length > 0)))
    }

    fn ipv6(&mut self, ip: &[u8]) -> Option<(usize, Option<usize>)> {
        const FRAGMENT: u8 = 44;
        const NOTHING: u8 = 59;
        let header = Ipv6HeaderSlice::from_slice(ip).ok()?;
        let (mut protocol, mut at) = (header.next_header().0, header.header_len());
        // Hop-by-hop options, routing, fragment and destination options.
        while matches!(protocol, 0 | 43 | FRAGMENT | 60)
            && self.fragment.is_none_or(|fragment| fragment.is_first)
            && let Some(&[next, words, offset_high, offset_low, ref id @ ..]) =
                ip.get(at..).and_then(<[u8]>::first_chunk::<8>)
        {
            if protocol == FRAGMENT {
                let is_first = u16::from_be_bytes([offset_high, offset_low]) >> 3 == 0;
                self.fragment = Some(Fragment { id: u32::from_be_bytes(*id), is_first });
            }
            (at, protocol) = (at + if protocol == FRAGMENT { 8 } else { 8 * (usize::from(words) + 1) }, next);
        }
        let addresses = [header.source_addr(), header.destination_addr()].map(|address| IpAddr::from(address).into());
        self.tuple = Tuple { addresses, ports: None, protocol };
        let is_stated = header.payload_length() > 0 || protocol == NOTHING;
        Some((at, is_stated.then(|| header.header_len() + usize::from(header.payload_length()))))
    }

    /// Takes whatever part of the header was captured.
    #[inline]
    fn transport(&mut self, segment: &[u8]) {
        let word = |at| u16_at(segment, at);
        let ports = || word(0).zip(word(2)).map(Into::into);
        (self.tuple.ports, self.header_bytes) = match self.tuple.protocol {
            TCP => {
                let [offset, flags] = word(12).unwrap_or(0).to_be_bytes();
                self.sequence = word(4).zip(word(6)).map_or(0, |(high, low)| u32::from(high) << 16 | u32::from(low));
                (self.flags, self.window) = (flags, word(14).unwrap_or(0));
                (ports(), (offset >> 4).max(5) * 4)
            }
            UDP => (ports(), 8),
            SCTP => (ports(), 12),
            ICMP | ICMP6 => (word(0).map(|both| both.to_be_bytes().map(u16::from)), 8),
            _ => (None, 0),
        };
    }
}
