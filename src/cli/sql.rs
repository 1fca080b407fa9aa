use std::io::{self, IsTerminal};
use std::path::Path;

use datafusion::logical_expr::LogicalPlan;

use super::Common;
use super::output::{Format, print_rows, save_rows};
use crate::error::{Error, Exit, Mistake, Result};
use crate::sql::diagnose::{self, Finding};
use crate::sql::{self, Scope, Session};

#[derive(clap::Args)]
pub struct Sql {
    /// One or more statements. Without it, they are read from standard input.
    #[arg(allow_hyphen_values = true)]
    query: Option<String>,
    /// How to print rows.
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Sql {
    pub fn run(&self, common: &Common) -> Result<Exit> {
        let session = Session::new(&common.lake()?, Scope::User)?;
        let format = if common.json { Format::Json } else { self.format };
        match &self.query {
            Some(query) => execute(&session, query, format)?,
            None if io::stdin().is_terminal() => prompt(&session, format)?,
            None => execute(&session, &io::read_to_string(io::stdin()).map_err(Error::io("standard input"))?, format)?,
        }
        Ok(Exit::Done)
    }
}

fn execute(session: &Session, text: &str, format: Format) -> Result<()> {
    let locate = |findings: Vec<Finding>| {
        Error::Mistakes(
            findings
                .into_iter()
                .map(|finding| Mistake::new("query", text, finding.line, finding.message, finding.suggestion))
                .collect(),
        )
    };
    for statement in sql::parse(text).map_err(|error| locate(diagnose::findings(&error, text, &[])))? {
        let plan = diagnose::plan(session, statement, text).map_err(locate)?;
        if let Some((path, query)) = plain_copy(&plan) {
            let mut count = 0;
            let rows = session
                .run(query.clone())?
                .inspect(|batch| count += batch.as_ref().map_or(0, |batch| batch.num_rows()));
            let schema = sql::stored_schema(query);
            save_rows(path, &schema, rows.map(|batch| sql::conform(&batch?, &schema)))?;
            execute(session, &format!("SELECT {count} AS count"), format)?;
            continue;
        }
        if let LogicalPlan::Ddl(_) = plan {
            tracing::warn!("what this statement creates lasts until this command ends; a pipeline stores tables");
        }
        let (schema, mut rows) = (plan.schema().inner().clone(), session.run(plan)?);
        if schema.fields().is_empty() {
            rows.try_for_each(|batch| batch.map(drop))?;
        } else {
            print_rows(format, &schema, rows)?;
        }
    }
    Ok(())
}

/// The file and query of a plain `COPY`. Our writer is faster than DataFusion's, and a failure
/// leaves the old file in place.
fn plain_copy(plan: &LogicalPlan) -> Option<(&Path, &LogicalPlan)> {
    let LogicalPlan::Copy(copy) = plan else { return None };
    let (path, kind) = (Path::new(&copy.output_url), copy.file_type.get_ext());
    let is_plain = copy.options.is_empty() && copy.partition_by.is_empty() && !copy.output_url.contains("://");
    (is_plain && kind != "arrow" && path.extension().is_some_and(|extension| *extension == *kind))
        .then_some((path, &copy.input))
}

/// Runs each statement as its semicolon is typed.
fn prompt(session: &Session, format: Format) -> Result<()> {
    eprintln!("End a statement with `;`. SHOW TABLES lists the tables, and Ctrl-D leaves.");
    let mut text = String::new();
    loop {
        eprint!("{}", if text.is_empty() { "sql> " } else { "...> " });
        if io::stdin().read_line(&mut text).map_err(Error::io("standard input"))? == 0 {
            return execute(session, &text, format);
        }
        if text.trim_end().ends_with(';') || text.trim().is_empty() {
            execute(session, &std::mem::take(&mut text), format).unwrap_or_else(|error| eprintln!("error: {error}"));
        }
    }
}
