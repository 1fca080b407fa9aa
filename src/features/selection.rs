//! The labelled rows that a training uses, in a seeded order that follows from their values alone.

use datafusion::arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, filter_record_batch, sort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::HashMap;
use flowsieve_udfs::kernels::hash::{hash_values, mix};
use flowsieve_udfs::kernels::strata::{Strata, quotas};
use flowsieve_udfs::spool::Spool;
use rayon::prelude::*;

use crate::error::Result;

const LEFT_OUT: u32 = u32::MAX;

pub struct Selection {
    spool: Spool,
    /// Each row's place in the order.
    ranks: Vec<u32>,
    /// Each class and its number of rows, by name.
    pub classes: Vec<(String, usize)>,
    /// The class of each place.
    pub labels: Vec<u32>,
    /// The rows that each place stands for.
    pub copies: Vec<u32>,
    /// The rows that could have been used, had there been no cap.
    pub available: usize,
}

pub struct Rules<'a> {
    /// The columns that make a row what it is.
    pub features: &'a Schema,
    /// Use one of each real row's copies.
    pub distinct: bool,
    /// The column that decides among copies, where it matters which one is used.
    pub tie: Option<&'a str>,
    /// Use only these classes.
    pub classes: Option<&'a [(String, usize)]>,
    pub most_rows: usize,
    pub seed: u64,
}

impl Selection {
    pub fn new(spool: Spool, rules: &Rules) -> Result<Self> {
        let schema = spool.schema();
        let columns =
            rules.features.fields().iter().filter_map(|field| schema.index_of(field.name()).ok()).collect::<Vec<_>>();
        let mut strata = Strata::of(&spool, Some(schema.index_of("label")?), &columns)?;
        strata.0.remove(&None);
        if let Some(classes) = rules.classes {
            strata.0 = classes
                .iter()
                .map(|(class, _)| Some(class.clone()))
                .map(|class| (class.clone(), strata.0.remove(&class).unwrap_or_default()))
                .collect();
        }
        if let Some(column) = rules.tie.and_then(|name| schema.index_of(name).ok()) {
            let mut ties = Vec::with_capacity(spool.rows());
            for batch in spool.batches() {
                ties.extend(hash_values(batch?.column(column))?.into_iter().map(|tie| mix(tie, rules.seed)));
            }
            strata
                .0
                .values_mut()
                .for_each(|members| members.par_sort_by_key(|member| (member.key, ties[member.row as usize])));
        }
        let mut copies = vec![1; spool.rows()];
        if rules.distinct {
            // Balancing repeats a row on purpose.
            let synthetic = spool.synthetic()?;
            strata.0.values_mut().for_each(|members| {
                members.dedup_by(|next, kept| {
                    let is_copy =
                        next.key == kept.key && !synthetic[next.row as usize] && !synthetic[kept.row as usize];
                    copies[kept.row as usize] += u32::from(is_copy);
                    is_copy
                })
            });
        }
        let available = strata.0.values().map(Vec::len).sum();
        strata.shuffle(rules.seed, false);
        strata.sample(rules.most_rows);

        // A sample keeps each class's least keys, so the keys are mixed again to mingle the classes.
        let members = strata.labelled().zip(0..).flat_map(|((_, members), class)| {
            members.iter().map(move |member| (mix(member.key, class), class as u32, member.row))
        });
        let mut order: Vec<(u64, u32, u32)> = members.collect();
        order.par_sort_unstable();
        let mut ranks = vec![LEFT_OUT; spool.rows()];
        order.iter().zip(0..).for_each(|(&(.., row), rank)| ranks[row as usize] = rank);
        let classes = strata.labelled().map(|(class, members)| (class.to_owned(), members.len())).collect();
        let copies = order.iter().map(|&(.., row)| copies[row as usize]).collect();
        Ok(Self {
            spool,
            ranks,
            classes,
            copies,
            labels: order.iter().map(|&(_, class, _)| class).collect(),
            available,
        })
    }

    /// The first `count` rows of a class, or of any, in their order.
    pub fn first(&self, count: usize, class: Option<usize>) -> Result<RecordBatch> {
        let wanted =
            (0..self.labels.len()).filter(|&rank| class.is_none_or(|class| self.labels[rank] as usize == class));
        self.take(&wanted.take(count).collect::<Vec<_>>())
    }

    /// A stratified sample of about `most` rows that `smote` did not make, class after class, and their classes.
    /// Copies count, so that a flood weighs as it does among the flows.
    pub fn real_sample(&self, most: usize) -> Result<(RecordBatch, Vec<u32>)> {
        let mut by_class = vec![Vec::new(); self.classes.len()];
        for (&rank, synthetic) in self.ranks.iter().zip(self.spool.synthetic()?) {
            if rank != LEFT_OUT && !synthetic {
                by_class[self.labels[rank as usize] as usize].push(rank as usize);
            }
        }
        let copies = |rank: &usize| self.copies[*rank] as usize;
        let sizes: Vec<usize> = by_class.iter().map(|ranks| ranks.iter().map(copies).sum()).collect();
        let (mut taken, mut places) = (Vec::new(), Vec::new());
        for ((mut ranks, size), quota) in by_class.into_iter().zip(&sizes).zip(quotas(&sizes, most)) {
            ranks.sort_unstable();
            let (before, mut passed) = (places.len(), 0);
            for rank in ranks {
                passed += copies(&rank);
                let due = before + passed * quota / size;
                if due > places.len() {
                    places.resize(due, taken.len() as u32);
                    taken.push(rank);
                }
            }
        }
        let labels = places.iter().map(|&place| self.labels[taken[place as usize]]).collect();
        Ok((take_record_batch(&self.take(&taken)?, &UInt32Array::from(places))?, labels))
    }

    /// The rows at these distinct places, in that order.
    fn take(&self, wanted: &[usize]) -> Result<RecordBatch> {
        let turns: HashMap<u32, u32> = wanted.iter().map(|&rank| rank as u32).zip(0..).collect();
        let is_taken = |rank: &u32| turns.contains_key(rank);
        let (mut parts, mut places) = (Vec::new(), Vec::new());
        for part in self.batches() {
            let (batch, ranks) = part?;
            parts.push(filter_record_batch(&batch, &ranks.iter().map(is_taken).collect())?);
            places.extend(ranks.iter().filter_map(|rank| turns.get(rank).copied()));
        }
        let order = sort_to_indices(&UInt32Array::from(places), None, None)?;
        Ok(take_record_batch(&concat_batches(self.spool.schema(), &parts)?, &order)?)
    }

    /// The selected rows as they are stored, each with its place in the order.
    pub fn batches(&self) -> impl Iterator<Item = Result<(RecordBatch, Vec<u32>)>> + Send {
        let mut rest = self.ranks.as_slice();
        self.spool.batches().map(move |batch| {
            let batch = batch?;
            let ranks = rest.split_off(..batch.num_rows()).unwrap_or_default();
            let selected: BooleanArray = ranks.iter().map(|&rank| rank != LEFT_OUT).collect();
            Ok((
                filter_record_batch(&batch, &selected)?,
                ranks.iter().copied().filter(|&rank| rank != LEFT_OUT).collect(),
            ))
        })
    }
}
