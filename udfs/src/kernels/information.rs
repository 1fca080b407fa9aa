//! Mutual information between a column and the classes.

use std::collections::BTreeMap;

/// Counts of rows by a column's value (or bin) and their class.
#[derive(Default)]
pub struct Contingency(datafusion::common::HashMap<(u64, u64), u64>);

impl Contingency {
    pub fn add(&mut self, value: u64, class: u64) {
        *self.0.entry((value, class)).or_default() += 1;
    }

    /// In nats, as scikit-learn's `mutual_info_score`.
    pub fn mutual_information(&self) -> f64 {
        // Sorted, so that the sum is rounded alike in every run.
        let cells: BTreeMap<_, _> = self.0.iter().map(|(&cell, &count)| (cell, count as f64)).collect();
        let (mut values, mut classes) = (BTreeMap::<u64, f64>::new(), BTreeMap::<u64, f64>::new());
        for (&(value, class), count) in &cells {
            *values.entry(value).or_default() += count;
            *classes.entry(class).or_default() += count;
        }
        let total: f64 = classes.values().sum();
        let terms =
            cells.iter().map(|((value, class), n)| n / total * (n * total / (values[value] * classes[class])).ln());
        terms.fold(0.0, |sum, term| sum + term).max(0.0)
    }
}

/// Upper edges of up to `bins` bins of about equal counts; a bin a value, if there are that few.
pub fn bin_edges(mut values: Vec<f64>, bins: usize) -> Vec<f64> {
    values.sort_unstable_by(f64::total_cmp);
    if values.chunk_by(|a, b| a == b).count() > bins {
        values = (1..bins).map(|bin| values[(bin * values.len()).div_ceil(bins) - 1]).collect();
    }
    values.dedup();
    values
}
