//! From labelled rows to a bundle, for every kind of model.

use flowsieve_udfs::kernels::gqpso::{Found, Merit, Swarm};
use flowsieve_udfs::kernels::subset_tree::SubsetTree;
use flowsieve_udfs::scalar::label::BENIGN;
use flowsieve_udfs::spool::Spool;
use serde_json::Value;
use tch::Device;

pub use super::budget::Limit;
use super::bundle::{Bundle, Card};
use super::calibration::Calibration;
use super::explain::{BACKGROUND, BACKGROUND_ROWS, Explainer};
use super::novelty::{self, Dropped};
use super::{Kind, Shape, Task, budget, trainer};
use crate::error::{Error, Result};
use crate::features::dataset::Dataset;
use crate::features::derive::{Derivation, Deriver};
use crate::features::encoder::{Encoder, Encoding};
use crate::features::fit::fit;
use crate::features::origins::Origins;
use crate::features::selection::{Rules, Selection};
use crate::features::stream::Stream;
use crate::features::usual::usual;
use crate::ingest::Options;

/// Enough to stop early and to calibrate by.
const VALIDATION_ROWS: usize = 100_000;
/// The training rows whose explanations make the global importance.
const EXPLAINED_ROWS: usize = 256;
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
    pub limit: Option<Limit>,
    /// The rows are called benign only because nobody has labelled them.
    pub is_unlabelled: bool,
    pub reading: Options,
    pub seed: u64,
    pub device: Device,
}

impl Training<'_> {
    /// `stream` holds all flows, for a model that reads windows.
    pub fn run(self, targets: Spool, validation: Spool, stream: Option<Spool>) -> Result<(Bundle, Vec<Dropped>)> {
        let config = self.kind.config(&self.settings)?;
        let candidates = self
            .derivation
            .compile(|name| self.selected.as_ref().is_none_or(|selected| selected.iter().any(|s| s == name)))?;
        candidates.check_own(targets.schema())?;
        // Trees and prototypes need all their rows at once.
        let is_network = matches!(config.encoding(), Encoding::Network { .. });
        let fitting = if is_network { usize::MAX } else { Dataset::rows_that_fit(candidates.features.len()) };
        let most_rows = self.most_rows.unwrap_or(usize::MAX).min(fitting);
        let only_benign = [(BENIGN.to_owned(), 0)];
        let classes = (self.kind.name == novelty::NAME).then_some(&only_benign[..]);
        // Without labels, how many flows and hosts are alike is the only evidence, so copies stay.
        let tie = candidates.windows.as_ref().map(|windows| windows.inputs[0].as_str());
        let rules = Rules {
            features: &candidates.needs,
            distinct: !self.is_unlabelled,
            tie,
            classes,
            most_rows,
            seed: self.seed,
        };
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
        let mut encoder = fit(&targets, &candidates, config.encoding())?;
        let mut selection = Vec::new();
        if let Some(swarm) = config.policy().swarm {
            let chosen;
            (chosen, selection) = self.select(Swarm { seed: self.seed, ..swarm }, &targets, &encoder)?;
            encoder = fit(&targets, &chosen, config.encoding())?;
        }
        let deriver = self.derivation.compile_for(&encoder)?;
        let stream = stream.zip(deriver.windows.as_ref());
        let stream = stream.map(|(rows, windows)| Stream::new(&rows, (windows, &deriver, &encoder))).transpose()?;
        let encode = |rows: &Selection| -> Result<Dataset> {
            let mut encoded = Dataset::encode(rows, &deriver, &encoder)?;
            encoded.seats = stream.as_ref().map(|stream| stream.seat(rows)).transpose()?;
            Ok(encoded)
        };
        let mut rows = encode(&targets)?;
        if self.is_unlabelled {
            rows.origins = Origins::of(&targets)?;
        }
        let usual = usual(&targets, benign, &deriver)?;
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
        let validation = encode(&validation)?;
        drop(stream);

        let shape = Shape { width: encoder.width, classes: classes.len() };
        let Self { is_unlabelled, seed, device, .. } = self;
        let (categories, slots) = (&encoder.categories(), &encoder.slots());
        let task = Task {
            rows: &rows,
            validation: &validation,
            shape,
            categories,
            slots,
            is_unlabelled,
            benign,
            seed,
            device,
        };
        let mut trained = config.train(&task)?;
        let model = config.load(&trained.weights, shape, self.device)?;
        let logits = trainer::logits(model.as_ref(), &validation, shape.classes)?;
        let calibration = Calibration::fit(&logits, &validation.labels, benign);
        let decision = budget::decide(config.as_ref(), &task, &trained, calibration, self.limit)?;
        if shape.classes == 1 && decision.radius.is_none() {
            return Err(Error::Data(format!("{} rows are too few to tell what is usual", rows.labels.len())));
        }

        let first = |count: usize| rows.with_past(&(0..count.min(rows.labels.len())).collect::<Vec<_>>());
        let ((background, _), (explained, past)) =
            (first(if is_network { BACKGROUND_ROWS } else { 0 })?, first(EXPLAINED_ROWS)?);
        let explainer =
            Explainer { model: model.as_ref(), decision: &decision, encoder: &encoder, background: &background };
        let importance = explainer.importance(&explained, &past)?;
        if is_network {
            trained.weights.insert(BACKGROUND.to_owned(), background.into());
        }
        let card = Card {
            name: self.name.to_owned(),
            version: None,
            kind: self.kind.name.to_owned(),
            settings: self.settings,
            seed: self.seed,
            classes,
            decision,
            importance,
            usual,
            curve: trained.curve,
            selection,
            reading: self.reading,
            derivation: self.derivation,
            encoder,
        };
        Ok((Bundle { card, weights: trained.weights }, trained.dropped))
    }

    /// Those of the encoder's features that the swarm selects, and its convergence curve.
    fn select(&self, swarm: Swarm, targets: &Selection, encoder: &Encoder) -> Result<(Deriver, Vec<Merit>)> {
        let (rows, labels) = targets.real_sample(swarm.rows)?;
        let tree = SubsetTree::new(&self.derivation.compile_for(encoder)?.apply(&rows)?, labels)?;
        let Found { selected, curve, .. } = swarm.search(&tree);
        let chosen: Vec<&str> = encoder
            .features
            .iter()
            .zip(selected)
            .filter(|(_, is_in)| *is_in)
            .map(|(feature, _)| &*feature.name)
            .collect();
        tracing::info!("GQPSO selected {} of {} features", chosen.len(), encoder.features.len());
        Ok((self.derivation.compile(|name| chosen.contains(&name))?, curve))
    }
}

fn benign_class(classes: &[(String, usize)]) -> Result<usize> {
    let names = || classes.iter().take(12).map(|(class, _)| class.as_str()).collect::<Vec<_>>().join(", ");
    Err(Error::Data(match (classes.iter().position(|(class, rows)| class == BENIGN && *rows > 0), classes.len()) {
        (_, 0) => "there are no training rows".to_owned(),
        (_, count) if count > MOST_CLASSES => {
            format!("`label` has {count} values, and the limit is {MOST_CLASSES}; is it the right column?")
        }
        (None, _) => format!(
            "no training row is `benign`; the labels are {}. Name the harmless one with the setting `benign`, \
             or label the rest with `unmatched: benign`",
            names()
        ),
        (Some(benign), _) => return Ok(benign),
    }))
}
