//! Packets to two-way flows, on every core.

mod features;
mod flow;
mod fragments;
mod shard;
mod spread;

use datafusion::arrow::array::RecordBatch;
use flowsieve_udfs::kernels::network::Tuple;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::flow::{End, Flow};
use self::fragments::Fragments;
use self::shard::Shard;
use super::columns::Origins;
use super::link::Left;
use super::packet::Packet;
use super::{Consumer, Limits, SECOND, Tally};
use crate::error::Result;

/// Not the number of threads, so that the flows are the same on any machine.
const SHARDS: usize = 64;
/// Packets that are stored this far out of order are put back in order.
const REORDERING: i64 = SECOND;

/// An open flow with its place in the table.
pub const FLOW_BYTES: usize = size_of::<Flow>() + 128;

/// Flows are large, and move from the table to the writer.
type Ended = Vec<Box<Flow>>;

#[derive(Serialize, Deserialize)]
pub struct Meter {
    fragments: Fragments,
    shards: Vec<Shard>,
    #[serde(skip)]
    evicted: usize,
}

impl Default for Meter {
    fn default() -> Self {
        Self { fragments: Fragments::default(), shards: (0..SHARDS).map(|_| Shard::default()).collect(), evicted: 0 }
    }
}

/// The same for both directions.
#[inline]
fn shard_of(tuple: &Tuple) -> usize {
    let [from, to] = tuple.transport_ports().unwrap_or_default();
    let words = tuple.addresses.iter().flat_map(|address| address.0);
    let sum = words.fold((u64::from(from) + u64::from(to)) << 20, u64::wrapping_add);
    (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SHARDS.ilog2())) as usize
}

impl Meter {
    /// Runs `work` on every shard, and gathers the flows that end.
    fn each_shard(&mut self, work: impl Fn(&mut Shard, &mut Ended) + Sync) -> Ended {
        let one = |shard: &mut Shard| {
            let mut ended = Vec::new();
            work(shard, &mut ended);
            ended
        };
        self.shards.par_iter_mut().with_min_len(4).map(one).collect::<Vec<_>>().into_iter().flatten().collect()
    }
}

impl Consumer for Meter {
    type Item = Packet;
    type Row = Box<Flow>;
    const SPANS_FILES: bool = true;

    #[inline]
    fn item(packet: Packet, _: &[u8]) -> Result<Packet, Left> {
        Ok(packet)
    }

    fn feed(&mut self, packets: Vec<Packet>, limits: &Limits, tally: &mut Tally) -> Ended {
        let Some(latest) = packets.last().map(|packet| packet.time) else { return Vec::new() };
        // The earliest, so that one wild time ends no flow.
        let mut earliest = latest;
        tally.counts.kept += packets.len() as u64;
        let mut hold = |packet: Packet| self.shards[shard_of(&packet.tuple)].held.push(packet);
        for packet in packets {
            earliest = earliest.min(packet.time);
            self.fragments.resolve(packet, &mut hold);
        }
        self.fragments.expire(latest, hold);
        let ended = self.each_shard(|shard, ended| {
            shard.meter(latest - REORDERING, limits, ended);
            shard.sweep(earliest, limits, ended);
        });
        self.evicted += ended.iter().filter(|flow| flow.end == End::Evicted).count();
        ended
    }

    fn end_file(&mut self, limits: &Limits, tally: &mut Tally) {
        let evicted = std::mem::take(&mut self.evicted);
        tally.warning = (evicted > 0).then(|| {
            format!(
                "{evicted} flows were ended early, to keep at most {} open; `open_flows` raises that",
                limits.open_flows
            )
        });
    }

    fn drain(mut self, now: i64, limits: &Limits) -> Ended {
        self.fragments.expire(i64::MAX, |packet| self.shards[shard_of(&packet.tuple)].held.push(packet));
        self.each_shard(|shard, ended| {
            shard.meter(i64::MAX, limits, ended);
            shard.end_where(|flow| now - flow.last > limits.idle, End::Idle, ended);
            shard.end_where(|_| true, End::Open, ended);
        })
    }

    fn batch(flows: &[Box<Flow>], origins: &Origins) -> Result<RecordBatch> {
        features::batch(flows.iter().map(AsRef::as_ref).collect(), origins)
    }
}
