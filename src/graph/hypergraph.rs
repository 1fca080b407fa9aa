//! The hypergraph of stored training flows, in which each forms a hyperedge with its k nearest (Feng et al., 2019).
//!
//! A flow is inserted as one more vertex with one hyperedge, and changes nothing that is stored.

use std::sync::Mutex;

use datafusion::common::HashMap;
use tch::Device;
use xxhash_rust::xxh3::xxh3_128;

use super::search::{Near, Search};
use super::sparse::{Entry, Sparse};
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::parallel::lock;

pub struct Hypergraph {
    pub vertices: Matrix,
    /// Dv^-½ H W De^-1 Hᵀ Dv^-½.
    pub propagation: Sparse,
    k: usize,
    search: Search,
    /// σ, the mean distance of a stored vertex from its neighbours.
    scale: f32,
    degrees: Vec<f32>,
    /// The neighbours of rows that training will insert again in the next epoch, by their hash.
    remembered: Mutex<HashMap<u128, Near>>,
    most_remembered: usize,
}

/// The rows of the propagation matrix for some new vertices.
pub struct Insertion {
    /// Each one's entry for itself.
    pub own: Sparse,
    /// Its entries for the stored vertices.
    pub links: Sparse,
}

impl Hypergraph {
    /// The vertices are distinct.
    pub fn new(vertices: Matrix, k: usize, device: Device) -> Result<Self> {
        let search = Search::new(&vertices, device)?;
        let edges = search.nearest(&vertices, k)?;
        let distances = || edges.iter().flatten().map(|(squared, _)| f64::from(squared.sqrt()));
        let scale = ((distances().sum::<f64>() / distances().count() as f64) as f32).max(1e-6);
        let members = |edge: usize| edges[edge].iter().map(|&(_, vertex)| vertex).chain([edge as u32]);
        let weights: Vec<f32> = edges.iter().map(|near| weight(near, scale)).collect();
        let mut incident = vec![Vec::new(); edges.len()];
        (0..edges.len()).for_each(|edge| members(edge).for_each(|vertex| incident[vertex as usize].push(edge)));
        let degrees: Vec<f32> = incident.iter().map(|own| own.iter().map(|&edge| weights[edge]).sum()).collect();
        let row = |(own, degree): (&Vec<usize>, &f32)| {
            let shares = own.iter().flat_map(|&edge| {
                let share = weights[edge] / (edges[edge].len() + 1) as f32;
                members(edge).map(move |other| (other, share))
            });
            let mut shares: Vec<Entry> = shares.collect();
            shares.sort_by_key(|&(other, _)| other);
            let entry = |same: &[Entry]| {
                let other = same[0].0;
                (other, same.iter().map(|(_, share)| share).sum::<f32>() / (degree * degrees[other as usize]).sqrt())
            };
            shares.chunk_by(|a, b| a.0 == b.0).map(entry).collect::<Vec<_>>()
        };
        let propagation = incident.iter().zip(&degrees).map(row).collect();
        Ok(Self { vertices, propagation, k, search, scale, degrees, remembered: Mutex::default(), most_remembered: 0 })
    }

    /// Searches for each row only once, while this many bytes last.
    pub fn remembering(self, bytes: usize) -> Self {
        Self { most_remembered: bytes / (8 * self.k + 96), ..self }
    }

    /// A vertex that equals a row is not its neighbour, so a stored flow meets the others as a new one would.
    pub fn insert(&self, rows: &Matrix) -> Result<Insertion> {
        let edges = self.neighbors(rows)?;
        let links = edges.iter().map(|near| {
            // The new vertex's degree is the weight of its hyperedge.
            let (weight, size) = (weight(near, self.scale), (near.len() + 1) as f32);
            near.iter().map(move |&(_, vertex)| (vertex, (weight / self.degrees[vertex as usize]).sqrt() / size))
        });
        let own = edges.iter().zip(0..).map(|(near, row)| [(row, 1.0 / (near.len() + 1) as f32)]);
        Ok(Insertion { own: own.collect(), links: links.collect() })
    }

    fn neighbors(&self, rows: &Matrix) -> Result<Vec<Near>> {
        if self.most_remembered == 0 {
            return self.search.nearest(rows, self.k);
        }
        let keys: Vec<u128> = rows.iter().map(|row| xxh3_128(bytemuck::cast_slice(row))).collect();
        let known = lock(&self.remembered);
        let mut edges: Vec<Option<Near>> = keys.iter().map(|key| known.get(key).cloned()).collect();
        let has_room = known.len() < self.most_remembered;
        drop(known);
        let new: Vec<usize> = (0..edges.len()).filter(|&row| edges[row].is_none()).collect();
        let found = self.search.nearest(&rows.take(new.iter().copied()), self.k)?;
        if has_room {
            lock(&self.remembered).extend(new.iter().map(|&row| keys[row]).zip(found.iter().cloned()));
        }
        new.into_iter().zip(found).for_each(|(row, near)| edges[row] = Some(near));
        Ok(edges.into_iter().flatten().collect())
    }
}

/// The mean of exp(−d²/σ²) over a hyperedge. Its centre counts, so that no degree is zero.
fn weight(near: &Near, scale: f32) -> f32 {
    (1.0 + near.iter().map(|(squared, _)| (-squared / (scale * scale)).exp()).sum::<f32>()) / (near.len() + 1) as f32
}
