//! A bundle at work: rows in, the same rows with their verdicts out.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, new_null_array,
};
use datafusion::arrow::datatypes::DataType::{Boolean, Float64, Int64, Utf8};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use flowsieve_udfs::scalar::label::BENIGN;
use tch::Device;

use super::bundle::{Bundle, Card};
use super::calibration::softmax;
use super::{Kind, Model, Shape};
use crate::error::{Error, Result};
use crate::features::derive::Deriver;

const ADDED: [(&str, DataType); 7] = [
    ("predicted", Utf8),
    ("confidence", Float64),
    ("attack_score", Float64),
    ("novel", Boolean),
    ("model_name", Utf8),
    ("model_version", Int64),
    ("run_id", Utf8),
];

pub struct Detector {
    pub card: Card,
    deriver: Deriver,
    model: Box<dyn Model>,
    benign: usize,
}

/// The input's columns, less any earlier verdict, then `split` if it has none, then the verdict.
pub fn scored_schema(input: &Schema) -> SchemaRef {
    let kept = input
        .fields()
        .iter()
        .filter(|field| ADDED.iter().all(|(name, _)| name != field.name()))
        .map(|field| field.as_ref().clone());
    let split = input.index_of("split").is_err().then_some(("split", Utf8));
    Arc::new(Schema::new(
        kept.chain(split.into_iter().chain(ADDED).map(|(name, kind)| Field::new(name, kind, true))).collect::<Vec<_>>(),
    ))
}

impl Detector {
    pub fn load(Bundle { card, weights }: Bundle, device: Device) -> Result<Self> {
        let deriver =
            card.derivation.compile(|name| card.encoder.features.iter().any(|feature| feature.name == name))?;
        let shape = Shape { width: card.encoder.width, classes: card.classes.len() };
        let model = Kind::named(&card.kind)?.config(&card.settings)?.load(&weights, shape, device)?;
        let benign = card.classes.iter().position(|(class, _)| class == BENIGN);
        Ok(Self {
            benign: benign.ok_or_else(|| Error::Data("the model has no class `benign`".to_owned()))?,
            card,
            deriver,
            model,
        })
    }

    /// Refuses a table that lacks a needed column, or measures one differently.
    pub fn check(&self, table: &Schema) -> Result<()> {
        self.deriver.check(table)
    }

    pub fn requires(&self, column: &str) -> bool {
        self.deriver.requires(column)
    }

    /// Scores a sensor's next rows. `state` is as in [`Model::score`].
    pub fn score(&self, batch: &RecordBatch, state: &mut Vec<u8>, run_id: &str) -> Result<RecordBatch> {
        let (card, rows) = (&self.card, batch.num_rows());
        let logits = self.model.score(&card.encoder.encode(&self.deriver.apply(batch)?)?, state)?;
        let mut probabilities = Vec::new();
        let verdict = |logits| {
            softmax(logits, card.temperature, &mut probabilities);
            let attacks = || probabilities.iter().copied().enumerate().filter(|&(class, _)| class != self.benign);
            // Their sum keeps its digits where 1 − p(benign) would round to zero.
            let attack_score = attacks().map(|(_, p)| p).sum::<f64>().min(1.0);
            let likeliest = attacks().reduce(|best, next| if next.1 > best.1 { next } else { best });
            let (class, confidence) = likeliest
                .filter(|_| attack_score >= card.threshold)
                .unwrap_or((self.benign, probabilities[self.benign]));
            (card.classes[class].0.as_str(), confidence, attack_score)
        };
        let (predicted, confidence, attack_score): (Vec<_>, Vec<_>, Vec<_>) = logits.iter().map(verdict).collect();
        let added: [ArrayRef; ADDED.len()] = [
            Arc::new(StringArray::from(predicted)),
            Arc::new(Float64Array::from(confidence)),
            Arc::new(Float64Array::from(attack_score)),
            // These models know only the classes that they were trained on.
            Arc::new(BooleanArray::from(vec![false; rows])),
            Arc::new(StringArray::new_repeated(&card.name, rows)),
            Arc::new(Int64Array::from(vec![card.version.map(|version| version as i64); rows])),
            Arc::new(StringArray::new_repeated(run_id, rows)),
        ];
        let schema = scored_schema(batch.schema_ref());
        let kept = schema.fields()[..schema.fields().len() - ADDED.len()].iter();
        let kept = kept.map(|field| {
            batch.column_by_name(field.name()).cloned().unwrap_or_else(|| new_null_array(field.data_type(), rows))
        });
        Ok(RecordBatch::try_new(schema.clone(), kept.chain(added).collect())?)
    }
}
