//! A query's errors, each with its line and what was probably meant.

use datafusion::common::{SchemaError, TableReference};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use flowsieve_udfs::suggest;

use super::Session;
use crate::error::Error;
use crate::resources::wait;

#[derive(Clone, Debug)]
pub struct Finding {
    /// In the query, from 1.
    pub line: usize,
    pub message: String,
    pub suggestion: Option<String>,
}

/// Plans a statement, with the checks of types that DataFusion leaves until it runs.
pub fn plan(session: &Session, statement: Statement, sql: &str) -> Result<LogicalPlan, Vec<Finding>> {
    let plan = session.plan(statement).map_err(|error| findings(&error, sql, &session.table_names()))?;
    if !matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) | LogicalPlan::Copy(_)) {
        wait(session.context.state().create_physical_plan(&plan)).map_err(|error| findings(&error.into(), sql, &[]))?;
    }
    Ok(plan)
}

pub fn findings(error: &Error, sql: &str, tables: &[String]) -> Vec<Finding> {
    match error {
        Error::Sql(error) => error.iter().map(|error| finding(error, sql, tables)).collect(),
        other => vec![Finding { line: 1, message: other.to_string(), suggestion: None }],
    }
}

pub fn unknown_table(name: &TableReference, sql: &str, tables: &[String]) -> Finding {
    if name.table().contains(['.', '/']) {
        let suggestion = Some(
            "`flowsieve sql` reads .parquet, .csv and .json files; a pipeline reads files in `ingest` stages"
                .to_owned(),
        );
        return Finding { line: 1, message: format!("no file `{}` can be read", name.table()), suggestion };
    }
    let suggestion = Some(suggest::hint(&name.to_string(), tables));
    Finding {
        line: line_of(name.table(), sql).unwrap_or(1),
        message: format!("there is no table `{name}`"),
        suggestion,
    }
}

fn finding(error: &DataFusionError, sql: &str, tables: &[String]) -> Finding {
    let line = error
        .diagnostic()
        .and_then(|diagnostic| diagnostic.span)
        .map(|span| span.start.line as usize)
        .filter(|&line| line > 0);
    let root = error.find_root();
    if let DataFusionError::SchemaError(cause, _) = root
        && let SchemaError::FieldNotFound { field, valid_fields } = cause.as_ref()
    {
        let suggestion = Some(suggest::hint(&field.name, valid_fields.iter().map(|column| &column.name)));
        let line = line.or_else(|| line_of(&field.name, sql)).unwrap_or(1);
        return Finding { line, message: format!("there is no column `{}`", field.flat_name()), suggestion };
    }
    let text = match root {
        DataFusionError::SQL(cause, _) => cause.to_string().replace("sql parser error: ", ""),
        other => other.message().into_owned(),
    };
    // DataFusion calls a function's wrong arguments a bug of its own.
    let text = text
        .replace("Internal error: ", "")
        .lines()
        .map(|line| line.split("This issue was likely caused").next().unwrap_or_default())
        .collect::<Vec<_>>()
        .join("\n");
    if let Some(name) = text.strip_prefix("table '").and_then(|rest| rest.strip_suffix("' not found")) {
        let name = name.strip_prefix("flowsieve.").unwrap_or(name);
        let name = name.strip_prefix("public.").unwrap_or(name);
        return unknown_table(
            &if sql.contains(&format!("'{name}'")) { TableReference::bare(name) } else { name.into() },
            sql,
            tables,
        );
    }
    if let Some(name) = text.strip_prefix("table function '").and_then(|rest| rest.strip_suffix("' not found")) {
        let suggestion =
            Some(suggest::hint(name, flowsieve_udfs::table::FUNCTIONS.iter().map(|function| function.doc.name)));
        return Finding {
            line: line_of(name, sql).unwrap_or(1),
            message: format!("there is no function `{name}`"),
            suggestion,
        };
    }
    // The parser gives its place in its message, and none if the query ends too soon.
    let (text, line) = match (root, text.rsplit_once(" at Line: ")) {
        (DataFusionError::SQL(..), Some((text, place))) => {
            (text, place.split(',').next().and_then(|line| line.parse().ok()))
        }
        (DataFusionError::SQL(..), None) => (text.as_str(), Some(sql.trim_end().lines().count().max(1))),
        _ => (text.as_str(), line),
    };
    let (message, more) = text.split_once('\n').map_or((text, None), |(first, more)| (first, Some(more)));
    let suggestion =
        more.map(|more| more.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|more| !more.is_empty());
    let name_it =
        || "name the labels' column in the ingest's `label`; for the pipeline `table`, --set label=COLUMN".to_owned();
    let suggestion = suggestion.or_else(|| message.contains("no column `label`").then(name_it));
    Finding { line: line.unwrap_or(1), message: message.to_owned(), suggestion }
}

/// The first line that has `name` as a word.
fn line_of(name: &str, sql: &str) -> Option<usize> {
    let has_word = |line: &str| {
        let code = line.split("--").next().unwrap_or_default();
        code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word.eq_ignore_ascii_case(name))
    };
    sql.lines().position(has_word).map(|index| index + 1)
}
