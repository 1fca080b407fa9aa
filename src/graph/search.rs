//! The exact nearest stored vertices of flows, on the CPU or in libtorch.

use std::sync::Mutex;

use flowsieve_udfs::kernels::knn::Index;
use rayon::prelude::*;
use tch::{Device, Kind, Tensor};

use crate::error::Result;
use crate::features::matrix::{Matrix, tensor};
use crate::parallel::lock;

/// The distances that libtorch holds at once: 256 MB.
const MOST_DISTANCES: usize = 1 << 25;

/// Squared distances and vertices, nearest first.
pub type Near = Vec<(f32, u32)>;

pub enum Search {
    Cpu(Index),
    Libtorch(Mutex<Tensor>),
}

impl Search {
    /// The vertices are distinct.
    pub fn new(vertices: &Matrix, device: Device) -> Result<Self> {
        Ok(match device {
            Device::Cpu => Self::Cpu(Index::new(&vertices.values, vertices.width)),
            _ => Self::Libtorch(Mutex::new(tensor(&vertices.values, vertices.width, device)?)),
        })
    }

    /// For each row, the `k` nearest vertices that differ from it.
    pub fn nearest(&self, rows: &Matrix, k: usize) -> Result<Vec<Near>> {
        match self {
            Self::Cpu(index) => {
                Ok(rows.values.par_chunks(rows.width).with_min_len(512).map(|row| index.nearest(row, k)).collect())
            }
            Self::Libtorch(vertices) => {
                let (vertices, mut found) = (lock(vertices), Vec::new());
                for block in rows.values.chunks((MOST_DISTANCES / vertices.size()[0] as usize).max(1) * rows.width) {
                    found.extend(by_products(&tensor(block, rows.width, vertices.device())?, &vertices, k)?);
                }
                Ok(found)
            }
        }
    }
}

/// |v|² − 2 x·v ranks the vertices. It cancels on near copies, so it is taken in doubles, and the winners are measured again.
fn by_products(rows: &Tensor, vertices: &Tensor, k: usize) -> Result<Vec<Near>> {
    let squares = |x: &Tensor| x.f_square()?.f_sum_dim_intlist(-1, false, None);
    let doubles = vertices.f_to_kind(Kind::Double)?;
    let ranks = squares(&doubles)?.f_addmm(&rows.f_to_kind(Kind::Double)?.f_mul_scalar(-2)?, &doubles.f_tr()?)?;
    // One more, since the nearest may be the row itself.
    let count = (k as i64 + 1).min(vertices.size()[0]);
    let (_, winners) = ranks.f_topk(count, 1, false, true)?;
    let squared = squares(&vertices.f_index(&[Some(&winners)])?.f_sub(&rows.f_unsqueeze(1)?)?)?;
    let (squared, winners) =
        (Vec::<f32>::try_from(squared.f_flatten(0, -1)?)?, Vec::<i64>::try_from(winners.f_flatten(0, -1)?)?);
    let pairs: Near = squared.into_iter().zip(winners).map(|(squared, vertex)| (squared, vertex as u32)).collect();
    Ok(pairs
        .chunks(count as usize)
        .map(|near| near.iter().copied().filter(|near| near.0 > 0.0).take(k).collect())
        .collect())
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn libtorch_finds_what_the_index_does() {
        let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
        let rows = Matrix { values: (0..400 * 7).map(|_| random.random()).collect(), width: 7 };
        for stored in [3, 300] {
            let vertices = rows.take(0..stored);
            let libtorch = Search::Libtorch(Mutex::new(tensor(&vertices.values, 7, Device::Cpu).unwrap()));
            let [ours, theirs] = [Search::new(&vertices, Device::Cpu).unwrap(), libtorch]
                .map(|search| search.nearest(&rows, 5).unwrap());
            assert_eq!((ours[0].len(), ours[399].len()), (5.min(stored - 1), 5.min(stored)));
            for (ours, theirs) in ours.iter().zip(&theirs) {
                assert_eq!(ours.len(), theirs.len());
                assert!(ours.iter().zip(theirs).all(|(a, b)| a.1 == b.1 && (a.0 - b.0).abs() < 1e-5));
            }
        }
    }
}
