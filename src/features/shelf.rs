//! Rows of one width that are read in any order: the first in memory, and the rest in a temporary file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::resources;

pub struct Shelf<T> {
    pub width: usize,
    rows: usize,
    held: Vec<T>,
    /// In values, and a whole number of rows.
    most_held: usize,
    file: Option<File>,
}

fn spill_error(error: io::Error) -> Error {
    Error::io(resources::get().temp_dir.display())(error)
}

impl<T: Pod> Shelf<T> {
    pub fn new(width: usize) -> Self {
        Self::holding(resources::get().memory / 16 / (width * size_of::<T>()), width)
    }

    fn holding(rows: usize, width: usize) -> Self {
        Self { width, rows: 0, held: Vec::new(), most_held: rows * width, file: None }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Of `count` values from the row `first`: where they begin, and how many are in memory.
    fn locate(&self, first: usize, count: usize) -> (usize, usize) {
        (first * self.width, self.most_held.saturating_sub(first * self.width).min(count))
    }

    fn offset(&self, value: usize) -> u64 {
        ((value - self.most_held) * size_of::<T>()) as u64
    }

    /// Sets the rows from `first` on.
    pub fn put(&mut self, first: usize, values: &[T]) -> Result<()> {
        let (start, near) = self.locate(first, values.len());
        self.rows = self.rows.max(first + values.len() / self.width);
        if near > 0 {
            self.held.resize(self.held.len().max(start + near), T::zeroed());
            self.held[start..start + near].copy_from_slice(&values[..near]);
        }
        if near == values.len() {
            return Ok(());
        }
        let offset = self.offset(start + near);
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&resources::get().temp_dir).map_err(spill_error)?),
        };
        file.write_all_at(bytemuck::cast_slice(&values[near..]), offset).map_err(spill_error)
    }

    pub fn push(&mut self, values: &[T]) -> Result<()> {
        self.put(self.rows, values)
    }

    /// These rows, which have been set. Those that follow each other are read at once.
    pub fn take(&self, rows: impl IntoIterator<Item = usize>) -> Result<Vec<T>> {
        let rows: Vec<usize> = rows.into_iter().collect();
        let mut values = Vec::with_capacity(rows.len() * self.width);
        for run in rows.chunk_by(|a, b| a + 1 == *b) {
            let count = run.len() * self.width;
            let (start, near) = self.locate(run[0], count);
            values.extend_from_slice(self.held.get(start..start + near).unwrap_or_default());
            if let Some(file) = self.file.as_ref().filter(|_| near < count) {
                let end = values.len();
                values.resize(end + count - near, T::zeroed());
                let far = bytemuck::cast_slice_mut(&mut values[end..]);
                file.read_exact_at(far, self.offset(start + near)).map_err(spill_error)?;
            }
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn rows_come_back_from_either_side(
            (held, width) in (0..40_usize, 1..4_usize),
            pieces in Just((0..10).collect::<Vec<usize>>()).prop_shuffle(),
            asked in prop::collection::vec((0..25_usize, 0..6_usize), 0..9),
        ) {
            let (mut shelf, values) = (Shelf::holding(held, width), |first: usize, rows: usize| first * width..(first + rows) * width);
            for piece in pieces {
                shelf.put(3 * piece, &values(3 * piece, 3).collect::<Vec<_>>()).unwrap();
            }
            let rows = || asked.iter().flat_map(|&(first, count)| first..first + count);
            prop_assert_eq!(shelf.take(rows()).unwrap(), rows().flat_map(|row| values(row, 1)).collect::<Vec<_>>());
            prop_assert_eq!(shelf.rows(), 30);
        }
    }
}
