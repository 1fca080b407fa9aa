//! k-means, started as k-means++ is (Arthur and Vassilvitskii, 2007), but a few centres at a time.

use rand::distr::weighted::WeightedIndex;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::prototypes::Prototypes;
use super::space::{Points, Space};

const ITERATIONS: usize = 10;

/// At most `count` centres of at least one point. Fewer, if so few points differ.
pub fn centres(space: &Space, points: &Points, count: usize, seed: u64) -> Vec<f32> {
    let nearest = |centres: &[f32]| Prototypes::new(space, centres).nearest(points);
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (mut centres, mut distances) = (Vec::new(), vec![f32::MAX / 1e9; points.count]);
    while centres.len() < count * space.axes
        && let Ok(picker) = WeightedIndex::new(distances.iter().map(|&distance| f64::from(distance)))
    {
        let held = centres.len() / space.axes;
        let mut new = vec![0.0; (1 + held / 8).min(count - held) * space.axes];
        new.chunks_mut(space.axes).for_each(|centre| points.get(random.sample(&picker)).add_to(centre));
        distances.iter_mut().zip(nearest(&new)).for_each(|(distance, (_, new))| *distance = distance.min(new));
        centres.extend(new);
    }
    for _ in 0..ITERATIONS {
        let mut clusters = vec![(0_usize, vec![0.0; space.axes]); centres.len() / space.axes];
        for (index, (centre, _)) in nearest(&centres).into_iter().enumerate() {
            clusters[centre].0 += 1;
            points.get(index).add_to(&mut clusters[centre].1);
        }
        clusters.retain(|(members, _)| *members > 0);
        clusters.sort_by_key(|(members, _)| std::cmp::Reverse(*members));
        centres = clusters.iter().flat_map(|(members, sum)| sum.iter().map(|sum| sum / *members as f32)).collect();
    }
    centres
}
