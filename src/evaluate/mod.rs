//! The `metrics` table, from the labelled rows of a scored table.

pub mod audit;
mod confusion;
mod ranking;
mod repeats;

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::DataType::{Float64, Int64, Utf8};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use flowsieve_udfs::kernels::columns::{numbers, text};
use serde_json::json;

use self::confusion::Confusion;
use self::ranking::Ranking;
use crate::error::Result;
use crate::lake::system;
use crate::models::bundle::Card;
use crate::sql::Session;

/// The columns of a scored table that are read, besides `label`.
pub const NEEDS: [&str; 6] = ["predicted", "confidence", "attack_score", "split", "model_name", "model_version"];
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

/// `table` is SQL. `card` gives that of a model's version, if it is known.
pub fn metrics(
    session: &Session,
    table: &str,
    columns: &Schema,
    card: impl Fn(&str) -> Option<Card>,
) -> Result<RecordBatch> {
    let groups = if columns.index_of("label").is_ok() { groups(session, table)? } else { BTreeMap::new() };
    if groups.is_empty() {
        tracing::warn!("no scored row has a label, so there are no metrics");
    }
    let (mut rows, mut cards) = (Vec::new(), BTreeMap::new());
    for ([name, version, split], Group { confusion, gaps, ranking }) in &groups {
        let model = name.as_ref().zip(version.as_ref()).map(|(name, version)| format!("{name}@{version}"));
        let card = cards.entry(model.clone()).or_insert_with(|| model.as_deref().and_then(&card)).as_ref();
        let mut add = |class: Option<&str>, metric: &str, value: f64, predicted: Option<&str>| {
            rows.push(json!({"model_version": version, "split": split, "class": class, "metric": metric, "value": value, "predicted": predicted}));
        };
        let total = confusion.total();
        confusion.overall().into_iter().for_each(|(metric, value)| add(None, &metric, value, None));
        ranking.areas().into_iter().for_each(|(metric, value)| add(None, metric, value, None));
        add(None, "ece", gaps.iter().map(|gap| gap.abs()).sum::<f64>() / total, None);
        if let Some(card) = card.filter(|_| split.as_deref() == Some("test")) {
            let unrepeated = unrepeated(session, table, columns, card)?;
            let overall =
                unrepeated.overall().into_iter().filter(|(metric, _)| unrepeated.total() > 0.0 || metric == "support");
            overall.for_each(|(metric, value)| add(None, &format!("unrepeated_{metric}"), value, None));
        }
        for (name, class) in confusion.classes() {
            class.metrics(total).into_iter().for_each(|(metric, value)| add(Some(name), metric, value, None));
            if class.labelled > 0.0 && card.is_some_and(|card| card.classes.iter().all(|(known, _)| known != name)) {
                add(Some(name), "unseen", class.labelled, None);
            }
        }
        confusion
            .0
            .iter()
            .for_each(|((label, predicted), count)| add(Some(label), "confusion", *count, Some(predicted)));
    }
    system::batch(&schema(), &rows)
}

/// The model's test rows that repeat no training row in the columns that it reads.
fn unrepeated(session: &Session, table: &str, columns: &Schema, card: &Card) -> Result<Confusion> {
    let deriver = card.derivation.compile_for(&card.encoder)?;
    let features: Vec<&str> = deriver
        .own_columns()
        .map(|field| field.name().as_str())
        .filter(|name| columns.index_of(name).is_ok())
        .collect();
    let (name, version) = (card.name.replace('\'', "''"), card.version.unwrap_or_default());
    let own = format!("(SELECT * FROM {table} WHERE model_name = '{name}' AND model_version = {version})");
    let mut confusion = Confusion::default();
    repeats::visit(session, &own, &features, &["label", "predicted"], |rows, repeats| {
        let (labels, predicted) = (text(rows.column(0))?, text(rows.column(1))?);
        for ((label, predicted), _) in labels.iter().zip(&predicted).zip(repeats).filter(|(_, repeats)| !repeats) {
            if let Some((label, predicted)) = label.zip(predicted) {
                *confusion.0.entry((label.to_owned(), predicted.to_owned())).or_default() += 1.0;
            }
        }
        Ok(())
    })?;
    Ok(confusion)
}

fn groups(session: &Session, table: &str) -> Result<BTreeMap<Key, Group>> {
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
    Ok(groups)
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
