//! The fast paths against their definitions, on random forests.

use proptest::prelude::*;
use rand::{Rng as _, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::evaluator::Evaluator;
use super::forest::{Forest, Node, Tree};
use crate::features::matrix::Matrix;

const WIDTH: usize = 5;

fn grow(tree: &mut Tree, leaves: usize, cover: f32, random: &mut Xoshiro256PlusPlus) {
    let (place, feature, threshold) = (tree.nodes.len(), random.random_range(0..WIDTH as u32), value(random));
    let leaf = tree.values[0].len() as u32;
    tree.nodes.push(Node { feature, threshold, missing_left: random.random(), cover, right: 0, leaf });
    if leaves == 1 {
        return tree.values.iter_mut().for_each(|values| values.push(random.random_range(-1.0..1.0)));
    }
    let (left, share) = (random.random_range(1..leaves), random.random_range(0.05..0.95));
    grow(tree, left, cover * share, random);
    tree.nodes[place].right = tree.nodes.len() as u32;
    grow(tree, leaves - left, cover * (1.0 - share), random);
}

/// Few enough values that rows meet thresholds, and enough for a feature to need several bytes.
fn value(random: &mut Xoshiro256PlusPlus) -> f32 {
    random.random_range(-400..400) as f32
}

fn forest_and_rows(seed: u64, leaves: usize, rows: usize) -> (Forest, Matrix) {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let spans = if random.random() { [(0, 2), (1, 1), (0, 1), (1, 1), (0, 2)] } else { [(0, 2); 5] };
    let trees = spans.map(|(class, classes)| {
        let mut tree = Tree { class, nodes: Vec::new(), values: vec![Vec::new(); classes] };
        grow(&mut tree, leaves, 1e6, random);
        tree
    });
    let values = (0..rows * WIDTH).map(|_| if random.random_bool(0.1) { f32::NAN } else { value(random) }).collect();
    (Forest { base: vec![0.5, -0.25], trees: trees.into() }, Matrix { values, width: WIDTH })
}

/// The class's output where only the features in the bits of `known` are, and the others follow the training rows.
fn expected(forest: &Forest, row: &[f32], class: usize, known: usize) -> f64 {
    fn below(tree: &Tree, values: &[f32], place: usize, row: &[f32], known: usize) -> f64 {
        let node = &tree.nodes[place];
        let (children, of) = ([place + 1, node.right as usize], |child| below(tree, values, child, row, known));
        match known >> node.feature & 1 {
            _ if node.is_leaf() => values[node.leaf as usize].into(),
            1 => of(children[usize::from(!node.goes_left(row))]),
            _ => children
                .map(|child| of(child) * f64::from(tree.nodes[child].cover) / f64::from(node.cover))
                .iter()
                .sum(),
        }
    }
    let of_tree = |tree: &Tree| Some(below(tree, tree.values.get(class.checked_sub(tree.class)?)?, 0, row, known));
    f64::from(forest.base[class]) + forest.trees.iter().filter_map(of_tree).sum::<f64>()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn blocks_score_as_one_row_walks(seed: u64, leaves in prop_oneof![1..20_usize, 255..258_usize, 900..1000_usize], rows in 0..600_usize) {
        let (forest, rows) = forest_and_rows(seed, leaves, rows);
        let scored = Evaluator::new(&forest).score(&rows);
        prop_assert_eq!(scored.rows(), rows.rows());
        for (row, outputs) in rows.iter().zip(scored.iter()) {
            for (class, &output) in outputs.iter().enumerate() {
                prop_assert!((f64::from(output) - expected(&forest, row, class, usize::MAX)).abs() < 1e-5);
            }
        }
    }

    #[test]
    fn oblivious_trees_score_as_one_row_walks(seed: u64, depth in 0..10_usize) {
        fn unfold(tree: &mut Tree, levels: &[Node]) {
            let (place, leaf) = (tree.nodes.len(), tree.values[0].len() as u32);
            tree.nodes.push(Node { leaf, right: 0, ..levels[0] });
            if levels.len() == 1 {
                return tree.values[0].push(leaf as f32);
            }
            unfold(tree, &levels[1..]);
            tree.nodes[place].right = tree.nodes.len() as u32;
            unfold(tree, &levels[1..]);
        }
        let ((other, rows), mut tree) = (forest_and_rows(seed, 10, 300), Tree { values: vec![Vec::new()], ..Tree::default() });
        unfold(&mut tree, &other.trees[0].nodes[..=depth]);
        let forest = Forest { base: vec![0.0], trees: vec![tree] };
        let walked: Vec<f32> = rows.iter().map(|row| expected(&forest, row, 0, usize::MAX) as f32).collect();
        prop_assert_eq!(Evaluator::new(&forest).score(&rows).values, walked);
    }

    #[test]
    fn shapley_values_are_the_mean_gain_over_all_subsets(seed: u64, leaves in 1..60_usize, class in 0..2_usize) {
        let (forest, rows) = forest_and_rows(seed, leaves, 1);
        let (base, contributions) = forest.shapley(rows.row(0), class, forest.depth());
        let (worth, factorial) = (|known| expected(&forest, rows.row(0), class, known), |n: usize| (1..=n).product::<usize>() as f64);
        prop_assert!((base - worth(0)).abs() < 1e-9);
        for (feature, contribution) in contributions.into_iter().enumerate() {
            let gain = |known: usize| {
                let size = known.count_ones() as usize;
                factorial(size) * factorial(WIDTH - 1 - size) / factorial(WIDTH) * (worth(known | 1 << feature) - worth(known))
            };
            let exact: f64 = (0..1 << WIDTH).filter(|known| known >> feature & 1 == 0).map(gain).sum();
            prop_assert!((contribution - exact).abs() < 1e-9, "{contribution} {exact}");
        }
    }
}
