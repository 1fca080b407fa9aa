//! Host context from the lake's tables, of which only a few columns and dates are read.

use std::borrow::BorrowMut;

use datafusion::arrow::array::RecordBatch;
use flowsieve_udfs::context::{Contexts, Part, Stream};

use crate::error::Result;
use crate::lake::manifest::{Partition, Table};
use crate::lake::store::Store;
use crate::sql::Session;

/// Whether flows of `other` may be in the context of those of `own`. A flow that lasts past midnight sees the next date's.
pub fn is_near(own: &Partition, other: &Partition) -> bool {
    let are_adjacent = own.date.zip(other.date).is_some_and(|(own, other)| (own - other).num_days().abs() <= 1);
    own == other || own.is_mixed() || other.is_mixed() || (own.sensor == other.sensor && are_adjacent)
}

/// Adds a table's rows, in the order in which they were written.
pub fn add(stream: &mut Stream, session: &Session, store: &Store, table: &Table, part: Part) -> Result<()> {
    let narrow = table.with_columns(|name| stream.inputs().iter().any(|input| input == name));
    session.scan(store, &narrow)?.try_for_each(|batch| Ok(stream.add(&batch?, part)?))
}

/// Gives rows their contexts, if there are any.
pub fn attach<C: BorrowMut<Contexts>>(
    rows: impl Iterator<Item = Result<RecordBatch>>,
    mut contexts: Option<C>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    rows.map(move |batch| match &mut contexts {
        Some(contexts) => Ok(contexts.borrow_mut().attach(&batch?)?),
        None => batch,
    })
}
