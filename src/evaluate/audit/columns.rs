//! What a single column says of the label, in a sample of the training rows.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use flowsieve_udfs::kernels::columns::numbers;
use flowsieve_udfs::kernels::hash::hash_values;

use crate::error::Result;

/// Fewer rows than this agree with anything by chance.
const LEAST_ROWS: usize = 10;
/// A copy may have a few mistakes.
const NEARLY_ALL: f64 = 0.99;
const MOST_NAMES: usize = 256;

/// Rows in a seeded order, and their classes.
pub struct Sample<'a> {
    pub rows: &'a RecordBatch,
    pub labels: &'a [u32],
    pub benign: u32,
}

/// How well a column alone predicts rows that it was not fitted to, and how well the commonest class does.
#[derive(Clone, Copy)]
pub struct Skill {
    pub accuracy: f64,
    pub guessing: f64,
}

impl Skill {
    /// It makes at most a tenth of the guess's mistakes.
    pub fn gives_away(self) -> bool {
        (1.0 - self.accuracy) * 10.0 <= 1.0 - self.guessing && self.guessing < 1.0
    }
}

/// The commonest value and its count. A tie goes to the greatest.
fn commonest<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count)
}

/// The share of the pairs whose second value is the commonest for their first.
fn determined<A: Ord + Copy, B: Ord + Copy>(pairs: impl Iterator<Item = (A, B)>) -> f64 {
    let mut pairs: Vec<(A, B)> = pairs.collect();
    pairs.sort_unstable();
    let groups = pairs.chunk_by(|a, b| a.0 == b.0).filter_map(|group| commonest(group.iter().map(|pair| pair.1)));
    groups.map(|(_, count)| count).sum::<usize>() as f64 / pairs.len() as f64
}

/// A word for each value, and whether the words are in the values' order.
fn keys(column: &ArrayRef) -> Result<(Vec<u64>, bool)> {
    if !column.data_type().is_numeric() && !column.data_type().is_temporal() {
        return Ok((hash_values(column)?, false));
    }
    let ordered = |bits: u64| if bits >> 63 == 0 { bits | 1 << 63 } else { !bits };
    Ok((numbers(column)?.iter().map(|value| value.map_or(0, |value| ordered((value + 0.0).to_bits()))).collect(), true))
}

impl Sample<'_> {
    /// The column's skill at the class, and at telling attacks from benign rows. Half of the rows give each value
    /// its commonest class, and the other half are looked up: by the next lower number, if theirs is new.
    pub fn skills(&self, column: &ArrayRef) -> Result<Option<[Skill; 2]>> {
        let (keys, are_ordered) = keys(column)?;
        let half = keys.len() / 2;
        let skill = |class_of: &dyn Fn(u32) -> u32| {
            let mut rows: Vec<(u64, u32)> =
                keys.iter().zip(self.labels).map(|(&key, &label)| (key, class_of(label))).collect();
            let (fitted, checked) = rows.split_at_mut(half);
            fitted.sort_unstable();
            let classes = |rows: &[(u64, u32)]| commonest(rows.iter().map(|row| row.1)).unwrap_or_default().0;
            let known: Vec<(u64, u32)> =
                fitted.chunk_by(|a, b| a.0 == b.0).map(|equal| (equal[0].0, classes(equal))).collect();
            let guess = classes(fitted);
            let predict = |key: u64| match known.binary_search_by_key(&key, |known| known.0) {
                Ok(place) => known[place].1,
                Err(place) if are_ordered => known[place.saturating_sub(1)].1,
                Err(_) => guess,
            };
            let share = |predict: &dyn Fn(u64) -> u32| {
                checked.iter().filter(|row| predict(row.0) == row.1).count() as f64 / checked.len() as f64
            };
            Skill { accuracy: share(&predict), guessing: share(&|_| guess) }
        };
        Ok(self.has_both_sides().then(|| [skill(&|label| label), skill(&|label| u32::from(label != self.benign))]))
    }

    fn has_both_sides(&self) -> bool {
        let benign = self.labels.iter().filter(|&&label| label == self.benign).count();
        benign.min(self.labels.len() - benign) >= LEAST_ROWS
    }

    /// Benign rows have one value that attacks lack, and each attack has one value too: a flag, a code or a
    /// family. Text may also be finer than the label, as an attack's name is. A measurement is rarely so tidy.
    pub fn copies_label(&self, column: &ArrayRef) -> Result<bool> {
        let (keys, is_number) = keys(column)?;
        let side = |is_benign: bool| {
            keys.iter().copied().zip(self.labels).filter(move |(_, label)| (**label == self.benign) == is_benign)
        };
        let Some((harmless, count)) = commonest(side(true).map(|row| row.0)).filter(|_| self.has_both_sides()) else {
            return Ok(false);
        };
        let (benign, attacks) = (side(true).count() as f64, side(false).count() as f64);
        if (count as f64) < NEARLY_ALL * benign
            || (side(false).filter(|row| row.0 != harmless).count() as f64) < NEARLY_ALL * attacks
        {
            return Ok(false);
        }
        let names = side(false).map(|row| row.0).collect::<BTreeSet<_>>().len();
        let is_finer =
            !is_number && names <= MOST_NAMES && 2.0 * names as f64 <= attacks && determined(side(false)) >= NEARLY_ALL;
        Ok(is_finer || determined(side(false).map(|(key, label)| (label, key))) >= NEARLY_ALL)
    }

    /// Whole numbers that rise or fall from row to row of their file, or that differ far more often than chance allows.
    pub fn numbers_rows(&self, column: &ArrayRef) -> Result<bool> {
        if !column.data_type().is_numeric() || column.null_count() > 0 || column.len() < 2 * LEAST_ROWS {
            return Ok(false);
        }
        let values = numbers(column)?;
        if values.iter().any(|value| value.is_none_or(|value| value.fract() != 0.0)) {
            return Ok(false);
        }
        let known = |name| {
            self.rows
                .column_by_name(name)
                .map_or_else(|| Ok(vec![0; values.len()]), |column| keys(column).map(|keys| keys.0))
        };
        let (files, places) = (known("source_file")?, known("row_id")?);
        let mut rows: Vec<(u64, u64, i64)> =
            (0..values.len()).map(|row| (files[row], places[row], values.value(row) as i64)).collect();
        rows.sort_unstable();
        let (mut steps, mut expected, mut repeated) = ([0.0; 3], 0.0, 0);
        for file in rows.chunk_by(|a, b| a.0 == b.0) {
            let pairs = file.windows(2).filter(|pair| pair[0].1 != pair[1].1);
            pairs.for_each(|pair| steps[(pair[0].2.cmp(&pair[1].2) as i8 + 1) as usize] += 1.0);
            let mut sorted: Vec<i64> = file.iter().map(|row| row.2).collect();
            sorted.sort_unstable();
            // Among n draws from a range of r, about n² / 2r pairs are equal.
            expected +=
                (file.len() * (file.len() - 1)) as f64 / 2.0 / (sorted[file.len() - 1] as f64 - sorted[0] as f64 + 1.0);
            repeated += sorted.chunk_by(PartialEq::eq).map(|equal| equal.len() * (equal.len() - 1) / 2).sum::<usize>();
        }
        let all: f64 = steps.iter().sum();
        let is_monotonic = all >= LEAST_ROWS as f64 && steps[0].max(steps[2]) >= NEARLY_ALL * all;
        Ok(is_monotonic || (expected >= LEAST_ROWS as f64 && 20.0 * repeated as f64 <= expected))
    }
}
