//! The focal loss (Lin et al., 2017).

use tch::{Kind, Tensor};

use crate::error::Result;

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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_formula() {
        let logits = Tensor::from_slice(&[0.75_f32.ln(), 0.25_f32.ln()]).repeat([2, 1]);
        let loss = Focal { alpha: vec![0.8, 0.2], gamma: 2.0 }.of(&logits, &[0, 1]).unwrap().double_value(&[]);
        let expected = -(0.8 * 0.25_f64.powi(2) * 0.75_f64.ln() + 0.2 * 0.75_f64.powi(2) * 0.25_f64.ln()) / 2.0;
        assert!((loss - expected).abs() < 1e-6);
    }
}
