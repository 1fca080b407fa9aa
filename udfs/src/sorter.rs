//! Sorts records of a few words: in memory within a budget, and on disk beyond it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::sync::Arc;

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::{SpillFile, TaskContext};
use rayon::prelude::*;

use crate::spool;

pub struct Sorter<const N: usize> {
    held: Vec<[u64; N]>,
    most_held: usize,
    runs: Vec<Run>,
    task: Arc<TaskContext>,
}

/// Sorted records in a file.
struct Run {
    reader: BufReader<File>,
    left: usize,
    _file: Arc<dyn SpillFile>,
}

pub struct Sorted<const N: usize> {
    held: std::vec::IntoIter<[u64; N]>,
    runs: Vec<Run>,
    /// Each run's least record.
    heads: BinaryHeap<Reverse<([u64; N], usize)>>,
}

impl<const N: usize> Sorter<N> {
    pub fn new(task: &Arc<TaskContext>) -> Self {
        let most_held = (spool::budget(task) / size_of::<[u64; N]>()).max(1024);
        Self { held: Vec::new(), most_held, runs: Vec::new(), task: task.clone() }
    }

    #[inline]
    pub fn push(&mut self, record: [u64; N]) -> Result<()> {
        if self.held.len() == self.held.capacity() {
            // Untouched room is free, and each move to new pages is not.
            self.held.reserve_exact(
                (15 * self.held.len())
                    .clamp(8192, (1 << 24).max(self.held.len()))
                    .min(self.most_held - self.held.len()),
            );
        }
        self.held.push(record);
        if self.held.len() < self.most_held { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> Result<()> {
        self.held.par_sort_unstable();
        let file = self.task.runtime_env().disk_manager.create_tmp_file("sorter")?;
        let mut writer = file.open_writer()?;
        writer.write_all(bytemuck::cast_slice(self.held.as_flattened())).and_then(|()| writer.flush())?;
        let path = file.path().ok_or_else(|| exec_datafusion_err!("a spill file has no path"))?;
        let reader = BufReader::with_capacity(1 << 16, File::open(path)?);
        self.runs.push(Run { reader, left: self.held.len(), _file: file });
        self.held.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted<N>> {
        if !self.runs.is_empty() {
            self.spill()?;
            self.held.shrink_to_fit();
        }
        self.held.par_sort_unstable();
        let mut sorted = Sorted { held: self.held.into_iter(), runs: self.runs, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

impl<const N: usize> Sorted<N> {
    fn advance(&mut self, index: usize) -> Result<()> {
        let (run, mut record) = (&mut self.runs[index], [0; N]);
        if run.left > 0 {
            run.left -= 1;
            run.reader.read_exact(bytemuck::cast_slice_mut(&mut record[..]))?;
            self.heads.push(Reverse((record, index)));
        }
        Ok(())
    }
}

impl<const N: usize> Iterator for Sorted<N> {
    type Item = Result<[u64; N]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.held.next().map(Ok).or_else(|| {
            let Reverse((record, run)) = self.heads.pop()?;
            Some(self.advance(run).map(|()| record))
        })
    }
}
