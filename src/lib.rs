//! Finds intrusions in stored network and IoT traffic.
//!
//! Imports point one way: `cli` → `pipeline` → `stages` → the other modules → `flowsieve_udfs`.

pub mod alerts;
pub mod cli;
pub mod device;
pub mod error;
pub mod evaluate;
pub mod features;
pub mod graph;
pub mod ingest;
pub mod label;
pub mod lake;
pub mod models;
pub mod parallel;
pub mod pipeline;
pub mod progress;
pub mod resources;
pub mod scoring;
pub mod simulate;
pub mod sql;
pub mod stages;

/// The program's version, which every cache key covers.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Property tests that draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 64, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}
