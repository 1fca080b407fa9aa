//! From a frame's link layer to its IP packet.

use super::frames::Frame;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const MPLS: u16 = 0x8847;

/// Why a frame gives no packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Left {
    /// It is well-formed, and of this kind.
    Skipped(&'static str),
    Rejected(&'static str),
    UnknownLink(u16),
}

const CUT: Left = Left::Rejected("the frame is cut before its IP header");

#[inline(always)]
pub fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The frame from its IP header on, and its innermost VLAN.
#[inline]
pub fn ip_packet<'a>(frame: &Frame<'a>) -> Result<(&'a [u8], Option<u16>), Left> {
    let bytes = frame.bytes;
    let word = |at| u16_at(bytes, at).ok_or(CUT);
    let (mut kind, mut at, mut vlan) = match frame.link_type {
        1 => (word(12)?, 14, None),
        // Linux cooked, versions 1 and 2.
        113 => (word(14)?, 16, None),
        276 => (word(0)?, 20, None),
        // Loopback has an address family, in either byte order. Systems differ on the number of IPv6.
        0 | 108 => match word(0)?.swap_bytes() | word(2)? {
            2 | 10 | 24 | 28 | 30 => (IPV4, 4, None),
            _ => return Err(Left::Skipped("not IP")),
        },
        12 | 14 | 101 | 228 | 229 => (IPV4, 0, None),
        219 => (MPLS, 0, None),
        other => return Err(Left::UnknownLink(other)),
    };
    loop {
        (kind, at) = match kind {
            IPV4 | IPV6 => return Ok((bytes.get(at..).filter(|rest| !rest.is_empty()).ok_or(CUT)?, vlan)),
            0x8100 | 0x88a8 | 0x9100 => {
                vlan = Some(word(at)? & 0xfff);
                (word(at + 2)?, at + 4)
            }
            MPLS | 0x8848 if word(at + 2)? & 0x100 == 0 => (MPLS, at + 4),
            // The last label does not say what follows. A first digit of 0 is a pseudowire's control word.
            MPLS | 0x8848 => match word(at + 4)? >> 12 {
                4 | 6 => (IPV4, at + 4),
                0 => (word(at + 20)?, at + 22),
                _ => return Err(Left::Skipped("not IP")),
            },
            // PPPoE.
            0x8864 if matches!(word(at + 6)?, 0x21 | 0x57) => (IPV4, at + 8),
            // An 802.3 length, and then SNAP.
            ..=1500 if bytes.get(at..).is_some_and(|rest| rest.starts_with(&[0xaa, 0xaa, 3, 0, 0, 0])) => {
                (word(at + 6)?, at + 8)
            }
            0x0806 => return Err(Left::Skipped("ARP")),
            _ => return Err(Left::Skipped("not IP")),
        };
    }
}
