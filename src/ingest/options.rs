//! The user's say in how files are read.

use chrono_tz::Tz;
use flowsieve_udfs::suggest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to read what a file does not say itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct Options {
    /// The column that holds the label, if it is not `label` or the layout's own.
    #[arg(long, value_name = "COLUMN")]
    pub label: Option<String>,
    /// The label of harmless traffic, if it is not benign, normal, 0 or false.
    #[arg(long, value_name = "VALUE")]
    pub benign: Option<String>,
    /// The zone of times that name none, such as Europe/Paris. UTC by default.
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
    /// How to read 01/02/2024, where the file does not settle it.
    #[arg(long)]
    pub dates: Option<DateOrder>,
    /// How to read 1,234, where the file does not settle it.
    #[arg(long)]
    pub decimal: Option<DecimalMark>,
    /// A file may lack the `label` column.
    #[arg(skip)]
    #[serde(skip)]
    pub label_is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum DecimalMark {
    Point,
    Comma,
}

impl Options {
    /// These options, with `earlier` ones for those that are not set.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            label: self.label.or(earlier.label),
            benign: self.benign.or(earlier.benign),
            timezone: self.timezone.or(earlier.timezone),
            dates: self.dates.or(earlier.dates),
            decimal: self.decimal.or(earlier.decimal),
            ..self
        }
    }

    pub fn zone(&self) -> Result<Option<Tz>, String> {
        let known = || chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name());
        let parse = |name: &String| {
            name.parse().map_err(|_| format!("there is no time zone `{name}`; {}", suggest::hint(name, known())))
        };
        self.timezone.as_ref().map(parse).transpose()
    }
}
