//! The lake's own tables: `runs`, `rejects` and `models`, and each pipeline's `audit`.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType::{Boolean, Float64, Int64, Utf8};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::catalog::{MemTable, TableProvider};
use serde::Serialize;
use serde_json::json;

use super::Lake;
use super::manifest::DataFile;
use super::provider::Files;
use super::store::Store;
use super::writer::TableWriter;
use crate::error::Result;

pub const NAMES: [&str; 3] = ["runs", "rejects", "models"];
pub const AUDIT: &str = "audit";

/// The type of every time in the lake.
pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect::<Vec<_>>()))
}

/// Rows whose fields are named as the schema's columns.
pub fn batch<T: Serialize>(schema: &SchemaRef, rows: &[T]) -> Result<RecordBatch> {
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema.clone())))
}

/// A row of `runs`: one stage of one run.
#[derive(Debug, Serialize)]
pub struct RunRow<'a> {
    pub run_id: &'a str,
    pub pipeline: &'a str,
    pub stage: String,
    pub kind: &'a str,
    pub status: &'a str,
    pub reason: Option<String>,
    pub started: DateTime<Utc>,
    pub seconds: f64,
    pub rows: Option<u64>,
    pub notes: Option<String>,
    pub error: Option<&'a str>,
    pub params: &'a str,
    pub version: &'a str,
}

fn runs_schema() -> SchemaRef {
    schema(&[
        ("run_id", Utf8),
        ("pipeline", Utf8),
        ("stage", Utf8),
        ("kind", Utf8),
        ("status", Utf8),
        ("reason", Utf8),
        ("started", timestamp()),
        ("seconds", Float64),
        ("rows", Int64),
        ("notes", Utf8),
        ("error", Utf8),
        ("params", Utf8),
        ("version", Utf8),
    ])
}

pub fn write_runs(store: &Store, rows: &[RunRow]) -> Result<Vec<DataFile>> {
    let writer = TableWriter::new(store, "public/runs", runs_schema(), None);
    writer.append(writer.encode(&[batch(&runs_schema(), rows)?])?)?;
    writer.finish()
}

pub fn rejects_schema() -> SchemaRef {
    schema(&[("table_name", Utf8), ("source_file", Utf8), ("position", Int64), ("reason", Utf8), ("record", Utf8)])
}

pub fn audit_schema() -> SchemaRef {
    let columns = [
        ("model_name", Utf8),
        ("model_version", Int64),
        ("finding", Utf8),
        ("subject", Utf8),
        ("value", Float64),
        ("action", Utf8),
        ("message", Utf8),
    ];
    schema(&columns)
}

impl Lake {
    /// The findings about a schema's champions.
    pub fn audit(&self, schema: &str) -> Arc<dyn TableProvider> {
        let models = self.manifest.schemas.get(schema).into_iter().flat_map(|namespace| namespace.models.values());
        let files = models.filter_map(|model| model.version(model.champion)).flat_map(|version| &version.audit);
        Arc::new(Files::new(&self.store, audit_schema(), files))
    }

    pub fn models(&self) -> Result<RecordBatch> {
        let mut rows = Vec::new();
        for (pipeline, namespace) in &self.manifest.schemas {
            for (name, model) in &namespace.models {
                rows.extend(model.versions.iter().map(|version| {
                    json!({
                        "pipeline": pipeline, "name": name, "version": version.number, "champion": version.number == model.champion,
                        "kind": version.kind, "trained": version.trained, "training_rows": version.training_rows, "run_id": version.run_id,
                    })
                }));
            }
        }
        let columns = [
            ("pipeline", Utf8),
            ("name", Utf8),
            ("version", Int64),
            ("champion", Boolean),
            ("kind", Utf8),
            ("trained", timestamp()),
            ("training_rows", Int64),
            ("run_id", Utf8),
        ];
        batch(&schema(&columns), &rows)
    }

    /// The tables of [`NAMES`], in that order.
    pub fn system_tables(&self) -> Result<[Arc<dyn TableProvider>; 3]> {
        let tables = self.manifest.schemas.values().flat_map(|namespace| namespace.tables.values());
        let rejects = tables.flat_map(|table| &table.ledger.sources).flat_map(|source| &source.rejects);
        let models = self.models()?;
        Ok([
            Arc::new(Files::new(&self.store, runs_schema(), &self.manifest.runs)),
            Arc::new(Files::new(&self.store, rejects_schema(), rejects)),
            Arc::new(MemTable::try_new(models.schema(), vec![vec![models]])?),
        ])
    }
}
