//! Matrix products and vector dispatch for the networks' fast paths on the CPU.

#[cfg(target_arch = "x86_64")]
mod bf16;
mod product;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::product::{View, multiply, multiply_in_parallel};

/// Runs `work` compiled for this processor. Only what is inlined into it gains.
#[inline(always)]
pub fn vectorized(work: impl FnOnce()) {
    pulp::Arch::new().dispatch(work);
}

/// The numbers that scoring multiplies. `auto` is bf16 where the processor has it.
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
}

impl Packed {
    /// `values` has a row for each input.
    pub fn new(values: Vec<f32>, columns: usize, precision: Precision) -> Self {
        #[cfg(target_arch = "x86_64")]
        if precision == Precision::Auto
            && let Some(panels) = bf16::Panels::new(&values, columns)
        {
            return Self::Bf16(panels);
        }
        Self::F32 { values, columns }
    }

    /// Sets `output` to the products of `rows` rows of `input`, which begin `step` apart and may
    /// overlap. Returns the step between the rows of `output`.
    pub fn apply(
        &self,
        input: &[f32],
        rows: usize,
        step: usize,
        output: &mut Vec<f32>,
        scratch: &mut Vec<u32>,
    ) -> usize {
        match self {
            Self::F32 { values, columns } => {
                let weights = View::of(values, *columns);
                output.resize(output.len().max(rows * columns), 0.0);
                multiply(&mut output[..rows * columns], View::windows(input, rows, weights.rows, step), weights, false);
                *columns
            }
            #[cfg(target_arch = "x86_64")]
            Self::Bf16(panels) => panels.apply(input, rows, step, output, scratch),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_precision_gives_the_plain_sum(rows in 1..20_usize, depth in 1..40_usize, columns in 1..140_usize, step in 1..9_usize) {
            // Small whole numbers are exact in bf16 too.
            let (depth, step) = (2 * depth, 2 * step);
            let input: Vec<f32> = (0..(rows - 1) * step + depth).map(|i| (i * 7 % 11) as f32 - 5.0).collect();
            let weights: Vec<f32> = (0..depth * columns).map(|i| (i * 5 % 13) as f32 - 6.0).collect();
            for precision in [Precision::F32, Precision::Auto] {
                let mut output = Vec::new();
                let stride = Packed::new(weights.clone(), columns, precision).apply(&input, rows, step, &mut output, &mut Vec::new());
                for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                    let expected: f32 = (0..depth).map(|k| input[row * step + k] * weights[k * columns + column]).sum();
                    prop_assert_eq!(output[row * stride + column], expected);
                }
            }
        }
    }
}
