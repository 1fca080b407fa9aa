//! Captures to flows: by metering their packets, or by collecting the flow exports that they hold.
//!
//! One thread a file decodes packets (`feed`), a consumer for each stream of files turns them into
//! rows (`streams`), and the other threads encode those (`output`).

mod columns;
mod feed;
mod frames;
mod link;
mod meter;
mod netflow;
mod output;
pub mod packet;
pub(super) mod planning;
mod streams;
mod tails;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use flowsieve_udfs::kernels::network::{ICMP, ICMP6};
use indicatif::ProgressBar;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::columns::Origins;
pub use self::frames::is_capture;
use self::link::Left;
use self::meter::Meter;
use self::netflow::Collector;
use self::packet::Packet;
use super::file::{Job, Outcome};
use super::guard::decoding;
use super::input::Input;
use super::options::{Captured, Options};
use super::reader::Reject;
use super::shape::POSITIONS;
use super::task::{Kind, Task};
use crate::error::Result;
use crate::lake::manifest::{Counts, Table};
use crate::resources;

/// Times here are in microseconds.
pub const SECOND: i64 = 1_000_000;
/// The frames that show what a capture holds.
const OPENING_FRAMES: u32 = 1000;

#[derive(Clone, Copy, Debug)]
struct Limits {
    idle: i64,
    active: i64,
    open_flows: usize,
}

impl Limits {
    fn new(options: &Options) -> Self {
        let fitting = (resources::get().memory / 4 / meter::FLOW_BYTES).clamp(1000, 300_000);
        Self {
            idle: i64::from(options.idle_timeout.unwrap_or(120)) * SECOND,
            active: i64::from(options.active_timeout.unwrap_or(1800)) * SECOND,
            open_flows: options.open_flows.map_or(fitting, |flows| flows as usize),
        }
    }
}

/// What turns one stream's packets into rows. It is stored between runs, for the stream's next file.
trait Consumer: Default + Serialize + DeserializeOwned + Send {
    type Item: Send;
    type Row: Send;

    /// A row may be made of several files' packets. If not, any file of a series can continue any other.
    const SPANS_FILES: bool;

    /// What it needs of a packet.
    fn item(packet: Packet, payload: &[u8]) -> Result<Self::Item, Left>;

    /// Gives the rows that are now complete.
    fn feed(&mut self, items: Vec<Self::Item>, limits: &Limits, tally: &mut Tally) -> Vec<Self::Row>;

    fn end_file(&mut self, limits: &Limits, tally: &mut Tally);

    /// Gives the rows that are still open at the time `now`.
    fn drain(self, now: i64, limits: &Limits) -> Vec<Self::Row>;

    fn batch(rows: &[Self::Row], origins: &Origins) -> Result<RecordBatch>;
}

/// The account of a file's records.
#[derive(Default)]
struct Tally {
    counts: Counts,
    /// Those not yet written. They hold no record, since a packet's bytes are never stored.
    rejects: Vec<Reject>,
    warning: Option<String>,
}

impl Tally {
    fn reject(&mut self, row_id: u64, reason: impl Into<String>) {
        self.counts.rejected += 1;
        self.rejects.push(Reject { position: Some(row_id % POSITIONS), reason: reason.into(), record: None });
    }
}

/// Whether a file's first or last time is too far from the one beside it to say where the file belongs.
fn is_wild(time: i64, beside: i64) -> bool {
    (time - beside).abs() > 86_400 * SECOND
}

/// What a capture's first frames show.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    holds: Captured,
    /// `None` if it has no frame.
    first_time: Option<i64>,
}

impl Opening {
    pub fn of(input: &Input, options: &Options) -> Result<Self> {
        let (mut first_time, mut frames, mut exports, mut others) = (None, 0, 0, 0);
        let look = |frame: frames::Frame| {
            if frames == 0 || (frames == 1 && first_time.is_some_and(|first| is_wild(first, frame.time))) {
                first_time = Some(frame.time);
            }
            // A collector that is down answers each export with ICMP.
            match Packet::decode(&frame, 0).ok().filter(|(packet, _)| !matches!(packet.tuple.protocol, ICMP | ICMP6)) {
                Some((packet, payload)) if !matches!(Collector::item(packet, payload), Err(Left::Skipped(_))) => {
                    exports += 1
                }
                Some(_) => others += 1,
                None => {}
            }
            frames += 1;
            if frames < OPENING_FRAMES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        decoding(input, || {
            frames::read(input.open(&ProgressBar::hidden())?, look).map_err(|error| input.error(error))
        })?;
        let seen = if exports > others { Captured::Exports } else { Captured::Traffic };
        Ok(Self { holds: options.captures.unwrap_or(seen), first_time })
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        schema(self.holds)
    }
}

pub fn schema(holds: Captured) -> Result<SchemaRef> {
    let empty = match holds {
        Captured::Traffic => Meter::batch(&[], &Origins::new()),
        Captured::Exports => Collector::batch(&[], &Origins::new()),
    };
    Ok(empty?.schema())
}

/// Reads the captures among `tasks`, each under its number. The flows that they take up from earlier
/// runs leave `table`.
pub(super) fn read(job: &Job, tasks: &[(u64, &Task)], table: &mut Table) -> Result<Vec<Outcome>> {
    let holding = |holds: Captured| {
        let files = tasks.iter().filter_map(|&(number, task)| match task.kind {
            Kind::Capture(opening) => Some(feed::File::new(task, number, opening)).filter(|file| file.holds == holds),
            _ => None,
        });
        files.collect()
    };
    let mut outcomes = streams::read::<Meter>(job, holding(Captured::Traffic), table)?;
    outcomes.extend(streams::read::<Collector>(job, holding(Captured::Exports), table)?);
    Ok(outcomes)
}
