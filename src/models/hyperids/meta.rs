//! The meta-learner: one linear layer over the boosters' probabilities, with a sigmoid for each class.

use tch::nn::VarStore;
use tch::{Device, Kind, Reduction, Tensor};

use crate::error::Result;
use crate::features::matrix::{Matrix, tensor};
use crate::models::adam::Adam;
use crate::models::kernels::{Packed, Precision};
use crate::models::trainer::floats;

/// At the start a class's output is this times its mean probability, less half of this.
const SLOPE: f64 = 12.0;
/// The precision of a normal prior about that start, which holds a class with few rows there.
const PRIOR: f64 = 0.5;
const STEPS: usize = 400;

/// Its weights, with a row for each input and then the bias.
pub fn fit(probabilities: &Matrix, labels: &[u32], classes: usize) -> Result<Matrix> {
    let (boosters, options) = ((probabilities.width / classes) as i64, (Kind::Float, Device::Cpu));
    let mean =
        Tensor::f_eye(classes as i64, options)?.f_repeat([boosters, 1])?.f_mul_scalar(SLOPE / boosters as f64)?;
    let start = Tensor::f_cat(&[mean, Tensor::f_full([1, classes as i64], -SLOPE / 2.0, options)?], 0)?;
    let variables = VarStore::new(Device::Cpu);
    let mut weights = variables.root().f_var_copy("weights", &start)?;
    if !labels.is_empty() {
        let with_ones = probabilities.beside(&Matrix { values: vec![1.0; labels.len()], width: 1 });
        let inputs = tensor(&with_ones.values, with_ones.width, Device::Cpu)?;
        let labels: Vec<i64> = labels.iter().map(|&label| label.into()).collect();
        let targets = Tensor::f_from_slice(&labels)?.f_one_hot(classes as i64)?.f_to_kind(Kind::Float)?;
        let mut adam = Adam::new(&variables)?;
        for step in 0..STEPS {
            let loss = inputs.f_mm(&weights)?.f_binary_cross_entropy_with_logits::<Tensor>(
                &targets,
                None,
                None,
                Reduction::Sum,
            )?;
            weights.zero_grad();
            loss.f_add(&weights.f_sub(&start)?.f_square()?.f_sum(None)?.f_mul_scalar(PRIOR / 2.0)?)?.f_backward()?;
            adam.step(0.1 * (1.0 - step as f64 / STEPS as f64))?;
        }
    }
    Ok(Matrix { values: floats(&weights)?, width: classes })
}

pub struct MetaLearner(Packed, Vec<f32>);

impl MetaLearner {
    pub fn new(weights: &Matrix) -> Self {
        let (matrix, bias) = weights.values.split_at(weights.values.len() - weights.width);
        Self(Packed::new(matrix, weights.width, Precision::F32), bias.to_vec())
    }

    /// Before the sigmoid.
    pub fn outputs(&self, probabilities: &Matrix) -> Matrix {
        Matrix { values: self.0.affine(&probabilities.values, &self.1, false), width: self.1.len() }
    }
}

pub fn log_sigmoid(x: f32) -> f32 {
    x.min(0.0) - (-x.abs()).exp().ln_1p()
}
