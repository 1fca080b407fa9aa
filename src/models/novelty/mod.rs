//! `novelty`: a flow's distance from the nearest prototype of benign traffic.

mod doubt;
mod kmeans;
mod prototypes;
mod space;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Device;

pub use self::doubt::Dropped;
use self::doubt::doubtful;
pub use self::prototypes::Prototypes;
use self::space::{Points, Space};
use super::decision::{FALSE_ALARMS, Policy};
use super::{Model, Shape, Task, Trained, Weight, Weights, matrix};
use crate::error::Result;
use crate::features::encoder::Encoding;
use crate::features::matrix::Matrix;

pub const NAME: &str = "novelty";
pub const PROTOTYPES: usize = 512;
const CENTRES: &str = "prototypes";
const SPACE: &str = "space";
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

impl super::Config for Config {
    fn encoding(&self) -> Encoding {
        Encoding::Distances
    }

    fn policy(&self) -> Policy {
        Policy { context: true, false_alarms: Some(self.false_alarms), novelty_share: 1.0, ..Policy::default() }
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        let (fitted, centres) = fit(task, self.prototypes)?;
        let space = Space::new(&fitted);
        let mut trained = Trained::default();
        let mut is_dropped = vec![false; centres.rows()];
        if task.is_unlabelled {
            let all = Prototypes::new(&space, &centres.values);
            let owners = |points: Points| all.nearest(&points).into_iter().map(|(owner, _)| owner);
            let rows = owners(space.points(task.rows.matrix()?.0.iter()));
            for (prototype, dropped) in
                doubtful(rows.collect(), is_dropped.len(), &task.rows.origins, self.most_dropped)
            {
                is_dropped[prototype] = true;
                trained.dropped.push(dropped);
            }
            let validation = owners(space.points(task.validation.matrix()?.0.iter()));
            trained.suspects =
                validation.enumerate().filter(|&(_, owner)| is_dropped[owner]).map(|(row, _)| row).collect();
        }
        trained
            .weights
            .extend(store((fitted, centres.take((0..centres.rows()).filter(|&centre| !is_dropped[centre])))));
        Ok(trained)
    }

    fn load(&self, weights: &Weights, _: Shape, _: Device) -> Result<Box<dyn Model>> {
        Ok(Box::new(load(weights)?))
    }
}

/// The space of the benign training rows, and their prototypes.
pub(super) fn fit(task: &Task, most: usize) -> Result<(Matrix, Matrix)> {
    let (rows, labels) = task.rows.matrix()?;
    let benign = rows.take((0..labels.len()).filter(|&row| labels[row] as usize == task.benign).take(SAMPLE));
    let fitted = Space::fit(&rows, &benign, task.categories);
    let (space, count) = (Space::new(&fitted), most.min(benign.rows().div_ceil(LEAST_MEAN_ROWS)));
    Ok((
        fitted,
        Matrix { values: kmeans::centres(&space, &space.points(benign.iter()), count, task.seed), width: space.axes },
    ))
}

pub(super) fn store((space, centres): (Matrix, Matrix)) -> [(String, Weight); 2] {
    [(SPACE.to_owned(), space.into()), (CENTRES.to_owned(), centres.into())]
}

pub(super) fn load(weights: &Weights) -> Result<Prototypes> {
    Ok(Prototypes::new(&Space::new(&matrix(weights, SPACE)?), &matrix(weights, CENTRES)?.values))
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
