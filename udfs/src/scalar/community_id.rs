use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use super::Function;
use crate::Doc;
use crate::kernels::columns::{addresses, ports, text};
use crate::kernels::network::{ICMP, ICMP6, Tuple, protocol_number};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "community_id",
        syntax: "community_id(src_ip, src_port, dst_ip, dst_port, protocol, seed = 0)",
        description: "The flow's Community ID, version 1, which Zeek, Suricata and Wireshark also compute. `protocol` is a \
            name or a number. For ICMP the ports are the type and the code, as in Zeek's logs. NULL if an address or a \
            needed port is missing.",
    },
    arguments: 5..=6,
    returns: DataType::Utf8,
    kernel: community_ids,
};

fn community_ids(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (sources, destinations) = (addresses(&arguments[0])?, addresses(&arguments[2])?);
    let (from, to, seeds) = (ports(&arguments[1])?, ports(&arguments[3])?, arguments.get(5).map(ports).transpose()?);
    let id = |row: usize, protocol: Option<&str>| {
        let addresses = [sources[row]?, destinations[row]?];
        let protocol = match protocol_number(protocol?)? {
            // Zeek calls both `icmp`.
            ICMP if addresses[0].ip().is_ipv6() => ICMP6,
            other => other,
        };
        let seed = seeds.as_ref().map_or(Some(0), |seeds| seeds[row])?;
        Tuple { addresses, ports: from[row].zip(to[row]).map(Into::into), protocol }.community_id(seed)
    };
    let mut ids = StringBuilder::new();
    for (row, protocol) in text(&arguments[4])?.iter().enumerate() {
        ids.append_option(id(row, protocol).as_ref().and_then(|id| str::from_utf8(id).ok()));
    }
    Ok(Arc::new(ids.finish()))
}
