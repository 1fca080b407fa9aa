//! Times the gated CNN on the rows that speed.py gives PyTorch. As there, reading is not counted.
//!
//! Usage: `cargo bench --bench gated_cnn -- CLASSES_PARQUET`. Prints a JSON line for each step.

mod common;

use flowsieve::device::Choice;
use flowsieve::error::Result;
use flowsieve::features::dataset::Dataset;
use flowsieve::features::matrix::Matrix;
use flowsieve::models::{Kind, Shape};
use flowsieve_udfs::kernels::columns::{numbers, text};
use indexmap::IndexSet;
use serde_json::json;

use self::common::time;

const ROWS: usize = 102_400;
const CLASSES: usize = 16;

fn read(path: &str) -> Result<(Matrix, Vec<u32>)> {
    let batches = common::read(path, Some(ROWS))?;
    let width = batches[0].num_columns() - 1;
    let (mut values, mut labels, mut classes) = (Vec::new(), Vec::new(), IndexSet::new());
    for batch in batches {
        let columns = batch.columns()[..width].iter().map(numbers).collect::<Result<Vec<_>, _>>()?;
        values.extend((0..batch.num_rows()).flat_map(|row| columns.iter().map(move |column| column.value(row) as f32)));
        labels.extend(
            text(batch.column(width))?.iter().map(|label| classes.insert_full(label.map(str::to_owned)).0 as u32),
        );
    }
    Ok((Matrix { values, width }, labels))
}

fn main() -> Result<()> {
    let (rows, labels) = read(&std::env::args().nth(1).expect("the path of classes.parquet"))?;
    let (kind, device, shape) =
        (Kind::named("gated_cnn")?, Choice::Cpu.resolve()?, Shape { width: rows.width, classes: CLASSES });
    let config =
        |precision| kind.config(&kind.settings(&json!({"preset": "paper", "epochs": 1, "precision": precision}))?);
    let first = |count: usize| Dataset::held(rows.take(0..count), labels[..count].to_vec());
    let (some, none) = (first(rows.rows() / 5), first(0));
    let task = common::task(&some, &none, shape, device);
    let trained = time("train", rows.rows() / 5, || config("auto")?.train(&task))?;
    for (step, precision) in [("score", "auto"), ("score f32", "f32")] {
        let model = config(precision)?.load(&trained.weights, shape, device)?;
        // In the batches that the `score` stage uses, and on to probabilities.
        let score = |first: usize| {
            let logits = model.score(&rows.take(first..rows.rows().min(first + 8192)))?;
            Ok(flowsieve::features::matrix::tensor(&logits.values, CLASSES, device)?.f_softmax(1, tch::Kind::Float)?)
        };
        time(step, rows.rows(), || (0..rows.rows()).step_by(8192).map(score).collect::<Result<Vec<_>>>())?;
    }
    Ok(())
}
