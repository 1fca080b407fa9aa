//! Encoded rows.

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
        let mut values = Vec::new();
        rows.into_iter().for_each(|row| values.extend_from_slice(self.row(row)));
        Self { values, width: self.width }
    }

    /// Maps each row to `width` numbers, `block` rows at a time on all threads. Floods repeat one
    /// row many times, so equal rows are mapped once. A thread keeps its scratch between blocks.
    pub fn map_rows<S: Default>(
        &self,
        width: usize,
        block: usize,
        map: impl Fn(&mut S, &[f32], &mut [f32]) -> Result<()> + Sync,
    ) -> Result<Self> {
        let mut seen: HashMap<&[u8], usize> = HashMap::with_capacity(self.rows());
        let mut distinct = Vec::with_capacity(self.values.len());
        let mut place = |row| {
            let next = seen.len();
            *seen.entry(bytemuck::cast_slice(row)).or_insert_with(|| {
                distinct.extend_from_slice(row);
                next
            })
        };
        let places: Vec<usize> = self.iter().map(&mut place).collect();
        let mut mapped = Self { values: vec![0.0; distinct.len() / self.width * width], width };
        let blocks = distinct.par_chunks(block * self.width).zip(mapped.values.par_chunks_mut(block * width));
        blocks.try_for_each_init(S::default, |scratch, (rows, output)| map(scratch, rows, output))?;
        Ok(mapped.take(places))
    }
}
