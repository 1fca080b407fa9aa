//! A forest laid out to score a block of rows at once.
//!
//! Each value first becomes a byte: how many of its feature's thresholds it has reached. A small tree
//! then tests every node on all rows, 64 to an instruction and without a branch. A large one is walked.
//! An oblivious tree needs one test for each level. Leaves are added in XGBoost's order, so the sums are its own to the last bit.

use std::collections::BTreeMap;

use super::forest::{Forest, Node, Tree};
use crate::features::matrix::Matrix;
use crate::models::kernels::vectorized;

/// Four AVX-512 registers of bytes.
const BLOCK: usize = 256;
const MOST_THRESHOLDS: usize = u8::MAX as usize;
/// The leaves that a byte can number.
const SMALL: usize = 256;
/// The rows that walk a tree side by side, to hide each other's loads.
const ABREAST: usize = 16;

const LANES: usize = 8;
type Lanes = [f32; LANES];

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Block<T>([T; BLOCK]);

pub struct Evaluator {
    base: Vec<f32>,
    /// The features that some node tests.
    features: Vec<usize>,
    columns: Vec<Column>,
    trees: Vec<(Shape, Vec<Leaves>)>,
    /// Every tree's leaves, and then padding.
    values: Vec<f32>,
    /// If every leaf has a value for every class: those, side by side, in place of `values`.
    shares: Vec<Vec<Lanes>>,
}

/// One byte of a row. A feature has several if it has many thresholds.
struct Column {
    /// Its place in `features`.
    feature: usize,
    missing_left: bool,
    thresholds: Vec<f32>,
}

enum Shape {
    /// Each level's column and bin, from the root down.
    Oblivious(Vec<(u32, u8)>),
    Small(Vec<Test>),
    Large(Vec<Step>),
}

/// A row whose leaf so far is `from`, and whose byte is above `bin`, moves to the leaf `to`.
#[derive(Clone, Copy)]
struct Test {
    column: u32,
    bin: u8,
    from: u8,
    to: u8,
}

/// A leaf leads to itself.
#[derive(Clone, Copy)]
struct Step {
    column: u32,
    bin: u8,
    next: [u32; 2],
    leaf: u32,
}

/// What a tree adds to one class.
struct Leaves {
    class: usize,
    start: usize,
}

impl Evaluator {
    pub fn new(forest: &Forest) -> Self {
        let mut sets: BTreeMap<(u32, bool), (usize, Vec<f32>)> = BTreeMap::new();
        for node in forest.trees.iter().flat_map(|tree| &tree.nodes).filter(|node| !node.is_leaf()) {
            sets.entry((node.feature, node.missing_left)).or_default().1.push(node.threshold);
        }
        let (mut features, mut columns) = (Vec::new(), Vec::new());
        for (&(feature, missing_left), (first, thresholds)) in &mut sets {
            thresholds.sort_unstable_by(f32::total_cmp);
            thresholds.dedup();
            if features.last() != Some(&(feature as usize)) {
                features.push(feature as usize);
            }
            *first = columns.len();
            let column = |some: &[f32]| Column { feature: features.len() - 1, missing_left, thresholds: some.to_vec() };
            columns.extend(thresholds.chunks(MOST_THRESHOLDS).map(column));
        }
        let locate = |node: &Node| {
            let (first, thresholds) = &sets[&(node.feature, node.missing_left)];
            let rank = thresholds.partition_point(|&threshold| threshold < node.threshold);
            ((first + rank / MOST_THRESHOLDS) as u32, (rank % MOST_THRESHOLDS) as u8)
        };
        let classes = forest.base.len();
        let is_wide = forest.trees.iter().all(|tree| tree.values.len() == classes);
        let side_by_side = |tree: &Tree| {
            let lanes = |leaf, first| {
                std::array::from_fn(|lane| tree.values.get(first + lane).map_or(0.0, |own: &Vec<f32>| own[leaf]))
            };
            (0..tree.values[0].len())
                .flat_map(|leaf| (0..classes).step_by(LANES).map(move |first| lanes(leaf, first)))
                .collect()
        };
        let (mut values, shares) = (Vec::new(), forest.trees.iter().filter(|_| is_wide).map(side_by_side).collect());
        let mut lay_out = |tree: &Tree| {
            let leaves = tree.values.iter().zip(tree.class..).filter(|_| !is_wide).map(|(own, class)| {
                values.extend(own);
                Leaves { class, start: values.len() - own.len() }
            });
            (Shape::of(tree, locate), leaves.collect())
        };
        let trees = forest.trees.iter().map(&mut lay_out).collect();
        values.resize(values.len() + SMALL, 0.0);
        Self { base: forest.base.clone(), features, columns, trees, values, shares }
    }

    /// Each row's sum for each class.
    pub fn score(&self, rows: &Matrix) -> Matrix {
        let classes = self.base.len();
        let mut output = Matrix { values: vec![0.0; rows.rows() * classes], width: classes };
        let mut values = vec![Block([0.0; BLOCK]); self.features.len()];
        let mut bytes = vec![Block([0; BLOCK]); self.columns.len()];
        for (block, output) in rows.values.chunks(BLOCK * rows.width).zip(output.values.chunks_mut(BLOCK * classes)) {
            for (values, &feature) in values.iter_mut().zip(&self.features) {
                values.0.iter_mut().zip(block.chunks_exact(rows.width)).for_each(|(value, row)| *value = row[feature]);
            }
            vectorized(
                #[inline(always)]
                || {
                    for (column, bytes) in self.columns.iter().zip(&mut bytes) {
                        column.rank(&values[column.feature], bytes);
                    }
                    if self.shares.is_empty() {
                        self.add_by_class(&bytes, output)
                    } else {
                        self.add_by_row(&bytes, output)
                    }
                },
            );
        }
        output
    }

    #[inline(always)]
    fn add_by_class(&self, bytes: &[Block<u8>], output: &mut [f32]) {
        let mut sums: Vec<Block<f32>> = self.base.iter().map(|&base| Block([base; BLOCK])).collect();
        for (shape, leaves) in &self.trees {
            match shape.reach(bytes) {
                Reached::Few(reached) => {
                    for &Leaves { class, start } in leaves {
                        let values = &self.values[start..start + SMALL];
                        sums[class]
                            .0
                            .iter_mut()
                            .zip(&reached.0)
                            .for_each(|(sum, &leaf)| *sum += values[usize::from(leaf)]);
                    }
                }
                Reached::Many(reached) => {
                    for &Leaves { class, start } in leaves {
                        sums[class]
                            .0
                            .iter_mut()
                            .zip(&*reached)
                            .for_each(|(sum, &leaf)| *sum += self.values[start + leaf as usize]);
                    }
                }
            }
        }
        for (row, output) in output.chunks_exact_mut(sums.len()).enumerate() {
            output.iter_mut().zip(&sums).for_each(|(output, sums)| *output = sums.0[row]);
        }
    }

    #[inline(always)]
    fn add_by_row(&self, bytes: &[Block<u8>], output: &mut [f32]) {
        let (classes, width) = (self.base.len(), self.base.len().div_ceil(LANES));
        let mut sums = vec![[0.0; LANES]; BLOCK * width];
        sums.chunks_exact_mut(width).for_each(|row| row.as_flattened_mut()[..classes].copy_from_slice(&self.base));
        for ((shape, _), shares) in self.trees.iter().zip(&self.shares) {
            let reached = match shape.reach(bytes) {
                Reached::Few(reached) => reached.0.map(u32::from),
                Reached::Many(reached) => *reached,
            };
            for part in 0..width {
                for (row, &leaf) in reached.iter().enumerate() {
                    let (sum, share) = (&mut sums[row * width + part], shares[leaf as usize * width + part]);
                    *sum = std::array::from_fn(|lane| sum[lane] + share[lane]);
                }
            }
        }
        for (output, sums) in output.chunks_exact_mut(classes).zip(sums.chunks_exact(width)) {
            output.copy_from_slice(&sums.as_flattened()[..classes]);
        }
    }
}

impl Column {
    #[inline(always)]
    fn rank(&self, values: &Block<f32>, bytes: &mut Block<u8>) {
        const AT_ONCE: usize = 64;
        let missing = if self.missing_left { f32::NAN } else { f32::INFINITY };
        for (values, bytes) in values.0.as_chunks::<AT_ONCE>().0.iter().zip(bytes.0.as_chunks_mut::<AT_ONCE>().0) {
            let (mut filled, mut reached) = ([0.0; AT_ONCE], [0_u32; AT_ONCE]);
            for lane in 0..AT_ONCE {
                filled[lane] = if values[lane].is_nan() { missing } else { values[lane] };
            }
            for &threshold in &self.thresholds {
                for lane in 0..AT_ONCE {
                    reached[lane] += u32::from(filled[lane] >= threshold);
                }
            }
            for lane in 0..AT_ONCE {
                bytes[lane] = reached[lane] as u8;
            }
        }
    }
}

impl Shape {
    fn of(tree: &Tree, locate: impl Fn(&Node) -> (u32, u8)) -> Self {
        if tree.values[0].len() <= SMALL {
            if let Some(levels) = levels(&tree.nodes, 0, &locate) {
                return Self::Oblivious(levels);
            }
            let test = |node: &Node| {
                let (column, bin) = locate(node);
                Test { column, bin, from: node.leaf as u8, to: tree.nodes[node.right as usize].leaf as u8 }
            };
            return Self::Small(tree.nodes.iter().filter(|node| !node.is_leaf()).map(test).collect());
        }
        let step = |(node, place): (&Node, u32)| {
            let ((column, bin), next) =
                if node.is_leaf() { ((0, 0), [place; 2]) } else { (locate(node), [place + 1, node.right]) };
            Step { column, bin, next, leaf: node.leaf }
        };
        Self::Large(tree.nodes.iter().zip(0..).map(step).collect())
    }

    #[inline(always)]
    fn reach(&self, bytes: &[Block<u8>]) -> Reached {
        match self {
            Self::Oblivious(levels) => {
                let mut leaves = Block([0; BLOCK]);
                for &(column, bin) in levels {
                    for (leaf, &byte) in leaves.0.iter_mut().zip(&bytes[column as usize].0) {
                        *leaf = 2 * *leaf + u8::from(byte > bin);
                    }
                }
                Reached::Few(leaves)
            }
            Self::Small(tests) => Reached::Few(sweep(tests, bytes)),
            Self::Large(steps) => Reached::Many(walk(steps, bytes).into()),
        }
    }
}

/// Each row's leaf.
#[expect(clippy::large_enum_variant, reason = "it lives in registers")]
enum Reached {
    Few(Block<u8>),
    Many(Box<[u32; BLOCK]>),
}

/// The test of each level from a node down, if all nodes of a level share one.
fn levels(nodes: &[Node], place: usize, locate: &impl Fn(&Node) -> (u32, u8)) -> Option<Vec<(u32, u8)>> {
    let node = &nodes[place];
    if node.is_leaf() {
        return Some(Vec::new());
    }
    let below = levels(nodes, place + 1, locate)?;
    (below == levels(nodes, node.right as usize, locate)?).then(|| [vec![locate(node)], below].concat())
}

/// A row stands at the leftmost leaf below the node that it has reached. Parents come first, so just
/// the rows that have reached a node stand at its leftmost leaf when it is tested.
#[inline(always)]
fn sweep(tests: &[Test], bytes: &[Block<u8>]) -> Block<u8> {
    let mut leaves = Block([0; BLOCK]);
    for &Test { column, bin, from, to } in tests {
        for (leaf, &byte) in leaves.0.iter_mut().zip(&bytes[column as usize].0) {
            *leaf = if (*leaf == from) & (byte > bin) { to } else { *leaf };
        }
    }
    leaves
}

#[inline(always)]
fn walk(steps: &[Step], bytes: &[Block<u8>]) -> [u32; BLOCK] {
    let mut reached = [0; BLOCK];
    for (group, places) in reached.as_chunks_mut::<ABREAST>().0.iter_mut().enumerate() {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for (row, place) in places.iter_mut().enumerate() {
                let step = &steps[*place as usize];
                let next = step.next[usize::from(bytes[step.column as usize].0[group * ABREAST + row] > step.bin)];
                moved |= std::mem::replace(place, next) != next;
            }
        }
    }
    reached.map(|place| steps[place as usize].leaf)
}
