//! Products in 16-bit whole numbers, on AVX2, which multiplies twice as many of them at once as of f32.
//!
//! Each row and each column of weights is scaled to one length. No sum can then overflow (Cauchy-Schwarz), and a
//! product is within about a ten-thousandth of the two lengths' product.

use std::arch::x86_64::{__m256i, _mm256_add_epi32, _mm256_madd_epi16, _mm256_set1_epi32, _mm256_setzero_si256};
use std::array::from_fn;
use std::mem::transmute;

use super::View;
use super::lanes::{LANES, Lanes, ROUND, dot, fma, lanes, lanes_mut, mul, splat};

const LENGTH: f32 = 32_000.0;
/// A tile's sums take 12 of the 16 registers.
const TILE_ROWS: usize = 6;
/// The rows that meet a panel while it is in a near cache.
const BLOCK_ROWS: usize = 4 * TILE_ROWS;
/// With fewer, the rounding costs more than the products gain.
const LEAST_INPUTS: usize = 48;

/// Two rows of 16 weights, as a pair for each column.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Pairs([u32; LANES]);

/// Weights in panels of 16 columns. One exists only where the processor can multiply it.
pub struct Panels {
    pairs: Vec<Pairs>,
    /// What 1 stands for in each column.
    units: Vec<f32>,
    inputs: usize,
    columns: usize,
}

impl Panels {
    /// `weights` has a row for each input.
    pub fn new(weights: View) -> Option<Self> {
        // With AVX-512, f32 is as fast.
        let gains = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && !is_x86_feature_detected!("avx512f")
            && weights.rows >= LEAST_INPUTS;
        // SAFETY: the instructions are there.
        gains.then(|| unsafe { Self::pack(weights) })
    }

    #[target_feature(enable = "avx2,fma")]
    fn pack(weights: View) -> Self {
        let (inputs, columns, depth) = (weights.rows, weights.columns, weights.rows.div_ceil(2));
        let mut pairs = vec![Pairs([0; LANES]); columns.div_ceil(LANES) * depth];
        let (mut units, mut words) = (vec![0.0; columns.next_multiple_of(LANES)], vec![0; depth]);
        for (column, values) in weights.transposed().to_vec().chunks_exact(inputs).enumerate() {
            units[column] = round(values, &mut words);
            let panel = &mut pairs[column / LANES * depth..];
            panel.iter_mut().zip(&words).for_each(|(pairs, &word)| pairs.0[column % LANES] = word);
        }
        Self { pairs, units, inputs, columns }
    }

    /// As [`super::Packed::apply`].
    pub fn apply(&self, input: &[f32], rows: usize, step: usize, output: &mut [f32]) {
        let mut output = output.chunks_exact_mut(self.columns);
        let write = |row: &[f32]| output.next().expect("the output has room").copy_from_slice(row);
        // SAFETY: `new` has found the instructions.
        unsafe { self.multiply(input, [rows, step], (&[], f32::NEG_INFINITY), write) };
    }

    /// As [`super::Packed::affine`].
    pub fn affine(&self, input: &[f32], bias: &[f32], floor: f32) -> Vec<f32> {
        let rows = input.len() / self.inputs;
        let mut output = Vec::with_capacity(rows * self.columns);
        // SAFETY: `new` has found the instructions.
        unsafe { self.multiply(input, [rows, self.inputs], (bias, floor), |row| output.extend_from_slice(row)) };
        output
    }

    /// Gives `each` the result of every row.
    #[target_feature(enable = "avx2,fma")]
    fn multiply(
        &self,
        input: &[f32],
        [rows, step]: [usize; 2],
        (bias, floor): (&[f32], f32),
        mut each: impl FnMut(&[f32]),
    ) {
        let mut bias = bias.to_vec();
        bias.resize(self.units.len(), 0.0);
        let (depth, panels) = (self.inputs.div_ceil(2), self.units.len() / LANES);
        // The rows that fill the last tile hold whatever was there, and their products go unread.
        let (mut words, mut units) = (vec![0; BLOCK_ROWS * depth], [0.0; BLOCK_ROWS]);
        let mut output = vec![0.0; BLOCK_ROWS * self.units.len()];
        for top in (0..rows).step_by(BLOCK_ROWS) {
            let count = BLOCK_ROWS.min(rows - top);
            for (row, words) in words.chunks_exact_mut(depth).enumerate().take(count) {
                units[row] = round(&input[(top + row) * step..][..self.inputs], words);
            }
            for (nth, panel) in self.pairs.chunks_exact(depth).enumerate() {
                let (own, bias) = (lanes(&self.units)[nth], lanes(&bias)[nth]);
                for first in (0..count).step_by(TILE_ROWS) {
                    for (sums, row) in tile(&words[first * depth..], panel).iter().zip(first..) {
                        let sums: Lanes = fma(from_fn(|i| sums[i] as f32), mul(own, splat(units[row])), bias);
                        lanes_mut(&mut output)[row * panels + nth] =
                            from_fn(|i| if sums[i] < floor { floor } else { sums[i] });
                    }
                }
            }
            output.chunks_exact(self.units.len()).take(count).for_each(|row| each(&row[..self.columns]));
        }
    }
}

/// Writes the values as whole numbers, two to a word, and returns what 1 stands for.
#[inline(always)]
fn round(values: &[f32], words: &mut [u32]) -> f32 {
    let rest: f32 = values.as_chunks::<LANES>().1.iter().map(|value| value * value).sum();
    let unit = (dot(values, values) + rest).sqrt().max(1e-15) / LENGTH;
    let (factor, wholes) = (unit.recip(), bytemuck::cast_slice_mut::<u32, i16>(words));
    wholes.iter_mut().zip(values).for_each(|(whole, value)| *whole = value.mul_add(factor, ROUND).to_bits() as i16);
    unit
}

/// The products of some rows with a panel.
#[inline(never)]
#[target_feature(enable = "avx2")]
fn tile(words: &[u32], panel: &[Pairs]) -> [[i32; LANES]; TILE_ROWS] {
    assert!(TILE_ROWS * panel.len() <= words.len());
    let mut sums = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
    // SAFETY: the assertion bounds every read, and any bits are a valid vector.
    unsafe {
        for (k, pairs) in panel.iter().enumerate() {
            let weights = transmute::<Pairs, [__m256i; 2]>(*pairs);
            for (row, sums) in sums.iter_mut().enumerate() {
                let inputs = _mm256_set1_epi32(*words.get_unchecked(row * panel.len() + k) as i32);
                for (sum, weights) in sums.iter_mut().zip(weights) {
                    *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(inputs, weights));
                }
            }
        }
        transmute(sums)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        /// A row that is parallel to a column makes the greatest sum.
        #[test]
        fn products_of_any_size_are_near_and_never_overflow(
            values in prop::collection::vec(-1.0..1.0_f32, 1..3000),
            (power, is_peaked) in (-10..10, any::<bool>()),
        ) {
            prop_assume!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"));
            let mut values: Vec<f32> = values.iter().map(|value| value * 10_f32.powi(power)).collect();
            values[0] *= if is_peaked { 1e4 } else { 1.0 };
            let rows: Vec<f32> = [1.0, -1.0, 0.0].iter().flat_map(|sign| values.iter().map(move |value| sign * value)).collect();
            // SAFETY: the instructions are there.
            let products = unsafe { Panels::pack(View::of(&values, 1)) }.affine(&rows, &[0.0], f32::NEG_INFINITY);
            let square: f32 = values.iter().map(|value| value * value).sum();
            prop_assert!((products[0] / square - 1.0).abs() < 3e-4 && products[1] == -products[0] && products[2] == 0.0);
        }
    }
}
