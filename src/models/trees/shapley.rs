//! Exact Shapley values of a forest, as TreeSHAP defines them (Lundberg et al., 2020).
//!
//! For a leaf of value v, let z be the share of training rows that pass a feature's tests on the way to it,
//! and o be 1 if this row does. A feature's value there is v (o − z) ∫ Π (z + (o − z) t) dt, from 0 to 1
//! and over the other features. That is a polynomial, which Gauss's quadrature integrates exactly, so a
//! node costs a few vector operations where the usual algorithm loops over its path twice.

use std::array::from_fn;
use std::f64::consts::PI;
use std::sync::LazyLock;

use super::forest::{Forest, Node};

/// `Q` points are exact for paths of twice as many features.
struct Quadrature<const Q: usize> {
    points: [f64; Q],
    weights: [f64; Q],
}

static SHALLOW: LazyLock<Quadrature<4>> = LazyLock::new(Quadrature::new);
static DEEP: LazyLock<Quadrature<16>> = LazyLock::new(Quadrature::new);

impl<const Q: usize> Quadrature<Q> {
    /// The roots of Legendre's polynomial, by Newton's method.
    fn new() -> Self {
        let count = Q as f64;
        let legendre = |x: f64| {
            let rise =
                |(last, before): (f64, f64), n: f64| (((2.0 * n - 1.0) * x * last - (n - 1.0) * before) / n, last);
            let (value, before) = (1..=Q).map(|n| n as f64).fold((1.0, 0.0), rise);
            (value, count * (x * value - before) / (x * x - 1.0))
        };
        let refine = |x: f64, _| x - legendre(x).0 / legendre(x).1;
        let roots: [f64; Q] = from_fn(|i| (0..8).fold((PI * (i as f64 + 0.75) / (count + 0.5)).cos(), refine));
        Self {
            points: roots.map(|x| (1.0 + x) / 2.0),
            weights: roots.map(|x| 1.0 / ((1.0 - x * x) * legendre(x).1.powi(2))),
        }
    }
}

struct Descent<'a> {
    row: &'a [f32],
    /// Each feature's z and o on the path so far.
    passed: Vec<(f64, f64)>,
    contributions: Vec<f64>,
    base: f64,
}

impl Forest {
    pub fn depth(&self) -> usize {
        fn below(nodes: &[Node], place: usize) -> usize {
            let node = &nodes[place];
            if node.is_leaf() { 0 } else { 1 + below(nodes, place + 1).max(below(nodes, node.right as usize)) }
        }
        self.trees.iter().map(|tree| below(&tree.nodes, 0)).max().unwrap_or(0)
    }

    /// The class's mean output, and each feature's part in this row's difference from it. `depth` is the forest's.
    pub fn shapley(&self, row: &[f32], class: usize, depth: usize) -> (f64, Vec<f64>) {
        let (passed, contributions) = (vec![(1.0, 1.0); row.len()], vec![0.0; row.len()]);
        let mut descent = Descent { row, passed, contributions, base: self.base[class].into() };
        for tree in &self.trees {
            match class.checked_sub(tree.class).and_then(|nth| tree.values.get(nth)) {
                Some(values) if depth <= 8 => _ = descent.visit(&tree.nodes, values, &SHALLOW, 0, SHALLOW.weights, 1.0),
                Some(values) => _ = descent.visit(&tree.nodes, values, &DEEP, 0, DEEP.weights, 1.0),
                None => {}
            }
        }
        (descent.base, descent.contributions)
    }
}

impl Descent<'_> {
    /// `product` is the weighted product of the path's factors at each point, and `share` that of its z.
    /// Returns the sum over the leaves below of their value times their product.
    fn visit<const Q: usize>(
        &mut self,
        nodes: &[Node],
        values: &[f32],
        rule: &Quadrature<Q>,
        place: usize,
        product: [f64; Q],
        share: f64,
    ) -> [f64; Q] {
        let node = &nodes[place];
        if node.is_leaf() {
            let value = f64::from(values[node.leaf as usize]);
            self.base += share * value;
            return product.map(|product| product * value);
        }
        let factor = |(z, o): (f64, f64)| rule.points.map(|t| z + (o - z) * t);
        let (feature, goes_left) = (node.feature as usize, node.goes_left(self.row));
        let before = self.passed[feature];
        let (undo, mut sum) = (factor(before).map(f64::recip), [0.0; Q]);
        for (child, is_taken) in [(place + 1, goes_left), (node.right as usize, !goes_left)] {
            let ratio = (f64::from(nodes[child].cover) / f64::from(node.cover)).max(1e-9);
            let now = (before.0 * ratio, if is_taken { before.1 } else { 0.0 });
            let factor = factor(now);
            self.passed[feature] = now;
            let below =
                self.visit(nodes, values, rule, child, from_fn(|q| product[q] * undo[q] * factor[q]), share * ratio);
            // An earlier test of this feature credits these leaves with its own z and o, which this takes back.
            let credit: [f64; Q] =
                from_fn(|q| below[q] * ((now.1 - now.0) / factor[q] - (before.1 - before.0) * undo[q]));
            self.contributions[feature] += credit.iter().sum::<f64>();
            sum = from_fn(|q| sum[q] + below[q]);
        }
        self.passed[feature] = before;
        sum
    }
}
