//! Encoded, labelled rows for training: in memory if they fit, and otherwise on disk.

use std::borrow::Cow;
use std::sync::Arc;

use flowsieve_udfs::kernels::strata::quotas;
use rand::Rng;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::derive::Deriver;
use super::encoder::Encoder;
use super::matrix::Matrix;
use super::origins::Origins;
use super::selection::Selection;
use super::shelf::Shelf;
use super::timeline::{Seat, Timeline};
use super::windows::Past;
use crate::error::Result;
use crate::{parallel, resources};

/// The rows that one task maps.
const BLOCK: usize = 4096;
/// The rows of one window that stay together in a shuffle, to share the work on it.
const TOGETHER: usize = 16;

/// Its rows are in a random order.
pub struct Dataset {
    pub width: usize,
    /// The class of every row.
    pub labels: Vec<u32>,
    /// How many equal rows each stands for.
    pub copies: Vec<u32>,
    /// Known only where training needs them.
    pub origins: Origins,
    /// The stream that the rows are from and every row's seat in it, for a model that reads windows.
    pub seats: Option<(Arc<Timeline>, Vec<Seat>)>,
    storage: Storage,
}

enum Storage {
    Held(Matrix),
    Spilled(Shelf<f32>),
}

impl Dataset {
    /// The rows of this width that may be in memory at once.
    pub fn rows_that_fit(width: usize) -> usize {
        (resources::get().memory / 8 / (4 * width.max(1))).max(1024)
    }

    pub fn held(rows: Matrix, labels: Vec<u32>) -> Self {
        Self::of(rows.width, Storage::Held(rows), labels)
    }

    fn of(width: usize, storage: Storage, labels: Vec<u32>) -> Self {
        Self { width, copies: vec![1; labels.len()], labels, origins: Origins::default(), seats: None, storage }
    }

    pub fn encode(rows: &Selection, deriver: &Deriver, encoder: &Encoder) -> Result<Self> {
        let (width, count) = (encoder.width, rows.labels.len());
        let mut storage = match count <= Self::rows_that_fit(width) {
            true => Storage::Held(Matrix { values: vec![0.0; count * width], width }),
            false => Storage::Spilled(Shelf::new(width)),
        };
        let encode = |(batch, ranks)| Ok((encoder.encode(&deriver.apply(&batch)?)?, ranks));
        parallel::ordered(resources::get().threads, rows.batches(), encode, |(matrix, ranks): (Matrix, Vec<u32>)| {
            for (row, rank) in matrix.iter().zip(ranks) {
                match &mut storage {
                    Storage::Held(held) => held.values[rank as usize * width..][..width].copy_from_slice(row),
                    Storage::Spilled(shelf) => shelf.put(rank as usize, row)?,
                }
            }
            Ok(())
        })?;
        Ok(Self { copies: rows.copies.clone(), ..Self::of(width, storage, rows.labels.clone()) })
    }

    /// The places of the rows that fit in memory. For trees and prototypes that is all.
    pub fn fitting(&self) -> std::ops::Range<usize> {
        match self.storage {
            Storage::Held(_) => 0..self.labels.len(),
            Storage::Spilled(_) => 0..Self::rows_that_fit(self.width),
        }
    }

    /// Those rows, and their classes.
    pub fn matrix(&self) -> Result<(Cow<'_, Matrix>, &[u32])> {
        let rows = match &self.storage {
            Storage::Held(rows) => Cow::Borrowed(rows),
            Storage::Spilled(shelf) => Cow::Owned(Matrix { values: shelf.take(self.fitting())?, width: self.width }),
        };
        Ok((rows, &self.labels[self.fitting()]))
    }

    pub fn take(&self, rows: &[usize]) -> Result<Matrix> {
        Ok(match &self.storage {
            Storage::Held(held) => held.take(rows.iter().copied()),
            Storage::Spilled(shelf) => Matrix { values: shelf.take(rows.iter().copied())?, width: self.width },
        })
    }

    /// The rows at these places, and the flows before them.
    pub fn with_past(&self, rows: &[usize]) -> Result<(Matrix, Past)> {
        let own = self.take(rows)?;
        let past = match &self.seats {
            Some((timeline, seats)) => timeline.past(&pick(seats, rows))?,
            None => Past::none(&own),
        };
        Ok((own, past))
    }

    /// The rows at these places, as `values` has them.
    pub fn recast(&self, rows: &[usize], values: Matrix) -> Self {
        Self { copies: pick(&self.copies, rows), ..Self::held(values, pick(&self.labels, rows)) }
    }

    /// The rows at these places.
    pub fn part(&self, rows: &[usize]) -> Result<Self> {
        let storage = if rows.len() <= Self::rows_that_fit(self.width) {
            Storage::Held(self.take(rows)?)
        } else {
            let mut shelf = Shelf::new(self.width);
            rows.chunks(BLOCK).try_for_each(|rows| shelf.push(&self.take(rows)?.values))?;
            Storage::Spilled(shelf)
        };
        Ok(Self {
            copies: pick(&self.copies, rows),
            origins: self.origins.take(rows.iter().copied()),
            seats: self.seats.as_ref().map(|(timeline, seats)| (timeline.clone(), pick(seats, rows))),
            ..Self::of(self.width, storage, pick(&self.labels, rows))
        })
    }

    /// The places of a stratified sample of about `most` rows.
    pub fn sample(&self, most: usize) -> Vec<usize> {
        let mut left = quotas(&self.class_sizes(), most);
        let is_taken = |row: &usize| {
            let left = &mut left[self.labels[*row] as usize];
            std::mem::replace(left, left.saturating_sub(1)) > 0
        };
        (0..self.labels.len()).filter(is_taken).collect()
    }

    /// Up to the last class that has a row.
    pub fn class_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.labels.iter().max().map_or(0, |&last| last as usize + 1)];
        self.labels.iter().for_each(|&label| sizes[label as usize] += 1);
        sizes
    }

    /// Deals each class's rows in turn to this many folds, and gives every row's.
    pub fn folds(&self, folds: usize) -> Vec<usize> {
        let mut dealt = vec![0; self.class_sizes().len()];
        let deal = |&label: &u32| {
            dealt[label as usize] += 1;
            dealt[label as usize] % folds
        };
        self.labels.iter().map(deal).collect()
    }

    /// Every place, for one epoch. Rows on disk are visited a stretch at a time, which the system can cache.
    pub fn shuffled(&self, random: &mut impl Rng) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.labels.len()).collect();
        let Some((_, seats)) = &self.seats else {
            let mut stretches: Vec<&mut [usize]> = order.chunks_mut(self.fitting().len().max(1)).collect();
            stretches.shuffle(random);
            stretches.iter_mut().for_each(|stretch| stretch.shuffle(random));
            return stretches.iter().flat_map(|stretch| stretch.iter().copied()).collect();
        };
        order.par_sort_by_key(|&row| seats[row][1]);
        let windows = order.chunk_by(|&a, &b| seats[a][1] == seats[b][1]);
        let mut groups: Vec<&[usize]> = windows.flat_map(|window| window.chunks(TOGETHER)).collect();
        groups.shuffle(random);
        groups.concat()
    }

    /// Maps the rows at these places to `width` numbers each, a window's rows together.
    pub fn map(
        &self,
        rows: &[usize],
        width: usize,
        map: impl Fn(&Matrix, &Past) -> Result<Matrix> + Sync,
    ) -> Result<Matrix> {
        let mut mapped = Matrix { values: vec![0.0; rows.len() * width], width };
        let mut slots: Vec<(&usize, &mut [f32])> = rows.iter().zip(mapped.values.chunks_mut(width)).collect();
        if let Some((_, seats)) = &self.seats {
            slots.par_sort_by_key(|(row, _)| seats[**row][1]);
        }
        slots.par_chunks_mut(BLOCK).try_for_each(|slots| -> Result<()> {
            let (rows, past) = self.with_past(&slots.iter().map(|(row, _)| **row).collect::<Vec<_>>())?;
            slots.iter_mut().zip(map(&rows, &past)?.iter()).for_each(|((_, slot), row)| slot.copy_from_slice(row));
            Ok(())
        })?;
        Ok(mapped)
    }
}

pub fn pick<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| values[row]).collect()
}
