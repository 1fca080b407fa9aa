//! Times the network of HyperIDS on the flows that speed.py gives PyTorch. On both sides, reading, ordering
//! and the search for neighbours are not counted.
//!
//! Usage: `cargo bench --bench hyperids -- BUNDLE FLOWS_PARQUET EMBEDDINGS_F32`. Prints a JSON line for each step,
//! and writes the fused embeddings, in f32, for PyTorch's to be held to.

mod common;

use std::sync::Arc;

use datafusion::arrow::compute::concat_batches;
use flowsieve::device::Choice;
use flowsieve::error::{Error, Result};
use flowsieve::features::dataset::Dataset;
use flowsieve::features::timeline::Timeline;
use flowsieve::graph::hypergraph::Hypergraph;
use flowsieve::models::bundle::Bundle;
use flowsieve::models::hyperids::network::{Output, Plan};
use flowsieve::models::hyperids::{Config, VERTICES};
use flowsieve::models::{Model, Shape, matrix};
use flowsieve_udfs::context::Part;
use flowsieve_udfs::kernels::columns::text;
use serde_json::json;

use self::common::{read, time};

fn main() -> Result<()> {
    // SAFETY: no other thread runs yet.
    unsafe { flowsieve::resources::keep_freed_pages() };
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [bundle, flows, embeddings, ..] = &arguments[..] else { panic!("a bundle, its flows and a file to write") };
    let Bundle { card, weights } = Bundle::from_bytes(&std::fs::read(bundle).map_err(Error::io(bundle))?, bundle)?;
    let (batches, deriver) = (read(flows, None)?, card.derivation.compile_for(&card.encoder)?);
    let flows = concat_batches(&batches[0].schema(), &batches)?;
    let class =
        |label: Option<&str>| card.classes.iter().position(|(class, _)| Some(&**class) == label).unwrap_or(0) as u32;
    let labels = text(flows.column(flows.schema().index_of("label")?))?.iter().map(class).collect();
    let mut rows = Dataset::held(card.encoder.encode(&deriver.apply(&flows)?)?, labels);
    if let Some(windows) = &deriver.windows {
        let (all, coding) = (std::iter::once(Ok((flows.clone(), Part::Both))), (windows, &deriver, &card.encoder));
        let timeline = Timeline::gather(all, coding, &Arc::default())?;
        let seats = timeline.seats_by_row()?.take(0..flows.num_rows())?;
        rows.seats = Some((Arc::new(timeline), seats));
    }

    let (device, shape) = (Choice::Cpu.resolve()?, Shape { width: rows.width, classes: card.classes.len() });
    let setting = |name: &str| card.settings[name].as_u64().expect("the bundle is of hyperids") as usize;
    let graph =
        Arc::new(Hypergraph::new(matrix(&weights, VERTICES)?, setting("neighbors"), device)?.remembering(usize::MAX));
    graph.insert(&rows.matrix()?.0)?;
    let config = |precision: &str| {
        let mut settings = card.settings.clone();
        (settings["epochs"], settings["precision"]) = (json!(1), json!(precision));
        serde_json::from_value::<Config>(settings).expect("the settings are valid")
    };
    let (all, none): (Vec<usize>, _) = (rows.fitting().collect(), rows.part(&[])?);
    let task = common::task(&rows, &none, shape, device);
    for (precision, suffix) in [("auto", ""), ("f32", " f32")] {
        let plan = Plan { config: &config(precision), graph: Some(graph.clone()), shape, device };
        time(&format!("train{suffix}"), all.len(), || plan.train(&task))?;
        let network = plan.load(&weights, Output::Fused)?;
        let score = || rows.map(&all, setting("fused_width"), |rows, past| network.score_after(rows, past));
        let fused = time(&format!("score{suffix}"), all.len(), score)?;
        std::fs::write(embeddings, bytemuck::cast_slice(&fused.values)).map_err(Error::io(embeddings))?;
    }
    Ok(())
}
