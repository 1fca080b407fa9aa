//! What the user should know of a labelling: conflicts, and rules that match nothing.

use std::collections::BTreeMap;

use chrono::DateTime;
use datafusion::arrow::array::RecordBatch;

use super::index::Index;
use super::rules::{Rule, Target};
use super::{Labeller, flows};
use crate::error::Result;

/// Of each kind of note.
const LISTED: usize = 20;
/// Time zones differ by whole half hours, up to 14 hours.
const HALF_HOUR: i64 = 1_800_000_000;
const MOST_STEPS: i64 = 28;

/// How near the flows come to a rule that matches none.
#[derive(Clone, Default)]
struct Nearness {
    has_address: bool,
    has_service: bool,
    /// The flows that would match if the rule were this many half hours later.
    shifted: BTreeMap<i64, u64>,
}

impl Labeller {
    /// Warns of what it finds. `rows` gives all the flows each time that it is called.
    pub fn review<I: Iterator<Item = Result<RecordBatch>>>(&self, rows: impl Fn() -> Result<I>) -> Result<()> {
        let (mut has_matched, mut conflicts) = (vec![false; self.rules.len()], BTreeMap::<_, u64>::new());
        let (mut all, mut unlabelled) = (0_u64, 0_u64);
        for batch in rows()? {
            self.judge(&batch?, |verdict| {
                verdict.matched.iter().for_each(|&rule| has_matched[rule] = true);
                (all, unlabelled) = (all + 1, unlabelled + u64::from(verdict.label.is_none()));
                for loser in self.losers(&verdict) {
                    *conflicts.entry((verdict.label.unwrap_or_default().to_owned(), loser.to_owned())).or_default() +=
                        1;
                }
            })?;
        }
        for ((winner, loser), flows) in conflicts.iter().take(LISTED) {
            tracing::warn!(
                "conflict: {flows} flows are both `{winner}` and `{loser}`, and get the first; see `label_conflict`"
            );
        }
        if unlabelled > 0 {
            let hint = match self.covered.is_empty() {
                true => "`unmatched: benign` labels those of the days that the list covers",
                false => "they lack addresses or lie outside the days that the list covers, which `covers` can name",
            };
            tracing::warn!("{unlabelled} of {all} flows stay unlabelled; {hint}");
        }
        let others_match = has_matched.contains(&true);
        let idle = self.rules.iter().zip(has_matched).filter(|(_, has_matched)| !has_matched).map(|(rule, _)| rule);
        let (mut incidents, mut alerts): (Vec<&Rule>, Vec<&Rule>) =
            idle.partition(|rule| matches!(rule.target, Target::Incident(_)));
        for (rules, kind, listed) in [(&mut incidents, "incidents", LISTED), (&mut alerts, "alerts", 3)] {
            if rules.len() > listed {
                tracing::warn!("{} {kind} match no flow; the first {listed} follow", rules.len());
            }
            rules.sort_by_key(|rule| rule.times.start());
            rules.truncate(listed);
        }
        let idle = [incidents, alerts].concat();
        if idle.is_empty() { Ok(()) } else { explain(&idle, others_match, rows()?) }
    }
}

fn explain(rules: &[&Rule], others_match: bool, rows: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
    let (index, mut found) = (Index::new(rules.iter().copied()), Vec::new());
    let (mut nearness, mut first, mut last) = (vec![Nearness::default(); rules.len()], i64::MAX, i64::MIN);
    for batch in rows {
        for flow in flows::of(&batch?)?.iter().flatten() {
            (first, last) = (first.min(*flow.times.start()), last.max(*flow.times.end()));
            index.find(flow, &(i64::MIN..=i64::MAX), &mut found);
            for &number in &found {
                let (rule, near) = (rules[number], &mut nearness[number]);
                near.has_address = true;
                if rule.fits(flow) {
                    near.has_service = true;
                    let least = -(rule.times.end() - flow.times.start()).div_euclid(HALF_HOUR);
                    let most = (flow.times.end() - rule.times.start()).div_euclid(HALF_HOUR);
                    (least.max(-MOST_STEPS)..=most.min(MOST_STEPS))
                        .for_each(|steps| *near.shifted.entry(steps).or_default() += 1);
                }
            }
        }
    }
    // One clock wrote the list, so the likeliest shift is the one that suits most of it.
    let support = |steps: &&i64| {
        let helped = nearness.iter().filter_map(|near| near.shifted.get(*steps));
        (helped.clone().count(), *steps % 2 == 0, helped.sum::<u64>(), -steps.abs())
    };
    // Where other rules match, half an hour is more likely chance than a zone.
    let is_likely = |steps: &&i64| !others_match || *steps % 2 == 0;
    let time = |micros| DateTime::from_timestamp_micros(micros).unwrap_or_default().format("%F %T");
    for (rule, near) in rules.iter().zip(&nearness) {
        let cause = match near.shifted.keys().filter(is_likely).max_by_key(support) {
            Some(steps) => format!(
                "{} would match if it were {} h {}, so its clock or time zone may be off",
                near.shifted[steps],
                steps.abs() as f64 / 2.0,
                if *steps > 0 { "later" } else { "earlier" }
            ),
            None if first > last => "no flow has a time and IP addresses".to_owned(),
            None if *rule.times.start() > last || *rule.times.end() < first => {
                format!(
                    "it starts at {}, and the flows run from {} to {} UTC",
                    time(*rule.times.start()),
                    time(first),
                    time(last)
                )
            }
            None if near.has_service => "there are such flows, but not at that time".to_owned(),
            None if near.has_address => "flows have its address, but not its port, protocol or peer".to_owned(),
            None if matches!(rule.target, Target::Alert { .. }) => "no flow has its addresses and ports".to_owned(),
            None => "no flow has its address".to_owned(),
        };
        tracing::warn!("{}: `{}` matches no flow; {cause}", rule.place, rule.label);
    }
    Ok(())
}
