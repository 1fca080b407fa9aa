//! Host context for the rows that are scored.

use std::borrow::BorrowMut;

use datafusion::arrow::array::RecordBatch;
use flowsieve_udfs::context::{Contexts, NEEDS, Stream};

use crate::error::{Error, Result};
use crate::features::derive::Deriver;
use crate::lake::manifest::Partition;

/// Whether flows of `other` may be in the context of those of `own`. A flow that lasts past midnight sees the next date's.
pub fn is_near(own: &Partition, other: &Partition) -> bool {
    let are_adjacent = own.date.zip(other.date).is_some_and(|(own, other)| (own - other).num_days().abs() <= 1);
    own == other || own.is_mixed() || other.is_mixed() || (own.sensor == other.sensor && are_adjacent)
}

/// Rows without a time or an address get no context. That is refused if they are all of a `whole` input.
pub fn finish(stream: Stream, deriver: &Deriver, whole: bool) -> Result<Contexts> {
    match stream.unplaced() {
        (0, _) => {}
        _ if !NEEDS.iter().all(|column| deriver.requires(column)) => {}
        (unplaced, asked) if whole && unplaced == asked => {
            return Err(Error::Data(
                "no row has a `ts`, a `src_ip` and a `dst_ip`, which the model needs for host context".to_owned(),
            ));
        }
        (unplaced, _) => {
            tracing::warn!("{unplaced} rows lack a time or an address, and are scored without host context")
        }
    }
    Ok(stream.finish()?)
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
