//! What a model needs of earlier flows: their host context, and its windows over them.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use flowsieve_udfs::context::{Contexts, NEEDS, Part, Stream};

use super::feed::{Fed, Feed};
use crate::error::{Error, Result};
use crate::features::derive::Deriver;
use crate::features::matrix::Matrix;
use crate::features::shelf::Shelf;
use crate::features::timeline::{Seat, Timeline};
use crate::features::windows::Past;
use crate::models::detector::Detector;
use crate::{parallel, progress};

/// The seats that one task scores.
const BLOCK: usize = 2048;

/// It serves the rows that asked, in the order in which they did.
#[derive(Default)]
pub struct History {
    contexts: Option<Contexts>,
    /// Those of a model that reads windows, which it has to find in the order of the stream.
    outputs: Option<Shelf<f32>>,
    served: usize,
}

impl History {
    pub fn gather(detector: &Detector, feed: &Feed) -> Result<Self> {
        let outputs = timeline(detector, feed)?.map(|timeline| outputs(detector, &timeline)).transpose()?;
        Ok(Self { outputs, ..Self::of_context(&detector.deriver, feed)? })
    }

    /// Enough to explain rows, beside their [`Pasts`].
    pub fn of_context(deriver: &Deriver, feed: &Feed) -> Result<Self> {
        let Some(inputs) = &deriver.context else { return Ok(Self::default()) };
        let stream = stream(inputs, (feed.read)(inputs)?, feed.task)?;
        if NEEDS.iter().all(|column| deriver.requires(column)) {
            report(stream.unplaced(), feed, "a `ts`, a `src_ip` and a `dst_ip`", "host context")?;
        }
        Ok(Self { contexts: Some(stream.finish()?), ..Self::default() })
    }

    /// The next rows with their host context, and their outputs if those are known.
    pub fn attach(&mut self, batch: RecordBatch) -> Result<(RecordBatch, Option<Matrix>)> {
        let rows = self.served..self.served + batch.num_rows();
        self.served = rows.end;
        let take = |outputs: &Shelf<f32>| outputs.take(rows).map(|values| Matrix { values, width: outputs.width });
        let outputs = self.outputs.as_ref().map(take).transpose()?;
        Ok((self.contexts.as_mut().map(|contexts| contexts.attach(&batch)).transpose()?.unwrap_or(batch), outputs))
    }
}

/// The flows before each row that asked, in its window.
pub struct Pasts(Timeline, Shelf<Seat>);

impl Pasts {
    /// `None` if the model reads no windows.
    pub fn gather(detector: &Detector, feed: &Feed) -> Result<Option<Self>> {
        timeline(detector, feed)?.map(|timeline| timeline.seats_by_row().map(|seats| Self(timeline, seats))).transpose()
    }

    pub fn of(&self, rows: impl IntoIterator<Item = usize>) -> Result<Past> {
        self.0.past(&self.1.take(rows)?)
    }
}

fn stream(inputs: &[String], rows: Fed, task: &Arc<TaskContext>) -> Result<Stream> {
    let mut stream = Stream::new(inputs, task);
    for fed in rows {
        let (batch, part) = fed?;
        stream.add(&batch, part)?;
    }
    Ok(stream)
}

/// Rows that lack something are scored without `what`. That is refused if they are all of a whole input.
fn report((unplaced, asked): (u64, u64), feed: &Feed, lack: &str, what: &str) -> Result<()> {
    if feed.is_whole && unplaced == asked && asked > 0 {
        return Err(Error::Data(format!("no row has {lack}, which the model needs for {what}")));
    }
    if unplaced > 0 {
        tracing::warn!("{unplaced} rows do not have {lack}, and are scored without {what}");
    }
    Ok(())
}

fn timeline(detector: &Detector, feed: &Feed) -> Result<Option<Timeline>> {
    let deriver = &detector.deriver;
    let Some(windows) = &deriver.windows else { return Ok(None) };
    // The flows of a window need their host context too, so all of them ask for it.
    let contexts = |inputs: &Vec<String>| -> Result<Contexts> {
        let asking = |(batch, part)| (batch, if part == Part::History { Part::Both } else { part });
        Ok(stream(inputs, Box::new((feed.read)(inputs)?.map(move |fed| fed.map(asking))), feed.task)?.finish()?)
    };
    let mut history = History { contexts: deriver.context.as_ref().map(contexts).transpose()?, ..History::default() };
    let columns: Vec<String> =
        deriver.own_columns().map(|field| field.name()).chain(&windows.inputs).cloned().collect();
    let rows = (feed.read)(&columns)?.map(|fed| fed.and_then(|(batch, part)| Ok((history.attach(batch)?.0, part))));
    let timeline = Timeline::gather(rows, (windows, deriver, &detector.card.encoder), feed.task)?;
    if deriver.requires("ts") {
        report((timeline.unplaced as u64, timeline.seats.rows() as u64), feed, "a `ts`", "windows")?;
    }
    Ok(Some(timeline))
}

fn outputs(detector: &Detector, timeline: &Timeline) -> Result<Shelf<f32>> {
    let (count, mut outputs) = (timeline.seats.rows(), Shelf::new(detector.card.classes.len()));
    let score = |first: usize| {
        let seats = timeline.seats.take(first..count.min(first + BLOCK))?;
        let rows = timeline.rows(seats.iter().map(|seat| seat[0]))?;
        Ok((detector.model.score_after(&rows, &timeline.past(&seats)?)?, seats))
    };
    let bar = progress::steps("windows", count as u64);
    for scored in parallel::lazily((0..count).step_by(BLOCK).map(Ok), score) {
        let (scored, seats) = scored?;
        scored.iter().zip(&seats).try_for_each(|(row, seat)| outputs.put(seat[0] as usize, row))?;
        bar.inc(seats.len() as u64);
    }
    Ok(outputs)
}
