//! Rotated captures as streams in time order.
//!
//! A flow's row belongs to the file in which the flow ends. What is open after a stream's last
//! file is written as provisional rows, and kept as a state for the file that continues it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::mpsc::Receiver;

use super::columns::Origins;
use super::feed::{File, Message};
use super::frames::Ending;
use super::output::{self, Output};
use super::tails::{self, State, Tail};
use super::{Consumer, Limits, Tally};
use crate::error::{Error, Result};
use crate::ingest::Captured;
use crate::ingest::file::{Job, Outcome, judge};
use crate::ingest::reader::Reject;
use crate::ingest::shape::{Origin, POSITIONS};
use crate::lake::manifest::{Column, DataFile, Metered, Source, Table};
use crate::resources;

/// One reading of the files. A file that turns out to be bad or a copy may already have added its
/// packets to other files' flows; then the rest are read again without it.
#[derive(Default)]
struct Attempt {
    read: BTreeMap<u64, Outcome>,
    left_out: Vec<Outcome>,
    is_spoilt: bool,
    /// The files whose stored states were taken up.
    resumed: BTreeSet<u64>,
    states: BTreeMap<u64, String>,
    warnings: Vec<String>,
}

struct Reading<'a, C: Consumer> {
    job: &'a Job<'a>,
    table: &'a Table,
    /// The numbers of the files that are read from their beginning.
    anew: &'a BTreeSet<u64>,
    limits: Limits,
    output: &'a Output<'a, C::Row>,
    attempt: Attempt,
}

pub fn read<C: Consumer>(job: &Job, mut files: Vec<File>, table: &mut Table) -> Result<Vec<Outcome>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    files.sort_by_key(|file| (file.series.clone(), file.start, file.before.is_none(), file.task.input.name.clone()));
    let known = table.ledger.sources.iter();
    let known = known.filter_map(|source| Some((source.number, &source.metered.as_ref()?.name, &source.sensor)));
    let new = files.iter().filter(|file| file.before.is_none());
    let new = new.map(|file| (file.number, &file.task.input.name, &file.task.input.sensor));
    let origin = |(number, file, sensor): (u64, &String, &String)| {
        (number, Origin { number, file: file.clone(), sensor: sensor.clone() })
    };
    let origins: Origins = known.chain(new).map(origin).collect();

    let mut anew: BTreeSet<u64> = files.iter().filter(|file| file.before.is_none()).map(|file| file.number).collect();
    let mut left_out = Vec::new();
    let (mut attempt, mut written) = loop {
        let (limits, table) = (Limits::new(job.options), &*table);
        let (mut attempt, written) = output::write::<C, _>(job, &origins, |output| {
            Reading::<C> { job, table, anew: &anew, limits, output, attempt: Attempt::default() }.all(&files)
        })?;
        files.retain(|file| attempt.read.contains_key(&file.number));
        left_out.append(&mut attempt.left_out);
        if !attempt.is_spoilt {
            break (attempt, written);
        }
        written.iter().map(|file| &file.path).chain(attempt.states.values()).for_each(|path| job.store.discard(path));
    };
    attempt.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    let number = |file: &DataFile| file.source_number().unwrap_or(0);
    let is_dropped = |file: &mut DataFile| left_out.iter().any(|outcome| outcome.source.number == number(file));
    written.extract_if(.., is_dropped).for_each(|file| job.store.discard(&file.path));
    // Of a file that is read anew, nothing stays. Of any other, all but the flows that were taken up.
    anew.retain(|number| attempt.read.contains_key(number));
    let is_taken_up = |file: &DataFile| file.provisional && attempt.resumed.contains(&number(file));
    table.files.retain(|file| !anew.contains(&number(file)) && !is_taken_up(file));
    for source in table.ledger.sources.iter_mut().filter(|source| attempt.resumed.contains(&source.number)) {
        source.metered.iter_mut().for_each(|metered| metered.state = None);
    }
    for file in std::mem::take(&mut table.files).into_iter().chain(written) {
        attempt.read.get_mut(&number(&file)).map_or(&mut table.files, |outcome| &mut outcome.files).push(file);
    }
    let columns = Column::all(&C::batch(&[], &origins)?.schema());
    let finish = |(number, mut outcome): (u64, Outcome)| {
        outcome.source.metered.iter_mut().for_each(|metered| metered.state = attempt.states.remove(&number));
        Outcome { columns: columns.clone(), ..outcome }
    };
    // A copy comes after its original.
    Ok(attempt.read.into_iter().map(finish).chain(left_out).collect())
}

impl<C: Consumer> Reading<'_, C> {
    fn all(mut self, files: &[File]) -> Result<Attempt> {
        std::thread::scope(|scope| {
            let bar = self.job.bar;
            let mut unopened = files.iter().map(|file| file.open::<C>(scope, bar));
            // The next files are decompressed while this one is metered.
            let mut opened: VecDeque<_> = unopened.by_ref().take((resources::get().threads / 2).min(8)).collect();
            for series in files.chunk_by(|a, b| a.series == b.series) {
                let mut tails = self.stored_tails(&series[0]);
                for file in series {
                    opened.extend(unopened.next());
                    opened.pop_front().map(|messages| self.one(file, messages, &mut tails)).transpose()?;
                }
                tails.into_iter().try_for_each(|tail| self.suspend(tail))?;
            }
            Ok(self.attempt)
        })
    }

    /// Those that earlier runs left in the series of `file`.
    fn stored_tails(&self, file: &File) -> Vec<Tail<C>> {
        let is_alike = |metered: &Metered| {
            metered.series == file.series && metered.holds_exports == (file.holds == Captured::Exports)
        };
        let tail = |source: &Source| {
            let metered = source.metered.clone().filter(is_alike)?;
            let state = State::Stored(metered.state.clone()?);
            (!C::SPANS_FILES || !self.anew.contains(&source.number)).then_some(Tail {
                number: source.number,
                metered,
                state,
            })
        };
        self.table.ledger.sources.iter().filter_map(tail).collect()
    }

    /// The number and the consumer of the stream that `file` continues, if anything is carried over.
    fn take_up(&mut self, file: &File, tails: &mut Vec<Tail<C>>) -> Result<Option<(u64, C)>> {
        let before = tails::take_before(tails, file);
        for other in tails.iter_mut().filter(|tail| matches!(tail.state, State::Live(_))) {
            other.state = State::Packed(other.state.pack(self.job.store)?);
        }
        let (Some(Tail { number, metered, state }), Some(start)) = (before, file.start) else { return Ok(None) };
        let is_stored = matches!(state, State::Stored(_));
        let Some(consumer) = state.unpack(self.job.store)? else { return Ok(None) };
        self.attempt.resumed.extend(is_stored.then_some(number));
        if !C::SPANS_FILES || start - metered.last <= self.limits.idle {
            return Ok(Some((if C::SPANS_FILES { metered.stream } else { file.number }, consumer)));
        }
        let mut part = self.output.part(number);
        part.add(consumer.drain(start, &self.limits))?;
        part.finish(false).map(|()| None)
    }

    fn one(&mut self, file: &File, messages: Receiver<Message<C::Item>>, tails: &mut Vec<Tail<C>>) -> Result<()> {
        let continued = self.take_up(file, tails)?;
        let is_linked = continued.is_some();
        let (stream, mut consumer) = continued.unwrap_or_else(|| (file.number, C::default()));
        let mut outcome = self.job.outcome(file.task, file.number);
        let read = self.consume(file, messages, &mut consumer, stream, &mut outcome.source);
        let known = self.table.ledger.sources.iter().chain(self.attempt.read.values().map(|outcome| &outcome.source));
        let is_copy = known.filter(|known| known.number != file.number).any(|known| known.repeats(&outcome.source));
        if read.is_err() || is_copy {
            read.or_else(|error| self.job.give_up(&file.task.input, &mut outcome, error))?;
            self.attempt.left_out.push(outcome);
            self.attempt.is_spoilt |= is_linked;
            return Ok(());
        }
        let metered = outcome.source.metered.clone().filter(|metered| metered.frames > 0);
        tails.extend(metered.map(|metered| Tail { number: file.number, metered, state: State::Live(consumer) }));
        self.attempt.read.insert(file.number, outcome);
        Ok(())
    }

    /// Feeds a file to `consumer`, and fills in its `source`.
    fn consume(
        &mut self,
        file: &File,
        messages: Receiver<Message<C::Item>>,
        consumer: &mut C,
        stream: u64,
        source: &mut Source,
    ) -> Result<()> {
        let (input, mut tally, mut rejected) = (&file.task.input, Tally::default(), Vec::new());
        if let (Some(_), Some(before)) = (file.before, &file.task.replaces) {
            let (cut, rest): (Vec<_>, _) = before.rejects.iter().cloned().partition(|rejects| rejects.provisional);
            (tally.counts, rejected) = (before.counts.clone(), rest);
            tally.counts.rejected -= cut.iter().map(|rejects| rejects.rows).sum::<u64>();
        }
        let (mut part, rejects, mut first_reject) = (self.output.part(file.number), self.job.rejects_writer(), None);
        let mut write_rejects = |tally: &mut Tally, writer: &_| -> Result<()> {
            self.job.write_rejects(writer, input, &tally.rejects)?;
            first_reject = first_reject.take().or(std::mem::take(&mut tally.rejects).into_iter().next());
            Ok(())
        };
        let summary = loop {
            match messages.recv().map_err(|_| Error::Data(format!("the reader of {} has stopped", input.name)))? {
                Message::Block(items, mut decoded) => {
                    tally.counts.add(&decoded.counts);
                    tally.rejects.append(&mut decoded.rejects);
                    part.add(consumer.feed(items, &self.limits, &mut tally))?;
                    write_rejects(&mut tally, &rejects)?;
                }
                Message::End(summary) => break summary?,
            }
        };
        consumer.end_file(&self.limits, &mut tally);
        write_rejects(&mut tally, &rejects)?;
        // The rest of a cut record may yet be written, so its reject is kept apart.
        let (last_reject, next_id) = (self.job.rejects_writer(), file.number * POSITIONS + summary.frames + 1);
        match summary.ending {
            Ending::Whole => {}
            Ending::Cut => tally.reject(next_id, "the file ends in the middle of this packet"),
            Ending::Damaged(_) => {
                let unread = summary.unread;
                tally.reject(next_id, format!("its record is damaged, so the last {unread} bytes cannot be read"));
            }
        }
        write_rejects(&mut tally, &last_reject)?;
        let place = |Reject { position, reason, .. }| (None, format!("packet {}: {reason}", position.unwrap_or(1)));
        let warning = judge(input, &tally.counts, first_reject.map(place), false)?
            .map(|cause| cause + "; see the table `rejects`");
        self.attempt
            .warnings
            .extend(warning.into_iter().chain(tally.warning.map(|cause| input.error(cause).to_string())));
        part.finish(false)?;

        rejected.extend(rejects.finish()?);
        rejected.extend(last_reject.finish()?.into_iter().map(|file| DataFile { provisional: true, ..file }));
        let before = file.before;
        source.metered = Some(Metered {
            series: file.series.clone(),
            holds_exports: file.holds == Captured::Exports,
            name: before.map_or(&input.name, |before| &before.name).clone(),
            stream,
            frames: summary.frames,
            first: before.map(|before| before.first).or(file.start).unwrap_or(0),
            last: summary.last_time.unwrap_or(0),
            state: None,
        });
        (source.content, source.counts, source.rejects) = (summary.content, tally.counts, rejected);
        Ok(())
    }

    /// Stores what is open at the end of a stream, and writes it as provisional rows.
    fn suspend(&mut self, Tail { number, metered, state }: Tail<C>) -> Result<()> {
        if matches!(state, State::Stored(_)) {
            return Ok(());
        }
        let (store, id) = (self.job.store, uuid::Uuid::new_v4().simple());
        let (path, packed) = (format!("data/{}/{}/{id}.state", self.job.schema, self.job.table), state.pack(store)?);
        let mut part = self.output.part(number);
        state.unpack(store)?.map(|consumer| part.add(consumer.drain(metered.last, &self.limits))).transpose()?;
        part.finish(true)?;
        store.write(&path, packed)?;
        self.attempt.states.insert(number, path);
        Ok(())
    }
}
