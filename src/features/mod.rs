//! From a table's rows to the numbers that a model reads.

pub mod dataset;
pub mod derive;
pub mod encoder;
pub mod fit;
pub mod matrix;
pub mod origins;
pub mod scaling;
pub mod selection;
pub mod shared;
pub mod shelf;
pub mod stream;
pub mod timeline;
pub mod usual;
pub mod windows;
