//! What an ingest has to do, worked out without writing anything.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::capture::planning::{find_parts, keep_streams_whole};
use super::input::Input;
use super::ledger::{Identity, identify};
use super::reader::Reader;
use super::task::{Kind, Task, Why};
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

pub struct Plan {
    /// The table, less the sources that leave it, and with the stamps of moved files.
    pub(super) table: Table,
    pub(super) tasks: Vec<Task>,
    pub(super) options: Options,
    pub(super) digests: Digests,
    /// The sources that were found again and need no reading, by their numbers.
    pub(super) found: BTreeMap<u64, Input>,
    gone: Vec<String>,
}

/// The digests of the options that bear on tables, and of those that bear on captures.
pub(super) struct Digests {
    pub tables: String,
    pub captures: String,
}

impl Digests {
    fn of(request: &Request) -> Self {
        let Options { sensor, idle_timeout, active_timeout, open_flows, captures, .. } = request.options;
        let for_tables = Options {
            idle_timeout: None,
            active_timeout: None,
            open_flows: None,
            captures: None,
            ..request.options.clone()
        };
        let version = request.mirror.then_some(VERSION);
        Self {
            tables: digest(&(for_tables, version)),
            captures: digest(&(sensor, idle_timeout, active_timeout, open_flows, captures, version)),
        }
    }

    fn fit(&self, source: &Source) -> bool {
        [&self.tables, &self.captures].contains(&&source.options)
            && (source.unread.is_none() || source.read_by == VERSION)
    }
}

impl Request<'_> {
    /// Its files, but for those in the folder `lake`.
    pub(super) fn inputs(&self, lake: Option<&std::path::Path>) -> Result<Vec<Input>> {
        self.options.check().map_err(|(_, cause)| Error::Usage(cause))?;
        let mut inputs = find::find(self.paths, self.only, lake)?;
        find::name_sensors(&mut inputs, self.options)?;
        Ok(inputs)
    }
}

impl Plan {
    pub fn new(lake: &Lake, before: Option<&Table>, request: &Request) -> Result<Self> {
        let inputs = request.inputs(lake.store.folder())?;
        let (table, options) = (before.cloned().unwrap_or_default(), request.options.clone());
        let mut plan = Self {
            table,
            tasks: Vec::new(),
            options,
            digests: Digests::of(request),
            found: BTreeMap::new(),
            gone: Vec::new(),
        };
        let claimed = plan.claim_sources(inputs, request.mirror)?;
        let broken = plan.drop_unclaimed(&claimed, request.mirror);
        let Self { table, tasks, found, options, .. } = &mut plan;
        keep_streams_whole(tasks, found, &table.ledger.sources, broken);
        if !request.mirror && options.sensor.is_none() {
            // A file that has moved stays its first sensor's.
            tasks
                .iter_mut()
                .for_each(|task| task.replaces.iter().for_each(|before| task.input.sensor = before.sensor.clone()));
        }
        *tasks = parallel::map(std::mem::take(tasks), |task| task.classified(options))?;
        find_parts(tasks, found, &table.ledger.sources);
        let mut known = table.ledger.sources.iter().filter(|source| found.contains_key(&source.number));
        options.among_traffic = tasks.iter().any(Task::is_traffic) || known.any(|source| source.is_traffic);
        Ok(plan)
    }

    /// Sorts the inputs into tasks and sources found again. Returns the numbers of the sources that some input is.
    fn claim_sources(&mut self, inputs: Vec<Input>, mirror: bool) -> Result<BTreeSet<u64>> {
        let sources = &mut self.table.ledger.sources;
        let mut identified: Vec<_> = identify_all(inputs, sources, mirror)?.into_iter().enumerate().collect();
        // Several files may claim one source. A capture that has grown comes first, then the file in the old place.
        identified.sort_by_key(|(_, (input, identity))| {
            let (is_grown_capture, is_in_old_place) = match *identity {
                Identity::Grown(at) => (sources[at].metered.is_some(), sources[at].is_at(&input.stamp.location)),
                Identity::Untouched(at) | Identity::Same(at) => (false, sources[at].is_at(&input.stamp.location)),
                Identity::New => (false, false),
            };
            Reverse((is_grown_capture, is_in_old_place))
        });
        let (mut claimed, mut tasks) = (BTreeSet::new(), BTreeMap::new());
        for (position, (input, identity)) in identified {
            let (Identity::Untouched(at) | Identity::Same(at) | Identity::Grown(at)) = identity else {
                tasks.insert(position, Task::new(&input, None, Why::New));
                continue;
            };
            let source = &mut sources[at];
            let (is_first, has_moved) = (
                claimed.insert(source.number),
                mirror && (source.sensor != input.sensor || !source.is_at(&input.stamp.location)),
            );
            let why = match identity {
                Identity::Grown(_) if is_first => Why::Grown,
                Identity::Grown(_) => Why::New,
                // The cause may have been a permission or the network, and not the file.
                _ if is_first && matches!(source.unread, Some(Unread::SetAside(_))) => Why::SetAside,
                _ if is_first && mirror && source.is_traffic && source.unread.is_some() => Why::WasPart,
                _ if is_first && !self.digests.fit(source) => Why::OtherSettings,
                _ if is_first && has_moved => Why::Moved,
                _ => {
                    if !source.stamps.contains(&input.stamp) {
                        source
                            .stamps
                            .retain(|stamp| stamp.location != input.stamp.location && find::is_in_place(stamp));
                        source.stamps.push(input.stamp.clone());
                    }
                    self.found.extend(is_first.then_some((source.number, input)));
                    continue;
                }
            };
            let goes_on = why == Why::Grown && self.digests.fit(source) && !has_moved;
            tasks.insert(position, Task { goes_on, ..Task::new(&input, is_first.then_some(source), why) });
        }
        self.tasks = tasks.into_values().collect();
        Ok(claimed)
    }

    /// Takes out the sources that no input is, where they are to go. Returns the streams of captures that they leave.
    fn drop_unclaimed(&mut self, claimed: &BTreeSet<u64>, mirror: bool) -> BTreeSet<u64> {
        let at: HashMap<String, usize> =
            self.tasks.iter().enumerate().map(|(i, task)| (task.input.stamp.location.clone(), i)).collect();
        let unclaimed = self.table.ledger.sources.iter().filter(|source| !claimed.contains(&source.number));
        let mut broken = BTreeSet::new();
        for source in unclaimed.cloned().collect::<Vec<_>>() {
            let location = source.stamps.first().map(|stamp| stamp.location.clone()).unwrap_or_default();
            let successor = at.get(&location).map(|&i| &mut self.tasks[i]).filter(|task| task.replaces.is_none());
            if mirror || (source.unread.is_some() && at.contains_key(&location)) {
                broken.extend(source.metered.map(|metered| metered.stream));
                super::remove_source(&mut self.table, source.number);
                match successor {
                    Some(task) => task.why = Why::Changed,
                    None => self.gone.push(format!("{location} is gone")),
                }
            } else if let Some(task) = successor {
                tracing::warn!("{} has other content than before; its earlier rows stay in the table", task.input.name);
            }
        }
        broken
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
        self.tasks.iter().map(Task::reason).chain(self.gone.iter().cloned()).collect()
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

fn identify_all(inputs: Vec<Input>, sources: &[Source], mirror: bool) -> Result<Vec<(Input, Identity)>> {
    let stamped: HashMap<_, _> =
        sources.iter().enumerate().flat_map(|(i, source)| source.stamps.iter().map(move |stamp| (stamp, i))).collect();
    let one = |input: Input| {
        // A file that cannot be read is new here; reading it gives the reason.
        let touched = || identify(&input, sources, mirror).unwrap_or(Identity::New);
        let identity = stamped.get(&input.stamp).map_or_else(touched, |&i| Identity::Untouched(i));
        (input, identity)
    };
    parallel::map(inputs, one)
}
