//! CatBoost grows oblivious trees in a child process. Scoring them needs no Python.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::forest::{Forest, Node, Tree};
use super::growing::{Growth, threads};
use super::{FOREST, stored};
use crate::error::{Error, Result};
use crate::features::dataset::Dataset;
use crate::models::{Epoch, Task, Trained};
use crate::{progress, resources};

const DRIVER: &str = include_str!("catboost_driver.py");
/// The model in CatBoost's own format, for other tools.
const CBM: &str = "cbm";
/// The output of a class that has no training row.
const ABSENT: f32 = -30.0;

fn python() -> OsString {
    std::env::var_os("FLOWSIEVE_PYTHON").unwrap_or_else(|| option_env!("CATBOOST_PYTHON").unwrap_or("python3").into())
}

/// Isolated, so that no file of the working folder is imported.
fn script(text: &str) -> Command {
    let mut command = Command::new(python());
    command.args(["-I", "-c", text]).stdin(Stdio::null());
    command
}

/// Fails where training would, but at once.
pub fn find() -> Result<()> {
    let cause = match script("import importlib.util as u; raise SystemExit(not u.find_spec('catboost'))").output() {
        Ok(done) if done.status.success() => return Ok(()),
        Ok(_) => "does not have it".to_owned(),
        Err(error) => format!("cannot be started: {error}"),
    };
    Err(Error::Catboost(format!(
        "training needs its Python package, and {} {cause}; run `make native`, or set FLOWSIEVE_PYTHON to a Python that has `catboost`",
        python().display()
    )))
}

impl Growth {
    /// As [`Self::boost`], with one tree for all classes in each round.
    pub fn catboost(&self, task: &Task, rounds: usize, patience: usize) -> Result<Trained> {
        find()?;
        let spill = &resources::get().temp_dir;
        let folder = tempfile::tempdir_in(spill).map_err(Error::io(spill.display()))?;
        let write =
            |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).map_err(Error::io(spill.display()));
        // CatBoost leaves out a class that has no training row, and refuses to validate on it.
        let present: Vec<usize> =
            task.rows.class_sizes().iter().enumerate().filter(|(_, size)| **size > 0).map(|(class, _)| class).collect();
        let known: Vec<usize> = task
            .validation
            .fitting()
            .filter(|&row| present.contains(&(task.validation.labels[row] as usize)))
            .collect();
        let validation = task.validation.part(&known)?;
        let pools: Vec<(&str, &Dataset, f64)> =
            [("train", task.rows, self.class_weights), ("validation", &validation, 0.0)]
                .into_iter()
                .filter(|(_, rows, _)| !rows.labels.is_empty())
                .collect();
        for &(name, rows, power) in &pools {
            let (matrix, labels) = rows.matrix()?;
            let labels: Vec<f32> =
                labels.iter().map(|&label| present.partition_point(|&class| class < label as usize) as f32).collect();
            for (part, values) in
                [("rows", &matrix.values), ("labels", &labels), ("weights", &self.weights(rows, power))]
            {
                write(&format!("{name}.{part}"), bytemuck::cast_slice(values))?;
            }
        }
        let mut parameters = json!({
            "loss_function": "MultiClass", "iterations": rounds, "early_stopping_rounds": patience, "depth": self.depth,
            "border_count": self.bins - 1, "random_seed": task.seed >> 32 ^ task.seed & 0xffff_ffff, "thread_count": threads(task.rows),
        });
        self.parameters.iter().for_each(|&(name, value)| parameters[name] = value.into());
        let names: Vec<&str> = pools.iter().map(|(name, ..)| *name).collect();
        write(
            "job.json",
            json!({"width": task.shape.width, "pools": names, "parameters": parameters}).to_string().as_bytes(),
        )?;
        drive(folder.path(), rounds)?;

        let forest = parse::<Saved>(&folder.path().join("model.json"))?.forest(&present, task.shape.classes);
        let [training, validation]: [Vec<f64>; 2] = parse(&folder.path().join("curve.json"))?;
        let epoch = |(round, loss)| Epoch { training: Some(loss), validation: validation.get(round).copied() };
        let cbm = fs::read(folder.path().join("model.cbm")).map_err(Error::io(spill.display()))?;
        let weights = stored([(FOREST, forest.to_bytes()), (CBM, cbm)]);
        Ok(Trained { weights, curve: training.into_iter().enumerate().map(epoch).collect(), ..Trained::default() })
    }
}

fn drive(folder: &Path, rounds: usize) -> Result<()> {
    let (failed, log) = (|error: std::io::Error| Error::Catboost(error.to_string()), folder.join("log"));
    let mut command = script(DRIVER);
    let mut child = command
        .arg(folder)
        .stdout(Stdio::piped())
        .stderr(File::create(&log).map_err(failed)?)
        .spawn()
        .map_err(failed)?;
    let bar = progress::steps("CatBoost", rounds as u64);
    child
        .stdout
        .take()
        .into_iter()
        .flat_map(|lines| BufReader::new(lines).lines().map_while(Result::ok))
        .for_each(|_| bar.inc(1));
    let status = child.wait().map_err(failed)?;
    if status.success() {
        return Ok(());
    }
    let log = fs::read_to_string(log).unwrap_or_default();
    Err(Error::Catboost(format!("its training ended with {status}. {}", log.lines().last().unwrap_or_default())))
}

fn parse<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let json = fs::read(path).map_err(Error::io(path.display()))?;
    serde_json::from_slice(&json).map_err(|error| Error::Catboost(format!("its result cannot be read: {error}")))
}

/// The parts of CatBoost's JSON that matter here.
#[derive(Deserialize)]
struct Saved {
    oblivious_trees: Vec<Oblivious>,
    scale_and_bias: (f64, Vec<f64>),
}

/// Bit n of a leaf's number says whether a row is above the border of split n.
#[derive(Deserialize)]
struct Oblivious {
    /// Leaf after leaf, a value for each class.
    leaf_values: Vec<f64>,
    leaf_weights: Vec<f64>,
    splits: Option<Vec<Border>>,
}

#[derive(Deserialize)]
struct Border {
    border: f32,
    float_feature_index: u32,
}

impl Saved {
    fn forest(&self, present: &[usize], classes: usize) -> Forest {
        let ((scale, bias), mut base) = (&self.scale_and_bias, vec![ABSENT; classes]);
        present.iter().zip(bias).for_each(|(&class, &bias)| base[class] = bias as f32);
        let convert = |saved: &Oblivious| {
            let mut tree =
                Tree { class: 0, nodes: Vec::new(), values: vec![vec![0.0; saved.leaf_weights.len()]; classes] };
            saved.unfold(saved.splits.as_deref().unwrap_or_default(), 0, &mut tree.nodes);
            for (leaf, values) in saved.leaf_values.chunks_exact(present.len()).enumerate() {
                present
                    .iter()
                    .zip(values)
                    .for_each(|(&class, value)| tree.values[class][leaf] = (scale * value) as f32);
            }
            tree
        };
        Forest { base, trees: self.oblivious_trees.iter().map(convert).collect() }
    }
}

impl Oblivious {
    /// The last split is the root, which keeps the leaves in their order.
    fn unfold(&self, splits: &[Border], leaf: u32, nodes: &mut Vec<Node>) {
        let (place, cover) =
            (nodes.len(), self.leaf_weights[leaf as usize..][..1 << splits.len()].iter().sum::<f64>() as f32);
        let node = Node { feature: 0, threshold: 0.0, missing_left: true, cover, right: 0, leaf };
        let Some((split, below)) = splits.split_last() else { return nodes.push(node) };
        nodes.push(Node { feature: split.float_feature_index, threshold: split.border.next_up(), ..node });
        self.unfold(below, leaf, nodes);
        nodes[place].right = nodes.len() as u32;
        self.unfold(below, leaf + (1 << below.len()), nodes);
    }
}
