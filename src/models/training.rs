//! From labelled rows to a bundle, for every kind of model.

use flowsieve_udfs::scalar::label::BENIGN;
use flowsieve_udfs::spool::Spool;
use serde_json::Value;
use tch::Device;

use super::bundle::{Bundle, Card};
use super::{Kind, Shape, Task, Trained, calibration, trainer};
use crate::error::{Error, Result};
use crate::features::dataset::Dataset;
use crate::features::derive::Derivation;
use crate::features::encoder::Encoding;
use crate::features::fit::fit;
use crate::features::selection::{Rules, Selection};
use crate::ingest::Options;

/// Enough to stop early and to calibrate by.
const VALIDATION_ROWS: usize = 100_000;
/// A column with more values than this is no label.
const MOST_CLASSES: usize = 256;

pub struct Training<'a> {
    pub name: &'a str,
    pub kind: &'static Kind,
    pub settings: Value,
    pub derivation: Derivation,
    /// The features to use, if not all.
    pub selected: Option<Vec<String>>,
    pub most_rows: Option<usize>,
    pub threshold: f64,
    pub reading: Options,
    pub seed: u64,
    pub device: Device,
}

impl Training<'_> {
    pub fn run(self, targets: Spool, validation: Spool) -> Result<Bundle> {
        let config = self.kind.config(&self.settings)?;
        let candidates = self
            .derivation
            .compile(|name| self.selected.as_ref().is_none_or(|selected| selected.iter().any(|s| s == name)))?;
        candidates.check(targets.schema())?;
        // Trees need all their rows at once.
        let fitting = match config.encoding() {
            Encoding::Trees => Dataset::rows_that_fit(candidates.features.len()),
            Encoding::Network { .. } => usize::MAX,
        };
        let most_rows = self.most_rows.unwrap_or(usize::MAX).min(fitting);
        let rules = Rules { features: &candidates.needs, distinct: true, classes: None, most_rows, seed: self.seed };
        let targets = Selection::new(targets, &rules)?;
        let (classes, benign) = (targets.classes.clone(), benign_class(&targets.classes)?);
        if targets.labels.len() < targets.available {
            let cause = if most_rows == fitting { "to fit in memory" } else { "as `train_rows` asks" };
            tracing::warn!(
                "training on a stratified sample of {} of {} rows, {cause}",
                targets.labels.len(),
                targets.available
            );
        }
        let encoder = fit(&targets, &candidates, config.encoding())?;
        let deriver = self.derivation.compile(|name| encoder.features.iter().any(|feature| feature.name == name))?;
        let rows = Dataset::encode(&targets, &deriver, &encoder)?;
        drop(targets);

        let most_rows = VALIDATION_ROWS.min(Dataset::rows_that_fit(encoder.width));
        let validation =
            Selection::new(validation, &Rules { distinct: false, classes: Some(&classes), most_rows, ..rules })?;
        match validation.labels.len() {
            0 => tracing::warn!(
                "there are no validation rows, so training does not stop early and scores are not calibrated"
            ),
            used if used < validation.available => {
                tracing::warn!("validating on a stratified sample of {used} of {} rows", validation.available)
            }
            _ => {}
        }
        let validation = Dataset::encode(&validation, &deriver, &encoder)?;

        let shape = Shape { width: encoder.width, classes: classes.len() };
        let Trained { weights, curve } = config.train(&Task {
            rows: &rows,
            validation: &validation,
            shape,
            benign,
            seed: self.seed,
            device: self.device,
        })?;
        let logits = trainer::logits(config.load(&weights, shape, self.device)?.as_ref(), &validation, shape.classes)?;
        let card = Card {
            name: self.name.to_owned(),
            version: None,
            kind: self.kind.name.to_owned(),
            settings: self.settings,
            seed: self.seed,
            classes,
            temperature: calibration::temperature(&logits, &validation.labels),
            threshold: self.threshold,
            curve,
            reading: self.reading,
            derivation: self.derivation,
            encoder,
        };
        Ok(Bundle { card, weights })
    }
}

fn benign_class(classes: &[(String, usize)]) -> Result<usize> {
    let names = || classes.iter().take(12).map(|(class, _)| class.as_str()).collect::<Vec<_>>().join(", ");
    Err(Error::Data(match (classes.iter().position(|(class, _)| class == BENIGN), classes.len()) {
        (_, 0) => "there are no labelled training rows".to_owned(),
        (_, count) if count > MOST_CLASSES => {
            format!("`label` has {count} values, and the limit is {MOST_CLASSES}; is it the right column?")
        }
        (Some(_), 1) => "every training row is `benign`; a classifier needs attacks too".to_owned(),
        (None, _) => format!(
            "no training row is `benign`; the labels are {}. Name the harmless one with the setting `benign`, \
             or label the rest with `unmatched: benign`",
            names()
        ),
        (Some(benign), _) => return Ok(benign),
    }))
}
