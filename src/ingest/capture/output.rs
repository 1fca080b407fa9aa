//! A stream's rows to data files, encoded on every thread.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use datafusion::arrow::datatypes::SchemaRef;

use super::Consumer;
use super::columns::Origins;
use crate::error::{Error, Result};
use crate::ingest::file::Job;
use crate::lake::manifest::DataFile;
use crate::lake::writer::TableWriter;
use crate::{parallel, resources};

/// The rows of a row group. A thread holds these flows, their columns and their encoding.
fn group_rows() -> usize {
    let resources = resources::get();
    (resources.memory / resources.threads / (32 << 10)).clamp(4 << 10, 32 << 10)
}

struct Group<R> {
    writer: Arc<TableWriter>,
    rows: Vec<R>,
    /// On a writer's last group: whether its rows are provisional.
    ends: Option<bool>,
}

pub struct Output<'a, R> {
    job: &'a Job<'a>,
    schema: SchemaRef,
    sender: SyncSender<Group<R>>,
}

/// The rows that end in one file.
pub struct Part<'a, R> {
    sender: &'a SyncSender<Group<R>>,
    writer: Arc<TableWriter>,
    rows: Vec<R>,
}

/// Runs `produce`, and writes the rows that it gives its output.
pub fn write<C: Consumer, T: Send>(
    job: &Job,
    origins: &Origins,
    produce: impl FnOnce(&Output<C::Row>) -> Result<T> + Send,
) -> Result<(T, Vec<DataFile>)> {
    let (sender, groups) = sync_channel(1);
    let (output, mut files) = (Output { job, schema: C::batch(&[], origins)?.schema(), sender }, Vec::new());
    std::thread::scope(|scope| {
        let producer = scope.spawn(move || produce(&output));
        let encode = |Group { writer, rows, ends }| {
            let batch = C::batch(&rows, origins)?;
            drop(rows);
            Ok((writer.encode(&[batch])?, writer, ends))
        };
        let written = parallel::ordered(
            resources::get().threads,
            groups.into_iter().map(Ok),
            encode,
            |(encoded, writer, ends)| {
                writer.append(encoded)?;
                if let Some(provisional) = ends {
                    files.extend(writer.finish()?.into_iter().map(|file| DataFile { provisional, ..file }));
                }
                Ok(())
            },
        );
        let produced = producer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((written.and(produced)?, files))
    })
}

impl<R> Output<'_, R> {
    pub fn part(&self, number: u64) -> Part<'_, R> {
        Part { sender: &self.sender, writer: Arc::new(self.job.writer(self.schema.clone(), number)), rows: Vec::new() }
    }
}

impl<R> Part<'_, R> {
    pub fn add(&mut self, rows: Vec<R>) -> Result<()> {
        let full = group_rows();
        for row in rows {
            self.rows.push(row);
            if self.rows.len() == full {
                self.send(None)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, provisional: bool) -> Result<()> {
        self.send(Some(provisional))
    }

    fn send(&mut self, ends: Option<bool>) -> Result<()> {
        let group = Group { writer: self.writer.clone(), rows: std::mem::take(&mut self.rows), ends };
        // The writer's own error is the one that is reported.
        self.sender.send(group).map_err(|_| Error::Lake("writing has stopped".to_owned()))
    }
}
