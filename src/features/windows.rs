//! Windows over a stream of flows, for the models that read a sequence.

use std::ops::Range;

use datafusion::arrow::datatypes::Schema;
use flowsieve_udfs::context::times::{HOUR, is_timed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::matrix::Matrix;

/// It divides the positions that a file has, so no stretch spans two files.
const FILE_STRETCH: u64 = 4000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Time,
    File,
}

/// A window begins every `stride` flows. A flow sits in the first window that reaches it, and sees the flows before it there.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub length: usize,
    pub stride: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Windows {
    pub frame: Frame,
    pub order: Order,
    /// The columns that put the flows in order.
    pub inputs: Vec<String>,
}

impl Frame {
    /// The flows that the flow at this position sees.
    pub fn earlier(self, position: usize) -> usize {
        position.checked_sub(self.length).map_or(position, |beyond| self.length - self.stride + beyond % self.stride)
    }
}

impl Windows {
    /// `None` if the table has no such order.
    pub fn over(table: &Schema, frame: Frame, order: Order) -> Option<Self> {
        let names: &[&str] = match order {
            Order::Time if is_timed(table) => &["ts", "duration", "sensor"],
            Order::File if table.index_of("row_id").is_ok() => &["row_id"],
            _ => return None,
        };
        let inputs = names.iter().filter(|name| table.index_of(name).is_ok()).map(|name| (*name).to_owned()).collect();
        Some(Self { frame, order, inputs })
    }

    /// Positions count from the start of each stretch of this length, so a bounded look back finds them.
    pub fn stretch(&self) -> u64 {
        if self.order == Order::Time { HOUR } else { FILE_STRETCH }
    }
}

/// The flows before each of some rows in its window, encoded.
pub struct Past {
    pub flows: Matrix,
    /// For each row, those of `flows` that it sees. Rows that share a window begin alike.
    pub seen: Vec<Range<usize>>,
}

impl Past {
    pub fn none(rows: &Matrix) -> Self {
        Self { flows: rows.take([]), seen: vec![0..0; rows.rows()] }
    }

    /// That of one row, for this many.
    pub fn repeated(&self, row: usize, rows: usize) -> Self {
        Self { flows: self.flows.take(self.seen[row].clone()), seen: vec![0..self.seen[row].len(); rows] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_sees_the_start_of_the_first_window_that_reaches_it() {
        let seen =
            |length, stride| (0..9).map(|position| Frame { length, stride }.earlier(position)).collect::<Vec<_>>();
        assert_eq!(seen(4, 2), [0, 1, 2, 3, 2, 3, 2, 3, 2]);
        assert_eq!(seen(4, 4), [0, 1, 2, 3, 0, 1, 2, 3, 0]);
        assert_eq!(seen(4, 1), [0, 1, 2, 3, 3, 3, 3, 3, 3]);
    }
}
