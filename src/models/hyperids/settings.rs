//! The settings, and the paper's two sets of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::features::scaling::Scaling;
use crate::models::kernels::Precision;

/// A hypergraph network and a Transformer on selected features, under a stack of CatBoost and XGBoost.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// `paper` and `paper_small` start from the paper's two sets of settings, in place of these defaults.
    pub(super) preset: Preset,
    /// Select the features by DFE-GQPSO.
    pub(super) gqpso: bool,
    /// Embed a flow with its neighbours in the hypergraph.
    pub(super) hypergraph: bool,
    /// Read the flows before each one with the Transformer.
    pub(super) transformer: bool,
    /// Learn the share of the two embeddings. Without it, each has half.
    pub(super) gate: bool,
    /// Stack CatBoost on the network.
    pub(super) catboost: bool,
    /// Stack XGBoost on the network. With neither booster, the network's own head decides.
    pub(super) xgboost: bool,
    /// Learn how to join the boosters. Without it, their probabilities are averaged.
    pub(super) meta_learner: bool,
    /// Pass the selected features on beside the hypergraph embedding, in which a flow is only one of its hyperedge's members.
    pub(super) skip: bool,
    /// Give the boosters the selected features too, beside the fused embedding.
    pub(super) stack_features: bool,
    /// With `stack_features`, add a second XGBoost that reads the features alone.
    pub(super) plain_booster: bool,
    /// Each class is weighed by N / (K · its rows), to this power.
    #[schemars(range(min = 0, max = 1))]
    pub(super) class_weights: f64,
    /// The boosters weigh a distinct training row by the number of its copies.
    pub(super) weigh_copies: bool,
    /// SMOTE raises each class's distinct rows to this share of the largest class's, unless the stage has `targets`.
    #[schemars(range(min = 0, max = 1))]
    pub(super) smote: f64,
    /// Each class is cut to this many rows, unless the stage has `targets`. At 0, none is cut.
    #[schemars(range(max = 1_000_000_000))]
    pub(super) undersample: usize,
    /// How numbers are brought to the range from 0 to 1.
    pub(super) scaling: Scaling,
    /// Of the swarm.
    #[schemars(range(min = 1, max = 1000))]
    pub(super) particles: usize,
    /// Of the swarm.
    #[schemars(range(min = 1, max = 10_000))]
    pub(super) iterations: usize,
    /// The stratified sample that subsets are judged on.
    #[schemars(range(min = 100, max = 1_000_000))]
    pub(super) selection_rows: usize,
    /// The weight of accuracy in a subset's fitness; nearer 1 keeps more features.
    #[schemars(range(min = 0, max = 1))]
    pub(super) accuracy_weight: f64,
    /// The most training flows that are stored as the hypergraph's vertices.
    #[schemars(range(min = 16, max = 131_072))]
    pub(super) vertices: usize,
    /// The nearest vertices in a flow's hyperedge.
    #[schemars(range(min = 1, max = 64))]
    pub(super) neighbors: usize,
    /// The outputs of each hypergraph layer.
    #[schemars(length(min = 1, max = 6), inner(range(min = 2, max = 1024)))]
    pub(super) hgnn_widths: Vec<usize>,
    /// The share that is dropped after each of them.
    #[schemars(range(min = 0, max = 0.95))]
    pub(super) hgnn_dropout: f32,
    /// The flows of a window.
    #[schemars(range(min = 2, max = 256))]
    pub(super) window: usize,
    /// The flows from the start of one window to the next; at most `window`. The work grows with their ratio.
    #[schemars(range(min = 1, max = 256))]
    pub(super) stride: usize,
    /// The Transformer's layers.
    #[schemars(range(min = 1, max = 12))]
    pub(super) layers: usize,
    /// Its heads of attention.
    #[schemars(range(min = 1, max = 64))]
    pub(super) heads: usize,
    /// Its width, a multiple of 16 times `heads`.
    #[schemars(range(min = 16, max = 1024))]
    pub(super) width: usize,
    /// The width of its feed-forward layers.
    #[schemars(range(min = 2, max = 4096))]
    pub(super) feed_forward: usize,
    /// The share that it drops.
    #[schemars(range(min = 0, max = 0.95))]
    pub(super) dropout: f32,
    /// The width of the fused embedding.
    #[schemars(range(min = 2, max = 1024))]
    pub(super) fused_width: usize,
    /// The network learns from one in this many of the rows, so that the boosters mostly see it on rows that it did not learn.
    #[schemars(range(min = 1, max = 100))]
    pub(super) one_in: usize,
    /// Adam's rate.
    #[schemars(range(min = 0.000001, max = 1))]
    pub(super) learning_rate: f64,
    /// Let the rate fall to zero along half a cosine.
    pub(super) anneal: bool,
    /// The rows of one step.
    #[schemars(range(min = 2, max = 4096))]
    pub(super) batch_size: usize,
    /// The most passes over the rows. By default, as many as make about a million rows, from 1 to 30.
    #[schemars(range(min = 1, max = 100_000))]
    pub(super) epochs: Option<usize>,
    /// The epochs without a better validation loss after which to stop.
    #[schemars(range(min = 1))]
    pub(super) patience: usize,
    /// `auto` multiplies in 16 bits where the processor gains by that.
    pub(super) precision: Precision,
    /// The boosters learn from a stratified sample of at most this many rows.
    #[schemars(range(min = 10))]
    pub(super) tree_rows: usize,
    /// The rounds without a better validation loss that end a booster.
    #[schemars(range(min = 1))]
    pub(super) tree_patience: usize,
    /// CatBoost's most rounds.
    #[schemars(range(min = 1, max = 100_000))]
    pub(super) catboost_rounds: usize,
    /// The depth of its trees.
    #[schemars(range(min = 1, max = 12))]
    pub(super) catboost_depth: usize,
    /// Its learning rate.
    #[schemars(range(min = 0.0001, max = 1))]
    pub(super) catboost_rate: f64,
    /// The bins of a feature in it.
    #[schemars(range(min = 2, max = 65_536))]
    pub(super) catboost_bins: usize,
    /// XGBoost's most rounds.
    #[schemars(range(min = 1, max = 100_000))]
    pub(super) xgboost_rounds: usize,
    /// The depth of its trees.
    #[schemars(range(min = 1, max = 30))]
    pub(super) xgboost_depth: usize,
    /// Its learning rate.
    #[schemars(range(min = 0.0001, max = 1))]
    pub(super) xgboost_rate: f64,
    /// The bins of a feature in it.
    #[schemars(range(min = 2, max = 65_536))]
    pub(super) xgboost_bins: usize,
    /// The least weight of a leaf in it: `min_child_weight`.
    #[schemars(range(min = 0.001))]
    pub(super) xgboost_leaf_weight: f64,
    /// The share of the rows that each of its trees sees.
    #[schemars(range(min = 0.05, max = 1))]
    pub(super) xgboost_row_share: f64,
    /// The share of the features that each of its splits chooses from, but at least 8 of them.
    #[schemars(range(min = 0.05, max = 1))]
    pub(super) xgboost_feature_share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Preset {
    Default,
    Paper,
    PaperSmall,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            preset: Preset::Default,
            skip: true,
            stack_features: true,
            plain_booster: true,
            class_weights: 0.25,
            smote: 0.02,
            scaling: Scaling::Quantile,
            accuracy_weight: 0.999,
            hgnn_dropout: 0.1,
            fused_width: 16,
            anneal: true,
            epochs: None,
            catboost_rounds: 150,
            catboost_depth: 6,
            catboost_rate: 0.3,
            catboost_bins: 128,
            xgboost_rounds: 300,
            xgboost_depth: 10,
            xgboost_leaf_weight: 0.1,
            xgboost_rate: 0.15,
            xgboost_bins: 4096,
            xgboost_row_share: 1.0,
            xgboost_feature_share: 0.3,
            one_in: 3,
            ..Self::paper_small()
        }
    }
}

impl Config {
    /// Section 4.1.
    pub(super) fn paper_small() -> Self {
        Self {
            preset: Preset::PaperSmall,
            gqpso: true,
            hypergraph: true,
            transformer: true,
            gate: true,
            catboost: true,
            xgboost: true,
            meta_learner: true,
            skip: false,
            stack_features: false,
            plain_booster: false,
            class_weights: 1.0,
            weigh_copies: true,
            smote: 1.0,
            undersample: 250_000,
            scaling: Scaling::MinMax,
            particles: 50,
            iterations: 100,
            selection_rows: 100_000,
            accuracy_weight: 0.99,
            vertices: 8192,
            neighbors: 10,
            hgnn_widths: vec![128, 64],
            hgnn_dropout: 0.3,
            window: 32,
            stride: 16,
            layers: 2,
            heads: 4,
            width: 128,
            feed_forward: 512,
            dropout: 0.1,
            fused_width: 128,
            one_in: 1,
            learning_rate: 1e-3,
            anneal: false,
            batch_size: 256,
            epochs: Some(100),
            patience: 10,
            precision: Precision::Auto,
            tree_rows: 500_000,
            tree_patience: 20,
            catboost_rounds: 500,
            catboost_depth: 8,
            catboost_rate: 0.05,
            catboost_bins: 64,
            xgboost_rounds: 500,
            xgboost_depth: 8,
            xgboost_rate: 0.05,
            xgboost_bins: 256,
            xgboost_leaf_weight: 1.0,
            xgboost_row_share: 0.8,
            xgboost_feature_share: 0.8,
        }
    }

    /// Section 4.5.
    pub(super) fn paper() -> Self {
        Self {
            preset: Preset::Paper,
            hgnn_widths: vec![128; 3],
            layers: 4,
            heads: 8,
            dropout: 0.3,
            ..Self::paper_small()
        }
    }
}
