//! A model as one file: safetensors, with everything but the weights as JSON in its header.

use std::collections::HashMap;

use flowsieve_udfs::kernels::gqpso::Merit;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::decision::Decision;
use super::{Epoch, Weight, Weights};
use crate::error::{Error, Result};
use crate::features::derive::Derivation;
use crate::features::encoder::Encoder;
use crate::ingest::Options;
use crate::lake::manifest::hex;

pub const FORMAT_VERSION: u32 = 1;

pub struct Bundle {
    pub card: Card,
    pub weights: Weights,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    /// Known once the model is in a registry.
    pub version: Option<u64>,
    pub kind: String,
    pub settings: Value,
    pub seed: u64,
    /// Each class and its number of training rows.
    pub classes: Vec<(String, usize)>,
    pub decision: Decision,
    /// Each feature's mean absolute contribution to a verdict, the greatest first.
    pub importance: Vec<(String, f64)>,
    /// Each feature's median or commonest value in benign training rows.
    pub usual: Vec<Option<String>>,
    pub curve: Vec<Epoch>,
    /// The convergence of the swarm that selected the features, if one did.
    #[serde(default)]
    pub selection: Vec<Merit>,
    /// How the training files were read.
    pub reading: Options,
    pub derivation: Derivation,
    pub encoder: Encoder,
}

fn parts(weight: &Weight) -> (Dtype, Vec<usize>, &[u8]) {
    match weight {
        Weight::Floats { shape, values } => (Dtype::F32, shape.clone(), bytemuck::cast_slice(values)),
        Weight::Bytes(bytes) => (Dtype::U8, vec![bytes.len()], bytes),
    }
}

fn checksum(card: &str, weights: &Weights) -> String {
    let mut hash = Xxh3::new();
    hash.update(card.as_bytes());
    weights.values().for_each(|weight| hash.update(parts(weight).2));
    hex(hash.digest128())
}

impl Bundle {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let write = || -> Result<_, Box<dyn std::error::Error>> {
            let card = serde_json::to_string(&self.card)?;
            let header = [
                ("format_version", FORMAT_VERSION.to_string()),
                ("checksum", checksum(&card, &self.weights)),
                ("flowsieve", card),
            ];
            let views = self.weights.iter().map(|(name, weight)| {
                let (dtype, shape, bytes) = parts(weight);
                TensorView::new(dtype, shape, bytes).map(|view| (name, view))
            });
            Ok(safetensors::serialize(
                views.collect::<Result<Vec<_>, _>>()?,
                Some(header.map(|(key, value)| (key.to_owned(), value)).into()),
            )?)
        };
        write().map_err(|error| Error::Data(format!("the model cannot be stored: {error}")))
    }

    /// `file` names the bytes in errors.
    pub fn from_bytes(bytes: &[u8], file: &str) -> Result<Self> {
        let damaged =
            |cause: &dyn std::fmt::Display| Error::input(file, format!("it is not a whole flowsieve model: {cause}"));
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(|error| damaged(&error))?;
        let header: HashMap<String, String> = metadata.metadata().clone().unwrap_or_default();
        let entry = |key: &str| header.get(key).ok_or_else(|| damaged(&format!("its header lacks `{key}`")));
        let (card, version) = (entry("flowsieve")?, entry("format_version")?);
        if !version.parse().is_ok_and(|version: u32| version <= FORMAT_VERSION) {
            return Err(Error::input(
                file,
                format!(
                    "it has format version {version}, and this flowsieve reads up to {FORMAT_VERSION}; upgrade flowsieve"
                ),
            ));
        }
        let weight = |view: TensorView| match view.dtype() {
            Dtype::F32 => Weight::Floats {
                shape: view.shape().to_vec(),
                values: view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
            },
            _ => Weight::Bytes(view.data().to_vec()),
        };
        let tensors = SafeTensors::deserialize(bytes).map_err(|error| damaged(&error))?;
        let weights = tensors.tensors().into_iter().map(|(name, view)| (name, weight(view))).collect();
        if *entry("checksum")? != checksum(card, &weights) {
            return Err(damaged(&"its checksum does not match"));
        }
        Ok(Self { card: serde_json::from_str(card).map_err(|error| damaged(&error))?, weights })
    }
}
