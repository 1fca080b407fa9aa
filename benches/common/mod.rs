//! What the networks' benchmarks share.

use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::prelude::{SessionConfig, SessionContext};
use flowsieve::error::Result;
use flowsieve::features::dataset::Dataset;
use flowsieve::models::{Shape, Task};
use flowsieve::resources::wait;
use serde_json::json;
use tch::Device;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Parquet file's first rows, in their order.
pub fn read(path: &str, rows: Option<usize>) -> Result<Vec<RecordBatch>> {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    Ok(wait(async { context.read_parquet(path, Default::default()).await?.limit(0, rows)?.collect().await })?)
}

pub fn task<'a>(rows: &'a Dataset, validation: &'a Dataset, shape: Shape, device: Device) -> Task<'a> {
    Task { rows, validation, shape, categories: &[], slots: &[], is_unlabelled: false, benign: 0, seed: 0, device }
}

/// Prints the best of three runs, and returns the last one's result.
pub fn time<T>(step: &str, rows: usize, run: impl Fn() -> Result<T>) -> Result<T> {
    let timed = || {
        let start = Instant::now();
        run().map(|result| (start.elapsed().as_secs_f64(), result))
    };
    let best = (0..2).try_fold(f64::INFINITY, |best, _| timed().map(|(seconds, _)| best.min(seconds)))?;
    let (seconds, result) = timed().map(|(last, result)| (last.min(best), result))?;
    println!("{}", json!({"step": step, "seconds": seconds, "per_second": rows as f64 / seconds}));
    Ok(result)
}
