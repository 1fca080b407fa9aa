//! From logits to probabilities that mean what they say.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::features::matrix::Matrix;

/// Fewer validation rows than this would fit noise.
const LEAST_ROWS: usize = 100;

/// A row's part of a slope, from its logits, its probabilities and its label.
type Slope<'a> = &'a (dyn Fn(&[f32], &[f64], usize) -> f64 + Sync);

/// Temperature scaling (Guo et al., 2017), with a shift that undoes what balancing did to the odds of an attack.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Calibration {
    /// The class of harmless traffic.
    pub benign: usize,
    /// The logits are divided by this.
    pub temperature: f32,
    /// Then this is added to the benign one.
    pub shift: f32,
}

impl Calibration {
    /// The one that gives `labels` the greatest likelihood.
    pub fn fit(logits: &Matrix, labels: &[u32], benign: usize) -> Self {
        let mut fitted = Self { benign, temperature: 1.0, shift: 0.0 };
        if labels.len() < LEAST_ROWS || labels.iter().all(|&label| label == labels[0]) {
            return fitted;
        }
        // The loss is convex in the inverse temperature and in the shift, so its slopes say which way to go.
        let slope = |trial: Self, of_row: Slope| -> f64 {
            let row = |probabilities: &mut Vec<f64>, (logits, &label): (&[f32], &u32)| {
                trial.probabilities(logits, probabilities);
                of_row(logits, probabilities, label as usize)
            };
            let rows: Vec<f64> = logits.values.par_chunks(logits.width).zip(labels).map_init(Vec::new, row).collect();
            rows.iter().sum()
        };
        let by_sharpness = |logits: &[f32], probabilities: &[f64], label: usize| {
            probabilities.iter().zip(logits).map(|(p, &logit)| p * f64::from(logit - logits[label])).sum()
        };
        let by_shift =
            |_: &[f32], probabilities: &[f64], label: usize| probabilities[benign] - f64::from(label == benign);
        for _ in 0..3 {
            // A normal prior keeps the shift near 0 where no row is near the border.
            fitted.shift =
                root(-12.0, 12.0, |shift| slope(Self { shift, ..fitted }, &by_shift) + f64::from(shift) / 4.0);
            let cooled = |power: f32| Self { temperature: power.exp2(), ..fitted };
            fitted = cooled(root(-2.0, 3.0, |power| -slope(cooled(power), &by_sharpness)));
        }
        fitted
    }

    pub fn probabilities(&self, logits: &[f32], probabilities: &mut Vec<f64>) {
        probabilities.clear();
        probabilities.extend(logits.iter().map(|logit| f64::from(logit / self.temperature)));
        probabilities[self.benign] += f64::from(self.shift);
        let top = probabilities.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        probabilities.iter_mut().for_each(|odds| *odds = ((*odds - top) as f32).exp().into());
        let scale = probabilities.iter().sum::<f64>().recip();
        probabilities.iter_mut().for_each(|probability| *probability *= scale);
    }
}

/// Where a rising function is 0, or the nearer end.
fn root(mut low: f32, mut high: f32, rising: impl Fn(f32) -> f64) -> f32 {
    for _ in 0..11 {
        let middle = low.midpoint(high);
        if rising(middle) < 0.0 { low = middle } else { high = middle }
    }
    low.midpoint(high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confidence_is_brought_to_how_often_the_model_is_right() {
        // It is right 9 times in 10 about benign rows, and 6 times in 10 about attacks.
        let logits = Matrix { values: [[4.0, 0.0].repeat(1000), [0.0, 4.0].repeat(1000)].concat(), width: 2 };
        let labels = [vec![0; 900], vec![1; 700], vec![0; 400]].concat();
        let (calibration, mut probabilities) = (Calibration::fit(&logits, &labels, 0), Vec::new());
        for (logits, benign) in [([4.0, 0.0], 0.9), ([0.0, 4.0], 0.4)] {
            calibration.probabilities(&logits, &mut probabilities);
            assert!((probabilities[0] - benign).abs() < 0.01, "{probabilities:?}");
        }
    }
}
