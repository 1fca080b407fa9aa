//! The layers in libtorch, which differentiates them by itself.

use std::rc::Rc;
use tch::{Kind, Tensor};

use super::{EPSILON, Layer, Layers, Ops, Sight};
use crate::error::Result;
use crate::features::matrix::{Matrix, tensor};
use crate::graph::sparse::Sparse;

pub struct Libtorch<'a> {
    pub layers: &'a Layers,
    pub is_training: bool,
}

impl Libtorch<'_> {
    fn column<T: tch::kind::Element>(&self, values: impl Iterator<Item = T>) -> Result<Tensor> {
        Ok(Tensor::f_from_slice(&values.collect::<Vec<T>>())?.f_to_device(self.layers.variables.device())?)
    }
}

type Value = Rc<Tensor>;

impl Ops for Libtorch<'_> {
    type Value = Value;

    fn constant(&mut self, rows: Matrix) -> Result<Value> {
        Ok(tensor(&rows.values, rows.width, self.layers.variables.device())?.into())
    }

    fn linear(&mut self, x: &Value, layer: Layer) -> Result<Value> {
        Ok(self.layers.all[layer.0].forward(x)?.into())
    }

    fn hidden(&mut self, x: &Value, layer: Layer, dropout: f32) -> Result<Value> {
        Ok(self.linear(x, layer)?.f_relu()?.f_dropout(dropout.into(), self.is_training)?.into())
    }

    fn mix(&mut self, sparse: Sparse, x: &Value) -> Result<Value> {
        let entries = || sparse.iter().flatten();
        let (columns, weights) =
            (self.column(entries().map(|entry| i64::from(entry.0)))?, self.column(entries().map(|entry| entry.1))?);
        let starts = sparse.iter().scan(0, |end, row| Some(std::mem::replace(end, *end + row.len() as i64)));
        // Its mode 0 sums each row's entries.
        let bags = Tensor::f_embedding_bag(x, &columns, &self.column(starts)?, false, 0, false, Some(weights), false)?;
        Ok(bags.0.into())
    }

    fn add(&mut self, a: &Value, b: &Value) -> Result<Value> {
        Ok(a.f_add(b)?.into())
    }

    fn join(&mut self, a: &Value, b: &Value) -> Result<Value> {
        Ok(Tensor::f_cat(&[a.as_ref(), b.as_ref()], 1)?.into())
    }

    fn blend(&mut self, gate: &Value, a: &Value, b: &Value) -> Result<Value> {
        Ok(b.f_lerp_tensor(a, &gate.f_sigmoid()?)?.into())
    }

    fn add_norm(&mut self, x: &Value, y: &Value, norm: Layer, dropout: f32) -> Result<Value> {
        let (sum, norm) = (x.f_add(&y.f_dropout(dropout.into(), self.is_training)?)?, &self.layers.all[norm.0]);
        Ok(sum.f_layer_norm(norm.bias.size(), Some(&norm.weight), Some(&norm.bias), EPSILON.into(), false)?.into())
    }

    fn attend(&mut self, qkv: [&Value; 3], sights: &[Sight], heads: usize, dropout: f32) -> Result<Value> {
        let of = |part: fn(&Sight) -> u32| -> Result<Tensor> {
            Ok(self.column(sights.iter().map(|sight| i64::from(part(sight))))?.f_unsqueeze(1)?)
        };
        let keys = Tensor::f_arange(qkv[1].size()[0], (Kind::Int64, qkv[1].device()))?;
        let is_earlier = keys
            .f_ge_tensor(&of(|sight| sight.first)?)?
            .f_logical_and(&keys.f_lt_tensor(&of(|sight| sight.first + sight.count)?)?)?;
        let mask = is_earlier.f_logical_or(&keys.f_eq_tensor(&of(|sight| sight.own)?)?)?;
        let [q, k, v] = qkv.map(|x| x.f_view([1, x.size()[0], heads as i64, -1])?.f_transpose(1, 2));
        let dropout = if self.is_training { dropout.into() } else { 0.0 };
        let attended = Tensor::f_scaled_dot_product_attention(&q?, &k?, &v?, Some(mask), dropout, false, None, false)?;
        Ok(attended.f_transpose(1, 2)?.f_reshape([sights.len() as i64, -1])?.into())
    }
}
