//! From logits to probabilities that mean what they say.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::features::matrix::Matrix;

/// Fewer validation rows than this would fit noise.
const LEAST_ROWS: usize = 100;

/// A normal prior of this precision keeps the shift near 0 where no row is near the border.
const PRIOR: f64 = 0.25;

/// A loss; its slopes by the inverse temperature and by the shift; and its curvature by the first, by both and by the second.
type Loss = [f64; 6];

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
    /// The one that gives `labels` the greatest likelihood, with a temperature from a quarter to 8.
    pub fn fit(logits: &Matrix, labels: &[u32], benign: usize) -> Self {
        let mut fitted = Self { benign, temperature: 1.0, shift: 0.0 };
        if labels.len() < LEAST_ROWS || labels.iter().all(|&label| label == labels[0]) {
            return fitted;
        }
        // The loss is convex, so Newton's method finds its least, with steps halved until they lower it.
        let mut here = fitted.loss(logits, labels);
        for _ in 0..30 {
            let ([loss, slope, shift_slope, curvature, mixed, shift_curvature], sharpness) =
                (here, f64::from(fitted.temperature.recip()));
            let step = (mixed * shift_slope - shift_curvature * slope)
                / (curvature * shift_curvature - mixed * mixed).max(1e-12);
            let step = (sharpness + step).clamp(0.125, 4.0) - sharpness;
            let shift_step = -(shift_slope + mixed * step) / shift_curvature;
            let mut trials = (0..10).map(|halvings| {
                let share = 0.5_f64.powi(halvings);
                let (temperature, shift) =
                    ((sharpness + share * step).recip() as f32, fitted.shift + (share * shift_step) as f32);
                let trial = Self { benign, temperature, shift };
                (trial, trial.loss(logits, labels))
            });
            let Some(better) = trials.find(|(_, there)| there[0] < loss) else { break };
            (fitted, here) = better;
            if loss - here[0] < 1e-3 {
                break;
            }
        }
        fitted
    }

    fn loss(&self, logits: &Matrix, labels: &[u32]) -> Loss {
        let row = |probabilities: &mut Vec<f64>, (logits, &label): (&[f32], &u32)| {
            self.probabilities(logits, probabilities);
            let (label, logit) = (label as usize, |class: usize| f64::from(logits[class]));
            let expect = |value: &dyn Fn(usize) -> f64| {
                probabilities.iter().enumerate().map(|(class, p)| p * value(class)).sum::<f64>()
            };
            let (mean, benign) = (expect(&logit), probabilities[self.benign]);
            [
                -probabilities[label].max(1e-40).ln(),
                mean - logit(label),
                benign - f64::from(label == self.benign),
                expect(&|class| (logit(class) - mean).powi(2)),
                benign * (logit(self.benign) - mean),
                benign * (1.0 - benign),
            ]
        };
        // Summed in order, so that the number of threads changes nothing.
        let rows: Vec<Loss> = logits.values.par_chunks(logits.width).zip(labels).map_init(Vec::new, row).collect();
        let shift = f64::from(self.shift);
        let prior = [PRIOR * shift * shift / 2.0, 0.0, PRIOR * shift, 0.0, 0.0, PRIOR];
        rows.iter().fold(prior, |sum, row| std::array::from_fn(|part| sum[part] + row[part]))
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
