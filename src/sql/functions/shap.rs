use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Float64Array, RecordBatch, StringArray, UInt32Array};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::DataType::{Float64, Utf8};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use flowsieve_udfs::spool::{Batches, Spool};
use flowsieve_udfs::table::{Call, Function, bind, id_type, ids};
use flowsieve_udfs::{Doc, context};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Surroundings, batches, lineage, rows_of};
use crate::error::{Error, Result};
use crate::features::usual::spell;
use crate::models::detector::Detector;
use crate::models::explain::Explanation;
use crate::scoring::detectors::Share;
use crate::scoring::history;

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "shap",
        syntax: "shap(t, model => NULL)",
        description: "[Why](explanations.md) each row of `t` gets its verdict, as a row for each flow and feature: `row_id`, \
            `feature`, its `value` as text, its `usual` value in benign training rows, `contribution`, `base_value`, `output`, \
            `output_of` and `predicted`. A flow's contributions and its base value add up to its `output`.\n\nWithout \
            `model`, `t` is a scored table and each row is explained by its own `model_version`. With it, rows get their host \
            context as in `predict`. A filter on `row_id` may stand outside the call; put any other inside it.",
    },
    bind: bind::<Shap>,
};

/// Few enough that a LIMIT ends the work soon.
const ROWS_AT_ONCE: usize = 128;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Shap {
    model: Option<String>,
    #[serde(default)]
    history: Vec<lineage::Name>,
}

impl Call for Shap {
    fn implied(&self, input: &LogicalPlan) -> Map<String, Value> {
        lineage::history(input)
    }

    fn passes_filters_on(&self, input: &Schema) -> Option<&'static str> {
        let is_own_history = self.model.is_some() && self.history.is_empty() && context::inputs(input).is_some();
        (input.index_of("row_id").is_ok() && !is_own_history).then_some("row_id")
    }

    fn fields(&self, input: &Schema) -> Result<Vec<Field>, DataFusionError> {
        if self.model.is_none() && input.index_of("model_version").is_err() {
            return plan_err!("these rows have no `model_version`; name a model, as in model => 'detector'");
        }
        let columns = [
            ("row_id", id_type(input)),
            ("feature", Utf8),
            ("value", Utf8),
            ("usual", Utf8),
            ("contribution", Float64),
            ("base_value", Float64),
            ("output", Float64),
            ("output_of", Utf8),
            ("predicted", Utf8),
        ];
        Ok(columns.map(|(name, kind)| Field::new(name, kind, true)).into())
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches, DataFusionError> {
        let around = Surroundings::of(input.task())?;
        let named = self.model.as_deref().map(|model| around.detectors.get(model)).transpose()?;
        let mut contexts = None;
        if let Some(detector) = &named {
            detector.deriver.check(input.schema())?;
            contexts = around.contexts(&detector.deriver, &input, &self.history)?;
        }
        let pieces = history::attach(rows_of(&input), contexts).flat_map(|batch| match batch {
            Ok(batch) => {
                let piece = |first: usize| Ok(batch.slice(first, ROWS_AT_ONCE.min(batch.num_rows() - first)));
                (0..batch.num_rows()).step_by(ROWS_AT_ONCE).map(piece).collect()
            }
            Err(error) => vec![Err(error)],
        });
        let mut end = 0;
        let mut explain = move |piece: RecordBatch| -> Result<Vec<Result<RecordBatch>>> {
            let first = end;
            end += piece.num_rows();
            let shares = match &named {
                Some(detector) => vec![Share {
                    detector: detector.clone(),
                    places: (0..piece.num_rows() as u32).collect(),
                    rows: piece,
                }],
                None => around.detectors.divide(&piece)?,
            };
            let explain = |Share { detector, rows, places }| {
                table(&detector, &rows, &ids(&rows, places.iter().map(|&place| first + place as usize)), &output)
            };
            Ok(shares.into_iter().map(explain).collect())
        };
        Ok(batches(
            pieces.flat_map(move |piece| piece.and_then(&mut explain).unwrap_or_else(|error: Error| vec![Err(error)])),
        ))
    }
}

fn table(detector: &Detector, rows: &RecordBatch, ids: &ArrayRef, schema: &SchemaRef) -> Result<RecordBatch> {
    let ((features, explanations), card) = (detector.explain(rows)?, &detector.card);
    let cells: Vec<(usize, usize)> =
        (0..rows.num_rows()).flat_map(|row| (0..features.len()).map(move |feature| (feature, row))).collect();
    let values = features.iter().map(spell).collect::<Result<Vec<_>>>()?;
    let numbers = |of: fn(&Explanation, usize) -> f64| -> ArrayRef {
        Arc::new(Float64Array::from_iter_values(cells.iter().map(|&(feature, row)| of(&explanations[row], feature))))
    };
    let predicted = |row: usize| detector.predicted(&explanations[row].verdict);
    let output_of = |row: usize| if explanations[row].is_distance { "distance" } else { predicted(row) };
    let columns = vec![
        take(ids, &cells.iter().map(|&(_, row)| row as u32).collect::<UInt32Array>(), None)?,
        Arc::new(StringArray::from_iter_values(cells.iter().map(|&(feature, _)| &card.encoder.features[feature].name))),
        interleave(&values.iter().map(|values| values as &dyn Array).collect::<Vec<_>>(), &cells)?,
        Arc::new(cells.iter().map(|&(feature, _)| card.usual[feature].as_deref()).collect::<StringArray>()),
        numbers(|explanation, feature| explanation.contributions[feature]),
        numbers(|explanation, _| explanation.base),
        numbers(|explanation, _| explanation.output),
        Arc::new(StringArray::from_iter_values(cells.iter().map(|&(_, row)| output_of(row)))),
        Arc::new(StringArray::from_iter_values(cells.iter().map(|&(_, row)| predicted(row)))),
    ];
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
