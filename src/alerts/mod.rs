//! The `alerts` table: flagged flows grouped by host, class and time.

mod episodes;
mod flagged;
mod identity;
mod reasons;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::DataType::{Float64, Int64, List, Utf8};
use datafusion::arrow::datatypes::{Field, SchemaRef};
use flowsieve_udfs::kernels::columns::text;
use serde::Serialize;

use self::episodes::{Flow, distinct, episodes};
use self::flagged::{Flagged, Texts};
use self::identity::Identities;
use crate::error::Result;
use crate::lake::Lake;
use crate::lake::manifest::Table;
use crate::lake::system::{self, timestamp};
use crate::scoring::detectors::{Detectors, Share};
use crate::scoring::feed::Feed;
use crate::scoring::history::Pasts;
use crate::sql::Session;

/// The columns of a scored table without which there are no alerts.
pub const NEEDS: [&str; 3] = ["predicted", "attack_score", "model_version"];
/// More than anyone reads, and few enough to explain in minutes with any model.
const MOST_EXPLAINED: usize = 20_000;
const EXPLAINED_AT_ONCE: usize = 1024;

pub fn schema() -> SchemaRef {
    system::schema(&[
        ("alert_id", Utf8),
        ("first_ts", timestamp()),
        ("last_ts", timestamp()),
        ("sensor", Utf8),
        ("host", Utf8),
        ("host_role", Utf8),
        ("class", Utf8),
        ("flows", Int64),
        ("peers", Int64),
        ("ports", Int64),
        ("top_peer", Utf8),
        ("priority", Float64),
        ("reasons", Utf8),
        ("status", Utf8),
        ("files", List(Arc::new(Field::new_list_field(Utf8, true)))),
        ("example_row_id", Int64),
    ])
}

#[derive(Serialize)]
struct Alert<'a> {
    alert_id: String,
    first_ts: Option<i64>,
    last_ts: Option<i64>,
    sensor: Option<&'a str>,
    host: Option<&'a str>,
    host_role: Option<&'static str>,
    class: Option<&'a str>,
    flows: usize,
    peers: usize,
    ports: usize,
    top_peer: Option<&'a str>,
    priority: f64,
    reasons: Option<String>,
    status: &'static str,
    files: Vec<&'a str>,
    example_row_id: Option<i64>,
    /// The position of the flow that is explained.
    #[serde(skip)]
    example: u64,
}

pub struct Grouping<'a> {
    pub lake: &'a Lake,
    pub session: &'a Session,
    /// The schema of a model that goes by its bare name.
    pub home: &'a str,
    pub scored: &'a Table,
    /// The alerts of the run before.
    pub before: Option<&'a Table>,
    /// The pause that ends an alert, in microseconds.
    pub gap: i64,
}

impl Grouping<'_> {
    /// The alerts, the most urgent first.
    pub fn alerts(&self) -> Result<RecordBatch> {
        let (mut flagged, mut identities) = (Flagged::default(), Identities::default());
        let narrow = self.scored.with_columns(|name| flagged::COLUMNS.contains(&name));
        self.session.scan(&self.lake.store, &narrow)?.try_for_each(|batch| flagged.add(&batch?))?;
        if let Some(before) =
            self.before.filter(|before| before.columns.iter().any(|column| column.name == "host_role"))
        {
            self.session.scan(&self.lake.store, before)?.try_for_each(|batch| identities.add(&batch?))?;
        }
        let episodes = episodes(&mut flagged.flows, self.gap);
        let mut alerts: Vec<Alert> =
            episodes.into_iter().map(|flows| Alert::of(flows, &flagged.texts, &mut identities)).collect();
        alerts.sort_by(|a, b| b.priority.total_cmp(&a.priority).then_with(|| a.alert_id.cmp(&b.alert_id)));
        if alerts.len() > MOST_EXPLAINED {
            tracing::warn!("of {} alerts, only the {MOST_EXPLAINED} of highest priority get reasons", alerts.len());
        }
        let explained = alerts.len().min(MOST_EXPLAINED);
        self.explain(&mut alerts[..explained])?;
        system::batch(&schema(), &alerts)
    }

    fn explain(&self, alerts: &mut [Alert]) -> Result<()> {
        let examples: BTreeMap<u64, usize> =
            alerts.iter().enumerate().map(|(index, alert)| (alert.example, index)).collect();
        let (indices, task): (Vec<usize>, _) = (examples.values().copied().collect(), self.session.context.task_ctx());
        let detectors = Detectors::new(self.lake, Some(self.home));
        for Share { detector, rows, places } in detectors.divide(&self.rows_at(&examples)?)? {
            let mut pasts = None;
            if detector.deriver.windows.is_some() {
                let own = || Box::new(std::iter::once(Ok(rows.clone()))) as _;
                pasts =
                    Pasts::gather(&detector, &Feed::among(own, &[self.scored], &detector.deriver, self.lake, &task)?)?;
            }
            for (first, places) in (0..).step_by(EXPLAINED_AT_ONCE).zip(places.chunks(EXPLAINED_AT_ONCE)) {
                let rows = rows.slice(first, places.len());
                let past = pasts.as_ref().map(|pasts| pasts.of(first..first + places.len())).transpose()?;
                let ids = rows.column_by_name("row_id").map(|ids| text(ids)).transpose()?;
                let mut ids = ids.iter().flatten();
                for (&place, reasons) in places.iter().zip(reasons::reasons(&detector, &rows, past)?) {
                    let alert = &mut alerts[indices[place as usize]];
                    (alert.reasons, alert.example_row_id) =
                        (Some(reasons), ids.next().flatten().and_then(|id| id.parse().ok()));
                }
            }
        }
        Ok(())
    }

    /// The scored rows at these positions. Reads only the files that hold one.
    fn rows_at(&self, positions: &BTreeMap<u64, usize>) -> Result<RecordBatch> {
        let (mut picked, mut end) = (Vec::new(), 0);
        for file in &self.scored.files {
            let mut first = end;
            end += file.rows;
            let table = Table { columns: self.scored.columns.clone(), files: vec![file.clone()], ..Table::default() };
            let mut batches = self.session.scan(&self.lake.store, &table)?;
            while positions.range(first..end).next().is_some()
                && let Some(batch) = batches.next()
            {
                let batch = batch?;
                let here = positions.range(first..first + batch.num_rows() as u64);
                let here: UInt32Array = here.map(|(position, _)| (*position - first) as u32).collect();
                picked.push(take_record_batch(&batch, &here)?);
                first += batch.num_rows() as u64;
            }
        }
        Ok(concat_batches(&picked.first().map_or_else(|| self.scored.schema(), RecordBatch::schema), &picked)?)
    }
}

impl<'a> Alert<'a> {
    /// `flows` are in the order of their starts.
    fn of(flows: &[Flow], texts: &'a Texts, identities: &mut Identities) -> Self {
        let first = &flows[0];
        let times = [first.times[0], flows.iter().map(|flow| flow.times[1]).max().unwrap_or_default()];
        let [sensor, host, class] = [first.sensor, first.host(), first.class].map(|number| texts.get(number));
        let host_role = host.map(|_| ["source", "destination"][usize::from(first.side)]);
        let mut peers: Vec<u32> = flows.iter().map(Flow::peer).filter(|&peer| peer != 0).collect();
        peers.sort_unstable();
        let peers = || peers.chunk_by(PartialEq::eq);
        // Of the surest flows, the middle one has seen enough of the attack to show it.
        let surest = flows.iter().map(|flow| flow.attack_score).fold(0.0, f32::max);
        let sure: Vec<&Flow> = flows.iter().filter(|flow| flow.attack_score >= 0.999 * surest).collect();
        let mean = flows.iter().map(|flow| f64::from(flow.attack_score)).sum::<f64>() / flows.len() as f64;
        let files = distinct(flows.iter().map(|flow| flow.file));
        Self {
            alert_id: identities.id(&[sensor, host, host_role, class].map(|text| text.map(str::to_owned)), times),
            first_ts: first.is_timed.then_some(times[0]),
            last_ts: first.is_timed.then_some(times[1]),
            sensor,
            host,
            host_role,
            class,
            flows: flows.len(),
            peers: peers().count(),
            ports: distinct(flows.iter().filter_map(|flow| flow.port)).len(),
            top_peer: peers().map(|same| (same.len(), texts.get(same[0]))).max().and_then(|(_, peer)| peer),
            priority: (1e4 * mean * (1.0 - 0.5 / (1.0 + (flows.len() as f64).log10()))).round() / 100.0,
            reasons: None,
            status: "open",
            files: distinct(files.into_iter().filter_map(|file| texts.get(file))),
            example_row_id: None,
            example: sure.get(sure.len() / 2).map_or(first.position, |flow| flow.position),
        }
    }
}
