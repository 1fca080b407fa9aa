use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;

use super::Function;
use crate::Doc;
use crate::kernels::columns::numbers;

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "finite",
        syntax: "finite(value)",
        description: "The value as a double, or NULL if it is infinite, NaN or not a number at all.",
    },
    arguments: 1..=1,
    returns: DataType::Float64,
    kernel: |arguments| Ok(Arc::new(numbers(&arguments[0])?)),
};
