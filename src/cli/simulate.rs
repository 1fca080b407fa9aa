use std::path::{Path, PathBuf};

use serde_json::json;

use super::Common;
use super::output::{Format, count, print, print_rows, save_rows};
use crate::error::{Error, Exit, Result};
use crate::simulate::{Simulation, captures, incidents, table};

#[derive(clap::Args)]
pub struct Simulate {
    /// Write a .csv, .json or .parquet file, in place of CSV on standard output.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the traffic as rotated captures and incidents.csv, into a new or empty folder.
    #[arg(long, value_name = "FOLDER", conflicts_with = "output")]
    captures: Option<PathBuf>,
    #[command(flatten)]
    simulation: Simulation,
}

impl Simulate {
    pub fn run(&self, common: &Common) -> Result<Exit> {
        if let Some(folder) = &self.captures {
            return self.write_captures(folder, common).map(|()| Exit::Done);
        }
        let (schema, flows) = (table::batch(&[])?.schema(), self.simulation.flows);
        let batches = self.simulation.stretches().map(|(_, flows)| table::batch(&flows));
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

    fn write_captures(&self, folder: &Path, common: &Common) -> Result<()> {
        let name = folder.display().to_string();
        if std::fs::create_dir_all(folder).and_then(|()| folder.read_dir()).map_err(Error::io(&name))?.next().is_some()
        {
            return Err(Error::Usage(format!("--captures {name}: the folder is not empty")));
        }
        let ((files, packets), list) =
            (captures::write(&self.simulation, folder)?, incidents::batch(&self.simulation.episodes())?);
        let (flows, attacks) = (self.simulation.flows, list.num_rows());
        save_rows(&folder.join(incidents::FILE), &list.schema(), std::iter::once(Ok(list)))?;
        if common.json {
            print(
                json!({"status": "ok", "output": name, "files": files, "packets": packets, "flows": flows, "incidents": attacks, "simulated": true}),
            )
        } else {
            print(format!(
                "{name}: {} simulated flows, as {} packets in {files} captures, and {attacks} incidents",
                count(flows),
                count(packets)
            ))
        }
    }
}
