//! Features' values as text, and what they usually are.

use datafusion::arrow::array::{ArrayRef, StringArray};
use flowsieve_udfs::kernels::columns::{numbers, text};

use super::derive::Deriver;
use super::selection::Selection;
use crate::error::Result;

const SAMPLE_ROWS: usize = 5000;

fn spell_number(value: f64) -> String {
    // Single precision would come back with digits that it never had.
    if value.fract() != 0.0 && f64::from(value as f32) == value {
        (value as f32).to_string()
    } else {
        value.to_string()
    }
}

/// A feature's values as a file would have them: 80, and not 80.0.
pub fn spell(column: &ArrayRef) -> Result<StringArray> {
    if !column.data_type().is_numeric() {
        return Ok(text(column)?);
    }
    Ok(numbers(column)?.iter().map(|value| value.map(spell_number)).collect())
}

/// Each feature's median or commonest value in the rows of `class`.
pub fn usual(rows: &Selection, class: usize, deriver: &Deriver) -> Result<Vec<Option<String>>> {
    let of_feature = |column: &ArrayRef| {
        if column.data_type().is_numeric() {
            let mut values: Vec<f64> = numbers(column)?.iter().flatten().collect();
            values.sort_unstable_by(f64::total_cmp);
            return Ok(values.get(values.len() / 2).copied().map(spell_number));
        }
        let values = text(column)?;
        let mut values: Vec<Option<&str>> = values.iter().collect();
        values.sort_unstable();
        Ok(values.chunk_by(PartialEq::eq).max_by_key(|run| run.len()).and_then(|run| run[0].map(str::to_owned)))
    };
    deriver.apply(&rows.first(SAMPLE_ROWS, Some(class))?)?.iter().map(of_feature).collect()
}
