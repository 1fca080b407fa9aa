//! The tape against libtorch, and what a flow's embedding may depend on.

use std::sync::Mutex;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;
use crate::features::matrix::Matrix;
use crate::features::windows::Past;
use crate::models::kernels::Precision;
use crate::models::layers::Runner;
use crate::models::trainer::{Batch, Network, floats, weights_of};

const SHAPE: Shape = Shape { width: 10, classes: 3 };

fn rows(count: usize, seed: u64) -> Matrix {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    Matrix { values: (0..count * SHAPE.width).map(|_| random.random()).collect(), width: SHAPE.width }
}

fn configs(precision: Precision) -> [Config; 4] {
    let small = Config {
        width: 32,
        heads: 2,
        feed_forward: 70,
        window: 40,
        hgnn_widths: vec![20, 12],
        precision,
        ..Config::default()
    };
    let small = Config { dropout: 0.0, hgnn_dropout: 0.0, ..small };
    [
        Config { hgnn_widths: vec![9, 20, 12], layers: 3, heads: 1, skip: false, ..small.clone() },
        Config { hypergraph: false, gate: false, layers: 1, ..small.clone() },
        Config { transformer: false, hgnn_widths: vec![8], ..small.clone() },
        small,
    ]
}

fn plan(config: &Config) -> Plan<'_> {
    let graph = config.hypergraph.then(|| Arc::new(Hypergraph::new(rows(90, 1), 4, Device::Cpu).unwrap()));
    Plan { config, graph, shape: SHAPE, device: Device::Cpu }
}

/// Windows of every length, whose rows are their own flows, other flows, repeats and stored vertices.
fn batch() -> Batch {
    let (flows, mut random) = (rows(200, 1), Xoshiro256PlusPlus::seed_from_u64(3));
    let (mut own, mut seen) = (Vec::new(), Vec::new());
    for first in (0..200).step_by(40) {
        for count in (first / 8..40).chain([7, 7]) {
            own.push(if random.random_bool(0.7) { first + count } else { random.random_range(80..100) });
            seen.push(first..first + count);
        }
    }
    let labels = own.iter().map(|_| random.random_range(0..3)).collect();
    Batch { rows: flows.take(own), past: Past { flows, seen }, labels }
}

/// The distance of two vectors, as a share of the second's length.
fn distance(ours: &[f32], expected: &[f32]) -> f32 {
    let apart: f32 = ours.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (apart / expected.iter().map(|value| value * value).sum::<f32>().max(1e-9)).sqrt()
}

#[test]
fn the_tape_gives_libtorchs_loss_and_gradients() {
    let loss = Focal { alpha: vec![0.5, 1.0, 2.0], gamma: 0.0 };
    for (precision, tolerance) in [(Precision::F32, 1e-3), (Precision::Auto, 0.15)] {
        for (config, is_alone) in configs(precision).iter().flat_map(|config| [(config, false), (config, true)]) {
            let batch = batch();
            let batch = if is_alone { Batch { past: Past::none(&batch.rows), ..batch } } else { batch };
            let [ours, expected] = [false, true].map(|is_plain| {
                let mut network = plan(config).learning(5).unwrap();
                network.learner.is_plain = is_plain;
                let _ = network.backpropagate(&batch, &loss).unwrap();
                (network.backpropagate(&batch, &loss).unwrap().double_value(&[]), network.variables().variables())
            });
            assert!((ours.0 - expected.0).abs() < f64::from(tolerance) / 10.0);
            for (name, variable) in expected.1 {
                let distance = distance(&floats(&ours.1[&name].grad()).unwrap(), &floats(&variable.grad()).unwrap());
                // Softmax ignores a key's bias, so its gradient is only rounding.
                assert!(distance < tolerance || name.ends_with("key.bias"), "{name} in {precision:?}: {distance}");
            }
        }
    }
}

#[test]
fn under_dropout_the_gradient_is_the_slope_of_the_loss() {
    let config = Config { dropout: 0.3, hgnn_dropout: 0.3, ..configs(Precision::F32)[3].clone() };
    let (batch, loss) = (batch(), Focal { alpha: vec![1.0; 3], gamma: 0.0 });
    // A new network drops the same values in its first step.
    let step = |change: &dyn Fn(&str, &mut tch::Tensor)| {
        let mut network = plan(&config).learning(5).unwrap();
        tch::no_grad(|| network.variables().variables().iter_mut().for_each(|(name, variable)| change(name, variable)));
        (network.backpropagate(&batch, &loss).unwrap().double_value(&[]), network.variables().variables())
    };
    let (_, variables) = step(&|_, _| {});
    for name in
        ["hgnn0.weight", "block0_query.weight", "block0_key.weight", "block0_value.weight", "block1_expand.weight"]
    {
        let gradient = variables[name].grad();
        let length = gradient.norm().double_value(&[]);
        let moved = |by: f64| {
            step(&|own, variable| {
                if own == name {
                    *variable += &gradient * (by / length)
                }
            })
            .0
        };
        let slope = (moved(0.02) - moved(-0.02)) / 0.04;
        assert!((slope / length - 1.0).abs() < 0.05, "{name}: {slope} and {length}");
    }
}

#[test]
fn a_frozen_network_scores_as_it_trains_and_as_libtorch_does() {
    let (Batch { rows, past, labels }, loss) = (batch(), Focal { alpha: vec![1.0; 3], gamma: 0.0 });
    for config in &configs(Precision::F32) {
        let mut network = plan(config).learning(5).unwrap();
        let weights = weights_of(network.variables()).unwrap();
        let ours = plan(config).load(&weights, Output::Logits).unwrap().score_after(&rows, &past).unwrap();
        let plain = plan(config).load_into(&weights, Output::Logits, |layers| Runner::Libtorch(Mutex::new(layers)));
        assert!(distance(&ours.values, &plain.unwrap().score_after(&rows, &past).unwrap().values) < 1e-5);
        let trained = network.backpropagate(&batch(), &loss).unwrap().double_value(&[]);
        assert!((loss.with_gradient(&ours, &labels, labels.len()).0 - trained).abs() < 1e-5);
    }
}

/// The trees above would turn a difference in the last bit into another score.
#[test]
fn a_flow_alone_with_its_window_gets_the_same_bits_as_in_a_batch() {
    let Batch { rows, past, .. } = batch();
    for config in
        [Precision::F32, Precision::Auto].map(|precision| Config { precision, window: 40, ..Config::default() })
    {
        let weights = weights_of(plan(&config).learning(5).unwrap().variables()).unwrap();
        let network = plan(&config).load(&weights, Output::Fused).unwrap();
        let together = network.score_after(&rows, &past).unwrap();
        for row in (0..rows.rows()).step_by(3) {
            assert_eq!(
                network.score_after(&rows.take([row]), &past.repeated(row, 1)).unwrap().values,
                together.row(row)
            );
        }
        assert!(distance(&network.score(&rows).unwrap().values, &together.values) > 0.01);
    }
}
