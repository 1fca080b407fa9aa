//! Stored models at work on tables. The `score` stage and command, and `predict`, are all this code.

pub mod detectors;
pub mod feed;
pub mod history;

use std::borrow::{Borrow, BorrowMut};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::RecordBatch;
use flowsieve_udfs::kernels::columns::text;

use self::history::History;
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::lake::Lake;
use crate::models::bundle::Bundle;
use crate::models::detector::Detector;
use crate::parallel::{self, lock};
use crate::resources;

/// The bundle of `name`, `schema.name` or `name@version`, which knows its number. A bare name is looked for in `home`.
pub fn find_bundle(lake: &Lake, model: &str, home: Option<&str>) -> Result<Bundle> {
    let version = lake.manifest.find_model(model, home)?.version;
    let mut bundle = Bundle::from_bytes(&lake.store.read(&version.path)?, &version.path)?;
    bundle.card.version = Some(version.number);
    Ok(bundle)
}

pub fn load(bundle: Bundle) -> Result<Detector> {
    Detector::load(bundle, resources::get().device.resolve()?)
}

/// Scores rows. When it is dropped, it notes the labels that the model has no class for.
pub struct Scorer {
    pub detector: Arc<Detector>,
    run_id: Option<String>,
    unseen: Mutex<BTreeSet<String>>,
}

impl Scorer {
    /// Enough to show what is wrong, even if the label is the wrong column.
    const LISTED: usize = 8;

    pub fn new(detector: impl Into<Arc<Detector>>, run_id: Option<&str>) -> Self {
        Self { detector: detector.into(), run_id: run_id.map(str::to_owned), unseen: Mutex::default() }
    }

    /// `history` is that of `rows`.
    pub fn score_all(
        scorer: impl Borrow<Self> + Send + Sync,
        rows: impl Iterator<Item = Result<RecordBatch>> + Send,
        mut history: impl BorrowMut<History> + Send,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        let rows = rows.map(move |batch| history.borrow_mut().attach(batch?));
        parallel::lazily(rows, move |(batch, outputs)| scorer.borrow().score(&batch, outputs))
    }

    /// As [`Detector::score`].
    pub fn score(&self, batch: &RecordBatch, outputs: Option<Matrix>) -> Result<RecordBatch> {
        // `novelty` has no class for any attack, and needs none.
        if let Some(labels) = batch.column_by_name("label").filter(|_| self.detector.card.classes.len() > 1) {
            let (labels, mut last) = (text(labels)?, None);
            for label in labels.iter().flatten().filter(|&label| last.replace(label) != Some(label)) {
                if self.detector.card.classes.iter().all(|(class, _)| class != label) {
                    let mut unseen = lock(&self.unseen);
                    if unseen.len() <= Self::LISTED && !unseen.contains(label) {
                        unseen.insert(label.to_owned());
                    }
                }
            }
        }
        self.detector.score(batch, outputs, self.run_id.as_deref())
    }
}

impl Drop for Scorer {
    fn drop(&mut self) {
        let unseen = lock(&self.unseen);
        if !unseen.is_empty() {
            let names: Vec<&str> = unseen.iter().take(Self::LISTED).map(String::as_str).collect();
            let more = if unseen.len() > Self::LISTED { ", ..." } else { "" };
            tracing::warn!(
                "the model never predicts these labels, which its training left unseen or renamed: {}{more}",
                names.join(", ")
            );
        }
    }
}
