//! A capture's rows to Arrow columns.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryBuilder, Int64Array, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{Field, Schema};
use flowsieve_udfs::kernels::network::{Address, Tuple, protocol_name};
use flowsieve_udfs::roles::{Role, Traits};

use crate::error::Result;
use crate::ingest::layout::Bytes;
use crate::ingest::shape::{Origin, POSITIONS};
use crate::lake::constant;

/// The files of a stream, by their numbers.
pub type Origins = BTreeMap<u64, Origin>;

pub struct Columns {
    bytes: Bytes,
    fields: Vec<Field>,
    arrays: Vec<ArrayRef>,
}

impl Columns {
    /// Begins with each row's time and tuple.
    pub fn new(bytes: Bytes, times: Vec<i64>, tuples: &[Tuple]) -> Result<Self> {
        let mut columns = Self { bytes, fields: Vec::new(), arrays: Vec::new() };
        columns.add("ts", Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC")));
        for (end, [ip, port]) in [["src_ip", "src_port"], ["dst_ip", "dst_port"]].into_iter().enumerate() {
            columns.add(ip, addresses(tuples.iter().map(|tuple| tuple.addresses[end]))?);
            let ports = tuples.iter().map(|tuple| Some(tuple.transport_ports()?[end].into()));
            columns.add(port, Arc::new(ports.collect::<Int64Array>()));
        }
        let (mut protocols, mut digits) = (StringBuilder::new(), itoa::Buffer::new());
        for tuple in tuples {
            protocols.append_value(protocol_name(tuple.protocol).unwrap_or_else(|| digits.format(tuple.protocol)));
        }
        columns.add("protocol", Arc::new(protocols.finish()));
        Ok(columns)
    }

    pub fn add(&mut self, name: &str, values: ArrayRef) {
        self.add_as(name, Role::Feature, values);
    }

    pub fn add_as(&mut self, name: &str, role: Role, values: ArrayRef) {
        let traits = Traits { role, measure: self.bytes.measure_of(name) };
        self.fields.push(traits.mark(&Field::new(name, values.data_type().clone(), true)));
        self.arrays.push(values);
    }

    /// Ends with the Community ID, and with where each row came from.
    pub fn finish(mut self, tuples: &[Tuple], row_ids: Vec<i64>, origins: &Origins) -> Result<RecordBatch> {
        let mut ids = BinaryBuilder::with_capacity(tuples.len(), tuples.len() * 30);
        tuples.iter().for_each(|tuple| ids.append_option(tuple.community_id(0)));
        self.add("community_id", Arc::new(StringArray::try_from_binary(ids.finish())?));
        let number = |id: &i64| *id as u64 / POSITIONS;
        let runs = row_ids.chunk_by(|a, b| number(a) == number(b));
        let runs: Vec<_> = runs.map(|rows| (origins.get(&number(&rows[0])), rows.len())).collect();
        self.add("row_id", Arc::new(Int64Array::from(row_ids)));
        self.add("source_file", named(&runs, |origin| &origin.file));
        self.add("sensor", named(&runs, |origin| &origin.sensor));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(self.fields)), self.arrays)?)
    }
}

pub fn addresses(addresses: impl ExactSizeIterator<Item = Address>) -> Result<ArrayRef> {
    let mut column = BinaryBuilder::with_capacity(addresses.len(), addresses.len() * 14);
    let (mut text, mut digits) = (Vec::new(), itoa::Buffer::new());
    for address in addresses {
        text.clear();
        match address.ip() {
            // Several times as fast as `Display`.
            IpAddr::V4(ip) => {
                ip.octets().iter().for_each(|octet| text.extend(digits.format(*octet).bytes().chain([b'.'])));
                text.pop();
            }
            IpAddr::V6(ip) => drop(write!(text, "{ip}")),
        }
        column.append_value(&text);
    }
    Ok(Arc::new(StringArray::try_from_binary(column.finish())?))
}

/// A column from runs of rows that each have one origin.
fn named(runs: &[(Option<&Origin>, usize)], name: fn(&Origin) -> &String) -> ArrayRef {
    let mut names = runs.iter().map(|(origin, _)| origin.map(name));
    match names.next().flatten().filter(|first| names.all(|other| other == Some(first))) {
        Some(only) => constant::column(only, runs.iter().map(|(_, rows)| rows).sum()),
        None => Arc::new(
            runs.iter()
                .flat_map(|(origin, rows)| std::iter::repeat_n(origin.map(name), *rows))
                .collect::<StringArray>(),
        ),
    }
}
