//! A commit: everything that the lake holds at one moment. docs/lake.md describes the format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, Utc};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

pub const FORMAT_VERSION: u32 = 1;

/// The SQL schema of the tables that `ingest` makes, and of the lake's own.
pub const PUBLIC: &str = "public";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub schemas: BTreeMap<String, Namespace>,
    /// The pipeline whose tables go by their bare names.
    pub default_pipeline: Option<String>,
    /// The last number given to an input file.
    pub last_source: u64,
    pub runs: Vec<DataFile>,
}

/// One SQL schema.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    /// The pipeline file that writes here, or `built in`.
    pub owner: Option<String>,
    pub tables: BTreeMap<String, Table>,
    pub models: BTreeMap<String, Registered>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub files: Vec<DataFile>,
    pub recipe: Recipe,
    /// For a table made a partition at a time: what each was made from, by its files' `origin`.
    pub origins: BTreeMap<String, String>,
    pub ledger: Ledger,
    /// The warnings of the stage that made it, which hold for as long as it does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// What a stage's result depends on: each thing's name, as a reason would give it, and its digest.
pub type Recipe = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type", with = "type_name")]
    pub data_type: DataType,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    /// From the lake's root.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    pub partition: Partition,
    pub fingerprint: String,
    /// The input file or partition that these rows came from.
    pub origin: Option<String>,
    /// It holds flows that were open at the end of the input, which further input replaces.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub sensor: Option<String>,
    pub date: Option<NaiveDate>,
}

/// The input files of an ingested table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub sources: Vec<Source>,
    /// Each distinct list of columns, by its digest.
    pub shapes: BTreeMap<String, Vec<Column>>,
    /// The options of the last ingest.
    pub options: serde_json::Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub number: u64,
    pub sensor: String,
    /// Where this content was seen; more than one place if it has copies.
    pub stamps: Vec<Stamp>,
    pub content: Content,
    /// The columns that its folders give it, as `name=value`.
    pub folder_values: Vec<(String, String)>,
    /// The digest of the options that it was read with.
    pub options: String,
    /// flowsieve's version. A later one may read a file that this one passed over.
    pub read_by: String,
    pub shape: Option<String>,
    pub counts: Counts,
    pub rejects: Vec<DataFile>,
    pub unread: Option<Unread>,
    /// It is a capture, or flows of a known layout.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_traffic: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metered: Option<Metered>,
}

/// A capture's place in its stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metered {
    /// The files that could continue each other share this.
    pub series: String,
    pub holds_exports: bool,
    /// Its rows' `source_file`.
    pub name: String,
    /// The number of the first of the files that share flows with it.
    pub stream: u64,
    pub frames: u64,
    /// The times of its first and last frames, in microseconds since 1970.
    pub first: i64,
    pub last: i64,
    /// At the end of a stream: the path of what is still open.
    pub state: Option<String>,
}

/// Why a file gave no rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unread {
    /// It should have been a table, and is broken.
    SetAside(String),
    /// It only lay in a folder.
    PassedOver(String),
}

/// What can be known of a file without reading it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub location: String,
    pub bytes: u64,
    pub modified: DateTime<Utc>,
}

/// A file's decompressed bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    pub length: u64,
    /// The digest of the beginning.
    pub head: String,
    pub whole: String,
}

/// Every record is one of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub kept: u64,
    pub skipped: BTreeMap<String, u64>,
    pub rejected: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registered {
    pub champion: u64,
    pub versions: Vec<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub number: u64,
    pub kind: String,
    pub path: String,
    pub fingerprint: String,
    pub trained: DateTime<Utc>,
    pub run_id: String,
    pub training_rows: u64,
    pub classes: Vec<String>,
    /// Its rows of the table `audit`.
    #[serde(default)]
    pub audit: Vec<DataFile>,
    pub recipe: Recipe,
}

/// A short, stable name for a value.
pub fn digest(value: &impl Serialize) -> String {
    hex(xxh3_128(&serde_json::to_vec(value).expect("keys are text")))
}

pub fn hex(hash: u128) -> String {
    format!("{hash:032x}")
}

impl Manifest {
    pub fn table(&self, schema: &str, name: &str) -> Option<&Table> {
        self.schemas.get(schema)?.tables.get(name)
    }

    pub fn model(&self, schema: &str, name: &str) -> Option<&Registered> {
        self.schemas.get(schema)?.models.get(name)
    }

    pub fn namespace(&mut self, schema: &str) -> &mut Namespace {
        self.schemas.entry(schema.to_owned()).or_default()
    }
}

impl Table {
    pub fn of(schema: &Schema, files: Vec<DataFile>) -> Self {
        Self { columns: Column::all(schema), files, ..Self::default() }
    }

    pub fn schema(&self) -> SchemaRef {
        Column::schema(&self.columns)
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn partitions(&self) -> BTreeSet<&Partition> {
        self.files.iter().map(|file| &file.partition).collect()
    }

    /// The table with only some partitions' files.
    pub fn part(&self, keep: impl Fn(&Partition) -> bool) -> Self {
        let files = self.files.iter().filter(|file| keep(&file.partition)).cloned().collect();
        Self { columns: self.columns.clone(), files, ..Self::default() }
    }

    /// The table with only some columns, which are then all that a scan decodes.
    pub fn with_columns(&self, keep: impl Fn(&str) -> bool) -> Self {
        let columns = self.columns.iter().filter(|column| keep(&column.name)).cloned().collect();
        Self { columns, files: self.files.clone(), ..Self::default() }
    }

    /// Each column that some input file lacks, with one such file.
    pub fn gaps(&self) -> BTreeMap<String, String> {
        let (mut gaps, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for source in self.ledger.sources.iter().filter(|source| source.counts.kept > 0 && seen.insert(&source.shape)) {
            if let (Some(own), Some(stamp)) = (self.ledger.columns_of(source), source.stamps.first()) {
                let lacking = self.columns.iter().filter(|column| own.iter().all(|own| own.name != column.name));
                gaps.extend(lacking.map(|column| (column.name.clone(), stamp.location.clone())));
            }
        }
        gaps
    }

    /// Changes when a row or a column does.
    pub fn fingerprint(&self) -> String {
        let mut files: Vec<&str> = self.files.iter().map(|file| file.fingerprint.as_str()).collect();
        files.sort_unstable();
        digest(&(&self.columns, files))
    }
}

impl Column {
    pub fn all(schema: &Schema) -> Vec<Self> {
        let column = |field: &Field| Self {
            name: field.name().clone(),
            data_type: field.data_type().clone(),
            metadata: field.metadata().clone().into_iter().collect(),
        };
        schema.fields().iter().map(|field| column(field)).collect()
    }

    pub fn schema(columns: &[Self]) -> SchemaRef {
        Arc::new(Schema::new(columns.iter().map(Self::field).collect::<Vec<_>>()))
    }

    fn field(&self) -> Field {
        Field::new(&self.name, self.data_type.clone(), true).with_metadata(self.metadata.clone().into_iter().collect())
    }
}

impl Partition {
    /// It may hold rows of any sensor and date, which a writer had no more files for.
    pub fn is_mixed(&self) -> bool {
        *self == Self::default()
    }
}

impl DataFile {
    /// The number of the source that an ingested table's rows came from.
    pub fn source_number(&self) -> Option<u64> {
        self.origin.as_ref()?.parse().ok()
    }
}

impl Source {
    /// Whether its first place is `location`.
    pub fn is_at(&self, location: &str) -> bool {
        self.stamps.first().is_some_and(|stamp| stamp.location == location)
    }

    pub fn repeats(&self, other: &Self) -> bool {
        self.content == other.content && self.folder_values == other.folder_values
    }
}

impl Ledger {
    pub fn columns_of(&self, source: &Source) -> Option<&Vec<Column>> {
        self.shapes.get(source.shape.as_ref()?)
    }
}

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.kept += other.kept;
        self.rejected += other.rejected;
        other.skipped.iter().for_each(|(kind, count)| self.skip(kind, *count));
    }

    pub fn skip(&mut self, kind: &str, count: u64) {
        // Kinds may come from a file's own values.
        const MOST_KINDS: usize = 64;
        if let Some(known) = self.skipped.get_mut(kind) {
            *known += count;
        } else if count > 0 {
            let kind = if self.skipped.len() < MOST_KINDS { kind } else { "other" };
            *self.skipped.entry(kind.to_owned()).or_default() += count;
        }
    }
}

impl Registered {
    pub fn next_number(&self) -> u64 {
        self.versions.last().map_or(1, |last| last.number + 1)
    }

    pub fn version(&self, number: u64) -> Option<&Version> {
        self.versions.iter().find(|version| version.number == number)
    }
}

/// Arrow's own spelling of a type.
mod type_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::DataType;

    pub fn serialize<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(data_type)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
