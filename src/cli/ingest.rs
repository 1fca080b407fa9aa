use datafusion::arrow::datatypes::Schema;
use serde_json::json;

use super::Common;
use super::output::{count, print};
use crate::error::{Error, Exit, Result};
use crate::ingest::{Options, Plan, Report, Request};
use crate::lake::Lake;
use crate::lake::manifest::{Column, PUBLIC, Table};
use crate::pipeline::unfit_name;

#[derive(clap::Args)]
pub struct Ingest {
    /// Files, folders, globs or URLs.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// The table to make, or to add to.
    #[arg(long, value_name = "TABLE", value_parser = table_name)]
    into: String,
    /// In folders, read only the files whose names match.
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    #[command(flatten)]
    options: Options,
}

/// In lower case, as SQL reads a name without quotes.
pub fn table_name(name: &str) -> Result<String, String> {
    let name = name.to_lowercase();
    unfit_name(&name).map_or(Ok(name), Err)
}

/// Adds what is new to an ingested table, and commits it if `accept` takes each file's columns.
pub fn add_to(
    lake: &mut Lake,
    name: &str,
    request: &Request,
    accept: impl Fn(&Schema) -> Result<()>,
) -> Result<(Table, Report)> {
    loop {
        let before = lake.manifest.table(PUBLIC, name).cloned();
        if before.as_ref().is_some_and(|table| table.ledger.sources.is_empty()) {
            return Err(Error::Usage(format!("`score` made the table `{name}`; name another")));
        }
        let earlier =
            before.as_ref().and_then(|table| serde_json::from_value::<Options>(table.ledger.options.clone()).ok());
        let options = request.options.clone().or(earlier.clone().unwrap_or_default());
        if earlier.is_some_and(|earlier| json!(earlier) != json!(options)) {
            tracing::warn!("the options differ from the last call's, so these files are read again with the new ones");
        }
        let (table, report) =
            Plan::new(lake, before.as_ref(), &Request { options: &options, ..*request })?.run(lake, PUBLIC, name)?;
        for source in &table.ledger.sources {
            if let (Some(columns), Some(stamp)) = (table.ledger.columns_of(source), source.stamps.first()) {
                accept(&Column::schema(columns)).map_err(|cause| Error::input(&stamp.location, cause))?;
            }
        }
        // If another ingest has changed the table meanwhile, what is new must be worked out again.
        if before.as_ref() == Some(&table) || lake.replace_table(PUBLIC, name, before.as_ref(), &table)? {
            return Ok((table, report));
        }
    }
}

/// Warns if a new table takes a bare name from the default pipeline.
pub fn warn_if_hiding(lake: &Lake, name: &str) {
    if let Some(pipeline) =
        lake.manifest.default_pipeline.as_ref().filter(|pipeline| lake.manifest.table(pipeline, name).is_some())
    {
        tracing::warn!("`{name}` now means this table; the pipeline's is `{pipeline}.{name}`");
    }
}

pub fn exit(report: &Report) -> Exit {
    if report.set_aside.is_empty() { Exit::Done } else { Exit::SetAside }
}

impl Ingest {
    pub fn run(&self, common: &Common) -> Result<Exit> {
        let request = Request { paths: &self.paths, only: &self.only, options: &self.options, mirror: false };
        let mut lake = common.lake()?;
        let (table, report) = add_to(&mut lake, &self.into, &request, |_| Ok(()))?;
        warn_if_hiding(&lake, &self.into);
        if common.json {
            let mut result =
                json!({"status": "ok", "exit_code": exit(&report) as u8, "table": self.into, "rows": table.rows()});
            json!(report).as_object().into_iter().flatten().for_each(|(key, value)| result[key] = value.clone());
            print(result)?;
            return Ok(exit(&report));
        }
        let Report { counts, .. } = &report;
        let skipped: Vec<String> =
            counts.skipped.iter().map(|(kind, records)| format!("{kind}: {}", count(*records))).collect();
        let kinds = if skipped.is_empty() { String::new() } else { format!(" ({})", skipped.join(", ")) };
        print(format!("{}: {} new rows, {} in all", self.into, count(report.new_rows), count(table.rows())))?;
        print(format!(
            "  files: {} read, {} unchanged, {} set aside, {} passed over",
            report.files_read,
            report.files_unchanged,
            report.set_aside.len(),
            report.passed_over.len()
        ))?;
        print(format!(
            "  records: {} kept, {} skipped{kinds}, {} rejected",
            count(counts.kept),
            count(counts.skipped.values().sum()),
            count(counts.rejected)
        ))?;
        Ok(exit(&report))
    }
}
