//! The fast paths against libtorch.

use std::sync::Mutex;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use tch::Tensor;

use super::fused::Fused;
use super::inference::Inference;
use super::*;
use crate::features::matrix::Matrix;
use crate::features::windows::Past;
use crate::models::trainer::Batch;
use crate::models::trainer::floats;

const CLASSES: usize = 4;
/// Widths that pool evenly and not, and batches that fill their tasks and not.
const CASES: [(usize, usize); 4] = [(5, 2), (6, 17), (41, 64), (82, 131)];

fn network(width: usize, dropout: [f64; 3]) -> GatedCnn {
    GatedCnn::new(Shape { width, classes: CLASSES }, dropout, 7, Device::Cpu).unwrap()
}

fn batch(width: usize, rows: usize) -> Matrix {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(width as u64);
    Matrix { values: (0..width * rows).map(|_| random.random()).collect(), width }
}

fn step(network: &mut dyn Network, rows: &Matrix) -> f64 {
    let labels: Vec<u32> = (0..rows.rows()).map(|row| (row % CLASSES) as u32).collect();
    let focal = Focal { alpha: vec![0.8, 0.2, 0.2, 0.2], gamma: 2.0 };
    network
        .backpropagate(&Batch { rows: rows.clone(), past: Past::none(rows), labels }, &focal)
        .unwrap()
        .double_value(&[])
}

/// The distance of two vectors, as a share of the second's length.
fn distance(ours: &[f32], expected: &[f32]) -> f32 {
    let length = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>().sqrt();
    length(&mut ours.iter().zip(expected).map(|(a, b)| a - b)) / length(&mut expected.iter().copied()).max(1e-6)
}

#[test]
fn the_network_is_libtorchs_convolutions_and_pooling() {
    let (network, rows) = (network(22, [0.5; 3]), batch(22, 3));
    let mut x = Tensor::from_slice(&rows.values).view([3, 1, 22]);
    for gated in &network.convolutions {
        let kernels =
            gated.both.weight.view([gated.geometry.kernel as i64, gated.geometry.inputs as i64, -1]).permute([2, 1, 0]);
        let halves = x.conv1d(&kernels, Some(&gated.both.bias), 1, 0, 1, 1).chunk(2, 1);
        // Batch norm starts with a mean of 0 and a variance of 1.
        x = &halves[0] * halves[1].relu() / (1.0 + EPSILON).sqrt();
    }
    let expected =
        network.head(&x.max_pool1d(2, 2, 0, 1, false).transpose(1, 2).flatten(1, 2).mm(&network.dense.weight)).unwrap();
    let ours = network.forward(&rows.values, network::Mode::Scoring).unwrap();
    assert!(distance(&floats(&ours).unwrap(), &floats(&expected).unwrap()) < 1e-6);
}

#[test]
fn fused_gradients_and_statistics_are_libtorchs() {
    for (width, rows) in CASES {
        let (mut plain, mut fused) = (network(width, [0.0; 3]), Fused::new(network(width, [0.0; 3]), 0).unwrap());
        // Twice, so that a gradient left over from the first step would show.
        for rows in [batch(width, rows + 3), batch(width, rows)] {
            assert!((step(&mut plain, &rows) - step(&mut fused, &rows)).abs() < 1e-5);
        }
        plain.recenter(&batch(width, 9), 0.5).unwrap();
        fused.recenter(&batch(width, 9), 0.5).unwrap();
        let ours = fused.variables().variables();
        for (name, expected) in plain.variables().variables() {
            let compared = |variable: &Tensor| {
                floats(&if variable.requires_grad() { variable.grad() } else { variable.copy() }).unwrap()
            };
            let distance = distance(&compared(&ours[&name]), &compared(&expected));
            assert!(distance < 5e-3, "{name} at width {width}: {distance}");
        }
    }
}

#[test]
fn under_dropout_the_gradient_is_the_slope_of_the_loss() {
    let (rows, dropout) = (batch(20, 48), Config::paper().dropout);
    let mut fused = Fused::new(network(20, dropout), 0).unwrap();
    step(&mut fused, &rows);
    for (name, variable) in fused.variables().variables().into_iter().filter(|(_, variable)| variable.requires_grad()) {
        let slope = variable.grad().norm().double_value(&[]);
        let loss_at = |distance: f64| {
            let moved = network(20, dropout);
            let _ = tch::no_grad(|| {
                moved.variables().variables()[&name]
                    .shallow_clone()
                    .f_add_(&(variable.grad() * (distance / slope)))
                    .unwrap()
            });
            step(&mut Fused::new(moved, 0).unwrap(), &rows)
        };
        let measured = (loss_at(2e-3) - loss_at(-2e-3)) / 4e-3;
        assert!((measured / slope - 1.0).abs() < 0.08, "{name}: {measured} against {slope}");
    }
}

#[test]
fn fast_scores_are_libtorchs() {
    for (width, rows) in CASES {
        let (mut plain, rows) = (network(width, [0.0; 3]), batch(width, rows));
        // Moves batch norm's running statistics from their start.
        (0..20).for_each(|_| assert!(step(&mut plain, &rows).is_finite()));
        let ours = [Precision::F32, Precision::Auto]
            .map(|precision| Inference::new(&plain, precision).unwrap().score(&rows).unwrap());
        let expected = Mutex::new(plain).score(&rows).unwrap();
        for (ours, tolerance) in ours.iter().zip([1e-4, 5e-2]) {
            assert!(distance(&ours.values, &expected.values) < tolerance, "width {width}");
        }
    }
}
