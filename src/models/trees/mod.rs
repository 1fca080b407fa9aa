//! The baselines `xgboost` and `random_forest`. XGBoost grows both, on the CPU.

mod xgboost;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::Device;

use self::xgboost::{Binned, Booster};
use super::{Config, Epoch, Model, Shape, Task, Trained, Weight, Weights};
use crate::error::{Error, Result};
use crate::features::dataset::Dataset;
use crate::features::encoder::Encoding;
use crate::features::matrix::Matrix;
use crate::{progress, resources};

const BOOSTER: &str = "booster";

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

/// A random forest: deep trees on samples of the rows, with √m features tried at each split.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Forest {
    /// The number of trees.
    #[schemars(range(min = 1, max = 10_000))]
    trees: usize,
    /// The depth of a tree.
    #[schemars(range(min = 1, max = 30))]
    depth: usize,
    /// Weigh each class by N / (K · its rows).
    class_weights: bool,
}

impl Default for Forest {
    fn default() -> Self {
        Self { trees: 100, depth: 20, class_weights: false }
    }
}

impl Config for Boosting {
    fn encoding(&self) -> Encoding {
        Encoding::Trees
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        let classes = |labels: &[u32]| labels.iter().map(|&label| label as f32).collect();
        let rows = bin(task.rows, None, self.class_weights, classes)?;
        let validation =
            (task.validation.shards() > 0).then(|| bin(task.validation, Some(&rows), false, classes)).transpose()?;
        let own = [
            ("objective", "multi:softprob".to_owned()),
            ("num_class", task.shape.classes.to_string()),
            ("eta", self.learning_rate.to_string()),
        ];
        let matrices: Vec<&Binned> = [&rows].into_iter().chain(&validation).collect();
        let mut booster = Booster::new(&matrices, &[&common(task, self.depth)[..], &own].concat())?;
        let (bar, mut curve, mut best) =
            (progress::steps("boosting", self.rounds as u64), Vec::new(), (0, f64::INFINITY));
        for round in 0..self.rounds {
            booster.boost(round, &rows)?;
            let loss = validation.as_ref().map(|validation| booster.loss(round, validation)).transpose()?;
            curve.push(Epoch { training: None, validation: loss });
            bar.inc(1);
            if loss.is_none_or(|loss| loss < best.1) {
                best = (round, loss.unwrap_or(f64::INFINITY));
            } else if round - best.0 >= self.patience {
                break;
            }
        }
        Ok(Trained { weights: [(BOOSTER.to_owned(), Weight::Bytes(booster.save(best.0 + 1)?))].into(), curve })
    }

    fn load(&self, weights: &Weights, shape: Shape, _: Device) -> Result<Box<dyn Model>> {
        Trees::load(weights, shape, |margin| margin)
    }
}

impl Config for Forest {
    fn encoding(&self) -> Encoding {
        Encoding::Trees
    }

    /// Squared error on one-hot labels is the Gini criterion, and makes a leaf its classes' shares.
    fn train(&self, task: &Task) -> Result<Trained> {
        let Shape { width, classes } = task.shape;
        let one_hot = |labels: &[u32]| {
            labels.iter().flat_map(|&label| (0..classes as u32).map(move |class| f32::from(class == label))).collect()
        };
        let rows = bin(task.rows, None, self.class_weights, one_hot)?;
        let own = [
            ("objective", "reg:squarederror".to_owned()),
            ("multi_strategy", "multi_output_tree".to_owned()),
            ("num_parallel_tree", self.trees.to_string()),
            ("eta", "1".to_owned()),
            ("base_score", "0".to_owned()),
            ("lambda", "1e-5".to_owned()),
            ("gamma", "1e-3".to_owned()),
            ("min_child_weight", "1e-3".to_owned()),
            // The share of the rows that a bootstrap sample holds.
            ("subsample", "0.632".to_owned()),
            ("colsample_bynode", (((width as f64).sqrt().ceil() + 0.5) / width as f64).min(1.0).to_string()),
        ];
        let mut booster = Booster::new(&[&rows], &[&common(task, self.depth)[..], &own].concat())?;
        booster.boost(0, &rows)?;
        Ok(Trained { weights: [(BOOSTER.to_owned(), Weight::Bytes(booster.save(1)?))].into(), curve: Vec::new() })
    }

    fn load(&self, weights: &Weights, shape: Shape, _: Device) -> Result<Box<dyn Model>> {
        // No vote at all is still no certainty.
        Trees::load(weights, shape, |share| (share.max(0.0) + 1e-4).ln())
    }
}

fn common(task: &Task, depth: usize) -> [(&'static str, String); 4] {
    [
        ("tree_method", "hist".to_owned()),
        ("max_depth", depth.to_string()),
        ("seed", (task.seed as i64).to_string()),
        ("nthread", resources::get().threads.to_string()),
    ]
}

fn bin(
    rows: &Dataset,
    like: Option<&Binned>,
    class_weights: bool,
    targets: impl Fn(&[u32]) -> Vec<f32>,
) -> Result<Binned> {
    xgboost::use_threads(resources::get().threads)?;
    let (matrix, labels) = rows.shard(0)?;
    let (binned, targets) = (Binned::new(&matrix, like, resources::get().threads)?, targets(labels));
    binned.set(c"label", &targets, targets.len() / labels.len())?;
    // Where equal features have different labels, only their counts say which is the likelier.
    let mut weights: Vec<f32> = rows.copies[..labels.len()].iter().map(|&copies| copies as f32).collect();
    if class_weights {
        let mut totals = vec![0.0; labels.iter().max().map_or(0, |&last| last as usize + 1)];
        labels.iter().zip(&weights).for_each(|(&label, &weight)| totals[label as usize] += f64::from(weight));
        let mean = totals.iter().sum::<f64>() / totals.len() as f64;
        labels.iter().zip(&mut weights).for_each(|(&label, weight)| *weight *= (mean / totals[label as usize]) as f32);
    }
    binned.set(c"weight", &weights, 1)?;
    Ok(binned)
}

struct Trees {
    booster: Booster,
    shape: Shape,
    logit: fn(f32) -> f32,
}

impl Trees {
    fn load(weights: &Weights, shape: Shape, logit: fn(f32) -> f32) -> Result<Box<dyn Model>> {
        let Some(Weight::Bytes(bytes)) = weights.get(BOOSTER) else {
            return Err(Error::Data("the model has no trees".to_owned()));
        };
        Ok(Box::new(Self { booster: Booster::load(bytes)?, shape, logit }))
    }
}

impl Model for Trees {
    fn score(&self, rows: &Matrix, _: &mut Vec<u8>) -> Result<Matrix> {
        rows.map_rows(self.shape.classes, 4096, |(): &mut (), rows, logits| {
            self.booster.margins(rows, self.shape.width, logits)?;
            logits.iter_mut().for_each(|margin| *margin = (self.logit)(*margin));
            Ok(())
        })
    }
}
