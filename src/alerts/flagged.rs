//! The flagged flows of a scored table.

use datafusion::arrow::array::{Array, BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::DataType;
use flowsieve_udfs::kernels::columns::{numbers, ports, text};
use flowsieve_udfs::scalar::label::BENIGN;
use indexmap::IndexSet;

use super::episodes::Flow;
use crate::error::Result;

/// The columns that are read, where a table has them.
pub const COLUMNS: [&str; 9] =
    ["predicted", "attack_score", "sensor", "src_ip", "dst_ip", "dst_port", "source_file", "ts", "duration"];

#[derive(Default)]
pub struct Flagged {
    pub flows: Vec<Flow>,
    pub texts: Texts,
    seen: u64,
}

#[derive(Default)]
pub struct Texts(IndexSet<String, foldhash::fast::RandomState>);

impl Texts {
    fn number(&mut self, text: Option<&str>) -> u32 {
        text.map_or(0, |text| {
            1 + self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.to_owned()).0) as u32
        })
    }

    pub fn get(&self, number: u32) -> Option<&str> {
        number.checked_sub(1).map(|index| self.0[index as usize].as_str())
    }
}

impl Flagged {
    /// Takes the table's next rows.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let predicted = text(batch.column(batch.schema_ref().index_of("predicted")?))?;
        let is_flagged: BooleanArray =
            predicted.iter().map(|class| class.is_some_and(|class| class != BENIGN)).collect();
        let rows = filter_record_batch(batch, &is_flagged)?;
        let column = |name| {
            rows.column_by_name(name).cloned().unwrap_or_else(|| new_null_array(&DataType::Null, rows.num_rows()))
        };
        let mut numbered = |name| Ok(text(&column(name))?.iter().map(|text| self.texts.number(text)).collect());
        let [classes, sensors, sources, destinations, files]: [Result<Vec<u32>>; 5] =
            ["predicted", "sensor", "src_ip", "dst_ip", "source_file"].map(&mut numbered);
        let (classes, sensors, sources, destinations, files) = (classes?, sensors?, sources?, destinations?, files?);
        let (starts, durations) = (numbers(&column("ts"))?, numbers(&column("duration"))?);
        let (scores, ports) = (numbers(&column("attack_score"))?, ports(&column("dst_port"))?);
        let has_times = matches!(column("ts").data_type(), DataType::Timestamp(..));
        self.flows.extend(is_flagged.values().set_indices().enumerate().map(|(row, place)| {
            let is_timed = has_times && starts.is_valid(row);
            let length = if durations.is_valid(row) { durations.value(row).clamp(0.0, 1e9) * 1e6 } else { 0.0 };
            Flow {
                sensor: sensors[row],
                class: classes[row],
                hosts: [sources[row], destinations[row]],
                side: 0,
                port: ports[row],
                file: files[row],
                times: if is_timed {
                    [starts.value(row) as i64, (starts.value(row) + length.round()) as i64]
                } else {
                    [0; 2]
                },
                is_timed,
                attack_score: scores.value(row) as f32,
                position: self.seen + place as u64,
            }
        }));
        self.seen += batch.num_rows() as u64;
        Ok(())
    }
}
