//! Prototypes of benign traffic, and the search for a flow's nearest.

use rayon::prelude::*;

use super::space::{HEIGHT, Point, Points, Space};
use crate::features::matrix::Matrix;
use crate::models::kernels::vectorized;

/// The prototypes that are tried at once: eight AVX-512 registers.
const PANEL: usize = 128;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes([f32; PANEL]);

pub struct Prototypes {
    space: Space,
    centres: Vec<f32>,
    /// For each panel, its centres' squared lengths, and then −2 times their value on each axis.
    panels: Vec<Lanes>,
    /// For each centre and category, the squared length of that part.
    category_lengths: Vec<f32>,
}

fn squared_length(values: &[f32]) -> f32 {
    values.iter().map(|value| value * value).sum()
}

impl Prototypes {
    /// `centres` has point after point. The search ends sooner if the most populous come first.
    pub fn new(space: &Space, centres: &[f32]) -> Self {
        let (mut panels, mut category_lengths) = (Vec::new(), Vec::new());
        for some in centres.chunks(PANEL * space.axes) {
            let first = panels.len();
            panels.push(Lanes([f32::INFINITY; PANEL]));
            panels.resize(first + 1 + space.axes, Lanes([0.0; PANEL]));
            for (lane, centre) in some.chunks(space.axes).enumerate() {
                panels[first].0[lane] = squared_length(centre);
                panels[first + 1..].iter_mut().zip(centre).for_each(|(axis, value)| axis.0[lane] = -2.0 * value);
                let parts =
                    space.categories.iter().map(|&(_, first, axes)| squared_length(&centre[first..first + axes]));
                category_lengths.extend(parts);
            }
        }
        Self { space: space.clone(), centres: centres.to_vec(), panels, category_lengths }
    }

    /// The distance of each of the given rows from its nearest prototype. A row is given up on as soon as
    /// one lies within `near_enough`, and gets that one's distance.
    pub fn distances(&self, rows: &Matrix, given: &[usize], near_enough: f32) -> Vec<f32> {
        // Few enough that their points stay in the cache from one panel to the next.
        const CHUNK: usize = 512;
        let mut distances = Vec::with_capacity(given.len());
        for some in given.chunks(CHUNK) {
            let points = self.space.points(some.iter().map(|&row| rows.row(row)));
            distances.extend(self.search(&points, 0..points.count, near_enough).iter().map(|found| found.1.sqrt()));
        }
        distances
    }

    /// Each feature's part of the squared distance from the nearest prototype.
    pub fn parts(&self, row: &[f32]) -> Vec<f64> {
        let points = self.space.points(std::iter::once(row));
        let (point, nearest) = (points.get(0), self.search(&points, 0..1, 0.0)[0].0);
        let features = self.space.numbers.iter().chain(self.space.categories.iter().map(|(feature, ..)| feature));
        let mut parts = vec![0.0; row.len()];
        let all = self.number_parts(point, nearest).chain(self.category_parts(point, nearest));
        features.zip(all).for_each(|(&feature, part)| parts[feature] = part.into());
        parts
    }

    /// Each point's nearest prototype and its squared distance, on all threads.
    pub fn nearest(&self, points: &Points) -> Vec<(usize, f32)> {
        const CHUNK: usize = 1024;
        let firsts = (0..points.count).into_par_iter().step_by(CHUNK);
        firsts.flat_map_iter(|first| self.search(points, first..points.count.min(first + CHUNK), 0.0)).collect()
    }

    fn search(&self, points: &Points, range: std::ops::Range<usize>, near_enough: f32) -> Vec<(usize, f32)> {
        let mut found = vec![(0, f32::INFINITY); range.len()];
        vectorized(
            #[inline(always)]
            || {
                for (nth, panel) in self.panels.chunks(1 + self.space.axes).enumerate() {
                    for (index, found) in range.clone().zip(&mut found) {
                        if found.1 > near_enough * near_enough {
                            let point = points.get(index);
                            // The panel's shortcut loses digits, so its choice is measured again directly.
                            let best = nth * PANEL + best_lane(panel, point);
                            let distance = self.squared_distance(point, best);
                            *found = if distance < found.1 { (best, distance) } else { *found };
                        }
                    }
                }
            },
        );
        found
    }

    #[inline(always)]
    fn squared_distance(&self, point: Point, centre: usize) -> f32 {
        const LANES: usize = 16;
        let (values, rest) = point.numbers.as_chunks::<LANES>();
        let own = &self.centres[centre * self.space.axes..][..point.numbers.len()];
        let mut sums = [0.0_f32; LANES];
        for (values, own) in values.iter().zip(own.as_chunks::<LANES>().0) {
            (0..LANES).for_each(|lane| sums[lane] += (values[lane] - own[lane]).powi(2));
        }
        let rest = rest.iter().zip(own.as_chunks::<LANES>().1).map(|(value, own)| (value - own).powi(2));
        sums.iter().sum::<f32>() + rest.sum::<f32>() + self.category_parts(point, centre).sum::<f32>()
    }

    fn number_parts(&self, point: Point, centre: usize) -> impl Iterator<Item = f32> {
        point.numbers.iter().zip(&self.centres[centre * self.space.axes..]).map(|(value, own)| (value - own).powi(2))
    }

    #[inline(always)]
    fn category_parts(&self, point: Point, centre: usize) -> impl Iterator<Item = f32> {
        let own = &self.centres[centre * self.space.axes..];
        let lengths = &self.category_lengths[centre * point.hot.len()..];
        point
            .hot
            .iter()
            .zip(lengths)
            .map(|(&axis, length)| (length + HEIGHT * (HEIGHT - 2.0 * own[axis as usize])).max(0.0))
    }
}

/// The centre with the least |c|² − 2 c·x.
#[inline(always)]
fn best_lane(panel: &[Lanes], point: Point) -> usize {
    let (mut sums, axes) = (panel[0].0, &panel[1..]);
    for (&value, axis) in point.numbers.iter().zip(axes) {
        sums.iter_mut().zip(&axis.0).for_each(|(sum, own)| *sum = value.mul_add(*own, *sum));
    }
    for &axis in point.hot {
        sums.iter_mut().zip(&axes[axis as usize].0).for_each(|(sum, own)| *sum = HEIGHT.mul_add(*own, *sum));
    }
    // As integers in the floats' order, with the lane in place of the last bits, one minimum finds both.
    let keys = sums.iter().zip(0..).map(|(sum, lane)| {
        let bits = sum.to_bits() as i32;
        (bits ^ ((bits >> 31) & i32::MAX)) & -(PANEL as i32) | lane
    });
    (keys.fold(i32::MAX, i32::min) & (PANEL as i32 - 1)) as usize
}
