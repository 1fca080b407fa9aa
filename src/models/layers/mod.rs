//! Layers that a network is written in once, and that run in two ways: in libtorch on any device, and
//! faster on the CPU by our own `tape`, which is tested against it.

mod attention;
mod engine;
mod libtorch;
mod passes;
mod tape;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tch::nn::{Init, Path, VarStore};
use tch::{Device, Tensor};

pub use self::engine::{Learner, Runner};
pub use self::passes::product;
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::graph::sparse::Sparse;

/// Layer norm's, as in PyTorch.
const EPSILON: f32 = 1e-5;

/// A dense layer or a layer norm, by its place among a network's [`Layers`].
#[derive(Clone, Copy)]
pub struct Layer(usize);

/// A query attends to the keys from `first` on, `count` of them, and to its `own`.
#[derive(Clone, Copy)]
pub struct Sight {
    pub first: u32,
    pub count: u32,
    pub own: u32,
}

/// Every value is a matrix. Dropout applies in training only.
pub trait Ops {
    type Value: Clone;

    fn constant(&mut self, rows: Matrix) -> Result<Self::Value>;

    fn linear(&mut self, x: &Self::Value, layer: Layer) -> Result<Self::Value>;

    /// `linear`, ReLU and dropout.
    fn hidden(&mut self, x: &Self::Value, layer: Layer, dropout: f32) -> Result<Self::Value>;

    /// The product of the two.
    fn mix(&mut self, sparse: Sparse, x: &Self::Value) -> Result<Self::Value>;

    fn add(&mut self, a: &Self::Value, b: &Self::Value) -> Result<Self::Value>;

    /// Side by side.
    fn join(&mut self, a: &Self::Value, b: &Self::Value) -> Result<Self::Value>;

    /// σ(gate) a + (1 − σ(gate)) b, where `gate` has one column.
    fn blend(&mut self, gate: &Self::Value, a: &Self::Value, b: &Self::Value) -> Result<Self::Value>;

    /// The layer norm of x + dropout(y). The width is a multiple of 16.
    fn add_norm(&mut self, x: &Self::Value, y: &Self::Value, norm: Layer, dropout: f32) -> Result<Self::Value>;

    /// Scaled dot-product attention of queries, keys and values. A head's width is a multiple of 16.
    fn attend(&mut self, qkv: [&Self::Value; 3], sights: &[Sight], heads: usize, dropout: f32) -> Result<Self::Value>;
}

/// A network with its input.
pub trait Function {
    fn forward<O: Ops>(&self, ops: &mut O) -> Result<O::Value>;
}

/// A weight and a bias. A dense layer's weight is [inputs, outputs].
pub struct Linear {
    pub weight: Tensor,
    pub bias: Tensor,
}

impl Linear {
    /// Starts as PyTorch's layers do, but from our own generator, so alike on every device.
    pub fn new(path: &Path, inputs: usize, outputs: usize, random: &mut impl Rng) -> Result<Self> {
        let bound = 1.0 / (inputs as f32).sqrt();
        let mut uniform =
            |count| Tensor::f_from_slice(&(0..count).map(|_| random.random_range(-bound..bound)).collect::<Vec<f32>>());
        let weight = path.f_var_copy("weight", &uniform(inputs * outputs)?.f_view([inputs as i64, outputs as i64])?)?;
        Ok(Self { weight, bias: path.f_var_copy("bias", &uniform(outputs)?)? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.bias.f_addmm(x, &self.weight)?)
    }
}

/// A network's variables.
pub struct Layers {
    pub variables: VarStore,
    all: Vec<Linear>,
    random: Xoshiro256PlusPlus,
}

impl Layers {
    pub fn new(seed: u64, device: Device) -> Self {
        Self { variables: VarStore::new(device), all: Vec::new(), random: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    pub fn linear(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Layer> {
        self.all.push(Linear::new(&(self.variables.root() / name), inputs, outputs, &mut self.random)?);
        Ok(Layer(self.all.len() - 1))
    }

    pub fn norm(&mut self, name: &str, width: usize) -> Result<Layer> {
        let path = self.variables.root() / name;
        let all = |name, value| path.f_var(name, &[width as i64], Init::Const(value));
        self.all.push(Linear { weight: all("weight", 1.0)?, bias: all("bias", 0.0)? });
        Ok(Layer(self.all.len() - 1))
    }
}
