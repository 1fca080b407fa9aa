//! Times a bundle's trees on encoded rows, as `speed.py` times XGBoost's in-place prediction.
//!
//! Usage: `forest BUNDLE PARQUET OUTPUT`. Prints a JSON line, and writes the sums to OUTPUT for the peer to check.

use std::time::Instant;

use datafusion::prelude::{SessionConfig, SessionContext};
use flowsieve::device::Choice;
use flowsieve::error::{Error, Result};
use flowsieve::models::bundle::Bundle;
use flowsieve::models::{Kind, Shape};
use flowsieve::resources::wait;
use rayon::prelude::*;
use serde_json::json;

fn main() -> Result<()> {
    let [model, rows, output] = [1, 2, 3].map(|nth| std::env::args().nth(nth).expect("BUNDLE PARQUET OUTPUT"));
    let Bundle { card, weights } = Bundle::from_bytes(&std::fs::read(&model).map_err(Error::io(&model))?, &model)?;
    let shape = Shape { width: card.encoder.width, classes: card.classes.len() };
    let model = Kind::named(&card.kind)?.config(&card.settings)?.load(&weights, shape, Choice::Cpu.resolve()?)?;

    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let batches = wait(async { context.read_parquet(&rows, Default::default()).await?.collect().await })?;
    let deriver = card.derivation.compile_for(&card.encoder)?;
    let rows = batches.iter().map(|batch| card.encoder.encode(&deriver.apply(batch)?)).collect::<Result<Vec<_>>>()?;

    let (mut seconds, mut sums) = (f64::INFINITY, Vec::new());
    for _ in 0..3 {
        let start = Instant::now();
        sums = rows.par_iter().map(|rows| Ok(model.score(rows)?.values)).collect::<Result<_>>()?;
        seconds = seconds.min(start.elapsed().as_secs_f64());
    }
    println!("{}", json!({"seconds": seconds}));
    std::fs::write(&output, bytemuck::cast_slice(&sums.concat())).map_err(Error::io(&output))
}
