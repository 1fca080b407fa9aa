//! The columns that a model's training table shares with another table or layout.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{Field, Schema};
use flowsieve_udfs::context;
use flowsieve_udfs::roles::{EITHER, MEASURE, Role};

use crate::error::{Error, Result};
use crate::ingest::{Captured, capture, layout};
use crate::lake::manifest::{Column, Table};

/// The other side's columns, each with its measure.
pub struct Shared(BTreeMap<String, Option<String>>);

impl Shared {
    /// The sources whose columns are known without a file.
    pub const NAMED: [&str; 3] = ["zeek", "suricata", "capture"];

    pub fn with_named(name: &str) -> Result<Self> {
        if name == "capture" {
            let columns = Column::all(capture::schema(Captured::Traffic)?.as_ref());
            return Ok(Self::with_table(&Table { columns, ..Table::default() }));
        }
        let layout = layout::built_in(name).map_err(Error::Usage)?;
        let typed = layout.columns().filter(|(.., column)| column.kind.is_some()).map(|(_, name, _)| name);
        let measure = |name: &str| layout.bytes.and_then(|bytes| bytes.measure_of(name));
        Ok(Self(typed.chain(layout.derive.keys().cloned()).map(|name| (name.clone(), measure(&name))).collect()))
    }

    /// Only the columns that every file of the table has, measured one way.
    pub fn with_table(table: &Table) -> Self {
        let gaps = table.gaps();
        let measure = |column: &Column| column.metadata.get(MEASURE).cloned();
        let is_uniform = |column: &&Column| {
            !gaps.contains_key(&column.name) && measure(column).is_none_or(|measure| !measure.contains(EITHER))
        };
        Self(table.columns.iter().filter(is_uniform).map(|column| (column.name.clone(), measure(column))).collect())
    }

    /// `table` without the features, times and addresses that the other side lacks, or measures differently.
    pub fn narrow(&self, table: &Schema) -> Schema {
        let is_shared = |field: &Field| {
            let measures = self.0.get(field.name()).map(|other| other.as_ref().zip(field.metadata().get(MEASURE)));
            measures.is_some_and(|measures| measures.is_none_or(|(other, own)| other == own))
        };
        let is_read =
            |field: &Field| Role::of(field) == Role::Feature || context::NEEDS.contains(&field.name().as_str());
        let kept = table.fields().iter().filter(|field| !is_read(field) || is_shared(field));
        Schema::new(kept.cloned().collect::<Vec<_>>())
    }
}

/// The `features` of a model of shared columns. For a flow of one packet, Zeek leaves unset what other tools write as 0.
pub fn default_features(table: &Schema) -> Option<String> {
    let unset = ["duration", "src_bytes", "dst_bytes"].into_iter().filter(|name| table.index_of(name).is_ok());
    let filled: Vec<String> = unset.map(|name| format!("coalesce({name}, 0) AS {name}")).collect();
    (!filled.is_empty()).then(|| format!("SELECT * REPLACE ({}) FROM input", filled.join(", ")))
}
