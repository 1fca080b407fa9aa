//! Sparse matrices, by rows.

use datafusion::common::HashMap;

/// A column and its weight.
pub type Entry = (u32, f32);

#[derive(Clone, Debug, Default)]
pub struct Sparse {
    /// Where each row's entries end.
    ends: Vec<usize>,
    entries: Vec<Entry>,
    is_picking: bool,
}

impl Sparse {
    /// Its product with a matrix is those rows of it.
    pub fn picking(rows: impl IntoIterator<Item = u32>) -> Self {
        let entries: Vec<Entry> = rows.into_iter().map(|row| (row, 1.0)).collect();
        Self { ends: (1..=entries.len()).collect(), entries, is_picking: true }
    }

    /// Those rows, if it was made by [`Self::picking`].
    pub fn picked(&self) -> Option<impl Iterator<Item = usize>> {
        self.is_picking.then(|| self.entries.iter().map(|&(row, _)| row as usize))
    }

    pub fn rows(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[Entry] {
        &self.entries[row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Entry]> {
        (0..self.rows()).map(|row| self.row(row))
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        rows.iter().map(|&row| self.row(row as usize).iter().copied()).collect()
    }

    /// Numbers the columns that `matrices` use from 0, and returns their old numbers.
    pub fn compact(matrices: [&mut Self; 2]) -> Vec<u32> {
        let (mut used, mut numbers) = (Vec::new(), HashMap::new());
        for (column, _) in matrices.into_iter().flat_map(|matrix| &mut matrix.entries) {
            *column = *numbers.entry(*column).or_insert_with(|| {
                used.push(*column);
                used.len() as u32 - 1
            });
        }
        used
    }
}

impl<Row: IntoIterator<Item = Entry>> FromIterator<Row> for Sparse {
    fn from_iter<Rows: IntoIterator<Item = Row>>(rows: Rows) -> Self {
        let mut matrix = Self::default();
        for row in rows {
            matrix.entries.extend(row);
            matrix.ends.push(matrix.entries.len());
        }
        matrix
    }
}
