use chrono::NaiveDate;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ingest::Paths;
use super::{Flaw, Job, Output, Place, Read, Stage, in_sql, settings};
use crate::error::{Error, Result};
use crate::ingest::layout::Choice;
use crate::ingest::{DateOrder, Options, parse_zone, read_whole};
use crate::label::rules::{self, Rule};
use crate::label::{self, Labeller, flows};
use crate::lake::manifest::{Recipe, Source, Unread, digest};
use crate::sql::Session;

/// Labels flows from an incident list and from Suricata's alerts.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Label {
    /// The flows.
    on: String,
    /// Files with the columns `start`, `end`, `ip` and `label`, and optionally `port`, `protocol` and `peer`; or such a table.
    incidents: Option<Paths>,
    /// Suricata's EVE files, or a table that was ingested with the layout `suricata-alerts`.
    alerts: Option<Paths>,
    /// Leave out the alerts that are less severe than this. 1 is the most severe.
    severity: Option<u32>,
    /// What a flow without a label or a match becomes, on the days that the list covers.
    #[serde(default)]
    unmatched: Unmatched,
    /// The first and last day that the list covers, as 2024-03-25. By default, only the days of its incidents.
    #[schemars(with = "Option<[String; 2]>")]
    covers: Option<[NaiveDate; 2]>,
    /// The zone of the list's days, and of its times that name none. UTC by default.
    timezone: Option<String>,
    /// How to read 01/02/2024, where the list does not settle it.
    dates: Option<DateOrder>,
    #[serde(skip)]
    from_files: Vec<Rule>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unmatched {
    #[default]
    Unlabelled,
    Benign,
}

const ALERT_COLUMNS: [&str; 5] = ["alert_severity", "label", "ts", "src_ip", "dst_ip"];
const INCIDENTS: &str = "incidents";

impl Label {
    fn sources(&self) -> impl Iterator<Item = (&'static str, &Paths)> {
        [(INCIDENTS, &self.incidents), ("alerts", &self.alerts)]
            .into_iter()
            .filter_map(|(key, paths)| Some((key, paths.as_ref()?)))
    }

    fn tables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.sources().filter_map(|(key, paths)| Some((key, paths.table()?)))
    }

    fn rules(&self, key: &str, name: &str, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Vec<Rule>> {
        let read = |rows: Result<RecordBatch>| match key {
            INCIDENTS => rules::incidents(&rows?, name),
            _ => rules::alerts(&rows?, name, self.severity),
        };
        Ok(batches.map(read).collect::<Result<Vec<_>>>()?.concat())
    }

    fn read_files(&self, key: &str, paths: &Paths) -> Result<Vec<Rule>> {
        let layout = Some(Choice::Named(if key == INCIDENTS { INCIDENTS } else { "suricata-alerts" }.to_owned()));
        let options = Options { layout, timezone: self.timezone.clone(), dates: self.dates, ..Options::default() };
        self.rules(key, key, read_whole(paths.all(), &options, key != INCIDENTS)?.into_iter().map(Ok))
    }
}

impl Stage for Label {
    fn reads(&self, _: &Session) -> Result<Vec<Read>, Vec<Flaw>> {
        Ok([("on", self.on.as_str())]
            .into_iter()
            .chain(self.tables())
            .map(|(key, name)| Read::table(key, name))
            .collect())
    }

    fn check(&mut self, place: &Place) -> Result<Option<SchemaRef>, Vec<Flaw>> {
        let flaw = |key, cause: String| vec![Flaw::at(key, cause, None)];
        let on = place.columns("on", &self.on, &flows::NEEDS)?;
        self.timezone.as_deref().map(parse_zone).transpose().map_err(|cause| flaw("timezone", cause))?;
        if self.sources().next().is_none() {
            return Err(flaw("on", "give `incidents`, `alerts` or both".to_owned()));
        }
        if self.covers.is_some_and(|[first, last]| first > last) {
            return Err(flaw("covers", "the first day is after the last".to_owned()));
        }
        let mut from_files = Vec::new();
        for (key, paths) in self.sources() {
            match paths.table() {
                Some(table) => drop(place.columns(
                    key,
                    table,
                    if key == INCIDENTS { &["start", "end", "ip", "label"] } else { &ALERT_COLUMNS },
                )?),
                None => from_files.extend(self.read_files(key, paths).map_err(|error| flaw(key, error.to_string()))?),
            }
        }
        self.from_files = from_files;
        Ok(Some(label::schema(&on)))
    }

    fn recipe(&self) -> Recipe {
        let rules: Vec<String> = self.from_files.iter().map(|rule| digest(&format!("{rule:?}"))).collect();
        settings(self).into_iter().chain([("its list of incidents or alerts".to_owned(), digest(&rules))]).collect()
    }

    fn run(&mut self, job: &mut Job) -> Result<Output> {
        let mut rules = std::mem::take(&mut self.from_files);
        for (key, table) in self.tables() {
            let is_damaged = |source: &&Source| matches!(source.unread, Some(Unread::SetAside(_)));
            if let Some(source) = job.table(table)?.ledger.sources.iter().find(is_damaged).filter(|_| key == INCIDENTS)
            {
                let file = source.stamps.first().map_or(table, |stamp| &stamp.location);
                return Err(Error::input(file, "its incidents could not be read; see the table `rejects`"));
            }
            rules.extend(self.rules(
                key,
                &format!("the table `{table}`"),
                job.session.scan(&job.lake.store, job.table(table)?)?,
            )?);
        }
        let mut labeller = Labeller::new(rules);
        if self.unmatched == Unmatched::Benign {
            let zone = parse_zone(self.timezone.as_deref().unwrap_or("UTC")).map_err(Error::Usage)?;
            labeller.cover(self.covers.map(|[first, last]| first..=last), zone);
        }
        let input = job.table(&self.on)?.schema();
        let read: Vec<&str> =
            flows::NEEDS.into_iter().chain(flows::OPTIONAL).filter(|name| input.index_of(name).is_ok()).collect();
        labeller.review(|| job.session.query(&format!("SELECT {} FROM {}", read.join(", "), in_sql(&self.on))))?;
        let schema = label::schema(&input);
        let table = job.remake(job.pieces(&self.on, |_, _| false)?, &schema, |_, rows, writer| {
            let label = |run: Vec<RecordBatch>| run.iter().map(|rows| labeller.apply(rows, &schema)).collect();
            writer.write(job.session.scan(&job.lake.store, rows)?, label)
        })?;
        Ok(Output::Table(table, None))
    }
}
