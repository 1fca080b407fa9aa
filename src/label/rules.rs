//! Incidents and alerts, as rules that label flows.

use std::ops::RangeInclusive;

use datafusion::arrow::array::{Array, RecordBatch, StringArray};
use flowsieve_udfs::kernels::columns::{numbers, text};
use flowsieve_udfs::kernels::network::{Tuple, parse_network};
use flowsieve_udfs::scalar::label::normalize;
use ipnet::IpNet;

use super::flows::{self, Flow, protocol_of};
use crate::error::{Error, Result};
use crate::ingest::POSITIONS;

/// Two sensors' clocks differ a little, and an alert may be raised as its flow ends.
const ALERT_SLACK: i64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Rule {
    pub label: String,
    /// Its file and line.
    pub place: String,
    /// Microseconds since 1970.
    pub times: RangeInclusive<i64>,
    pub target: Target,
}

#[derive(Clone, Debug)]
pub enum Target {
    Incident(Incident),
    /// The tuple is undirected. Severity 1 is the highest.
    Alert {
        tuple: Tuple,
        severity: i64,
    },
}

#[derive(Clone, Debug)]
pub struct Incident {
    pub network: IpNet,
    peer: Option<IpNet>,
    /// Empty for any.
    ports: Vec<RangeInclusive<u16>>,
    protocol: Option<u8>,
}

impl Rule {
    /// Of the rules that match a flow, the least wins: incidents before alerts, and then the more specific.
    pub fn precedence(&self) -> [i64; 6] {
        match &self.target {
            Target::Alert { severity, .. } => [1, *severity, 0, 0, 0, 0],
            Target::Incident(Incident { network, peer, ports, protocol }) => {
                let spare_bits = |network: &IpNet| i64::from(network.max_prefix_len() - network.prefix_len());
                let ports: usize = if ports.is_empty() { 1 << 16 } else { ports.iter().map(|range| range.len()).sum() };
                let length = self.times.end() - self.times.start();
                [
                    0,
                    spare_bits(network),
                    peer.as_ref().map_or(129, spare_bits),
                    ports as i64,
                    protocol.is_none().into(),
                    length,
                ]
            }
        }
    }

    /// Whether a flow that has the rule's address or tuple also has its peer, port and protocol.
    pub fn fits(&self, flow: &Flow) -> bool {
        let Target::Incident(Incident { network, peer, ports, protocol }) = &self.target else { return true };
        let [source, destination] = flow.tuple.addresses.map(|address| address.ip());
        let joins = |peer: IpNet| {
            (network.contains(&source) && peer.contains(&destination))
                || (network.contains(&destination) && peer.contains(&source))
        };
        let has_port = || flow.ports.iter().flatten().any(|port| ports.iter().any(|range| range.contains(port)));
        protocol.is_none_or(|protocol| protocol == flow.tuple.protocol)
            && (ports.is_empty() || has_port())
            && peer.is_none_or(joins)
    }
}

struct Cells(Option<StringArray>);

impl Cells {
    fn of(rows: &RecordBatch, name: &str) -> Result<Self> {
        Ok(Self(rows.column_by_name(name).map(|column| text(column)).transpose()?))
    }

    fn get(&self, row: usize) -> Option<&str> {
        Some(self.0.as_ref().filter(|cells| cells.is_valid(row))?.value(row).trim()).filter(|cell| !cell.is_empty())
    }

    /// `None` also where the cell says that anything goes.
    fn limit(&self, row: usize) -> Option<&str> {
        self.get(row).filter(|cell| !["*", "any", "all", "ip"].iter().any(|word| word.eq_ignore_ascii_case(cell)))
    }
}

/// Each row's file and line, or `name` where the rows came from no file.
fn places(rows: &RecordBatch, name: &str) -> Result<impl Fn(usize) -> String> {
    let (files, ids) = (Cells::of(rows, "source_file")?, Cells::of(rows, "row_id")?);
    Ok(move |row| match (files.get(row), ids.get(row).and_then(|id| id.parse::<u64>().ok())) {
        (Some(file), Some(id)) => format!("{file}, line {}", id % POSITIONS),
        _ => name.to_owned(),
    })
}

fn parse_ports(written: &str) -> Option<Vec<RangeInclusive<u16>>> {
    let port = |written: &str| written.strip_suffix(".0").unwrap_or(written).parse().ok();
    let range = |part: &str| {
        let (low, high) = part.split_once('-').unwrap_or((part, part));
        Some(port(low)?..=port(high)?).filter(|range| !range.is_empty())
    };
    written.split([' ', ',', ';']).filter(|part| !part.is_empty()).map(range).collect()
}

/// A column that seems meant to narrow the incidents, and that is not read.
fn unused_limit(rows: &RecordBatch) -> Option<&String> {
    let narrows = |word: &str| {
        matches!(
            word,
            "port" | "ports" | "sport" | "ip" | "ips" | "addr" | "address" | "proto" | "protocol" | "protocols"
        )
    };
    let mut names = rows.schema_ref().fields().iter().map(|field| field.name());
    names.find(|name| !["ip", "port", "protocol"].contains(&name.as_str()) && name.split('_').any(narrows))
}

/// An incident that cannot be read is an error, since its flows could otherwise be called benign.
pub fn incidents(rows: &RecordBatch, name: &str) -> Result<Vec<Rule>> {
    let cells = |name| Cells::of(rows, name);
    let (ips, peers, ports, protocols, labels) =
        (cells("ip")?, cells("peer")?, cells("port")?, cells("protocol")?, cells("label")?);
    let (starts, ends, place) = (flows::times(rows, "start")?, flows::times(rows, "end")?, places(rows, name)?);
    if let Some(column) = unused_limit(rows).filter(|_| rows.num_rows() > 0) {
        let cause = format!(
            "the column `{column}` would be ignored; an incident has one `ip`, `peer`, `port` and `protocol`, so rename or remove it"
        );
        return Err(Error::input(place(0), cause));
    }
    let rule = |row: usize| {
        let needs = |what: &str| format!("the incident has no {what}");
        let network = |cell: &str| {
            parse_network(cell)
                .map(|network| network.trunc())
                .ok_or_else(|| format!("`{cell}` is no address or network"))
        };
        let ports = ports
            .limit(row)
            .map(|cell| parse_ports(cell).ok_or_else(|| format!("`{cell}` is no port or range of ports")));
        let protocol = protocols
            .limit(row)
            .map(|cell| protocol_of(cell).ok_or_else(|| format!("`{cell}` is no protocol; give its number")));
        let incident = Incident {
            network: network(ips.get(row).ok_or_else(|| needs("address; 0.0.0.0/0 is every IPv4 address"))?)?,
            peer: peers.limit(row).map(network).transpose()?,
            ports: ports.transpose()?.unwrap_or_default(),
            protocol: protocol.transpose()?,
        };
        let times = starts[row].ok_or_else(|| needs("start"))?..=ends[row].ok_or_else(|| needs("end"))?;
        if times.is_empty() {
            return Err("the incident ends before it starts".to_owned());
        }
        let label = labels.get(row).and_then(|label| normalize(label, None)).ok_or_else(|| needs("label"))?;
        Ok(Rule { label, place: place(row), times, target: Target::Incident(incident) })
    };
    (0..rows.num_rows()).map(|row| rule(row).map_err(|cause: String| Error::input(place(row), cause))).collect()
}

/// The alerts that have a time and addresses, and at least this severity.
pub fn alerts(rows: &RecordBatch, name: &str, least_severe: Option<u32>) -> Result<Vec<Rule>> {
    let (labels, place) = (Cells::of(rows, "label")?, places(rows, name)?);
    let severities = rows.column_by_name("alert_severity").map(numbers).transpose()?;
    let rule = |(row, alert): (usize, Option<Flow>)| {
        let Flow { tuple, times, .. } = alert?;
        let severity = severities.as_ref().filter(|all| all.is_valid(row)).map_or(1, |all| all.value(row) as i64);
        least_severe.is_none_or(|least| severity <= least.into()).then(|| Rule {
            label: labels.get(row).and_then(|label| normalize(label, None)).unwrap_or_else(|| "alert".to_owned()),
            place: place(row),
            times: times.start() - ALERT_SLACK..=times.start() + ALERT_SLACK,
            target: Target::Alert { tuple, severity },
        })
    };
    Ok(flows::of(rows)?.into_iter().enumerate().filter_map(rule).collect())
}
