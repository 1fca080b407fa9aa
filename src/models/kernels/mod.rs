//! Matrix products and vector dispatch for the networks' fast paths on the CPU.

#[cfg(target_arch = "x86_64")]
mod bf16;
#[cfg(target_arch = "x86_64")]
mod int16;
pub mod lanes;
mod product;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Tensor};

pub use self::product::{View, multiply, multiply_in_parallel};

/// Runs `work` compiled for this processor. Only what is inlined into it gains.
#[inline(always)]
pub fn vectorized(work: impl FnOnce()) {
    pulp::Arch::new().dispatch(work);
}

/// The numbers of a contiguous f32 tensor on the CPU.
pub fn values_of(tensor: &Tensor) -> *mut [f32] {
    assert!(
        tensor.defined() && tensor.is_contiguous() && (tensor.kind(), tensor.device()) == (Kind::Float, Device::Cpu)
    );
    std::ptr::slice_from_raw_parts_mut(tensor.data_ptr().cast(), tensor.numel())
}

/// The numbers that a network multiplies. `auto` is 16 bits where the processor gains by that: bf16, or else whole numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    Auto,
    F32,
}

/// A layer's weights, laid out once for many products.
pub enum Packed {
    F32 {
        values: Vec<f32>,
        columns: usize,
    },
    #[cfg(target_arch = "x86_64")]
    Bf16(bf16::Panels),
    #[cfg(target_arch = "x86_64")]
    Int16(int16::Panels),
}

impl Packed {
    /// `values` has a row for each input.
    pub fn new(values: &[f32], columns: usize, precision: Precision) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(panels) = (precision == Precision::Auto).then(|| bf16::Panels::new(values, columns)).flatten() {
            return Self::Bf16(panels);
        }
        Self::without_bf16(View::of(values, columns), precision)
    }

    /// `values` has a column for each input.
    pub fn transposed(values: &[f32], inputs: usize, precision: Precision) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(panels) = (precision == Precision::Auto).then(|| bf16::Panels::transposed(values, inputs)).flatten()
        {
            return Self::Bf16(panels);
        }
        Self::without_bf16(View::of(values, inputs).transposed(), precision)
    }

    fn without_bf16(weights: View, precision: Precision) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(panels) = (precision == Precision::Auto).then(|| int16::Panels::new(weights)).flatten() {
            return Self::Int16(panels);
        }
        Self::F32 { values: weights.to_vec(), columns: weights.columns }
    }

    /// Sets `output` to the products of `rows` rows of `input`, which begin `step` apart and may overlap.
    pub fn apply(&self, input: &[f32], rows: usize, step: usize, output: &mut [f32], scratch: &mut Vec<u32>) {
        match self {
            Self::F32 { values, columns } => {
                let weights = View::of(values, *columns);
                multiply(&mut output[..rows * columns], View::windows(input, rows, weights.rows, step), weights, false);
            }
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(panels) => panels.apply(input, rows, step, output, scratch),
            #[cfg(target_arch = "x86_64")]
            Self::Int16(panels) => panels.apply(input, rows, step, output),
        }
    }

    /// Each row's product plus `bias`, and perhaps a ReLU. The rows beside one do not change a bit of its result.
    pub fn affine(&self, input: &[f32], bias: &[f32], relu: bool) -> Vec<f32> {
        // gemm orders its sums by the shape, so it always gets the same one.
        const ROWS: usize = 96;
        let floor = if relu { 0.0 } else { f32::NEG_INFINITY };
        let weights = match self {
            Self::F32 { values, columns } => View::of(values, *columns),
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(panels) => return panels.affine(input, bias, floor),
            #[cfg(target_arch = "x86_64")]
            Self::Int16(panels) => return panels.affine(input, bias, floor),
        };
        let (rows, mut block) = (input.len() / weights.rows, vec![0.0; ROWS * weights.rows]);
        let mut output = bias.repeat(rows.next_multiple_of(ROWS));
        for (input, output) in input.chunks(block.len()).zip(output.chunks_mut(ROWS * bias.len())) {
            block[..input.len()].copy_from_slice(input);
            multiply(output, View::of(&block, weights.rows), weights, true);
            output.iter_mut().for_each(|value| *value = if *value < floor { floor } else { *value });
        }
        output.truncate(rows * bias.len());
        output
    }
}

/// Adds aᵀ b to `sums`. The two have these widths, and the same number of rows.
pub fn add_transposed_product(sums: &mut [f32], a: &[f32], b: &[f32], widths: [usize; 2], precision: Precision) {
    #[cfg(target_arch = "x86_64")]
    if precision == Precision::Auto && bf16::add_transposed_product(sums, a, b, widths) {
        return;
    }
    multiply(sums, View::of(a, widths[0]).transposed(), View::of(b, widths[1]), true);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn transposed_products_give_the_plain_sums(rows in 1..120_usize, inputs in 1..140_usize, columns in 1..140_usize) {
            let whole = |count: usize, factor: usize| (0..count).map(|i| (i * factor % 11) as f32 - 5.0).collect::<Vec<_>>();
            let (a, b, weights, bias) = (whole(rows * inputs, 7), whole(rows * columns, 3), whole(columns * inputs, 5), whole(columns, 2));
            for precision in [Precision::F32, Precision::Auto] {
                let (mut sums, output) = (weights.clone(), Packed::transposed(&weights, inputs, precision).affine(&a, &bias, true));
                add_transposed_product(&mut sums, &b, &a, [columns, inputs], precision);
                let product = |i: usize| (0..inputs).map(|k| a[i / columns * inputs + k] * weights[i % columns * inputs + k]).sum::<f32>();
                prop_assert_eq!(output.iter().map(|sum| sum.round()).collect::<Vec<_>>(), (0..rows * columns).map(|i| (product(i) + bias[i % columns]).max(0.0)).collect::<Vec<_>>());
                let sum = |i: usize| (0..rows).map(|row| b[row * columns + i / inputs] * a[row * inputs + i % inputs]).sum::<f32>();
                prop_assert_eq!(sums, (0..weights.len()).map(|i| weights[i] + sum(i)).collect::<Vec<_>>());
            }
        }

        #[test]
        fn every_precision_gives_the_plain_sum(rows in 1..120_usize, depth in 1..40_usize, columns in 1..140_usize, step in 1..9_usize) {
            // Small whole numbers are exact in bf16 too, and nearly so in int16.
            let (depth, step) = (2 * depth, 2 * step);
            let input: Vec<f32> = (0..(rows - 1) * step + depth).map(|i| (i * 7 % 11) as f32 - 5.0).collect();
            let weights: Vec<f32> = (0..depth * columns).map(|i| (i * 5 % 13) as f32 - 6.0).collect();
            for precision in [Precision::F32, Precision::Auto] {
                let mut output = vec![0.0; rows * columns];
                Packed::new(&weights, columns, precision).apply(&input, rows, step, &mut output, &mut Vec::new());
                for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                    let expected: f32 = (0..depth).map(|k| input[row * step + k] * weights[k * columns + column]).sum();
                    prop_assert_eq!(output[row * columns + column].round(), expected);
                }
            }
        }
    }
}
