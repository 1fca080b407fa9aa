//! The Transformer's encoder (Vaswani et al., 2017), in which a flow attends only to itself and to earlier flows.

use super::Config;
use super::tokens::Tokens;
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::graph::sparse::Sparse;
use crate::models::layers::{Layer, Layers, Ops, Sight};

pub struct Transformer {
    input: Layer,
    positions: Matrix,
    blocks: Vec<Block>,
}

struct Block {
    query: Layer,
    key: Layer,
    value: Layer,
    merge: Layer,
    expand: Layer,
    contract: Layer,
    norms: [Layer; 2],
    heads: usize,
    dropout: f32,
}

fn sinusoids(positions: usize, width: usize) -> Matrix {
    let value = |index: usize| {
        let (position, column) = (index / width, index % width);
        let angle = position as f64 / 10_000_f64.powf((column - column % 2) as f64 / width as f64);
        (if column % 2 == 0 { angle.sin() } else { angle.cos() }) as f32
    };
    Matrix { values: (0..positions * width).map(value).collect(), width }
}

impl Transformer {
    pub fn new(inputs: usize, config: &Config, all: &mut Layers) -> Result<Self> {
        Ok(Self {
            input: all.linear("input", inputs, config.width)?,
            positions: sinusoids(config.window, config.width),
            blocks: (0..config.layers).map(|nth| Block::new(nth, config, all)).collect::<Result<_>>()?,
        })
    }

    /// From a row for each flow to one for each token that is asked for.
    pub fn forward<O: Ops>(&self, ops: &mut O, flows: &O::Value, tokens: &Tokens) -> Result<O::Value> {
        let projected = ops.linear(flows, self.input)?;
        let projected = ops.mix(Sparse::picking(tokens.flow_of.iter().copied()), &projected)?;
        let positions = ops.constant(self.positions.take(tokens.sights.iter().map(|sight| sight.count as usize)))?;
        let mut x = ops.add(&projected, &positions)?;
        let Some((last, before)) = self.blocks.split_last() else { return Ok(x) };
        for block in before {
            x = block.forward(ops, &x, &x, &tokens.sights)?;
        }
        let asked = ops.mix(Sparse::picking(tokens.asked.iter().copied()), &x)?;
        last.forward(
            ops,
            &asked,
            &x,
            &tokens.asked.iter().map(|&token| tokens.sights[token as usize]).collect::<Vec<_>>(),
        )
    }
}

impl Block {
    fn new(nth: usize, config: &Config, all: &mut Layers) -> Result<Self> {
        let (name, &Config { width, feed_forward, heads, dropout, .. }) = (|part| format!("block{nth}_{part}"), config);
        Ok(Self {
            query: all.linear(&name("query"), width, width)?,
            key: all.linear(&name("key"), width, width)?,
            value: all.linear(&name("value"), width, width)?,
            merge: all.linear(&name("merge"), width, width)?,
            expand: all.linear(&name("expand"), width, feed_forward)?,
            contract: all.linear(&name("contract"), feed_forward, width)?,
            norms: [all.norm(&name("norm1"), width)?, all.norm(&name("norm2"), width)?],
            heads,
            dropout,
        })
    }

    /// The rows `x` have these sights of `all`.
    fn forward<O: Ops>(&self, ops: &mut O, x: &O::Value, all: &O::Value, sights: &[Sight]) -> Result<O::Value> {
        let attended = if sights.iter().all(|sight| sight.count == 0) {
            // In a window of one, all attention is on the flow itself.
            ops.linear(x, self.value)?
        } else {
            let qkv = [ops.linear(x, self.query)?, ops.linear(all, self.key)?, ops.linear(all, self.value)?];
            ops.attend(qkv.each_ref(), sights, self.heads, self.dropout)?
        };
        let merged = ops.linear(&attended, self.merge)?;
        let x = ops.add_norm(x, &merged, self.norms[0], self.dropout)?;
        let expanded = ops.hidden(&x, self.expand, self.dropout)?;
        let contracted = ops.linear(&expanded, self.contract)?;
        ops.add_norm(&x, &contracted, self.norms[1], self.dropout)
    }
}
