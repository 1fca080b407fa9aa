//! Which captures to read. Those of a stream share flows, so they are read anew all together or not at all.

use std::collections::{BTreeMap, BTreeSet};

use indicatif::ProgressBar;

use crate::ingest::input::{Hashed, Input};
use crate::ingest::task::{Kind, Task, Why};
use crate::lake::manifest::Source;

/// Adds and drops tasks, so that no packet is counted twice or lost. `found` has the sources that need no
/// reading, and `broken` the streams that have lost a file along with its rows.
pub(in crate::ingest) fn keep_streams_whole(
    tasks: &mut Vec<Task>,
    found: &mut BTreeMap<u64, Input>,
    sources: &[Source],
    mut broken: BTreeSet<u64>,
) {
    let members = || sources.iter().filter_map(|source| Some((source, source.metered.as_ref()?.stream)));
    let given: BTreeSet<u64> =
        tasks.iter().filter_map(|task| Some(task.replaces.as_ref()?.number)).chain(found.keys().copied()).collect();
    let partial: BTreeSet<u64> =
        members().filter(|(source, _)| !given.contains(&source.number)).map(|(_, stream)| stream).collect();
    let is_in =
        |task: &Task, streams: &BTreeSet<u64>| task.metered().is_some_and(|metered| streams.contains(&metered.stream));

    let kept: Vec<Task> = tasks.extract_if(.., |task| is_in(task, &partial) && task.why != Why::Grown).collect();
    if let Some(Task { input, .. }) = kept.first() {
        let (count, name) = (kept.len(), &input.name);
        tracing::warn!(
            "{count} captures, such as {name}, keep their earlier settings: they share flows with files that were not given"
        );
    }
    found.extend(kept.into_iter().filter_map(|task| Some((task.replaces?.number, task.input))));

    // Only a stream's last file can simply go on.
    let anew =
        tasks.iter().filter_map(|task| task.metered().filter(|metered| !task.goes_on || metered.state.is_none()));
    broken.extend(anew.map(|metered| metered.stream).filter(|stream| !partial.contains(stream)));
    tasks.iter_mut().for_each(|task| task.goes_on = !is_in(task, &broken));
    for (source, _) in members().filter(|(_, stream)| broken.contains(stream)) {
        tasks.extend(found.remove(&source.number).map(|input| Task::new(&input, Some(source), Why::SharesFlows)));
    }
}

/// Marks each new capture that is the beginning of another in its series.
pub(in crate::ingest) fn find_parts(tasks: &mut [Task], found: &BTreeMap<u64, Input>, sources: &[Source]) {
    let first_time = |task: &Task| match task.kind {
        Kind::Capture(opening) => opening.first_time,
        _ => None,
    };
    let known =
        sources.iter().filter_map(|source| Some((source.metered.as_ref()?.first, found.get(&source.number)?, true)));
    let to_read = tasks.iter().filter_map(|task| Some((first_time(task)?, &task.input, task.metered().is_some())));
    let mut by_time: BTreeMap<i64, Vec<(Input, bool)>> = BTreeMap::new();
    for (time, input, has_rows) in known.chain(to_read) {
        by_time.entry(time).or_default().push((input.clone(), has_rows));
    }
    for task in tasks.iter_mut().filter(|task| task.metered().is_none()) {
        let alike = first_time(task).and_then(|time| by_time.get(&time)).into_iter().flatten();
        let mut others =
            alike.filter(|(other, _)| other.series == task.input.series && other.stamp != task.input.stamp);
        // Of two equal files, one that has rows already must be the original. Two new ones are sorted out when they are read.
        let whole = others.find(|(other, has_rows)| has_more(other, &task.input).is_some_and(|more| more || *has_rows));
        if let Some((whole, _)) = whole {
            task.kind = Kind::PartOf(whole.name.clone());
        }
    }
}

/// Whether `whole` goes on after all that can be read of `part`. `None` if it does not begin with that.
fn has_more(whole: &Input, part: &Input) -> Option<bool> {
    let open = |input: &Input| input.open(&ProgressBar::hidden()).ok().map(Hashed::new);
    let (mut whole, mut part) = (open(whole)?, open(part)?);
    // Two sensors' files differ early.
    for length in [1 << 16, u64::MAX] {
        // A compressed part ends in an error.
        let _ = part.skip_to(length);
        whole.skip_to(part.content().length).ok().filter(|()| whole.content() == part.content())?;
    }
    whole.skip_to(part.content().length + 1).ok()?;
    Some(whole.content() != part.content())
}
