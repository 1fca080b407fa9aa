//! Running statistics of a flow's lengths or gaps. Each is 0 until it has the values that it needs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spread {
    pub count: i64,
    pub sum: i64,
    pub min: i64,
    pub max: i64,
    /// The sum of squared deviations, kept as Welford does: a sum of squares would lose a steady beacon's jitter.
    deviations: f64,
}

pub fn ratio(part: i64, whole: i64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Spread {
    #[inline]
    pub fn add(&mut self, value: i64) {
        if self.count == 0 {
            self.min = value;
        } else {
            let (count, off) = (self.count as f64, self.count as f64 * value as f64 - self.sum as f64);
            self.deviations += off * off / (count * (count + 1.0));
        }
        (self.count, self.sum, self.min, self.max) =
            (self.count + 1, self.sum + value, self.min.min(value), self.max.max(value));
    }

    pub fn mean(&self) -> f64 {
        ratio(self.sum, self.count)
    }

    /// Of a sample, as in CICFlowMeter.
    pub fn variance(&self) -> f64 {
        if self.count < 2 { 0.0 } else { self.deviations / (self.count - 1) as f64 }
    }

    pub fn deviation(&self) -> f64 {
        self.variance().sqrt()
    }
}
