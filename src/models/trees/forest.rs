//! Grown trees, in the form that a bundle stores.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Debug, Serialize, Deserialize)]
pub struct Forest {
    /// Each class's output before any tree.
    pub base: Vec<f32>,
    pub trees: Vec<Tree>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tree {
    /// The first class that it adds to.
    pub class: usize,
    /// A node comes before its left subtree, and that before its right one.
    pub nodes: Vec<Node>,
    /// For each class that it adds to, the leaves' values from left to right.
    pub values: Vec<Vec<f32>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Node {
    pub feature: u32,
    /// A lesser value goes left.
    pub threshold: f32,
    pub missing_left: bool,
    /// The weight of the training rows that came here.
    pub cover: f32,
    /// 0 in a leaf.
    pub right: u32,
    /// The leftmost leaf below it.
    pub leaf: u32,
}

impl Node {
    pub fn is_leaf(&self) -> bool {
        self.right == 0
    }

    pub fn goes_left(&self, row: &[f32]) -> bool {
        let value = row[self.feature as usize];
        value < self.threshold || (self.missing_left && value.is_nan())
    }
}

/// The parts of XGBoost's JSON that matter here.
mod saved {
    use serde::Deserialize;

    #[derive(Deserialize)]
    pub struct File {
        pub learner: Learner,
    }

    #[derive(Deserialize)]
    pub struct Learner {
        pub learner_model_param: Parameters,
        pub gradient_booster: Booster,
    }

    #[derive(Deserialize)]
    pub struct Parameters {
        /// A list, as text.
        pub base_score: String,
    }

    #[derive(Deserialize)]
    pub struct Booster {
        pub model: Model,
    }

    #[derive(Deserialize)]
    pub struct Model {
        pub tree_info: Vec<usize>,
        pub trees: Vec<Tree>,
    }

    #[derive(Deserialize)]
    pub struct Tree {
        pub left_children: Vec<i32>,
        /// For a leaf with a value for every class, its place in `leaf_weights`.
        pub right_children: Vec<i32>,
        pub split_indices: Vec<u32>,
        /// For a leaf with one value, that value.
        pub split_conditions: Vec<f32>,
        pub default_left: Vec<u8>,
        pub sum_hessian: Vec<f32>,
        pub leaf_weights: Option<Vec<f32>>,
    }
}

impl Forest {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("numbers and lists are serialisable")
    }

    pub fn from_xgboost(json: &[u8]) -> Result<Self> {
        let unread = |error: serde_json::Error| Error::Xgboost(format!("its trees cannot be read: {error}"));
        let saved::File { learner } = serde_json::from_slice(json).map_err(unread)?;
        let base: Vec<f32> = serde_json::from_str(&learner.learner_model_param.base_score).map_err(unread)?;
        let saved::Model { tree_info, trees } = learner.gradient_booster.model;
        let convert = |(saved, class): (saved::Tree, usize)| {
            let classes = if saved.leaf_weights.is_some() { base.len() } else { 1 };
            let mut tree = Tree { class, nodes: Vec::new(), values: vec![Vec::new(); classes] };
            tree.copy(&saved, 0);
            tree
        };
        Ok(Self { trees: trees.into_iter().zip(tree_info).map(convert).collect(), base })
    }
}

impl Tree {
    fn copy(&mut self, saved: &saved::Tree, index: usize) {
        let (place, right) = (self.nodes.len(), saved.right_children[index] as usize);
        self.nodes.push(Node {
            feature: saved.split_indices[index],
            threshold: saved.split_conditions[index],
            missing_left: saved.default_left[index] != 0,
            cover: saved.sum_hessian[index],
            right: 0,
            leaf: self.values[0].len() as u32,
        });
        if let Ok(left) = usize::try_from(saved.left_children[index]) {
            self.copy(saved, left);
            self.nodes[place].right = self.nodes.len() as u32;
            return self.copy(saved, right);
        }
        let leaf = match &saved.leaf_weights {
            Some(weights) => &weights[right * self.values.len()..],
            None => &saved.split_conditions[index..],
        };
        self.values.iter_mut().zip(leaf).for_each(|(values, &value)| values.push(value));
    }
}
