//! Training on the CPU. The convolutions and the dense product are differentiated by hand, a row
//! at a time while it is in the cache. The head and the loss stay in libtorch.

use rand::{RngCore, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};

use super::network::{Gated, GatedCnn, Mode};
use super::passes::{self, Affine, Mask};
use super::{EPSILON, Geometry, HIDDEN};
use crate::error::Result;
use crate::features::matrix::{Matrix, tensor};
use crate::models::kernels::{View, multiply, multiply_in_parallel, values_of};
use crate::models::loss::Focal;
use crate::models::trainer::{Batch, Network, floats, give_gradients};

/// The rows whose sums one task gathers. It is fixed, so that sums round alike on any number of threads.
const TASK_ROWS: usize = 16;

pub struct Fused {
    network: GatedCnn,
    random: Xoshiro256PlusPlus,
    rows: Vec<[Trace; 3]>,
    /// The dense layer's input, and then its gradient.
    pooled: Vec<f32>,
}

/// What one layer keeps of one row for the way back.
struct Trace {
    both: Vec<f32>,
    mask: Vec<u8>,
    /// The layer's output, and then its gradient.
    output: Vec<f32>,
}

/// A layer's variables during one step, and the batch's statistics.
struct Layer {
    geometry: Geometry,
    weight: Vec<f32>,
    transposed: Vec<f32>,
    bias: Vec<f32>,
    threshold: u8,
    mean: Vec<f64>,
    deviation: Vec<f64>,
    /// With dropout's rescaling.
    norm: Affine,
}

impl Layer {
    fn new(gated: &Gated, mode: Mode) -> Result<Self> {
        Ok(Self {
            geometry: gated.geometry,
            weight: floats(&gated.both.weight)?,
            transposed: floats(&gated.both.weight.f_t_copy()?)?,
            bias: floats(&gated.both.bias)?,
            threshold: if mode == Mode::Training { (gated.dropout * 256.0).round() as u8 } else { 0 },
            mean: Vec::new(),
            deviation: Vec::new(),
            norm: Affine::default(),
        })
    }

    fn kept(&self) -> f64 {
        1.0 - f64::from(self.threshold) / 256.0
    }

    fn windows<'a>(&self, input: &'a [f32]) -> View<'a> {
        View::windows(input, self.geometry.positions, self.geometry.window(), self.geometry.inputs)
    }

    fn convolve(&self, input: &[f32], trace: &mut Trace, sums: &mut [f32]) {
        multiply(&mut trace.both, self.windows(input), View::of(&self.weight, self.bias.len()), false);
        passes::measure(&trace.both, &self.bias, sums);
    }

    /// Takes the batch's statistics from its sums, and moves the running ones towards them.
    fn normalize(&mut self, gated: &mut Gated, sums: &[f64], count: f64, mode: Mode) -> Result<()> {
        let (sums, squares) = sums.split_at(self.geometry.channels);
        self.mean = sums.iter().map(|sum| sum / count).collect();
        let variance: Vec<f64> =
            squares.iter().zip(&self.mean).map(|(squares, mean)| (squares / count - mean * mean).max(0.0)).collect();
        let unbiased: Vec<f64> = variance.iter().map(|variance| variance * count / (count - 1.0)).collect();
        for (running, batch) in [(&mut gated.mean, &self.mean), (&mut gated.variance, &unbiased)] {
            let _ = running.f_lerp_(&Tensor::f_from_slice(batch)?.f_to_kind(Kind::Float)?, mode.momentum())?;
        }
        self.deviation = variance.iter().map(|variance| (variance + EPSILON).sqrt()).collect();
        let (scale, shift) = (floats(&gated.scale)?, floats(&gated.shift)?);
        for channel in 0..self.geometry.channels {
            let factor = f64::from(scale[channel]) / self.deviation[channel];
            self.norm.factor.push((factor / self.kept()) as f32);
            self.norm.offset.push(((f64::from(shift[channel]) - factor * self.mean[channel]) / self.kept()) as f32);
        }
        Ok(())
    }

    fn activate(&self, trace: &mut Trace, random: &mut Xoshiro256PlusPlus) {
        random.fill_bytes(&mut trace.mask);
        passes::activate(
            &trace.both,
            &self.bias,
            &self.norm,
            Some(Mask { bytes: &trace.mask, threshold: self.threshold }),
            &mut trace.output,
        );
    }

    fn undrop(&self, trace: &mut Trace, sums: &mut [f32]) {
        passes::undrop(
            &trace.both,
            &self.bias,
            Mask { bytes: &trace.mask, threshold: self.threshold },
            &mut trace.output,
            sums,
        );
    }

    /// Sets batch norm's gradients from the sums of `undrop`. Returns how the batch's statistics
    /// spread the gradient over the gated values.
    fn unnormalize(&self, gated: &Gated, sums: &[f64], count: f64) -> Result<Affine> {
        let (sums, products) = sums.split_at(self.geometry.channels);
        let (mut of_scale, mut spread) = (Vec::new(), Affine::default());
        for channel in 0..self.geometry.channels {
            let (mean, deviation, direct) =
                (self.mean[channel], self.deviation[channel], f64::from(self.norm.factor[channel]));
            let along = (products[channel] - mean * sums[channel]) / deviation;
            let factor = -direct * along / count / deviation;
            of_scale.push(along / self.kept());
            spread.factor.push(factor as f32);
            spread.offset.push((-direct * sums[channel] / count - factor * mean) as f32);
        }
        set_gradient(&gated.scale, &of_scale)?;
        set_gradient(&gated.shift, &sums.iter().map(|sum| sum / self.kept()).collect::<Vec<_>>())?;
        Ok(spread)
    }
}

fn set_gradient(variable: &Tensor, values: &[f64]) -> Result<()> {
    Ok(variable.f_grad()?.f_copy_(&Tensor::f_from_slice(values)?.f_view_as(variable)?)?)
}

/// Visits each row on some thread, with `count` sums to add to and scratch. Returns the totals.
fn sweep<R: Send>(
    rows: &mut [R],
    count: usize,
    visit: impl Fn(usize, &mut R, &mut [f32], &mut Vec<f32>) + Sync,
) -> Vec<f64> {
    let task = |scratch: &mut Vec<f32>, (task, rows): (usize, &mut [R])| {
        let mut sums = vec![0.0; count];
        rows.iter_mut().enumerate().for_each(|(nth, row)| visit(task * TASK_ROWS + nth, row, &mut sums, scratch));
        sums
    };
    let parts: Vec<Vec<f32>> = rows.par_chunks_mut(TASK_ROWS).enumerate().map_init(Vec::new, task).collect();
    (0..count).map(|i| parts.iter().map(|part| f64::from(part[i])).sum()).collect()
}

impl Fused {
    /// `network` is on the CPU.
    pub fn new(network: GatedCnn, seed: u64) -> Result<Self> {
        give_gradients(network.variables())?;
        Ok(Self {
            network,
            random: Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(32) ^ 1),
            rows: Vec::new(),
            pooled: Vec::new(),
        })
    }

    /// Fills `pooled`.
    fn forward(&mut self, rows: &Matrix, mode: Mode) -> Result<Vec<Layer>> {
        let trace = |size: usize| Trace { both: vec![0.0; 2 * size], mask: vec![0; size], output: vec![0.0; size] };
        self.rows.resize_with(self.rows.len().max(rows.rows()), || {
            Geometry::all(rows.width).map(|geometry| trace(geometry.output_size()))
        });
        let mut layers =
            self.network.convolutions.iter().map(|gated| Layer::new(gated, mode)).collect::<Result<Vec<_>>>()?;
        let (count, seed) = (rows.rows(), self.random.next_u64());
        let random =
            |row: usize, layer: usize| Xoshiro256PlusPlus::seed_from_u64(seed.wrapping_add((3 * row + layer) as u64));
        for i in 0..3 {
            let (layer, before) = (&layers[i], &layers[..i]);
            let sums = sweep(&mut self.rows[..count], layer.bias.len(), |row, traces, sums, _| {
                let (earlier, own) = traces.split_at_mut(i);
                let input = match before.last().zip(earlier.last_mut()) {
                    Some((before, trace)) => {
                        before.activate(trace, &mut random(row, i - 1));
                        &trace.output
                    }
                    None => &rows.values[row * rows.width..][..rows.width],
                };
                layer.convolve(input, &mut own[0], sums);
            });
            let values = (count * layer.geometry.positions) as f64;
            layers[i].normalize(&mut self.network.convolutions[i], &sums, values, mode)?;
        }
        let last = &layers[2];
        self.pooled.resize(count * last.geometry.pooled_size(), 0.0);
        self.pooled.par_chunks_mut(last.geometry.pooled_size()).zip(&mut self.rows).enumerate().for_each(
            |(row, (pooled, [.., trace]))| {
                last.activate(trace, &mut random(row, 2));
                passes::pool(&trace.output, last.geometry.channels, pooled);
            },
        );
        Ok(layers)
    }

    /// Runs the dense layer and the head forth and back, and leaves `pooled` as its own gradient.
    fn head(&mut self, count: usize, loss: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let network = &self.network;
        let (weight, gradient) = (&network.dense.weight, network.dense.weight.f_grad()?);
        // SAFETY: both are contiguous f32 tensors on the CPU, which libtorch does not touch while
        // these slices live: the head's graph holds neither.
        let (weight, gradient) = unsafe { (&*values_of(weight), &mut *values_of(&gradient)) };
        let (weight, mut products) = (View::of(weight, HIDDEN), vec![0.0; count * HIDDEN]);
        multiply_in_parallel(&mut products, View::of(&self.pooled, weight.rows), weight);

        [&network.dense.bias, &network.output.weight, &network.output.bias]
            .iter()
            .for_each(|variable| variable.shallow_clone().zero_grad());
        let products = tensor(&products, HIDDEN, Device::Cpu)?.f_set_requires_grad(true)?;
        let loss = loss(&network.head(&products)?)?;
        loss.f_backward()?;

        let of_products = floats(&products.f_grad()?)?;
        multiply_in_parallel(
            gradient,
            View::of(&self.pooled, weight.rows).transposed(),
            View::of(&of_products, HIDDEN),
        );
        multiply_in_parallel(&mut self.pooled, View::of(&of_products, HIDDEN), weight.transposed());
        Ok(loss)
    }

    fn backward(&mut self, rows: &Matrix, layers: &[Layer]) -> Result<()> {
        let (traces, last) = (&mut self.rows[..rows.rows()], &layers[2]);
        let mut norm_sums = sweep(traces, last.bias.len(), |row, [.., trace], sums, _| {
            let size = last.geometry.pooled_size();
            passes::unpool(&mut trace.output, last.geometry.channels, &self.pooled[row * size..][..size]);
            last.undrop(trace, sums);
        });
        for (i, (layer, gated)) in layers.iter().zip(&self.network.convolutions).enumerate().rev() {
            let (geometry, before) = (layer.geometry, layers[..i].last());
            let spread = layer.unnormalize(gated, &norm_sums, (rows.rows() * geometry.positions) as f64)?;
            let (weights, biases) = (layer.weight.len(), layer.bias.len());
            let mut sums = sweep(
                traces,
                weights + biases + before.map_or(0, |before| before.bias.len()),
                |row, traces, sums, scratch| {
                    let (earlier, [own, ..]) = traces.split_at_mut(i) else { return };
                    let (of_weight, sums) = sums.split_at_mut(weights);
                    let (of_bias, sums) = sums.split_at_mut(biases);
                    scratch.resize(own.both.len() + geometry.positions * geometry.window(), 0.0);
                    let (of_both, of_windows) = scratch.split_at_mut(own.both.len());
                    passes::ungate(&own.both, &layer.bias, &own.output, &layer.norm.factor, &spread, of_both, of_bias);
                    let input =
                        earlier.last().map_or(&rows.values[row * rows.width..][..rows.width], |trace| &trace.output);
                    multiply(of_weight, layer.windows(input).transposed(), View::of(of_both, biases), true);
                    if let Some((before, trace)) = before.zip(earlier.last_mut()) {
                        multiply(
                            of_windows,
                            View::of(of_both, biases),
                            View::of(&layer.transposed, geometry.window()),
                            false,
                        );
                        passes::fold(of_windows, geometry.window(), geometry.inputs, &mut trace.output);
                        before.undrop(trace, sums);
                    }
                },
            );
            norm_sums = sums.split_off(weights + biases);
            set_gradient(&gated.both.weight, &sums[..weights])?;
            set_gradient(&gated.both.bias, &sums[weights..])?;
        }
        Ok(())
    }
}

impl Network for Fused {
    fn variables(&self) -> &VarStore {
        self.network.variables()
    }

    fn recenter(&mut self, rows: &Matrix, share: f64) -> Result<()> {
        self.forward(rows, Mode::Recentering(share)).map(drop)
    }

    fn backpropagate(&mut self, Batch { rows, labels, .. }: &Batch, loss: &Focal) -> Result<Tensor> {
        let layers = self.forward(rows, Mode::Training)?;
        let loss = self.head(rows.rows(), |logits| loss.of(logits, labels))?;
        self.backward(rows, &layers)?;
        Ok(loss)
    }
}
