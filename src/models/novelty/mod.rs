//! `novelty`: a flow's distance from the nearest prototype of benign traffic.

mod kmeans;
mod prototypes;
mod space;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Device;

pub use self::prototypes::Prototypes;
use self::prototypes::Stored;
use self::space::{Points, Space};
use super::decision::{FALSE_ALARMS, Policy};
use super::{Model, Shape, Task, Trained, Weight, Weights, decode};
use crate::error::Result;
use crate::features::dataset::Hosts;
use crate::features::encoder::Encoding;
use crate::features::matrix::Matrix;

pub const NAME: &str = "novelty";
pub const PROTOTYPES: usize = 512;
const WEIGHT: &str = "prototypes";
/// The rows that place the prototypes.
const SAMPLE: usize = 50_000;
/// A prototype should rest on at least this many rows, on average.
const LEAST_MEAN_ROWS: usize = 8;

/// The distance from benign traffic alone. It needs no attack labels, and no labels at all.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The most prototypes.
    #[schemars(range(min = 1, max = 16_384))]
    prototypes: usize,
    /// The share of benign flows that may be flagged, unless the stage sets a budget.
    #[schemars(range(min = 0.000001, max = 0.5))]
    false_alarms: f64,
    /// Without labels: the greatest share of the flows whose prototypes may be dropped as likely attacks.
    #[schemars(range(min = 0, max = 0.99))]
    most_dropped: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self { prototypes: PROTOTYPES, false_alarms: FALSE_ALARMS, most_dropped: 0.02 }
    }
}

/// A prototype that may be one of attacks.
#[derive(Debug)]
pub struct Dropped {
    pub flows: usize,
    /// The host that it rests on, if that is why.
    pub host: Option<String>,
}

impl super::Config for Config {
    fn encoding(&self) -> Encoding {
        Encoding::Distances
    }

    fn policy(&self) -> Policy {
        Policy { context: true, false_alarms: Some(self.false_alarms), novelty_share: 1.0, ..Policy::default() }
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        let Stored { space, centres } = fit(task, self.prototypes)?;
        let mut trained = Trained::default();
        let mut is_dropped = vec![false; centres.len() / space.axes];
        if task.is_unlabelled {
            let all = Prototypes::new(Stored { space: space.clone(), centres: centres.clone() });
            let owners = |points: Points| all.nearest(&points).into_iter().map(|(owner, _)| owner);
            let rows = owners(space.points(task.rows.shard(0)?.0.iter()));
            for (prototype, dropped) in self.doubtful(rows.collect(), is_dropped.len(), task.rows.hosts.as_ref()) {
                is_dropped[prototype] = true;
                trained.dropped.push(dropped);
            }
            let validation = owners(space.points(task.validation.shard(0)?.0.iter()));
            trained.suspects =
                validation.enumerate().filter(|&(_, owner)| is_dropped[owner]).map(|(row, _)| row).collect();
        }
        let kept = centres.chunks(space.axes).zip(is_dropped).filter(|(_, is_dropped)| !is_dropped);
        let centres = kept.flat_map(|(centre, _)| centre.iter().copied()).collect();
        trained.weights.extend([store(&Stored { space, centres })]);
        Ok(trained)
    }

    fn load(&self, weights: &Weights, _: Shape, _: Device) -> Result<Box<dyn Model>> {
        Ok(Box::new(load(weights)?))
    }
}

impl Config {
    /// The prototypes that rest on few flows or on one host, the smallest first. `owners` has each row's prototype.
    fn doubtful(&self, owners: Vec<usize>, prototypes: usize, hosts: Option<&Hosts>) -> Vec<(usize, Dropped)> {
        /// Of the mean prototype's flows.
        const FEW: f64 = 0.1;
        /// Of a prototype's flows.
        const NEARLY_ALL: f64 = 0.9;
        let mut members = vec![(0, BTreeMap::<u32, usize>::new()); prototypes];
        for (row, &owner) in owners.iter().enumerate() {
            members[owner].0 += 1;
            if let Some(host) = hosts.and_then(|hosts| hosts.of_row[row]) {
                *members[owner].1.entry(host).or_default() += 1;
            }
        }
        let doubt = |(prototype, (flows, by_host)): (usize, (usize, BTreeMap<u32, usize>))| {
            let host = by_host.into_iter().find(|&(_, own)| own as f64 >= NEARLY_ALL * flows as f64);
            let host = host.zip(hosts).map(|((host, _), hosts)| hosts.names[host as usize].clone());
            let is_small = (flows as f64) < FEW * owners.len() as f64 / prototypes as f64;
            (is_small || host.is_some()).then_some((prototype, Dropped { flows, host }))
        };
        let mut doubtful: Vec<_> = members.into_iter().enumerate().filter_map(doubt).collect();
        doubtful.sort_by_key(|(_, dropped)| dropped.flows);
        let mut total = 0;
        doubtful.retain(|(_, dropped)| {
            total += dropped.flows;
            total as f64 <= self.most_dropped * owners.len() as f64
        });
        doubtful
    }
}

/// Prototypes of the benign training rows.
pub(super) fn fit(task: &Task, most: usize) -> Result<Stored> {
    let (rows, labels) = task.rows.shard(0)?;
    let benign = rows.take((0..labels.len()).filter(|&row| labels[row] as usize == task.benign).take(SAMPLE));
    let space = Space::fit(&rows, &benign, task.categories);
    let count = most.min(benign.rows().div_ceil(LEAST_MEAN_ROWS));
    Ok(Stored { centres: kmeans::centres(&space, &space.points(benign.iter()), count, task.seed), space })
}

pub(super) fn store(prototypes: &Stored) -> (String, Weight) {
    (WEIGHT.to_owned(), Weight::of(prototypes))
}

pub(super) fn load(weights: &Weights) -> Result<Prototypes> {
    decode(weights, WEIGHT).map(Prototypes::new)
}

/// Its only class is `benign`.
impl Model for Prototypes {
    fn score(&self, rows: &Matrix) -> Result<Matrix> {
        Ok(Matrix { values: vec![0.0; rows.rows()], width: 1 })
    }

    fn prototypes(&self) -> Option<&Prototypes> {
        Some(self)
    }
}
