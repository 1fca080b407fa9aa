//! Addresses, protocols, and the tuple that names a flow.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};

use base64::Engine;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMP6: u8 = 58;
pub const SCTP: u8 = 132;

/// IANA's numbers for the protocols that go by a name. The first name of a number is ours.
#[rustfmt::skip]
const PROTOCOLS: [(u8, &str); 10] = [
    (TCP, "tcp"), (UDP, "udp"), (ICMP, "icmp"), (ICMP6, "ipv6-icmp"), (ICMP6, "icmp6"), (ICMP6, "icmpv6"),
    (2, "igmp"), (47, "gre"), (50, "esp"), (SCTP, "sctp"),
];

/// The ICMP types that answer each other.
const ICMP_PAIRS: &[[u16; 2]] = &[[8, 0], [10, 9], [13, 14], [15, 16], [17, 18]];
const ICMP6_PAIRS: &[[u16; 2]] = &[[128, 129], [130, 131], [133, 134], [135, 136], [139, 140], [144, 145]];

pub fn protocol_name(number: u8) -> Option<&'static str> {
    PROTOCOLS.iter().find(|(known, _)| *known == number).map(|(_, name)| *name)
}

/// From a name or a number.
pub fn protocol_number(written: &str) -> Option<u8> {
    let named = PROTOCOLS.iter().find(|(_, name)| name.eq_ignore_ascii_case(written)).map(|(number, _)| *number);
    named.or_else(|| written.strip_suffix(".0").unwrap_or(written).parse().ok())
}

/// A protocol's one spelling: its name in lower case, or else its number.
pub fn protocol(written: &str) -> String {
    match protocol_number(written) {
        Some(number) => protocol_name(number).map_or_else(|| number.to_string(), str::to_owned),
        None => written.to_lowercase(),
    }
}

/// An address, or a network in CIDR notation.
pub fn parse_network(written: &str) -> Option<IpNet> {
    let written = written.trim();
    written.parse().ok().or_else(|| Some(written.parse::<IpAddr>().ok()?.to_canonical().into()))
}

/// An IPv6 address, or an IPv4 address mapped into one, as two words that compare as the address does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address(pub [u64; 2]);

impl Address {
    pub fn parse(written: &str) -> Option<Self> {
        written.parse::<IpAddr>().ok().map(Self::from)
    }

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(u128::from(self.0[0]) << 64 | u128::from(self.0[1])).to_canonical()
    }
}

impl From<IpAddr> for Address {
    #[inline]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self([0, 0xffff << 32 | u64::from(address.to_bits())]),
            IpAddr::V6(address) => Self([(address.to_bits() >> 64) as u64, address.to_bits() as u64]),
        }
    }
}

/// The source's part of each pair comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuple {
    pub addresses: [Address; 2],
    /// For ICMP, the type and the code.
    pub ports: Option<[u16; 2]>,
    pub protocol: u8,
}

/// Five words, where the derived hash would write a length or a tag before each part.
impl Hash for Tuple {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let [from, to] = self.ports.unwrap_or_default().map(u64::from);
        self.addresses.iter().flat_map(|address| address.0).for_each(|word| hasher.write_u64(word));
        hasher.write_u64(from << 24 | to << 8 | u64::from(self.protocol));
    }
}

impl Tuple {
    pub fn has_ports(protocol: u8) -> bool {
        matches!(protocol, TCP | UDP | SCTP)
    }

    /// `None` if its protocol has no ports.
    #[inline]
    pub fn transport_ports(&self) -> Option<[u16; 2]> {
        self.ports.filter(|_| Self::has_ports(self.protocol))
    }

    /// The type and the code, if it is ICMP.
    #[inline]
    pub fn icmp_message(&self) -> Option<[u16; 2]> {
        self.ports.filter(|_| matches!(self.protocol, ICMP | ICMP6))
    }

    #[inline]
    pub fn reversed(self) -> Self {
        let Self { addresses: [source, destination], ports, protocol } = self;
        Self { addresses: [destination, source], ports: ports.map(|[from, to]| [to, from]), protocol }
    }

    /// The tuple that both directions share, and whether this one was reversed to get it.
    #[inline]
    pub fn undirected(mut self) -> (Self, bool) {
        if let Some([kind, _]) = self.icmp_message() {
            let pairs = if self.protocol == ICMP { ICMP_PAIRS } else { ICMP6_PAIRS };
            // A message that has no answer stays one-way.
            let Some([first, second]) = pairs.iter().find(|pair| pair.contains(&kind)) else { return (self, false) };
            self.ports = Some([kind, first + second - kind]);
        }
        let [from, to] = self.ports.unwrap_or_default();
        let is_reversed = (self.addresses[0], from) > (self.addresses[1], to);
        (if is_reversed { self.reversed() } else { self }, is_reversed)
    }

    /// Version 1 of the Community ID, in ASCII. `None` without the ports that its protocol has.
    pub fn community_id(self, seed: u16) -> Option<[u8; 30]> {
        let needs_ports = Self::has_ports(self.protocol) || matches!(self.protocol, ICMP | ICMP6);
        let ports = if needs_ports { Some(self.ports?) } else { None };
        let (ordered, _) = Self { ports, ..self }.undirected();
        let mut hash = Sha1::new_with_prefix(seed.to_be_bytes());
        for address in ordered.addresses {
            match address.ip() {
                IpAddr::V4(address) => hash.update(address.octets()),
                IpAddr::V6(address) => hash.update(address.octets()),
            }
        }
        hash.update([self.protocol, 0]);
        ordered.ports.into_iter().flatten().for_each(|port| hash.update(port.to_be_bytes()));
        let mut id = *b"1:                            ";
        base64::engine::general_purpose::STANDARD.encode_slice(hash.finalize(), &mut id[2..]).ok()?;
        Some(id)
    }
}
