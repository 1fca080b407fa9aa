//! HyperIDS; docs/hyperids.md sets it beside its paper.
//!
//! Its policy asks the training for the selection and the balancing. `network` embeds a flow, and `stack` classifies it.

mod meta;
pub mod network;
mod settings;
mod stack;
mod structure;
mod tokens;
mod transformer;

use std::sync::Arc;

use flowsieve_udfs::kernels::gqpso::{Attractor, Swarm};
use serde_json::Value;
use tch::Device;

use self::network::{Output, Plan};
pub use self::settings::Config;
use self::settings::Preset;
use self::stack::Stack;
use super::decision::{Balance, Policy};
use super::loss::{Focal, class_weights};
use super::trainer::{self, Schedule};
use super::trees::catboost;
use super::{Model, Shape, Task, Trained, Weights, matrix};
use crate::error::Result;
use crate::features::encoder::{Encoding, Width};
use crate::features::matrix::Distinct;
use crate::features::windows::Frame;
use crate::graph::hypergraph::Hypergraph;
use crate::resources;

pub const VERTICES: &str = "vertices";

impl Config {
    fn has_network(&self) -> bool {
        self.hypergraph || self.transformer
    }

    fn has_stack(&self) -> bool {
        self.catboost || self.xgboost
    }

    fn has_plain_booster(&self) -> bool {
        self.plain_booster && self.xgboost && self.stack_features && self.has_network()
    }

    /// The network on a hypergraph of a stratified sample of the training rows.
    fn plan(&self, task: &Task) -> Result<Plan<'_>> {
        let mut graph = None;
        if self.hypergraph {
            let sample = task.rows.take(&task.rows.sample(self.vertices))?;
            let mut vertices = Distinct::with_capacity(sample.rows(), sample.width);
            sample.iter().for_each(|row| _ = vertices.place(row));
            let built = Hypergraph::new(vertices.rows, self.neighbors, task.device)?;
            graph = Some(Arc::new(built.remembering(resources::get().memory / 16)));
        }
        Ok(Plan { config: self, graph, shape: task.shape, device: task.device })
    }
}

impl Plan<'_> {
    pub fn train(&self, task: &Task) -> Result<Trained> {
        let (config, mut sizes) = (self.config, task.rows.class_sizes());
        sizes.resize(task.shape.classes, 0);
        let alpha = class_weights(&sizes.iter().map(|&size| size as f64).collect::<Vec<_>>(), config.class_weights);
        let loss = Focal { alpha: alpha.into_iter().map(|weight| weight as f32).collect(), gamma: 0.0 };
        let schedule = Schedule {
            epochs: config.epochs.unwrap_or((1_000_000 / task.rows.labels.len()).clamp(1, 30)),
            batch_size: config.batch_size,
            learning_rate: config.learning_rate,
            anneal: config.anneal,
            patience: config.patience,
        };
        let load = |weights: &Weights| Ok(Box::new(self.load(weights, Output::Logits)?) as _);
        let mut trained = trainer::train(&mut self.learning(task.seed)?, load, &loss, &schedule, task)?;
        trained.weights.extend(self.graph.iter().map(|graph| (VERTICES.to_owned(), graph.vertices.clone().into())));
        Ok(trained)
    }
}

impl super::Config for Config {
    fn preset(given: &Value) -> Self {
        match given["preset"].as_str() {
            Some("paper") => Self::paper(),
            Some("paper_small") => Self::paper_small(),
            _ => Self::default(),
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        Err(match self {
            _ if !self.has_network() && !self.has_stack() => {
                "one of `hypergraph`, `transformer`, `catboost` and `xgboost` must be on"
            }
            Self { width, heads, .. } if width % (16 * heads) != 0 => "`width` must be a multiple of 16 times `heads`",
            Self { stride, window, .. } if stride > window => "`stride` must be at most `window`",
            _ => return Ok(()),
        })
    }

    fn encoding(&self) -> Encoding {
        Encoding::Network { scaling: self.scaling, width: Width::Even }
    }

    fn policy(&self) -> Policy {
        let attractor = if self.preset == Preset::Default { Attractor::Mixed } else { Attractor::Global };
        let Self { particles, iterations, accuracy_weight: weight, .. } = *self;
        Policy {
            swarm: self.gqpso.then_some(Swarm {
                particles,
                iterations,
                weight,
                attractor,
                rows: self.selection_rows,
                ..Swarm::default()
            }),
            balance: Balance { most_rows: Some(self.undersample).filter(|&rows| rows > 0), least_share: self.smote },
            frame: self.transformer.then_some(Frame { length: self.window, stride: self.stride }),
            ..Policy::default()
        }
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        if self.catboost {
            catboost::find()?;
        }
        // The meta-learner keeps half of the validation rows from all that it joins.
        let (folds, is_joined) = (task.validation.folds(2), self.has_stack() && self.meta_learner);
        let (unseen, seen): (Vec<usize>, Vec<usize>) = (0..folds.len()).partition(|&row| is_joined && folds[row] == 0);
        let (unseen, task) =
            (task.validation.part(&unseen)?, Task { validation: &task.validation.part(&seen)?, ..*task });
        if !self.has_network() {
            return stack::train(self, None, &task, &unseen);
        }
        let plan = self.plan(&task)?;
        let (folds, is_shared) = (task.rows.folds(self.one_in), self.one_in > 1 && self.has_stack());
        let own = is_shared
            .then(|| task.rows.part(&(0..folds.len()).filter(|&row| folds[row] == 1).collect::<Vec<_>>()))
            .transpose()?;
        let mut trained = plan.train(&Task { rows: own.as_ref().unwrap_or(task.rows), ..task })?;
        if self.has_stack() {
            let network = plan.load(&trained.weights, Output::Fused)?;
            trained.weights.extend(stack::train(self, Some(network), &task, &unseen)?.weights);
        }
        Ok(trained)
    }

    fn load(&self, weights: &Weights, shape: Shape, device: Device) -> Result<Box<dyn Model>> {
        let graph = self.hypergraph.then(|| Hypergraph::new(matrix(weights, VERTICES)?, self.neighbors, device));
        let plan = Plan { config: self, graph: graph.transpose()?.map(Arc::new), shape, device };
        if !self.has_stack() {
            return Ok(Box::new(plan.load(weights, Output::Logits)?));
        }
        let network = self.has_network().then(|| plan.load(weights, Output::Fused)).transpose()?;
        Ok(Box::new(Stack::load(self, network, weights, shape.classes)?))
    }
}

#[cfg(test)]
mod tests;
