//! A column's range, mean and deviation, gathered batch by batch.

use datafusion::arrow::array::{Array, Float64Array};

#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub count: usize,
    pub nulls: usize,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    squared_deviations: f64,
}

impl Default for Moments {
    fn default() -> Self {
        Self { count: 0, nulls: 0, min: f64::INFINITY, max: f64::NEG_INFINITY, mean: 0.0, squared_deviations: 0.0 }
    }
}

impl Moments {
    pub fn add(&mut self, column: &Float64Array) {
        self.nulls += column.null_count();
        match column.null_count() {
            0 => self.add_values(column.values()),
            _ => self.add_values(&column.iter().flatten().collect::<Vec<_>>()),
        }
    }

    /// Chan's merge of two groups, which stays exact where a sum of squares would cancel.
    pub fn add_values(&mut self, values: &[f64]) {
        if values.is_empty() {
            return;
        }
        let mut sum = 0.0;
        for &value in values {
            sum += value;
            self.min = if value < self.min { value } else { self.min };
            self.max = if value > self.max { value } else { self.max };
        }
        let (before, added) = (self.count as f64, values.len() as f64);
        let mean = sum / added;
        let shift = mean - self.mean;
        self.squared_deviations += values.iter().map(|value| (value - mean).powi(2)).sum::<f64>()
            + shift * shift * before * added / (before + added);
        self.mean += shift * added / (before + added);
        self.count += values.len();
    }

    pub fn deviation(&self) -> f64 {
        (self.squared_deviations / self.count.max(1) as f64).sqrt()
    }

    /// The coefficient of variation σ/|μ|: 0 for a constant, infinite if the values vary about 0.
    pub fn variation(&self) -> f64 {
        if self.min >= self.max {
            return 0.0;
        }
        self.deviation() / self.mean.abs()
    }
}
