//! CatBoost and XGBoost on the fused embedding and the flow's features, and what joins them.

use std::ops::Range;

use super::Config;
use super::meta::{self, MetaLearner};
use super::network::Frozen;
use crate::error::Result;
use crate::features::dataset::Dataset;
use crate::features::matrix::Matrix;
use crate::features::windows::Past;
use crate::models::loss::softmax;
use crate::models::trees::Trees;
use crate::models::trees::growing::{Growth, feature_share};
use crate::models::{Model, Shape, Task, Trained, Weights, matrix};

const BOOSTERS: [&str; 3] = ["catboost.", "xgboost.", "plain."];
const SLOTS: &str = "slots";
const META: &str = "meta";
/// Several blocks of the trees and of the network.
const BLOCK: usize = 768;

/// What the boosters read: the features, and then the fused embedding.
struct Inputs {
    network: Option<Frozen>,
    /// Each feature's slots in an encoded row, if they read the features.
    slots: Vec<Range<usize>>,
}

impl Inputs {
    fn of(&self, rows: &Matrix, past: &Past) -> Result<Matrix> {
        let fused = self.network.as_ref().map(|network| network.score_after(rows, past)).transpose()?;
        let mut values = Vec::new();
        for (nth, row) in rows.iter().enumerate() {
            for own in self.slots.iter().map(|slots| &row[slots.clone()]) {
                // Trees do better with a category's number than with its one-hot slots.
                match own {
                    [_, _, _, ..] => values.push(own.iter().position(|&slot| slot > 0.0).unwrap_or(own.len()) as f32),
                    _ => values.extend_from_slice(own),
                }
            }
            values.extend_from_slice(fused.as_ref().map_or(&[], |fused| fused.row(nth)));
        }
        Ok(Matrix { values, width: self.width(fused.map_or(0, |fused| fused.width)) })
    }

    fn width(&self, fused: usize) -> usize {
        fused + self.slots.iter().map(|slots| if slots.len() > 2 { 1 } else { slots.len() }).sum::<usize>()
    }
}

pub struct Stack {
    inputs: Inputs,
    boosters: Vec<Trees>,
    meta: Option<MetaLearner>,
    classes: usize,
}

/// The boosters stop by the task's validation rows, and the meta-learner is fitted to the rows `unseen`.
pub fn train(config: &Config, network: Option<Frozen>, task: &Task, unseen: &Dataset) -> Result<Trained> {
    let reads_features = config.stack_features || network.is_none();
    let inputs = Inputs { network, slots: if reads_features { task.slots.to_vec() } else { Vec::new() } };
    let width = inputs.width(inputs.network.as_ref().map_or(0, |_| config.fused_width));
    let embed = |rows: &Dataset, most: usize| -> Result<Dataset> {
        let sample = rows.sample(most.min(Dataset::rows_that_fit(width)));
        Ok(rows.recast(&sample, rows.map(&sample, width, |rows, past| inputs.of(rows, past))?))
    };
    let rows = embed(task.rows, config.tree_rows)?;
    if rows.labels.len() < task.rows.labels.len() {
        let cause =
            if config.tree_rows < Dataset::rows_that_fit(width) { "as `tree_rows` asks" } else { "to fit in memory" };
        tracing::warn!(
            "the trees learn from a stratified sample of {} of {} rows, {cause}",
            rows.labels.len(),
            task.rows.labels.len()
        );
    }
    let (validation, shape) = (&embed(task.validation, usize::MAX)?, Shape { width, ..task.shape });
    let (task, mut trained) = (Task { rows: &rows, validation, shape, ..*task }, Trained::default());
    let growth = |depth, bins, parameters| Growth {
        depth,
        bins,
        class_weights: config.class_weights,
        weigh_copies: config.weigh_copies,
        parameters,
    };
    let mut keep = |prefix: &str, booster: Trained| {
        trained.weights.extend(booster.weights.into_iter().map(|(name, weight)| (format!("{prefix}{name}"), weight)));
        trained.curve = booster.curve;
    };
    if config.catboost {
        let growth = growth(config.catboost_depth, config.catboost_bins, vec![("learning_rate", config.catboost_rate)]);
        keep(BOOSTERS[0], growth.catboost(&task, config.catboost_rounds, config.tree_patience)?);
    }
    if config.xgboost {
        let boost = |task: &Task| {
            let parameters = vec![
                ("eta", config.xgboost_rate),
                ("min_child_weight", config.xgboost_leaf_weight),
                ("subsample", config.xgboost_row_share),
                ("colsample_bynode", feature_share(config.xgboost_feature_share, task)),
            ];
            growth(config.xgboost_depth, config.xgboost_bins, parameters).boost(
                task,
                config.xgboost_rounds,
                config.tree_patience,
            )
        };
        keep(BOOSTERS[1], boost(&task)?);
        if config.has_plain_booster() {
            let shape = Shape { width: inputs.width(0), ..shape };
            let narrow = |rows: &Dataset| -> Result<_> {
                Ok(rows.recast(&rows.fitting().collect::<Vec<_>>(), rows.matrix()?.0.columns(0..shape.width)))
            };
            let task = Task { rows: &narrow(&rows)?, validation: &narrow(validation)?, shape, ..task };
            keep(BOOSTERS[2], boost(&task)?);
        }
    }
    if config.meta_learner {
        let unseen = embed(unseen, usize::MAX)?;
        let probabilities = probabilities(&boosters(config, &trained.weights)?, &unseen.matrix()?.0)?;
        trained.weights.insert(META.to_owned(), meta::fit(&probabilities, &unseen.labels, shape.classes)?.into());
    }
    let bounds = inputs.slots.iter().flat_map(|slots| [slots.start as f32, slots.end as f32]);
    trained.weights.insert(SLOTS.to_owned(), Matrix { values: bounds.collect(), width: 2 }.into());
    Ok(trained)
}

fn boosters(config: &Config, weights: &Weights) -> Result<Vec<Trees>> {
    let used = BOOSTERS
        .into_iter()
        .zip([config.catboost, config.xgboost, config.has_plain_booster()])
        .filter(|(_, is_on)| *is_on);
    used.map(|(prefix, _)| Trees::load_as(weights, prefix)).collect()
}

/// Each booster's, side by side.
fn probabilities(boosters: &[Trees], rows: &Matrix) -> Result<Matrix> {
    let each = boosters.iter().map(|booster| booster.score(rows)).collect::<Result<Vec<_>>>()?;
    let classes = each[0].width;
    let mut all = each.into_iter().reduce(|a, b| a.beside(&b)).expect("a stack has a booster");
    for row in all.values.chunks_exact_mut(classes) {
        softmax(row);
    }
    Ok(all)
}

impl Stack {
    pub fn load(config: &Config, network: Option<Frozen>, weights: &Weights, classes: usize) -> Result<Self> {
        let slots = matrix(weights, SLOTS)?.iter().map(|bounds| bounds[0] as usize..bounds[1] as usize).collect();
        let meta = config.meta_learner.then(|| matrix(weights, META)).transpose()?.as_ref().map(MetaLearner::new);
        Ok(Self { inputs: Inputs { network, slots }, boosters: boosters(config, weights)?, meta, classes })
    }

    /// Without a meta-learner, the logarithm of the boosters' mean probability.
    fn outputs(&self, rows: &Matrix, past: &Past) -> Result<Matrix> {
        let probabilities = probabilities(&self.boosters, &self.inputs.of(rows, past)?)?;
        let mean =
            |row: &[f32], class| row[class..].iter().step_by(self.classes).sum::<f32>() / self.boosters.len() as f32;
        let logarithms =
            probabilities.iter().flat_map(|row| (0..self.classes).map(move |class| mean(row, class).max(1e-30).ln()));
        Ok(match &self.meta {
            Some(meta) => meta.outputs(&probabilities),
            None => Matrix { values: logarithms.collect(), width: self.classes },
        })
    }
}

impl Model for Stack {
    fn score(&self, rows: &Matrix) -> Result<Matrix> {
        rows.map_rows(self.classes, BLOCK, |(): &mut (), values, outputs| {
            let rows = Matrix { values: values.to_vec(), width: rows.width };
            outputs.copy_from_slice(&self.outputs(&rows, &Past::none(&rows))?.values);
            Ok(())
        })
    }

    fn score_after(&self, rows: &Matrix, past: &Past) -> Result<Matrix> {
        if past.flows.rows() == 0 { self.score(rows) } else { self.outputs(rows, past) }
    }

    fn logits(&self, mut outputs: Matrix) -> Matrix {
        if self.meta.is_some() {
            outputs.values.iter_mut().for_each(|output| *output = meta::log_sigmoid(*output));
        }
        outputs
    }
}
