//! Thresholds that keep false alarms within a budget.
//!
//! A new benign flow exceeds the k-th highest of n benign scores with a chance of k / (n + 1). So a
//! budget is a number of such ranks, which the threshold and the radius share.

use super::calibration::Calibration;
use super::decision::{Decision, EVEN_ODDS, Policy, odds};
use super::{Config, Task, Trained};
use crate::error::Result;

/// With fewer ranks than this, a threshold is mostly chance.
const ENOUGH_RANKS: f64 = 5.0;
const FOLDS: usize = 3;
/// Within this, flows differ by little more than rounding.
const LEAST_RADIUS: f32 = 0.1;

/// What a stage asks for.
#[derive(Clone, Copy)]
pub enum Limit {
    Threshold(f64),
    FalseAlarms(f64),
}

/// A benign row's `attack_score`, and its distance from the prototypes.
type Score = (f64, f32);

pub fn decide(
    config: &dyn Config,
    task: &Task,
    trained: &Trained,
    calibration: Calibration,
    limit: Option<Limit>,
) -> Result<Decision> {
    let Policy { false_alarms, novelty_share, novel_as, .. } = config.policy();
    let (fixed, rate) = match limit {
        Some(Limit::FalseAlarms(rate)) => (None, Some(rate)),
        Some(Limit::Threshold(threshold)) => (Some(threshold), false_alarms),
        None => (None, false_alarms),
    };
    let mut decision =
        Decision { calibration, threshold: fixed.unwrap_or(EVEN_ODDS), radius: None, novel_as, false_alarms: None };
    let Some(rate) = rate else { return Ok(decision) };

    let mut scores = benign_scores(config, task, trained, &calibration)?;
    if rate * (scores.len() as f64) < ENOUGH_RANKS {
        let validated = scores.len();
        scores.extend(out_of_fold(config, task, &calibration)?);
        tracing::info!(
            "{validated} benign validation rows are few for the budget; out-of-fold scores make {}",
            scores.len()
        );
    }
    let (count, sets_threshold) = (scores.len(), fixed.is_none() && novelty_share < 1.0);
    let ranks = (rate * (count + 1) as f64 + 1e-9) as usize;
    let needed = usize::from(sets_threshold) + usize::from(novelty_share > 0.0);
    let supported = (needed as f64 / (count + 1) as f64).clamp(rate, 1.0);
    if ranks < needed {
        tracing::warn!(
            "{count} benign rows support a false-alarm rate of {:.3}%, and not the {:.3}% asked for",
            100.0 * supported,
            100.0 * rate
        );
    }
    decision.false_alarms = fixed.is_none().then_some(supported);

    let for_novelty = match novelty_share > 0.0 {
        true => ((ranks as f64 * novelty_share).round() as usize).min(ranks.saturating_sub(needed - 1)).max(1),
        false => 0,
    };
    if sets_threshold
        && let Some(cut) = highest(scores.iter().map(|score| score.0), ranks.saturating_sub(for_novelty).max(1))
    {
        // Clear of the cut, which a flood of equal flows may sit on.
        let threshold = (cut + 1e-3 * cut * (1.0 - cut)).next_up().min(1.0);
        decision.threshold = if ranks < needed { threshold.max(EVEN_ODDS) } else { threshold };
    }
    let passed = scores.iter().filter(|score| score.0 < decision.threshold);
    if for_novelty > 0
        && let Some(cut) = highest(passed.map(|score| score.1.into()), for_novelty)
    {
        // The budget asked for is stricter than any rank, so lean to its side.
        decision.radius = Some((cut as f32 * if ranks < needed { 1.5 } else { 1.001 }).max(LEAST_RADIUS));
    }
    Ok(decision)
}

/// The value of that rank from the top, or else the least.
fn highest(values: impl Iterator<Item = f64>, rank: usize) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    let place = rank.min(values.len()).checked_sub(1)?;
    Some(*values.select_nth_unstable_by(place, |a, b| b.total_cmp(a)).1)
}

fn benign_scores(config: &dyn Config, task: &Task, trained: &Trained, calibration: &Calibration) -> Result<Vec<Score>> {
    let model = config.load(&trained.weights, task.shape, task.device)?;
    let (model, labels) = (model.as_ref(), &task.validation.labels);
    let is_benign = |row: &usize| labels[*row] as usize == task.benign && !trained.suspects.contains(row);
    let benign: Vec<usize> = (0..labels.len()).filter(is_benign).collect();
    let outputs = task.validation.map(&benign, task.shape.classes, |rows, past| model.score_after(rows, past))?;
    let distances = match model.prototypes() {
        Some(near) => near.distances(&task.validation.matrix()?.0, &benign, 0.0),
        None => vec![0.0; benign.len()],
    };
    Ok(odds(model, calibration, outputs).iter().map(|odds| odds.attack).zip(distances).collect())
}

/// The benign training rows' scores, each from a model that did not see it.
fn out_of_fold(config: &dyn Config, task: &Task, calibration: &Calibration) -> Result<Vec<Score>> {
    let (folds, mut scores) = (task.rows.folds(FOLDS), Vec::new());
    for fold in (0..FOLDS).filter(|_| task.rows.class_sizes()[task.benign] >= FOLDS) {
        let (held_out, rows): (Vec<usize>, Vec<usize>) = task.rows.fitting().partition(|&row| folds[row] == fold);
        let task = Task { rows: &task.rows.part(&rows)?, validation: &task.rows.part(&held_out)?, ..*task };
        scores.extend(benign_scores(config, &task, &config.train(&task)?, calibration)?);
    }
    Ok(scores)
}
