//! The one trainer of networks: Adam, seeded shuffling, early stopping, and the best weights kept.

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use tch::nn::VarStore;
use tch::{Device, Tensor};

use super::adam::Adam;
use super::loss::Focal;
use super::{Epoch, Model, Task, Trained, Weight, Weights};
use crate::error::{Error, Result};
use crate::features::dataset::{Dataset, pick};
use crate::features::matrix::{Matrix, tensor};
use crate::features::windows::Past;
use crate::progress;

const RECENTERING_BATCHES: usize = 4;

pub struct Batch {
    pub rows: Matrix,
    pub past: Past,
    pub labels: Vec<u32>,
}

pub trait Network {
    fn variables(&self) -> &VarStore;

    /// Sets every variable's gradient for one batch, in training mode. Returns the loss.
    fn backpropagate(&mut self, batch: &Batch, loss: &Focal) -> Result<Tensor>;

    /// Moves batch norm's statistics by `share` of the way to those of these rows without dropout.
    /// A gate multiplies two noisy values, so the statistics that training saw are far from those
    /// of scoring.
    fn recenter(&mut self, _rows: &Matrix, _share: f64) -> Result<()> {
        Ok(())
    }
}

pub struct Schedule {
    pub epochs: usize,
    pub batch_size: usize,
    pub learning_rate: f64,
    /// The rate falls to zero along half a cosine.
    pub anneal: bool,
    /// The epochs without a better validation loss after which to stop.
    pub patience: usize,
}

/// `load` makes a model of the network's weights, to validate them.
pub fn train(
    network: &mut dyn Network,
    load: impl Fn(&Weights) -> Result<Box<dyn Model>>,
    loss: &Focal,
    schedule: &Schedule,
    task: &Task,
) -> Result<Trained> {
    let mut adam = Adam::new(network.variables())?;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(task.seed);
    tch::manual_seed(task.seed as i64);
    let total = (schedule.epochs * task.rows.labels.len()) as u64;
    let bar = progress::steps("training", total);
    let (mut curve, mut best) = (Vec::new(), (0, f64::INFINITY, Weights::new()));
    for epoch in 0..schedule.epochs {
        let mut sum = Tensor::f_zeros([], (tch::Kind::Double, task.device))?;
        let order = task.rows.shuffled(&mut random);
        // Equal batches, since a last one of a few rows would throw batch norm off.
        let batches = order.len().div_ceil(schedule.batch_size);
        for places in (0..batches).map(|nth| &order[nth * order.len() / batches..(nth + 1) * order.len() / batches]) {
            let (rows, past) = task.rows.with_past(places)?;
            let mean = network.backpropagate(&Batch { rows, past, labels: pick(&task.rows.labels, places) }, loss)?;
            let turned =
                if schedule.anneal { std::f64::consts::PI * bar.position() as f64 / total as f64 } else { 0.0 };
            adam.step(schedule.learning_rate * (1.0 + turned.cos()) / 2.0)?;
            sum = sum.f_add(&mean.f_detach()?.f_mul_scalar(places.len() as f64)?)?;
            bar.inc(places.len() as u64);
        }
        let training = sum.f_double_value(&[])? / task.rows.labels.len() as f64;
        if !training.is_finite() {
            return Err(Error::Data(format!("training diverged in epoch {}; lower `learning_rate`", epoch + 1)));
        }
        for (places, nth) in order.chunks(schedule.batch_size).take(RECENTERING_BATCHES).zip(1..) {
            network.recenter(&task.rows.take(places)?, 1.0 / f64::from(nth))?;
        }
        let weights = weights_of(network.variables())?;
        let validate = || -> Result<f64> {
            let logits = logits(load(&weights)?.as_ref(), task.validation, task.shape.classes)?;
            Ok(loss
                .of(&tensor(&logits.values, logits.width, Device::Cpu)?, &task.validation.labels)?
                .f_double_value(&[])?)
        };
        let validation = (!task.validation.labels.is_empty()).then(validate).transpose()?;
        let status = format!(
            "epoch {}: loss {training:.5}{}",
            epoch + 1,
            validation.map(|loss| format!(", on validation {loss:.5}")).unwrap_or_default()
        );
        tracing::info!("{status}");
        bar.set_message(status);
        curve.push(Epoch { training: Some(training), validation });
        if epoch == 0 || validation.is_none_or(|loss| loss < best.1) {
            best = (epoch, validation.unwrap_or(f64::INFINITY), weights);
        } else if epoch - best.0 >= schedule.patience {
            break;
        }
    }
    Ok(Trained { weights: best.2, curve, ..Trained::default() })
}

pub fn logits(model: &dyn Model, rows: &Dataset, classes: usize) -> Result<Matrix> {
    let all: Vec<usize> = (0..rows.labels.len()).collect();
    rows.map(&all, classes, |rows, past| Ok(model.logits(model.score_after(rows, past)?)))
}

/// A variable has a gradient to write to only after a backward pass.
pub fn give_gradients(variables: &VarStore) -> Result<()> {
    variables
        .trainable_variables()
        .iter()
        .try_for_each(|variable| Ok(variable.f_sum(tch::Kind::Float)?.f_backward()?))
}

pub fn floats(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(Vec::try_from(tensor.f_detach()?.f_flatten(0, -1)?)?)
}

pub fn weights_of(variables: &VarStore) -> Result<Weights> {
    let weight = |(name, tensor): (String, Tensor)| {
        Ok((
            name,
            Weight::Floats {
                shape: tensor.size().iter().map(|&length| length as usize).collect(),
                values: floats(&tensor)?,
            },
        ))
    };
    variables.variables().into_iter().map(weight).collect()
}

/// Gives the variables these weights, which must have their names and shapes.
pub fn restore(variables: &VarStore, weights: &Weights) -> Result<()> {
    let _no_grad = tch::no_grad_guard();
    for (name, mut variable) in variables.variables() {
        match weights.get(&name) {
            Some(Weight::Floats { values, .. }) if values.len() == variable.numel() => {
                variable.f_copy_(&Tensor::f_from_slice(values)?.f_view_as(&variable)?)?
            }
            _ => return Err(Error::Data(format!("the model's `{name}` is missing, or has the wrong size"))),
        }
    }
    Ok(())
}
