//! Rows to a table's data files, one for each sensor and date.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use chrono::NaiveDate;
use datafusion::arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit, TimestampMicrosecondType};
use datafusion::parquet::file::writer::SerializedFileWriter;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use xxhash_rust::xxh3::Xxh3;

use super::constant;
use super::manifest::{DataFile, Partition, hex};
use super::row_groups::{self, RowGroup};
use super::store::Store;
use crate::error::{Error, Result};
use crate::parallel::{self, lock};
use crate::resources::{self, wait};

/// Over a year of dates. Rows of further partitions share a file, so that memory stays bounded.
const MOST_PARTITIONS: usize = 400;

pub struct TableWriter {
    store: Store,
    folder: String,
    schema: SchemaRef,
    origin: Option<String>,
    partitions: Mutex<BTreeSet<Partition>>,
    open: Mutex<BTreeMap<Partition, OpenFile>>,
}

/// Row groups that wait for their turn.
pub struct Encoded(Vec<(Partition, RowGroup)>);

struct OpenFile {
    path: String,
    parquet: SerializedFileWriter<Vec<u8>>,
    upload: BufWriter,
    hash: Xxh3,
    rows: u64,
    bytes: u64,
}

impl TableWriter {
    /// `folder` is under the lake's `data/`. The files are invisible until a commit names them.
    pub fn new(store: &Store, folder: &str, schema: SchemaRef, origin: Option<String>) -> Self {
        let (store, folder) = (store.clone(), format!("data/{folder}"));
        Self { store, folder, schema, origin, partitions: Mutex::default(), open: Mutex::default() }
    }

    /// Writes all the batches, each through `map`, on every thread.
    pub fn write(
        self,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send,
        map: impl Fn(Vec<RecordBatch>) -> Result<Vec<RecordBatch>> + Sync,
    ) -> Result<Vec<DataFile>> {
        let encode = |run| self.encode(&map(run)?);
        parallel::ordered(resources::get().threads, row_groups::gather(batches), encode, |encoded| {
            self.append(encoded)
        })?;
        self.finish()
    }

    pub fn encode(&self, batches: &[RecordBatch]) -> Result<Encoded> {
        let mut parts: BTreeMap<Partition, Vec<RecordBatch>> = BTreeMap::new();
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            for (partition, rows) in self.split(batch) {
                let part = if rows.len() == batch.num_rows() {
                    batch.clone()
                } else {
                    take_record_batch(batch, &UInt32Array::from(rows))?
                };
                parts.entry(partition).or_default().push(part);
            }
        }
        let groups = parts.into_iter().map(|(partition, part)| Ok((partition, RowGroup::encode(&self.schema, &part)?)));
        groups.collect::<Result<_>>().map(Encoded)
    }

    /// The positions of each partition's rows.
    fn split(&self, batch: &RecordBatch) -> BTreeMap<Partition, Vec<u32>> {
        const DAY: i64 = 86_400_000_000;
        let only_sensor = batch.column_by_name("sensor").and_then(|sensors| constant::value(sensors));
        let sensors = batch
            .column_by_name("sensor")
            .filter(|_| only_sensor.is_none())
            .and_then(|sensors| sensors.as_string_opt::<i32>());
        let times = batch
            .column_by_name("ts")
            .filter(|ts| matches!(ts.data_type(), DataType::Timestamp(TimeUnit::Microsecond, _)));
        let times = times.map(|times| times.as_primitive::<TimestampMicrosecondType>());
        let key = |row: usize| {
            let sensor = sensors.filter(|sensors| sensors.is_valid(row)).map(|sensors| sensors.value(row));
            (times.filter(|times| times.is_valid(row)).map(|times| times.value(row).div_euclid(DAY)), sensor)
        };
        let mut keyed: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        let mut row = 0;
        while row < batch.num_rows() {
            let (first, current) = (row, key(row));
            row = (row + 1..batch.num_rows()).find(|&next| key(next) != current).unwrap_or(batch.num_rows());
            keyed.entry(current).or_default().extend(first as u32..row as u32);
        }
        let mut known = lock(&self.partitions);
        let mut split: BTreeMap<Partition, Vec<u32>> = BTreeMap::new();
        for ((day, sensor), rows) in keyed {
            let date = day.and_then(|day| NaiveDate::from_epoch_days(day.try_into().ok()?));
            let mut partition = Partition { sensor: sensor.or(only_sensor).map(str::to_owned), date };
            if known.len() >= MOST_PARTITIONS && !known.contains(&partition) {
                partition = Partition::default();
            }
            known.insert(partition.clone());
            split.entry(partition).or_default().extend(rows);
        }
        split.entry(Partition::default()).and_modify(|mixed| mixed.sort_unstable());
        split
    }

    pub fn append(&self, encoded: Encoded) -> Result<()> {
        let mut open = lock(&self.open);
        for (partition, group) in encoded.0 {
            let file = match open.entry(partition) {
                Entry::Occupied(file) => file.into_mut(),
                Entry::Vacant(place) => {
                    let date = place.key().date.map(|date| format!("{date}-")).unwrap_or_default();
                    let path = format!("{}/{date}{}.parquet", self.folder, uuid::Uuid::new_v4().simple());
                    let (parquet, upload) = (row_groups::file(Vec::new(), &self.schema)?, self.store.upload(&path));
                    place.insert(OpenFile { path, parquet, upload, hash: Xxh3::new(), rows: 0, bytes: 0 })
                }
            };
            file.rows += group.rows as u64;
            group.append_to(&mut file.parquet)?;
            file.drain()?;
        }
        Ok(())
    }

    /// Completes and syncs the files.
    pub fn finish(&self) -> Result<Vec<DataFile>> {
        let finish = |(partition, mut file): (Partition, OpenFile)| {
            file.parquet.finish()?;
            file.drain()?;
            wait(file.upload.shutdown()).map_err(|error| Error::Lake(format!("{}: {error}", file.path)))?;
            self.store.sync(&file.path)?;
            let OpenFile { path, rows, bytes, hash, .. } = file;
            Ok(DataFile {
                path,
                rows,
                bytes,
                partition,
                fingerprint: hex(hash.digest128()),
                origin: self.origin.clone(),
                provisional: false,
            })
        };
        std::mem::take(&mut *lock(&self.open)).into_iter().map(finish).collect()
    }
}

impl Drop for TableWriter {
    fn drop(&mut self) {
        for file in lock(&self.open).values_mut() {
            let _ = wait(file.upload.abort());
        }
    }
}

impl OpenFile {
    fn drain(&mut self) -> Result<()> {
        let bytes = std::mem::take(self.parquet.inner_mut());
        self.hash.update(&bytes);
        self.bytes += bytes.len() as u64;
        Ok(wait(self.upload.put(bytes.into()))?)
    }
}
