use flowsieve_udfs::kernels::columns::{numbers, text};
use indexmap::IndexMap;
use serde_json::json;

use super::Common;
use super::check::Check;
use super::output::{count, print};
use crate::error::{Exit, Result};
use crate::lake::Lake;
use crate::pipeline::{StageRun, Status};
use crate::sql::{Scope, Session, quoted};

/// The metrics that a summary shows.
const HEADLINES: [&str; 5] = ["accuracy", "macro_f1", "weighted_f1", "detection_rate", "false_positive_rate"];

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    pipeline: Check,
}

impl Run {
    pub fn run(&self, common: &Common) -> Result<Exit> {
        let mut lake = common.lake()?;
        let mut checked = self.pipeline.load(&lake)?;
        let run = checked.run(&mut lake);
        let (name, description) = (&checked.definition.name, &checked.definition.description);
        let set_aside =
            run.stages.iter().filter_map(|stage| stage.ingest.as_ref()).any(|report| !report.set_aside.is_empty());
        let exit = run.error.as_ref().map_or(if set_aside { Exit::SetAside } else { Exit::Done }, |error| error.exit());
        let evaluated = run.stages.iter().rfind(|stage| stage.kind == "evaluate" && stage.status != Status::Failed);
        let metrics = evaluated.map(|stage| test_metrics(&lake, name, &stage.name)).transpose()?.unwrap_or_default();
        let seconds: f64 = run.stages.iter().map(|stage| stage.seconds).sum();
        let failed = run
            .stages
            .iter()
            .find(|stage| stage.status == Status::Failed)
            .map(|stage| format!("the stage `{}`: ", stage.name));
        let error = run.error.as_ref().map(|error| format!("{}{error}", failed.unwrap_or_default()));
        if common.json {
            print(json!({
                "status": if error.is_some() { "failed" } else { "ok" }, "exit_code": exit as u8, "error": error, "pipeline": name,
                "description": description, "run_id": run.run_id, "seconds": seconds, "stages": run.stages, "test_metrics": metrics,
            }))?;
        } else {
            print(description.as_ref().map_or_else(|| name.clone(), |description| format!("{name}: {description}")))?;
            let width = run.stages.iter().map(|stage| stage.name.len()).max().unwrap_or(0);
            run.stages.iter().try_for_each(|stage| print(summary(stage, width)))?;
            if let Some(rows) = metrics.get("support") {
                let shown: Vec<String> = HEADLINES
                    .iter()
                    .filter_map(|&name| Some(format!("{name} {:.2}%", 100.0 * metrics.get(name)?)))
                    .collect();
                print(format!("On {} test rows: {}", count(*rows as u64), shown.join(", ")))?;
            }
            print(format!("Run {} took {seconds:.1} s.", run.run_id))?;
        }
        error.into_iter().for_each(|error| eprintln!("error: {error}"));
        Ok(exit)
    }
}

fn summary(stage: &StageRun, width: usize) -> String {
    let rows = stage.rows.map(|rows| format!("{} rows", count(rows))).unwrap_or_default();
    let line = format!(
        "  {:width$}  {:6} {rows:>16} {:7.1} s  {}",
        stage.name,
        <&str>::from(stage.status),
        stage.seconds,
        stage.reasons.join("; ")
    );
    stage.notes.iter().fold(line.trim_end().to_owned(), |text, note| format!("{text}\n  {:width$}  note: {note}", ""))
}

fn test_metrics(lake: &Lake, schema: &str, table: &str) -> Result<IndexMap<String, f64>> {
    let query = format!("SELECT metric, value FROM {} WHERE split = 'test' AND class IS NULL", quoted(table));
    let mut metrics = IndexMap::new();
    for batch in Session::new(lake, Scope::Pipeline(schema))?.query(&query)? {
        let batch = batch?;
        metrics.extend(
            text(batch.column(0))?
                .iter()
                .zip(&numbers(batch.column(1))?)
                .filter_map(|(name, value)| Some((name?.to_owned(), value?))),
        );
    }
    Ok(metrics)
}
