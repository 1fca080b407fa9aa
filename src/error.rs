//! What can go wrong, and the exit code of each kind.

use std::fmt;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))]
    Mistakes(Vec<Mistake>),
    #[error("{}", ours(.0).map_or_else(|| .0.find_root().strip_backtrace(), Self::to_string))]
    Sql(#[from] DataFusionError),
    /// A file that cannot be read as it is.
    #[error("{file}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Input { file: String, line: Option<u64>, cause: String },
    /// Rows that do not suit what was asked of them.
    #[error("{0}")]
    Data(String),
    #[error("the lake: {0}")]
    Lake(String),
    #[error("{0}")]
    Device(String),
    #[error("{path}: {source}")]
    Io { path: String, source: std::io::Error },
    #[error("libtorch: {}", .0.to_string().lines().next().unwrap_or_default())]
    Torch(#[from] tch::TchError),
    #[error("XGBoost: {0}")]
    Xgboost(String),
    #[error("CatBoost: {0}")]
    Catboost(String),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

/// The exit codes, as docs/commands.md lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failure = 1,
    Usage = 2,
    Mistake = 3,
    Input = 4,
    SetAside = 5,
    Lake = 6,
    Device = 7,
}

impl Error {
    pub fn input(file: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::Input { file: file.to_string(), line: None, cause: cause.to_string() }
    }

    /// For `map_err` on an operation on `path`.
    pub fn io(path: impl fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_string(), source }
    }

    pub fn exit(&self) -> Exit {
        match self {
            Self::Usage(_) => Exit::Usage,
            Self::Mistakes(_) => Exit::Mistake,
            Self::Sql(error) if let Some(own) = ours(error) => own.exit(),
            Self::Sql(error) => match error.find_root() {
                DataFusionError::Plan(_)
                | DataFusionError::SQL(..)
                | DataFusionError::SchemaError(..)
                | DataFusionError::NotImplemented(_) => Exit::Mistake,
                DataFusionError::ObjectStore(_) | DataFusionError::ParquetError(_) => Exit::Lake,
                _ => Exit::Failure,
            },
            Self::Input { .. } | Self::Data(_) => Exit::Input,
            Self::Lake(_) => Exit::Lake,
            Self::Device(_) => Exit::Device,
            Self::Io { .. }
            | Self::Torch(_)
            | Self::Xgboost(_)
            | Self::Catboost(_)
            | Self::Arrow(_)
            | Self::Parquet(_) => Exit::Failure,
        }
    }
}

/// An error of ours that one of our functions raised within a query.
fn ours(error: &DataFusionError) -> Option<&Error> {
    if let DataFusionError::External(cause) = error.find_root() { cause.downcast_ref() } else { None }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        if let Error::Sql(error) = error { error } else { Self::External(Box::new(error)) }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Lake(error.to_string())
    }
}

/// A mistake in a pipeline or a query, at its place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Mistake {
    pub file: String,
    /// From 1.
    pub line: usize,
    pub message: String,
    pub suggestion: Option<String>,
    /// The line itself.
    pub text: String,
}

impl Mistake {
    pub fn new(file: &str, source: &str, line: usize, message: String, suggestion: Option<String>) -> Self {
        let text = source.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim().chars().take(200).collect();
        Self { file: file.to_owned(), line, message, suggestion, text }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}\n  {:>4} | {}", self.file, self.line, self.message, self.line, self.text)?;
        self.suggestion.iter().try_for_each(|suggestion| write!(f, "\n       = {suggestion}"))
    }
}
