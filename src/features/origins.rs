//! The host and the hour behind each training row. They are no features, but say how much a row is evidence of.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use flowsieve_udfs::kernels::columns::{numbers, text};
use indexmap::IndexSet;

use super::selection::Selection;
use crate::error::Result;

#[derive(Default)]
pub struct Origins {
    pub hosts: Arc<IndexSet<String>>,
    pub of_row: Vec<Origin>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// Its place in `hosts`.
    pub host: Option<u32>,
    pub hour: Option<i64>,
}

impl Origins {
    /// The hosts are the sources; or in the log of one or two devices, their peers.
    pub fn of(rows: &Selection) -> Result<Self> {
        const SEVERAL: usize = 3;
        for column in ["src_ip", "dst_ip"] {
            let (mut hosts, mut of_row) = (IndexSet::new(), vec![Origin::default(); rows.labels.len()]);
            for part in rows.batches() {
                let (batch, ranks) = part?;
                let Some(own) = batch.column_by_name(column) else { break };
                let times = batch.column_by_name("ts").filter(|ts| matches!(ts.data_type(), DataType::Timestamp(..)));
                let times = times.map(numbers).transpose()?;
                let mut hours =
                    times.iter().flatten().map(|micros| micros.map(|micros| (micros / 3600e6).floor() as i64));
                for (host, rank) in text(own)?.iter().zip(ranks) {
                    let host = host.map(|host| hosts.insert_full(host.to_owned()).0 as u32);
                    of_row[rank as usize] = Origin { host, hour: hours.next().flatten() };
                }
            }
            if hosts.len() >= SEVERAL {
                return Ok(Self { hosts: Arc::new(hosts), of_row });
            }
        }
        Ok(Self::default())
    }

    pub fn take(&self, rows: impl Iterator<Item = usize>) -> Self {
        Self { hosts: self.hosts.clone(), of_row: rows.filter_map(|row| self.of_row.get(row).copied()).collect() }
    }
}
