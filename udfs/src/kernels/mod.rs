//! The computations behind the functions, free of SQL.

pub mod columns;
pub mod hash;
pub mod information;
pub mod knn;
pub mod moments;
pub mod network;
pub mod strata;

#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
