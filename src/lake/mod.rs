//! Parquet tables and model bundles, with atomic commits.

pub mod constant;
pub mod manifest;
pub mod provider;
pub mod registry;
pub mod row_groups;
pub mod store;
pub mod system;
pub mod writer;

use serde::Deserialize;

use self::manifest::{FORMAT_VERSION, Manifest, Table};
use self::store::Store;
use crate::error::{Error, Result};

/// A lake as of one commit.
#[derive(Clone, Debug)]
pub struct Lake {
    pub store: Store,
    pub manifest: Manifest,
    /// 0 before the first commit.
    commit: u64,
}

fn manifest_path(commit: u64) -> String {
    format!("manifests/{commit:012}.json")
}

impl Lake {
    /// Opens the latest commit. A lake that does not exist yet is empty.
    pub fn open(location: &str) -> Result<Self> {
        Self::latest(Store::open(location)?)
    }

    fn latest(store: Store) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }

        let names = store.list("manifests")?;
        let Some(commit) = names.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).max() else {
            return Ok(Self {
                store,
                manifest: Manifest { format_version: FORMAT_VERSION, ..Manifest::default() },
                commit: 0,
            });
        };
        let path = manifest_path(commit);
        let bytes = store.read(&path)?;
        let damaged = |error| Error::Lake(format!("{path} is damaged: {error}"));
        let Versioned { format_version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if format_version > FORMAT_VERSION {
            return Err(Error::Lake(format!(
                "it has format version {format_version}, and this flowsieve reads up to {FORMAT_VERSION}; upgrade flowsieve"
            )));
        }
        Ok(Self { manifest: serde_json::from_slice(&bytes).map_err(damaged)?, store, commit })
    }

    /// Applies `change` as the next commit. If another writer gets there first, `change` is applied
    /// to that writer's commit instead, so it must check whatever it assumes.
    pub fn commit<T>(&mut self, mut change: impl FnMut(&mut Manifest) -> Result<T>) -> Result<T> {
        loop {
            let mut manifest = self.manifest.clone();
            let result = change(&mut manifest)?;
            let bytes = serde_json::to_vec(&manifest).map_err(|error| Error::Lake(error.to_string()))?;
            if self.store.create(&manifest_path(self.commit + 1), bytes)? {
                (self.manifest, self.commit) = (manifest, self.commit + 1);
                return Ok(result);
            }
            let latest = Self::latest(self.store.clone())?;
            if latest.commit <= self.commit {
                return Err(Error::Lake(format!("{} exists, but is not listed", manifest_path(self.commit + 1))));
            }
            *self = latest;
        }
    }

    /// Commits `table`, unless another writer has changed the one that it replaces.
    pub fn replace_table(&mut self, schema: &str, name: &str, before: Option<&Table>, table: &Table) -> Result<bool> {
        self.commit(|manifest| {
            let is_as_before = manifest.table(schema, name) == before;
            if is_as_before {
                manifest.namespace(schema).tables.insert(name.to_owned(), table.clone());
            }
            Ok(is_as_before)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_writers_lose_no_commit() {
        let folder = tempfile::tempdir().unwrap();
        let location = folder.path().to_str().unwrap();
        let count = |manifest: &mut Manifest| {
            manifest.last_source += 1;
            Ok(manifest.last_source)
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                let mut lake = Lake::open(location).unwrap();
                scope.spawn(move || (0..10).for_each(|_| assert!(lake.commit(count).unwrap() > 0)));
            }
        });
        let lake = Lake::open(location).unwrap();
        assert_eq!((lake.commit, lake.manifest.last_source), (40, 40));
    }
}
