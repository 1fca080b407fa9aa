//! Labels flows from an incident list and from alerts.

pub mod flows;
mod index;
pub mod review;
pub mod rules;

use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use chrono_tz::Tz;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringBuilder, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use flowsieve_udfs::kernels::columns::text;
use flowsieve_udfs::scalar::label::BENIGN;

use self::index::{Index, Intervals};
use self::rules::{Rule, Target};
use crate::error::Result;

const ADDED: [&str; 3] = ["label", "label_source", "label_conflict"];

pub struct Labeller {
    /// In order of precedence.
    rules: Vec<Rule>,
    index: Index,
    /// When a flow that has no label is benign.
    covered: Intervals,
}

/// A row's label, and where it comes from.
struct Verdict<'a> {
    label: Option<&'a str>,
    source: Option<&'a str>,
    /// The numbers of all the rules that match it.
    matched: &'a [usize],
    /// The label that the row came with.
    own: Option<&'a str>,
}

/// The input's columns, and then ours.
pub fn schema(input: &Schema) -> SchemaRef {
    let kept = input.fields().iter().filter(|field| !ADDED.contains(&field.name().as_str())).cloned();
    let added = ADDED.map(|name| Arc::new(Field::new(name, DataType::Utf8, true)));
    Arc::new(Schema::new(kept.chain(added).collect::<Vec<_>>()))
}

impl Labeller {
    pub fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_by_cached_key(Rule::precedence);
        Self { index: Index::new(&rules), rules, covered: Intervals::default() }
    }

    /// Makes the unmatched benign on `days`. By default, those are the days of the incidents, or else of the alerts.
    pub fn cover(&mut self, days: Option<RangeInclusive<NaiveDate>>, zone: Tz) {
        let day =
            |micros: &i64| DateTime::from_timestamp_micros(*micros).map(|time| time.with_timezone(&zone).date_naive());
        let is_incident = |rule: &Rule| matches!(rule.target, Target::Incident(_));
        let has_incidents = self.rules.iter().any(is_incident);
        let own = self.rules.iter().filter(|rule| days.is_none() && is_incident(rule) == has_incidents);
        let own = own.filter_map(|rule| Some(day(rule.times.start())?..=day(rule.times.end())?));
        // Where the clocks skip midnight, the day begins an hour later.
        let begins = |day: NaiveDate| {
            let hours = (0..2).map(|hour| day.and_time(NaiveTime::MIN) + TimeDelta::hours(hour));
            hours.filter_map(|time| time.and_local_timezone(zone).earliest()).map(|time| time.timestamp_micros()).next()
        };
        for days in own.chain(days.clone()) {
            if let Some((start, end)) = begins(*days.start()).zip(days.end().succ_opt().and_then(begins)) {
                self.covered.add(&(start..=end - 1), 0);
            }
        }
    }

    fn judge(&self, rows: &RecordBatch, mut visit: impl FnMut(Verdict)) -> Result<()> {
        let absent = new_null_array(&DataType::Utf8, rows.num_rows());
        let (labels, mut matched) = (text(rows.column_by_name("label").unwrap_or(&absent))?, Vec::new());
        for (flow, own) in flows::of(rows)?.iter().zip(&labels) {
            matched.clear();
            if let Some(flow) = flow {
                self.index.find(flow, &flow.times, &mut matched);
                matched.retain(|&rule| self.rules[rule].fits(flow));
            }
            let is_covered = |flow: &flows::Flow| {
                self.covered.overlapping(&(*flow.times.start()..=*flow.times.start())).next().is_some()
            };
            let (label, source) = match matched.first().map(|&rule| &self.rules[rule]) {
                Some(rule) => (Some(rule.label.as_str()), Some(rule.place.as_str())),
                None if own.is_some() => (own, Some("input")),
                None if flow.as_ref().is_some_and(is_covered) => (Some(BENIGN), Some("unmatched")),
                None => (None, None),
            };
            visit(Verdict { label, source, matched: &matched, own });
        }
        Ok(())
    }

    /// The labels that lost to a verdict's, each once.
    fn losers<'a>(&'a self, verdict: &Verdict<'a>) -> Vec<&'a str> {
        let claimed = verdict.matched.iter().map(|&rule| self.rules[rule].label.as_str()).chain(verdict.own);
        let mut losers: Vec<&str> = claimed.filter(|label| Some(*label) != verdict.label).collect();
        losers.sort_unstable();
        losers.dedup();
        losers
    }

    /// The same rows, with the columns of [`schema`].
    pub fn apply(&self, rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let mut added = ADDED.map(|_| StringBuilder::new());
        self.judge(rows, |verdict| {
            added[0].append_option(verdict.label);
            added[1].append_option(verdict.source);
            added[2].append_option(Some(self.losers(&verdict).join(", ")).filter(|losers| !losers.is_empty()));
        })?;
        let kept =
            schema.fields().iter().take(schema.fields().len() - ADDED.len()).map(|field| rows[field.name()].clone());
        let added = added.map(|mut column| Arc::new(column.finish()) as ArrayRef);
        Ok(RecordBatch::try_new(schema.clone(), kept.chain(added).collect())?)
    }
}
