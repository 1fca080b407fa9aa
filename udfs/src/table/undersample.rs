use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use serde::Deserialize;

use super::{Call, Function, bind, column, default_label, features, fields_of, rows, within};
use crate::Doc;
use crate::kernels::strata::Strata;
use crate::spool::{Batches, Spool};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "undersample",
        syntax: "undersample(t, label => 'label', rows => N, seed => 0)",
        description: "`t` with each class of more than `rows` rows cut to that many, at random. The choice follows from the \
            seed and the rows' values, never from their order. Unlabelled rows are all kept.",
    },
    bind: bind::<Undersample>,
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Undersample {
    #[serde(default = "default_label")]
    label: String,
    rows: usize,
    #[serde(default)]
    seed: u64,
}

impl Call for Undersample {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        within("rows", self.rows, u32::MAX as usize)?;
        column(input, &self.label).map(|_| fields_of(input))
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        let label = Some(column(input.schema(), &self.label)?);
        let mut strata = Strata::of(&input, label, &features(input.schema(), label))?;
        strata.shuffle(self.seed, false);
        let mut keep = vec![true; input.rows()];
        for (_, members) in strata.labelled() {
            members.iter().skip(self.rows).for_each(|member| keep[member.row as usize] = false);
        }
        Ok(rows::filter(&input, keep, output))
    }
}
