//! The targets of a model that balances its own classes.

use super::rows::texts;
use crate::error::Result;
use crate::models::decision::Balance;
use crate::sql::Session;

/// `training`, which is SQL for a table, balanced as one. `None` if that would change nothing.
pub fn balanced(session: &Session, training: &str, balance: Balance, seed: u64) -> Result<Option<String>> {
    let sizes = |table: &str| -> Result<[usize; 2]> {
        let sizes = texts(session, &format!("SELECT count(*) FROM {table} WHERE label IS NOT NULL GROUP BY label"))?;
        let sizes = || sizes.iter().filter_map(|size| size.parse().ok());
        Ok([sizes().min(), sizes().max()].map(Option::unwrap_or_default))
    };
    let mut cut = None;
    if let Some(most) = balance.most_rows
        && let [_, largest] = sizes(training)?
        && largest > most
    {
        tracing::warn!("each class is undersampled to at most {most} rows; the largest has {largest}");
        cut = Some(format!("(SELECT * FROM undersample({training}, rows => {most}, seed => {seed}))"));
    }
    if balance.least_share == 0.0 {
        return Ok(cut);
    }
    // Among copies, a row's nearest neighbours would be itself.
    let real = cut.as_deref().unwrap_or(training);
    let distinct = format!("deduplicate({real})");
    let [smallest, largest] = sizes(&distinct)?;
    let least = (balance.least_share * largest as f64) as usize;
    if smallest >= least {
        return Ok(cut);
    }
    Ok(Some(format!(
        "(SELECT * FROM smote({distinct}, rows => {least}, seed => {seed}) WHERE synthetic UNION ALL SELECT *, false, NULL FROM {real})"
    )))
}
