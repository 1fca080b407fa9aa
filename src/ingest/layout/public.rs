//! The public columns, and the names that many sources give them.

use flowsieve_udfs::scalar::label::snake_case;

/// Each public column, then its other names.
#[rustfmt::skip]
pub const COLUMNS: &[&[&str]] = &[
    &["ts", "timestamp", "stime", "starttime", "start_time", "datetime", "time"],
    &["src_ip", "source_ip", "srcip", "saddr", "srcaddr", "src_addr", "ipv4_src_addr"],
    &["src_port", "source_port", "srcport", "sport", "l4_src_port"],
    &["dst_ip", "destination_ip", "dest_ip", "dstip", "daddr", "dstaddr", "dst_addr", "ipv4_dst_addr"],
    &["dst_port", "destination_port", "dest_port", "dstport", "dport", "dsport", "l4_dst_port"],
    &["protocol", "proto", "protocol_type"],
    &["duration", "dur", "flow_duration", "flow_duration_milliseconds"],
    &["src_packets", "src_pkts", "spkts", "in_pkts", "total_fwd_packets", "total_fwd_packet", "tot_fwd_pkts"],
    &["dst_packets", "dst_pkts", "dpkts", "out_pkts", "total_backward_packets", "total_bwd_packets", "tot_bwd_pkts"],
    &["src_bytes", "sbytes", "srcbytes", "in_bytes", "total_length_of_fwd_packets", "total_length_of_fwd_packet", "totlen_fwd_pkts"],
    &["dst_bytes", "dbytes", "dstbytes", "out_bytes", "total_length_of_bwd_packets", "total_length_of_bwd_packet", "totlen_bwd_pkts"],
];

/// The public column that a source's name stands for.
pub fn name_of(own: &str) -> Option<&'static str> {
    let own = snake_case(own);
    COLUMNS
        .iter()
        .find(|names| names.contains(&own.as_str()))
        .map(|names| names[0])
        .or((own == "label").then_some("label"))
}

/// The public columns that a table with these names has.
pub fn among(names: &[String]) -> impl Iterator<Item = &'static str> {
    names.iter().filter_map(|own| name_of(own))
}
