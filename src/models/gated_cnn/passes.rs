//! The work between the matrix products, for one row at a time.
//!
//! `both` is a convolution's output: for each position, the linear half and then the gate. Channels
//! go 16 at a time, in loops that the compiler turns into the processor's widest vectors.

use std::array::from_fn;

use crate::models::kernels::lanes::{LANES, Lanes, add, lanes, lanes_mut, mul};
use crate::models::kernels::vectorized;

/// `value` where `gate` is open, and otherwise 0.
#[inline(always)]
fn if_open(gate: Lanes, value: Lanes) -> Lanes {
    from_fn(|i| if gate[i] > 0.0 { value[i] } else { 0.0 })
}

/// `value` where its random byte is at least `threshold`, and otherwise 0.
#[inline(always)]
fn if_kept(bytes: &[u8; LANES], threshold: u8, value: Lanes) -> Lanes {
    if_open(from_fn(|i| f32::from(bytes[i]) - (f32::from(threshold) - 0.5)), value)
}

/// One group of channels of a layer.
#[derive(Clone, Copy)]
struct Group {
    index: usize,
    groups: usize,
    linear_bias: Lanes,
    gate_bias: Lanes,
}

impl Group {
    #[inline(always)]
    fn all(bias: &[f32]) -> impl Iterator<Item = Self> {
        let (bias, groups) = (lanes(bias), bias.len() / 2 / LANES);
        (0..groups).map(move |index| Self { index, groups, linear_bias: bias[index], gate_bias: bias[groups + index] })
    }

    /// At each position: its index among the outputs' lanes, the linear half, and the gate after its ReLU.
    #[inline(always)]
    fn each(self, both: &[f32], mut visit: impl FnMut(usize, Lanes, Lanes)) {
        for (position, both) in lanes(both).chunks_exact(2 * self.groups).enumerate() {
            let gate = add(both[self.groups + self.index], self.gate_bias);
            visit(position * self.groups + self.index, add(both[self.index], self.linear_bias), if_open(gate, gate));
        }
    }

    #[inline(always)]
    fn of(self, channels: &[f32]) -> Lanes {
        lanes(channels)[self.index]
    }

    /// Adds to this group's place in each half of `sums`.
    #[inline(always)]
    fn add_to(self, sums: &mut [f32], first: Lanes, second: Lanes) {
        let sums = lanes_mut(sums);
        sums[self.index] = add(sums[self.index], first);
        sums[self.groups + self.index] = add(sums[self.groups + self.index], second);
    }
}

/// Batch norm as a factor and an offset for each channel.
#[derive(Clone, Default)]
pub struct Affine {
    pub factor: Vec<f32>,
    pub offset: Vec<f32>,
}

/// A random byte for each output. It is dropped if its byte is under the threshold.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    pub bytes: &'a [u8],
    pub threshold: u8,
}

/// Adds each channel's sum of gated values, and then of their squares, to `sums`.
pub fn measure(both: &[f32], bias: &[f32], sums: &mut [f32]) {
    vectorized(
        #[inline(always)]
        || {
            for group in Group::all(bias) {
                let (mut sum, mut squares) = ([0.0; LANES], [0.0; LANES]);
                group.each(
                    both,
                    #[inline(always)]
                    |_, linear, gate| {
                        let gated = mul(linear, gate);
                        (sum, squares) = (add(sum, gated), add(squares, mul(gated, gated)));
                    },
                );
                group.add_to(sums, sum, squares);
            }
        },
    );
}

/// Gates, normalises and drops out.
pub fn activate(both: &[f32], bias: &[f32], norm: &Affine, mask: Option<Mask>, output: &mut [f32]) {
    let output = lanes_mut(output);
    vectorized(
        #[inline(always)]
        || {
            for group in Group::all(bias) {
                let (factor, offset) = (group.of(&norm.factor), group.of(&norm.offset));
                group.each(
                    both,
                    #[inline(always)]
                    |at, linear, gate| {
                        let normal = add(mul(mul(linear, gate), factor), offset);
                        output[at] = match mask {
                            Some(mask) => if_kept(&lanes(mask.bytes)[at], mask.threshold, normal),
                            None => normal,
                        };
                    },
                );
            }
        },
    );
}

/// The greater of each two positions.
pub fn pool(input: &[f32], channels: usize, output: &mut [f32]) {
    let groups = channels / LANES;
    vectorized(
        #[inline(always)]
        || {
            for (pair, output) in lanes(input).chunks_exact(2 * groups).zip(lanes_mut(output).chunks_exact_mut(groups))
            {
                for (group, output) in output.iter_mut().enumerate() {
                    let (first, second) = (pair[group], pair[groups + group]);
                    *output = from_fn(|i| if second[i] > first[i] { second[i] } else { first[i] });
                }
            }
        },
    );
}

/// Replaces pooling's input with its gradient.
pub fn unpool(values: &mut [f32], channels: usize, gradient: &[f32]) {
    let groups = channels / LANES;
    values[2 * gradient.len()..].fill(0.0);
    vectorized(
        #[inline(always)]
        || {
            for (pair, gradient) in
                lanes_mut(values).chunks_exact_mut(2 * groups).zip(lanes(gradient).chunks_exact(groups))
            {
                for (group, &gradient) in gradient.iter().enumerate() {
                    let (first, second) = (pair[group], pair[groups + group]);
                    let to_second = if_open(from_fn(|i| second[i] - first[i]), gradient);
                    (pair[group], pair[groups + group]) = (from_fn(|i| gradient[i] - to_second[i]), to_second);
                }
            }
        },
    );
}

/// Takes `gradient` back through dropout. Adds each channel's sum of it, and then of its product
/// with the gated value, to `sums`.
pub fn undrop(both: &[f32], bias: &[f32], mask: Mask, gradient: &mut [f32], sums: &mut [f32]) {
    let gradient = lanes_mut(gradient);
    vectorized(
        #[inline(always)]
        || {
            for group in Group::all(bias) {
                let (mut sum, mut products) = ([0.0; LANES], [0.0; LANES]);
                group.each(
                    both,
                    #[inline(always)]
                    |at, linear, gate| {
                        let kept = if_kept(&lanes(mask.bytes)[at], mask.threshold, gradient[at]);
                        gradient[at] = kept;
                        (sum, products) = (add(sum, kept), add(products, mul(kept, mul(linear, gate))));
                    },
                );
                group.add_to(sums, sum, products);
            }
        },
    );
}

/// Takes `gradient` back through batch norm and the gate, to the gradient of `both`, and adds that
/// to `bias_gradient`. A gated value g has the gradient `direct` · gradient + `spread`(g).
pub fn ungate(
    both: &[f32],
    bias: &[f32],
    gradient: &[f32],
    direct: &[f32],
    spread: &Affine,
    output: &mut [f32],
    bias_gradient: &mut [f32],
) {
    let (gradient, output) = (lanes(gradient), lanes_mut(output));
    vectorized(
        #[inline(always)]
        || {
            for group in Group::all(bias) {
                let (direct, factor, offset) = (group.of(direct), group.of(&spread.factor), group.of(&spread.offset));
                let (mut linear_sum, mut gate_sum) = ([0.0; LANES], [0.0; LANES]);
                group.each(
                    both,
                    #[inline(always)]
                    |at, linear, gate| {
                        let of_gated = add(mul(direct, gradient[at]), add(mul(factor, mul(linear, gate)), offset));
                        let (of_linear, of_gate) = (mul(of_gated, gate), if_open(gate, mul(of_gated, linear)));
                        let first = 2 * at - group.index;
                        (output[first], output[first + group.groups]) = (of_linear, of_gate);
                        (linear_sum, gate_sum) = (add(linear_sum, of_linear), add(gate_sum, of_gate));
                    },
                );
                group.add_to(bias_gradient, linear_sum, gate_sum);
            }
        },
    );
}

/// Sets `output` to the sum of overlapping `windows`, which begin `step` apart.
pub fn fold(windows: &[f32], window: usize, step: usize, output: &mut [f32]) {
    output.fill(0.0);
    vectorized(
        #[inline(always)]
        || {
            for (position, window) in windows.chunks_exact(window).enumerate() {
                for (sum, &value) in lanes_mut(&mut output[position * step..]).iter_mut().zip(lanes(window)) {
                    *sum = add(*sum, value);
                }
            }
        },
    );
}
