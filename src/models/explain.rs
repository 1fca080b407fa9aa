//! Why a row got its verdict, feature by feature.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

use super::Model;
use super::decision::{Decision, Verdict};
use crate::error::Result;
use crate::features::encoder::Encoder;
use crate::features::matrix::Matrix;
use crate::features::windows::Past;

/// The training rows that a network's bundle keeps, for a row to be compared with.
pub const BACKGROUND_ROWS: usize = 32;
pub const BACKGROUND: &str = "background";

pub struct Explanation {
    pub verdict: Verdict,
    /// It is of the squared distance from the nearest prototype, and not of a class's output.
    pub is_distance: bool,
    pub output: f64,
    pub base: f64,
    /// By feature. With `base` they add up to `output`.
    pub contributions: Vec<f64>,
}

pub struct Explainer<'a> {
    pub model: &'a dyn Model,
    pub decision: &'a Decision,
    pub encoder: &'a Encoder,
    pub background: &'a Matrix,
}

impl Explainer<'_> {
    pub fn explain(&self, rows: &Matrix, past: &Past) -> Result<Vec<Explanation>> {
        let outputs = self.model.score_after(rows, past)?;
        let verdicts = self.decision.judge(self.model, rows, outputs.clone());
        let explain = |(row, verdict): (usize, Verdict)| {
            if let Some(prototypes) = self.model.prototypes().filter(|_| verdict.novel || outputs.width == 1) {
                let contributions = prototypes.parts(rows.row(row));
                return Ok(Explanation {
                    verdict,
                    is_distance: true,
                    output: contributions.iter().sum(),
                    base: 0.0,
                    contributions,
                });
            }
            let class = verdict.class.unwrap_or_default();
            let exact = self.model.shapley(rows.row(row), class);
            let (base, contributions) =
                exact.map_or_else(|| self.sample(rows.row(row), class, |count| past.repeated(row, count)), Ok)?;
            Ok(Explanation { verdict, is_distance: false, output: outputs.row(row)[class].into(), base, contributions })
        };
        verdicts.into_par_iter().enumerate().map(explain).collect()
    }

    /// Each feature's mean absolute contribution over `rows`, the greatest first.
    pub fn importance(&self, rows: &Matrix, past: &Past) -> Result<Vec<(String, f64)>> {
        let mut explanations = self.explain(rows, past)?;
        // Distances and outputs have different units.
        if explanations.iter().any(|explanation| !explanation.is_distance) {
            explanations.retain(|explanation| !explanation.is_distance);
        }
        let mean = |feature: usize| {
            explanations.iter().map(|explanation| explanation.contributions[feature].abs()).sum::<f64>()
                / explanations.len() as f64
        };
        let features = self.encoder.features.iter().enumerate();
        let mut importance: Vec<_> = features.map(|(index, feature)| (feature.name.clone(), mean(index))).collect();
        importance.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(importance)
    }

    /// Sampled Shapley values (Štrumbelj and Kononenko, 2014). Each background row becomes `row` a feature at
    /// a time, in a random order and in its reverse. The orders are the same for every row, and the earlier flows stay as they are.
    fn sample(&self, row: &[f32], class: usize, past: impl Fn(usize) -> Past) -> Result<(f64, Vec<f64>)> {
        let slots = self.encoder.slots();
        let (mut random, mut order) = (Xoshiro256PlusPlus::seed_from_u64(0), (0..slots.len()).collect::<Vec<_>>());
        let (mut steps, mut changed) = (Matrix { values: Vec::new(), width: row.len() }, Vec::new());
        for start in self.background.iter() {
            order.shuffle(&mut random);
            for _ in 0..2 {
                let mut mixed = start.to_vec();
                steps.values.extend(&mixed);
                changed.push(None);
                for &feature in
                    order.iter().filter(|&&feature| start[slots[feature].clone()] != row[slots[feature].clone()])
                {
                    mixed[slots[feature].clone()].copy_from_slice(&row[slots[feature].clone()]);
                    steps.values.extend(&mixed);
                    changed.push(Some(feature));
                }
                order.reverse();
            }
        }
        let (mut base, mut contributions, mut before) = (0.0, vec![0.0; slots.len()], 0.0);
        for (outputs, feature) in self.model.score_after(&steps, &past(steps.rows()))?.iter().zip(changed) {
            let output = f64::from(outputs[class]) / (2 * self.background.rows()) as f64;
            match feature {
                Some(feature) => contributions[feature] += output - before,
                None => base += output,
            }
            before = output;
        }
        Ok((base, contributions))
    }
}
