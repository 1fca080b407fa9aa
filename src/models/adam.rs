//! Adam (Kingma and Ba, 2015), with PyTorch's constants.

use rayon::prelude::*;
use tch::nn::{self, OptimizerConfig, VarStore};
use tch::{Device, Tensor};

use super::kernels::{values_of, vectorized};
use crate::error::Result;

const DECAYS: [f32; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;
/// The weights of one task.
const CHUNK: usize = 1 << 15;

pub enum Adam {
    Libtorch(nn::Optimizer),
    /// libtorch's C++ Adam makes eight passes on one thread, which was a fifth of a step. This makes one, on all.
    Cpu {
        steps: i32,
        variables: Vec<(Tensor, [Vec<f32>; 2])>,
    },
}

impl Adam {
    pub fn new(variables: &VarStore) -> Result<Self> {
        if variables.device() != Device::Cpu {
            return Ok(Self::Libtorch(nn::Adam::default().build(variables, 0.0)?));
        }
        let with_moments = |variable: Tensor| {
            let zeros = vec![0.0; variable.numel()];
            (variable, [zeros.clone(), zeros])
        };
        Ok(Self::Cpu { steps: 0, variables: variables.trainable_variables().into_iter().map(with_moments).collect() })
    }

    /// Moves every variable by its gradient.
    pub fn step(&mut self, rate: f64) -> Result<()> {
        let (steps, variables) = match self {
            Self::Libtorch(adam) => {
                adam.set_lr(rate);
                adam.step();
                return Ok(());
            }
            Self::Cpu { steps, variables } => (steps, variables),
        };
        *steps += 1;
        let [first, second] = DECAYS.map(|decay| 1.0 - f64::from(decay).powi(*steps));
        let (size, correction) = ((rate / first) as f32, second.sqrt().recip() as f32);
        for (variable, [means, squares]) in variables {
            let gradient = variable.f_grad()?;
            // SAFETY: libtorch is idle while these slices live.
            let (weights, gradient) = unsafe { (&mut *values_of(variable), &*values_of(&gradient)) };
            let parts = (
                weights.par_chunks_mut(CHUNK),
                gradient.par_chunks(CHUNK),
                means.par_chunks_mut(CHUNK),
                squares.par_chunks_mut(CHUNK),
            );
            parts.into_par_iter().for_each(|(weights, gradient, means, squares)| {
                vectorized(
                    #[inline(always)]
                    || {
                        for (((weight, gradient), mean), square) in
                            weights.iter_mut().zip(gradient).zip(means).zip(squares)
                        {
                            *mean += (1.0 - DECAYS[0]) * (gradient - *mean);
                            *square += (1.0 - DECAYS[1]) * (gradient * gradient - *square);
                            *weight -= size * *mean / (square.sqrt() * correction + EPSILON);
                        }
                    },
                );
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_steps_are_libtorchs() {
        let start = Tensor::linspace(-3.0, 3.0, CHUNK as i64 + 7, tch::kind::FLOAT_CPU);
        let descend = |optimizer: fn(&VarStore) -> Adam| {
            let variables = VarStore::new(Device::Cpu);
            let mut x = variables.root().var_copy("x", &start);
            let mut adam = optimizer(&variables);
            for step in 1..30 {
                x.zero_grad();
                x.sin().sum(None).backward();
                adam.step(0.1 / f64::from(step)).unwrap();
            }
            x
        };
        let ours = descend(|variables| Adam::new(variables).unwrap());
        let expected = descend(|variables| Adam::Libtorch(nn::Adam::default().build(variables, 0.0).unwrap()));
        assert!(ours.allclose(&expected, 0.0, 1e-4, false) && !ours.allclose(&start, 0.0, 0.1, false));
    }
}
