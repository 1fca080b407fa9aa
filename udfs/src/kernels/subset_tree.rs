//! The quick classifier that judges subsets of features: a Gini tree on binned values, grown on each half
//! of the rows and scored on the other.
//!
//! A node's best split in one feature does not depend on the subset, and the trees of like subsets share
//! most of their nodes. So those splits are remembered, which changes no result.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use datafusion::arrow::array::ArrayRef;
use datafusion::common::HashMap;
use datafusion::error::Result;
use rayon::prelude::*;

use super::columns::numbers;
use super::hash::{hash_values, mix};
use super::information::bin_edges;

/// One bit of a word for each.
const BINS: usize = 64;
const DEPTH: usize = 12;
const LEAST_TO_SPLIT: usize = 8;
/// About 100 MB.
const MOST_REMEMBERED: usize = 1 << 23;

/// Rows up to this bin go left. The purer the two sides, the greater the score.
#[derive(Clone, Copy)]
struct Split {
    score: f32,
    bin: u8,
}

type Splits = Arc<[OnceLock<Split>]>;

pub struct SubsetTree {
    /// Each feature's bin in each row.
    bins: Vec<Vec<u8>>,
    labels: Vec<u32>,
    classes: usize,
    /// By a hash of the path to their node.
    remembered: Mutex<HashMap<u64, Splits>>,
}

impl SubsetTree {
    /// The halves are the even and the odd rows, and each class stands together. Labels count from 0.
    pub fn new(columns: &[ArrayRef], labels: Vec<u32>) -> Result<Self> {
        let classes = labels.iter().max().map_or(0, |&last| last as usize + 1);
        let bins = columns.par_iter().map(binned).collect::<Result<_>>()?;
        Ok(Self { bins, labels, classes, remembered: Mutex::default() })
    }

    pub fn features(&self) -> usize {
        self.bins.len()
    }

    pub fn accuracy(&self, features: &[usize]) -> f64 {
        let half = |first: u32| (first..self.labels.len() as u32).step_by(2).collect::<Vec<_>>();
        let mut growth = Growth { tree: self, features, counts: vec![0; (BINS + 1) * self.classes], spare: Vec::new() };
        let correct =
            [0, 1].map(|grown| growth.correct(mix(1, grown.into()), 0, &mut half(grown), &mut half(1 - grown)));
        (correct[0] + correct[1]) as f64 / self.labels.len().max(1) as f64
    }

    fn splits(&self, path: u64) -> Splits {
        let mut remembered = self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        if remembered.len() * self.features() > MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.entry(path).or_insert_with(|| self.bins.iter().map(|_| OnceLock::new()).collect()).clone()
    }
}

/// Numbers in bins of equal counts, after NULL. Categories by how common they are.
fn binned(column: &ArrayRef) -> Result<Vec<u8>> {
    if column.data_type().is_numeric() {
        let values = numbers(column)?;
        let edges = bin_edges(values.iter().flatten().collect(), BINS - 1);
        let bin = |value: f64| 1 + edges.partition_point(|&edge| edge < value) as u8;
        return Ok(values.iter().map(|value| value.map_or(0, bin)).collect());
    }
    let (values, mut counts) = (hash_values(column)?, HashMap::<u64, usize>::new());
    values.iter().for_each(|&value| *counts.entry(value).or_default() += 1);
    let mut commonest: Vec<_> = counts.into_iter().collect();
    commonest.sort_unstable_by_key(|&(value, count)| (Reverse(count), value));
    let bins: HashMap<u64, u8> = commonest.into_iter().map(|(value, _)| value).zip(0..BINS as u8 - 1).collect();
    Ok(values.iter().map(|value| bins.get(value).copied().unwrap_or(BINS as u8 - 1)).collect())
}

struct Growth<'a> {
    tree: &'a SubsetTree,
    features: &'a [usize],
    /// Rows by bin and class, and then those on the left of a split by class. All zero between uses.
    counts: Vec<u32>,
    spare: Vec<u32>,
}

impl Growth<'_> {
    /// How many of the `scored` rows the subtree of the `grown` ones gets right.
    fn correct(&mut self, path: u64, depth: usize, grown: &mut [u32], scored: &mut [u32]) -> usize {
        if scored.is_empty() {
            return 0;
        }
        let SubsetTree { labels, bins, .. } = self.tree;
        // The rows keep their order, so a class stands together.
        let mut totals: Vec<(usize, u32)> = Vec::new();
        let mut rest = &*grown;
        while let Some(&first) = rest.first() {
            let class = labels[first as usize];
            let count = rest.partition_point(|&row| labels[row as usize] == class);
            totals.push((class as usize, count as u32));
            rest = &rest[count..];
        }
        if depth < DEPTH && grown.len() >= LEAST_TO_SPLIT && totals.len() > 1 {
            let splits = self.tree.splits(path);
            let each = self.features.iter().rev();
            let each =
                each.map(|&feature| (feature, *splits[feature].get_or_init(|| self.split(feature, grown, &totals))));
            if let Some((feature, Split { score: 0.0.., bin })) = each.max_by(|a, b| a.1.score.total_cmp(&b.1.score)) {
                let [(grown_left, grown_right), (scored_left, scored_right)] =
                    [grown, scored].map(|rows| self.divide(rows, &bins[feature], bin));
                return self.correct(mix(path, 2 * feature as u64), depth + 1, grown_left, scored_left)
                    + self.correct(mix(path, 2 * feature as u64 + 1), depth + 1, grown_right, scored_right);
            }
        }
        let commonest = totals.iter().rev().max_by_key(|(_, count)| count).map(|&(class, _)| class as u32);
        scored.iter().filter(|&&row| Some(labels[row as usize]) == commonest).count()
    }

    /// Has a negative score where all rows share a bin.
    fn split(&mut self, feature: usize, rows: &[u32], totals: &[(usize, u32)]) -> Split {
        let (bins, classes, mut filled) = (&self.tree.bins[feature], totals.len(), 0_u64);
        let (counts, left) = self.counts.split_at_mut(BINS * classes);
        let mut rest = rows;
        for (class, &(_, total)) in totals.iter().enumerate() {
            for &row in rest.split_off(..total as usize).unwrap_or_default() {
                let bin = usize::from(bins[row as usize]);
                counts[bin * classes + class] += 1;
                filled |= 1 << bin;
            }
        }
        let (mut best, mut on_left) = (Split { score: -1.0, bin: 0 }, 0);
        while filled != 0 {
            let (bin, mut squares) = (filled.trailing_zeros() as usize, [0_u64; 2]);
            filled &= filled - 1;
            for ((count, left), &(_, total)) in counts[bin * classes..].iter_mut().zip(&mut *left).zip(totals) {
                on_left += *count as usize;
                *left += std::mem::take(count);
                squares = [squares[0] + u64::from(*left).pow(2), squares[1] + u64::from(total - *left).pow(2)];
            }
            let score = squares[0] as f32 / on_left as f32 + squares[1] as f32 / (rows.len() - on_left) as f32;
            if filled != 0 && score > best.score {
                // Halfway to the next filled bin, for the rows that fall between.
                best = Split { score, bin: ((bin + filled.trailing_zeros() as usize) / 2) as u8 };
            }
        }
        left[..classes].fill(0);
        best
    }

    /// The rows up to the bin, and the others, each in their order.
    fn divide<'r>(&mut self, rows: &'r mut [u32], bins: &[u8], bin: u8) -> (&'r mut [u32], &'r mut [u32]) {
        self.spare.resize(self.spare.len().max(rows.len()), 0);
        let mut left = 0;
        for place in 0..rows.len() {
            let row = rows[place];
            (rows[left], self.spare[place - left]) = (row, row);
            left += usize::from(bins[row as usize] <= bin);
        }
        let (left, right) = rows.split_at_mut(left);
        right.copy_from_slice(&self.spare[..right.len()]);
        (left, right)
    }
}
