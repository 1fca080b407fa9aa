//! What is known of the tables that tools and data sets write. Names here are in lower snake case.

/// A layout is known by some of its column names.
#[derive(Debug)]
pub struct Layout {
    /// It has all of these, by the source's own names.
    signature: &'static [&'static str],
    /// Its label columns, with the one to use first.
    pub labels: &'static [&'static str],
    /// What `src_bytes` and `dst_bytes` count.
    pub bytes: Option<&'static str>,
    /// Units of `duration` in a second.
    pub ticks: f64,
    /// A row without a label is harmless.
    pub blank_is_benign: bool,
    /// Its dates are day first, and the published days lack AM and PM.
    pub cic_clock: bool,
}

const PAYLOAD: Option<&str> = Some("payload bytes");
const IP: Option<&str> = Some("IP bytes");
const FRAME: Option<&str> = Some("frame bytes");

const ANY: Layout = Layout {
    signature: &[],
    labels: &["label", "class"],
    bytes: None,
    ticks: 1.0,
    blank_is_benign: false,
    cic_clock: false,
};

const LAYOUTS: &[Layout] = &[
    // KDD99 and NSL-KDD
    Layout { signature: &["dst_host_srv_rerror_rate", "num_outbound_cmds"], bytes: PAYLOAD, ..ANY },
    // CICFlowMeter: CICIDS2017, its improved release, and 2018
    Layout {
        signature: &["flow_duration", "flow_iat_mean", "fwd_iat_mean"],
        bytes: PAYLOAD,
        ticks: 1e6,
        cic_clock: true,
        ..ANY
    },
    // ToN-IoT
    Layout {
        signature: &["conn_state", "src_ip_bytes", "src_pkts"],
        labels: &["type", "label"],
        bytes: PAYLOAD,
        ..ANY
    },
    // The NetFlow data sets of the University of Queensland
    Layout { signature: &["flow_duration_milliseconds", "in_bytes"], labels: &["attack", "label"], bytes: IP, ..ANY },
    // UNSW-NB15
    Layout {
        signature: &["ct_state_ttl", "attack_cat"],
        labels: &["attack_cat", "label"],
        bytes: FRAME,
        blank_is_benign: true,
        ..ANY
    },
    // Bot-IoT
    Layout { signature: &["saddr", "daddr", "seq"], labels: &["category", "attack"], bytes: FRAME, ..ANY },
];

/// Each public column, then the other names that sources give it.
#[rustfmt::skip]
pub const PUBLIC_COLUMNS: &[&[&str]] = &[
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

#[rustfmt::skip]
const KDD: [&str; 43] = [
    "duration", "protocol_type", "service", "flag", "src_bytes", "dst_bytes", "land", "wrong_fragment", "urgent", "hot",
    "num_failed_logins", "logged_in", "num_compromised", "root_shell", "su_attempted", "num_root", "num_file_creations",
    "num_shells", "num_access_files", "num_outbound_cmds", "is_host_login", "is_guest_login", "count", "srv_count",
    "serror_rate", "srv_serror_rate", "rerror_rate", "srv_rerror_rate", "same_srv_rate", "diff_srv_rate",
    "srv_diff_host_rate", "dst_host_count", "dst_host_srv_count", "dst_host_same_srv_rate", "dst_host_diff_srv_rate",
    "dst_host_same_src_port_rate", "dst_host_srv_diff_host_rate", "dst_host_serror_rate", "dst_host_srv_serror_rate",
    "dst_host_rerror_rate", "dst_host_srv_rerror_rate", "label", "difficulty",
];

impl Layout {
    pub fn of(names: &[String]) -> &'static Self {
        LAYOUTS
            .iter()
            .find(|layout| layout.signature.iter().all(|needed| names.iter().any(|name| name == needed)))
            .unwrap_or(&ANY)
    }
}

/// Whether a name is one of those that flow tables use.
pub fn is_known(name: &str) -> bool {
    name == "label" || PUBLIC_COLUMNS.iter().any(|names| names.contains(&name))
}

/// The names of a table without a header, from one of its rows.
pub fn names_for(row: &[String]) -> Vec<String> {
    let is_kdd = (41..=43).contains(&row.len()) && ["tcp", "udp", "icmp"].contains(&row[1].to_lowercase().as_str());
    match is_kdd {
        true => KDD[..row.len()].iter().map(|&name| name.to_owned()).collect(),
        false => (1..=row.len()).map(|position| format!("column_{position}")).collect(),
    }
}

/// A protocol's name in lower case. IANA's numbers for the common ones become names.
pub fn protocol(written: &str) -> String {
    let name = match written.parse::<f64>().ok().filter(|number| number.fract() == 0.0).map(|number| number as i64) {
        Some(1) => "icmp",
        Some(2) => "igmp",
        Some(6) => "tcp",
        Some(17) => "udp",
        Some(47) => "gre",
        Some(50) => "esp",
        Some(58) => "ipv6-icmp",
        Some(132) => "sctp",
        Some(other) => return other.to_string(),
        None => written,
    };
    name.to_lowercase()
}
