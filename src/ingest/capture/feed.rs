//! One capture's packets, decoded on a thread of their own and handed over in blocks.

use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::Scope;

use indicatif::ProgressBar;

use super::frames::{self, Ending};
use super::link::Left;
use super::packet::Packet;
use super::{Consumer, Opening, Tally, is_wild};
use crate::error::Result;
use crate::ingest::Captured;
use crate::ingest::guard::decoding;
use crate::ingest::input::Hashed;
use crate::ingest::shape::POSITIONS;
use crate::ingest::task::Task;
use crate::lake::manifest::{Content, Metered};

/// Large enough to share among threads, and small enough to stay in their caches.
const BLOCK_FRAMES: u64 = 16 << 10;
const BLOCKS_AHEAD: usize = 4;

/// A capture to read.
pub struct File<'a> {
    pub task: &'a Task,
    pub number: u64,
    /// Only files of one series can continue each other.
    pub series: String,
    pub holds: Captured,
    /// The time of its first new frame, if it has one.
    pub start: Option<i64>,
    /// What an earlier run read of it, which is not read again.
    pub before: Option<&'a Metered>,
}

pub enum Message<I> {
    Block(Vec<I>, Tally),
    End(Result<Summary>),
}

pub struct Summary {
    pub content: Content,
    pub frames: u64,
    pub last_time: Option<i64>,
    pub ending: Ending,
    /// The bytes from a damaged record on.
    pub unread: u64,
}

impl<'a> File<'a> {
    pub fn new(task: &'a Task, number: u64, opening: Opening) -> Self {
        let before = task.metered().filter(|before| task.goes_on && before.frames > 0);
        let (series, holds, start) = match before {
            Some(before) => (
                before.series.clone(),
                if before.holds_exports { Captured::Exports } else { Captured::Traffic },
                Some(before.last),
            ),
            None => (task.input.series.clone(), opening.holds, opening.first_time),
        };
        Self { task, number, series, holds, start, before }
    }

    /// Starts reading. The thread ends with the file, or when the receiver is dropped.
    pub fn open<'scope, C: Consumer<Item: 'scope>>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        bar: &'scope ProgressBar,
    ) -> Receiver<Message<C::Item>> {
        let (sender, receiver) = sync_channel(BLOCKS_AHEAD);
        scope.spawn(move || {
            let summary = decoding(&self.task.input, || self.decode::<C>(bar, &sender));
            let _ = sender.send(Message::End(summary));
        });
        receiver
    }

    fn decode<C: Consumer>(&self, bar: &ProgressBar, sender: &SyncSender<Message<C::Item>>) -> Result<Summary> {
        let (input, known) = (&self.task.input, self.before.map_or(0, |before| before.frames));
        let mut reader = Hashed::new(input.open(bar)?);
        let (mut items, mut tally, mut frames, mut last_times) = (Vec::new(), Tally::default(), 0, [None; 2]);
        let ending = frames::read(&mut reader, |frame| {
            (frames, last_times) = (frames + 1, [last_times[1], Some(frame.time)]);
            if frames <= known {
                return ControlFlow::Continue(());
            }
            let row_id = self.number * POSITIONS + frames;
            match Packet::decode(&frame, row_id).and_then(|(packet, payload)| C::item(packet, payload)) {
                Ok(item) => items.push(item),
                Err(Left::Skipped(kind)) => tally.counts.skip(kind, 1),
                Err(Left::Rejected(reason)) => tally.reject(row_id, reason),
                Err(Left::UnknownLink(link)) => {
                    tally.reject(row_id, format!("frames of link type {link} are not read"))
                }
            }
            if frames % BLOCK_FRAMES == 0 {
                let block = std::mem::replace(&mut items, Vec::with_capacity(BLOCK_FRAMES as usize));
                if sender.send(Message::Block(block, std::mem::take(&mut tally))).is_err() {
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        });
        let ending = ending.map_err(|error| input.error(error))?;
        let _ = sender.send(Message::Block(items, tally));
        let mut unread = 0;
        if let Ending::Damaged(byte) = ending {
            reader.skip_to(u64::MAX).map_err(|error| input.unreadable(&error))?;
            let length = reader.content().length;
            if byte < length / 2 {
                let place = format!("packet {}, at byte {byte} of {length}", frames + 1);
                return Err(input.error(format!("{place}: its record is damaged, and the rest cannot be read")));
            }
            // The file is known by its sound part, so that it has only grown if the rest is mended.
            (unread, reader) = (length - byte, Hashed::new(input.open(&ProgressBar::hidden())?));
            reader.skip_to(byte).map_err(|error| input.unreadable(&error))?;
        }
        let last_time = match last_times {
            [Some(before), Some(last)] if is_wild(last, before) => Some(before),
            [_, last] => last,
        };
        Ok(Summary { content: reader.content(), frames, last_time, ending, unread })
    }
}
