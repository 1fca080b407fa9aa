//! From a model's outputs to verdicts.

use flowsieve_udfs::kernels::gqpso::Swarm;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Model;
use super::calibration::Calibration;
use crate::features::matrix::Matrix;
use crate::features::windows::Frame;

/// The default budget of the models that have one.
pub const FALSE_ALARMS: f64 = 0.001;
/// The threshold of the others.
pub const EVEN_ODDS: f64 = 0.5;

/// What a kind of model asks of its training and how it decides, unless its stage says otherwise.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// It reads host context where there are times and addresses.
    pub context: bool,
    /// It reads such windows where the flows have an order.
    pub frame: Option<Frame>,
    /// This swarm selects its features.
    pub swarm: Option<Swarm>,
    pub balance: Balance,
    pub false_alarms: Option<f64>,
    /// The part of that budget that goes to novel flows.
    pub novelty_share: f64,
    pub novel_as: NovelAs,
}

#[derive(Clone, Copy, Default)]
pub struct Balance {
    /// Each class is undersampled to this many rows.
    pub most_rows: Option<usize>,
    /// SMOTE raises each class to this share of the largest.
    pub least_share: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NovelAs {
    #[default]
    Anomaly,
    LikeliestAttack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub calibration: Calibration,
    /// The least `attack_score` of an attack.
    pub threshold: f64,
    /// A flow that is farther than this from every prototype is novel.
    pub radius: Option<f32>,
    pub novel_as: NovelAs,
    /// The share of benign flows that these are expected to flag at most, if a budget set them.
    pub false_alarms: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// `None` is an anomaly.
    pub class: Option<usize>,
    pub confidence: f64,
    pub attack_score: f64,
    pub novel: bool,
}

/// What the classes say of a row.
#[derive(Clone, Copy)]
pub struct Odds {
    pub attack: f64,
    benign: f64,
    likeliest_attack: Option<(usize, f64)>,
}

pub fn odds(model: &dyn Model, calibration: &Calibration, outputs: Matrix) -> Vec<Odds> {
    let mut probabilities = Vec::new();
    let of_row = |logits| {
        calibration.probabilities(logits, &mut probabilities);
        let attacks = || probabilities.iter().copied().enumerate().filter(|&(class, _)| class != calibration.benign);
        Odds {
            // Their sum keeps its digits where 1 − p(benign) would round to zero.
            attack: attacks().map(|(_, p)| p).sum::<f64>().min(1.0),
            benign: probabilities[calibration.benign],
            likeliest_attack: attacks().reduce(|best, next| if next.1 > best.1 { next } else { best }),
        }
    };
    model.logits(outputs).iter().map(of_row).collect()
}

impl Decision {
    pub fn judge(&self, model: &dyn Model, rows: &Matrix, outputs: Matrix) -> Vec<Verdict> {
        let (odds, benign) = (odds(model, &self.calibration, outputs), self.calibration.benign);
        let by_class = |odds: &Odds| {
            let attack = odds.likeliest_attack.filter(|_| odds.attack >= self.threshold);
            let (class, confidence) = attack.unwrap_or((benign, odds.benign));
            Verdict { class: Some(class), confidence, attack_score: odds.attack, novel: false }
        };
        let mut verdicts: Vec<Verdict> = odds.iter().map(by_class).collect();
        let Some((prototypes, radius)) = model.prototypes().zip(self.radius) else { return verdicts };

        let passed: Vec<usize> = (0..verdicts.len()).filter(|&row| verdicts[row].class == Some(benign)).collect();
        // With classes to score a flow by, it is enough to know that some prototype is near.
        let has_classes = odds.first().is_some_and(|odds| odds.likeliest_attack.is_some());
        let distances = prototypes.distances(rows, &passed, if has_classes { 0.999 * radius } else { 0.0 });
        for (row, distance) in passed.into_iter().zip(distances) {
            // From 0 at a prototype, through ½ at the radius, towards 1.
            let remoteness = f64::from(distance) / (f64::from(distance) + f64::from(radius));
            let (novel, attack_score) = match has_classes {
                true => (remoteness >= 0.5, self.threshold + (1.0 - self.threshold) * (2.0 * remoteness - 1.0)),
                false => (remoteness >= self.threshold, remoteness),
            };
            if novel {
                let named = odds[row].likeliest_attack.filter(|_| self.novel_as == NovelAs::LikeliestAttack);
                let (class, confidence) = named.map_or((None, attack_score), |(class, p)| (Some(class), p));
                verdicts[row] = Verdict { class, confidence, attack_score, novel };
            } else if !has_classes {
                verdicts[row] = Verdict { confidence: 1.0 - attack_score, attack_score, ..verdicts[row] };
            }
        }
        verdicts
    }
}
