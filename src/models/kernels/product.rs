//! Products of f32 matrices, by the gemm crate.

use rayon::prelude::*;

/// A matrix within a slice.
#[derive(Clone, Copy)]
pub struct View<'a> {
    values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
    row_step: usize,
    column_step: usize,
}

impl<'a> View<'a> {
    pub fn of(values: &'a [f32], columns: usize) -> Self {
        Self::windows(values, values.len() / columns, columns, columns)
    }

    /// Rows that begin `step` apart. Where they overlap, a product with them is a convolution.
    pub fn windows(values: &'a [f32], rows: usize, columns: usize, step: usize) -> Self {
        Self { values, rows, columns, row_step: step, column_step: 1 }
    }

    pub fn transposed(self) -> Self {
        Self {
            values: self.values,
            rows: self.columns,
            columns: self.rows,
            row_step: self.column_step,
            column_step: self.row_step,
        }
    }

    /// Row after row.
    pub fn to_vec(self) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.rows * self.columns);
        for row in (0..self.rows).map(|row| &self.values[row * self.row_step..]) {
            values.extend((0..self.columns).map(|column| row[column * self.column_step]));
        }
        values
    }

    fn is_within_its_slice(&self) -> bool {
        self.rows > 0
            && self.columns > 0
            && (self.rows - 1) * self.row_step + (self.columns - 1) * self.column_step < self.values.len()
    }
}

/// Sets `output` to `a` times `b`, or adds that to it.
pub fn multiply(output: &mut [f32], a: View, b: View, add: bool) {
    assert!(
        a.columns == b.rows && output.len() == a.rows * b.columns && a.is_within_its_slice() && b.is_within_its_slice()
    );
    // SAFETY: the assertion bounds every element that gemm touches.
    unsafe {
        gemm::gemm(
            a.rows,
            b.columns,
            a.columns,
            output.as_mut_ptr(),
            1,
            b.columns as isize,
            add,
            a.values.as_ptr(),
            a.column_step as isize,
            a.row_step as isize,
            b.values.as_ptr(),
            b.column_step as isize,
            b.row_step as isize,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}

/// Sets `output` to `a` times `b`, on all threads.
pub fn multiply_in_parallel(output: &mut [f32], a: View, b: View) {
    // Cut alike on any number of threads, so that the sums round alike.
    const ROWS: usize = 128;
    output.par_chunks_mut(ROWS * b.columns).enumerate().for_each(|(part, output)| {
        multiply(
            output,
            View { values: &a.values[part * ROWS * a.row_step..], rows: output.len() / b.columns, ..a },
            b,
            false,
        );
    });
}
