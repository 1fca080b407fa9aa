//! The network in libtorch. Activations are [rows, positions, channels], so that a convolution is
//! a matrix product.

use std::sync::Mutex;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tch::nn::{Init, Path, VarStore};
use tch::{Device, Tensor};

use super::{EPSILON, Geometry, HIDDEN, MOMENTUM};
use crate::error::Result;
use crate::features::matrix::{Matrix, tensor};
use crate::models::layers::Linear;
use crate::models::loss::Focal;
use crate::models::trainer::{Batch, Network, floats};
use crate::models::{Model, Shape};
use crate::parallel::lock;

pub struct GatedCnn {
    variables: VarStore,
    pub shape: Shape,
    pub convolutions: Vec<Gated>,
    pub dense: Linear,
    pub output: Linear,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Training,
    /// As in [`Network::recenter`], with its share.
    Recentering(f64),
    Scoring,
}

impl Mode {
    /// The share by which a batch moves batch norm's running statistics.
    pub fn momentum(self) -> f64 {
        if let Self::Recentering(share) = self { share } else { MOMENTUM }
    }
}

/// (X∗W + b) ⊙ ReLU(X∗V + c), then batch norm and dropout.
pub struct Gated {
    pub geometry: Geometry,
    /// W's outputs, then V's.
    pub both: Linear,
    pub scale: Tensor,
    pub shift: Tensor,
    pub mean: Tensor,
    pub variance: Tensor,
    pub dropout: f64,
}

impl Gated {
    fn new(path: &Path, geometry: Geometry, dropout: f64, random: &mut impl Rng) -> Result<Self> {
        let channels = [geometry.channels as i64];
        Ok(Self {
            geometry,
            both: Linear::new(path, geometry.window(), 2 * geometry.channels, random)?,
            scale: path.f_var("scale", &channels, Init::Const(1.0))?,
            shift: path.f_var("shift", &channels, Init::Const(0.0))?,
            mean: path.f_zeros_no_train("mean", &channels)?,
            variance: path.f_ones_no_train("variance", &channels)?,
            dropout,
        })
    }

    /// From [rows, positions · inputs] to [rows, positions · channels].
    fn forward(&self, x: &Tensor, mode: Mode) -> Result<Tensor> {
        let (window, channels) = (self.geometry.window() as i64, self.geometry.channels as i64);
        let both = self.both.forward(&x.f_unfold(1, window, self.geometry.inputs as i64)?.f_reshape([-1, window])?)?;
        let gated = both.f_narrow(1, 0, channels)?.f_mul(&both.f_narrow(1, channels, channels)?.f_relu()?)?;
        let normal = gated.f_batch_norm(
            Some(&self.scale),
            Some(&self.shift),
            Some(&self.mean),
            Some(&self.variance),
            mode != Mode::Scoring,
            mode.momentum(),
            EPSILON,
            false,
        )?;
        Ok(normal
            .f_dropout(self.dropout, mode == Mode::Training)?
            .f_reshape([-1, self.geometry.output_size() as i64])?)
    }
}

impl GatedCnn {
    pub fn new(shape: Shape, dropout: [f64; 3], seed: u64, device: Device) -> Result<Self> {
        let (variables, mut random) = (VarStore::new(device), Xoshiro256PlusPlus::seed_from_u64(!seed));
        let (root, geometries) = (variables.root(), Geometry::all(shape.width));
        let gated = |i: usize| Gated::new(&root.sub(format!("gated{}", i + 1)), geometries[i], dropout[i], &mut random);
        let convolutions = (0..3).map(gated).collect::<Result<_>>()?;
        let dense = Linear::new(&root.sub("dense"), geometries[2].pooled_size(), HIDDEN, &mut random)?;
        let output = Linear::new(&root.sub("output"), HIDDEN, shape.classes, &mut random)?;
        Ok(Self { variables, shape, convolutions, dense, output })
    }

    pub fn forward(&self, rows: &[f32], mode: Mode) -> Result<Tensor> {
        let x = tensor(rows, self.shape.width, self.variables.device())?;
        let x = self.convolutions.iter().try_fold(x, |x, gated| gated.forward(&x, mode))?;
        let last = self.convolutions[2].geometry;
        let (pairs, channels) = (last.positions as i64 / 2, last.channels as i64);
        let (pooled, _) =
            x.f_narrow(1, 0, 2 * pairs * channels)?.f_reshape([-1, pairs, 2, channels])?.f_max_dim(2, false)?;
        self.head(&pooled.f_flatten(1, 2)?.f_mm(&self.dense.weight)?)
    }

    /// From the dense layer's products to logits.
    pub fn head(&self, products: &Tensor) -> Result<Tensor> {
        self.output.forward(&products.f_add(&self.dense.bias)?.f_relu()?)
    }
}

impl Network for GatedCnn {
    fn variables(&self) -> &VarStore {
        &self.variables
    }

    fn recenter(&mut self, rows: &Matrix, share: f64) -> Result<()> {
        tch::no_grad(|| self.forward(&rows.values, Mode::Recentering(share))).map(drop)
    }

    fn backpropagate(&mut self, batch: &Batch, loss: &Focal) -> Result<Tensor> {
        self.variables.trainable_variables().iter_mut().for_each(Tensor::zero_grad);
        let loss = loss.of(&self.forward(&batch.rows.values, Mode::Training)?, &batch.labels)?;
        loss.f_backward()?;
        Ok(loss)
    }
}

impl Model for Mutex<GatedCnn> {
    fn score(&self, rows: &Matrix) -> Result<Matrix> {
        let classes = lock(self).shape.classes;
        rows.map_rows(classes, 4096, |(): &mut (), rows, logits| {
            logits.copy_from_slice(&floats(&tch::no_grad(|| lock(self).forward(rows, Mode::Scoring))?)?);
            Ok(())
        })
    }
}
