//! The `metrics` table, from the labelled rows of a scored table.

mod confusion;
mod ranking;

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::DataType::{Float64, Int64, Utf8};
use datafusion::arrow::datatypes::SchemaRef;
use flowsieve_udfs::kernels::columns::{numbers, text};
use serde_json::json;

use self::confusion::Confusion;
use self::ranking::Ranking;
use crate::error::Result;
use crate::lake::system;
use crate::sql::Session;

/// The columns of a scored table that are read.
pub const NEEDS: [&str; 7] =
    ["label", "predicted", "confidence", "attack_score", "split", "model_name", "model_version"];
const CALIBRATION_BINS: usize = 15;

pub fn schema() -> SchemaRef {
    system::schema(&[
        ("model_version", Int64),
        ("split", Utf8),
        ("class", Utf8),
        ("metric", Utf8),
        ("value", Float64),
        ("predicted", Utf8),
    ])
}

/// A model's name, its version and a split, as text.
type Key = [Option<String>; 3];

#[derive(Default)]
struct Group {
    confusion: Confusion,
    /// For each bin of confidence, the rows that are right less the sum of their confidence.
    gaps: [f64; CALIBRATION_BINS],
    ranking: Ranking,
}

/// `table` is SQL. `trained_on` gives the classes of a model's version, if they are known.
pub fn metrics(
    session: &Session,
    table: &str,
    trained_on: impl Fn(&str) -> Option<Vec<String>>,
) -> Result<RecordBatch> {
    let rows = format!("FROM {table} WHERE label IS NOT NULL AND predicted IS NOT NULL");
    let mut groups: BTreeMap<Key, Group> = BTreeMap::new();
    let counts = format!(
        "SELECT model_name, model_version, split, label, predicted, ceil(confidence * {CALIBRATION_BINS}) AS bin, count(*), sum(confidence) \
         {rows} GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY 1, 2, 3, 4, 5, 6"
    );
    for batch in session.query(&counts)? {
        let batch = batch?;
        let (labels, predicted) = (text(batch.column(3))?, text(batch.column(4))?);
        let (bins, counts, confidence) =
            (numbers(batch.column(5))?, numbers(batch.column(6))?, numbers(batch.column(7))?);
        for_each_row(&batch, &mut groups, |group, row| {
            let (label, predicted, count) = (labels.value(row), predicted.value(row), counts.value(row));
            *group.confusion.0.entry((label.to_owned(), predicted.to_owned())).or_default() += count;
            let right = if label == predicted { count } else { 0.0 };
            group.gaps[(bins.value(row) as usize).clamp(1, CALIBRATION_BINS) - 1] += right - confidence.value(row);
        })?;
    }
    let scores = format!(
        "SELECT model_name, model_version, split, attack_score, count(*), count(nullif(label, 'benign')) \
         {rows} AND attack_score IS NOT NULL GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4 DESC"
    );
    for batch in session.query(&scores)? {
        let batch = batch?;
        let (counts, attacks) = (numbers(batch.column(4))?, numbers(batch.column(5))?);
        for_each_row(&batch, &mut groups, |group, row| {
            group.ranking.add(attacks.value(row), counts.value(row) - attacks.value(row))
        })?;
    }

    let mut rows = Vec::new();
    for ([name, version, split], Group { confusion, gaps, ranking }) in &groups {
        let known =
            name.as_ref().zip(version.as_ref()).and_then(|(name, version)| trained_on(&format!("{name}@{version}")));
        let mut add = |class: Option<&str>, metric: &str, value: f64, predicted: Option<&str>| {
            rows.push(json!({"model_version": version, "split": split, "class": class, "metric": metric, "value": value, "predicted": predicted}));
        };
        let total = confusion.total();
        confusion.overall().into_iter().for_each(|(metric, value)| add(None, &metric, value, None));
        ranking.areas().into_iter().for_each(|(metric, value)| add(None, metric, value, None));
        add(None, "ece", gaps.iter().map(|gap| gap.abs()).sum::<f64>() / total, None);
        for (name, class) in confusion.classes() {
            class.metrics(total).into_iter().for_each(|(metric, value)| add(Some(name), metric, value, None));
            if known.as_ref().is_some_and(|known| known.iter().all(|known| known != name)) {
                add(Some(name), "unseen", class.labelled, None);
            }
        }
        confusion
            .0
            .iter()
            .for_each(|((label, predicted), count)| add(Some(label), "confusion", *count, Some(predicted)));
    }
    if rows.is_empty() {
        tracing::warn!("no scored row has a label, so there are no metrics");
    }
    system::batch(&schema(), &rows)
}

/// Visits rows that are sorted by their first three columns, with the group that those name.
fn for_each_row(
    batch: &RecordBatch,
    groups: &mut BTreeMap<Key, Group>,
    mut visit: impl FnMut(&mut Group, usize),
) -> Result<()> {
    let keys = [text(batch.column(0))?, text(batch.column(1))?, text(batch.column(2))?];
    for run in datafusion::arrow::compute::partition(&batch.columns()[..3])?.ranges() {
        let key = keys.each_ref().map(|column| column.is_valid(run.start).then(|| column.value(run.start).to_owned()));
        let group = groups.entry(key).or_default();
        run.for_each(|row| visit(group, row));
    }
    Ok(())
}
