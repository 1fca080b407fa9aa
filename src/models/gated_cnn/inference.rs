//! Scoring on the CPU. A row goes through all three convolutions while it is in the first cache.

use super::network::GatedCnn;
use super::passes::{self, Affine};
use super::{EPSILON, Geometry, HIDDEN};
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::models::kernels::{Packed, Precision, View, multiply};
use crate::models::trainer::floats;
use crate::models::{Model, Shape};

/// Enough rows to repay reading the dense layer's weights, and few enough for the second cache.
const BLOCK_ROWS: usize = 48;

pub struct Inference {
    shape: Shape,
    convolutions: Vec<Convolution>,
    dense: Packed,
    dense_bias: Vec<f32>,
    output: Vec<f32>,
    output_bias: Vec<f32>,
}

struct Convolution {
    geometry: Geometry,
    weights: Packed,
    bias: Vec<f32>,
    norm: Affine,
}

#[derive(Default)]
struct Scratch {
    both: Vec<f32>,
    activations: Vec<f32>,
    pooled: Vec<f32>,
    hidden: Vec<f32>,
    words: Vec<u32>,
}

impl Inference {
    pub fn new(network: &GatedCnn, precision: Precision) -> Result<Self> {
        let mut convolutions = Vec::new();
        for gated in &network.convolutions {
            let factor = gated.scale.f_div(&gated.variance.f_add_scalar(EPSILON)?.f_sqrt()?)?;
            let norm =
                Affine { offset: floats(&gated.shift.f_sub(&gated.mean.f_mul(&factor)?)?)?, factor: floats(&factor)? };
            // The encoded row keeps its digits: two flows may differ only in the last of them.
            let precision = if convolutions.is_empty() { Precision::F32 } else { precision };
            let weights = Packed::new(&floats(&gated.both.weight)?, 2 * gated.geometry.channels, precision);
            convolutions.push(Convolution { geometry: gated.geometry, weights, bias: floats(&gated.both.bias)?, norm });
        }
        Ok(Self {
            shape: network.shape,
            convolutions,
            dense: Packed::new(&floats(&network.dense.weight)?, HIDDEN, precision),
            dense_bias: floats(&network.dense.bias)?,
            output: floats(&network.output.weight)?,
            output_bias: floats(&network.output.bias)?,
        })
    }

    fn score_block(&self, scratch: &mut Scratch, rows: &[f32], logits: &mut [f32]) {
        let Scratch { both, activations, pooled, hidden, words } = scratch;
        let (count, last) = (rows.len() / self.shape.width, self.convolutions[2].geometry);
        both.resize(2 * last.output_size(), 0.0);
        hidden.resize(count * HIDDEN, 0.0);
        activations.resize(last.output_size(), 0.0);
        pooled.resize(count * last.pooled_size(), 0.0);
        for (row, pooled) in rows.chunks_exact(self.shape.width).zip(pooled.chunks_exact_mut(last.pooled_size())) {
            activations[..row.len()].copy_from_slice(row);
            for Convolution { geometry, weights, bias, norm } in &self.convolutions {
                weights.apply(activations, geometry.positions, geometry.inputs, both, words);
                passes::activate(&both[..2 * geometry.output_size()], bias, norm, None, activations);
            }
            passes::pool(activations, last.channels, pooled);
        }
        self.dense.apply(pooled, count, last.pooled_size(), hidden, words);
        for (hidden, logits) in hidden.chunks_exact_mut(HIDDEN).zip(logits.chunks_exact_mut(self.shape.classes)) {
            hidden.iter_mut().zip(&self.dense_bias).for_each(|(value, bias)| *value = (*value + bias).max(0.0));
            logits.copy_from_slice(&self.output_bias);
        }
        multiply(logits, View::of(hidden, HIDDEN), View::of(&self.output, self.shape.classes), true);
    }
}

impl Model for Inference {
    fn score(&self, rows: &Matrix) -> Result<Matrix> {
        rows.map_rows(self.shape.classes, BLOCK_ROWS, |scratch, rows, logits| {
            self.score_block(scratch, rows, logits);
            Ok(())
        })
    }
}
