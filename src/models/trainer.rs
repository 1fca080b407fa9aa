//! The one trainer of networks: Adam, seeded shuffling, early stopping, and the best weights kept.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use tch::nn::VarStore;
use tch::{Device, Tensor};

use super::adam::Adam;
use super::loss::Focal;
use super::{Config, Epoch, Model, Task, Trained, Weight, Weights};
use crate::error::{Error, Result};
use crate::features::dataset::Dataset;
use crate::features::matrix::{Matrix, tensor};
use crate::progress;

const RECENTERING_BATCHES: usize = 4;

/// From a batch's logits to its loss.
pub type Loss<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

pub trait Network {
    fn variables(&self) -> &VarStore;

    /// Sets every variable's gradient for one batch, in training mode. Returns the loss.
    fn backpropagate(&mut self, rows: &Matrix, loss: Loss) -> Result<Tensor>;

    /// Moves batch norm's statistics by `share` of the way to those of these rows without dropout.
    /// A gate multiplies two noisy values, so the statistics that training saw are far from those
    /// of scoring.
    fn recenter(&mut self, rows: &Matrix, share: f64) -> Result<()>;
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

/// `config` loads the network's weights as a model, to validate them.
pub fn train(
    network: &mut dyn Network,
    config: &dyn Config,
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
        let mut sample = Vec::new();
        for shard in shuffled(task.rows.shards(), &mut random) {
            let (rows, labels) = task.rows.shard(shard)?;
            let order = shuffled(labels.len(), &mut random);
            sample = order
                .chunks(schedule.batch_size)
                .take(RECENTERING_BATCHES)
                .map(|batch| rows.take(batch.iter().copied()))
                .collect();
            // Equal batches, since a last one of a few rows would throw batch norm off.
            let batches = order.len().div_ceil(schedule.batch_size);
            for batch in (0..batches).map(|nth| &order[nth * order.len() / batches..(nth + 1) * order.len() / batches])
            {
                let labels: Vec<u32> = batch.iter().map(|&row| labels[row]).collect();
                let mean =
                    network.backpropagate(&rows.take(batch.iter().copied()), &|logits| loss.of(logits, &labels))?;
                let turned =
                    if schedule.anneal { std::f64::consts::PI * bar.position() as f64 / total as f64 } else { 0.0 };
                adam.step(schedule.learning_rate * (1.0 + turned.cos()) / 2.0)?;
                sum = sum.f_add(&mean.f_detach()?.f_mul_scalar(batch.len() as f64)?)?;
                bar.inc(batch.len() as u64);
            }
        }
        let training = sum.f_double_value(&[])? / task.rows.labels.len() as f64;
        if !training.is_finite() {
            return Err(Error::Data(format!("training diverged in epoch {}; lower `learning_rate`", epoch + 1)));
        }
        sample.iter().zip(1..).try_for_each(|(rows, nth)| network.recenter(rows, 1.0 / f64::from(nth)))?;
        let weights = weights_of(network.variables())?;
        let validate = || -> Result<f64> {
            let logits =
                logits(config.load(&weights, task.shape, task.device)?.as_ref(), task.validation, task.shape.classes)?;
            Ok(loss
                .of(&tensor(&logits.values, logits.width, Device::Cpu)?, &task.validation.labels)?
                .f_double_value(&[])?)
        };
        let validation = (task.validation.shards() > 0).then(validate).transpose()?;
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

fn shuffled(count: usize, random: &mut Xoshiro256PlusPlus) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    order.shuffle(random);
    order
}

pub fn logits(model: &dyn Model, rows: &Dataset, classes: usize) -> Result<Matrix> {
    let mut values = Vec::new();
    for shard in 0..rows.shards() {
        values.extend(model.logits(model.score(&rows.shard(shard)?.0)?).values);
    }
    Ok(Matrix { values, width: classes })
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
