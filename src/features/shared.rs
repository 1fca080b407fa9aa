//! The columns that a model's training table shares with another table or layout.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{Field, Schema};
use flowsieve_udfs::roles::{EITHER, MEASURE, Role};

use crate::ingest::layout::Layout;
use crate::lake::manifest::{Column, Table};

/// The other side's columns, each with its measure.
pub struct Shared(BTreeMap<String, Option<String>>);

impl Shared {
    pub fn with_layout(layout: &Layout) -> Self {
        let measure = |name: &str| layout.bytes.and_then(|bytes| bytes.measure_of(name));
        Self(layout.columns().map(|(_, name, _)| (name.clone(), measure(&name))).collect())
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

    /// `table` without the features that the other side lacks, or measures differently.
    pub fn narrow(&self, table: &Schema) -> Schema {
        let is_shared = |field: &Field| {
            let measures = self.0.get(field.name()).map(|other| other.as_ref().zip(field.metadata().get(MEASURE)));
            measures.is_some_and(|measures| measures.is_none_or(|(other, own)| other == own))
        };
        let kept = table.fields().iter().filter(|field| Role::of(field) != Role::Feature || is_shared(field));
        Schema::new(kept.cloned().collect::<Vec<_>>())
    }
}
