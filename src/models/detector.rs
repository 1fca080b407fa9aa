//! A bundle at work: rows in, the same rows with their verdicts out.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, new_null_array,
};
use datafusion::arrow::datatypes::DataType::{Boolean, Float64, Int64, Utf8};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use flowsieve_udfs::context;
use flowsieve_udfs::roles::{Role, Traits};
use tch::Device;

use super::bundle::{Bundle, Card};
use super::decision::Verdict;
use super::explain::{BACKGROUND, Explainer, Explanation};
use super::{Kind, Model, Shape, matrix};
use crate::error::{Error, Result};
use crate::features::derive::Deriver;
use crate::features::matrix::Matrix;
use crate::features::windows::Past;

/// What a flow is called that is like no class.
pub const ANOMALY: &str = "anomaly";

const VERDICT: [(&str, DataType); 7] = [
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
    pub deriver: Deriver,
    pub model: Box<dyn Model>,
    background: Matrix,
}

/// The input's columns, less any earlier verdict; `split` if it has none; the verdict; and the host
/// context if it has times and addresses, which is NULL unless the model reads it.
pub fn scored_schema(input: &Schema) -> SchemaRef {
    let has_context = context::inputs(input).is_some();
    let is_added =
        |name: &str| VERDICT.iter().any(|(own, _)| *own == name) || (has_context && context::is_column(name));
    let kept = input.fields().iter().filter(|field| !is_added(field.name())).map(|field| field.as_ref().clone());
    let split = input.index_of("split").is_err().then_some(("split", Utf8));
    let added = split.into_iter().chain(VERDICT).chain(context::COLUMNS.into_iter().filter(|_| has_context));
    let added =
        added.map(|(name, kind)| Traits { role: Role::Identity, measure: None }.mark(&Field::new(name, kind, true)));
    Arc::new(Schema::new(kept.chain(added).collect::<Vec<_>>()))
}

impl Detector {
    pub fn load(Bundle { card, weights }: Bundle, device: Device) -> Result<Self> {
        let shape = Shape { width: card.encoder.width, classes: card.classes.len() };
        Ok(Self {
            deriver: card.derivation.compile_for(&card.encoder)?,
            model: Kind::named(&card.kind)?.config(&card.settings)?.load(&weights, shape, device)?,
            background: matrix(&weights, BACKGROUND).unwrap_or(Matrix { values: Vec::new(), width: shape.width }),
            card,
        })
    }

    pub fn predicted(&self, verdict: &Verdict) -> &str {
        verdict.class.map_or(ANOMALY, |class| &self.card.classes[class].0)
    }

    /// Rows with the columns of [`scored_schema`]. They must have their context if the model reads it, and
    /// their `outputs` if it reads windows.
    pub fn score(&self, batch: &RecordBatch, outputs: Option<Matrix>, run_id: Option<&str>) -> Result<RecordBatch> {
        let (card, rows) = (&self.card, batch.num_rows());
        let encoded = card.encoder.encode(&self.deriver.apply(batch)?)?;
        let outputs = outputs.map_or_else(|| self.model.score(&encoded), Ok)?;
        let verdicts = card.decision.judge(self.model.as_ref(), &encoded, outputs);
        let each = || verdicts.iter();
        let added: [ArrayRef; VERDICT.len()] = [
            Arc::new(StringArray::from_iter_values(each().map(|verdict| self.predicted(verdict)))),
            Arc::new(Float64Array::from_iter_values(each().map(|verdict| verdict.confidence))),
            Arc::new(Float64Array::from_iter_values(each().map(|verdict| verdict.attack_score))),
            Arc::new(each().map(|verdict| verdict.novel).collect::<BooleanArray>()),
            Arc::new(StringArray::new_repeated(&card.name, rows)),
            Arc::new(Int64Array::from(vec![card.version.map(|version| version as i64); rows])),
            Arc::new(run_id.map_or_else(|| StringArray::new_null(rows), |id| StringArray::new_repeated(id, rows))),
        ];
        let schema = scored_schema(batch.schema_ref());
        let column = |field: &Arc<Field>| match VERDICT.iter().position(|(name, _)| name == field.name()) {
            Some(place) => added[place].clone(),
            None => {
                let given = batch.column_by_name(field.name()).filter(|given| given.data_type() == field.data_type());
                given.cloned().unwrap_or_else(|| new_null_array(field.data_type(), rows))
            }
        };
        Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())?)
    }

    /// The rows' features, and each row's explanation.
    pub fn explain(&self, batch: &RecordBatch, past: Option<Past>) -> Result<(Vec<ArrayRef>, Vec<Explanation>)> {
        let Card { decision, encoder, .. } = &self.card;
        let explainer = Explainer { model: self.model.as_ref(), decision, encoder, background: &self.background };
        self.deriver.check_own(batch.schema_ref())?;
        if let Some(lost) = self
            .deriver
            .needs
            .fields()
            .iter()
            .find(|field| context::is_column(field.name()) && batch.column_by_name(field.name()).is_none())
        {
            return Err(Error::Data(format!(
                "the rows have lost their host context, such as `{}`; keep all columns of the scored table",
                lost.name()
            )));
        }
        let features = self.deriver.apply(batch)?;
        let rows = encoder.encode(&features)?;
        let explanations = explainer.explain(&rows, &past.unwrap_or_else(|| Past::none(&rows)))?;
        Ok((features, explanations))
    }
}
