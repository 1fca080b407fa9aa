//! What an ingest has to do, worked out without writing anything.

use std::collections::{BTreeSet, HashMap};

use super::input::Input;
use super::ledger::{Identity, identify};
use super::reader::Reader;
use super::{Options, find, merge_columns};
use crate::error::{Error, Result};
use crate::lake::Lake;
use crate::lake::manifest::{Column, Source, Table, Unread, digest};
use crate::{VERSION, parallel, resources};

pub struct Request<'a> {
    pub paths: &'a [String],
    /// Patterns for the names of the files in folders.
    pub only: &'a [String],
    pub options: &'a Options,
    /// The table holds these files and no others, as if it had been made from nothing.
    pub mirror: bool,
}

/// A file to read, under the number of the source that it replaces if there is one.
pub(super) struct Task {
    pub input: Input,
    pub replaces: Option<Source>,
    why: &'static str,
}

pub struct Plan {
    /// The table, less the sources that leave it, and with the stamps of moved files.
    pub(super) table: Table,
    pub(super) tasks: Vec<Task>,
    pub(super) options: Options,
    pub(super) options_digest: String,
    /// The numbers of the sources that were found again, and need no reading.
    pub(super) found: BTreeSet<u64>,
    gone: Vec<String>,
}

impl Plan {
    pub fn new(lake: &Lake, before: Option<&Table>, request: &Request) -> Result<Self> {
        request.options.zone().map_err(Error::Usage)?;
        let inputs = find::find(request.paths, request.only, lake.store.folder())?;
        let mut table = before.cloned().unwrap_or_default();
        let options_digest = digest(&(request.options, request.mirror.then_some(VERSION)));
        let mut identified = identify_all(inputs, &table.ledger.sources)?;
        // Several files may claim one source. The one in its old place has the best claim.
        let mut order: Vec<usize> = (0..identified.len()).collect();
        order.sort_by_key(|&i| match identified[i] {
            (ref input, Identity::Untouched(at) | Identity::Grown(at) | Identity::Same(at)) => {
                table.ledger.sources[at].stamps.first().is_none_or(|stamp| stamp.location != input.stamp.location)
            }
            (_, Identity::New) => true,
        });
        let (mut claimed, mut found, mut tasks) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for i in order {
            let (input, identity) = &mut identified[i];
            let mut read = |replaces, why| tasks.push((i, Task { input: input.clone(), replaces, why }));
            match *identity {
                Identity::Grown(at) if claimed.insert(table.ledger.sources[at].number) => {
                    read(Some(table.ledger.sources[at].clone()), "has grown")
                }
                Identity::New | Identity::Grown(_) => read(None, "is new"),
                Identity::Untouched(at) | Identity::Same(at) => {
                    let source = &mut table.ledger.sources[at];
                    let first = claimed.insert(source.number);
                    let moved = source.sensor != input.sensor
                        || source.stamps.first().is_none_or(|s| s.location != input.stamp.location);
                    // The cause may have been a permission or the network, and not the file.
                    if first && matches!(source.unread, Some(Unread::SetAside(_))) {
                        read(Some(source.clone()), "was set aside, and is tried again");
                    } else if first
                        && (source.options != options_digest || (source.unread.is_some() && source.read_by != VERSION))
                    {
                        read(Some(source.clone()), "was read with other settings");
                    } else if first && moved && request.mirror {
                        read(Some(Source { sensor: input.sensor.clone(), ..source.clone() }), "has moved");
                    } else {
                        found.insert(source.number);
                        if !source.stamps.contains(&input.stamp) {
                            source
                                .stamps
                                .retain(|stamp| stamp.location != input.stamp.location && find::is_in_place(stamp));
                            source.stamps.push(input.stamp.clone());
                        }
                    }
                }
            }
        }
        tasks.sort_by_key(|(i, _)| *i);
        let mut tasks: Vec<Task> = tasks.into_iter().map(|(_, task)| task).collect();

        let mut gone = Vec::new();
        let at: HashMap<String, usize> =
            tasks.iter().enumerate().map(|(i, task)| (task.input.stamp.location.clone(), i)).collect();
        let unclaimed: Vec<Source> =
            table.ledger.sources.iter().filter(|source| !claimed.contains(&source.number)).cloned().collect();
        for source in unclaimed {
            let location = source.stamps.first().map(|stamp| stamp.location.clone()).unwrap_or_default();
            let successor = at.get(&location).map(|&i| &mut tasks[i]);
            if request.mirror || (source.unread.is_some() && successor.is_some()) {
                super::remove_source(&mut table, source.number);
                match successor {
                    Some(task) => task.why = "has changed",
                    None => gone.push(format!("{location} is gone")),
                }
            } else if let Some(task) = successor {
                tracing::warn!("{} has other content than before; its earlier rows stay in the table", task.input.name);
            }
        }
        Ok(Self { table, tasks, options: request.options.clone(), options_digest, found, gone })
    }

    /// Each change to the files; none if the table's rows will stay as they are.
    pub fn changes(&self) -> Vec<String> {
        self.tasks
            .iter()
            .map(|task| format!("{} {}", task.input.name, task.why))
            .chain(self.gone.iter().cloned())
            .collect()
    }

    /// The table's columns, as far as the beginnings of the files show them.
    pub fn columns(&self) -> Result<Vec<Column>> {
        let replaced: BTreeSet<u64> =
            self.tasks.iter().filter_map(|task| Some(task.replaces.as_ref()?.number)).collect();
        let ledger = &self.table.ledger;
        let staying = ledger.sources.iter().filter(|source| !replaced.contains(&source.number));
        let mut shapes: Vec<Vec<Column>> = staying.filter_map(|source| ledger.columns_of(source).cloned()).collect();
        let mut errors = Vec::new();
        let sniff = |task: &Task| Ok(Reader::open(&task.input, &self.options).and_then(|reader| reader.schema()));
        parallel::ordered(resources::get().threads, self.tasks.iter().map(Ok), sniff, |schema| {
            match schema {
                Ok(schema) => shapes.push(Column::all(&schema)),
                Err(error) => errors.push(error),
            }
            shapes.dedup();
            Ok(())
        })?;
        match errors.into_iter().next() {
            Some(error) if shapes.is_empty() => Err(error),
            _ => Ok(merge_columns(shapes.iter())),
        }
    }
}

fn identify_all(inputs: Vec<Input>, sources: &[Source]) -> Result<Vec<(Input, Identity)>> {
    let stamped: HashMap<_, _> =
        sources.iter().enumerate().flat_map(|(i, source)| source.stamps.iter().map(move |stamp| (stamp, i))).collect();
    let one = |input: Input| {
        // A file that cannot be read is new here; reading it gives the reason.
        let touched = || identify(&input, sources).unwrap_or(Identity::New);
        let identity = stamped.get(&input.stamp).map_or_else(touched, |&i| Identity::Untouched(i));
        Ok((input, identity))
    };
    let mut identified = Vec::new();
    parallel::ordered(resources::get().threads, inputs.into_iter().map(Ok), one, |pair| {
        identified.push(pair);
        Ok(())
    })?;
    Ok(identified)
}
