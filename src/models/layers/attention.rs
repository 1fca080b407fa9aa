//! Attention on the CPU, a query at a time. Only the keys that a query sees are touched, and its result
//! does not depend on where they lie.

use std::array::from_fn;

use super::Sight;
use super::passes::Dropout;
use crate::features::matrix::Matrix;
use crate::models::kernels::lanes::{LANES, Lanes, add, dot, exp, fma, lanes, lanes_mut, mul, reduce, splat, total};
use crate::models::kernels::vectorized;

pub struct Attention {
    sights: Vec<Sight>,
    heads: usize,
    dropout: Dropout,
    /// The weights of one query and head: of its earlier keys, and in the next place of its own.
    slots: usize,
    /// Before dropout.
    weights: Vec<f32>,
}

/// A matrix by columns, so that one instruction serves the neighbouring rows.
struct Columns {
    values: Vec<f32>,
    step: usize,
}

impl Columns {
    fn of(rows: &Matrix) -> Self {
        // An odd number of cache lines, or the columns would share a few sets of the cache.
        let step = ((rows.rows().div_ceil(LANES) + 1) | 1) * LANES;
        let mut values = vec![0.0; step * rows.width];
        for (block, some) in rows.values.chunks(LANES * rows.width).enumerate() {
            for (column, values) in values.chunks_exact_mut(step).enumerate() {
                let own = some.chunks_exact(rows.width).map(|row| row[column]);
                values[block * LANES..].iter_mut().zip(own).for_each(|(value, own)| *value = own);
            }
        }
        Self { values, step }
    }

    /// The products of `vector` with the columns from `first` of the rows in sight. Places after the own row's hold anything.
    #[inline(always)]
    fn dots(&self, rows: &Matrix, first: usize, vector: &[f32], sight: Sight, products: &mut [f32]) {
        for (chunk, products) in lanes_mut(products).iter_mut().enumerate().take((sight.count as usize).div_ceil(LANES))
        {
            let values = &self.values[first * self.step + sight.first as usize + chunk * LANES..];
            assert!((vector.len() - 1) * self.step + LANES <= values.len());
            // Four sums, so that none waits for the last addition.
            let mut sums = [splat(0.0); 4];
            for (nth, factors) in vector.as_chunks::<4>().0.iter().enumerate() {
                for part in 0..4 {
                    // SAFETY: the assertion bounds the last column's lanes.
                    let column = unsafe { values.as_ptr().add((4 * nth + part) * self.step).cast::<Lanes>().read() };
                    sums[part] = fma(splat(factors[part]), column, sums[part]);
                }
            }
            *products = add(add(sums[0], sums[1]), add(sums[2], sums[3]));
        }
        products[sight.count as usize] = dot(vector, &rows.row(sight.own as usize)[first..]);
    }
}

impl Sight {
    /// Each row that is seen, by its slot.
    #[inline(always)]
    fn row(self, slot: usize) -> usize {
        if slot == self.count as usize { self.own as usize } else { self.first as usize + slot }
    }

    /// The slots in use, in whole lanes.
    fn slots(self) -> usize {
        (self.count as usize + 1).next_multiple_of(LANES)
    }

    /// Sets `sum` to the weighted sum of the rows in sight, in the columns from `first`.
    #[inline(always)]
    fn gather(self, rows: &Matrix, first: usize, weights: &[f32], sum: &mut [f32]) {
        let (count, width) = (self.count as usize, rows.width / LANES);
        let earlier = &lanes(&rows.values)[self.first as usize * width..][..count * width];
        for (sum, column) in lanes_mut(sum).iter_mut().zip(first / LANES..) {
            let mut sums = [splat(0.0); 4];
            sums[3] = mul(splat(weights[count]), lanes(rows.row(self.own as usize))[column]);
            let (fours, rest) = weights[..count].as_chunks::<4>();
            for (nth, weights) in fours.iter().enumerate() {
                for part in 0..4 {
                    sums[part] = fma(splat(weights[part]), earlier[(4 * nth + part) * width + column], sums[part]);
                }
            }
            for (nth, &weight) in rest.iter().enumerate() {
                sums[0] = fma(splat(weight), earlier[(4 * fours.len() + nth) * width + column], sums[0]);
            }
            *sum = add(add(sums[0], sums[1]), add(sums[2], sums[3]));
        }
    }

    /// Adds `vector`, weighted, to those columns of the rows in sight.
    #[inline(always)]
    fn scatter(self, vector: &[f32], weights: &[f32], rows: &mut [f32], width: usize, first: usize) {
        for (vector, column) in lanes(vector).iter().zip(first / LANES..) {
            for (slot, &weight) in weights[..=self.count as usize].iter().enumerate() {
                let sum = &mut lanes_mut(rows)[self.row(slot) * (width / LANES) + column];
                *sum = fma(splat(weight), *vector, *sum);
            }
        }
    }
}

/// Of the first `count` scores, times `scale`. The others become 0.
#[inline(always)]
fn softmax(scores: &mut [f32], count: usize, scale: f32) {
    let greater = |a: f32, b: f32| if a > b { a } else { b };
    let (mut top, mut sums) = (splat(f32::NEG_INFINITY), splat(0.0));
    for (chunk, scores) in lanes_mut(scores).iter_mut().enumerate() {
        let used = (count - chunk * LANES) as i32;
        *scores = from_fn(|i| if (i as i32) < used { scores[i] * scale } else { f32::NEG_INFINITY });
        top = from_fn(|i| greater(top[i], scores[i]));
    }
    let top = reduce(top, greater);
    for scores in lanes_mut(scores) {
        for score in scores.iter_mut() {
            *score = exp(*score - top);
        }
        sums = add(sums, *scores);
    }
    let share = splat(total(sums).recip());
    lanes_mut(scores).iter_mut().for_each(|scores| *scores = mul(*scores, share));
}

impl Attention {
    pub fn forward([q, k, v]: [&Matrix; 3], sights: &[Sight], heads: usize, dropout: Dropout) -> (Vec<f32>, Self) {
        let (size, slots) = (q.width / heads, sights.iter().map(|sight| sight.slots()).max().unwrap_or(LANES));
        let (keys, scale) = (Columns::of(k), (size as f32).sqrt().recip());
        let (mut output, mut weights) = (vec![0.0; q.values.len()], vec![0.0; sights.len() * heads * slots]);
        let mut kept = vec![0.0; heads * slots];
        vectorized(
            #[inline(always)]
            || {
                for (query, (&sight, weights)) in sights.iter().zip(weights.chunks_exact_mut(heads * slots)).enumerate()
                {
                    // A step for all heads before the next, so that their waits overlap.
                    for (head, weights) in weights.chunks_exact_mut(slots).enumerate() {
                        keys.dots(k, head * size, &q.row(query)[head * size..][..size], sight, weights);
                    }
                    for weights in weights.chunks_exact_mut(slots) {
                        softmax(&mut weights[..sight.slots()], sight.count as usize + 1, scale);
                    }
                    kept.copy_from_slice(weights);
                    dropout.apply(query * heads * slots, &mut kept);
                    for (head, kept) in kept.chunks_exact(slots).enumerate() {
                        sight.gather(v, head * size, kept, &mut output[query * q.width + head * size..][..size]);
                    }
                }
            },
        );
        (output, Self { sights: sights.to_vec(), heads, dropout, slots, weights })
    }

    /// The gradients of the queries, keys and values, from that of the output.
    pub fn backward(&self, [q, k, v]: [&Matrix; 3], gradient: &[f32]) -> [Vec<f32>; 3] {
        let (&Self { heads, slots, dropout, .. }, width) = (self, q.width);
        let (size, values) = (width / heads, Columns::of(v));
        let [mut of_q, mut of_k, mut of_v] = [q, k, v].map(|x| vec![0.0; x.values.len()]);
        let (mut kept, mut slopes, scale) = (vec![0.0; slots], vec![0.0; slots], (size as f32).sqrt().recip());
        vectorized(
            #[inline(always)]
            || {
                for (nth, weights) in self.weights.chunks_exact(slots).enumerate() {
                    let (sight, first, own) =
                        (self.sights[nth / heads], nth % heads * size, nth * size..(nth + 1) * size);
                    kept.copy_from_slice(weights);
                    dropout.apply(nth * slots, &mut kept);
                    sight.scatter(&gradient[own.clone()], &kept, &mut of_v, width, first);
                    values.dots(v, first, &gradient[own.clone()], sight, &mut slopes);
                    let mean = dot(&kept, &slopes);
                    for ((slopes, kept), weights) in
                        lanes_mut(&mut slopes).iter_mut().zip(lanes(&kept)).zip(lanes(weights))
                    {
                        *slopes = from_fn(|i| scale * (kept[i] * slopes[i] - weights[i] * mean));
                    }
                    sight.gather(k, first, &slopes, &mut of_q[own.clone()]);
                    sight.scatter(&q.values[own], &slopes, &mut of_k, width, first);
                }
            },
        );
        [of_q, of_k, of_v]
    }
}
