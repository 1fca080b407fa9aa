//! The gated convolutional network for intrusion detection; docs/models.md sets it beside its paper.
//!
//! `network` defines it in libtorch, for any device. `fused` trains and `inference` scores the same
//! function faster on the CPU, and are tested against it.

mod fused;
mod inference;
mod network;
mod passes;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tch::Device;

use self::network::GatedCnn;
use super::kernels::Precision;
use super::loss::Focal;
use super::trainer::{self, Network, Schedule};
use super::{Model, Shape, Task, Trained, Weights};
use crate::error::Result;
use crate::features::encoder::{Encoding, Width};
use crate::features::scaling::Scaling;

/// The kernel and the output channels of each gated convolution.
const CONVOLUTIONS: [(usize, usize); 3] = [(3, 16), (2, 32), (1, 64)];
const HIDDEN: usize = 250;
/// The shortest row that leaves something to pool.
const LEAST_WIDTH: usize = 5;
/// Batch norm's constants, as in PyTorch.
const MOMENTUM: f64 = 0.1;
const EPSILON: f64 = 1e-5;

/// Three gated convolutions, max-pooling and a dense layer, under the focal loss.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// `paper` starts from the paper's settings, in place of these defaults.
    preset: Preset,
    /// How numbers are brought to the range from 0 to 1.
    scaling: Scaling,
    /// Pad the encoded row to this length, or cut the slots that vary least.
    #[schemars(range(min = 5, max = 4096))]
    width: Option<usize>,
    /// Cut the encoded row to a square number of slots, if `width` is not set.
    square: bool,
    /// The share that is dropped after each convolution.
    #[schemars(inner(range(min = 0, max = 0.95)))]
    dropout: [f64; 3],
    /// The focal loss's weight of one side; the other gets 1 − α.
    #[schemars(range(min = 0.01, max = 0.99))]
    alpha: f32,
    /// The side that gets α.
    alpha_for: Side,
    /// The focal loss's exponent; 0 gives cross-entropy.
    #[schemars(range(min = 0, max = 10))]
    gamma: f64,
    /// Adam's rate.
    #[schemars(range(min = 0.000001, max = 1))]
    learning_rate: f64,
    /// Let the rate fall to zero along half a cosine.
    anneal: bool,
    /// The rows of one step.
    #[schemars(range(min = 2, max = 16384))]
    batch_size: usize,
    /// The most passes over the rows. By default, as many as make about a million rows, from 2 to 100.
    #[schemars(range(min = 1, max = 100_000))]
    epochs: Option<usize>,
    /// The epochs without a better validation loss after which to stop.
    #[schemars(range(min = 1))]
    patience: usize,
    /// `auto` multiplies in 16 bits where the processor gains by that.
    precision: Precision,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Preset {
    Default,
    Paper,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Side {
    Attacks,
    Benign,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            preset: Preset::Default,
            scaling: Scaling::Quantile,
            width: None,
            dropout: [0.0, 0.0, 0.2],
            alpha: 0.5,
            learning_rate: 1e-3,
            anneal: true,
            epochs: None,
            ..Self::paper()
        }
    }
}

impl Config {
    fn paper() -> Self {
        Self {
            preset: Preset::Paper,
            scaling: Scaling::MinMax,
            width: Some(128),
            square: false,
            dropout: [0.6, 0.5, 0.4],
            alpha: 0.2,
            alpha_for: Side::Attacks,
            gamma: 2.0,
            learning_rate: 1e-4,
            anneal: false,
            batch_size: 256,
            epochs: Some(200),
            patience: 10,
            precision: Precision::Auto,
        }
    }
}

impl super::Config for Config {
    fn preset(given: &Value) -> Self {
        if given["preset"] == "paper" { Self::paper() } else { Self::default() }
    }

    fn encoding(&self) -> Encoding {
        let otherwise = if self.square { Width::Square } else { Width::AtLeast(LEAST_WIDTH) };
        Encoding::Network { scaling: self.scaling, width: self.width.map_or(otherwise, Width::Exactly) }
    }

    fn train(&self, task: &Task) -> Result<Trained> {
        let plain = GatedCnn::new(task.shape, self.dropout, task.seed, task.device)?;
        let mut network: Box<dyn Network> = match task.device {
            Device::Cpu => Box::new(fused::Fused::new(plain, task.seed)?),
            _ => Box::new(plain),
        };
        let gets_alpha = |class| (class == task.benign) == (self.alpha_for == Side::Benign);
        let alpha = (0..task.shape.classes)
            .map(|class| if gets_alpha(class) { self.alpha } else { 1.0 - self.alpha })
            .collect();
        let schedule = Schedule {
            epochs: self.epochs.unwrap_or((1_000_000 / task.rows.labels.len()).clamp(2, 100)),
            batch_size: self.batch_size,
            learning_rate: self.learning_rate,
            anneal: self.anneal,
            patience: self.patience,
        };
        trainer::train(
            network.as_mut(),
            |weights| self.load(weights, task.shape, task.device),
            &Focal { alpha, gamma: self.gamma },
            &schedule,
            task,
        )
    }

    fn load(&self, weights: &Weights, shape: Shape, device: Device) -> Result<Box<dyn Model>> {
        let plain = GatedCnn::new(shape, self.dropout, 0, device)?;
        trainer::restore(plain.variables(), weights)?;
        Ok(match device {
            Device::Cpu => Box::new(inference::Inference::new(&plain, self.precision)?),
            _ => Box::new(std::sync::Mutex::new(plain)),
        })
    }
}

/// The sizes of one gated convolution.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    kernel: usize,
    inputs: usize,
    channels: usize,
    /// Of its output.
    positions: usize,
}

impl Geometry {
    fn all(width: usize) -> [Self; 3] {
        let mut last = Self { kernel: 1, inputs: 1, channels: 1, positions: width };
        CONVOLUTIONS.map(|(kernel, channels)| {
            last = Self { kernel, inputs: last.channels, channels, positions: last.positions + 1 - kernel };
            last
        })
    }

    /// The inputs that one position reads.
    fn window(self) -> usize {
        self.kernel * self.inputs
    }

    fn output_size(self) -> usize {
        self.positions * self.channels
    }

    fn pooled_size(self) -> usize {
        self.positions / 2 * self.channels
    }
}

#[cfg(test)]
mod tests;
