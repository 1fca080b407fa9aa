//! Models: matrices in, a logit for each class out. They do no I/O.

mod adam;
pub mod bundle;
mod calibration;
pub mod detector;
pub mod device;
pub mod gated_cnn;
mod kernels;
mod loss;
pub mod trainer;
pub mod training;
mod trees;

use std::collections::BTreeMap;

use flowsieve_udfs::suggest;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tch::Device;

use crate::error::{Error, Result};
use crate::features::dataset::Dataset;
use crate::features::encoder::Encoding;
use crate::features::matrix::Matrix;

pub const KINDS: &[Kind] = &[
    Kind::of::<gated_cnn::Config>("gated_cnn"),
    Kind::of::<trees::Boosting>("xgboost"),
    Kind::of::<trees::Forest>("random_forest"),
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

    fn encoding(&self) -> Encoding;

    fn train(&self, task: &Task) -> Result<Trained>;

    fn load(&self, weights: &Weights, shape: Shape, device: Device) -> Result<Box<dyn Model>>;
}

pub trait Model: Send + Sync {
    /// The logits of rows in time order. `state` is what the model carries from the sensor's
    /// earlier rows to its later ones; a model that reads each row alone leaves it empty.
    fn score(&self, rows: &Matrix, state: &mut Vec<u8>) -> Result<Matrix>;
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub width: usize,
    pub classes: usize,
}

/// What a model learns from.
pub struct Task<'a> {
    pub rows: &'a Dataset,
    /// May have no rows.
    pub validation: &'a Dataset,
    pub shape: Shape,
    /// The class of harmless traffic.
    pub benign: usize,
    pub seed: u64,
    pub device: Device,
}

pub struct Trained {
    pub weights: Weights,
    pub curve: Vec<Epoch>,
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
    /// A model in another library's format.
    Bytes(Vec<u8>),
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
        (self.config)(settings).map_err(|error| self.unfit(&error))
    }

    fn unfit(&self, error: &serde_json::Error) -> Error {
        Error::Data(format!("the settings of {}: {error}", self.name))
    }
}
