//! Test rows that have the features of a training row.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::HashSet;
use flowsieve_udfs::kernels::hash::hash_rows;

use crate::error::Result;
use crate::sql::{Session, quoted};

/// Visits the test rows of `table`, which is SQL, as the columns `also`; with whether each is equal to
/// some training row in `features`.
pub fn visit(
    session: &Session,
    table: &str,
    features: &[&str],
    also: &[&str],
    mut visit: impl FnMut(&RecordBatch, Vec<bool>) -> Result<()>,
) -> Result<()> {
    if features.is_empty() {
        return Ok(());
    }
    let rows = |columns: &[&str], split: &str| {
        let columns: Vec<String> = columns.iter().map(|column| quoted(column)).collect();
        session.query(&format!("SELECT {} FROM {table} WHERE split = '{split}'", columns.join(", ")))
    };
    let (places, mut trained): (Vec<usize>, HashSet<u64>) = ((0..features.len()).collect(), HashSet::new());
    for batch in rows(features, "train")? {
        trained.extend(hash_rows(&batch?, &places)?);
    }
    for batch in rows(&[features, also].concat(), "test")? {
        let batch = batch?;
        let repeats = hash_rows(&batch, &places)?.iter().map(|hash| trained.contains(hash)).collect();
        visit(&batch.project(&(features.len()..batch.num_columns()).collect::<Vec<_>>())?, repeats)?;
    }
    Ok(())
}
