//! Graphs over flows, for the networks that read them.

pub mod hypergraph;
mod search;
pub mod sparse;
