//! The kinds of stage. Each is its settings, and a thin call of the module that does the work.

mod alerts;
mod evaluate;
mod ingest;
mod label;
mod partitions;
mod score;
mod simulate;
mod sql;
mod train;

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use flowsieve_udfs::suggest;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::ingest::names_table;
use crate::error::{Error, Result};
use crate::ingest::{Options, Report};
use crate::lake::Lake;
use crate::lake::manifest::{Recipe, Table, Version, digest};
use crate::lake::writer::TableWriter;
use crate::sql::Session;
use crate::sql::diagnose::Finding;

pub const KINDS: &[Kind] = &[
    Kind::of::<ingest::Ingest>("ingest", None),
    Kind::of::<simulate::Simulate>("simulate", None),
    Kind::of::<label::Label>("label", None),
    Kind::of::<sql::Sql>("sql", Some("query")),
    Kind::of::<train::Train>("train", Some("features")),
    Kind::of::<score::Score>("score", None),
    Kind::of::<evaluate::Evaluate>("evaluate", None),
    Kind::of::<alerts::Alerts>("alerts", None),
];

pub struct Kind {
    pub name: &'static str,
    /// The setting that holds SQL.
    pub sql_key: Option<&'static str>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub parse: fn(Value) -> serde_json::Result<Box<dyn Stage>>,
}

impl Kind {
    const fn of<S: Stage + DeserializeOwned + JsonSchema + 'static>(
        name: &'static str,
        sql_key: Option<&'static str>,
    ) -> Self {
        Self {
            name,
            sql_key,
            schema: SchemaGenerator::subschema_for::<S>,
            parse: |settings| Ok(Box::new(serde_json::from_value::<S>(settings)?)),
        }
    }

    pub fn yields_model(&self) -> bool {
        self.name == "train"
    }
}

pub trait Stage {
    /// The tables and models that it reads.
    fn reads(&self, _session: &Session) -> Result<Vec<Read>, Vec<Flaw>> {
        Ok(Vec::new())
    }

    /// Finds the mistakes that can be found without running, given the columns of what it reads.
    /// Returns the columns of its table, if it yields one.
    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>>;

    /// What its result depends on, besides what it reads.
    fn recipe(&self) -> Recipe;

    /// After `check`: the reasons to run that no recipe shows. `Some` asks for `run` even if there
    /// are none, to keep its books.
    fn changes(&self) -> Option<Vec<String>> {
        None
    }

    /// How it reads files, if it does.
    fn reading(&self) -> Option<&Options> {
        None
    }

    fn run(&mut self, job: &mut Job) -> Result<Output>;
}

#[derive(Clone, Debug)]
pub struct Read {
    pub name: String,
    pub is_model: bool,
    /// The setting that names it; `None` is the stage's SQL.
    pub key: Option<&'static str>,
}

/// A mistake in a stage.
#[derive(Clone, Debug)]
pub struct Flaw {
    /// The setting at fault; `None` is the stage's SQL, at the finding's line.
    pub key: Option<&'static str>,
    pub finding: Finding,
}

/// Where a stage stands.
pub struct Place<'a> {
    pub lake: &'a Lake,
    pub session: &'a Session,
    pub schema: &'a str,
    pub name: &'a str,
}

/// One run of a stage.
pub struct Job<'a> {
    pub lake: &'a mut Lake,
    pub session: &'a Session,
    pub schema: &'a str,
    pub name: &'a str,
    pub run_id: &'a str,
    /// The stage's whole recipe.
    pub recipe: &'a Recipe,
    /// The stored tables that it reads, by the names that it gives them.
    pub tables: Vec<(String, Table)>,
    /// How the files behind those tables were read.
    pub reading: Options,
    /// The columns that some of those files lack, as [`Table::gaps`] gives them.
    pub gaps: BTreeMap<String, String>,
}

pub enum Output {
    Table(Table, Option<Report>),
    Model(Version),
}

impl Read {
    fn table(key: &'static str, name: &str) -> Self {
        Self { name: name.to_owned(), is_model: false, key: Some(key) }
    }

    /// Its name in a recipe.
    pub fn ingredient(name: &str, is_model: bool) -> String {
        format!("the {} `{name}`", if is_model { "model" } else { "table" })
    }
}

impl Flaw {
    fn at(key: &'static str, message: impl ToString, suggestion: Option<String>) -> Self {
        Self { key: Some(key), finding: Finding { line: 1, message: message.to_string(), suggestion } }
    }

    fn in_sql(findings: Vec<Finding>) -> Vec<Self> {
        findings.into_iter().map(|finding| Self { key: None, finding }).collect()
    }
}

impl Place<'_> {
    /// The columns of the table that a setting names, which must include `needed`.
    fn columns(&self, key: &'static str, table: &str, needed: &[&str]) -> Result<SchemaRef, Vec<Flaw>> {
        let schema = self
            .session
            .schema_of(&table.into())
            .ok_or_else(|| vec![Flaw::at(key, format!("there is no table `{table}`"), None)])?;
        let lacking = |name: &&str| {
            let hint = match *name {
                "split" => "add it with stratified_split or time_split".to_owned(),
                "predicted" => "name a `score` stage".to_owned(),
                _ => suggest::hint(name, schema.fields().iter().map(|field| field.name())),
            };
            Flaw::at(key, format!("`{table}` has no column `{name}`"), Some(hint))
        };
        needed
            .iter()
            .find(|name| schema.index_of(name).is_err())
            .map_or(Ok(schema.clone()), |name| Err(vec![lacking(name)]))
    }
}

impl Job<'_> {
    fn writer(&self, schema: SchemaRef, origin: Option<String>) -> TableWriter {
        TableWriter::new(&self.lake.store, &format!("{}/{}", self.schema, self.name), schema, origin)
    }

    /// Writes rows that are all in memory, as this schema's table `name`.
    fn store(&self, name: &str, rows: RecordBatch) -> Result<Table> {
        let schema = rows.schema();
        let writer = TableWriter::new(&self.lake.store, &format!("{}/{name}", self.schema), schema.clone(), None);
        Ok(Table::of(&schema, writer.write(std::iter::once(Ok(rows)), Ok)?))
    }

    fn table(&self, name: &str) -> Result<&Table> {
        let found = self.tables.iter().find(|(known, _)| known == name);
        found
            .map(|(_, table)| table)
            .ok_or_else(|| Error::Data(format!("`{name}` is no stored table; copy it in a `sql` stage first")))
    }
}

/// A table's name as SQL.
fn in_sql(table: &str) -> String {
    TableReference::from(table).to_vec().iter().map(|part| crate::sql::quoted(part)).collect::<Vec<_>>().join(".")
}

/// A recipe with an entry for each setting.
fn settings(settings: &impl Serialize) -> Recipe {
    let settings = serde_json::to_value(settings).unwrap_or_default();
    settings
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (format!("the setting `{key}`"), digest(value)))
        .collect()
}
