use std::path::PathBuf;

use serde_json::json;

use super::Common;
use super::output::{Format, count, print, print_rows, save_rows};
use crate::error::{Exit, Result};
use crate::simulate::{self, Simulation};

#[derive(clap::Args)]
pub struct Simulate {
    /// Write a .csv, .json or .parquet file, in place of CSV on standard output.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    simulation: Simulation,
}

impl Simulate {
    pub fn run(&self, common: &Common) -> Result<Exit> {
        let (schema, batches, flows) = (simulate::schema()?, self.simulation.batches(), self.simulation.flows);
        match &self.output {
            Some(path) => {
                save_rows(path, &schema, batches)?;
                let path = path.display().to_string();
                if common.json {
                    print(json!({"status": "ok", "output": path, "rows": flows, "simulated": true}))
                } else {
                    print(format!("{path}: {} simulated flows", count(flows)))
                }
            }
            None => print_rows(if common.json { Format::Json } else { Format::Csv }, &schema, batches),
        }?;
        Ok(Exit::Done)
    }
}
