//! A lake's models, by their names or by the rows that they scored.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use flowsieve_udfs::kernels::columns::text;

use super::{find_bundle, load};
use crate::error::{Error, Result};
use crate::lake::Lake;
use crate::models::detector::Detector;
use crate::parallel::lock;

/// The name of a pipeline's model.
pub const DETECTOR: &str = "detector";

/// Loads each model once.
pub struct Detectors {
    pub lake: Lake,
    home: Option<String>,
    loaded: Mutex<BTreeMap<String, Arc<Detector>>>,
}

/// The rows of a batch that one model scored, and their places in it.
pub struct Share {
    pub detector: Arc<Detector>,
    pub rows: RecordBatch,
    pub places: Vec<u32>,
}

impl Detectors {
    pub fn new(lake: &Lake, home: Option<&str>) -> Self {
        Self { lake: lake.clone(), home: home.map(str::to_owned), loaded: Mutex::default() }
    }

    pub fn get(&self, model: &str) -> Result<Arc<Detector>> {
        let mut loaded = lock(&self.loaded);
        if !loaded.contains_key(model) {
            loaded.insert(model.to_owned(), Arc::new(load(find_bundle(&self.lake, model, self.home.as_deref())?)?));
        }
        Ok(loaded[model].clone())
    }

    /// Divides rows by their `model_name` and `model_version`.
    pub fn divide(&self, batch: &RecordBatch) -> Result<Vec<Share>> {
        let column = |name| batch.column_by_name(name).map(|column| text(column)).transpose();
        let (names, versions) = (column("model_name")?, column("model_version")?);
        let (mut names, mut versions) = (names.iter().flatten(), versions.iter().flatten());
        let mut places: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        (0..batch.num_rows() as u32)
            .for_each(|row| places.entry((names.next().flatten(), versions.next().flatten())).or_default().push(row));
        let share = |((name, version), places): ((Option<&str>, Option<&str>), Vec<u32>)| {
            let unknown = || Error::Data("a row has no `model_version`, so no model of this lake scored it".to_owned());
            let detector = self.get(&format!("{}@{}", name.unwrap_or(DETECTOR), version.ok_or_else(unknown)?))?;
            Ok(Share { detector, rows: take_record_batch(batch, &UInt32Array::from(places.clone()))?, places })
        };
        places.into_iter().map(share).collect()
    }
}
