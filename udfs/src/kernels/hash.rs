//! Hashes of rows by their values. They decide splits and samples, so they must never change, and
//! must not depend on a column's position or on which numeric or text type holds a value.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::error::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::columns::text;

const NULL: u64 = 0x6e75_6c6c_6e75_6c6c;

/// SplitMix64's finaliser over two words.
#[inline]
pub fn mix(a: u64, b: u64) -> u64 {
    let z = a.wrapping_add(b.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// A word for each value, equal where the values are.
pub fn hash_values(column: &ArrayRef) -> Result<Vec<u64>> {
    let mut words: Vec<u64> = match column.data_type() {
        numeric if numeric.is_numeric() => {
            let doubles = cast(column, &DataType::Float64)?;
            // Adding zero makes -0.0 equal to 0.0.
            doubles.as_primitive::<Float64Type>().values().iter().map(|value| (value + 0.0).to_bits()).collect()
        }
        DataType::Timestamp(..) => {
            cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().values().iter().map(|&t| t as u64).collect()
        }
        _ => text(column)?.iter().map(|value| xxh3_64(value.unwrap_or_default().as_bytes())).collect(),
    };
    if let Some(nulls) = column.logical_nulls() {
        words.iter_mut().zip(&nulls).filter(|(_, valid)| !valid).for_each(|(word, _)| *word = NULL);
    }
    Ok(words)
}

/// A hash of each row's values in the given columns.
pub fn hash_rows(batch: &RecordBatch, columns: &[usize]) -> Result<Vec<u64>> {
    let mut hashes = vec![0_u64; batch.num_rows()];
    for &column in columns {
        let name = xxh3_64(batch.schema_ref().field(column).name().as_bytes());
        for (hash, word) in hashes.iter_mut().zip(hash_values(batch.column(column))?) {
            *hash = hash.wrapping_add(mix(word ^ (word >> 32), name));
        }
    }
    Ok(hashes)
}
