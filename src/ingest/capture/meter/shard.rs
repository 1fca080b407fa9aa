//! The open flows that one thread meters at a time.

use flowsieve_udfs::kernels::network::Tuple;
use indexmap::IndexMap;
use indexmap::map::Entry;
use serde::{Deserialize, Serialize};

use super::flow::{End, Flow};
use super::{Ended, REORDERING, SHARDS};
use crate::ingest::capture::Limits;
use crate::ingest::capture::packet::Packet;

/// The most packets that wait for earlier ones.
const MOST_HELD: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub struct Shard {
    pub held: Vec<Packet>,
    /// By their undirected tuples. Its order follows from the packets alone, and so does the output's.
    flows: IndexMap<Tuple, Box<Flow>, foldhash::fast::RandomState>,
    swept: i64,
}

impl Shard {
    /// Meters the held packets up to the time `until`, in time order.
    pub fn meter(&mut self, until: i64, limits: &Limits, ended: &mut Ended) {
        let mut held = std::mem::take(&mut self.held);
        if !held.is_sorted_by_key(|packet| packet.time) {
            held.sort_by_key(|packet| packet.time);
        }
        let ready = held.partition_point(|packet| packet.time <= until).max(held.len().saturating_sub(MOST_HELD));
        for packet in &held[..ready] {
            if self.flows.len() >= limits.open_flows.div_ceil(SHARDS) {
                self.make_room(packet.time, limits, ended);
            }
            self.add(packet, limits, ended);
        }
        held.drain(..ready);
        held.shrink_to(8 * MOST_HELD);
        self.held = held;
    }

    #[inline]
    fn add(&mut self, packet: &Packet, limits: &Limits, ended: &mut Ended) {
        let (key, is_reversed) = packet.tuple.undirected();
        let flow = match self.flows.entry(key) {
            Entry::Vacant(place) => place.insert(Flow::new(packet, is_reversed, None)),
            Entry::Occupied(place) => {
                let flow = place.into_mut();
                if let Some(end) = flow.ended_by(packet, is_reversed, limits) {
                    let next = Flow::new(packet, is_reversed, (end == End::Active).then_some(flow.connection));
                    ended.push(std::mem::replace(flow, next).finish(end));
                }
                flow
            }
        };
        flow.add(packet, is_reversed);
    }

    /// Ends the idle flows, if it is time to look for them. Any later packet would have ended them too.
    pub fn sweep(&mut self, now: i64, limits: &Limits, ended: &mut Ended) {
        if (now - self.swept).abs() >= limits.idle / 4 {
            self.swept = now;
            self.end_where(|flow| now - flow.last > limits.idle + REORDERING, End::Idle, ended);
        }
    }

    /// Ends an eighth of the flows: the idle, the closed, the unanswered, and only then the rest, each oldest first.
    fn make_room(&mut self, now: i64, limits: &Limits, ended: &mut Ended) {
        let is_idle = |flow: &Flow| now - flow.last > limits.idle;
        let worth = |flow: &Flow| {
            (!is_idle(flow), !flow.connection.is_closed(), flow.sides[1].lengths.count > 0, flow.last, flow.row_id)
        };
        let mut worths: Vec<_> = self.flows.values().map(|flow| worth(flow)).collect();
        let last_evicted = *worths.select_nth_unstable(self.flows.len() / 8).1;
        self.end_where(is_idle, End::Idle, ended);
        self.end_where(|flow| worth(flow) <= last_evicted, End::Evicted, ended);
    }

    pub fn end_where(&mut self, ends: impl Fn(&Flow) -> bool, end: End, ended: &mut Ended) {
        ended.extend(self.flows.extract_if(.., |_, flow| ends(flow)).map(|(_, flow)| flow.finish(end)));
    }
}
