//! Gives each fragment the ports that only its datagram's first one has. Nothing is reassembled.

use flowsieve_udfs::kernels::network::{Address, Tuple};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::ingest::capture::SECOND;
use crate::ingest::capture::packet::Packet;

/// Linux's time for reassembly.
const LIFETIME: i64 = 30 * SECOND;
/// How long a fragment that came early waits for the first.
const PATIENCE: i64 = 2 * SECOND;
/// Of datagrams, and of waiting fragments.
const MOST: usize = 1 << 17;

type Datagram = ([Address; 2], u32);

#[derive(Default, Serialize, Deserialize)]
pub struct Fragments {
    /// The time and tuple of each first fragment.
    firsts: IndexMap<Datagram, (i64, Tuple)>,
    waiting: IndexMap<Datagram, Vec<Packet>>,
}

impl Fragments {
    /// Hands on the packet unless it must wait, and any that waited for it.
    #[inline]
    pub fn resolve(&mut self, packet: Packet, mut hand_on: impl FnMut(Packet)) {
        let Some(fragment) = packet.fragment else { return hand_on(packet) };
        let datagram = (packet.tuple.addresses, fragment.id);
        let join = |later: Packet, (time, tuple): (i64, Tuple), within: i64| {
            // In IPv6, options may stand between a fragment's header and the transport's.
            let is_alike = later.tuple.protocol == tuple.protocol || later.tuple.protocol == 60;
            (is_alike && (later.time - time).abs() <= within).then_some(Packet { tuple, ..later })
        };
        if fragment.is_first {
            let first = (packet.time, packet.tuple);
            self.firsts.insert(datagram, first);
            hand_on(packet);
            let early = self.waiting.swap_remove(&datagram).unwrap_or_default();
            early.into_iter().for_each(|early| hand_on(join(early, first, PATIENCE).unwrap_or(early)));
        } else {
            match self.firsts.get(&datagram).and_then(|first| join(packet, *first, LIFETIME)) {
                Some(joined) => hand_on(joined),
                None => self.waiting.entry(datagram).or_default().push(packet),
            }
        }
    }

    /// Forgets old datagrams, and hands on without ports the fragments that have waited in vain.
    pub fn expire(&mut self, now: i64, hand_on: impl FnMut(Packet)) {
        self.firsts.retain(|_, (time, _)| now.abs_diff(*time) <= LIFETIME as u64);
        self.firsts.drain(..self.firsts.len().saturating_sub(MOST));
        let is_flooded = self.waiting.values().map(Vec::len).sum::<usize>() > MOST;
        let stale = self.waiting.extract_if(.., |_, early| is_flooded || now.abs_diff(early[0].time) > PATIENCE as u64);
        stale.flat_map(|(_, early)| early).for_each(hand_on);
    }
}
