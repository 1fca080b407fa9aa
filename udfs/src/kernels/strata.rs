//! Each class's rows in a seeded order that follows from their values alone. Splits and samples
//! are stretches of that order, so file order, partitions and `row_id` do not change them.

use std::collections::BTreeMap;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, Schema};
use datafusion::common::exec_err;
use datafusion::error::Result;
use rayon::prelude::*;

use super::columns::text;
use super::hash::{hash_rows, mix};
use crate::roles::BOOKKEEPING;
use crate::spool::Spool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    /// Equal for rows with equal values, until [`Strata::shuffle`].
    pub key: u64,
    /// Orders rows that are otherwise the same.
    id: i64,
    /// The row's position in the spool.
    pub row: u32,
}

/// The rows of each class, sorted by key. Unlabelled rows are the class `None`.
pub struct Strata(pub BTreeMap<Option<String>, Vec<Member>>);

/// The columns that make a row what it is.
pub fn content_columns(schema: &Schema) -> Vec<usize> {
    let is_content = |&i: &usize| {
        !BOOKKEEPING.contains(&schema.field(i).name().as_str()) && !schema.field(i).data_type().is_nested()
    };
    (0..schema.fields().len()).filter(is_content).collect()
}

impl Strata {
    /// Groups rows by the column `label`, and keys them by `columns`.
    pub fn of(spool: &Spool, label: Option<usize>, columns: &[usize]) -> Result<Self> {
        if u32::try_from(spool.rows()).is_err() {
            return exec_err!(
                "{} rows are more than the {} that can be split or sampled at once",
                spool.rows(),
                u32::MAX
            );
        }
        let mut first = 0;
        let numbered = spool.batches().map(|batch| {
            batch.map(|batch| {
                first += batch.num_rows();
                (first - batch.num_rows(), batch)
            })
        });
        let empty = || Self(BTreeMap::new());
        let mut strata = numbered
            .par_bridge()
            .try_fold(empty, |strata, numbered| {
                numbered.and_then(|(first, batch)| strata.add(&batch, first, label, columns))
            })
            .try_reduce(empty, |mut all, part| {
                part.0.into_iter().for_each(|(class, members)| all.0.entry(class).or_default().extend(members));
                Ok(all)
            })?;
        strata.0.values_mut().for_each(|members| members.par_sort_unstable());
        Ok(strata)
    }

    fn add(mut self, batch: &RecordBatch, first: usize, label: Option<usize>, columns: &[usize]) -> Result<Self> {
        let labels = label.map(|label| text(batch.column(label))).transpose()?;
        let mut labels = labels.iter().flatten();
        let ids = batch.column_by_name("row_id").and_then(|ids| ids.as_primitive_opt::<Int64Type>());
        let mut classes: datafusion::common::HashMap<Option<&str>, Vec<Member>> = Default::default();
        for (i, key) in hash_rows(batch, columns)?.into_iter().enumerate() {
            let member = Member { key, id: ids.map_or(0, |ids| ids.value(i)), row: (first + i) as u32 };
            classes.entry(labels.next().flatten()).or_default().push(member);
        }
        for (class, members) in classes {
            self.0.entry(class.map(str::to_owned)).or_default().extend(members);
        }
        Ok(self)
    }

    /// Puts each class in a seeded order. Equal rows scatter, unless `copies_together`.
    pub fn shuffle(&mut self, seed: u64, copies_together: bool) {
        for members in self.0.values_mut() {
            for copies in members.chunk_by_mut(|a, b| a.key == b.key) {
                for (nth, member) in copies.iter_mut().enumerate() {
                    member.key = mix(mix(member.key, seed), if copies_together { 0 } else { nth as u64 });
                }
            }
            members.par_sort_unstable();
        }
    }

    /// The classes that have a label.
    pub fn labelled(&self) -> impl Iterator<Item = (&str, &[Member])> {
        self.0.iter().filter_map(|(class, members)| Some((class.as_deref()?, members.as_slice())))
    }

    /// Cuts the labelled classes to their [`quotas`].
    pub fn sample(&mut self, rows: usize) {
        self.0.remove(&None);
        let quotas = quotas(&self.0.values().map(Vec::len).collect::<Vec<_>>(), rows);
        self.0.values_mut().zip(quotas).for_each(|(members, quota)| members.truncate(quota));
    }
}

/// What classes of these sizes keep in a sample of about `rows`. Each is cut by the same factor, but a rare
/// class keeps more, since it costs little and would otherwise vanish.
pub fn quotas(sizes: &[usize], rows: usize) -> Vec<usize> {
    let total: usize = sizes.iter().sum();
    if total <= rows {
        return sizes.to_vec();
    }
    let floor = (rows / (10 * sizes.len())).max(1);
    let above_floor: usize = sizes.iter().map(|size| size.saturating_sub(floor)).sum();
    let spare = rows.saturating_sub(total - above_floor);
    sizes.iter().map(|&size| size.min(floor + size.saturating_sub(floor) * spare / above_floor.max(1))).collect()
}
