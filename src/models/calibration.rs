//! From logits to probabilities that mean what they say.

use rayon::prelude::*;

use crate::features::matrix::Matrix;

/// Fewer validation rows than this would fit noise.
const LEAST_ROWS: usize = 100;

pub fn softmax(logits: &[f32], temperature: f32, probabilities: &mut Vec<f64>) {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    probabilities.clear();
    probabilities.extend(logits.iter().map(|logit| f64::from((logit - top) / temperature).exp()));
    let total: f64 = probabilities.iter().sum();
    probabilities.iter_mut().for_each(|probability| *probability /= total);
}

/// The temperature, from a quarter to 8, that gives `labels` the greatest likelihood (Guo et al., 2017).
pub fn temperature(logits: &Matrix, labels: &[u32]) -> f32 {
    if labels.len() < LEAST_ROWS {
        return 1.0;
    }
    // The loss is convex in the inverse temperature, so its slope says which way to go.
    let slope = |temperature: f32| -> f64 {
        let row = |probabilities: &mut Vec<f64>, (logits, &label): (&[f32], &u32)| {
            softmax(logits, temperature, probabilities);
            probabilities
                .iter()
                .zip(logits)
                .map(|(p, &logit)| p * f64::from(logit - logits[label as usize]))
                .sum::<f64>()
        };
        let rows: Vec<f64> = logits.values.par_chunks(logits.width).zip(labels).map_init(Vec::new, row).collect();
        rows.iter().sum()
    };
    let (mut low, mut high) = (0.25_f32, 8.0_f32);
    for _ in 0..12 {
        let middle = (low * high).sqrt();
        if slope(middle) > 0.0 { low = middle } else { high = middle }
    }
    (low * high).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_right_three_times_in_four_is_brought_to_that_confidence() {
        let logits = Matrix { values: [4.0, 0.0].repeat(400), width: 2 };
        let mut probabilities = Vec::new();
        softmax(&[4.0, 0.0], temperature(&logits, &[0, 0, 0, 1].repeat(100)), &mut probabilities);
        assert!((probabilities[0] - 0.75).abs() < 1e-3, "{probabilities:?}");
    }
}
