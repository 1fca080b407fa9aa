//! The work between the matrix products, in loops that the compiler turns into the processor's widest vectors.

use super::EPSILON;
use crate::features::matrix::Matrix;
use crate::graph::sparse::Sparse;
use crate::models::kernels::lanes::{LANES, add, dot, each, fma, lanes, lanes_mut, splat, total};
use crate::models::kernels::vectorized;

/// Which elements are dropped follows from their index, so the way back needs no stored mask.
#[derive(Clone, Copy)]
pub struct Dropout {
    seed: u32,
    threshold: u32,
    pub scale: f32,
}

impl Dropout {
    pub const NONE: Self = Self { seed: 0, threshold: 0, scale: 1.0 };

    pub fn new(rate: f32, seed: u32) -> Self {
        Self { seed, threshold: (f64::from(rate) * f64::from(u32::MAX)) as u32, scale: 1.0 / (1.0 - rate) }
    }

    /// Drops or rescales values whose indices begin at `first`.
    #[inline(always)]
    pub fn apply(self, first: usize, values: &mut [f32]) {
        if self.threshold == 0 {
            return;
        }
        for (index, value) in values.iter_mut().enumerate() {
            // MurmurHash3's finaliser.
            let hash = self.seed.wrapping_add((first + index) as u32).wrapping_mul(0x9e37_79b1);
            let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
            let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
            *value = if hash < self.threshold { 0.0 } else { *value * self.scale };
        }
    }
}

#[inline(always)]
pub fn add_scaled(sum: &mut [f32], weight: f32, values: &[f32]) {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum = weight.mul_add(*value, *sum));
}

/// Adds each row of `rows` to `sum`.
pub fn add_rows(sum: &mut [f32], rows: &[f32]) {
    vectorized(
        #[inline(always)]
        || {
            for row in rows.chunks_exact(sum.len().max(1)) {
                sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
        },
    );
}

pub fn product(sparse: &Sparse, x: &Matrix) -> Matrix {
    if let Some(rows) = sparse.picked() {
        return x.take(rows);
    }
    let mut values = vec![0.0; sparse.rows() * x.width];
    vectorized(
        #[inline(always)]
        || {
            for (row, sum) in values.chunks_exact_mut(x.width).enumerate() {
                for &(column, weight) in sparse.row(row) {
                    add_scaled(sum, weight, x.row(column as usize));
                }
            }
        },
    );
    Matrix { values, width: x.width }
}

/// Adds the product of the transposed `sparse` and `x` to `sums`.
pub fn add_transposed_product(sums: &mut [f32], sparse: &Sparse, x: &[f32], width: usize) {
    vectorized(
        #[inline(always)]
        || {
            for (row, x) in x.chunks_exact(width).enumerate() {
                for &(column, weight) in sparse.row(row) {
                    add_scaled(&mut sums[column as usize * width..][..width], weight, x);
                }
            }
        },
    );
}

/// Rows with a mean of 0 and a deviation of 1, and the factors that gave them that.
pub struct Standardized {
    pub values: Vec<f32>,
    pub factors: Vec<f32>,
}

/// The layer norm of x + dropout(y).
pub fn add_norm(x: &Matrix, y: &Matrix, dropout: Dropout, scale: &[f32], shift: &[f32]) -> (Vec<f32>, Standardized) {
    let (width, mut values, mut factors) = (x.width, y.values.clone(), Vec::with_capacity(x.rows()));
    let mut output = vec![0.0; values.len()];
    vectorized(
        #[inline(always)]
        || {
            dropout.apply(0, &mut values);
            for ((row, x), output) in values.chunks_exact_mut(width).zip(x.iter()).zip(output.chunks_exact_mut(width)) {
                let mut sums = [0.0; LANES];
                for (own, x) in lanes_mut(row).iter_mut().zip(lanes(x)) {
                    *own = add(*own, *x);
                    sums = add(sums, *own);
                }
                let mean = splat(-total(sums) / width as f32);
                lanes_mut(row).iter_mut().for_each(|own| *own = add(*own, mean));
                let factor = (dot(row, row) / width as f32 + EPSILON).sqrt().recip();
                for (((own, output), scale), shift) in
                    lanes_mut(row).iter_mut().zip(lanes_mut(output)).zip(lanes(scale)).zip(lanes(shift))
                {
                    *own = each(|i| own[i] * factor);
                    *output = fma(*own, *scale, *shift);
                }
                factors.push(factor);
            }
        },
    );
    (output, Standardized { values, factors })
}

/// Turns the gradient of a layer norm's output into that of its input, and adds to that of its scale.
pub fn unnorm(gradient: &mut [f32], standardized: &Standardized, scale: &[f32], of_scale: &mut [f32]) {
    let width = scale.len();
    vectorized(
        #[inline(always)]
        || {
            let rows = gradient.chunks_exact_mut(width).zip(standardized.values.chunks_exact(width));
            for ((gradient, row), factor) in rows.zip(&standardized.factors) {
                let mut sums = [0.0; LANES];
                for (((own, row), scale), of_scale) in
                    lanes_mut(gradient).iter_mut().zip(lanes(row)).zip(lanes(scale)).zip(lanes_mut(of_scale))
                {
                    *of_scale = fma(*own, *row, *of_scale);
                    *own = each(|i| own[i] * scale[i]);
                    sums = add(sums, *own);
                }
                let (mean, along) = (total(sums) / width as f32, dot(gradient, row) / width as f32);
                for (own, row) in lanes_mut(gradient).iter_mut().zip(lanes(row)) {
                    *own = each(|i| factor * (own[i] - mean - along * row[i]));
                }
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dropout_drops_its_share_and_keeps_the_mean() {
        let dropped = |seed| {
            let mut values = vec![1.0; 100_000];
            Dropout::new(0.3, seed).apply(0, &mut values);
            values
        };
        let (one, other) = (dropped(1), dropped(0x5555_1234));
        let both = one.iter().zip(&other).filter(|(a, b)| **a == 0.0 && **b == 0.0).count();
        let beside = one.windows(2).filter(|pair| *pair == [0.0, 0.0]).count();
        assert!(
            (one.iter().sum::<f32>() / 1e5 - 1.0).abs() < 0.01
                && both.abs_diff(9000) < 400
                && beside.abs_diff(9000) < 400
        );
    }
}
