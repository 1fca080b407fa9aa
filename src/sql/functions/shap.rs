use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Float64Array, RecordBatch, StringArray, UInt32Array};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::DataType::{Float64, Utf8};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use flowsieve_udfs::Doc;
use flowsieve_udfs::context::times::is_timed;
use flowsieve_udfs::spool::{Batches, Spool};
use flowsieve_udfs::table::{Call, Function, bind, id_type, ids};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{batches, detectors, feed, lineage, rows_of};
use crate::error::{Error, Result};
use crate::features::usual::spell;
use crate::features::windows::{Order, Past};
use crate::models::detector::Detector;
use crate::models::explain::Explanation;
use crate::scoring::detectors::{Detectors, Share};
use crate::scoring::history::{History, Pasts};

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

#[derive(Clone, Debug, Deserialize)]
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
        let is_own_history = self.model.is_some() && self.history.is_empty() && is_timed(input);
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
        let detectors = detectors(input.task())?;
        let named = self.model.as_deref().map(|model| detectors.get(model)).transpose()?;
        let mut history = History::default();
        if let Some(deriver) = named.as_ref().map(|detector| &detector.deriver) {
            deriver.check(input.schema())?;
            history = History::of_context(deriver, &feed(&input, &self.history, deriver, &detectors.lake)?)?;
        }
        let pieces = rows_of(&input).flat_map(move |batch| match batch.and_then(|batch| history.attach(batch)) {
            Ok((batch, _)) => {
                let piece = |first: usize| Ok(batch.slice(first, ROWS_AT_ONCE.min(batch.num_rows() - first)));
                (0..batch.num_rows()).step_by(ROWS_AT_ONCE).map(piece).collect()
            }
            Err(error) => vec![Err(error)],
        });
        let (call, mut pasts, mut end) = (self.clone(), HashMap::new(), 0);
        let mut explain = move |piece: RecordBatch| -> Result<Vec<Result<RecordBatch>>> {
            let first = end;
            end += piece.num_rows();
            let shares = match &named {
                Some(detector) => vec![Share {
                    detector: detector.clone(),
                    places: (0..piece.num_rows() as u32).collect(),
                    rows: piece,
                }],
                None => detectors.divide(&piece)?,
            };
            let explain = |Share { detector, rows, places }| {
                let pasts = match pasts.entry((detector.card.name.clone(), detector.card.version)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(call.pasts(&detector, &input, &detectors)?),
                };
                let positions = || places.iter().map(|&place| first + place as usize);
                let past = pasts.as_ref().map(|pasts| pasts.of(positions())).transpose()?;
                table(&detector, &rows, past, &ids(&rows, positions()), &output)
            };
            Ok(shares.into_iter().map(explain).collect())
        };
        Ok(batches(
            pieces.flat_map(move |piece| piece.and_then(&mut explain).unwrap_or_else(|error: Error| vec![Err(error)])),
        ))
    }
}

impl Shap {
    fn pasts(&self, detector: &Detector, input: &Spool, detectors: &Detectors) -> Result<Option<Pasts>> {
        let Some(windows) = &detector.deriver.windows else { return Ok(None) };
        detector.deriver.check(input.schema())?;
        // A filter that has been moved inside the call may have taken the earlier flows away.
        if self.history.is_empty() && self.passes_filters_on(input.schema()).is_some() {
            let other = if windows.order == Order::Time { ", or name the `model`" } else { "" };
            return Err(Error::Data(format!(
                "this model reads the flows before each one; take the rows from a table of the lake{other}"
            )));
        }
        Pasts::gather(detector, &feed(input, &self.history, &detector.deriver, &detectors.lake)?)
    }
}

fn table(
    detector: &Detector,
    rows: &RecordBatch,
    past: Option<Past>,
    ids: &ArrayRef,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let ((features, explanations), card) = (detector.explain(rows, past)?, &detector.card);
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
