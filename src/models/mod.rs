//! Models: matrices in, an output for each class out. They do no I/O.

mod adam;
mod budget;
pub mod bundle;
mod calibration;
pub mod decision;
pub mod detector;
pub mod explain;
pub mod gated_cnn;
pub mod hyperids;
mod kernels;
mod layers;
mod loss;
pub mod novelty;
mod sieve;
pub mod trainer;
pub mod training;
mod trees;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use flowsieve_udfs::suggest;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tch::Device;

use self::decision::Policy;
use self::novelty::{Dropped, Prototypes};
use crate::error::{Error, Result};
use crate::features::dataset::Dataset;
use crate::features::encoder::Encoding;
use crate::features::matrix::Matrix;
use crate::features::windows::Past;

pub const KINDS: &[Kind] = &[
    Kind::of::<sieve::Config>("sieve"),
    Kind::of::<novelty::Config>(novelty::NAME),
    Kind::of::<gated_cnn::Config>("gated_cnn"),
    Kind::of::<hyperids::Config>("hyperids"),
    Kind::of::<trees::Boosting>("xgboost"),
    Kind::of::<trees::Oblivious>("catboost"),
    Kind::of::<trees::RandomForest>("random_forest"),
];

pub struct Kind {
    pub name: &'static str,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    settings: fn(&Value) -> serde_json::Result<Value>,
    config: fn(&Value) -> serde_json::Result<Box<dyn Config>>,
}

/// A kind of model with its settings.
pub trait Config {
    /// The settings that the given ones are laid over.
    fn preset(_given: &Value) -> Self
    where
        Self: Sized + Default,
    {
        Self::default()
    }

    /// Refuses settings that are each in their range, but do not go together.
    fn check(&self) -> Result<(), &'static str> {
        Ok(())
    }

    fn encoding(&self) -> Encoding;

    fn policy(&self) -> Policy {
        Policy::default()
    }

    fn train(&self, task: &Task) -> Result<Trained>;

    fn load(&self, weights: &Weights, shape: Shape, device: Device) -> Result<Box<dyn Model>>;
}

pub trait Model: Send + Sync {
    /// Each row's raw output for each class. Host context is in the row.
    fn score(&self, rows: &Matrix) -> Result<Matrix>;

    /// The same for rows that have flows before them, which matters to a model that reads windows.
    fn score_after(&self, rows: &Matrix, _past: &Past) -> Result<Matrix> {
        self.score(rows)
    }

    fn logits(&self, outputs: Matrix) -> Matrix {
        outputs
    }

    /// A class's mean output and each slot's exact Shapley value, if the model can tell them.
    fn shapley(&self, _row: &[f32], _class: usize) -> Option<(f64, Vec<f64>)> {
        None
    }

    /// Its picture of benign traffic, if it has one.
    fn prototypes(&self) -> Option<&Prototypes> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub width: usize,
    pub classes: usize,
}

/// What a model learns from.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub rows: &'a Dataset,
    /// May have no rows.
    pub validation: &'a Dataset,
    pub shape: Shape,
    /// For each feature, its number of codes if it is a category, and else 0.
    pub categories: &'a [usize],
    /// Each feature's slots in a row.
    pub slots: &'a [Range<usize>],
    /// Nobody has labelled the rows, so attacks may be among the benign ones.
    pub is_unlabelled: bool,
    /// The class of harmless traffic.
    pub benign: usize,
    pub seed: u64,
    pub device: Device,
}

#[derive(Default)]
pub struct Trained {
    pub weights: Weights,
    pub curve: Vec<Epoch>,
    pub dropped: Vec<Dropped>,
    /// The validation rows that are like those of a dropped prototype, and so not taken as benign.
    pub suspects: HashSet<usize>,
}

/// The losses after an epoch, or after a round of boosting.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Epoch {
    pub training: Option<f64>,
    pub validation: Option<f64>,
}

pub type Weights = BTreeMap<String, Weight>;

#[derive(Clone, Debug, PartialEq)]
pub enum Weight {
    Floats {
        shape: Vec<usize>,
        values: Vec<f32>,
    },
    /// A structure in postcard's format, or a model in another library's.
    Bytes(Vec<u8>),
}

impl From<Matrix> for Weight {
    fn from(matrix: Matrix) -> Self {
        Self::Floats { shape: vec![matrix.rows(), matrix.width], values: matrix.values }
    }
}

pub fn matrix(weights: &Weights, name: &str) -> Result<Matrix> {
    match weights.get(name) {
        Some(Weight::Floats { shape, values }) if shape.len() == 2 && shape[1] > 0 => {
            Ok(Matrix { values: values.clone(), width: shape[1] })
        }
        _ => Err(Error::Data(format!("the model has no matrix `{name}`"))),
    }
}

impl Kind {
    const fn of<C: Config + Default + Serialize + DeserializeOwned + JsonSchema + 'static>(name: &'static str) -> Self {
        Self {
            name,
            schema: SchemaGenerator::subschema_for::<C>,
            settings: |given| {
                let mut settings = serde_json::to_value(C::preset(given))?;
                given.as_object().into_iter().flatten().for_each(|(key, value)| settings[key] = value.clone());
                Ok(settings)
            },
            config: |settings| Ok(Box::new(C::deserialize(settings)?)),
        }
    }

    pub fn named(name: &str) -> Result<&'static Self> {
        let unknown = || {
            Error::Usage(format!(
                "there is no kind of model `{name}`; {}",
                suggest::hint(name, KINDS.iter().map(|kind| kind.name))
            ))
        };
        KINDS.iter().find(|kind| kind.name == name).ok_or_else(unknown)
    }

    /// The given settings, with every other one spelt out, so that later defaults change no stored model.
    pub fn settings(&self, given: &Value) -> Result<Value> {
        (self.settings)(given).map_err(|error| self.unfit(&error))
    }

    pub fn config(&self, settings: &Value) -> Result<Box<dyn Config>> {
        let config = (self.config)(settings).map_err(|error| self.unfit(&error))?;
        config.check().map(|()| config).map_err(|cause| self.unfit(&cause))
    }

    fn unfit(&self, error: &dyn std::fmt::Display) -> Error {
        Error::Data(format!("the settings of {}: {error}", self.name))
    }
}
