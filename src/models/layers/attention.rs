//! Attention on the CPU, with a lane for each of 16 queries that share a window. A query's sums run over its
//! earlier keys and then its own, so its result does not depend on the queries beside it.

use std::ops::Range;

use super::Sight;
use super::passes::Dropout;
use crate::features::matrix::Matrix;
use crate::models::kernels::lanes::{LANES, Lanes, add, as_written, each, exp, fma, lanes, lanes_mut, mul, splat};
use crate::models::kernels::vectorized;

/// The sums that are taken side by side, so that none waits for its last addition.
const SUMS: usize = 8;

pub struct Attention {
    groups: Vec<Group>,
    heads: usize,
    dropout: Dropout,
    /// For each group, head and key, before dropout.
    weights: Vec<Lanes>,
}

struct Group {
    queries: Range<usize>,
    /// The rows that any of them sees, and repeats up to a multiple of [`SUMS`].
    keys: Vec<usize>,
    /// A query sees this many of the first keys, and the one at `own`.
    counts: [u32; LANES],
    own: [u32; LANES],
}

impl Group {
    fn all(sights: &[Sight]) -> Vec<Self> {
        let first = |sight: &Sight| if sight.count == 0 { sight.own } else { sight.first };
        let mut end = 0;
        let group = |sights: &[Sight]| {
            let (first, most) = (first(&sights[0]), sights.iter().map(|sight| sight.count).max().unwrap_or_default());
            let mut keys: Vec<usize> = (first as usize..(first + most) as usize).collect();
            let (mut counts, mut own) = ([0; LANES], [0; LANES]);
            for (lane, sight) in sights.iter().enumerate() {
                (counts[lane], own[lane]) = (sight.count, sight.count);
                if sight.count == most || sight.own != first + sight.count {
                    own[lane] = keys.len() as u32;
                    keys.push(sight.own as usize);
                }
            }
            keys.resize(keys.len().next_multiple_of(SUMS), keys[0]);
            end += sights.len();
            Self { queries: end - sights.len()..end, keys, counts, own }
        };
        sights.chunk_by(|a, b| first(a) == first(b)).flat_map(|window| window.chunks(LANES)).map(group).collect()
    }

    /// Puts the queries' rows of `x` into the lanes of `columns`. The other lanes keep what they had.
    #[inline(always)]
    fn transpose(&self, x: &[f32], columns: &mut [Lanes]) {
        for (lane, row) in
            (0..LANES).zip(x.chunks_exact(columns.len()).skip(self.queries.start)).take(self.queries.len())
        {
            for (columns, values) in lanes_mut(columns).iter_mut().zip(lanes(row)) {
                as_written();
                columns.iter_mut().zip(values).for_each(|(column, value)| column[lane] = *value);
            }
        }
    }

    /// The products of transposed vectors with each key's row, in the columns from `first`.
    #[inline(always)]
    fn dots(&self, vectors: &[Lanes], rows: &Matrix, first: usize, products: &mut [Lanes]) {
        for (keys, products) in self.keys.as_chunks::<SUMS>().0.iter().zip(products.as_chunks_mut::<SUMS>().0) {
            let mut sums = [splat(0.0); SUMS];
            for (vectors, column) in lanes(vectors).iter().zip((first..).step_by(LANES)) {
                let rows = keys.map(|key| &lanes(&rows.values[key * rows.width + column..][..LANES])[0]);
                for (column, vector) in vectors.iter().enumerate() {
                    for nth in 0..SUMS {
                        sums[nth] = fma(splat(rows[nth][column]), *vector, sums[nth]);
                    }
                }
            }
            *products = sums;
        }
    }

    /// Sets these columns of each query's row of `output` to the weighted sum of the keys' rows.
    #[inline(always)]
    fn gather(&self, weights: &[Lanes], rows: &Matrix, columns: Range<usize>, output: &mut [f32]) {
        for column in columns.step_by(LANES) {
            for (part, top) in (0..LANES / SUMS).zip(self.queries.clone().step_by(SUMS)) {
                let mut sums = [splat(0.0); SUMS];
                for (key, weights) in self.keys.iter().zip(weights) {
                    let row = lanes(&rows.values[key * rows.width + column..][..LANES])[0];
                    for nth in 0..SUMS {
                        sums[nth] = fma(splat(weights[part * SUMS + nth]), row, sums[nth]);
                    }
                }
                for (query, sum) in (top..self.queries.end).zip(sums) {
                    lanes_mut(&mut output[query * rows.width + column..])[0] = sum;
                }
            }
        }
    }

    /// Adds the weighted sum of the queries' rows of `x` to each key's row of `sums`, in these columns.
    #[inline(always)]
    fn scatter(&self, weights: &[Lanes], x: &[f32], columns: Range<usize>, sums: &mut [f32], width: usize) {
        for column in columns.step_by(LANES) {
            for (keys, weights) in self.keys.as_chunks::<SUMS>().0.iter().zip(weights.as_chunks::<SUMS>().0) {
                let mut own = [splat(0.0); SUMS];
                for (lane, query) in (0..LANES).zip(self.queries.clone()) {
                    let row = lanes(&x[query * width + column..][..LANES])[0];
                    for nth in 0..SUMS {
                        own[nth] = fma(splat(weights[nth][lane]), row, own[nth]);
                    }
                }
                for (key, own) in keys.iter().zip(own) {
                    let sum = &mut lanes_mut(&mut sums[key * width + column..])[0];
                    *sum = add(*sum, own);
                }
            }
        }
    }

    /// Of the scores in sight, times `scale`. The others become 0.
    #[inline(always)]
    fn softmax(&self, scores: &mut [Lanes], scale: f32) {
        let (mut top, mut sums) = (splat(f32::NEG_INFINITY), splat(0.0));
        for (key, scores) in (0..).zip(&mut *scores) {
            let scaled = mul(*scores, splat(scale));
            *scores =
                each(|i| if (key < self.counts[i]) | (key == self.own[i]) { scaled[i] } else { f32::NEG_INFINITY });
            top = each(|i| if top[i] > scores[i] { top[i] } else { scores[i] });
        }
        for scores in &mut *scores {
            *scores = exp(each(|i| scores[i] - top[i]));
            sums = add(sums, *scores);
        }
        let shares = each(|i| sums[i].recip());
        scores.iter_mut().for_each(|scores| *scores = mul(*scores, shares));
    }
}

impl Attention {
    pub fn forward([q, k, v]: [&Matrix; 3], sights: &[Sight], heads: usize, dropout: Dropout) -> (Vec<f32>, Self) {
        let (groups, size) = (Group::all(sights), q.width / heads);
        let mut weights = vec![splat(0.0); heads * groups.iter().map(|group| group.keys.len()).sum::<usize>()];
        let (mut output, mut queries) = (vec![0.0; q.values.len()], vec![splat(0.0); q.width]);
        let (mut kept, mut done) = (Vec::new(), 0);
        vectorized(
            #[inline(always)]
            || {
                for group in &groups {
                    group.transpose(&q.values, &mut queries);
                    for first in (0..q.width).step_by(size) {
                        let weights = &mut weights[done..][..group.keys.len()];
                        group.dots(&queries[first..][..size], k, first, weights);
                        group.softmax(weights, (size as f32).sqrt().recip());
                        weights.clone_into(&mut kept);
                        dropout.apply(done * LANES, kept.as_flattened_mut());
                        group.gather(&kept, v, first..first + size, &mut output);
                        done += weights.len();
                    }
                }
            },
        );
        (output, Self { groups, heads, dropout, weights })
    }

    /// The gradients of the queries, keys and values, from that of the output.
    pub fn backward(&self, [q, k, v]: [&Matrix; 3], gradient: &[f32]) -> [Vec<f32>; 3] {
        let (width, size) = (q.width, q.width / self.heads);
        let [mut of_q, mut of_k, mut of_v] = [q, k, v].map(|x| vec![0.0; x.values.len()]);
        let (mut columns, scale) = (vec![splat(0.0); width], (size as f32).sqrt().recip());
        let (mut kept, mut slopes, mut done) = (Vec::new(), Vec::new(), 0);
        vectorized(
            #[inline(always)]
            || {
                for group in &self.groups {
                    group.transpose(gradient, &mut columns);
                    slopes.resize(group.keys.len(), splat(0.0));
                    for first in (0..width).step_by(size) {
                        let weights = &self.weights[done..][..group.keys.len()];
                        weights.clone_into(&mut kept);
                        self.dropout.apply(done * LANES, kept.as_flattened_mut());
                        group.scatter(&kept, gradient, first..first + size, &mut of_v, width);
                        group.dots(&columns[first..][..size], v, first, &mut slopes);
                        let mut mean = splat(0.0);
                        for (kept, slopes) in kept.iter().zip(&slopes) {
                            mean = fma(*kept, *slopes, mean);
                        }
                        for ((slopes, kept), weights) in slopes.iter_mut().zip(&kept).zip(weights) {
                            *slopes = each(|i| scale * (kept[i] * slopes[i] - weights[i] * mean[i]));
                        }
                        group.gather(&slopes, k, first..first + size, &mut of_q);
                        group.scatter(&slopes, &q.values, first..first + size, &mut of_k, width);
                        done += weights.len();
                    }
                }
            },
        );
        [of_q, of_k, of_v]
    }
}
