//! The focal loss (Lin et al., 2017).

use tch::{Kind, Tensor};

use crate::error::Result;
use crate::features::matrix::Matrix;

pub struct Focal {
    /// For each class.
    pub alpha: Vec<f32>,
    /// 0 gives weighted cross-entropy.
    pub gamma: f64,
}

impl Focal {
    /// The mean of −α (1 − p)^γ log p, where p is the probability of a row's class.
    pub fn of(&self, logits: &Tensor, labels: &[u32]) -> Result<Tensor> {
        let alpha: Vec<f32> = labels.iter().map(|&label| self.alpha[label as usize]).collect();
        let labels: Vec<i64> = labels.iter().map(|&label| label.into()).collect();
        let (alpha, labels) = (
            Tensor::f_from_slice(&alpha)?.f_to_device(logits.device())?,
            Tensor::f_from_slice(&labels)?.f_to_device(logits.device())?,
        );
        let log_p =
            logits.f_log_softmax(1, Kind::Float)?.f_gather(1, &labels.f_unsqueeze(1)?, false)?.f_squeeze_dim(1)?;
        // Kept above zero, where a power under 1 has no slope.
        let focus = log_p.f_expm1()?.f_neg()?.f_clamp_min(1e-12)?.f_pow_tensor_scalar(self.gamma)?;
        Ok(alpha.f_mul(&focus)?.f_mul(&log_p)?.f_mean(Kind::Float)?.f_neg()?)
    }

    /// These rows' part in that mean over `count` rows, and its gradient by their logits.
    pub fn with_gradient(&self, logits: &Matrix, labels: &[u32], count: usize) -> (f64, Vec<f32>) {
        let (mut loss, mut gradient, gamma) = (0.0, logits.values.clone(), self.gamma as f32);
        for (row, &label) in gradient.chunks_exact_mut(logits.width).zip(labels) {
            let (label, own) = (label as usize, row[label as usize]);
            let (log_p, p) = (own - softmax(row), row[label]);
            let (weight, doubt) = (self.alpha[label] * (1.0 - p).powf(gamma) / count as f32, (1.0 - p).max(1e-12));
            loss -= f64::from(weight * log_p);
            let slope = weight * (1.0 - gamma * p * log_p / doubt);
            row.iter_mut().for_each(|odds| *odds *= slope);
            row[label] -= slope;
        }
        (loss, gradient)
    }
}

/// Turns logits into probabilities, and returns the logarithm of what they were divided by.
pub fn softmax(row: &mut [f32]) -> f32 {
    let top = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    row.iter_mut().for_each(|logit| *logit = (*logit - top).exp());
    let total: f32 = row.iter().sum();
    row.iter_mut().for_each(|odds| *odds /= total);
    top + total.ln()
}

/// For classes of these sizes, N / (K · size) to this power, scaled so that the rows' weights add up to their number.
pub fn class_weights(sizes: &[f64], power: f64) -> Vec<f64> {
    let weighed: f64 = sizes.iter().filter(|&&size| size > 0.0).map(|size| size.powf(1.0 - power)).sum();
    let scale = sizes.iter().sum::<f64>() / weighed;
    sizes.iter().map(|size| scale / size.max(1.0).powf(power)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_gradient_is_libtorchs() {
        let rows = Matrix { values: vec![0.3, -1.0, 2.0, 0.5, 0.1, -0.7], width: 3 };
        for gamma in [0.0, 2.0] {
            let (focal, logits) =
                (Focal { alpha: vec![0.8, 0.2, 3.0], gamma }, Tensor::from_slice(&rows.values).set_requires_grad(true));
            let (expected, (loss, gradient)) =
                (focal.of(&logits.view([2, 3]), &[2, 1]).unwrap(), focal.with_gradient(&rows, &[2, 1], 2));
            expected.backward();
            assert!(
                (expected.double_value(&[]) - loss).abs() < 1e-6
                    && logits.grad().allclose(&Tensor::from_slice(&gradient), 0.0, 1e-6, false)
            );
        }
    }

    #[test]
    fn follows_the_formula() {
        let logits = Tensor::from_slice(&[0.75_f32.ln(), 0.25_f32.ln()]).repeat([2, 1]);
        let loss = Focal { alpha: vec![0.8, 0.2], gamma: 2.0 }.of(&logits, &[0, 1]).unwrap().double_value(&[]);
        let expected = -(0.8 * 0.25_f64.powi(2) * 0.75_f64.ln() + 0.2 * 0.75_f64.powi(2) * 0.25_f64.ln()) / 2.0;
        assert!((loss - expected).abs() < 1e-6);
    }
}
