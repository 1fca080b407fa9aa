use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{exec_err, plan_err, resources_err};
use datafusion::error::Result;
use serde::Deserialize;

use super::rows::{self, BATCH_ROWS};
use super::{Call, Function, bind, features, within};
use crate::Doc;
use crate::kernels::knn::{Neighbors, nearest};
use crate::spool::{Batches, Spool};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "neighbors",
        syntax: "neighbors(t, k => 10)",
        description: "Each row's `k` exact nearest other rows, nearest first: `row_id`, `neighbor_id` and the Euclidean \
            `distance` over the numeric features as given. NULL counts as the column's mean. In a table without `row_id`, \
            rows are numbered from 0. The features must fit in `--memory`.",
    },
    bind: bind::<NeighborsOf>,
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct NeighborsOf {
    k: usize,
}

impl Default for NeighborsOf {
    fn default() -> Self {
        Self { k: 10 }
    }
}

fn numeric_features(input: &Schema) -> Vec<usize> {
    features(input, None).into_iter().filter(|&i| input.field(i).data_type().is_numeric()).collect()
}

impl Call for NeighborsOf {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        within("k", self.k, 1000)?;
        if numeric_features(input).is_empty() {
            return plan_err!("the table has no numeric feature to measure distances in");
        }
        let id = |name| Field::new(name, rows::id_type(input), true);
        Ok(vec![id("row_id"), id("neighbor_id"), Field::new("distance", DataType::Float64, false)])
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        if input.rows() == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let columns = numeric_features(input.schema());
        let needed = input.rows() * (16 * columns.len() + 28 * self.k.min(input.rows()));
        if needed / 2 > input.budget() {
            return resources_err!(
                "neighbors needs about {} MiB for {} rows; raise the memory limit or take a sample",
                needed >> 20,
                input.rows()
            );
        }
        let moments = rows::moments(&input, &columns)?;
        if let Some((&huge, _)) = columns.iter().zip(&moments).find(|(_, m)| m.max - m.min > 1e150) {
            return exec_err!(
                "neighbors: the values of `{}` are too far apart to square",
                input.schema().field(huge).name()
            );
        }
        let (mut points, mut ids) = (Vec::with_capacity(input.rows() * columns.len()), Vec::new());
        for batch in input.batches() {
            let batch = batch?;
            let first = points.len() / columns.len();
            ids.push(rows::ids(&batch, first..first + batch.num_rows()));
            points.extend(rows::points(&batch, &columns, &moments, |value, _| value)?);
        }
        // Single precision is twice as fast, but is used only where it holds every value exactly.
        let found = if points.iter().all(|&value| f64::from(value as f32) == value && value.abs() < 1e16) {
            let singles: Vec<f32> = std::mem::take(&mut points).iter().map(|&value| value as f32).collect();
            nearest(&singles, input.rows(), self.k)
        } else {
            nearest(&points, input.rows(), self.k)
        };
        Ok(pairs(found, concat(&ids.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, output))
    }
}

fn pairs(found: Neighbors, ids: ArrayRef, output: SchemaRef) -> Batches {
    Box::new((0..found.indices.len()).step_by(BATCH_ROWS).map(move |first| {
        let slots = first..found.indices.len().min(first + BATCH_ROWS);
        let columns = vec![
            take(&ids, &slots.clone().map(|slot| (slot / found.k) as u32).collect::<UInt32Array>(), None)?,
            take(&ids, &UInt32Array::from(found.indices[slots.clone()].to_vec()), None)?,
            Arc::new(Float64Array::from(found.distances[slots].to_vec())),
        ];
        Ok(RecordBatch::try_new(output.clone(), columns)?)
    }))
}
