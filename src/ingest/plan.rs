//! What an ingest has to do, worked out without writing anything.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::capture::{self, Opening};
use super::input::Input;
use super::ledger::{Identity, identify};
use super::reader::Reader;
use super::text::dialect::Dialect;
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
    pub kind: Kind,
    /// It has only grown, so a capture goes on where it ended.
    pub goes_on: bool,
    why: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Capture(Opening),
    SensorLog,
    Other,
}

/// The beginning that shows a file's [`Kind`].
const KIND_BYTES: usize = 32 << 10;

impl Kind {
    /// A file that cannot be read is `Other` here; reading it gives the reason.
    fn of(input: &Input, options: &Options) -> Self {
        let wants_flows =
            options.layout.as_ref().and_then(|choice| choice.resolve().ok()).is_none_or(|layout| layout.holds_flows());
        match input.head(16) {
            Ok(head) if capture::is_capture(&head) && wants_flows => {
                Opening::of(input, options).map_or(Self::Other, Self::Capture)
            }
            _ if input.head(KIND_BYTES).is_ok_and(|head| Dialect::is_sensor_log(&head)) => Self::SensorLog,
            _ => Self::Other,
        }
    }
}

impl Task {
    fn new(input: &Input, replaces: Option<Source>, why: &'static str) -> Self {
        Self { input: input.clone(), replaces, kind: Kind::Other, goes_on: false, why }
    }

    pub fn is_traffic(&self) -> bool {
        !matches!(self.kind, Kind::Other)
    }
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
        request.options.check().map_err(|(_, cause)| Error::Usage(cause))?;
        let mut inputs = find::find(request.paths, request.only, lake.store.folder())?;
        find::name_sensors(&mut inputs, request.options)?;
        let mut table = before.cloned().unwrap_or_default();
        let options_digest = digest(&(request.options, request.mirror.then_some(VERSION)));
        let identified = identify_all(inputs, &table.ledger.sources)?;
        // Several files may claim one source. The one in its old place has the best claim.
        let mut order: Vec<usize> = (0..identified.len()).collect();
        order.sort_by_key(|&i| match identified[i] {
            (ref input, Identity::Untouched(at) | Identity::Grown(at) | Identity::Same(at)) => {
                table.ledger.sources[at].stamps.first().is_none_or(|stamp| stamp.location != input.stamp.location)
            }
            (_, Identity::New) => true,
        });
        let (mut claimed, mut found, mut tasks) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
        for i in order {
            let (input, identity) = &identified[i];
            let mut read = |replaces, why| tasks.push((i, Task::new(input, replaces, why)));
            match *identity {
                Identity::Grown(at) if claimed.insert(table.ledger.sources[at].number) => {
                    let source = &table.ledger.sources[at];
                    let task = Task::new(input, Some(source.clone()), "has grown");
                    tasks.push((i, Task { goes_on: source.options == options_digest, ..task }));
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
                        read(Some(source.clone()), "has moved");
                    } else {
                        found.entry(source.number).or_insert(input);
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

        let anew = tasks.iter().filter(|task| !task.goes_on).filter_map(|task| task.replaces.as_ref());
        let mut broken: BTreeSet<u64> = anew.filter_map(stream_of).collect();
        let mut gone = Vec::new();
        let at: HashMap<String, usize> =
            tasks.iter().enumerate().map(|(i, task)| (task.input.stamp.location.clone(), i)).collect();
        let unclaimed: Vec<Source> =
            table.ledger.sources.iter().filter(|source| !claimed.contains(&source.number)).cloned().collect();
        for source in unclaimed {
            let location = source.stamps.first().map(|stamp| stamp.location.clone()).unwrap_or_default();
            let successor = at.get(&location).map(|&i| &mut tasks[i]);
            if request.mirror || (source.unread.is_some() && successor.is_some()) {
                broken.extend(stream_of(&source));
                super::remove_source(&mut table, source.number);
                match successor {
                    Some(task) => task.why = "has changed",
                    None => gone.push(format!("{location} is gone")),
                }
            } else if let Some(task) = successor {
                tracing::warn!("{} has other content than before; its earlier rows stay in the table", task.input.name);
            }
        }
        // The captures of a stream share flows, so if one of them goes or is read anew, all are.
        let is_broken = |source: &Source| stream_of(source).is_some_and(|stream| broken.contains(&stream));
        tasks.iter_mut().for_each(|task| task.goes_on &= !task.replaces.as_ref().is_some_and(is_broken));
        for source in table.ledger.sources.iter().filter(|source| is_broken(source)) {
            let again = |input| Task::new(input, Some(source.clone()), "shares flows with a file that changed");
            tasks.extend(found.remove(&source.number).map(again));
        }
        if !request.mirror && request.options.sensor.is_none() {
            // A file that has moved stays its first sensor's.
            tasks
                .iter_mut()
                .for_each(|task| task.replaces.iter().for_each(|before| task.input.sensor = before.sensor.clone()));
        }
        let mut classified = Vec::new();
        let classify = |task: Task| Ok(Task { kind: Kind::of(&task.input, request.options), ..task });
        parallel::ordered(resources::get().threads, tasks.into_iter().map(Ok), classify, |task| {
            classified.push(task);
            Ok(())
        })?;
        let among_traffic = classified.iter().any(Task::is_traffic)
            || table.ledger.sources.iter().any(|source| source.is_traffic && found.contains_key(&source.number));
        let options = Options { among_traffic, ..request.options.clone() };
        Ok(Self { table, tasks: classified, options, options_digest, found: found.into_keys().collect(), gone })
    }

    /// Names the files as if they lay in the folder `shown`, which is also their sensor.
    pub fn shown_in(mut self, shown: &str) -> Self {
        for Task { input, .. } in &mut self.tasks {
            (input.name, input.sensor) =
                (format!("{shown}/{}", input.name.rsplit('/').next().unwrap_or_default()), shown.to_owned());
        }
        self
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
        let sniff = |task: &Task| match task.kind {
            Kind::Capture(opening) => Ok(opening.schema()),
            _ => Ok(Reader::open(&task.input, &self.options).and_then(|reader| reader.schema())),
        };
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

fn stream_of(source: &Source) -> Option<u64> {
    source.metered.as_ref().map(|metered| metered.stream)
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
