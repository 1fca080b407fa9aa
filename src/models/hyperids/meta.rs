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
/// The precisions of normal priors about that start. A booster's weight in all classes at once moves easily, and a
/// single weight hardly, since a class has few mistakes to learn from.
const SHARED_PRIOR: f64 = 0.05;
const OWN_PRIOR: f64 = 2.0;
const STEPS: usize = 400;

/// Its weights, with a row for each input and then the bias.
pub fn fit(probabilities: &Matrix, labels: &[u32], classes: usize) -> Result<Matrix> {
    let (boosters, options) = ((probabilities.width / classes) as i64, (Kind::Float, Device::Cpu));
    let (variables, count) = (VarStore::new(Device::Cpu), classes as i64);
    let zeros = |name, shape: &[i64]| variables.root().f_zeros(name, shape);
    let (shared, bias, own) =
        (zeros("shared", &[boosters, 1, 1])?, zeros("bias", &[1, 1])?, zeros("own", &[boosters * count + 1, count])?);
    let weights = || -> Result<Tensor> {
        let diagonals = shared.f_add_scalar(SLOPE / boosters as f64)?.f_mul(&Tensor::f_eye(count, options)?)?;
        let biases = bias.f_sub_scalar(SLOPE / 2.0)?.f_repeat([1, count])?;
        Ok(Tensor::f_cat(&[diagonals.f_view([-1, count])?, biases], 0)?.f_add(&own)?)
    };
    if !labels.is_empty() {
        let with_ones = probabilities.beside(&Matrix { values: vec![1.0; labels.len()], width: 1 });
        let inputs = tensor(&with_ones.values, with_ones.width, Device::Cpu)?;
        let labels: Vec<i64> = labels.iter().map(|&label| label.into()).collect();
        let targets = Tensor::f_from_slice(&labels)?.f_one_hot(count)?.f_to_kind(Kind::Float)?;
        let mut adam = Adam::new(&variables)?;
        for step in 0..STEPS {
            let outputs = inputs.f_mm(&weights()?)?;
            let mut loss =
                outputs.f_binary_cross_entropy_with_logits::<Tensor>(&targets, None, None, Reduction::Sum)?;
            for (variable, prior) in [(&shared, SHARED_PRIOR), (&bias, SHARED_PRIOR), (&own, OWN_PRIOR)] {
                variable.shallow_clone().zero_grad();
                loss = loss.f_add(&variable.f_square()?.f_sum(None)?.f_mul_scalar(prior / 2.0)?)?;
            }
            loss.f_backward()?;
            adam.step(0.1 * (1.0 - step as f64 / STEPS as f64))?;
        }
    }
    Ok(Matrix { values: floats(&weights()?)?, width: classes })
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
