//! Host context: for each flow, counts over the flows of its sensor that ended before it.
//!
//! Rows come in any order. A few words of each are sorted by time, swept once, and sorted back.

pub mod times;
mod window;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Float32Array, Int64Array, RecordBatch};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType::{Float32, Int64};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::execution::TaskContext;

use self::times::{HOUR, Span, Time, Times, is_timed};
use self::window::{Flow, Window};
use crate::kernels::columns::{numbers, text};
use crate::kernels::hash::hash_values;
use crate::sorter::{Sorted, Sorter};

pub const COLUMNS: [(&str, DataType); 14] = [
    ("src_flows_1m", Int64),
    ("src_peers_1m", Int64),
    ("src_ports_1m", Int64),
    ("src_failed_1m", Float32),
    ("dst_flows_1m", Int64),
    ("dst_peers_1m", Int64),
    ("dst_failed_1m", Float32),
    ("src_flows_1h", Int64),
    ("src_peers_1h", Int64),
    ("src_ports_1h", Int64),
    ("dst_peers_1h", Int64),
    ("pair_flows_1h", Int64),
    ("pair_gap", Float32),
    ("pair_jitter", Float32),
];

/// The columns without which there is no context.
pub const NEEDS: [&str; 3] = ["ts", "src_ip", "dst_ip"];
/// The columns that are read where a table has them.
pub const USES: [&str; 5] = ["sensor", "duration", "dst_port", "protocol", "dst_packets"];

/// A sensor, a moment, a start, and a port with its outcome, by which flows are ordered; both hosts; and a ticket.
const EVENT: usize = 7;
const ORDER: usize = 4;
/// A ticket is a row's position times two, plus one if the flow counts. This position is no row's.
const UNASKED: u64 = u64::MAX >> 1;
/// A position, and its values in pairs.
const ANSWER: usize = 1 + COLUMNS.len() / 2;

pub fn is_column(name: &str) -> bool {
    COLUMNS.iter().any(|(own, _)| *own == name)
}

/// The columns of `table` that context is made of. `None` if it has no times or no addresses.
pub fn inputs(table: &Schema) -> Option<Vec<String>> {
    let has = |name: &&str| table.index_of(name).is_ok();
    (is_timed(table) && NEEDS.iter().all(has))
        .then(|| NEEDS.into_iter().chain(USES).filter(has).map(str::to_owned).collect())
}

/// The table's own columns, and then those of the context.
pub fn fields(table: &Schema) -> Vec<Field> {
    let own = table.fields().iter().filter(|field| !is_column(field.name())).map(|field| field.as_ref().clone());
    own.chain(COLUMNS.map(|(name, kind)| Field::new(name, kind, true))).collect()
}

/// What a batch is to the stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Its rows get a context, and are in that of others.
    Both,
    /// Its rows get a context. The flows themselves come again as history.
    Asking,
    /// Its rows are only in the context of those that were added before them.
    History,
}

pub struct Stream {
    inputs: Vec<String>,
    events: Sorter<EVENT>,
    task: Arc<TaskContext>,
    asked: u64,
    unplaced: u64,
    /// Of the rows that have asked.
    span: Span,
}

impl Stream {
    /// Only the columns `inputs` are read, and one that a batch lacks is NULL.
    pub fn new(inputs: &[String], task: &Arc<TaskContext>) -> Self {
        Self {
            inputs: inputs.to_vec(),
            events: Sorter::new(task),
            task: task.clone(),
            asked: 0,
            unplaced: 0,
            span: Span::EMPTY,
        }
    }

    /// Of the rows that have asked: those without a time or an address, and all.
    pub fn unplaced(&self) -> (u64, u64) {
        (self.unplaced, self.asked)
    }

    pub fn add(&mut self, batch: &RecordBatch, part: Part) -> Result<()> {
        let (column, times) = (|name| times::input(batch, &self.inputs, name), Times::of(batch, &self.inputs)?);
        let [sources, destinations, sensors] = ["src_ip", "dst_ip", "sensor"].map(column);
        let placed = NullBuffer::union(sources.logical_nulls().as_ref(), destinations.logical_nulls().as_ref());
        let (sources, destinations, sensors) =
            (hash_values(&sources)?, hash_values(&destinations)?, hash_values(&sensors)?);
        let (ports, answers) = (numbers(&column("dst_port"))?, numbers(&column("dst_packets"))?);
        let protocols = text(&column("protocol"))?;

        for row in 0..batch.num_rows() {
            let has_addresses = placed.as_ref().is_none_or(|placed| placed.is_valid(row));
            let Some(Time { start, end, counts }) = times.get(row).filter(|_| has_addresses) else {
                self.unplaced += u64::from(part != Part::History);
                continue;
            };
            let counts = counts && part != Part::Asking;
            let position = match part {
                Part::History if !counts || end + HOUR <= self.span.first || end > self.span.last => continue,
                Part::History => UNASKED,
                _ => {
                    self.span.add(end);
                    self.asked + row as u64
                }
            };
            // One packet in answer to TCP is a refusal, or a handshake that was never completed.
            let least_answer = if protocols.is_valid(row) && protocols.value(row) == "tcp" { 2.0 } else { 1.0 };
            let failed = answers.is_valid(row) && answers.value(row) < least_answer;
            let port = if ports.is_valid(row) { u64::from(ports.value(row) as u32) + 1 } else { 0 };
            self.events.push([
                sensors[row],
                end,
                start,
                port << 1 | u64::from(failed),
                sources[row],
                destinations[row],
                position << 1 | u64::from(counts),
            ])?;
        }
        if part != Part::History {
            self.asked += batch.num_rows() as u64;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Contexts> {
        let (mut window, mut answers) = (Window::default(), Sorter::new(&self.task));
        // Flows that tie in everything but their addresses have no order, and so do not see each other.
        let (mut tie, mut tied) = ([0; ORDER], Vec::new());
        for event in self.events.finish()? {
            let [sensor, moment, start, outcome, source, destination, ticket] = event?;
            if tie != [sensor, moment, start, outcome] {
                tied.drain(..).for_each(|(flow, slots)| window.count(&flow, slots));
                if tie[0] != sensor {
                    window = Window::default();
                }
                tie = [sensor, moment, start, outcome];
            }
            let flow =
                Flow { moment: moment as i64, source, destination, port: outcome >> 1, failed: outcome & 1 == 1 };
            let slots = window.open(&flow);
            if ticket >> 1 != UNASKED {
                let mut answer = [ticket >> 1; ANSWER];
                bytemuck::cast_slice_mut(&mut answer[1..]).copy_from_slice(&window.read(&flow, slots));
                answers.push(answer)?;
            }
            if ticket & 1 == 1 { tied.push((flow, slots)) } else { window.release(slots) }
        }
        let mut answers = answers.finish()?;
        Ok(Contexts { next: answers.next().transpose()?, answers, position: 0 })
    }
}

/// The context of each row that asked, in the order in which they did.
pub struct Contexts {
    answers: Sorted<ANSWER>,
    next: Option<[u64; ANSWER]>,
    position: u64,
}

impl Contexts {
    /// The next rows, with the columns of [`fields`].
    pub fn attach(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let mut values = COLUMNS.map(|_| vec![f32::NAN; rows]);
        while let Some(answer) = self.next.filter(|answer| answer[0] < self.position + rows as u64) {
            let row = (answer[0] - self.position) as usize;
            values
                .iter_mut()
                .zip(bytemuck::cast_slice::<_, f32>(&answer[1..]))
                .for_each(|(column, &value)| column[row] = value);
            self.next = self.answers.next().transpose()?;
        }
        self.position += rows as u64;
        let added = values.into_iter().zip(COLUMNS).map(|(values, (_, kind))| -> ArrayRef {
            let valid = BooleanBuffer::collect_bool(rows, |row| !values[row].is_nan());
            let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
            match kind {
                Int64 => Arc::new(Int64Array::new(values.iter().map(|&count| count as i64).collect(), nulls)),
                _ => Arc::new(Float32Array::new(values.into(), nulls)),
            }
        });
        let own = batch.schema_ref().fields().iter().zip(batch.columns()).filter(|(field, _)| !is_column(field.name()));
        let columns = own.map(|(_, column)| column.clone()).chain(added).collect();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields(batch.schema_ref()))), columns)?)
    }
}
