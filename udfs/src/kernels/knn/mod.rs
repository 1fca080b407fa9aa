//! Exact nearest neighbours.
//!
//! A k-d tree with wide leaves, searched by a whole leaf of queries at a time. Every inner loop
//! runs across the points of a leaf, so it fills vector registers at any number of dimensions, and
//! the search degrades to a cache-blocked brute force where the tree cannot prune. Distances are
//! sums of squared differences: the faster `|a|² + |b|² - 2ab` cancels on near copies.

mod index;

use std::ops::{Add, Mul, Sub};

use rayon::prelude::*;

pub use self::index::Index;

/// Points in a leaf: eight AVX2 registers of `f32` sums.
const LEAF: usize = 64;
/// Dimensions summed between checks of whether any point can still be near enough.
const STRIDE: usize = 8;

pub trait Real:
    Copy + Send + Sync + PartialOrd + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    const ZERO: Self;
    const FAR: Self;
}

impl Real for f32 {
    const ZERO: Self = 0.0;
    const FAR: Self = f32::INFINITY;
}

impl Real for f64 {
    const ZERO: Self = 0.0;
    const FAR: Self = f64::INFINITY;
}

/// Each point's `k` nearest other points, nearest first.
pub struct Neighbors {
    /// Less than was asked for, if there are too few points.
    pub k: usize,
    pub indices: Vec<u32>,
    pub distances: Vec<f64>,
}

/// Finds neighbours among `rows` points, stored one after another. Squared distances must be finite.
pub fn nearest<T: Real>(points: &[T], rows: usize, k: usize) -> Neighbors {
    let k = k.min(rows.saturating_sub(1));
    let mut found = Neighbors { k, indices: vec![0; rows * k], distances: vec![0.0; rows * k] };
    if k == 0 {
        return found;
    }
    let tree = Tree::build(points, rows);
    let arch = pulp::Arch::new();
    let searched: Vec<_> = (0..rows.div_ceil(LEAF))
        .into_par_iter()
        .map(|leaf| {
            arch.dispatch(
                #[inline(always)]
                || tree.search(leaf, k),
            )
        })
        .collect();
    for (&row, best) in tree.order.iter().zip(searched.iter().flat_map(|leaf| leaf.chunks(k))) {
        for (slot, &(squared, position)) in (row as usize * k..).zip(best) {
            found.indices[slot] = tree.order[position as usize];
            found.distances[slot] = squared.into().sqrt();
        }
    }
    found
}

struct Tree<T> {
    /// The row at each position; leaf `l` holds the positions from `l * LEAF`.
    order: Vec<u32>,
    /// The dimensions in which the points differ, the widest first.
    axes: Vec<usize>,
    dims: usize,
    /// For each leaf and dimension, its points' values. Unused lanes are infinitely far.
    leaves: Vec<[T; LEAF]>,
    /// For each node and dimension, the least and greatest value. Node `n` has the children
    /// `2n` and `2n + 1`, which halve its leaves.
    boxes: Vec<(T, T)>,
}

impl<T: Real> Tree<T> {
    fn build(points: &[T], rows: usize) -> Self {
        let width = points.len() / rows;
        let mut order: Vec<u32> = (0..rows as u32).collect();
        // Widest dimensions first, so that partial sums rule points out early; constants not at all.
        let spread = spreads(points, width, &order, usize::MAX);
        let mut axes: Vec<usize> = (0..width).filter(|&axis| spread[axis] > 0.0).collect();
        axes.sort_by(|&a, &b| spread[b].total_cmp(&spread[a]));
        if !axes.is_empty() {
            partition(points, width, &mut order);
        }
        let (dims, count) = (axes.len(), rows.div_ceil(LEAF));
        let mut leaves = vec![[T::FAR; LEAF]; count * dims];
        for (position, &row) in order.iter().enumerate() {
            for (dim, &axis) in axes.iter().enumerate() {
                leaves[position / LEAF * dims + dim][position % LEAF] = points[row as usize * width + axis];
            }
        }
        let boxes = vec![(T::ZERO, T::ZERO); 2 * count.next_power_of_two() * dims];
        let mut tree = Self { order, axes, dims, leaves, boxes };
        tree.bound(1, 0, count);
        tree
    }

    fn leaf(&self, leaf: usize) -> (&[[T; LEAF]], usize) {
        (&self.leaves[leaf * self.dims..][..self.dims], LEAF.min(self.order.len() - leaf * LEAF))
    }

    fn bound(&mut self, node: usize, first: usize, count: usize) {
        if count > 1 {
            self.bound(2 * node, first, count / 2);
            self.bound(2 * node + 1, first + count / 2, count - count / 2);
        }
        let join = |a: (T, T), b: (T, T)| (least(a.0, b.0), greatest(a.1, b.1));
        for dim in 0..self.dims {
            self.boxes[node * self.dims + dim] = if count > 1 {
                join(self.boxes[2 * node * self.dims + dim], self.boxes[(2 * node + 1) * self.dims + dim])
            } else {
                let (values, used) = self.leaf(first);
                values[dim][..used].iter().fold((values[dim][0], values[dim][0]), |range, &v| join(range, (v, v)))
            };
        }
    }

    /// For each point of the leaf `home`, the squared distances and positions of its neighbours.
    #[inline(always)]
    fn search(&self, home: usize, k: usize) -> Vec<(T, u32)> {
        let (queries, used) = self.leaf(home);
        let by_point: Vec<T> = (0..used).flat_map(|lane| queries.iter().map(move |values| values[lane])).collect();
        let mut best = vec![(T::FAR, 0); used * k];
        let mut limits: [T; LEAF] = std::array::from_fn(|lane| if lane < used { T::FAR } else { T::ZERO });
        let mut pending = vec![(1, 0, self.order.len().div_ceil(LEAF))];
        while let Some((node, first, count)) = pending.pop() {
            let Some(gaps) = gaps(queries, &self.boxes[node * self.dims..][..self.dims], &limits) else { continue };
            if count > 1 {
                let (left, right) =
                    ((2 * node, first, count / 2), (2 * node + 1, first + count / 2, count - count / 2));
                pending.extend(if home < right.1 { [right, left] } else { [left, right] });
                continue;
            }
            let (points, filled) = self.leaf(first);
            for lane in 0..used {
                if gaps[lane] >= limits[lane] {
                    continue;
                }
                let Some(squared) = distances(&by_point[lane * self.dims..][..self.dims], points, limits[lane]) else {
                    continue;
                };
                let best = &mut best[lane * k..][..k];
                for (other, &distance) in squared[..filled].iter().enumerate() {
                    if distance < best[k - 1].0 && (first, other) != (home, lane) {
                        insert(best, (distance, (first * LEAF + other) as u32));
                    }
                }
                limits[lane] = best[k - 1].0;
            }
        }
        best
    }
}

/// Puts a neighbour into its place, after any at the same distance, and drops the farthest.
#[inline(always)]
fn insert<T: Real>(best: &mut [(T, u32)], neighbor: (T, u32)) {
    let at = best.partition_point(|near| near.0 <= neighbor.0);
    best.copy_within(at..best.len() - 1, at + 1);
    best[at] = neighbor;
}

#[inline(always)]
fn least<T: Real>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
fn greatest<T: Real>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

/// Squared distances from one query to a leaf's points, unless none is under `limit`.
#[inline(always)]
fn distances<T: Real>(query: &[T], points: &[[T; LEAF]], limit: T) -> Option<[T; LEAF]> {
    let mut sums = [T::ZERO; LEAF];
    for (query, points) in query.chunks(STRIDE).zip(points.chunks(STRIDE)) {
        for (&value, others) in query.iter().zip(points) {
            for lane in 0..LEAF {
                let difference = others[lane] - value;
                sums[lane] = sums[lane] + difference * difference;
            }
        }
        if !sums.iter().fold(false, |any, &sum| any | (sum < limit)) {
            return None;
        }
    }
    Some(sums)
}

/// Squared distances from a leaf of queries to a box, unless none is under its query's limit.
#[inline(always)]
fn gaps<T: Real>(queries: &[[T; LEAF]], bounds: &[(T, T)], limits: &[T; LEAF]) -> Option<[T; LEAF]> {
    let mut sums = [T::ZERO; LEAF];
    let mut strides = queries.chunks(STRIDE).zip(bounds.chunks(STRIDE));
    while sums.iter().zip(limits).fold(false, |any, (sum, limit)| any | (sum < limit)) {
        let Some((queries, bounds)) = strides.next() else { return Some(sums) };
        for (values, &(low, high)) in queries.iter().zip(bounds) {
            for lane in 0..LEAF {
                let gap = values[lane] - least(greatest(values[lane], low), high);
                sums[lane] = sums[lane] + gap * gap;
            }
        }
    }
    None
}

/// Each dimension's sum of squared deviations, over about `sample` of the rows.
fn spreads<T: Real>(points: &[T], width: usize, rows: &[u32], sample: usize) -> Vec<f64> {
    let point = |row: u32| &points[row as usize * width..][..width];
    let (mut sums, mut squares, mut count) = (vec![0.0; width], vec![0.0; width], 0.0);
    for &row in rows.iter().step_by(rows.len().div_ceil(sample)) {
        for (axis, (&value, &origin)) in point(row).iter().zip(point(rows[0])).enumerate() {
            let offset = value.into() - origin.into();
            sums[axis] += offset;
            squares[axis] += offset * offset;
        }
        count += 1.0;
    }
    squares.iter().zip(sums).map(|(squares, sum)| squares - sum * sum / count).collect()
}

/// Halves the rows' leaves along their widest dimension, again and again.
fn partition<T: Real>(points: &[T], width: usize, rows: &mut [u32]) {
    if rows.len() <= LEAF {
        return;
    }
    let spread = spreads(points, width, rows, 256);
    let axis = (0..width).max_by(|&a, &b| spread[a].total_cmp(&spread[b])).unwrap_or(0);
    let middle = rows.len().div_ceil(LEAF) / 2 * LEAF;
    let value = |row: &u32| -> f64 { points[*row as usize * width + axis].into() };
    rows.select_nth_unstable_by(middle, |a, b| value(a).total_cmp(&value(b)));
    let (left, right) = rows.split_at_mut(middle);
    rayon::join(|| partition(points, width, left), || partition(points, width, right));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::kernels::seeded())]
        #[test]
        fn equals_brute_force(
            (rows, width, points) in (0..300_usize, 0..20_usize, 1..50_u8).prop_flat_map(|(rows, width, levels)| {
                (Just(rows), Just(width), prop::collection::vec((0..levels).prop_map(f32::from), rows * width))
            }),
            k in 1..80_usize,
        ) {
            let found = super::nearest(&points, rows, k);
            prop_assert_eq!(found.k, k.min(rows.saturating_sub(1)));
            let distance = |a: usize, b: usize| {
                (0..width).map(|d| f64::from(points[a * width + d] - points[b * width + d]).powi(2)).sum::<f64>().sqrt()
            };
            for row in 0..rows {
                let mut all: Vec<f64> = (0..rows).filter(|&other| other != row).map(|other| distance(row, other)).collect();
                all.sort_by(f64::total_cmp);
                let mut indices = found.indices[row * found.k..][..found.k].to_vec();
                prop_assert_eq!(&found.distances[row * found.k..][..found.k], &all[..found.k]);
                prop_assert_eq!(indices.iter().map(|&i| distance(row, i as usize)).collect::<Vec<_>>(), &all[..found.k]);
                indices.sort_unstable();
                indices.dedup();
                prop_assert!(indices.len() == found.k && !indices.contains(&(row as u32)));
            }
        }
    }
}
