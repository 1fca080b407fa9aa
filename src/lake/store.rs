//! The lake's bytes, in a folder or a bucket. Whatever is written here is durable on return.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use url::Url;

use crate::error::{Error, Result};
use crate::resources::wait;

#[derive(Clone, Debug)]
pub struct Store {
    pub objects: Arc<dyn ObjectStore>,
    root: Path,
    /// The root, if it is on a local disk. object_store never syncs there.
    folder: Option<PathBuf>,
}

/// The store that serves a URL, set up from the environment's `AWS_` variables, and the path in it.
pub fn connect(url: &Url) -> object_store::Result<(Arc<dyn ObjectStore>, Path)> {
    let settings =
        std::env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
    let aws = settings.filter(|(key, _)| key.starts_with("AWS_")).map(|(key, value)| (key.to_lowercase(), value));
    let plain = (url.scheme() == "http").then(|| ("allow_http".to_owned(), "true".to_owned()));
    object_store::parse_url_opts(url, aws.chain(plain)).map(|(store, path)| (store.into(), path))
}

/// A location as a URL, unless it is a local path.
pub fn remote(location: &str) -> Option<Url> {
    Url::parse(location).ok().filter(|url| location.contains("://") && url.scheme() != "file")
}

/// A local location, with or without `file://`, as a path.
pub fn local(location: &str) -> PathBuf {
    let url = Url::parse(location).ok().filter(|url| url.scheme() == "file");
    url.and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| location.into())
}

fn unusable(path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::Lake(format!("{}: {error}", path.display()))
}

impl Store {
    /// Creates nothing until something is written.
    pub fn open(location: &str) -> Result<Self> {
        if let Some(url) = remote(location) {
            let (objects, root) = connect(&url)?;
            return Ok(Self { objects, root, folder: None });
        }
        let given = local(location);
        let absolute = std::path::absolute(&given).map_err(unusable(&given))?;
        // An object's path has no `..`, so resolve as much of the folder as exists.
        let resolve =
            |base: &std::path::Path| Some(fs::canonicalize(base).ok()?.join(absolute.strip_prefix(base).ok()?));
        let folder: PathBuf = absolute.ancestors().find_map(resolve).unwrap_or_default().components().collect();
        if folder.is_file() {
            return Err(Error::Lake(format!("{location} is a file, not a folder")));
        }
        let root = Path::from_absolute_path(&folder).map_err(object_store::Error::from)?;
        Ok(Self { objects: Arc::new(LocalFileSystem::new()), root, folder: Some(folder) })
    }

    pub fn folder(&self) -> Option<&std::path::Path> {
        self.folder.as_deref()
    }

    pub fn locate(&self, path: &str) -> Path {
        self.root.parts().chain(Path::from(path).parts()).collect()
    }

    pub fn read(&self, path: &str) -> Result<Bytes> {
        Ok(wait(async { self.objects.get(&self.locate(path)).await?.bytes().await })?)
    }

    /// The names of the files in a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let files: Vec<_> = wait(self.objects.list(Some(&self.locate(folder))).try_collect())?;
        Ok(files.iter().filter_map(|file| file.location.filename().map(str::to_owned)).collect())
    }

    pub fn write(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        wait(self.objects.put(&self.locate(path), bytes.into()))?;
        self.sync(path)
    }

    /// Writes a file whole or not at all. Returns false if it exists already.
    pub fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool> {
        let created = if self.folder.is_some() {
            // The bytes must be on the disk before the name is.
            let draft = format!("{path}.{}.draft", uuid::Uuid::new_v4().simple());
            self.write(&draft, bytes)?;
            wait(async {
                let linked = self.objects.copy_if_not_exists(&self.locate(&draft), &self.locate(path)).await;
                self.objects.delete(&self.locate(&draft)).await.and(linked)
            })
        } else {
            wait(self.objects.put_opts(&self.locate(path), bytes.into(), PutMode::Create.into())).map(drop)
        };
        match created {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            other => other.map_err(Error::from).and_then(|()| self.sync(path)).map(|()| true),
        }
    }

    /// A file written piece by piece. Call `sync` after its shutdown.
    pub fn upload(&self, path: &str) -> BufWriter {
        BufWriter::new(self.objects.clone(), self.locate(path)).with_max_concurrency(2)
    }

    /// Syncs a local file, and the folders that name it.
    pub fn sync(&self, path: &str) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let file = folder.join(path);
        file.ancestors()
            .take_while(|part| part.starts_with(folder))
            .try_for_each(|part| File::open(part).and_then(|part| part.sync_all()).map_err(unusable(part)))
    }

    /// Deletes a file that no commit names. One left behind only takes space.
    pub fn discard(&self, path: &str) {
        let _ = wait(self.objects.delete(&self.locate(path)));
    }
}
