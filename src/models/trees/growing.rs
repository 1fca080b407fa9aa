//! XGBoost grows the trees, on the CPU.

use super::forest::Forest;
use super::xgboost::{self, Binned, Booster};
use super::{BOOSTER, FOREST, stored};
use crate::error::Result;
use crate::features::dataset::Dataset;
use crate::models::loss::class_weights;
use crate::models::{Epoch, Shape, Task, Trained};
use crate::{progress, resources};

/// XGBoost's own number of bins.
pub const BINS: usize = 256;

pub struct Growth {
    pub depth: usize,
    pub bins: usize,
    /// Each class is weighed by N / (K · its rows), to this power.
    pub class_weights: f64,
    /// A distinct row is weighed by its copies.
    pub weigh_copies: bool,
    /// The library's further parameters.
    pub parameters: Vec<(&'static str, f64)>,
}

impl Growth {
    /// Adds a tree for every class in each round, and keeps the rounds up to the best validation loss.
    pub fn boost(&self, task: &Task, rounds: usize, patience: usize) -> Result<Trained> {
        let classes = |labels: &[u32]| labels.iter().map(|&label| label as f32).collect();
        let rows = self.bin(task.rows, None, classes)?;
        let validation = (!task.validation.labels.is_empty())
            .then(|| self.bin(task.validation, Some(&rows), classes))
            .transpose()?;
        let own = [("objective", "multi:softprob".to_owned()), ("num_class", task.shape.classes.to_string())];
        let mut booster = self.booster(task, &[&rows].into_iter().chain(&validation).collect::<Vec<_>>(), &own)?;
        let (bar, mut curve, mut best) = (progress::steps("boosting", rounds as u64), Vec::new(), (0, f64::INFINITY));
        for round in 0..rounds {
            booster.boost(round, &rows)?;
            let loss = validation.as_ref().map(|validation| booster.loss(round, validation)).transpose()?;
            curve.push(Epoch { training: None, validation: loss });
            bar.inc(1);
            if loss.is_none_or(|loss| loss < best.1) {
                best = (round, loss.unwrap_or(f64::INFINITY));
            } else if round - best.0 >= patience {
                break;
            }
        }
        Ok(Trained { curve, ..trained(&booster.first(best.0 + 1)?)? })
    }

    /// Trees side by side. Squared error on one-hot labels is the Gini criterion, and makes a leaf its classes' shares.
    pub fn bag(&self, task: &Task) -> Result<Trained> {
        let Shape { classes, .. } = task.shape;
        let one_hot = |labels: &[u32]| {
            labels.iter().flat_map(|&label| (0..classes as u32).map(move |class| f32::from(class == label))).collect()
        };
        let rows = self.bin(task.rows, None, one_hot)?;
        let own = [("objective", "reg:squarederror".to_owned()), ("multi_strategy", "multi_output_tree".to_owned())];
        let mut booster = self.booster(task, &[&rows], &own)?;
        booster.boost(0, &rows)?;
        trained(&booster)
    }

    fn booster(&self, task: &Task, matrices: &[&Binned], own: &[(&'static str, String)]) -> Result<Booster> {
        xgboost::use_threads(threads(task.rows))?;
        let mut parameters = vec![
            ("tree_method", "hist".to_owned()),
            ("max_depth", self.depth.to_string()),
            ("max_bin", self.bins.to_string()),
            ("seed", (task.seed as i64).to_string()),
            ("nthread", threads(task.rows).to_string()),
        ];
        parameters.extend(self.parameters.iter().map(|(name, value)| (*name, value.to_string())));
        Booster::new(matrices, &[&parameters, own].concat())
    }

    /// Rows that are binned `like` others are not trained on, and get no class weights.
    fn bin(&self, rows: &Dataset, like: Option<&Binned>, targets: impl Fn(&[u32]) -> Vec<f32>) -> Result<Binned> {
        xgboost::use_threads(threads(rows))?;
        let (matrix, labels) = rows.matrix()?;
        let (binned, targets) = (Binned::new(&matrix, like, self.bins, threads(rows))?, targets(labels));
        binned.set(c"label", &targets, targets.len() / labels.len())?;
        binned.set(c"weight", &self.weights(rows, if like.is_some() { 0.0 } else { self.class_weights }), 1)?;
        Ok(binned)
    }

    /// Each row's, with class weights to this power.
    pub(super) fn weights(&self, rows: &Dataset, power: f64) -> Vec<f32> {
        // Where equal features have different labels, only their counts say which is the likelier.
        let copies = |row: usize| if self.weigh_copies { f64::from(rows.copies[row]) } else { 1.0 };
        let mut totals = vec![0.0; rows.class_sizes().len()];
        rows.fitting().for_each(|row| totals[rows.labels[row] as usize] += copies(row));
        let factors = class_weights(&totals, power);
        rows.fitting().map(|row| (copies(row) * factors[rows.labels[row] as usize]) as f32).collect()
    }
}

/// The share that a split chooses from, raised to 8 features. Of fewer, often none would matter.
pub fn feature_share(share: f64, task: &Task) -> f64 {
    share.max(8.5 / task.shape.width as f64).min(1.0)
}

/// On a small table, threads wait for each other longer than they work, and on a busy machine many times longer.
pub(super) fn threads(rows: &Dataset) -> usize {
    const CELLS_A_THREAD: usize = 200_000;
    (rows.labels.len() * rows.width / CELLS_A_THREAD).clamp(1, resources::get().threads)
}

/// Scoring reads only our form of the trees. XGBoost's is kept for other tools.
fn trained(booster: &Booster) -> Result<Trained> {
    let forest = Forest::from_xgboost(&booster.save(cr#"{"format": "json"}"#)?)?;
    let weights = stored([(FOREST, forest.to_bytes()), (BOOSTER, booster.save(cr#"{"format": "ubj"}"#)?)]);
    Ok(Trained { weights, ..Trained::default() })
}
