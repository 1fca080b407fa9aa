//! Which prototypes of unlabelled traffic may be those of attacks.

use crate::features::origins::{Origin, Origins};

/// Of the mean prototype's evidence. Chosen on simulated traffic with 1% attacks.
const LITTLE: f64 = 0.2;
/// Of a prototype's flows.
const NEARLY_ALL: f64 = 0.9;

#[derive(Debug)]
pub struct Dropped {
    pub flows: usize,
    /// Its flows, of which one host's in one hour count once, since attacks come in bursts.
    pub occasions: usize,
    /// The host that it rests on, if it rests on one.
    pub host: Option<String>,
}

/// The prototypes that rest on one host and then those on few occasions, the weakest first, up to the share `most` of the
/// flows. `owners` has each row's prototype.
pub fn doubtful(owners: Vec<usize>, prototypes: usize, origins: &Origins, most: f64) -> Vec<(usize, Dropped)> {
    let mut members = vec![Vec::new(); prototypes];
    for (row, &owner) in owners.iter().enumerate() {
        members[owner].push(origins.of_row.get(row).copied().unwrap_or_default());
    }
    let weigh = |mut own: Vec<Origin>| {
        own.sort_unstable();
        let host = own.chunk_by(|a, b| a.host == b.host).find(|one| one.len() as f64 >= NEARLY_ALL * own.len() as f64);
        Dropped {
            flows: own.len(),
            occasions: own.chunk_by(|a, b| a == b && a.hour.is_some()).count(),
            host: host.and_then(|one| Some(origins.hosts[one[0].host? as usize].clone())),
        }
    };
    let mut all: Vec<(usize, Dropped)> = members.into_iter().map(weigh).enumerate().collect();
    let mean = all.iter().map(|(_, own)| own.occasions).sum::<usize>() as f64 / prototypes as f64;
    all.retain(|(_, own)| own.host.is_some() || (own.occasions as f64) < LITTLE * mean);
    all.sort_by_key(|(_, own)| (own.host.is_none(), own.occasions));
    let mut room = (most * owners.len() as f64) as usize;
    all.retain(|(_, own)| room.checked_sub(own.flows).inspect(|&left| room = left).is_some());
    all
}
