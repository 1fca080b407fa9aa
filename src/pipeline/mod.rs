//! Pipelines: their definition, checking, order, cache and runner.

mod cache;
mod check;
mod definition;
mod params;
mod runner;
pub mod schema;
mod source;
mod yaml;

pub use self::check::Checked;
pub use self::definition::unfit_name;
pub use self::runner::{Run, StageRun, Status, new_run_id};
pub use self::source::built_in_names;
use crate::error::Result;
use crate::lake::Lake;

/// Loads a file or a built-in pipeline, and fails with all its mistakes if it has any.
pub fn load(pipeline: &str, set: &[(String, String)], until: Option<&str>, lake: &Lake) -> Result<Checked> {
    check::check(definition::Definition::load(source::Source::pipeline(pipeline)?, set)?, lake, until)
}
