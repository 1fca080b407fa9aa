//! Some rows and their windows, laid out so that nothing is computed twice.

use std::ops::Range;

use datafusion::common::HashMap;
use indexmap::IndexSet;

use crate::features::matrix::{Distinct, Matrix};
use crate::features::windows::Past;
use crate::models::layers::Sight;

/// A token is a flow at its position in a window, which is the number of flows that it sees.
pub struct Tokens {
    /// Each once.
    pub flows: Matrix,
    /// For each token, its place in `flows`.
    pub flow_of: Vec<u32>,
    pub sights: Vec<Sight>,
    /// The tokens of the rows, each once.
    pub asked: Vec<u32>,
    /// For each row, its place in `asked`.
    pub answers: Vec<u32>,
}

impl Tokens {
    pub fn of(rows: &Matrix, past: &Past, range: Range<usize>) -> Self {
        let mut flows = Distinct::with_capacity(2 * range.len(), rows.width);
        let (mut flow_of, mut sights) = (Vec::new(), Vec::new());
        let mut add = |flow: u32, first: u32, count: u32| {
            flow_of.push(flow);
            sights.push(Sight { first, count, own: sights.len() as u32 });
            sights.len() as u32 - 1
        };
        // A flood fills many windows alike.
        let (mut windows, mut known) = (HashMap::<Vec<u32>, u32>::new(), HashMap::new());
        let key = |flow: u32, first: u32, count: u32| (flow, if count == 0 { 0 } else { first }, count);
        let (mut asked, mut answers) = (IndexSet::<u32, foldhash::fast::RandomState>::default(), Vec::new());
        for seen in past.seen[range.clone()].chunk_by(|a, b| a.start == b.start) {
            let longest = seen[0].start..seen.iter().map(|seen| seen.end).max().unwrap_or_default();
            let earlier: Vec<u32> = longest.map(|flow| flows.place(past.flows.row(flow))).collect();
            let first = *windows.entry(earlier).or_insert_with_key(|earlier| {
                let Some((&flow, rest)) = earlier.split_first() else { return 0 };
                let first = add(flow, 0, 0);
                known.insert(key(flow, 0, 0), first);
                known.extend(
                    rest.iter().zip(1..).map(|(&flow, count)| (key(flow, first, count), add(flow, first, count))),
                );
                first
            });
            for seen in seen {
                let own = key(flows.place(rows.row(range.start + answers.len())), first, seen.len() as u32);
                let token = *known.entry(own).or_insert_with(|| add(own.0, own.1, own.2));
                answers.push(asked.insert_full(token).0 as u32);
            }
        }
        Self { flows: flows.rows, flow_of, sights, asked: asked.into_iter().collect(), answers }
    }
}
