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
            let ports =
                tuples.iter().map(|tuple| Some(tuple.ports.filter(|_| Tuple::has_ports(tuple.protocol))?[end].into()));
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
        let (mut files, mut sensors) = (StringBuilder::new(), StringBuilder::new());
        let number = |id: &i64| *id as u64 / POSITIONS;
        for rows in row_ids.chunk_by(|a, b| number(a) == number(b)) {
            match origins.get(&number(&rows[0])) {
                Some(origin) => {
                    files.append_value_n(&origin.file, rows.len());
                    sensors.append_value_n(&origin.sensor, rows.len());
                }
                None => [&mut files, &mut sensors].into_iter().for_each(|names| names.append_nulls(rows.len())),
            }
        }
        self.add("row_id", Arc::new(Int64Array::from(row_ids)));
        self.add("source_file", Arc::new(files.finish()));
        self.add("sensor", Arc::new(sensors.finish()));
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
