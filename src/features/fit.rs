//! Fitting the encoder to training rows.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion::arrow::compute::{concat, filter};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::HashMap;
use flowsieve_udfs::kernels::columns::{numbers, text};
use flowsieve_udfs::kernels::moments::Moments;
use rayon::prelude::*;

use super::derive::Deriver;
use super::encoder::{Code, Encoder, Encoding, Feature, Width};
use super::scaling::Scale;
use super::selection::Selection;
use crate::error::{Error, Result};

/// Quantiles, means and vocabularies come from this many rows; ranges come from all.
const SAMPLE_ROWS: u32 = 100_000;
/// The commonest values of a category that get a code of their own.
const ONE_HOT_VALUES: usize = 80;
const ORDINAL_VALUES: usize = 255;

#[derive(Clone, Default)]
struct Observed {
    numbers: Moments,
    values: usize,
    sample: Vec<ArrayRef>,
}

/// Fits to the selected rows. A feature that never varies there is left out, unless distances are measured.
pub fn fit(rows: &Selection, deriver: &Deriver, encoding: Encoding) -> Result<Encoder> {
    let mut observed = vec![Observed::default(); deriver.features.len()];
    for part in rows.batches() {
        let (batch, ranks) = part?;
        let sampled: BooleanArray = ranks.iter().map(|&rank| rank < SAMPLE_ROWS).collect();
        observed.par_iter_mut().zip(deriver.apply(&batch)?).try_for_each(|(observed, column)| -> Result<()> {
            let column = if column.data_type().is_numeric() || *column.data_type() == DataType::Boolean {
                column
            } else {
                Arc::new(text(&column)?)
            };
            observed.numbers.add(&numbers(&column)?);
            observed.values += column.len() - column.null_count();
            observed.sample.push(filter(&column, &sampled)?);
            Ok(())
        })?;
    }
    let fitted = observed.par_iter().zip(&deriver.features).map(|(observed, field)| {
        let sample = concat(&observed.sample.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        Ok(code(observed, &sample, encoding)?.map(|code| (Feature { name: field.name().clone(), code }, sample)))
    });
    let (features, sample): (Vec<Feature>, Vec<ArrayRef>) =
        fitted.collect::<Result<Vec<_>>>()?.into_iter().flatten().unzip();
    if features.is_empty() {
        return Err(Error::Data("no feature column varies among the training rows".to_owned()));
    }
    let slots: usize = features.iter().map(|feature| feature.code.slots()).sum();
    let mut encoder = Encoder { features, kept: None, width: slots };
    let width = match encoding {
        Encoding::Trees | Encoding::Distances => slots,
        Encoding::Network { width: Width::AtLeast(least), .. } => slots.max(least),
        Encoding::Network { width: Width::Exactly(width), .. } => width,
        Encoding::Network { width: Width::Even, .. } => slots.next_multiple_of(2),
        Encoding::Network { width: Width::Square, .. } => slots.isqrt().max(3).pow(2),
    };
    if width < slots {
        encoder.kept = Some(most_varied(&encoder, &sample, width)?);
    }
    Ok(Encoder { width, ..encoder })
}

fn code(observed: &Observed, sample: &ArrayRef, encoding: Encoding) -> Result<Option<Code>> {
    let Moments { count, nulls, min, max, .. } = observed.numbers;
    let must_vary = !matches!(encoding, Encoding::Distances);
    // Ingest keeps a column as text for the sake of one odd value; it still holds numbers.
    if sample.data_type().is_numeric() || (count > 0 && count * 20 >= observed.values * 19) {
        if count == 0 || (must_vary && min == max && nulls == 0) {
            return Ok(None);
        }
        let Encoding::Network { scaling, .. } = encoding else { return Ok(Some(Code::Raw)) };
        let mut sorted: Vec<f64> = numbers(sample)?.iter().flatten().chain([min, max]).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        let scale = Scale::fit(scaling, &sorted);
        let inner = &sorted[1..sorted.len() - 1];
        let fill = inner.iter().map(|&value| f64::from(scale.apply(value))).sum::<f64>() / inner.len().max(1) as f64;
        return Ok(Some(Code::Scaled { scale, fill: fill as f32, flag: nulls > 0 }));
    }
    let sample = text(sample)?;
    let mut counts: HashMap<&str, usize> = HashMap::new();
    sample.iter().flatten().for_each(|value| *counts.entry(value).or_default() += 1);
    if counts.is_empty() || (must_vary && counts.len() == 1 && sample.null_count() == 0) {
        return Ok(None);
    }
    // An address is an identity under any name.
    if counts.keys().filter(|value| is_address(value)).count() * 2 > counts.len() {
        return Ok(None);
    }
    let mut counts: Vec<(&str, usize)> = counts.into_iter().collect();
    counts.sort_unstable_by_key(|&(value, count)| (std::cmp::Reverse(count), value));
    let commonest = |most| counts.iter().take(most).map(|(value, _)| (*value).to_owned()).collect();
    Ok(Some(match encoding {
        Encoding::Trees | Encoding::Distances => Code::Ordinal(commonest(ORDINAL_VALUES)),
        Encoding::Network { .. } => Code::OneHot(commonest(ONE_HOT_VALUES)),
    }))
}

fn is_address(text: &str) -> bool {
    let is_mac =
        text.len() == 17 && text.split([':', '-']).all(|pair| pair.len() == 2 && u8::from_str_radix(pair, 16).is_ok());
    is_mac || text.parse::<IpAddr>().is_ok() || text.parse::<SocketAddr>().is_ok()
}

/// The `count` slots with the greatest coefficient of variation, in their order.
fn most_varied(encoder: &Encoder, sample: &[ArrayRef], count: usize) -> Result<Vec<usize>> {
    let encoded = encoder.encode(sample)?;
    let variation = |slot: usize| {
        let mut values: Vec<f64> = encoded.iter().map(|row| row[slot].into()).collect();
        values.sort_unstable_by(f64::total_cmp);
        let mut moments = Moments::default();
        moments.add_values(&values);
        moments.variation()
    };
    let variations: Vec<f64> = (0..encoded.width).into_par_iter().map(variation).collect();
    let mut slots: Vec<usize> = (0..encoded.width).collect();
    slots.sort_by(|&a, &b| variations[b].total_cmp(&variations[a]));
    slots.truncate(count);
    slots.sort_unstable();
    Ok(slots)
}
