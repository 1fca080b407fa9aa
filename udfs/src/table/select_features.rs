use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use rayon::prelude::*;
use serde::Deserialize;

use super::{Call, Function, bind, column, default_label, features, rows, within};
use crate::Doc;
use crate::kernels::columns::numbers;
use crate::kernels::hash::hash_values;
use crate::kernels::information::{Contingency, bin_edges};
use crate::kernels::strata::Strata;
use crate::spool::{Batches, Spool};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "select_features",
        syntax: "select_features(t, label => 'label', method => 'variation'|'mutual_information', top => NULL, threshold => 0)",
        description: "A row for each feature, best first: `feature`, `score` and `selected`. Selected are the features that \
            score above `threshold`, and at most `top` of them. A `train` stage takes the result as `select`.\n\n\
            `variation` scores a number by σ/|μ|, and a category by the same ratio for the indicator of its commonest \
            value. `mutual_information`, the default, scores in nats against the label, on labelled rows; NULL is a value, \
            and a number with over 64 values is cut into 64 bins of equal counts. If the rows do not fit in `--memory`, it \
            uses a stratified sample, and logs that.",
    },
    bind: bind::<SelectFeatures>,
};

const BINS: usize = 64;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Method {
    Variation,
    #[default]
    MutualInformation,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct SelectFeatures {
    label: Option<String>,
    method: Method,
    top: Option<usize>,
    threshold: f64,
}

impl SelectFeatures {
    fn label(&self, input: &Schema) -> Result<Option<usize>> {
        match (&self.label, &self.method) {
            (None, Method::Variation) => Ok(None),
            (label, _) => column(input, &label.clone().unwrap_or_else(default_label)).map(Some),
        }
    }
}

impl Call for SelectFeatures {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        self.label(input)?;
        within("top", self.top.unwrap_or(1), u32::MAX as usize)?;
        Ok(vec![
            Field::new("feature", DataType::Utf8, false),
            Field::new("score", DataType::Float64, false),
            Field::new("selected", DataType::Boolean, false),
        ])
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        let label = self.label(input.schema())?;
        let features = features(input.schema(), label);
        let scores = match (&self.method, label) {
            (Method::MutualInformation, Some(label)) => mutual_information(&input, &features, label)?,
            _ => variation(&input, &features)?,
        };
        let mut ranked: Vec<_> = features.iter().map(|&i| input.schema().field(i).name()).zip(scores).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let selected = ranked
            .iter()
            .enumerate()
            .map(|(rank, (_, score))| *score > self.threshold && self.top.is_none_or(|top| rank < top));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(ranked.iter().map(|(name, _)| name))),
            Arc::new(Float64Array::from_iter_values(ranked.iter().map(|(_, score)| *score))),
            Arc::new(BooleanArray::from(selected.collect::<Vec<_>>())),
        ];
        Ok(Box::new(std::iter::once(Ok(RecordBatch::try_new(output, columns)?))))
    }
}

fn variation(input: &Spool, features: &[usize]) -> Result<Vec<f64>> {
    let is_numeric = |i: &usize| input.schema().field(*i).data_type().is_numeric();
    let numeric: Vec<usize> = features.iter().copied().filter(is_numeric).collect();
    let moments = rows::moments(input, &numeric)?;
    let score = |feature: &usize| match numeric.binary_search(feature) {
        Ok(i) => Ok(moments[i].variation()),
        Err(_) => {
            let strata = Strata::of(input, Some(*feature), &[])?;
            let commonest = strata.0.values().map(Vec::len).max().unwrap_or(1);
            Ok((input.rows().saturating_sub(commonest) as f64 / commonest as f64).sqrt())
        }
    };
    features.iter().map(score).collect()
}

fn mutual_information(input: &Spool, features: &[usize], label: usize) -> Result<Vec<f64>> {
    let mut strata = Strata::of(input, Some(label), features)?;
    let fitting = input.budget() / (16 * input.schema().fields().len());
    if input.rows() > fitting {
        tracing::warn!("select_features: to fit in memory, it uses a sample of {fitting} of {} rows", input.rows());
        strata.shuffle(0, false);
        strata.sample(fitting);
    }
    let mut positions: Vec<u32> = strata.labelled().flat_map(|(_, members)| members).map(|member| member.row).collect();
    positions.sort_unstable();
    let rows = rows::gather(input, &positions)?;
    let classes = hash_values(rows.column(label))?;
    let score = |&feature: &usize| {
        let mut counts = Contingency::default();
        discrete(rows.column(feature))?.into_iter().zip(&classes).for_each(|(value, &class)| counts.add(value, class));
        Ok(counts.mutual_information())
    };
    features.par_iter().map(score).collect()
}

fn discrete(column: &ArrayRef) -> Result<Vec<u64>> {
    if !column.data_type().is_numeric() {
        return hash_values(column);
    }
    let values = numbers(column)?;
    let edges = bin_edges(values.iter().flatten().collect(), BINS);
    Ok(values
        .iter()
        .map(|value| value.map_or(u64::MAX, |value| edges.partition_point(|&edge| edge < value) as u64))
        .collect())
}
