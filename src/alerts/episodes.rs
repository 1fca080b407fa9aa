//! Flagged flows to episodes: one host, one class, and no long pause.

use rayon::prelude::*;

/// Texts are numbered from 1, and 0 is NULL.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub sensor: u32,
    pub class: u32,
    /// The source and the destination.
    pub hosts: [u32; 2],
    /// The one of those that the alert is about.
    pub side: u8,
    pub port: Option<u16>,
    pub file: u32,
    /// Its start and end in microseconds, or 0 without a time.
    pub times: [i64; 2],
    pub is_timed: bool,
    pub attack_score: f32,
    /// In the scored table.
    pub position: u64,
}

/// Fewer sources than this are each an attacker of their own.
const MANY_SOURCES: usize = 10;

pub fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<T> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

impl Flow {
    pub fn host(&self) -> u32 {
        self.hosts[usize::from(self.side)]
    }

    pub fn peer(&self) -> u32 {
        self.hosts[1 - usize::from(self.side)]
    }

    fn subject(&self) -> (u32, u32, u8, u32, bool) {
        (self.sensor, self.class, self.side, self.host(), self.is_timed)
    }
}

/// Sorts the flows, and cuts them where the subject changes or nothing has been open for `gap` microseconds.
fn cut(flows: &mut [Flow], gap: i64) -> impl Iterator<Item = &mut [Flow]> {
    flows.par_sort_unstable_by_key(|flow| (flow.subject(), flow.times, flow.position));
    let mut open_until = i64::MIN;
    flows.chunk_by_mut(move |last, next| {
        open_until = open_until.max(last.times[1]);
        let continues = last.subject() == next.subject() && next.times[0] <= open_until.saturating_add(gap);
        open_until = if continues { open_until } else { i64::MIN };
        continues
    })
}

/// An episode is its source's, unless the destination has many sources, and more than that source has
/// destinations. So a flood from a million forged addresses is one alert, about its victim.
pub fn episodes(flows: &mut [Flow], gap: i64) -> Vec<&[Flow]> {
    let peers = |episode: &[Flow]| distinct(episode.iter().map(Flow::peer)).len();
    let mut reach = Vec::with_capacity(flows.len());
    for episode in cut(flows, gap) {
        let destinations = peers(episode);
        reach.extend(episode.iter().map(|flow| (flow.position, destinations)));
    }
    reach.par_sort_unstable();
    let reach_of = |flow: &Flow| reach[reach.partition_point(|known| known.0 < flow.position)].1;
    flows.iter_mut().for_each(|flow| flow.side = 1);
    for episode in cut(flows, gap) {
        let sources = peers(episode);
        episode.iter_mut().for_each(|flow| flow.side = u8::from(sources >= MANY_SOURCES && sources > reach_of(flow)));
    }
    cut(flows, gap).map(|episode| &*episode).collect()
}
