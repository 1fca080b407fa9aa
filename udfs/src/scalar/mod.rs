//! Functions of one value.

pub mod finite;
pub mod kdd_family;
pub mod label;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::Doc;

pub const FUNCTIONS: &[Function] = &[finite::FUNCTION, label::FUNCTION, kdd_family::FUNCTION];

#[derive(Debug)]
pub struct Function {
    pub doc: Doc,
    returns: DataType,
    kernel: fn(&ArrayRef) -> Result<ArrayRef>,
}

pub(crate) fn udfs() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let signature = Signature::any(1, Volatility::Immutable);
    (0..FUNCTIONS.len()).map(move |index| Arc::new(Adapter { index, signature: signature.clone() }.into()))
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
        (FUNCTIONS[self.index].kernel)(&call.args[0].to_array(call.number_rows)?).map(ColumnarValue::Array)
    }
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
