//! Counts over a sensor's last minute and last hour, as its flows end one after another.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use datafusion::common::HashMap;

use super::COLUMNS;
use crate::kernels::hash::mix;

const MINUTE: usize = 0;
const HOUR: usize = 1;
/// The length of each, in microseconds.
const SPANS: [i64; 2] = [60_000_000, super::times::HOUR as i64];

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// When it ended.
    pub moment: i64,
    pub source: u64,
    pub destination: u64,
    pub port: u64,
    pub failed: bool,
}

/// One side of a host: what it sent, or what it received. Each count is for the minute and the hour.
#[derive(Clone, Copy, Default)]
struct Host {
    flows: [i32; 2],
    peers: [i32; 2],
    ports: [i32; 2],
    failed: [i32; 2],
}

/// The last hour's flows from one host to one port of another. Whole numbers keep the sums exact,
/// so that they do not depend on where the stream began.
#[derive(Clone, Copy, Default)]
struct Rhythm {
    flows: i32,
    /// The place in the stream of the latest.
    latest: usize,
    gaps: i64,
    squared_gaps: u64,
}

/// Where a flow's tallies are.
#[derive(Clone, Copy)]
pub struct Slots {
    source: u32,
    destination: u32,
    pair: u32,
    source_port: u32,
    rhythm: u32,
}

#[derive(Clone, Copy)]
struct Counted {
    moment: i64,
    slots: Slots,
    failed: bool,
    /// To the next flow of its rhythm. Under an hour, so that the sum of squares fits a word.
    gap: u32,
}

#[derive(Default)]
pub struct Window {
    sources: Tallies<Host>,
    destinations: Tallies<Host>,
    pairs: Tallies<[i32; 2]>,
    source_ports: Tallies<[i32; 2]>,
    rhythms: Tallies<Rhythm>,
    /// The last hour's flows.
    flows: VecDeque<Counted>,
    /// How many flows have left the minute, and the hour.
    left: [usize; 2],
}

impl Window {
    /// Moves on to the flow's moment, and finds its tallies. Hand them to `count` or `release`.
    pub fn open(&mut self, flow: &Flow) -> Slots {
        for span in [MINUTE, HOUR] {
            while let Some(&old) = self.flows.get(self.left[span] - self.left[HOUR])
                && old.moment <= flow.moment - SPANS[span]
            {
                self.tally(&old, span, -1);
                self.left[span] += 1;
                if span == HOUR {
                    self.forget(old);
                }
            }
        }
        let pair = mix(flow.source, flow.destination);
        Slots {
            source: self.sources.hold(flow.source),
            destination: self.destinations.hold(flow.destination),
            pair: self.pairs.hold(pair),
            source_port: self.source_ports.hold(mix(flow.source, flow.port)),
            rhythm: self.rhythms.hold(mix(pair, flow.port)),
        }
    }

    /// The values of [`COLUMNS`], with NaN where there is nothing to divide by.
    pub fn read(&self, flow: &Flow, slots: Slots) -> [f32; COLUMNS.len()] {
        let (source, destination) = (self.sources[slots.source], self.destinations[slots.destination]);
        let failed = |host: Host| host.failed[MINUTE] as f32 / host.flows[MINUTE] as f32;
        let (rhythm, mut seconds, mut jitter) = (self.rhythms[slots.rhythm], f64::NAN, f64::NAN);
        if rhythm.flows > 0 {
            let gap = flow.moment - self.flows[rhythm.latest - self.left[HOUR]].moment;
            let (sum, squares) = ((rhythm.gaps + gap) as f64, (rhythm.squared_gaps + (gap as u64).pow(2)) as f64);
            seconds = gap as f64 / 1e6;
            if rhythm.flows > 1 && sum > 0.0 {
                jitter = (squares * f64::from(rhythm.flows) / (sum * sum) - 1.0).max(0.0).sqrt();
            }
        }
        [
            source.flows[MINUTE] as f32,
            source.peers[MINUTE] as f32,
            source.ports[MINUTE] as f32,
            failed(source),
            destination.flows[MINUTE] as f32,
            destination.peers[MINUTE] as f32,
            failed(destination),
            source.flows[HOUR] as f32,
            source.peers[HOUR] as f32,
            source.ports[HOUR] as f32,
            destination.peers[HOUR] as f32,
            rhythm.flows as f32,
            seconds as f32,
            jitter as f32,
        ]
    }

    pub fn count(&mut self, flow: &Flow, slots: Slots) {
        let rhythm = &mut self.rhythms[slots.rhythm];
        if rhythm.flows > 0 {
            let before = &mut self.flows[rhythm.latest - self.left[HOUR]];
            before.gap = (flow.moment - before.moment) as u32;
            rhythm.gaps += i64::from(before.gap);
            rhythm.squared_gaps += u64::from(before.gap).pow(2);
        }
        (rhythm.flows, rhythm.latest) = (rhythm.flows + 1, self.left[HOUR] + self.flows.len());
        let counted = Counted { moment: flow.moment, slots, failed: flow.failed, gap: 0 };
        self.tally(&counted, MINUTE, 1);
        self.tally(&counted, HOUR, 1);
        self.flows.push_back(counted);
    }

    pub fn release(&mut self, slots: Slots) {
        self.sources.release(slots.source);
        self.destinations.release(slots.destination);
        self.pairs.release(slots.pair);
        self.source_ports.release(slots.source_port);
        self.rhythms.release(slots.rhythm);
    }

    fn tally(&mut self, &Counted { slots, failed, .. }: &Counted, span: usize, change: i32) {
        // How the number of distinct values changes.
        let distinct = |flows: &mut i32| {
            *flows += change;
            i32::from(*flows > 0) - i32::from(*flows > change)
        };
        let peers = distinct(&mut self.pairs[slots.pair][span]);
        self.sources[slots.source].ports[span] += distinct(&mut self.source_ports[slots.source_port][span]);
        for host in [&mut self.sources[slots.source], &mut self.destinations[slots.destination]] {
            host.flows[span] += change;
            host.peers[span] += peers;
            host.failed[span] += change * i32::from(failed);
        }
    }

    fn forget(&mut self, oldest: Counted) {
        let rhythm = &mut self.rhythms[oldest.slots.rhythm];
        rhythm.flows -= 1;
        rhythm.gaps -= i64::from(oldest.gap);
        rhythm.squared_gaps -= u64::from(oldest.gap).pow(2);
        self.release(oldest.slots);
        self.flows.pop_front();
    }
}

/// A tally for each key that some flow holds. A flow looks its keys up once, and then keeps their slots.
#[derive(Default)]
struct Tallies<T> {
    slot_of: HashMap<u64, u32>,
    /// The key, its holders and its tally.
    slots: Vec<(u64, u32, T)>,
    free: Vec<u32>,
}

impl<T: Default> Tallies<T> {
    fn hold(&mut self, key: u64) -> u32 {
        let slot = *self.slot_of.entry(key).or_insert_with(|| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.slots.push(Default::default());
                self.slots.len() as u32 - 1
            });
            self.slots[slot as usize] = (key, 0, T::default());
            slot
        });
        self.slots[slot as usize].1 += 1;
        slot
    }

    fn release(&mut self, slot: u32) {
        let (key, holders, _) = &mut self.slots[slot as usize];
        *holders -= 1;
        if *holders == 0 {
            self.slot_of.remove(key);
            self.free.push(slot);
        }
    }
}

impl<T> Index<u32> for Tallies<T> {
    type Output = T;

    fn index(&self, slot: u32) -> &T {
        &self.slots[slot as usize].2
    }
}

impl<T> IndexMut<u32> for Tallies<T> {
    fn index_mut(&mut self, slot: u32) -> &mut T {
        &mut self.slots[slot as usize].2
    }
}
