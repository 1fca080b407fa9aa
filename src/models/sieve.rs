//! `sieve`: boosted trees for the attacks that it has seen, and prototypes of benign traffic for those that it has not.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Device;

use super::decision::{FALSE_ALARMS, NovelAs, Policy};
use super::novelty::{self, PROTOTYPES, Prototypes};
use super::trees::Trees;
use super::trees::growing::{Growth, feature_share};
use super::{Model, Shape, Task, Trained, Weights};
use crate::error::Result;
use crate::features::encoder::Encoding;
use crate::features::matrix::Matrix;

/// Class-weighted boosted trees with host context, and a novelty score for what they call benign.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The share of benign flows that may be flagged, unless the stage sets a budget.
    #[schemars(range(min = 0.000001, max = 0.5))]
    false_alarms: f64,
    /// The part of the budget that goes to novel flows. At 0, no flow is novel.
    #[schemars(range(min = 0, max = 0.95))]
    novelty_share: f64,
    /// What a novel flow is predicted to be.
    novel_as: NovelAs,
    /// The most prototypes of benign traffic.
    #[schemars(range(min = 1, max = 16_384))]
    prototypes: usize,
    /// Each class is weighed by N / (K · its rows), to this power.
    #[schemars(range(min = 0, max = 1))]
    class_weights: f64,
    /// Weigh a distinct training row by the number of its copies.
    weigh_copies: bool,
    /// The most rounds of boosting.
    #[schemars(range(min = 1, max = 100_000))]
    rounds: usize,
    /// The rounds without a better validation loss that end it.
    #[schemars(range(min = 1))]
    patience: usize,
    /// The share of the features that each split chooses from, but at least 8 of them.
    #[schemars(range(min = 0.01, max = 1))]
    feature_share: f64,
    /// The share of each round's correction that is applied.
    #[schemars(range(min = 0.0001, max = 1))]
    learning_rate: f64,
    /// The most thresholds that are tried in a feature.
    #[schemars(range(min = 2, max = 65_536))]
    bins: usize,
    /// The depth of a tree.
    #[schemars(range(min = 1, max = 30))]
    depth: usize,
    /// The least weight of a leaf: XGBoost's `min_child_weight`.
    #[schemars(range(min = 0.001))]
    leaf_weight: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            false_alarms: FALSE_ALARMS,
            novelty_share: 0.5,
            novel_as: NovelAs::Anomaly,
            prototypes: PROTOTYPES,
            class_weights: 0.5,
            weigh_copies: true,
            rounds: 100,
            patience: 10,
            feature_share: 0.3,
            learning_rate: 0.25,
            bins: 1024,
            depth: 8,
            leaf_weight: 1.0,
        }
    }
}

impl super::Config for Config {
    fn encoding(&self) -> Encoding {
        Encoding::Trees
    }

    fn policy(&self) -> Policy {
        Policy {
            context: true,
            false_alarms: Some(self.false_alarms),
            novelty_share: self.novelty_share,
            novel_as: self.novel_as,
            ..Policy::default()
        }
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        let parameters = vec![
            ("eta", self.learning_rate),
            ("colsample_bynode", feature_share(self.feature_share, task)),
            ("min_child_weight", self.leaf_weight),
        ];
        let growth = Growth {
            depth: self.depth,
            bins: self.bins,
            class_weights: self.class_weights,
            weigh_copies: self.weigh_copies,
            parameters,
        };
        let mut trained = growth.boost(task, self.rounds, self.patience)?;
        trained.weights.extend(novelty::store(novelty::fit(task, self.prototypes)?));
        Ok(trained)
    }

    fn load(&self, weights: &Weights, _: Shape, _: Device) -> Result<Box<dyn Model>> {
        Ok(Box::new(Sieve { trees: Trees::load(weights)?, prototypes: novelty::load(weights)? }))
    }
}

struct Sieve {
    trees: Trees,
    prototypes: Prototypes,
}

impl Model for Sieve {
    fn score(&self, rows: &Matrix) -> Result<Matrix> {
        self.trees.score(rows)
    }

    fn shapley(&self, row: &[f32], class: usize) -> Option<(f64, Vec<f64>)> {
        self.trees.shapley(row, class)
    }

    fn prototypes(&self) -> Option<&Prototypes> {
        Some(&self.prototypes)
    }
}
