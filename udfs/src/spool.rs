//! Rows that can be read several times: in memory while the pool allows, and on disk after that.

use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::exec_datafusion_err;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use futures::TryStreamExt;

/// Batches, read or made one at a time.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub struct Spool {
    schema: SchemaRef,
    parts: Vec<Part>,
    task: Arc<TaskContext>,
}

/// A quarter of the pool: functions nest, and each also needs room to work.
pub(crate) fn budget(task: &TaskContext) -> usize {
    match task.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => limit / 4,
        _ => usize::MAX,
    }
}

struct Part {
    held: Vec<RecordBatch>,
    spilled: Option<Arc<dyn SpillFile>>,
    reservation: Arc<MemoryReservation>,
    rows: usize,
}

impl Spool {
    /// Reads the streams side by side, and keeps their rows in the order of the streams.
    pub async fn collect(
        schema: SchemaRef,
        streams: Vec<SendableRecordBatchStream>,
        task: Arc<TaskContext>,
    ) -> Result<Self> {
        let share = budget(&task) / streams.len().max(1);
        let fills = streams.into_iter().map(|stream| {
            datafusion::common::runtime::SpawnedTask::spawn(Part::fill(stream, schema.clone(), share, task.clone()))
        });
        let parts = futures::future::try_join_all(fills).await.map_err(|error| exec_datafusion_err!("{error}"))?;
        Ok(Self { schema, parts: parts.into_iter().collect::<Result<_>>()?, task })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }

    /// The bytes that a reader of this spool may hold beside it.
    pub fn budget(&self) -> usize {
        budget(&self.task)
    }

    /// The query that it belongs to.
    pub fn task(&self) -> &Arc<TaskContext> {
        &self.task
    }

    /// Whether `smote` made each row.
    pub fn synthetic(&self) -> Result<Vec<bool>> {
        let mut flags = Vec::with_capacity(self.rows());
        if let Ok(column) = self.schema.index_of("synthetic") {
            for batch in self.batches() {
                flags.extend(
                    batch?.column(column).as_boolean_opt().into_iter().flatten().map(|flag| flag == Some(true)),
                );
            }
        }
        flags.resize(self.rows(), false);
        Ok(flags)
    }

    /// One pass over the rows, always in the same order. Blocks on the disk.
    pub fn batches(&self) -> Batches {
        let passes: Vec<Batches> = self.parts.iter().map(Part::batches).collect();
        Box::new(passes.into_iter().flatten())
    }
}

impl Part {
    async fn fill(
        mut stream: SendableRecordBatchStream,
        schema: SchemaRef,
        share: usize,
        task: Arc<TaskContext>,
    ) -> Result<Self> {
        let reservation = Arc::new(MemoryConsumer::new("spool").register(task.memory_pool()));
        let mut part = Self { held: Vec::new(), spilled: None, reservation, rows: 0 };
        let mut writer = None;
        while let Some(batch) = stream.try_next().await? {
            let batch = with_schema(&batch, schema.clone())?;
            part.rows += batch.num_rows();
            let size = get_record_batch_memory_size(&batch);
            if writer.is_none() && part.reservation.size() + size <= share && part.reservation.try_grow(size).is_ok() {
                part.held.push(batch);
                continue;
            }
            let writer = match &mut writer {
                Some(writer) => writer,
                None => {
                    let file = part.spilled.insert(task.runtime_env().disk_manager.create_tmp_file("spool")?);
                    writer.insert(StreamWriter::try_new(BufWriter::new(file.open_writer()?), &schema)?)
                }
            };
            writer.write(&batch)?;
        }
        if let Some(mut writer) = writer {
            writer.finish()?;
            writer.flush()?;
        }
        Ok(part)
    }

    fn batches(&self) -> Batches {
        let (file, reservation) = (self.spilled.clone(), self.reservation.clone());
        let spilled = file.clone().into_iter().flat_map(|file| -> Batches {
            let open = || -> Result<_> {
                let path = file.path().ok_or_else(|| exec_datafusion_err!("a spill file has no path"))?;
                Ok(StreamReader::try_new_buffered(File::open(path)?, None)?)
            };
            match open() {
                Ok(reader) => Box::new(reader.map(|batch| Ok(batch?))),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        // A pass may outlive the spool, so it keeps the file and the reservation alive.
        let keep = (file, reservation);
        Box::new(self.held.clone().into_iter().map(Ok).chain(spilled).inspect(move |_| {
            let _ = &keep;
        }))
    }
}

/// The batch under `schema`, whose roles the plan's own schema lacks.
pub(crate) fn with_schema(batch: &RecordBatch, schema: SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema, batch.columns().iter().map(compact).collect(), &options)?)
}

/// A string view keeps whole Parquet pages alive; a copy keeps only its own text.
fn compact(column: &ArrayRef) -> ArrayRef {
    column.as_string_view_opt().map_or_else(|| column.clone(), |views| Arc::new(views.gc()))
}
