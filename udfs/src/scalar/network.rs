use std::net::IpAddr;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use ipnet::IpNet;

use super::Function;
use crate::Doc;
use crate::kernels::columns::{addresses, numbers, text};
use crate::kernels::network::{Address, parse_network};

pub const IN_NETWORK: Function = Function {
    doc: Doc {
        name: "in_network",
        syntax: "in_network(address, networks)",
        description: "Whether an IPv4 or IPv6 address is in one of the networks, such as `'10.0.0.0/8, fd00::/8'`. NULL if \
            it is no address.",
    },
    arguments: 2..=2,
    returns: DataType::Boolean,
    kernel: in_network,
};

pub const NETWORK: Function = Function {
    doc: Doc {
        name: "network",
        syntax: "network(address, ipv4_bits, ipv6_bits = 64)",
        description: "The address's network of that many bits: `network('10.1.2.3', 24)` is `10.1.2.0/24`.",
    },
    arguments: 2..=3,
    returns: DataType::Utf8,
    kernel: network,
};

pub const IS_PRIVATE: Function = Function {
    doc: Doc {
        name: "is_private",
        syntax: "is_private(address)",
        description: "Whether an address is private (RFC 1918, or `fc00::/7`), loopback or link-local. NULL if it is no address.",
    },
    arguments: 1..=1,
    returns: DataType::Boolean,
    kernel: |arguments| {
        let is_private = |address: Address| match address.ip() {
            IpAddr::V4(ip) => ip.is_private() || ip.is_loopback() || ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local(),
        };
        Ok(Arc::new(addresses(&arguments[0])?.into_iter().map(|ip| ip.map(is_private)).collect::<BooleanArray>()))
    },
};

fn in_network(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = text(&arguments[1])?;
    let (mut parsed, mut networks) = (None, Vec::new());
    let is_within = |(address, list): (Option<Address>, _)| {
        let Some(list): Option<&str> = list else { return Ok(None) };
        if parsed.replace(list) != Some(list) {
            let parse = |written| {
                parse_network(written)
                    .ok_or_else(|| exec_datafusion_err!("in_network: `{written}` is no network, such as 10.0.0.0/8"))
            };
            networks =
                list.split([',', ' ']).filter(|written| !written.is_empty()).map(parse).collect::<Result<_>>()?;
        }
        Ok(address.map(|address| networks.iter().any(|network: &IpNet| network.contains(&address.ip()))))
    };
    Ok(Arc::new(addresses(&arguments[0])?.into_iter().zip(&lists).map(is_within).collect::<Result<BooleanArray>>()?))
}

fn network(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let bits = arguments[1..].iter().map(numbers).collect::<Result<Vec<_>>>()?;
    let enclosing = |(row, address): (usize, Option<Address>)| {
        let Some(ip) = address.map(Address::ip) else { return Ok(None) };
        let length = bits.get(usize::from(ip.is_ipv6())).map_or(Some(64.0), |bits| super::at(bits, row));
        let Some(length) = length else { return Ok(None) };
        let network = u8::try_from(length as i64).ok().and_then(|length| IpNet::new(ip, length).ok());
        let network = network.ok_or_else(|| exec_datafusion_err!("network: {ip} has no network of {length} bits"))?;
        Ok(Some(network.trunc().to_string()))
    };
    Ok(Arc::new(addresses(&arguments[0])?.into_iter().enumerate().map(enclosing).collect::<Result<StringArray>>()?))
}
