use serde_json::json;

use super::Common;
use super::output::print;
use crate::error::{Exit, Result};
use crate::lake::Lake;
use crate::pipeline::{self, Checked};

/// A pipeline and the changes to it.
#[derive(clap::Args)]
pub struct Check {
    #[arg(help = format!("A YAML file, or one of {}", pipeline::built_in_names().collect::<Vec<_>>().join(", ")))]
    pipeline: String,
    /// Give a param its value. STAGE.KEY=VALUE changes a stage's setting.
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
    /// Only this stage, and those that it needs.
    #[arg(long, value_name = "STAGE")]
    until: Option<String>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}

impl Check {
    pub fn load(&self, lake: &Lake) -> Result<Checked> {
        pipeline::load(&self.pipeline, &self.set, self.until.as_deref(), lake)
    }

    pub fn run(&self, common: &Common) -> Result<Exit> {
        let lake = common.lake()?;
        let checked = self.load(&lake)?;
        let (definition, forecast) = (&checked.definition, checked.forecast(&lake.manifest));
        let stages = forecast.iter().map(|(step, reasons)| (&definition.steps[*step].name, reasons));
        if common.json {
            let stages: Vec<_> = stages
                .map(|(name, reasons)| json!({"name": name, "would_run": !reasons.is_empty(), "reasons": reasons}))
                .collect();
            print(json!({"status": "ok", "pipeline": definition.name, "mistakes": [], "stages": stages}))?;
            return Ok(Exit::Done);
        }
        print(format!("{}: no mistakes", definition.name))?;
        let width = definition.steps.iter().map(|step| step.name.len()).max().unwrap_or(0);
        for (name, reasons) in stages {
            print(if reasons.is_empty() {
                format!("  {name:width$}  is cached")
            } else {
                format!("  {name:width$}  would run: {}", reasons.join("; "))
            })?;
        }
        Ok(Exit::Done)
    }
}
