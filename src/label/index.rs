//! Finds a flow's rules without looking at the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use datafusion::common::HashMap;
use flowsieve_udfs::kernels::network::Tuple;
use ipnet::IpNet;

use super::flows::Flow;
use super::rules::{Rule, Target};

/// Numbered stretches of time. Those of about one length are kept together, so that a long one
/// does not slow the search among many short ones.
#[derive(Default)]
pub struct Intervals(BTreeSet<(u32, i64, i64, usize)>);

impl Intervals {
    pub fn add(&mut self, times: &RangeInclusive<i64>, number: usize) {
        let length_bits = 64 - times.end().abs_diff(*times.start()).leading_zeros();
        self.0.insert((length_bits.min(62), *times.start(), *times.end(), number));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn overlapping(&self, times: &RangeInclusive<i64>) -> impl Iterator<Item = usize> {
        let (from, to) = (*times.start(), *times.end());
        let longer = |bits: &u32| self.0.range((bits + 1, i64::MIN, 0, 0)..).next().map(|interval| interval.0);
        let lengths = std::iter::successors(self.0.first().map(|interval| interval.0), longer);
        let near = lengths.flat_map(move |bits| {
            self.0.range((bits, from.saturating_sub(1 << bits), i64::MIN, 0)..=(bits, to, i64::MAX, usize::MAX))
        });
        near.filter(move |interval| interval.2 >= from).map(|interval| interval.3)
    }
}

#[derive(Default)]
pub struct Index {
    /// By the length of their prefixes.
    networks: BTreeMap<u8, HashMap<IpNet, Intervals>>,
    tuples: HashMap<Tuple, Intervals>,
}

impl Index {
    pub fn new<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Self {
        let mut index = Self::default();
        for (number, rule) in rules.into_iter().enumerate() {
            let intervals = match &rule.target {
                Target::Incident(incident) => index
                    .networks
                    .entry(incident.network.prefix_len())
                    .or_default()
                    .entry(incident.network)
                    .or_default(),
                Target::Alert { tuple, .. } => index.tuples.entry(*tuple).or_default(),
            };
            intervals.add(&rule.times, number);
        }
        index
    }

    /// Sets `found` to the numbers, in order, of the rules that have the flow's address or tuple and overlap `times`.
    pub fn find(&self, flow: &Flow, times: &RangeInclusive<i64>, found: &mut Vec<usize>) {
        found.clear();
        for (&bits, networks) in &self.networks {
            let own = flow.tuple.addresses.iter().filter_map(|address| IpNet::new(address.ip(), bits).ok());
            found.extend(
                own.filter_map(|own| networks.get(&own.trunc())).flat_map(|intervals| intervals.overlapping(times)),
            );
        }
        found.extend(self.tuples.get(&flow.tuple).into_iter().flat_map(|intervals| intervals.overlapping(times)));
        found.sort_unstable();
        found.dedup();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_search_finds_what_a_scan_does(all in prop::collection::vec((-99..99_i64, 0..70_i64), 0..40), from in -99..170_i64, length in 0..9_i64) {
            let mut intervals = Intervals::default();
            all.iter().enumerate().for_each(|(number, (start, length))| intervals.add(&(*start..=start + length), number));
            let scanned = (0..all.len()).filter(|&i| all[i].0 <= from + length && all[i].0 + all[i].1 >= from);
            prop_assert_eq!(intervals.overlapping(&(from..=from + length)).collect::<BTreeSet<_>>(), scanned.collect());
        }
    }
}
