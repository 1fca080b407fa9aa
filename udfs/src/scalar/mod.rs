//! Functions of one row's values.

mod community_id;
pub mod finite;
pub mod kdd_family;
pub mod label;
mod network;

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

use crate::Doc;

pub const FUNCTIONS: &[Function] = &[
    finite::FUNCTION,
    label::FUNCTION,
    kdd_family::FUNCTION,
    network::IN_NETWORK,
    network::NETWORK,
    network::IS_PRIVATE,
    community_id::FUNCTION,
];

#[derive(Debug)]
pub struct Function {
    pub doc: Doc,
    arguments: RangeInclusive<usize>,
    returns: DataType,
    kernel: fn(&[ArrayRef]) -> Result<ArrayRef>,
}

pub(crate) fn udfs() -> impl Iterator<Item = Arc<ScalarUDF>> {
    FUNCTIONS.iter().enumerate().map(|(index, function)| {
        let counts = function.arguments.clone().map(TypeSignature::Any).collect();
        Arc::new(Adapter { index, signature: Signature::one_of(counts, Volatility::Immutable) }.into())
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Adapter {
    index: usize,
    signature: Signature,
}

impl ScalarUDFImpl for Adapter {
    fn name(&self) -> &str {
        FUNCTIONS[self.index].doc.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(FUNCTIONS[self.index].returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        (FUNCTIONS[self.index].kernel)(&arguments.collect::<Result<Vec<_>>>()?).map(ColumnarValue::Array)
    }
}

fn at(values: &Float64Array, row: usize) -> Option<f64> {
    values.is_valid(row).then(|| values.value(row))
}

/// Maps a column of few distinct values as text, calling `map` once for each.
pub fn map_text(values: &ArrayRef, map: impl Fn(&str) -> Option<String>) -> Result<ArrayRef> {
    let text = cast(values, &DataType::Utf8)?;
    let mut seen = datafusion::common::HashMap::new();
    let text = text.as_string::<i32>();
    let mut mapped = StringBuilder::with_capacity(text.len(), text.value_data().len());
    for value in text {
        mapped.append_option(value.and_then(|value| seen.entry(value).or_insert_with(|| map(value)).as_deref()));
    }
    Ok(Arc::new(mapped.finish()))
}
