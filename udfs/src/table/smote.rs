//! SMOTE (Chawla et al., 2002), with SMOTE-NC's vote for categories.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::rows::{self, BATCH_ROWS};
use super::{Call, Function, bind, column, default_label, features, fields_of, within};
use crate::Doc;
use crate::kernels::columns::numbers;
use crate::kernels::hash::hash_values;
use crate::kernels::knn::{Neighbors, nearest};
use crate::kernels::moments::Moments;
use crate::kernels::strata::Strata;
use crate::spool::{Batches, Spool};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "smote",
        syntax: "smote(t, label => 'label', rows => N, k => 5, seed => 0)",
        description: "`t` with each class of fewer than `rows` rows raised to that many (without `rows`, to the largest \
            class), and the columns `synthetic` and `parent_id`. A new row lies at a random point between a parent and one \
            of the parent's `k` exact nearest neighbours in its class, by numeric features scaled to their range in `t`. \
            Whole numbers stay whole, a category is the commonest among the neighbours, and other columns are the \
            parent's. `row_id` is NULL in a new row, and `parent_id` is the parent's `row_id` (its position from 0, if `t` \
            has none).\n\nA class of `k` rows or fewer uses the neighbours that it has, and a single row is repeated. A \
            class too large for `--memory` draws its parents from a sample. Each of these is logged.",
    },
    bind: bind::<Smote>,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Smote {
    label: String,
    rows: Option<usize>,
    k: usize,
    seed: u64,
}

impl Default for Smote {
    fn default() -> Self {
        Self { label: default_label(), rows: None, k: 5, seed: 0 }
    }
}

impl Call for Smote {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        column(input, &self.label)?;
        within("k", self.k, 1000)?;
        within("rows", self.rows.unwrap_or(1), u32::MAX as usize)?;
        if let Some(added) = ["synthetic", "parent_id"].into_iter().find(|name| input.index_of(name).is_ok()) {
            return plan_err!("the table has the column `{added}` already; leave it out with SELECT * EXCLUDE");
        }
        let added =
            [Field::new("synthetic", DataType::Boolean, false), Field::new("parent_id", rows::id_type(input), true)];
        Ok(fields_of(input).into_iter().map(|field| field.with_nullable(true)).chain(added).collect())
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        refuse_mixed_splits(&input)?;
        let label = Some(column(input.schema(), &self.label)?);
        let features = features(input.schema(), label);
        let mut strata = Strata::of(&input, label, &features)?;
        strata.shuffle(self.seed, false);
        let target = self.rows.or(strata.labelled().map(|(_, members)| members.len()).max()).unwrap_or(0);
        // The gathered rows twice, their doubles, points and tree, and the neighbours.
        let fitting = (input.budget() / (32 * input.schema().fields().len() + 24 * self.k)).max(self.k + 1);
        let mut smaller = Vec::new();
        for (class, members) in strata.labelled().filter(|(_, members)| members.len() < target) {
            match members.len() {
                1 => tracing::warn!("smote: the class `{class}` has one row, which is repeated"),
                n if n <= self.k => tracing::warn!(
                    "smote: the class `{class}` has {n} rows, so each has {} neighbours, not {}",
                    n - 1,
                    self.k
                ),
                n if n > fitting => tracing::warn!(
                    "smote: to fit in memory, the class `{class}` draws on a sample of {fitting} of its {n} rows"
                ),
                _ => {}
            }
            let positions: Vec<u32> = members.iter().take(fitting).map(|member| member.row).collect();
            smaller.push((xxh3_64_with_seed(class.as_bytes(), self.seed), positions, target - members.len()));
        }

        let schema = output.clone();
        let originals = rows::map(&input, move |batch, _| with_origin(&schema, batch.columns().to_vec(), None));
        let numeric: Vec<usize> =
            features.iter().copied().filter(|&i| input.schema().field(i).data_type().is_numeric()).collect();
        let space = Space { moments: rows::moments(&input, &numeric)?, numeric, features, k: self.k };
        let synthetic = smaller.into_iter().flat_map(move |(seed, positions, missing)| -> Batches {
            let class = match Class::gather(&input, &positions, &space) {
                Ok(class) => class,
                Err(error) => return Box::new(std::iter::once(Err(error))),
            };
            let (mut random, output) = (Xoshiro256PlusPlus::seed_from_u64(seed), output.clone());
            let sizes = (0..missing).step_by(BATCH_ROWS).map(move |made| BATCH_ROWS.min(missing - made));
            Box::new(sizes.map(move |size| class.synthesize(size, &mut random, &output)))
        });
        Ok(Box::new(originals.chain(synthetic)))
    }
}

/// A new training row would carry a part of its held-out neighbour.
fn refuse_mixed_splits(input: &Spool) -> Result<()> {
    let Ok(split) = input.schema().index_of("split") else { return Ok(()) };
    let splits = Strata::of(input, Some(split), &[])?;
    let has = |name| splits.labelled().any(|(split, _)| split == name);
    if has("train") && (has("test") || has("validation")) {
        return plan_err!("smote would mix held-out rows into training rows; give it the rows WHERE split = 'train'");
    }
    Ok(())
}

fn with_origin(output: &SchemaRef, mut columns: Vec<ArrayRef>, parents: Option<ArrayRef>) -> Result<RecordBatch> {
    let rows = columns[0].len();
    columns.push(Arc::new(BooleanArray::from(vec![parents.is_some(); rows])));
    columns.push(parents.unwrap_or_else(|| new_null_array(output.field(columns.len()).data_type(), rows)));
    Ok(RecordBatch::try_new(output.clone(), columns)?)
}

/// What distances are measured in.
struct Space {
    features: Vec<usize>,
    numeric: Vec<usize>,
    moments: Vec<Moments>,
    k: usize,
}

/// How a new row gets its value in one column.
enum Rule {
    Between {
        values: Float64Array,
        whole: bool,
    },
    /// For each parent, the row whose value its neighbours voted for.
    Vote(Vec<u32>),
    Parent,
    Null,
}

struct Class {
    rows: RecordBatch,
    ids: ArrayRef,
    neighbors: Neighbors,
    rules: Vec<Rule>,
}

impl Class {
    fn gather(input: &Spool, positions: &[u32], space: &Space) -> Result<Self> {
        let rows = rows::gather(input, positions)?;
        // Halved, so that the range of two huge values of either sign stays finite.
        let scale = |value: f64, m: &Moments| {
            if m.max > m.min { ((value / 2.0 - m.min / 2.0) / (m.max / 2.0 - m.min / 2.0)) as f32 } else { 0.0 }
        };
        let neighbors = nearest(&rows::points(&rows, &space.numeric, &space.moments, scale)?, rows.num_rows(), space.k);
        let rule = |(i, column): (usize, &ArrayRef)| {
            Ok(if space.numeric.contains(&i) {
                let values = numbers(column)?;
                // A count that some tool saved as 4.0 is still a count.
                let whole =
                    column.data_type().is_integer() || values.iter().flatten().all(|value| value.fract() == 0.0);
                Rule::Between { values, whole }
            } else if space.features.contains(&i) && neighbors.k > 0 {
                Rule::Vote(vote(&hash_values(column)?, &neighbors))
            } else if rows.schema_ref().field(i).name() == "row_id" {
                Rule::Null
            } else {
                Rule::Parent
            })
        };
        let rules = rows.columns().iter().enumerate().map(rule).collect::<Result<_>>()?;
        Ok(Self { ids: rows::ids(&rows, positions.iter().map(|&position| position as usize)), rows, neighbors, rules })
    }

    fn synthesize(&self, count: usize, random: &mut impl Rng, output: &SchemaRef) -> Result<RecordBatch> {
        let Neighbors { k, indices, .. } = &self.neighbors;
        let draws: Vec<(usize, usize, f64)> = (0..count)
            .map(|_| {
                let parent = random.random_range(0..self.rows.num_rows());
                let neighbor = if *k == 0 { parent } else { indices[parent * k + random.random_range(0..*k)] as usize };
                (parent, neighbor, random.random())
            })
            .collect();
        let parents: UInt32Array = draws.iter().map(|&(parent, ..)| parent as u32).collect();
        let columns = self.rules.iter().zip(self.rows.columns()).map(|(rule, column)| match rule {
            Rule::Between { values, whole } => {
                let between = draws.iter().map(|&(parent, neighbor, share)| {
                    let from = values.value(parent);
                    let to = if values.is_valid(neighbor) { values.value(neighbor) } else { from };
                    let value = from + share * (to - from);
                    if *whole { value.round_ties_even() } else { value }
                });
                let nulls =
                    values.nulls().map(|nulls| draws.iter().map(|&(parent, ..)| nulls.is_valid(parent)).collect());
                cast(&Float64Array::new(between.collect(), nulls), column.data_type())
            }
            Rule::Vote(winners) => {
                take(column, &draws.iter().map(|&(parent, ..)| winners[parent]).collect::<UInt32Array>(), None)
            }
            Rule::Parent => take(column, &parents, None),
            Rule::Null => Ok(new_null_array(column.data_type(), count)),
        });
        with_origin(output, columns.collect::<Result<_, _>>()?, Some(take(&self.ids, &parents, None)?))
    }
}

/// For each row, the nearest of its neighbours that hold their commonest value.
fn vote(values: &[u64], neighbors: &Neighbors) -> Vec<u32> {
    let winner = |near: &[u32]| {
        let votes = |row: &&u32| near.iter().filter(|&&other| values[other as usize] == values[**row as usize]).count();
        near.iter().rev().max_by_key(votes).copied().unwrap_or_default()
    };
    neighbors.indices.chunks(neighbors.k).map(winner).collect()
}
