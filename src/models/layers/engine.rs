//! Runs and differentiates a network: by the tape on the CPU, and in libtorch elsewhere.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Mutex;

use rand::{RngCore, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use tch::{Device, Tensor};

use super::libtorch::Libtorch;
use super::passes::add_rows;
use super::tape::{Gradient, Laid, Tape};
use super::{Function, Layers};
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::models::kernels::{Packed, Precision, values_of};
use crate::models::loss::Focal;
use crate::models::trainer::{floats, give_gradients};
use crate::parallel::lock;

/// The rows of a batch that one thread takes. It is fixed, so that sums round alike on any number of threads.
const PART_ROWS: usize = 128;

fn lay_out(layers: &Layers, precision: Precision, is_training: bool) -> Vec<Laid> {
    // SAFETY: the layers are borrowed for as long as these slices live, and only read.
    let variables = layers
        .all
        .iter()
        .map(|layer| unsafe { (layer.weight.dim(), &*values_of(&layer.weight), &*values_of(&layer.bias)) });
    let lay = |(dimensions, weight, bias): (usize, &[f32], &[f32])| match dimensions {
        1 => Laid { bias: bias.to_vec(), packed: Vec::new(), scale: weight.to_vec() },
        _ => {
            let back = is_training.then(|| Packed::transposed(weight, bias.len(), precision));
            let packed = [Packed::new(weight, bias.len(), precision)].into_iter().chain(back).collect();
            Laid { bias: bias.to_vec(), packed, scale: Vec::new() }
        }
    };
    variables.collect::<Vec<_>>().into_par_iter().with_max_len(1).map(lay).collect()
}

/// A trained network's layers.
pub enum Runner {
    Cpu(Vec<Laid>, Precision),
    Libtorch(Mutex<Layers>),
}

impl Runner {
    pub fn new(layers: Layers, precision: Precision) -> Self {
        match layers.variables.device() {
            Device::Cpu => Self::Cpu(lay_out(&layers, precision, false), precision),
            _ => Self::Libtorch(Mutex::new(layers)),
        }
    }

    /// The rows to run at once: on the CPU as many as stay in its cache.
    pub fn block(&self) -> usize {
        if matches!(self, Self::Cpu(..)) { 192 } else { 2048 }
    }

    pub fn run(&self, function: &impl Function) -> Result<Matrix> {
        match self {
            Self::Cpu(layers, precision) => {
                let output = function.forward(&mut Tape::new(layers, *precision, None))?;
                Ok(Rc::try_unwrap(output).map_or_else(|shared| shared.rows.clone(), |output| output.rows))
            }
            Self::Libtorch(layers) => {
                let output =
                    tch::no_grad(|| function.forward(&mut Libtorch { layers: &lock(layers), is_training: false }))?;
                Ok(Matrix { values: floats(&output)?, width: output.size()[1] as usize })
            }
        }
    }
}

/// A network's layers in training.
pub struct Learner {
    pub layers: Layers,
    /// Whether libtorch does the work.
    pub is_plain: bool,
    precision: Precision,
    random: Xoshiro256PlusPlus,
    /// Each part's gradients. All zero between steps.
    parts: Vec<Vec<Gradient>>,
}

impl Learner {
    pub fn new(layers: Layers, precision: Precision, seed: u64) -> Result<Self> {
        give_gradients(&layers.variables)?;
        let (is_plain, random) = (layers.variables.device() != Device::Cpu, Xoshiro256PlusPlus::seed_from_u64(!seed));
        Ok(Self { layers, is_plain, precision, random, parts: Vec::new() })
    }

    /// Sets every variable's gradient, and returns the loss. `logits` gives those of some of the rows.
    pub fn backpropagate<F: Function>(
        &mut self,
        logits: impl Fn(Range<usize>) -> Result<F> + Sync,
        labels: &[u32],
        loss: &Focal,
    ) -> Result<Tensor> {
        if self.is_plain {
            self.layers.variables.trainable_variables().iter_mut().for_each(Tensor::zero_grad);
            let logits = logits(0..labels.len())?.forward(&mut Libtorch { layers: &self.layers, is_training: true })?;
            let loss = loss.of(&logits, labels)?;
            loss.f_backward()?;
            return Ok(loss);
        }
        let (count, laid) = (labels.len().div_ceil(PART_ROWS), lay_out(&self.layers, self.precision, true));
        let zeros = || {
            self.layers.all.iter().map(|layer| [&layer.weight, &layer.bias].map(|own| vec![0.0; own.numel()])).collect()
        };
        self.parts.resize_with(self.parts.len().max(count), zeros);
        let (parts, precision, seed) = (&mut self.parts[..count], self.precision, self.random.next_u64());
        let learn = |(nth, sums): (usize, &mut Vec<Gradient>)| {
            let rows = nth * labels.len() / count..(nth + 1) * labels.len() / count;
            let mut tape = Tape::new(&laid, precision, Some(Xoshiro256PlusPlus::seed_from_u64(seed ^ nth as u64)));
            let logits = logits(rows.clone())?.forward(&mut tape)?;
            let (loss, gradient) = loss.with_gradient(&logits.rows, &labels[rows], labels.len());
            tape.backward(logits, gradient, sums);
            Ok(loss)
        };
        let losses: Vec<f64> = parts.par_iter_mut().enumerate().map(learn).collect::<Result<_>>()?;
        self.collect(count)?;
        Ok(Tensor::from(losses.iter().sum::<f64>()))
    }

    /// Moves the parts' gradients into the variables'.
    fn collect(&mut self, count: usize) -> Result<()> {
        let variables = self.layers.all.iter().flat_map(|layer| [&layer.weight, &layer.bias]);
        let gradients = variables.map(Tensor::f_grad).collect::<Result<Vec<_>, _>>()?;
        let mut parts: Vec<_> = self.parts[..count].iter_mut().map(|part| part.iter_mut().flatten()).collect();
        // SAFETY: each gradient is a tensor of its own, and libtorch is idle while these slices live.
        let sums = gradients.iter().map(|gradient| unsafe { &mut *values_of(gradient) });
        let tasks: Vec<(_, Vec<_>)> =
            sums.map(|sum| (sum, parts.iter_mut().flat_map(Iterator::next).collect())).collect();
        tasks.into_par_iter().with_max_len(2).for_each(|(sum, mut parts): (&mut [f32], Vec<&mut Vec<f32>>)| {
            sum.copy_from_slice(parts[0]);
            parts[1..].iter().for_each(|part| add_rows(sum, part));
            parts.iter_mut().for_each(|part| part.fill(0.0));
        });
        Ok(())
    }
}
