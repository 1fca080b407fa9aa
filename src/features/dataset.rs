//! Encoded, labelled rows for training: in memory if they fit, and otherwise in shards on disk.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use super::derive::Deriver;
use super::encoder::Encoder;
use super::matrix::Matrix;
use super::origins::Origins;
use super::selection::Selection;
use crate::error::{Error, Result};
use crate::{parallel, resources};

pub struct Dataset {
    pub width: usize,
    /// The class of every row.
    pub labels: Vec<u32>,
    /// How many equal rows each stands for.
    pub copies: Vec<u32>,
    /// Known only where training needs them.
    pub origins: Origins,
    shard_rows: usize,
    storage: Storage,
}

enum Storage {
    Held(Matrix),
    /// Each row as its place in the shard, then its values.
    Spilled(Vec<File>),
}

fn spill_error(error: io::Error) -> Error {
    Error::io(resources::get().temp_dir.display())(error)
}

impl Dataset {
    /// The rows of this width that may be in memory at once.
    pub fn rows_that_fit(width: usize) -> usize {
        (resources::get().memory / 8 / (4 * width.max(1))).max(1024)
    }

    pub fn held(rows: Matrix, labels: Vec<u32>) -> Self {
        Self {
            width: rows.width,
            shard_rows: labels.len().max(1),
            copies: vec![1; labels.len()],
            labels,
            origins: Origins::default(),
            storage: Storage::Held(rows),
        }
    }

    /// Some rows of the first shard, by their places.
    pub fn part(&self, keep: impl Fn(usize) -> bool) -> Result<Self> {
        let (rows, labels) = self.shard(0)?;
        let kept = || (0..labels.len()).filter(|&row| keep(row));
        Ok(Self {
            copies: kept().map(|row| self.copies[row]).collect(),
            origins: self.origins.take(kept()),
            ..Self::held(rows.take(kept()), kept().map(|row| labels[row]).collect())
        })
    }

    pub fn encode(rows: &Selection, deriver: &Deriver, encoder: &Encoder) -> Result<Self> {
        let (width, count) = (encoder.width, rows.labels.len());
        let each_row = |put: &mut (dyn FnMut(usize, &[f32]) -> io::Result<()> + Send)| {
            let encode = |(batch, ranks)| Ok((encoder.encode(&deriver.apply(&batch)?)?, ranks));
            parallel::ordered(
                resources::get().threads,
                rows.batches(),
                encode,
                |(matrix, ranks): (Matrix, Vec<u32>)| {
                    matrix.iter().zip(ranks).try_for_each(|(row, rank)| put(rank as usize, row)).map_err(spill_error)
                },
            )
        };
        let shard_rows = Self::rows_that_fit(width);
        if count <= shard_rows {
            let mut values = vec![0.0; count * width];
            each_row(&mut |rank, row| {
                values[rank * width..][..width].copy_from_slice(row);
                Ok(())
            })?;
            return Ok(Self {
                copies: rows.copies.clone(),
                ..Self::held(Matrix { values, width }, rows.labels.clone())
            });
        }
        let create = |_| tempfile::tempfile_in(&resources::get().temp_dir).map(BufWriter::new);
        let mut files =
            (0..count.div_ceil(shard_rows)).map(create).collect::<io::Result<Vec<_>>>().map_err(spill_error)?;
        each_row(&mut |rank, row| {
            let file = &mut files[rank / shard_rows];
            file.write_all(&(rank % shard_rows).to_ne_bytes()).and_then(|()| file.write_all(bytemuck::cast_slice(row)))
        })?;
        let files = files
            .into_iter()
            .map(|file| file.into_inner().map_err(|error| spill_error(error.into_error())))
            .collect::<Result<_>>()?;
        Ok(Self {
            width,
            labels: rows.labels.clone(),
            copies: rows.copies.clone(),
            origins: Origins::default(),
            shard_rows,
            storage: Storage::Spilled(files),
        })
    }

    pub fn shards(&self) -> usize {
        self.labels.len().div_ceil(self.shard_rows)
    }

    /// One shard's rows and their classes. Every shard is a random sample of the rows.
    pub fn shard(&self, index: usize) -> Result<(Cow<'_, Matrix>, &[u32])> {
        let labels = self.labels.chunks(self.shard_rows).nth(index).unwrap_or_default();
        let load = |mut file: &File| {
            file.rewind()?;
            let (mut file, mut place) = (BufReader::with_capacity(1 << 20, file), [0; size_of::<usize>()]);
            let mut values = vec![0.0_f32; labels.len() * self.width];
            for _ in labels {
                file.read_exact(&mut place)?;
                file.read_exact(bytemuck::cast_slice_mut(
                    &mut values[usize::from_ne_bytes(place) * self.width..][..self.width],
                ))?;
            }
            Ok(Matrix { values, width: self.width })
        };
        match &self.storage {
            Storage::Held(rows) => Ok((Cow::Borrowed(rows), labels)),
            Storage::Spilled(files) => Ok((Cow::Owned(load(&files[index]).map_err(spill_error)?), labels)),
        }
    }
}
