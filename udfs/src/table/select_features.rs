use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use rayon::prelude::*;
use serde::Deserialize;

use super::{Call, Function, bind, column, default_label, features, rows, within};
use crate::Doc;
use crate::kernels::columns::numbers;
use crate::kernels::gqpso::{Attractor, Found, Merit, Swarm};
use crate::kernels::hash::hash_values;
use crate::kernels::information::{Contingency, bin_edges};
use crate::kernels::strata::Strata;
use crate::kernels::subset_tree::SubsetTree;
use crate::spool::{Batches, Spool};

pub const FUNCTION: Function = Function {
    doc: Doc {
        name: "select_features",
        syntax: "select_features(t, label => 'label', method => 'variation'|'mutual_information'|'gqpso', top => NULL, threshold => 0)",
        description: "A row for each feature, best first: `feature`, `score` and `selected`. Selected are the features that \
            score above `threshold`, and at most `top` of them. A `train` stage takes the result as `select`.\n\n\
            `variation` scores a number by σ/|μ|, and a category by the same ratio for the indicator of its commonest \
            value. `mutual_information`, the default, scores in nats against the label, on labelled rows; NULL is a value, \
            and a number with over 64 values is cut into 64 bins of equal counts. If the rows do not fit in `--memory`, it \
            uses a stratified sample, and logs that.\n\n\
            `gqpso` [searches subsets](hyperids.md#selection) with a particle swarm, and selects only features of the fittest. \
            A feature's score is the share of particles whose own best subset has it. It alone takes these arguments:\n\n\
            | Argument | Default | |\n|---|---|---|\n\
            | `particles`, `iterations` | 50, 100 | |\n\
            | `weight` | 0.95 | Of accuracy in the fitness; nearer 1 keeps more features |\n\
            | `sigma` | 0.2 | The deviation of the Gaussian noise |\n\
            | `attractor` | `'mixed'` | `'global'` draws particles to the swarm's best alone |\n\
            | `rows`, `seed` | 20000, 0 | The stratified sample that subsets are judged on, without `synthetic` rows |\n\
            | `curve` | `false` | `true` gives the convergence curve instead: `iteration`, from 0, and the best subset's `fitness`, `accuracy` and number of `features` |",
    },
    bind: bind::<SelectFeatures>,
};

const BINS: usize = 64;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Method {
    Variation,
    #[default]
    MutualInformation,
    Gqpso,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct SelectFeatures {
    label: Option<String>,
    method: Method,
    top: Option<usize>,
    threshold: f64,
    particles: Option<usize>,
    iterations: Option<usize>,
    weight: Option<f64>,
    sigma: Option<f64>,
    attractor: Option<Attractor>,
    rows: Option<usize>,
    seed: u64,
    curve: bool,
}

impl SelectFeatures {
    fn label(&self, input: &Schema) -> Result<Option<usize>> {
        match (&self.label, &self.method) {
            (None, Method::Variation) => Ok(None),
            (label, _) => column(input, &label.clone().unwrap_or_else(default_label)).map(Some),
        }
    }

    fn swarm(&self) -> Result<Swarm> {
        let counts = [self.particles, self.iterations, self.rows];
        let is_tuned = counts.iter().any(Option::is_some) || self.weight.or(self.sigma).is_some();
        if (is_tuned || self.attractor.is_some() || self.curve) && !matches!(self.method, Method::Gqpso) {
            return plan_err!("only `label`, `top` and `threshold` apply to this method; add method => 'gqpso'");
        }
        for ((name, most), count) in
            [("particles", 1000), ("iterations", 10_000), ("rows", 1_000_000)].into_iter().zip(counts)
        {
            within(name, count.unwrap_or(1), most)?;
        }
        if [self.weight, self.sigma].iter().flatten().any(|share| !(0.0..=1.0).contains(share)) {
            return plan_err!("`weight` and `sigma` must be from 0 to 1");
        }
        let usual = Swarm::default();
        Ok(Swarm {
            particles: self.particles.unwrap_or(usual.particles),
            iterations: self.iterations.unwrap_or(usual.iterations),
            weight: self.weight.unwrap_or(usual.weight),
            sigma: self.sigma.unwrap_or(usual.sigma),
            attractor: self.attractor.unwrap_or(usual.attractor),
            rows: self.rows.unwrap_or(usual.rows),
            seed: self.seed,
        })
    }

    fn search(&self, input: &Spool, features: &[usize], label: usize) -> Result<Found> {
        let (swarm, mut strata) = (self.swarm()?, Strata::of(input, Some(label), features)?);
        // A synthetic row on one side would give away its parent on the other.
        let synthetic = input.synthetic()?;
        strata.0.values_mut().for_each(|members| members.retain(|member| !synthetic[member.row as usize]));
        strata.shuffle(self.seed, false);
        strata.sample(swarm.rows);
        let classes = strata.labelled().zip(0..);
        let (positions, labels): (Vec<u32>, Vec<u32>) =
            classes.flat_map(|((_, members), class)| members.iter().map(move |member| (member.row, class))).unzip();
        if labels.first() == labels.last() || features.is_empty() {
            return exec_err!(
                "select_features: gqpso needs a feature column, and labelled rows of two classes or more"
            );
        }
        let rows = rows::gather(input, &positions)?.project(features)?;
        Ok(swarm.search(&SubsetTree::new(rows.columns(), labels)?))
    }

    /// `scores` tells also which features may be selected.
    fn ranking<'a>(&self, names: impl Iterator<Item = &'a String>, scores: Vec<(f64, bool)>) -> Vec<ArrayRef> {
        let mut ranked: Vec<_> = names.zip(scores).collect();
        ranked.sort_by(|(_, a), (_, b)| b.1.cmp(&a.1).then(b.0.total_cmp(&a.0)));
        let selected = ranked.iter().enumerate().map(|(rank, &(_, (score, is_eligible)))| {
            is_eligible && score > self.threshold && self.top.is_none_or(|top| rank < top)
        });
        vec![
            Arc::new(StringArray::from_iter_values(ranked.iter().map(|(name, _)| name))),
            Arc::new(Float64Array::from_iter_values(ranked.iter().map(|(_, (score, _))| *score))),
            Arc::new(BooleanArray::from(selected.collect::<Vec<_>>())),
        ]
    }
}

impl Call for SelectFeatures {
    fn fields(&self, input: &Schema) -> Result<Vec<Field>> {
        use DataType::{Boolean, Float64, Int64, Utf8};
        self.label(input)?;
        self.swarm()?;
        within("top", self.top.unwrap_or(1), u32::MAX as usize)?;
        let columns = match self.curve {
            true => vec![("iteration", Int64), ("fitness", Float64), ("accuracy", Float64), ("features", Int64)],
            false => vec![("feature", Utf8), ("score", Float64), ("selected", Boolean)],
        };
        Ok(columns.into_iter().map(|(name, kind)| Field::new(name, kind, false)).collect())
    }

    fn run(&self, input: Spool, output: SchemaRef) -> Result<Batches> {
        let label = self.label(input.schema())?;
        let features = features(input.schema(), label);
        let names = features.iter().map(|&i| input.schema().field(i).name());
        let all_eligible = |scores: Vec<f64>| scores.into_iter().map(|score| (score, true)).collect();
        let columns = match (&self.method, label) {
            (Method::Gqpso, Some(label)) => match self.search(&input, &features, label)? {
                Found { curve, .. } if self.curve => convergence(&curve),
                Found { support, selected, .. } => self.ranking(names, support.into_iter().zip(selected).collect()),
            },
            (Method::MutualInformation, Some(label)) => {
                self.ranking(names, all_eligible(mutual_information(&input, &features, label)?))
            }
            _ => self.ranking(names, all_eligible(variation(&input, &features)?)),
        };
        Ok(Box::new(std::iter::once(Ok(RecordBatch::try_new(output, columns)?))))
    }
}

fn convergence(curve: &[Merit]) -> Vec<ArrayRef> {
    vec![
        Arc::new(Int64Array::from_iter_values(0..curve.len() as i64)),
        Arc::new(Float64Array::from_iter_values(curve.iter().map(|merit| merit.fitness))),
        Arc::new(Float64Array::from_iter_values(curve.iter().map(|merit| merit.accuracy))),
        Arc::new(Int64Array::from_iter_values(curve.iter().map(|merit| merit.features as i64))),
    ]
}

fn variation(input: &Spool, features: &[usize]) -> Result<Vec<f64>> {
    let is_numeric = |i: &usize| input.schema().field(*i).data_type().is_numeric();
    let numeric: Vec<usize> = features.iter().copied().filter(is_numeric).collect();
    let moments = rows::moments(input, &numeric)?;
    let score = |feature: &usize| match numeric.binary_search(feature) {
        Ok(i) => Ok(moments[i].variation()),
        Err(_) => {
            let strata = Strata::of(input, Some(*feature), &[])?;
            let commonest = strata.0.values().map(Vec::len).max().unwrap_or(1);
            Ok((input.rows().saturating_sub(commonest) as f64 / commonest as f64).sqrt())
        }
    };
    features.iter().map(score).collect()
}

fn mutual_information(input: &Spool, features: &[usize], label: usize) -> Result<Vec<f64>> {
    let mut strata = Strata::of(input, Some(label), features)?;
    let fitting = input.budget() / (16 * input.schema().fields().len());
    if input.rows() > fitting {
        tracing::warn!("select_features: to fit in memory, it uses a sample of {fitting} of {} rows", input.rows());
        strata.shuffle(0, false);
        strata.sample(fitting);
    }
    let mut positions: Vec<u32> = strata.labelled().flat_map(|(_, members)| members).map(|member| member.row).collect();
    positions.sort_unstable();
    let rows = rows::gather(input, &positions)?;
    let classes = hash_values(rows.column(label))?;
    let score = |&feature: &usize| {
        let mut counts = Contingency::default();
        discrete(rows.column(feature))?.into_iter().zip(&classes).for_each(|(value, &class)| counts.add(value, class));
        Ok(counts.mutual_information())
    };
    features.par_iter().map(score).collect()
}

fn discrete(column: &ArrayRef) -> Result<Vec<u64>> {
    if !column.data_type().is_numeric() {
        return hash_values(column);
    }
    let values = numbers(column)?;
    let edges = bin_edges(values.iter().flatten().collect(), BINS);
    Ok(values
        .iter()
        .map(|value| value.map_or(u64::MAX, |value| edges.partition_point(|&edge| edge < value) as u64))
        .collect())
}
