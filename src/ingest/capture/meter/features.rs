//! A flow's columns, by the names of the improved CICIDS2017. docs/captures.md defines each.

use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::buffer::Buffer;
use flowsieve_udfs::kernels::network::TCP;
use flowsieve_udfs::roles::Role;

use self::Measure::{Real, Whole};
use super::flow::{End, Flow};
use super::spread::ratio;
use crate::error::Result;
use crate::ingest::capture::SECOND;
use crate::ingest::capture::columns::{Columns, Origins};
use crate::ingest::capture::packet::{ACK, CWR, ECE, FIN, PSH, RST, SYN, URG};
use crate::ingest::layout::Bytes;

const SRC: usize = 0;
const DST: usize = 1;
/// The flows that stay in the first cache while each of their columns is taken.
const AT_ONCE: usize = 48;

enum Measure {
    Whole(fn(&Flow) -> i64),
    Real(fn(&Flow) -> f64),
}

#[rustfmt::skip]
const MEASURES: &[(&str, Measure)] = &[
    ("duration", Real(|flow| ratio(flow.last - flow.start, SECOND))),
    ("src_packets", Whole(|flow| flow.sides[SRC].lengths.count)),
    ("dst_packets", Whole(|flow| flow.sides[DST].lengths.count)),
    ("src_bytes", Whole(|flow| flow.sides[SRC].lengths.sum)),
    ("dst_bytes", Whole(|flow| flow.sides[DST].lengths.sum)),
    ("src_ip_bytes", Whole(|flow| flow.sides[SRC].ip_bytes)),
    ("dst_ip_bytes", Whole(|flow| flow.sides[DST].ip_bytes)),
    ("fwd_packet_length_max", Whole(|flow| flow.sides[SRC].lengths.max)),
    ("fwd_packet_length_min", Whole(|flow| flow.sides[SRC].lengths.min)),
    ("fwd_packet_length_mean", Real(|flow| flow.sides[SRC].lengths.mean())),
    ("fwd_packet_length_std", Real(|flow| flow.sides[SRC].lengths.deviation())),
    ("bwd_packet_length_max", Whole(|flow| flow.sides[DST].lengths.max)),
    ("bwd_packet_length_min", Whole(|flow| flow.sides[DST].lengths.min)),
    ("bwd_packet_length_mean", Real(|flow| flow.sides[DST].lengths.mean())),
    ("bwd_packet_length_std", Real(|flow| flow.sides[DST].lengths.deviation())),
    ("flow_bytes_s", Real(|flow| rate(flow.lengths.sum, flow.last - flow.start))),
    ("flow_packets_s", Real(|flow| rate(flow.lengths.count, flow.last - flow.start))),
    ("flow_iat_mean", Real(|flow| flow.gaps.mean())),
    ("flow_iat_std", Real(|flow| flow.gaps.deviation())),
    ("flow_iat_max", Whole(|flow| flow.gaps.max)),
    ("flow_iat_min", Whole(|flow| flow.gaps.min)),
    ("fwd_iat_total", Whole(|flow| flow.sides[SRC].gaps.sum)),
    ("fwd_iat_mean", Real(|flow| flow.sides[SRC].gaps.mean())),
    ("fwd_iat_std", Real(|flow| flow.sides[SRC].gaps.deviation())),
    ("fwd_iat_max", Whole(|flow| flow.sides[SRC].gaps.max)),
    ("fwd_iat_min", Whole(|flow| flow.sides[SRC].gaps.min)),
    ("bwd_iat_total", Whole(|flow| flow.sides[DST].gaps.sum)),
    ("bwd_iat_mean", Real(|flow| flow.sides[DST].gaps.mean())),
    ("bwd_iat_std", Real(|flow| flow.sides[DST].gaps.deviation())),
    ("bwd_iat_max", Whole(|flow| flow.sides[DST].gaps.max)),
    ("bwd_iat_min", Whole(|flow| flow.sides[DST].gaps.min)),
    ("fwd_psh_flags", Whole(|flow| flow.sides[SRC].flagged(PSH))),
    ("bwd_psh_flags", Whole(|flow| flow.sides[DST].flagged(PSH))),
    ("fwd_urg_flags", Whole(|flow| flow.sides[SRC].flagged(URG))),
    ("bwd_urg_flags", Whole(|flow| flow.sides[DST].flagged(URG))),
    ("fwd_rst_flags", Whole(|flow| flow.sides[SRC].flagged(RST))),
    ("bwd_rst_flags", Whole(|flow| flow.sides[DST].flagged(RST))),
    ("fwd_header_length", Whole(|flow| flow.sides[SRC].header_bytes)),
    ("bwd_header_length", Whole(|flow| flow.sides[DST].header_bytes)),
    ("fwd_packets_s", Real(|flow| rate(flow.sides[SRC].lengths.count, flow.last - flow.start))),
    ("bwd_packets_s", Real(|flow| rate(flow.sides[DST].lengths.count, flow.last - flow.start))),
    ("packet_length_min", Whole(|flow| flow.lengths.min)),
    ("packet_length_max", Whole(|flow| flow.lengths.max)),
    ("packet_length_mean", Real(|flow| flow.lengths.mean())),
    ("packet_length_std", Real(|flow| flow.lengths.deviation())),
    ("packet_length_variance", Real(|flow| flow.lengths.variance())),
    ("fin_flag_count", Whole(|flow| flagged(flow, FIN))),
    ("syn_flag_count", Whole(|flow| flagged(flow, SYN))),
    ("rst_flag_count", Whole(|flow| flagged(flow, RST))),
    ("psh_flag_count", Whole(|flow| flagged(flow, PSH))),
    ("ack_flag_count", Whole(|flow| flagged(flow, ACK))),
    ("urg_flag_count", Whole(|flow| flagged(flow, URG))),
    ("cwr_flag_count", Whole(|flow| flagged(flow, CWR))),
    ("ece_flag_count", Whole(|flow| flagged(flow, ECE))),
    ("down_up_ratio", Real(|flow| ratio(flow.sides[DST].lengths.count, flow.sides[SRC].lengths.count))),
    ("average_packet_size", Real(|flow| flow.lengths.mean())),
    ("fwd_segment_size_avg", Real(|flow| flow.sides[SRC].lengths.mean())),
    ("bwd_segment_size_avg", Real(|flow| flow.sides[DST].lengths.mean())),
    ("fwd_bytes_bulk_avg", Real(|flow| ratio(flow.sides[SRC].in_bulk.bytes, flow.sides[SRC].bulks))),
    ("fwd_packet_bulk_avg", Real(|flow| ratio(flow.sides[SRC].in_bulk.packets, flow.sides[SRC].bulks))),
    ("fwd_bulk_rate_avg", Real(|flow| rate(flow.sides[SRC].in_bulk.bytes, flow.sides[SRC].in_bulk.micros))),
    ("bwd_bytes_bulk_avg", Real(|flow| ratio(flow.sides[DST].in_bulk.bytes, flow.sides[DST].bulks))),
    ("bwd_packet_bulk_avg", Real(|flow| ratio(flow.sides[DST].in_bulk.packets, flow.sides[DST].bulks))),
    ("bwd_bulk_rate_avg", Real(|flow| rate(flow.sides[DST].in_bulk.bytes, flow.sides[DST].in_bulk.micros))),
    ("subflow_fwd_packets", Real(|flow| ratio(flow.sides[SRC].lengths.count, flow.pauses + 1))),
    ("subflow_fwd_bytes", Real(|flow| ratio(flow.sides[SRC].lengths.sum, flow.pauses + 1))),
    ("subflow_bwd_packets", Real(|flow| ratio(flow.sides[DST].lengths.count, flow.pauses + 1))),
    ("subflow_bwd_bytes", Real(|flow| ratio(flow.sides[DST].lengths.sum, flow.pauses + 1))),
    ("fwd_init_win_bytes", Whole(|flow| flow.sides[SRC].first_window.into())),
    ("bwd_init_win_bytes", Whole(|flow| flow.sides[DST].first_window.into())),
    ("fwd_act_data_pkts", Whole(|flow| flow.sides[SRC].data_packets.into())),
    ("fwd_seg_size_min", Whole(|flow| flow.sides[SRC].least_header.into())),
    ("active_mean", Real(|flow| flow.active.mean())),
    ("active_std", Real(|flow| flow.active.deviation())),
    ("active_max", Whole(|flow| flow.active.max)),
    ("active_min", Whole(|flow| flow.active.min)),
    ("idle_mean", Real(|flow| flow.idle.mean())),
    ("idle_std", Real(|flow| flow.idle.deviation())),
    ("idle_max", Whole(|flow| flow.idle.max)),
    ("idle_min", Whole(|flow| flow.idle.min)),
    ("icmp_code", Whole(|flow| icmp(flow, 1))),
    ("icmp_type", Whole(|flow| icmp(flow, 0))),
    ("total_tcp_flow_time", Whole(|flow| if flow.connection.tuple.protocol == TCP { flow.last - flow.connection.start } else { 0 })),
];

/// A second's share of `amount`.
fn rate(amount: i64, micros: i64) -> f64 {
    ratio(amount, micros) * SECOND as f64
}

fn flagged(flow: &Flow, flag: u8) -> i64 {
    flow.sides[SRC].flagged(flag) + flow.sides[DST].flagged(flag)
}

fn icmp(flow: &Flow, part: usize) -> i64 {
    flow.connection.tuple.icmp_message().map_or(-1, |message| message[part].into())
}

fn end_reason(flow: &Flow) -> &'static str {
    match flow.end {
        End::Open => "open",
        End::Closed => "closed",
        End::Idle => "idle",
        End::Active => "active",
        End::Reused => "reused",
        End::Evicted => "evicted",
    }
}

pub fn batch(mut flows: Vec<&Flow>, origins: &Origins) -> Result<RecordBatch> {
    flows.sort_by_cached_key(|flow| flow.row_id);
    let mut words: Vec<Vec<u64>> = MEASURES.iter().map(|_| Vec::with_capacity(flows.len())).collect();
    let mut rest = Vec::with_capacity(flows.len());
    for flows in flows.chunks(AT_ONCE) {
        rest.extend(flows.iter().map(|flow| {
            (flow.connection.tuple, flow.start, flow.row_id as i64, flow.vlan, [flow.state(), end_reason(flow)])
        }));
        for ((_, measure), words) in MEASURES.iter().zip(&mut words) {
            match measure {
                Whole(measure) => words.extend(flows.iter().map(|flow| measure(flow) as u64)),
                Real(measure) => words.extend(flows.iter().map(|flow| measure(flow).to_bits())),
            }
        }
    }
    let (tuples, starts, row_ids, vlans, texts): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) = rest.into_iter().collect();
    let mut columns = Columns::new(Bytes::Payload, starts, &tuples)?;
    for ((name, measure), words) in MEASURES.iter().zip(words.into_iter().map(Buffer::from_vec)) {
        match measure {
            Whole(_) => columns.add(name, Arc::new(Int64Array::new(words.into(), None))),
            Real(_) => columns.add(name, Arc::new(Float64Array::new(words.into(), None))),
        }
    }
    let text = |which: usize| Arc::new(StringArray::from_iter_values(texts.iter().map(|texts| texts[which])));
    columns.add("conn_state", text(0));
    // It says how the capture and the meter were set up, and little of the flow.
    columns.add_as("end_reason", Role::Identity, text(1));
    columns.add("vlan", Arc::new(vlans.into_iter().map(|vlan| vlan.map(i64::from)).collect::<Int64Array>()));
    columns.finish(&tuples, row_ids, origins)
}
