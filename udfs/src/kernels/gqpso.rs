//! DFE-GQPSO: a quantum-behaved particle swarm (Sun et al., 2004) with Gaussian noise, over subsets of features.

use datafusion::common::HashMap;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::subset_tree::SubsetTree;

#[derive(Clone, Copy, Debug)]
pub struct Swarm {
    pub particles: usize,
    pub iterations: usize,
    /// Of accuracy in the fitness. The rest goes to the share of features left out.
    pub weight: f64,
    /// The deviation of the noise.
    pub sigma: f64,
    pub attractor: Attractor,
    /// The size of the stratified sample that subsets are judged on.
    pub rows: usize,
    pub seed: u64,
}

/// The point that a particle moves about.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attractor {
    /// Between its own best and the swarm's, with a reach that shrinks.
    Mixed,
    /// The swarm's best, with a constant reach.
    Global,
}

/// How good a subset is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Merit {
    pub fitness: f64,
    pub accuracy: f64,
    pub features: usize,
}

pub struct Found {
    pub selected: Vec<bool>,
    /// For each feature, the share of the particles whose own best subset has it.
    pub support: Vec<f64>,
    /// The best subset's merit at the start, and after each iteration.
    pub curve: Vec<Merit>,
}

impl Default for Swarm {
    fn default() -> Self {
        Self {
            particles: 50,
            iterations: 100,
            weight: 0.95,
            sigma: 0.2,
            attractor: Attractor::Mixed,
            rows: 20_000,
            seed: 0,
        }
    }
}

fn subset(position: &[f64]) -> Vec<bool> {
    position.iter().map(|&coordinate| coordinate > 0.5).collect()
}

impl Swarm {
    pub fn search(&self, tree: &SubsetTree) -> Found {
        let (width, mut random) = (tree.features(), Xoshiro256PlusPlus::seed_from_u64(self.seed));
        let mut positions: Vec<Vec<f64>> =
            (0..self.particles).map(|_| (0..width).map(|_| random.random()).collect()).collect();
        // One particle starts with every feature, so that the result is never less fit than no selection.
        positions[0].fill(1.0);
        let (mut known, mut curve) = (HashMap::new(), Vec::new());
        let mut bests = self.judge(&positions, tree, &mut known);
        loop {
            let fittest = bests.iter().max_by(|a, b| a.0.fitness.total_cmp(&b.0.fitness));
            let (merit, leader) = fittest.expect("a swarm has a particle").clone();
            let share =
                |feature: usize| bests.iter().filter(|(_, best)| best[feature]).count() as f64 / self.particles as f64;
            let centre: Vec<f64> = (0..width).map(share).collect();
            curve.push(merit);
            if curve.len() > self.iterations {
                return Found { selected: leader, support: centre, curve };
            }
            let progress = (curve.len() - 1) as f64 / self.iterations as f64;
            for (position, (_, own)) in positions.iter_mut().zip(&bests) {
                for (feature, x) in position.iter_mut().enumerate() {
                    let (share, beta) = match self.attractor {
                        Attractor::Mixed => (random.random(), 1.0 - 0.5 * progress),
                        Attractor::Global => (0.0, 0.75),
                    };
                    let attractor = share * f64::from(own[feature]) + (1.0 - share) * f64::from(leader[feature]);
                    let reach = beta * (centre[feature] - *x).abs() * -(1.0 - random.random::<f64>()).ln();
                    let noise = self.sigma * random.sample::<f64, _>(StandardNormal);
                    *x = (attractor + if random.random() { reach } else { -reach } + noise).clamp(0.0, 1.0);
                }
            }
            for (found, best) in self.judge(&positions, tree, &mut known).into_iter().zip(&mut bests) {
                if found.0.fitness >= best.0.fitness {
                    *best = found;
                }
            }
        }
    }

    /// A best is kept as its subset, a corner of the cube, and not as the point that found it. From there every
    /// feature is as likely to be tried the other way, and the swarm converges several times sooner.
    fn judge(
        &self,
        positions: &[Vec<f64>],
        tree: &SubsetTree,
        known: &mut HashMap<Vec<bool>, Merit>,
    ) -> Vec<(Merit, Vec<bool>)> {
        let subsets: Vec<Vec<bool>> = positions.iter().map(|position| subset(position)).collect();
        let mut new: Vec<&Vec<bool>> = subsets.iter().filter(|subset| !known.contains_key(*subset)).collect();
        new.sort_unstable();
        new.dedup();
        let measure = |subset: &Vec<bool>| {
            let features: Vec<usize> = (0..subset.len()).filter(|&feature| subset[feature]).collect();
            let (accuracy, left_out) = (tree.accuracy(&features), 1.0 - features.len() as f64 / subset.len() as f64);
            let fitness =
                if features.is_empty() { -1.0 } else { self.weight * accuracy + (1.0 - self.weight) * left_out };
            (subset.clone(), Merit { fitness, accuracy, features: features.len() })
        };
        known.extend(new.into_par_iter().map(measure).collect::<Vec<_>>());
        subsets.into_iter().map(|subset| (known[&subset], subset)).collect()
    }
}
