use std::io::Write;
use std::path::PathBuf;

use serde_json::json;

use super::Common;
use super::output::{Format, print, print_rows, save};
use super::score::find_bundle;
use crate::error::{Error, Exit, Result};

#[derive(clap::Subcommand)]
pub enum Models {
    /// List every version of every model.
    List,
    /// Print a model's settings, classes, features, thresholds, global importance and curves of training and selection.
    Show {
        /// A model of the lake, such as detector or kdd99.detector@2, or an exported file.
        model: String,
    },
    /// Write a model as one file, which scores without a lake.
    Export {
        /// A model of the lake, such as detector or kdd99.detector@2.
        model: String,
        /// The file to write, such as detector.safetensors.
        file: PathBuf,
    },
}

impl Models {
    pub fn run(&self, common: &Common) -> Result<Exit> {
        match self {
            Self::List => {
                let models = common.lake()?.models()?;
                print_rows(
                    if common.json { Format::Json } else { Format::Table },
                    &models.schema(),
                    std::iter::once(Ok(models)),
                )?;
            }
            Self::Show { model } => {
                let card = find_bundle(model, common)?.card;
                let classes: serde_json::Map<_, _> =
                    card.classes.into_iter().map(|(class, rows)| (class, rows.into())).collect();
                let features: Vec<&String> = card.encoder.features.iter().map(|feature| &feature.name).collect();
                let importance: serde_json::Map<_, _> =
                    card.importance.into_iter().map(|(feature, mean)| (feature, mean.into())).collect();
                let decision = card.decision;
                let shown = json!({
                    "name": card.name, "version": card.version, "kind": card.kind, "settings": card.settings, "seed": card.seed,
                    "training_rows": classes, "features": features, "width": card.encoder.width, "threshold": decision.threshold,
                    "radius": decision.radius, "false_alarms": decision.false_alarms, "temperature": decision.calibration.temperature,
                    "benign_shift": decision.calibration.shift, "importance": importance, "curve": card.curve,
                    "selection": card.selection, "windows": card.derivation.windows,
                });
                print(format!("{shown:#}"))?;
            }
            Self::Export { model, file } => {
                let bytes = find_bundle(model, common)?.to_bytes()?;
                save(file, |out| out.write_all(&bytes).map_err(Error::io(file.display())))?;
                if common.json {
                    print(json!({"status": "ok", "output": file.to_string_lossy()}))?;
                }
            }
        }
        Ok(Exit::Done)
    }
}
