//! The flows as a labelled table.

use std::net::Ipv4Addr;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};

use super::traffic::Measurements;
use super::{Flow, micros};
use crate::error::Result;

pub fn batch(flows: &[Flow]) -> Result<RecordBatch> {
    let whole = |value: fn(&Measurements) -> i64| {
        Arc::new(Int64Array::from_iter_values(flows.iter().map(|flow| value(&flow.measured)))) as ArrayRef
    };
    let word =
        |value: fn(&Flow) -> &'static str| Arc::new(StringArray::from_iter_values(flows.iter().map(value))) as ArrayRef;
    let address = |value: fn(&Flow) -> Ipv4Addr| {
        Arc::new(StringArray::from_iter_values(flows.iter().map(|flow| value(flow).to_string()))) as ArrayRef
    };
    let times = TimestampMicrosecondArray::from_iter_values(flows.iter().map(|flow| micros(flow.seconds)));
    Ok(RecordBatch::try_from_iter([
        ("ts", Arc::new(times.with_timezone("UTC")) as ArrayRef),
        ("src_ip", address(|flow| flow.source)),
        ("src_port", whole(|measured| measured.src_port.into())),
        ("dst_ip", address(|flow| flow.destination)),
        ("dst_port", whole(|measured| measured.dst_port.into())),
        ("protocol", word(|flow| flow.measured.protocol)),
        ("duration", Arc::new(Float64Array::from_iter_values(flows.iter().map(|flow| flow.measured.duration)))),
        ("src_packets", whole(|measured| measured.packets[0])),
        ("dst_packets", whole(|measured| measured.packets[1])),
        ("src_bytes", whole(|measured| measured.bytes[0])),
        ("dst_bytes", whole(|measured| measured.bytes[1])),
        ("state", word(|flow| flow.measured.outcome.name())),
        ("device_type", word(|flow| flow.device_type)),
        ("label", word(|flow| flow.label)),
    ])?)
}
