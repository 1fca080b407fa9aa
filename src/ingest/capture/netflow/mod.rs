//! Captured NetFlow and IPFIX exports to a row for each flow record.

mod record;
mod wire;

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;
use flowsieve_udfs::kernels::network::{Address, UDP};
use serde::{Deserialize, Serialize};

use self::record::{Elements, Exporter, Record};
use self::wire::{FIRST_DATA_SET, Header, Template};
use super::columns::Origins;
use super::link::Left;
use super::packet::Packet;
use super::{Consumer, Limits, Tally};
use crate::error::Result;
use crate::ingest::shape::POSITIONS;

/// Far above what a large network's exporters define.
const MOST_TEMPLATE_FIELDS: usize = 1 << 22;
/// Of the sets that wait for their template.
const MOST_WAITING_BYTES: usize = 128 << 20;

/// Templates belong to an exporter's address and port, and to its version and domain.
type Session = (Address, u16, u16, u32);

pub struct Export {
    session: Session,
    header: Header,
    /// Of its packet.
    row_id: u64,
    bytes: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Collector {
    templates: BTreeMap<(Session, u16), Template>,
    template_fields: usize,
    exporters: BTreeMap<Session, Exporter>,
    /// A capture begins between two of a template's repeats. Each of these holds one set's bytes.
    #[serde(skip)]
    waiting: BTreeMap<(Session, u16), Vec<Export>>,
    #[serde(skip)]
    waiting_bytes: usize,
}

const NO_EXPORT: &str = "not a flow export";
const NO_TEMPLATE: &str = "a set of flow records has no template in or before this file";

impl Collector {
    fn read(&mut self, export: &Export, tally: &mut Tally, records: &mut Vec<Record>) {
        let mut defined = Vec::new();
        for set in export.header.sets(&export.bytes) {
            match set {
                Some((id @ FIRST_DATA_SET.., bytes)) => self.read_data(export, id, bytes, tally, records),
                Some((set, mut bytes)) => {
                    while bytes.iter().any(|&byte| byte != 0) {
                        let Some((id, template)) = Template::take(set, &mut bytes) else {
                            tally.reject(export.row_id, "a template is malformed");
                            break;
                        };
                        self.define((export.session, id), template, export.row_id, tally);
                        defined.push(id);
                    }
                }
                None => tally.reject(export.row_id, "a set's length does not fit its export"),
            }
        }
        // After the whole message, whose options say when the exporter started.
        for id in defined {
            for early in self.waiting.remove(&(export.session, id)).unwrap_or_default() {
                self.waiting_bytes -= early.bytes.len() + size_of::<Export>();
                self.read_data(&early, id, &early.bytes, tally, records);
            }
        }
    }

    fn define(&mut self, key: (Session, u16), template: Template, row_id: u64, tally: &mut Tally) {
        // A template costs about as much as this many fields.
        let cost = |template: &Template| template.fields.len() + 32;
        self.template_fields -= self.templates.remove(&key).map_or(0, |before| cost(&before));
        if self.template_fields > MOST_TEMPLATE_FIELDS {
            return tally.reject(row_id, "the exporters have defined too many templates");
        }
        tally.counts.skip("template", 1);
        if !template.fields.is_empty() {
            self.template_fields += cost(&template);
            self.templates.insert(key, template);
        }
    }

    fn read_data(&mut self, export: &Export, id: u16, mut bytes: &[u8], tally: &mut Tally, records: &mut Vec<Record>) {
        let Export { session, header, row_id, .. } = *export;
        let fixed = (header.version == 5).then(Template::of_v5);
        let Some(template) = fixed.as_ref().or_else(|| self.templates.get(&(session, id))) else {
            if self.waiting_bytes > MOST_WAITING_BYTES {
                return tally.reject(row_id, NO_TEMPLATE);
            }
            self.waiting_bytes += bytes.len() + size_of::<Export>();
            return self.waiting.entry((session, id)).or_default().push(Export { bytes: bytes.to_vec(), ..*export });
        };
        let (mut elements, least) = (Elements::default(), template.least_bytes());
        let exporter = self.exporters.get(&session).copied().unwrap_or_default();
        while bytes.len() >= least {
            elements.clear();
            if template.take_record(&mut bytes, |element, value| elements.add(header.version, element, value)).is_none()
            {
                return tally.reject(row_id, "a flow record is longer than its set");
            }
            let next_id = row_id / POSITIONS * POSITIONS + tally.counts.kept + 1;
            if template.is_options {
                elements.describe(self.exporters.entry(session).or_default());
                tally.counts.skip("options record", 1);
            } else if let Some(record) = elements.record(&header, session.0, exporter, next_id) {
                records.push(record);
                tally.counts.kept += 1;
            } else {
                tally.counts.skip("record without addresses", 1);
            }
        }
    }
}

impl Consumer for Collector {
    type Item = Export;
    type Row = Record;
    const SPANS_FILES: bool = false;

    fn item(packet: Packet, payload: &[u8]) -> Result<Export, Left> {
        let [port, _] = packet.tuple.ports.filter(|_| packet.tuple.protocol == UDP).ok_or(Left::Skipped(NO_EXPORT))?;
        if packet.fragment.is_some() && matches!(payload, [0, 9 | 10, ..]) {
            return Err(Left::Rejected("the export is fragmented, and is not reassembled"));
        }
        let header = Header::read(payload, packet.payload_bytes as usize).ok_or(Left::Skipped(NO_EXPORT))?;
        if payload.len() < packet.payload_bytes as usize {
            return Err(Left::Rejected("the capture's snapshot length cuts the export short"));
        }
        let session = (packet.tuple.addresses[0], port, header.version, header.domain);
        Ok(Export { session, header, row_id: packet.row_id, bytes: payload.to_vec() })
    }

    fn feed(&mut self, exports: Vec<Export>, _: &Limits, tally: &mut Tally) -> Vec<Record> {
        let mut records = Vec::new();
        exports.iter().for_each(|export| self.read(export, tally, &mut records));
        records
    }

    fn end_file(&mut self, _: &Limits, tally: &mut Tally) {
        self.waiting_bytes = 0;
        std::mem::take(&mut self.waiting).into_values().flatten().for_each(|set| tally.reject(set.row_id, NO_TEMPLATE));
        let (others, kept) = (tally.counts.skipped.get(NO_EXPORT).copied().unwrap_or(0), tally.counts.kept);
        tally.warning = (others > kept).then(|| {
            format!("it is read as flow exports, and {others} other packets are skipped; set `captures` to traffic to meter them")
        });
    }

    fn drain(self, _: i64, _: &Limits) -> Vec<Record> {
        Vec::new()
    }

    fn batch(records: &[Record], origins: &Origins) -> Result<RecordBatch> {
        record::batch(records, origins)
    }
}
