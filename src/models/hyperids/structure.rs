//! The hypergraph network: X ← ReLU(Dv^-½ H W De^-1 Hᵀ Dv^-½ X Θ), layer after layer.

use std::sync::Arc;

use super::Config;
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::graph::hypergraph::{Hypergraph, Insertion};
use crate::graph::sparse::Sparse;
use crate::models::layers::{Function, Layer, Layers, Ops, Runner, product};

pub struct Hgnn {
    graph: Arc<Hypergraph>,
    layers: Vec<Layer>,
    dropout: f32,
    /// The stored vertices after the first propagation, which has no weights.
    propagated: Matrix,
    /// The stored vertices after each layer but the last, once the weights are final.
    frozen: Vec<Matrix>,
}

/// All stored vertices after this many layers.
struct Stored<'a>(&'a Hgnn, usize);

impl Hgnn {
    pub fn new(graph: Arc<Hypergraph>, config: &Config, all: &mut Layers) -> Result<Self> {
        let inputs = [graph.vertices.width].into_iter().chain(config.hgnn_widths.iter().copied());
        let sizes = inputs.zip(&config.hgnn_widths).enumerate();
        let layers = sizes.map(|(nth, (inputs, &outputs))| all.linear(&format!("hgnn{nth}"), inputs, outputs));
        let (layers, propagated) = (layers.collect::<Result<_>>()?, product(&graph.propagation, &graph.vertices));
        Ok(Self { graph, layers, dropout: config.hgnn_dropout, propagated, frozen: Vec::new() })
    }

    pub fn freeze(&mut self, runner: &Runner) -> Result<()> {
        self.frozen = (1..self.layers.len()).map(|depth| runner.run(&Stored(self, depth))).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn forward<O: Ops>(&self, ops: &mut O, flows: &Matrix) -> Result<O::Value> {
        let Insertion { own, links } = self.graph.insert(flows)?;
        let mut neighbors = vec![ops.constant(product(&links, &self.graph.vertices))?];
        for stored in &self.frozen {
            neighbors.push(ops.constant(product(&links, stored))?);
        }
        if neighbors.len() < self.layers.len() {
            neighbors.extend(self.through_stored(ops, &links)?);
        }
        let mut x = ops.constant(flows.clone())?;
        for (&layer, neighbors) in self.layers.iter().zip(neighbors) {
            let own = ops.mix(own.clone(), &x)?;
            let both = ops.add(&own, &neighbors)?;
            x = ops.hidden(&both, layer, self.dropout)?;
        }
        Ok(x)
    }

    /// What `links` gather after each layer but the last. It computes only the stored vertices that they depend on.
    fn through_stored<O: Ops>(&self, ops: &mut O, links: &Sparse) -> Result<Vec<O::Value>> {
        let (mut needed, mut steps) = (Vec::new(), Vec::new());
        for _ in 1..self.layers.len() {
            let (mut links, mut onward) = (links.clone(), self.graph.propagation.take(&needed));
            needed = Sparse::compact([&mut links, &mut onward]);
            steps.push((links, onward));
        }
        let (mut x, mut gathered) =
            (ops.constant(self.propagated.take(needed.iter().map(|&row| row as usize)))?, Vec::new());
        for (&layer, (links, onward)) in self.layers.iter().zip(steps.into_iter().rev()) {
            x = ops.hidden(&x, layer, self.dropout)?;
            gathered.push(ops.mix(links, &x)?);
            if onward.rows() > 0 {
                x = ops.mix(onward, &x)?;
            }
        }
        Ok(gathered)
    }
}

impl Function for Stored<'_> {
    fn forward<O: Ops>(&self, ops: &mut O) -> Result<O::Value> {
        let Self(hgnn, depth) = *self;
        let propagated = ops.constant(hgnn.propagated.clone())?;
        let mut x = ops.hidden(&propagated, hgnn.layers[0], 0.0)?;
        for &layer in &hgnn.layers[1..depth] {
            let propagated = ops.mix(hgnn.graph.propagation.clone(), &x)?;
            x = ops.hidden(&propagated, layer, 0.0)?;
        }
        Ok(x)
    }
}
