//! An exported flow's elements, by IANA's numbers, to a row.

use std::net::IpAddr;
use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, Int64Array, RecordBatch};
use flowsieve_udfs::kernels::network::{Address, ICMP, ICMP6, Tuple};
use flowsieve_udfs::roles::Role::{self, Feature, Identity};
use serde::{Deserialize, Serialize};

use super::wire::{Header, REVERSE, number};
use crate::error::Result;
use crate::ingest::capture::SECOND;
use crate::ingest::capture::columns::{Columns, Origins, addresses};
use crate::ingest::layout::Bytes;

const SAMPLING: [u16; 3] = [305, 34, 50];
/// Each column, and the elements that may hold it, the best first.
#[rustfmt::skip]
const COUNTS: [(&str, Role, &[u16]); 11] = [
    ("src_packets", Feature, &[2, 86, 298]),
    ("dst_packets", Feature, &[REVERSE | 2, REVERSE | 86, 299, 24]),
    ("src_bytes", Feature, &[1, 85, 231]),
    ("dst_bytes", Feature, &[REVERSE | 1, REVERSE | 85, 232, 23]),
    ("tcp_flags", Feature, &[6]),
    ("tos", Feature, &[5]),
    ("input_interface", Identity, &[10]),
    ("output_interface", Identity, &[14]),
    ("src_as", Identity, &[16]),
    ("dst_as", Identity, &[17]),
    ("vlan", Identity, &[58, 243]),
];
/// From 1900, when NTP's seconds begin, to 1970.
const NTP_OFFSET: i64 = 2_208_988_800;

/// What an exporter has said of itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Exporter {
    /// Milliseconds since 1970.
    started: Option<u64>,
    sampling_interval: Option<u64>,
}

/// One record's values.
#[derive(Default)]
pub struct Elements {
    addresses: [Option<Address>; 2],
    numbers: Vec<(u16, u64)>,
}

pub struct Record {
    row_id: u64,
    exporter: Address,
    tuple: Tuple,
    start: i64,
    micros: Option<i64>,
    sampling_interval: Option<u64>,
    counts: [Option<u64>; COUNTS.len()],
}

impl Elements {
    pub fn clear(&mut self) {
        self.addresses = [None; 2];
        self.numbers.clear();
    }

    pub fn add(&mut self, version: u16, element: u16, bytes: &[u8]) {
        let (end, ip) = match element {
            8 | 12 => (element == 12, <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from)),
            27 | 28 => (element == 28, <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from)),
            // In IPFIX these count the same direction after a middlebox, and not the answer.
            23 | 24 if version == 10 => return self.numbers.extend(number(bytes).map(|count| (element + 62, count))),
            _ => return self.numbers.extend(number(bytes).map(|value| (element, value))),
        };
        // A template may have both families, and leave one at zero.
        let known = &mut self.addresses[usize::from(end)];
        if known.is_none_or(|known| known.ip().is_unspecified())
            && ip.is_some_and(|ip| known.is_none() || !ip.is_unspecified())
        {
            *known = ip.map(Address::from);
        }
    }

    fn first_of(&self, elements: &[u16]) -> Option<u64> {
        elements.iter().find_map(|wanted| Some(self.numbers.iter().find(|(element, _)| element == wanted)?.1))
    }

    pub fn describe(&self, exporter: &mut Exporter) {
        exporter.started = self.first_of(&[160]).or(exporter.started);
        // IPFIX may say how many packets are taken, and then how many are left out.
        let spaced = self.first_of(&[305]).zip(self.first_of(&[306]));
        let spaced = spaced.and_then(|(taken, left)| left.saturating_add(taken).checked_div(taken));
        exporter.sampling_interval = spaced.or_else(|| self.first_of(&SAMPLING)).or(exporter.sampling_interval);
    }

    /// The flow's start, or with `end` its end. Each end's element follows the start's, but for uptimes.
    fn time(&self, end: u16, header: &Header, exporter: &Exporter) -> Option<i64> {
        let get = |element: u16| self.first_of(&[element]);
        let scaled = |element: u16, micros: i64| i64::try_from(get(element)?).ok()?.checked_mul(micros);
        let ntp = |time: u64| {
            ((time >> 32) as i64 - NTP_OFFSET) * SECOND + (((time & 0xffff_ffff) * 1_000_000 + (1 << 31)) >> 32) as i64
        };
        let by_uptime = || {
            let since_start = || Some((header.exported as u64 / 1000).wrapping_sub(exporter.started?) as u32);
            // The counter wraps after 49 days.
            let ago = header.uptime.or_else(since_start)?.wrapping_sub(get(22 - end)? as u32) as i32;
            Some(header.exported - i64::from(ago) * 1000)
        };
        let time = self.first_of(&[154 + end, 156 + end]).map(ntp).or_else(|| scaled(152 + end, 1000));
        let time = time.or_else(|| scaled(150 + end, SECOND)).or_else(|| Some(header.exported - scaled(158 + end, 1)?));
        time.or_else(by_uptime).filter(|time| (0..1 << 57).contains(time))
    }

    /// `None` if it lacks an address.
    pub fn record(&self, header: &Header, from: Address, mut exporter: Exporter, row_id: u64) -> Option<Record> {
        self.describe(&mut exporter);
        let (protocol, port) =
            (self.first_of(&[4]).unwrap_or(0) as u8, |elements| Some(self.first_of(elements)? as u16));
        let ports = match protocol {
            ICMP | ICMP6 => port(&[176, 178]).zip(port(&[177, 179])).map(Into::into).or_else(|| {
                // Without an element of their own, the type and the code stand in the destination's port.
                Some(port(&[32, 139, 11])?.to_be_bytes().map(u16::from))
            }),
            _ => port(&[7, 180, 182]).zip(port(&[11, 181, 183])).map(Into::into),
        };
        let [start, end] = [0, 1].map(|end| self.time(end, header, &exporter));
        let stated = || self.first_of(&[162]).or_else(|| self.first_of(&[161])?.checked_mul(1000));
        let by_uptime = || Some(u64::from(self.first_of(&[21])?.wrapping_sub(self.first_of(&[22])?) as u32) * 1000);
        let micros = start.zip(end).map(|(start, end)| (end - start).max(0));
        let micros = micros.or_else(|| Some(stated().or_else(by_uptime)?.min(1 << 50) as i64));
        Some(Record {
            row_id,
            exporter: from,
            tuple: Tuple { addresses: [self.addresses[0]?, self.addresses[1]?], ports, protocol },
            start: start.unwrap_or_else(|| end.unwrap_or(header.exported) - micros.unwrap_or(0)),
            micros,
            sampling_interval: header.sampling_interval.or(exporter.sampling_interval),
            counts: COUNTS.map(|(_, _, elements)| self.first_of(elements)),
        })
    }
}

pub fn batch(records: &[Record], origins: &Origins) -> Result<RecordBatch> {
    let tuples: Vec<Tuple> = records.iter().map(|record| record.tuple).collect();
    let whole = |value: &dyn Fn(&Record) -> Option<u64>| {
        Arc::new(records.iter().map(|record| i64::try_from(value(record)?).ok()).collect::<Int64Array>())
    };
    let mut columns = Columns::new(Bytes::Ip, records.iter().map(|record| record.start).collect(), &tuples)?;
    let durations = records.iter().map(|record| Some(record.micros? as f64 / SECOND as f64));
    columns.add("duration", Arc::new(durations.collect::<Float64Array>()));
    for (column, (name, role, _)) in COUNTS.iter().enumerate() {
        columns.add_as(name, *role, whole(&|record| record.counts[column]));
    }
    for (part, name) in ["icmp_type", "icmp_code"].into_iter().enumerate() {
        columns.add(name, whole(&|record| Some(record.tuple.icmp_message()?[part].into())));
    }
    columns.add_as("sampling_interval", Identity, whole(&|record| record.sampling_interval));
    columns.add_as("exporter", Identity, addresses(records.iter().map(|record| record.exporter))?);
    columns.finish(&tuples, records.iter().map(|record| record.row_id as i64).collect(), origins)
}
