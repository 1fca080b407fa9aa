//! The fitted encoder: feature columns to a matrix.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use flowsieve_udfs::kernels::columns::{numbers, text};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::matrix::Matrix;
use super::scaling::{Scale, Scaling};
use crate::error::Result;

/// What a kind of model reads.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    /// Numbers as they are, a number for each category, and NaN for what is missing.
    Trees,
    /// The same, and with the features that never varied, since a first change is news.
    Distances,
    /// Numbers from 0 to 1 with a flag where they may be missing, and categories one-hot.
    Network { scaling: Scaling, width: Width },
}

#[derive(Clone, Copy, Debug)]
pub enum Width {
    /// Padded with zeros to this many slots.
    AtLeast(usize),
    /// Padded, or cut by dropping the slots that vary least.
    Exactly(usize),
    /// Padded to an even number of slots, as bf16 products need.
    Even,
    /// Cut to a square number of slots.
    Square,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoder {
    pub features: Vec<Feature>,
    /// The slots that are kept, if not all.
    pub kept: Option<Vec<usize>>,
    pub width: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Feature {
    pub name: String,
    pub code: Code,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Raw,
    Scaled {
        scale: Scale,
        fill: f32,
        flag: bool,
    },
    /// A number for each value, and the next for any other.
    Ordinal(IndexSet<String>),
    /// A slot for each value, and then one for any other. A missing value sets none.
    OneHot(IndexSet<String>),
}

impl Code {
    pub fn slots(&self) -> usize {
        match self {
            Self::Raw | Self::Ordinal(_) => 1,
            Self::Scaled { flag, .. } => 1 + usize::from(*flag),
            Self::OneHot(values) => values.len() + 1,
        }
    }
}

/// A new value that is a known one in another letter case is that one.
fn code_of(known: &IndexSet<String>, value: &str) -> usize {
    let recased = || known.get_index_of(&value.to_lowercase()).or_else(|| known.get_index_of(&value.to_uppercase()));
    known.get_index_of(value).or_else(recased).unwrap_or(known.len())
}

impl Encoder {
    /// Each feature's slots in an encoded row.
    pub fn slots(&self) -> Vec<Range<usize>> {
        let place = |slot: usize| self.kept.as_ref().map_or(slot, |kept| kept.partition_point(|&kept| kept < slot));
        let mut end = 0;
        let next = |feature: &Feature| {
            end += feature.code.slots();
            place(end - feature.code.slots())..place(end)
        };
        self.features.iter().map(next).collect()
    }

    /// Each feature's number of codes if it is an ordinal category, and else 0.
    pub fn categories(&self) -> Vec<usize> {
        let codes = |feature: &Feature| if let Code::Ordinal(known) = &feature.code { known.len() + 1 } else { 0 };
        self.features.iter().map(codes).collect()
    }

    /// `columns` holds the features, in order.
    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Matrix> {
        let rows = columns.first().map_or(0, |column| column.len());
        let slots: usize = self.features.iter().map(|feature| feature.code.slots()).sum();
        let width = slots.max(self.width);
        let mut values = vec![0.0; rows * width];
        let mut at = 0;
        for (Feature { code, .. }, column) in self.features.iter().zip(columns) {
            let rows = values.chunks_exact_mut(width).map(|row| &mut row[at..]);
            match code {
                // XGBoost refuses an infinite value, which a large double would become.
                Code::Raw => rows
                    .zip(&numbers(column)?)
                    .for_each(|(row, value)| row[0] = value.map_or(f32::NAN, |value| value.clamp(-1e37, 1e37) as f32)),
                Code::Scaled { scale, fill, flag } => rows.zip(&numbers(column)?).for_each(|(row, value)| {
                    row[0] = value.map_or(*fill, |value| scale.apply(value));
                    if *flag && value.is_none() {
                        row[1] = 1.0;
                    }
                }),
                Code::Ordinal(known) => rows.zip(&text(column)?).for_each(|(row, value)| {
                    row[0] = value.map_or(f32::NAN, |value| code_of(known, value) as f32);
                }),
                Code::OneHot(known) => rows.zip(&text(column)?).for_each(|(row, value)| {
                    value.into_iter().for_each(|value| row[code_of(known, value)] = 1.0);
                }),
            }
            at += code.slots();
        }
        if let Some(kept) = &self.kept {
            values = values.chunks_exact(width).flat_map(|row| kept.iter().map(|&slot| row[slot])).collect();
        }
        Ok(Matrix { values, width: self.width })
    }
}
