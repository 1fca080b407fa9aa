//! The hypergraph network and the Transformer, fused by a gate, under a head that trains them.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use tch::nn::VarStore;
use tch::{Device, Tensor};

use super::Config;
use super::structure::Hgnn;
use super::tokens::Tokens;
use super::transformer::Transformer;
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::features::windows::Past;
use crate::graph::hypergraph::Hypergraph;
use crate::graph::sparse::Sparse;
use crate::models::layers::{Function, Layer, Layers, Learner, Ops, Runner};
use crate::models::loss::Focal;
use crate::models::trainer::{self, Batch};
use crate::models::{Model, Shape, Weights};

struct Network {
    hgnn: Option<Hgnn>,
    skip: bool,
    structure: Layer,
    /// With its projection.
    time: Option<(Transformer, Layer)>,
    gate: Option<Layer>,
    head: Layer,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    Fused,
    Logits,
}

struct Pass<'a>(&'a Network, Tokens, Output);

/// All that makes a network but its weights.
#[derive(Clone)]
pub struct Plan<'a> {
    pub config: &'a Config,
    pub graph: Option<Arc<Hypergraph>>,
    pub shape: Shape,
    pub device: Device,
}

impl Plan<'_> {
    fn build(&self, seed: u64) -> Result<(Network, Layers)> {
        let (config, mut all) = (self.config, Layers::new(seed, self.device));
        let hgnn = self.graph.clone().map(|graph| Hgnn::new(graph, config, &mut all)).transpose()?;
        let skip = config.skip || hgnn.is_none();
        let embedded =
            config.hgnn_widths.last().filter(|_| hgnn.is_some()).unwrap_or(&0) + usize::from(skip) * self.shape.width;
        let mut time = None;
        if config.transformer {
            time = Some((
                Transformer::new(embedded, config, &mut all)?,
                all.linear("time", config.width, config.fused_width)?,
            ));
        }
        let network = Network {
            hgnn,
            skip,
            structure: all.linear("structure", embedded, config.fused_width)?,
            gate: (config.gate && time.is_some()).then(|| all.linear("gate", 2 * config.fused_width, 1)).transpose()?,
            time,
            head: all.linear("head", config.fused_width, self.shape.classes)?,
        };
        Ok((network, all))
    }

    pub fn learning(&self, seed: u64) -> Result<Learning> {
        let (network, layers) = self.build(seed)?;
        Ok(Learning { network, learner: Learner::new(layers, self.config.precision, seed)? })
    }

    pub fn load(&self, weights: &Weights, output: Output) -> Result<Frozen> {
        self.load_into(weights, output, |layers| Runner::new(layers, self.config.precision))
    }

    pub(super) fn load_into(
        &self,
        weights: &Weights,
        output: Output,
        runner: impl Fn(Layers) -> Runner,
    ) -> Result<Frozen> {
        let (mut network, layers) = self.build(0)?;
        trainer::restore(&layers.variables, weights)?;
        let runner = runner(layers);
        network.hgnn.iter_mut().try_for_each(|hgnn| hgnn.freeze(&runner))?;
        let width = if output == Output::Fused { self.config.fused_width } else { self.shape.classes };
        Ok(Frozen { network, runner, output, width })
    }
}

impl Function for Pass<'_> {
    fn forward<O: Ops>(&self, ops: &mut O) -> Result<O::Value> {
        let Self(network, tokens, output) = self;
        let own = ops.constant(tokens.flows.clone())?;
        let flows = match network.hgnn.as_ref().map(|hgnn| hgnn.forward(ops, &tokens.flows)).transpose()? {
            Some(embedded) if network.skip => ops.join(&embedded, &own)?,
            embedded => embedded.unwrap_or(own),
        };
        let asked =
            ops.mix(Sparse::picking(tokens.asked.iter().map(|&token| tokens.flow_of[token as usize])), &flows)?;
        let mut x = ops.linear(&asked, network.structure)?;
        if let Some((transformer, projection)) = &network.time {
            let time = transformer.forward(ops, &flows, tokens)?;
            let time = ops.linear(&time, *projection)?;
            let gate = match network.gate {
                Some(gate) => ops.join(&x, &time).and_then(|both| ops.linear(&both, gate))?,
                None => ops.constant(Matrix { values: vec![0.0; tokens.asked.len()], width: 1 })?,
            };
            x = ops.blend(&gate, &x, &time)?;
        }
        if *output == Output::Logits {
            x = ops.linear(&x, network.head)?;
        }
        ops.mix(Sparse::picking(tokens.answers.iter().copied()), &x)
    }
}

pub struct Learning {
    network: Network,
    pub(super) learner: Learner,
}

impl trainer::Network for Learning {
    fn variables(&self) -> &VarStore {
        &self.learner.layers.variables
    }

    fn backpropagate(&mut self, Batch { rows, past, labels }: &Batch, loss: &Focal) -> Result<Tensor> {
        let pass = |range: Range<usize>| Ok(Pass(&self.network, Tokens::of(rows, past, range), Output::Logits));
        self.learner.backpropagate(pass, labels, loss)
    }
}

/// A trained network.
pub struct Frozen {
    network: Network,
    runner: Runner,
    output: Output,
    width: usize,
}

impl Model for Frozen {
    fn score(&self, rows: &Matrix) -> Result<Matrix> {
        self.score_after(rows, &Past::none(rows))
    }

    fn score_after(&self, rows: &Matrix, past: &Past) -> Result<Matrix> {
        let (block, mut values) = (self.runner.block(), vec![0.0; rows.rows() * self.width]);
        values.par_chunks_mut(block * self.width).enumerate().try_for_each(|(nth, values)| -> Result<()> {
            let tokens = Tokens::of(rows, past, nth * block..nth * block + values.len() / self.width);
            values.copy_from_slice(&self.runner.run(&Pass(&self.network, tokens, self.output))?.values);
            Ok(())
        })?;
        Ok(Matrix { values, width: self.width })
    }
}
