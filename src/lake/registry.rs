//! The lake's models: immutable versions, and a champion for each name.

use flowsieve_udfs::suggest;
use xxhash_rust::xxh3::xxh3_128;

use super::Lake;
use super::manifest::{Manifest, Version, hex};
use crate::error::{Error, Result};

/// One version of a model.
#[derive(Clone, Debug)]
pub struct Found {
    pub schema: String,
    pub name: String,
    pub version: Version,
}

impl Manifest {
    /// Finds `name`, `schema.name` or `name@version`. A bare name is looked for in `home`.
    pub fn find_model(&self, reference: &str, home: Option<&str>) -> Result<Found> {
        let (path, number) = reference.split_once('@').map_or((reference, None), |(path, number)| (path, Some(number)));
        let (schema, name) = path.split_once('.').unwrap_or((home.unwrap_or_default(), path));
        let schema = schema.replace('-', "_");
        let Some(model) = self.model(&schema, name) else {
            let known = self.schemas.iter().flat_map(|(schema, namespace)| {
                namespace.models.keys().map(move |name| {
                    if Some(schema.as_str()) == home { name.clone() } else { format!("{schema}.{name}") }
                })
            });
            return Err(Error::Usage(format!("there is no model `{path}`; {}", suggest::hint(path, known))));
        };
        let version =
            number.map_or(Some(model.champion), |number| number.parse().ok()).and_then(|number| model.version(number));
        let version = version.ok_or_else(|| {
            Error::Usage(format!("there is no `{reference}`; `flowsieve models list` shows the versions"))
        })?;
        Ok(Found { schema, name: name.to_owned(), version: version.clone() })
    }

    /// Numbers a version and makes it the champion.
    pub fn add_version(&mut self, schema: &str, name: &str, version: &Version) {
        let model = self.namespace(schema).models.entry(name.to_owned()).or_default();
        model.champion = model.next_number();
        model.versions.push(Version { number: model.champion, ..version.clone() });
    }
}

impl Lake {
    /// Stores a bundle for a commit to name. Returns its path and fingerprint.
    pub fn write_bundle(&self, schema: &str, name: &str, bundle: Vec<u8>) -> Result<(String, String)> {
        let path = format!("models/{schema}/{name}/{}.safetensors", uuid::Uuid::new_v4().simple());
        let fingerprint = hex(xxh3_128(&bundle));
        self.store.write(&path, bundle)?;
        Ok((path, fingerprint))
    }
}
