//! The rows that are to be scored, and the flows that may have come before them.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::HashSet;
use datafusion::execution::TaskContext;
use flowsieve_udfs::context::Part;
use flowsieve_udfs::context::times::{Span, Times};
use flowsieve_udfs::kernels::hash::hash_values;

use crate::error::{Error, Result};
use crate::features::derive::Deriver;
use crate::features::windows::Order;
use crate::lake::Lake;
use crate::lake::manifest::{PUBLIC, Partition, Table};
use crate::sql::{Scope, Session};

pub type Rows<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;
pub type Fed<'a> = Box<dyn Iterator<Item = Result<(RecordBatch, Part)>> + Send + 'a>;
/// Gives at least the named columns, and the rows always in one order.
type Read<'a, T> = Box<dyn Fn(&[String]) -> Result<T> + 'a>;

pub struct Feed<'a> {
    /// The rows that ask, and then their history.
    pub read: Read<'a, Fed<'a>>,
    /// The rows that ask are a whole input, and not some part that may well have no times.
    pub is_whole: bool,
    pub task: &'a Arc<TaskContext>,
}

fn is_by_file(deriver: &Deriver) -> bool {
    deriver.windows.as_ref().is_some_and(|windows| windows.order == Order::File)
}

/// Whether flows of `other` may matter to those of `own`. A flow that lasts past midnight sees the next date's.
pub fn is_near(deriver: &Deriver, own: &Partition, other: &Partition) -> bool {
    let are_adjacent = own.date.zip(other.date).is_some_and(|(own, other)| (own - other).num_days().abs() <= 1);
    let is_beside = own.sensor == other.sensor && (are_adjacent || is_by_file(deriver));
    own == other || (deriver.looks_back() && (own.is_mixed() || other.is_mixed() || is_beside))
}

impl<'a> Feed<'a> {
    /// Rows that are their own history.
    pub fn of_whole(rows: impl Fn(&[String]) -> Result<Rows<'a>> + 'a, task: &'a Arc<TaskContext>) -> Self {
        Self { read: Box::new(move |columns| Ok(marked(rows(columns)?, Part::Both))), is_whole: true, task }
    }

    /// Parts of the lake's tables, in this order.
    pub fn of_parts(parts: Vec<(Table, Part)>, lake: &'a Lake, task: &'a Arc<TaskContext>) -> Self {
        let read = move |columns: &[String]| -> Result<Fed> {
            let (session, columns) = (Session::new(lake, Scope::Pipeline(PUBLIC))?, columns.to_vec());
            Ok(Box::new(parts.clone().into_iter().flat_map(move |(table, part)| {
                let narrow = table.with_columns(|name| columns.iter().any(|column| column == name));
                match session.scan(&lake.store, &narrow) {
                    Ok(rows) => marked(Box::new(rows), part),
                    Err(error) => Box::new(std::iter::once(Err(error))),
                }
            })))
        };
        Self { read: Box::new(read), is_whole: false, task }
    }

    /// Rows that were taken from the lake's `tables`, which are their history.
    pub fn among(
        rows: impl Fn() -> Rows<'a> + 'a,
        tables: &[&Table],
        deriver: &Deriver,
        lake: &'a Lake,
        task: &'a Arc<TaskContext>,
    ) -> Result<Self> {
        let (inputs, mut span) = (deriver.order_columns(), Span::EMPTY);
        for batch in rows() {
            let batch = batch?;
            check_order(&inputs, &batch, tables)?;
            let times = Times::of(&batch, &inputs)?;
            (0..batch.num_rows()).filter_map(|row| times.get(row)).for_each(|time| span.add(time.end));
        }
        if deriver.windows.is_some() {
            let unfit = |cause| Error::Data(format!("the table of these rows cannot give their windows: {cause}"));
            tables.iter().try_for_each(|table| deriver.check_own(&table.schema())).map_err(unfit)?;
        }
        let is_near = |partition: &Partition| {
            let is_dated_near = partition.date.is_some_and(|date| span.days().contains(&date.to_epoch_days().into()));
            partition.is_mixed() || is_dated_near || is_by_file(deriver)
        };
        let history =
            Self::of_parts(tables.iter().map(|table| (table.part(is_near), Part::History)).collect(), lake, task);
        // Two tables may hold one flow, as `raw` and `scored` do.
        let may_overlap = tables.len() > 1;
        let read = move |columns: &[String]| -> Result<Fed> {
            let columns: Vec<String> =
                columns.iter().cloned().chain(may_overlap.then(|| "row_id".to_owned())).collect();
            let mut seen = HashSet::new();
            let once = move |fed: Result<(RecordBatch, Part)>| {
                let (batch, part) = fed?;
                let Some(ids) = batch.column_by_name("row_id").filter(|_| may_overlap) else {
                    return Ok((batch, part));
                };
                let is_new = hash_values(ids)?.into_iter().map(|id| seen.insert(id)).collect();
                Ok((filter_record_batch(&batch, &is_new)?, part))
            };
            Ok(Box::new(marked(rows(), Part::Asking).chain((history.read)(&columns)?.map(once))))
        };
        Ok(Self { read: Box::new(read), is_whole: false, task })
    }
}

fn marked<'a>(rows: Rows<'a>, part: Part) -> Fed<'a> {
    Box::new(rows.map(move |batch| Ok((batch?, part))))
}

/// Without their sensor or their number, rows would find none of their history.
fn check_order(inputs: &[String], rows: &RecordBatch, tables: &[&Table]) -> Result<()> {
    let is_lost = |name: &&String| {
        let is_in = |table: &&Table| table.columns.iter().any(|column| column.name == **name);
        ["sensor", "row_id"].contains(&name.as_str()) && rows.column_by_name(name).is_none() && tables.iter().any(is_in)
    };
    match inputs.iter().find(is_lost) {
        Some(name) => Err(Error::Data(format!("the model needs the column `{name}` to find the flows before these"))),
        None => Ok(()),
    }
}
