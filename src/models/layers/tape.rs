//! The layers on one thread of the CPU. In training, each leaves a step that takes the gradient back through it.

use std::cell::RefCell;
use std::rc::Rc;

use rand::RngCore;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::attention::Attention;
use super::passes::{self, Dropout, add_rows};
use super::{Layer, Ops, Sight};
use crate::error::Result;
use crate::features::matrix::Matrix;
use crate::graph::sparse::Sparse;
use crate::models::kernels::{Packed, Precision, add_transposed_product, vectorized};

/// A layer's variables, laid out for products.
pub struct Laid {
    pub bias: Vec<f32>,
    /// A dense layer's weights, and in training their transpose.
    pub packed: Vec<Packed>,
    /// A layer norm's weights.
    pub scale: Vec<f32>,
}

/// Of a layer's weight and of its bias.
pub type Gradient = [Vec<f32>; 2];

pub struct Node {
    pub rows: Matrix,
    /// `None` for a constant, and empty until the first gradient arrives.
    gradient: Option<RefCell<Vec<f32>>>,
}

type Value = Rc<Node>;

/// Given the gradient of a value, it passes that on to the value's inputs and layers.
type Step<'a> = Box<dyn FnOnce(Vec<f32>, &Matrix, &mut [Gradient]) + 'a>;

pub struct Tape<'a> {
    layers: &'a [Laid],
    precision: Precision,
    /// In training only.
    random: Option<Xoshiro256PlusPlus>,
    steps: Vec<(Value, Step<'a>)>,
}

impl Node {
    fn receive(&self, gradient: impl FnOnce() -> Vec<f32>) {
        match self.gradient.as_ref().map(RefCell::borrow_mut) {
            Some(mut sum) if sum.is_empty() => *sum = gradient(),
            Some(mut sum) => add_rows(&mut sum, &gradient()),
            None => {}
        }
    }
}

impl<'a> Tape<'a> {
    /// With a generator it trains.
    pub fn new(layers: &'a [Laid], precision: Precision, random: Option<Xoshiro256PlusPlus>) -> Self {
        Self { layers, precision, random, steps: Vec::new() }
    }

    /// Adds to the layers' gradients, from that of `output`.
    pub fn backward(self, output: Value, gradient: Vec<f32>, sums: &mut [Gradient]) {
        output.receive(|| gradient);
        for (value, step) in self.steps.into_iter().rev() {
            if let Some(gradient) = value.gradient.as_ref().map(RefCell::take).filter(|gradient| !gradient.is_empty()) {
                step(gradient, &value.rows, sums);
            }
        }
    }

    fn record(
        &mut self,
        values: Vec<f32>,
        width: usize,
        step: impl FnOnce(Vec<f32>, &Matrix, &mut [Gradient]) + 'a,
    ) -> Value {
        let value = Rc::new(Node { rows: Matrix { values, width }, gradient: Some(RefCell::default()) });
        if self.random.is_some() {
            self.steps.push((value.clone(), Box::new(step)));
        }
        value
    }

    fn dropout(&mut self, rate: f32) -> Dropout {
        self.random.as_mut().map_or(Dropout::NONE, |random| Dropout::new(rate, random.next_u32()))
    }

    /// With a dropout, even of nothing, there is a ReLU before it.
    fn dense(&mut self, x: &Value, layer: Layer, dropout: Option<Dropout>) -> Value {
        let (Laid { bias, packed, .. }, x, precision) = (&self.layers[layer.0], x.clone(), self.precision);
        let mut values = packed[0].affine(&x.rows.values, bias, dropout.is_some());
        if let Some(dropout) = dropout {
            vectorized(
                #[inline(always)]
                || dropout.apply(0, &mut values),
            );
        }
        self.record(values, bias.len(), move |mut gradient, output, sums| {
            if let Some(Dropout { scale, .. }) = dropout {
                let pairs = gradient.iter_mut().zip(&output.values);
                vectorized(
                    #[inline(always)]
                    || pairs.for_each(|(slope, &output)| *slope = if output > 0.0 { *slope * scale } else { 0.0 }),
                );
            }
            let [of_weight, of_bias] = &mut sums[layer.0];
            add_transposed_product(of_weight, &x.rows.values, &gradient, [x.rows.width, bias.len()], precision);
            add_rows(of_bias, &gradient);
            x.receive(|| packed[1].affine(&gradient, &vec![0.0; x.rows.width], false));
        })
    }
}

impl Ops for Tape<'_> {
    type Value = Value;

    fn constant(&mut self, rows: Matrix) -> Result<Value> {
        Ok(Rc::new(Node { rows, gradient: None }))
    }

    fn linear(&mut self, x: &Value, layer: Layer) -> Result<Value> {
        Ok(self.dense(x, layer, None))
    }

    fn hidden(&mut self, x: &Value, layer: Layer, dropout: f32) -> Result<Value> {
        let dropout = self.dropout(dropout);
        Ok(self.dense(x, layer, Some(dropout)))
    }

    fn mix(&mut self, sparse: Sparse, x: &Value) -> Result<Value> {
        if sparse.picked().is_some_and(|rows| rows.eq(0..x.rows.rows())) {
            return Ok(x.clone());
        }
        let (Matrix { values, width }, x) = (passes::product(&sparse, &x.rows), x.clone());
        Ok(self.record(values, width, move |gradient, _, _| {
            x.receive(|| {
                let mut sums = vec![0.0; x.rows.values.len()];
                passes::add_transposed_product(&mut sums, &sparse, &gradient, width);
                sums
            });
        }))
    }

    fn add(&mut self, a: &Value, b: &Value) -> Result<Value> {
        let (mut values, a, b) = (a.rows.values.clone(), a.clone(), b.clone());
        add_rows(&mut values, &b.rows.values);
        Ok(self.record(values, a.rows.width, move |gradient, _, _| {
            b.receive(|| gradient.clone());
            a.receive(|| gradient);
        }))
    }

    fn join(&mut self, a: &Value, b: &Value) -> Result<Value> {
        let (Matrix { values, width }, a, b) = (a.rows.beside(&b.rows), a.clone(), b.clone());
        Ok(self.record(values, width, move |gradient, _, _| {
            let (gradient, middle) = (Matrix { values: gradient, width }, a.rows.width);
            a.receive(|| gradient.columns(0..middle).values);
            b.receive(|| gradient.columns(middle..width).values);
        }))
    }

    fn blend(&mut self, gate: &Value, a: &Value, b: &Value) -> Result<Value> {
        let shares: Vec<f32> = gate.rows.values.iter().map(|gate| 1.0 / (1.0 + (-gate).exp())).collect();
        let weighing = |share: fn(f32) -> f32| shares.iter().zip(0..).map(|(&own, row)| [(row, share(own))]).collect();
        let (of_a, of_b): (Sparse, Sparse) = (weighing(|share| share), weighing(|share| 1.0 - share));
        let (Matrix { mut values, width }, gate, a, b) =
            (passes::product(&of_a, &a.rows), gate.clone(), a.clone(), b.clone());
        passes::add_transposed_product(&mut values, &of_b, &b.rows.values, width);
        Ok(self.record(values, width, move |gradient, _, _| {
            let gradient = Matrix { values: gradient, width };
            let slope = |(row, share): (usize, &f32)| {
                let each = gradient.row(row).iter().zip(a.rows.row(row)).zip(b.rows.row(row));
                share * (1.0 - share) * each.map(|((slope, a), b)| slope * (a - b)).sum::<f32>()
            };
            gate.receive(|| shares.iter().enumerate().map(slope).collect());
            a.receive(|| passes::product(&of_a, &gradient).values);
            b.receive(|| passes::product(&of_b, &gradient).values);
        }))
    }

    fn add_norm(&mut self, x: &Value, y: &Value, norm: Layer, dropout: f32) -> Result<Value> {
        let (Laid { scale, bias, .. }, dropout, x, y) =
            (&self.layers[norm.0], self.dropout(dropout), x.clone(), y.clone());
        let (values, standardized) = passes::add_norm(&x.rows, &y.rows, dropout, scale, bias);
        Ok(self.record(values, scale.len(), move |mut gradient, _, sums| {
            let [of_scale, of_shift] = &mut sums[norm.0];
            add_rows(of_shift, &gradient);
            passes::unnorm(&mut gradient, &standardized, scale, of_scale);
            x.receive(|| gradient.clone());
            vectorized(
                #[inline(always)]
                || dropout.apply(0, &mut gradient),
            );
            y.receive(|| gradient);
        }))
    }

    fn attend(&mut self, qkv: [&Value; 3], sights: &[Sight], heads: usize, dropout: f32) -> Result<Value> {
        let (values, attention) = Attention::forward(qkv.map(|x| &x.rows), sights, heads, self.dropout(dropout));
        let qkv = qkv.map(Value::clone);
        Ok(self.record(values, qkv[0].rows.width, move |gradient, _, _| {
            let gradients = attention.backward(qkv.each_ref().map(|x| &x.rows), &gradient);
            qkv.iter().zip(gradients).for_each(|(x, gradient)| x.receive(|| gradient));
        }))
    }
}
