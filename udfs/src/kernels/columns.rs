//! Columns of any type as numbers, text, addresses or ports.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::error::Result;

use super::network::Address;

/// The column as doubles, with NULL for whatever is not a finite number.
pub fn numbers(column: &ArrayRef) -> Result<Float64Array> {
    let doubles = cast(column, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    if doubles.values().iter().fold(true, |all, value| all & value.is_finite()) {
        return Ok(doubles.clone());
    }
    Ok(doubles.unary_opt(|value| value.is_finite().then_some(value)))
}

pub fn text(column: &dyn Array) -> Result<StringArray> {
    Ok(cast(column, &DataType::Utf8)?.as_string().clone())
}

/// `None` for whatever is no IPv4 or IPv6 address.
pub fn addresses(column: &dyn Array) -> Result<Vec<Option<Address>>> {
    Ok(text(column)?.iter().map(|written| Address::parse(written?)).collect())
}

/// `None` for whatever is not from 0 to 65,535.
pub fn ports(column: &ArrayRef) -> Result<Vec<Option<u16>>> {
    Ok(numbers(column)?.iter().map(|port| u16::try_from(port? as i64).ok()).collect())
}
