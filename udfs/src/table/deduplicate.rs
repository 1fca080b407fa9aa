use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use serde::Deserialize;

use super::{Call, Function, bind, column, default_label, features, fields_of, rows};
use crate::Doc;
use crate::kernels::strata::Strata;
use crate::spool::{Batches, Spool};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "deduplicate",
        syntax: "deduplicate(t, label => 'label')",
        description: "`t` with one row for each combination of features and label. Use it on training rows before \
            `smote`, whose neighbours would otherwise be copies.",
    },
    bind: bind::<Deduplicate>,
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Deduplicate {
    #[serde(default = "default_label")]
    label: String,
}

impl Call for Deduplicate {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        column(input, &self.label).map(|_| fields_of(input))
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        let label = Some(column(input.schema(), &self.label)?);
        let mut keep = vec![false; input.rows()];
        for members in Strata::of(&input, label, &features(input.schema(), label))?.0.values() {
            members.chunk_by(|a, b| a.key == b.key).for_each(|copies| keep[copies[0].row as usize] = true);
        }
        Ok(rows::filter(&input, keep, output))
    }
}
