//! The computations behind the functions, free of SQL.

pub mod columns;
pub mod gqpso;
pub mod hash;
pub mod information;
pub mod knn;
pub mod moments;
pub mod network;
pub mod strata;
pub mod subset_tree;

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
