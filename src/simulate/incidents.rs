//! The attacks, as the list that an analyst would keep.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};

use super::{Episode, micros};
use crate::error::Result;

/// Its name in a folder of captures.
pub const FILE: &str = "incidents.csv";

pub fn batch(episodes: &[Episode]) -> Result<RecordBatch> {
    let episodes = || episodes.iter().filter(|episode| episode.flows > 0);
    let time = |seconds: fn(&Episode) -> f64| {
        let times = TimestampMicrosecondArray::from_iter_values(episodes().map(|episode| micros(seconds(episode))));
        Arc::new(times.with_timezone("UTC")) as ArrayRef
    };
    let text = |cell: fn(&Episode) -> String| Arc::new(StringArray::from_iter_values(episodes().map(cell))) as ArrayRef;
    let ports = |episode: &Episode| {
        let mut ports: Vec<String> = episode.traffic.ports.iter().map(u16::to_string).collect();
        ports.dedup();
        ports.join(" ")
    };
    let columns = [
        ("start", time(|episode| episode.seconds.start.floor())),
        ("end", time(|episode| episode.seconds.end.ceil())),
        ("ip", text(|episode| episode.address.to_string())),
        ("peer", text(|episode| episode.victim.map_or_else(|| "10.0.0.0/8".to_owned(), |victim| victim.to_string()))),
        ("port", text(ports)),
        ("protocol", text(|episode| episode.traffic.protocol.to_owned())),
        ("label", text(|episode| episode.label.to_owned())),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}
