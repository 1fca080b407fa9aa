//! The text of a pipeline and of its SQL files, from the disk or from the binary.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flowsieve_udfs::scalar::label::snake_case;
use flowsieve_udfs::suggest;
use include_dir::{Dir, include_dir};

use crate::error::{Error, Mistake, Result};

static PIPELINES: Dir = include_dir!("$CARGO_MANIFEST_DIR/pipelines");
static QUERIES: Dir = include_dir!("$CARGO_MANIFEST_DIR/sql");

const LARGEST_FILE: u64 = 1 << 20;
pub const BUILT_IN: &str = "built in";

#[derive(Clone, Debug)]
pub struct Source {
    /// As errors name it.
    pub file: String,
    pub text: String,
    /// `None` if it is built in.
    path: Option<PathBuf>,
}

pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    PIPELINES.files().filter_map(|file| file.path().to_str()?.strip_suffix(".yaml"))
}

impl Source {
    /// A file, or else the built-in pipeline of that name.
    pub fn pipeline(name: &str) -> Result<Self> {
        if Path::new(name).is_file() {
            return Self::read(name.as_ref()).map_err(|cause| Error::Usage(format!("{name}: {cause}")));
        }
        Self::built_in(&PIPELINES, &format!("{}.yaml", name.replace('_', "-"))).ok_or_else(|| {
            Error::Usage(format!(
                "`{name}` is neither a file nor a built-in pipeline; {}",
                suggest::hint(name, built_in_names())
            ))
        })
    }

    /// A SQL file beside the pipeline or in `sql/` there, or else a built-in one.
    pub fn query(&self, name: &str) -> Result<Self, String> {
        let beside = self
            .folder()
            .into_iter()
            .flat_map(|folder| [folder.join(name), folder.join("sql").join(name)])
            .find(|path| path.is_file());
        match beside {
            Some(path) => Self::read(&path).map_err(|cause| format!("{name}: {cause}")),
            None => {
                Self::built_in(&QUERIES, name).ok_or_else(|| format!("there is no file `{name}` beside the pipeline"))
            }
        }
    }

    fn built_in(folder: &Dir, name: &str) -> Option<Self> {
        Some(Self { file: name.to_owned(), text: folder.get_file(name)?.contents_utf8()?.to_owned(), path: None })
    }

    fn read(path: &Path) -> Result<Self, String> {
        let (file, mut text) = (File::open(path).map_err(|error| error.to_string())?, String::new());
        DecodeReaderBytesBuilder::new()
            .build(file.take(LARGEST_FILE + 1))
            .read_to_string(&mut text)
            .map_err(|error| error.to_string())?;
        if text.len() as u64 > LARGEST_FILE {
            return Err(format!("it is larger than the limit of {} MiB", LARGEST_FILE >> 20));
        }
        Ok(Self { file: path.display().to_string(), text, path: Some(path.to_owned()) })
    }

    pub fn folder(&self) -> Option<&Path> {
        self.path.as_ref()?.parent()
    }

    /// The SQL schema of a pipeline that does not name one.
    pub fn default_name(&self) -> String {
        snake_case(&Path::new(&self.file).file_stem().unwrap_or_default().to_string_lossy())
    }

    /// What the lake records as the owner of that schema.
    pub fn owner(&self) -> String {
        self.path
            .as_ref()
            .and_then(|path| path.canonicalize().ok())
            .map_or_else(|| BUILT_IN.to_owned(), |path| path.display().to_string())
    }

    pub fn mistake(&self, line: usize, message: impl ToString, suggestion: Option<String>) -> Mistake {
        Mistake::new(&self.file, &self.text, line, message.to_string(), suggestion)
    }
}
