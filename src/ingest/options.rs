//! The user's say in how files are read.

use chrono_tz::Tz;
use flowsieve_udfs::suggest;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layout::Choice;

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
    /// A built-in layout's name, or a declaration of your own; on the command line, its .yaml file.
    #[arg(long, value_name = "NAME|FILE", value_parser = Choice::from_argument)]
    pub layout: Option<Choice>,
    /// The sensor's name, or a regular expression whose first group finds it in each file's path.
    #[arg(long, value_name = "NAME|REGEX")]
    pub sensor: Option<String>,
    /// Seconds without a packet after which a capture's flow ends. 120 by default.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    #[schemars(range(min = 1, max = 4_294_967_295_u32))]
    pub idle_timeout: Option<u32>,
    /// Seconds after which a capture's flow goes on in a new row. 1800 by default.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    #[schemars(range(min = 1, max = 4_294_967_295_u32))]
    pub active_timeout: Option<u32>,
    /// The most flows of a capture that are open at once. From 1000; 300,000 by default, or fewer with little --memory.
    #[arg(long, value_name = "FLOWS", value_parser = clap::value_parser!(u32).range(1000..))]
    #[schemars(range(min = 1000, max = 4_294_967_295_u32))]
    pub open_flows: Option<u32>,
    /// Whether captures hold traffic or NetFlow and IPFIX exports. By default, what most of a file's first packets are.
    #[arg(long)]
    pub captures: Option<Captured>,
    /// A file may lack the `label` column.
    #[arg(skip)]
    #[serde(skip)]
    pub label_is_optional: bool,
    /// The files include captures or flows of a known layout, so a table of anything but flows is a stray.
    #[arg(skip)]
    #[serde(skip)]
    pub among_traffic: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Captured {
    Traffic,
    Exports,
}

pub fn parse_zone(name: &str) -> Result<Tz, String> {
    let known = || chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name());
    name.parse().map_err(|_| format!("there is no time zone `{name}`; {}", suggest::hint(name, known())))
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
            layout: self.layout.or(earlier.layout),
            sensor: self.sensor.or(earlier.sensor),
            idle_timeout: self.idle_timeout.or(earlier.idle_timeout),
            active_timeout: self.active_timeout.or(earlier.active_timeout),
            open_flows: self.open_flows.or(earlier.open_flows),
            captures: self.captures.or(earlier.captures),
            ..self
        }
    }

    /// On failure, the option at fault and the cause.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        self.timezone.as_deref().map(parse_zone).transpose().map_err(|cause| ("timezone", cause))?;
        self.layout.as_ref().map(Choice::resolve).transpose().map_err(|cause| ("layout", cause))?;
        self.sensor_pattern().map(drop).map_err(|cause| ("sensor", cause))
    }

    /// `None` where `sensor` is a plain name.
    pub fn sensor_pattern(&self) -> Result<Option<Regex>, String> {
        let pattern = self.sensor.as_deref().filter(|sensor| sensor.contains('('));
        pattern.map(Regex::new).transpose().map_err(|error| error.to_string())
    }
}
