//! Trees, and the baselines `xgboost`, `catboost` and `random_forest`.

pub mod catboost;
mod evaluator;
mod forest;
pub mod growing;
mod shapley;
mod xgboost;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Device;

use self::evaluator::Evaluator;
use self::forest::Forest;
use self::growing::{BINS, Growth};
use super::{Config, Model, Shape, Task, Trained, Weight, Weights};
use crate::error::{Error, Result};
use crate::features::encoder::Encoding;
use crate::features::matrix::Matrix;

const BOOSTER: &str = "booster";
const FOREST: &str = "forest";

/// Gradient-boosted trees.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Boosting {
    /// The most rounds; each adds a tree for every class.
    #[schemars(range(min = 1, max = 100_000))]
    rounds: usize,
    /// The depth of a tree.
    #[schemars(range(min = 1, max = 30))]
    depth: usize,
    /// The share of each round's correction that is applied.
    #[schemars(range(min = 0.0001, max = 1))]
    learning_rate: f64,
    /// The rounds without a better validation loss after which to stop.
    #[schemars(range(min = 1))]
    patience: usize,
    /// Weigh each class by N / (K · its rows).
    class_weights: bool,
}

impl Default for Boosting {
    fn default() -> Self {
        Self { rounds: 100, depth: 6, learning_rate: 0.3, patience: 10, class_weights: false }
    }
}

/// CatBoost's boosted oblivious trees.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Oblivious {
    /// The most rounds; each adds one tree for all classes.
    #[schemars(range(min = 1, max = 100_000))]
    rounds: usize,
    /// The depth of a tree.
    #[schemars(range(min = 1, max = 12))]
    depth: usize,
    /// The share of each round's correction that is applied.
    #[schemars(range(min = 0.0001, max = 1))]
    learning_rate: f64,
    /// The bins of a feature. Training slows with more.
    #[schemars(range(min = 2, max = 65_536))]
    bins: usize,
    /// The rounds without a better validation loss after which to stop.
    #[schemars(range(min = 1))]
    patience: usize,
    /// Weigh each class by N / (K · its rows).
    class_weights: bool,
}

impl Default for Oblivious {
    fn default() -> Self {
        Self { rounds: 500, depth: 6, learning_rate: 0.2, bins: 128, patience: 20, class_weights: false }
    }
}

/// A random forest: deep trees on samples of the rows, with √m features tried at each split.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RandomForest {
    /// The number of trees.
    #[schemars(range(min = 1, max = 10_000))]
    trees: usize,
    /// The depth of a tree.
    #[schemars(range(min = 1, max = 30))]
    depth: usize,
    /// Weigh each class by N / (K · its rows).
    class_weights: bool,
}

impl Default for RandomForest {
    fn default() -> Self {
        Self { trees: 100, depth: 20, class_weights: false }
    }
}

impl Config for Boosting {
    fn encoding(&self) -> Encoding {
        Encoding::Trees
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        let parameters = vec![("eta", self.learning_rate)];
        let growth = Growth {
            depth: self.depth,
            bins: BINS,
            class_weights: self.class_weights.into(),
            weigh_copies: true,
            parameters,
        };
        growth.boost(task, self.rounds, self.patience)
    }

    fn load(&self, weights: &Weights, _: Shape, _: Device) -> Result<Box<dyn Model>> {
        Ok(Box::new(Trees::load(weights)?))
    }
}

impl Config for Oblivious {
    fn encoding(&self) -> Encoding {
        Encoding::Trees
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        let (&Self { depth, bins, .. }, parameters) = (self, vec![("learning_rate", self.learning_rate)]);
        let growth = Growth { depth, bins, class_weights: self.class_weights.into(), weigh_copies: true, parameters };
        growth.catboost(task, self.rounds, self.patience)
    }

    fn load(&self, weights: &Weights, _: Shape, _: Device) -> Result<Box<dyn Model>> {
        Ok(Box::new(Trees::load(weights)?))
    }
}

impl Config for RandomForest {
    fn encoding(&self) -> Encoding {
        Encoding::Trees
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        let width = task.shape.width as f64;
        let parameters = vec![
            ("num_parallel_tree", self.trees as f64),
            ("eta", 1.0),
            ("base_score", 0.0),
            ("lambda", 1e-5),
            ("gamma", 1e-3),
            ("min_child_weight", 1e-3),
            // The share of the rows that a bootstrap sample holds.
            ("subsample", 0.632),
            ("colsample_bynode", ((width.sqrt().ceil() + 0.5) / width).min(1.0)),
        ];
        Growth {
            depth: self.depth,
            bins: BINS,
            class_weights: self.class_weights.into(),
            weigh_copies: true,
            parameters,
        }
        .bag(task)
    }

    fn load(&self, weights: &Weights, _: Shape, _: Device) -> Result<Box<dyn Model>> {
        Ok(Box::new(Trees { are_votes: true, ..Trees::load(weights)? }))
    }
}

fn stored(parts: [(&str, Vec<u8>); 2]) -> Weights {
    parts.map(|(name, bytes)| (name.to_owned(), Weight::Bytes(bytes))).into()
}

pub struct Trees {
    forest: Forest,
    depth: usize,
    evaluator: Evaluator,
    /// Its outputs are shares of a vote, and not logits.
    are_votes: bool,
}

impl Trees {
    pub fn load(weights: &Weights) -> Result<Self> {
        Self::load_as(weights, "")
    }

    /// Those whose names have this prefix.
    pub fn load_as(weights: &Weights, prefix: &str) -> Result<Self> {
        let forest: Option<Forest> = match weights.get(&format!("{prefix}{FOREST}")) {
            Some(Weight::Bytes(bytes)) => postcard::from_bytes(bytes).ok(),
            _ => None,
        };
        let forest = forest.ok_or_else(|| Error::Data("the model has no trees".to_owned()))?;
        Ok(Self { evaluator: Evaluator::new(&forest), depth: forest.depth(), forest, are_votes: false })
    }
}

impl Model for Trees {
    fn score(&self, rows: &Matrix) -> Result<Matrix> {
        Ok(self.evaluator.score(rows))
    }

    fn logits(&self, mut outputs: Matrix) -> Matrix {
        if self.are_votes {
            // No vote at all is still no certainty.
            outputs.values.iter_mut().for_each(|share| *share = (share.max(0.0) + 1e-4).ln());
        }
        outputs
    }

    fn shapley(&self, row: &[f32], class: usize) -> Option<(f64, Vec<f64>)> {
        Some(self.forest.shapley(row, class, self.depth))
    }
}

#[cfg(test)]
mod tests;
