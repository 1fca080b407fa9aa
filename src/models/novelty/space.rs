//! The space in which flows are near or far.

use flowsieve_udfs::kernels::moments::Moments;
use rayon::prelude::*;

use crate::features::matrix::Matrix;
use crate::models::kernels::vectorized;

/// These two were chosen by leaving attack names out of NSL-KDD's training file.
/// A deviation counts as at least this share of the feature's range, or a feature that is rarely set would decide everything.
const LEAST_SPREAD: f64 = 0.1;
/// A category is one-hot at this height.
pub const HEIGHT: f32 = 2.0;

/// A number's axis is its logarithm in deviations from the benign mean, where a missing one lies. A
/// category has an axis for each code, and one for missing.
#[derive(Clone)]
pub struct Space {
    /// The features that are numbers. They have the first axes.
    pub numbers: Vec<usize>,
    means: Vec<f32>,
    scales: Vec<f32>,
    /// Each category's feature, its first axis and its number of axes.
    pub categories: Vec<(usize, usize, usize)>,
    pub axes: usize,
}

/// Rows in a [`Space`].
pub struct Points {
    numbers: Vec<f32>,
    /// The axis that each category sets.
    hot: Vec<u32>,
    widths: [usize; 2],
    pub count: usize,
}

#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub numbers: &'a [f32],
    pub hot: &'a [u32],
}

/// ±ln(1 + |value|) within 1e-5. Unlike the library's, it vectorises, and is the same on every machine.
#[inline(always)]
fn signed_log(value: f32) -> f32 {
    let bits = (1.0 + value.abs()).to_bits();
    let mantissa = f32::from_bits(bits & 0x007f_ffff | 0x3f80_0000);
    // ln m = 2 artanh((m − 1) / (m + 1))
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let series = 1.0 + z * z * (1.0 / 3.0 + z * z * (1.0 / 5.0 + z * z * (1.0 / 7.0 + z * z / 9.0)));
    (((bits >> 23) as i32 - 127) as f32 * std::f32::consts::LN_2 + 2.0 * z * series).copysign(value)
}

impl Space {
    /// A row for each feature: its number of codes as in [`Task`](crate::models::Task), its mean and its scale.
    pub fn fit(all: &Matrix, benign: &Matrix, categories: &[usize]) -> Matrix {
        let moments = |rows: &Matrix, feature: usize| {
            let values = rows.iter().map(|row| row[feature]).filter(|value| !value.is_nan());
            let mut moments = Moments::default();
            moments.add_values(&values.map(|value| signed_log(value).into()).collect::<Vec<_>>());
            moments
        };
        let fit = |(feature, &codes): (usize, &usize)| {
            let (all, benign) = (moments(all, feature), moments(benign, feature));
            let range = if all.max > all.min { all.max - all.min } else { 1.0 };
            [codes as f32, benign.mean as f32, benign.deviation().max(LEAST_SPREAD * range).recip() as f32]
        };
        Matrix { values: categories.par_iter().enumerate().flat_map_iter(fit).collect(), width: 3 }
    }

    pub fn new(fitted: &Matrix) -> Self {
        let (numbers, others): (Vec<usize>, Vec<usize>) =
            (0..fitted.rows()).partition(|&feature| fitted.row(feature)[0] == 0.0);
        let (means, scales) = numbers.iter().map(|&feature| (fitted.row(feature)[1], fitted.row(feature)[2])).unzip();
        let mut axes = numbers.len();
        let place = |feature: usize| {
            let own = fitted.row(feature)[0] as usize + 1;
            axes += own;
            (feature, axes - own, own)
        };
        let categories = others.into_iter().map(place).collect();
        Self { numbers, means, scales, categories, axes }
    }

    pub fn points<'a>(&self, rows: impl ExactSizeIterator<Item = &'a [f32]>) -> Points {
        let (count, widths) = (rows.len(), [self.numbers.len(), self.categories.len()]);
        let (mut numbers, mut hot) = (Vec::with_capacity(count * widths[0]), Vec::with_capacity(count * widths[1]));
        for row in rows {
            numbers.extend(self.numbers.iter().map(|&feature| row[feature]));
            hot.extend(self.categories.iter().map(|&(feature, first, axes)| {
                (first + if row[feature].is_nan() { axes - 1 } else { row[feature] as usize }) as u32
            }));
        }
        vectorized(
            #[inline(always)]
            || {
                for point in numbers.chunks_exact_mut(widths[0].max(1)) {
                    for ((value, mean), scale) in point.iter_mut().zip(&self.means).zip(&self.scales) {
                        *value = if value.is_nan() { 0.0 } else { (signed_log(*value) - mean) * scale };
                    }
                }
            },
        );
        Points { numbers, hot, widths, count }
    }
}

impl Points {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Point<'_> {
        let [numbers, hot] = self.widths;
        Point { numbers: &self.numbers[index * numbers..][..numbers], hot: &self.hot[index * hot..][..hot] }
    }
}

impl Point<'_> {
    /// Adds it to a point that has every axis.
    pub fn add_to(self, sum: &mut [f32]) {
        sum.iter_mut().zip(self.numbers).for_each(|(sum, value)| *sum += value);
        self.hot.iter().for_each(|&axis| sum[axis as usize] += HEIGHT);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_logarithm_is_the_librarys(value in prop_oneof![-9.0..9.0_f32, -1e37..1e37_f32]) {
            let expected = value.abs().ln_1p().copysign(value);
            prop_assert!((super::signed_log(value) - expected).abs() < 1e-5);
        }
    }
}
