//! What labelling reads of a flow.

use std::ops::RangeInclusive;

use datafusion::arrow::array::{AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use flowsieve_udfs::kernels::columns::{addresses, numbers, ports, text};
use flowsieve_udfs::kernels::network::{ICMP, ICMP6, Tuple, protocol_number};

use crate::error::Result;
use crate::lake::system::timestamp;

pub const NEEDS: [&str; 3] = ["ts", "src_ip", "dst_ip"];
pub const OPTIONAL: [&str; 5] = ["src_port", "dst_port", "protocol", "duration", "label"];

pub struct Flow {
    /// Undirected.
    pub tuple: Tuple,
    /// A table may have only one of them.
    pub ports: [Option<u16>; 2],
    /// Microseconds since 1970.
    pub times: RangeInclusive<i64>,
}

/// Zeek has one name for both kinds of ICMP, so they are one here.
pub fn protocol_of(written: &str) -> Option<u8> {
    protocol_number(written).map(|number| if number == ICMP6 { ICMP } else { number })
}

pub fn times(rows: &RecordBatch, name: &str) -> Result<Vec<Option<i64>>> {
    let Some(column) = rows.column_by_name(name) else { return Ok(vec![None; rows.num_rows()]) };
    Ok(cast(column, &timestamp())?.as_primitive::<TimestampMicrosecondType>().iter().collect())
}

/// `None` for a row that lacks its time or an IP address.
pub fn of(rows: &RecordBatch) -> Result<Vec<Option<Flow>>> {
    let absent = new_null_array(&DataType::Null, rows.num_rows());
    let column = |name| rows.column_by_name(name).unwrap_or(&absent);
    let (sources, destinations) = (addresses(column("src_ip"))?, addresses(column("dst_ip"))?);
    let (from, to, starts) = (ports(column("src_port"))?, ports(column("dst_port"))?, times(rows, "ts")?);
    let flow = |(row, (protocol, seconds)): (usize, (Option<&str>, Option<f64>))| {
        let protocol = protocol.and_then(protocol_of);
        // Tools put all sorts of things in the ports of a protocol that has none.
        let ports = if protocol.is_none_or(Tuple::has_ports) { [from[row], to[row]] } else { [None; 2] };
        let (addresses, protocol) = ([sources[row]?, destinations[row]?], protocol.unwrap_or(u8::MAX));
        let (tuple, _) = Tuple { addresses, ports: ports[0].zip(ports[1]).map(Into::into), protocol }.undirected();
        let micros = (seconds.unwrap_or(0.0).clamp(0.0, 1e9) * 1e6).round() as i64;
        Some(Flow { tuple, ports, times: starts[row]?..=starts[row]?.saturating_add(micros) })
    };
    Ok(text(column("protocol"))?.iter().zip(&numbers(column("duration"))?).enumerate().map(flow).collect())
}
