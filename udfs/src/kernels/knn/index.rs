//! Exact nearest neighbours of new points among a bounded set of stored ones.
//!
//! A query is measured against the boxes of all leaves at once, and then visits the leaves from the
//! nearest on. Its result never depends on the queries beside it.

use super::{LEAF, Tree, distances, greatest, least};

pub struct Index {
    tree: Tree<f32>,
    /// The dimensions in which all stored points are equal, with that value.
    constants: Vec<(usize, f32)>,
    /// For each group of leaves and each dimension, their least and their greatest values.
    boxes: Vec<[[f32; LEAF]; 2]>,
}

impl Index {
    /// `points` holds at least one, of `width` numbers.
    pub fn new(points: &[f32], width: usize) -> Self {
        let tree = Tree::build(points, points.len() / width);
        let constants = (0..width).filter(|axis| !tree.axes.contains(axis)).map(|axis| (axis, points[axis])).collect();
        let leaves = tree.order.len().div_ceil(LEAF);
        let mut boxes = vec![[[0.0; LEAF]; 2]; leaves.div_ceil(LEAF) * tree.dims];
        for leaf in 0..leaves {
            let (values, used) = tree.leaf(leaf);
            for (values, [low, high]) in values.iter().zip(&mut boxes[leaf / LEAF * tree.dims..]) {
                low[leaf % LEAF] = values[..used].iter().copied().fold(f32::INFINITY, least);
                high[leaf % LEAF] = values[..used].iter().copied().fold(f32::NEG_INFINITY, greatest);
            }
        }
        Self { tree, constants, boxes }
    }

    /// The squared distances and places of the `k` nearest stored points that differ from `query`, nearest first.
    pub fn nearest(&self, query: &[f32], k: usize) -> Vec<(f32, u32)> {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || self.search(query, k),
        )
    }

    #[inline(always)]
    fn search(&self, query: &[f32], k: usize) -> Vec<(f32, u32)> {
        let tree = &self.tree;
        let beside: f32 = self.constants.iter().map(|&(axis, value)| (query[axis] - value).powi(2)).sum();
        let query: Vec<f32> = tree.axes.iter().map(|&axis| query[axis]).collect();
        // The bits of a float that is not negative are in its order.
        let (leaves, mut order) = (tree.order.len().div_ceil(LEAF), Vec::<u64>::new());
        for first in (0..leaves).step_by(LEAF) {
            let mut gaps = [0.0_f32; LEAF];
            for (&value, [low, high]) in query.iter().zip(&self.boxes[first / LEAF * tree.dims..]) {
                for lane in 0..LEAF {
                    let gap = value - least(greatest(value, low[lane]), high[lane]);
                    gaps[lane] += gap * gap;
                }
            }
            order
                .extend(gaps.iter().zip(first..leaves).map(|(gap, leaf)| u64::from(gap.to_bits()) << 32 | leaf as u64));
        }
        let mut best = vec![(f32::INFINITY, 0); k];
        while let Some(next) =
            order.iter().copied().min().filter(|next| f32::from_bits((next >> 32) as u32) < best[k - 1].0)
        {
            let leaf = next as u32 as usize;
            order[leaf] = u64::MAX;
            let ((points, used), limit) = (tree.leaf(leaf), best[k - 1].0);
            let Some(squared) = distances(&query, points, limit) else { continue };
            let mut near = (0..LEAF).fold(0_u64, |near, lane| near | u64::from(squared[lane] < limit) << lane);
            near &= u64::MAX >> (LEAF - used);
            while near != 0 {
                let lane = near.trailing_zeros() as usize;
                near &= near - 1;
                if squared[lane] < best[k - 1].0 && squared[lane] + beside > 0.0 {
                    super::insert(&mut best, (squared[lane], (leaf * LEAF + lane) as u32));
                }
            }
        }
        let found = best.into_iter().filter(|(squared, _)| squared.is_finite());
        found.map(|(squared, position)| (squared + beside, tree.order[position as usize])).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::kernels::seeded())]
        #[test]
        fn equals_brute_force_without_the_querys_copies(
            (width, points) in (prop_oneof![2..200_usize, 4100..4200_usize], 1..12_usize, 1..30_u8).prop_flat_map(|(rows, width, levels)| {
                (Just(width), prop::collection::vec((0..levels).prop_map(f32::from), rows * width))
            }),
            (k, shift) in (1..80_usize, 0..2_u8),
        ) {
            let (query, stored) = points.split_at(width);
            let query: Vec<f32> = query.iter().map(|value| value + f32::from(shift)).collect();
            let squared = |point: &[f32]| point.iter().zip(&query).map(|(a, b)| (a - b) * (a - b)).sum::<f32>();
            let mut all: Vec<f32> = stored.chunks(width).map(squared).filter(|&squared| squared > 0.0).collect();
            all.sort_by(f32::total_cmp);
            all.truncate(k);
            let (found, mut places): (Vec<f32>, Vec<u32>) = super::Index::new(stored, width).nearest(&query, k).into_iter().unzip();
            prop_assert_eq!(&found, &all);
            prop_assert_eq!(places.iter().map(|&place| squared(&stored[place as usize * width..][..width])).collect::<Vec<_>>(), all);
            places.sort_unstable();
            places.dedup();
            prop_assert_eq!(places.len(), found.len());
        }
    }
}
