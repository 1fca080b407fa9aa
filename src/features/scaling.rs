//! Numbers to the range from 0 to 1.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a network's numbers are brought to the range from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scaling {
    MinMax,
    Log,
    Quantile,
}

/// A rising line through fitted points. Values beyond its ends are clipped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scale {
    log: bool,
    knots: Vec<f64>,
    heights: Vec<f32>,
}

/// Quantiles of the values, and as many of the distinct values, so that a column of nearly all
/// zeros still tells its other values apart.
const QUANTILES: usize = 64;

fn signed_log(value: f64) -> f64 {
    value.abs().ln_1p().copysign(value)
}

impl Scale {
    /// `sorted` is a sample of the values, with the least and the greatest of them all.
    pub fn fit(scaling: Scaling, sorted: &[f64]) -> Self {
        let (min, max) = (sorted[0], sorted[sorted.len() - 1]);
        match scaling {
            Scaling::Log => Self { log: true, knots: vec![signed_log(min), signed_log(max)], heights: vec![0.0, 1.0] },
            Scaling::Quantile if min < max => {
                let mut distinct = sorted.to_vec();
                distinct.dedup();
                let spaced = |values: &[f64]| {
                    (0..=QUANTILES).map(|i| values[i * (values.len() - 1) / QUANTILES]).collect::<Vec<_>>()
                };
                let mut knots = [spaced(sorted), spaced(&distinct)].concat();
                knots.sort_by(f64::total_cmp);
                knots.dedup();
                let middle_rank =
                    |knot: f64| (sorted.partition_point(|&v| v < knot) + sorted.partition_point(|&v| v <= knot)) as f32;
                let (low, high) = (middle_rank(min), middle_rank(max));
                Self {
                    log: false,
                    heights: knots.iter().map(|&knot| (middle_rank(knot) - low) / (high - low)).collect(),
                    knots,
                }
            }
            _ => Self { log: false, knots: vec![min, max], heights: vec![0.0, 1.0] },
        }
    }

    pub fn apply(&self, value: f64) -> f32 {
        let value = if self.log { signed_log(value) } else { value };
        match self.knots.partition_point(|&knot| knot < value) {
            0 => 0.0,
            above if above == self.knots.len() => 1.0,
            above => {
                // Halved, so that the distance between two huge values stays finite.
                let (from, to) = (self.knots[above - 1] / 2.0, self.knots[above] / 2.0);
                let share = ((value / 2.0 - from) / (to - from).max(f64::MIN_POSITIVE)) as f32;
                self.heights[above - 1] + share * (self.heights[above] - self.heights[above - 1])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn scales_keep_order_and_range(mut sample in prop::collection::vec(prop_oneof![Just(0.0), -9.0..9.0, prop::num::f64::NORMAL], 1..300), a in prop::num::f64::NORMAL, b in -9.0..9.0) {
            sample.sort_by(f64::total_cmp);
            for scaling in [Scaling::MinMax, Scaling::Log, Scaling::Quantile] {
                let scale = Scale::fit(scaling, &sample);
                let (low, high) = (scale.apply(a.min(b)), scale.apply(a.max(b)));
                prop_assert!(0.0 <= low && low <= high + 1e-6 && high <= 1.0 + 1e-6, "{low} {high}");
            }
        }
    }
}
