//! What is known of the tables that tools and data sets write. The built-in layouts are the files of `layouts/`.

pub mod derived;
pub mod filter;
pub mod public;
mod registry;

use flowsieve_udfs::roles::Role;
use flowsieve_udfs::scalar::label::snake_case;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::registry::{Choice, built_in, choose, names_for};
use super::DateOrder;

/// A table's names, types, roles, units and clock. Column names may be in the source's own spelling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    /// Empty for a table that no layout knows.
    #[serde(skip)]
    pub name: String,
    /// A built-in layout that gives whatever this one leaves out.
    extends: Option<String>,
    /// The columns by which a file is known; `a|b` is either. By default, all of `columns` but the labels.
    signature: Vec<String>,
    /// The names of the columns, for files without a header.
    header: Vec<String>,
    /// A file without a header may end after this many columns.
    fewest_columns: Option<usize>,
    /// For each of the source's columns that needs it: its new name, or its `name`, `type`, `role` and `unit`.
    columns: IndexMap<String, Declared>,
    /// The columns that hold labels. The first that a file has becomes `label`, and none is a feature.
    labels: Vec<String>,
    /// What `src_bytes` and `dst_bytes` count.
    pub bytes: Option<Bytes>,
    /// How times are read: `timezone`, `dates`, and `cic_days`.
    pub clock: Option<Clock>,
    /// Columns to add or replace, each a SQL expression over the renamed columns and those derived before it.
    pub derive: IndexMap<String, String>,
    /// For a column, the values whose rows are read. The other rows are skipped.
    keep: IndexMap<String, Vec<String>>,
    /// For a column, the values whose rows are skipped.
    skip: IndexMap<String, Vec<String>>,
    /// Lines that begin a summary below the rows.
    pub trailer: Vec<String>,
    /// False if its rows are not flows.
    flows: Option<bool>,
    /// A single reject sets its file aside.
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Declared {
    Name(String),
    Column(Column),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Column {
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<Type>,
    role: Option<DeclaredRole>,
    pub unit: Option<Unit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Text,
    Number,
    Port,
    Time,
    EndTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DeclaredRole {
    Identity,
    Time,
    Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bytes {
    Payload,
    Ip,
    Frame,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Clock {
    pub timezone: Option<String>,
    pub dates: Option<DateOrder>,
    /// On the days that the CIC published, a time without AM or PM is a working hour in New Brunswick.
    pub cic_days: bool,
}

impl Layout {
    pub fn holds_flows(&self) -> bool {
        self.flows != Some(false)
    }

    /// In lower snake case.
    pub fn labels(&self) -> Vec<String> {
        match self.labels.as_slice() {
            [] => vec!["label".to_owned(), "class".to_owned()],
            labels => labels.iter().map(|name| snake_case(name)).collect(),
        }
    }

    /// The declared columns, by the source's spelling, each with its name in the lake.
    pub fn columns(&self) -> impl Iterator<Item = (&str, String, Column)> {
        self.columns.iter().map(|(own, declared)| {
            let column = match declared {
                Declared::Name(name) => Column { name: Some(name.clone()), ..Column::default() },
                Declared::Column(column) => column.clone(),
            };
            (own.as_str(), snake_case(column.name.as_ref().unwrap_or(own)), column)
        })
    }

    /// A column of the signature that is not among `names`, which are in lower snake case.
    fn lacking(&self, names: &[String]) -> Option<&str> {
        let is_there = |either: &str| either.split('|').any(|name| names.contains(&snake_case(name)));
        if !self.signature.is_empty() {
            return self.signature.iter().map(String::as_str).find(|either| !is_there(either));
        }
        let labels = self.labels();
        let is_label = |(own, name, column): &(&str, String, Column)| {
            name == "label" || column.role() == Role::Label || labels.contains(&snake_case(own))
        };
        self.columns().filter(|column| !is_label(column)).map(|(own, ..)| own).find(|own| !is_there(own))
    }

    fn on_top_of(self, base: &Self) -> Self {
        fn or<T: Clone>(own: Vec<T>, base: &[T]) -> Vec<T> {
            if own.is_empty() { base.to_vec() } else { own }
        }
        fn with<T: Clone>(own: IndexMap<String, T>, base: &IndexMap<String, T>) -> IndexMap<String, T> {
            base.clone().into_iter().chain(own).collect()
        }
        Self {
            signature: or(self.signature, &base.signature),
            header: or(self.header, &base.header),
            fewest_columns: self.fewest_columns.or(base.fewest_columns),
            columns: with(self.columns, &base.columns),
            labels: or(self.labels, &base.labels),
            bytes: self.bytes.or(base.bytes),
            clock: self.clock.or_else(|| base.clock.clone()),
            derive: with(self.derive, &base.derive),
            keep: with(self.keep, &base.keep),
            skip: with(self.skip, &base.skip),
            trailer: or(self.trailer, &base.trailer),
            flows: self.flows.or(base.flows),
            strict: self.strict || base.strict,
            ..self
        }
    }
}

impl Column {
    pub fn role(&self) -> Role {
        match self.role {
            None => Role::Feature,
            Some(DeclaredRole::Identity) => Role::Identity,
            Some(DeclaredRole::Time) => Role::Time,
            Some(DeclaredRole::Label) => Role::Label,
        }
    }
}

impl Unit {
    pub fn per_second(self) -> f64 {
        1e3_f64.powi(self as i32)
    }
}

impl Bytes {
    /// The measure of the column `name`, if it is one that these bytes describe.
    pub fn measure_of(self, name: &str) -> Option<String> {
        let measure = match self {
            Self::Payload => "payload bytes",
            Self::Ip => "IP bytes",
            Self::Frame => "frame bytes",
        };
        matches!(name, "src_bytes" | "dst_bytes").then(|| measure.to_owned())
    }
}
