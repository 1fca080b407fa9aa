//! Encoded rows.

use std::ops::Range;

use datafusion::common::HashMap;
use rayon::prelude::*;
use tch::{Device, Tensor};

use crate::error::Result;

/// Row after row, `width` numbers each.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub values: Vec<f32>,
    pub width: usize,
}

/// Gathers rows, each once.
pub struct Distinct<'a> {
    pub rows: Matrix,
    places: HashMap<&'a [u8], u32>,
}

impl<'a> Distinct<'a> {
    pub fn with_capacity(rows: usize, width: usize) -> Self {
        Self { rows: Matrix { values: Vec::with_capacity(rows * width), width }, places: HashMap::with_capacity(rows) }
    }

    pub fn place(&mut self, row: &'a [f32]) -> u32 {
        let next = self.places.len() as u32;
        *self.places.entry(bytemuck::cast_slice(row)).or_insert_with(|| {
            self.rows.values.extend_from_slice(row);
            next
        })
    }
}

pub fn tensor(values: &[f32], width: usize, device: Device) -> Result<Tensor> {
    Ok(Tensor::f_from_slice(values)?.f_view([-1, width as i64])?.f_to_device(device)?)
}

impl Matrix {
    pub fn rows(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn iter(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.width)
    }

    /// The given rows, in that order.
    pub fn take(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let rows = rows.into_iter();
        let mut values = Vec::with_capacity(rows.size_hint().0 * self.width);
        rows.for_each(|row| values.extend_from_slice(self.row(row)));
        Self { values, width: self.width }
    }

    /// The rows of both, side by side.
    pub fn beside(&self, other: &Self) -> Self {
        let mut values = Vec::with_capacity(self.values.len() + other.values.len());
        self.iter()
            .zip(other.iter())
            .for_each(|(own, other)| [own, other].iter().for_each(|row| values.extend_from_slice(row)));
        Self { values, width: self.width + other.width }
    }

    pub fn columns(&self, columns: Range<usize>) -> Self {
        let mut values = Vec::with_capacity(self.rows() * columns.len());
        self.iter().for_each(|row| values.extend_from_slice(&row[columns.clone()]));
        Self { values, width: columns.len() }
    }

    /// Maps each row to `width` numbers, `block` rows at a time on all threads. Floods repeat one
    /// row many times, so equal rows are mapped once. A thread keeps its scratch between blocks.
    pub fn map_rows<S: Default>(
        &self,
        width: usize,
        block: usize,
        map: impl Fn(&mut S, &[f32], &mut [f32]) -> Result<()> + Sync,
    ) -> Result<Self> {
        let mut distinct = Distinct::with_capacity(self.rows(), self.width);
        let places: Vec<usize> = self.iter().map(|row| distinct.place(row) as usize).collect();
        let distinct = distinct.rows.values;
        let mut mapped = Self { values: vec![0.0; distinct.len() / self.width * width], width };
        let blocks = distinct.par_chunks(block * self.width).zip(mapped.values.par_chunks_mut(block * width));
        blocks.try_for_each_init(S::default, |scratch, (rows, output)| map(scratch, rows, output))?;
        Ok(mapped.take(places))
    }
}
