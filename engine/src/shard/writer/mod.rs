//! Takes drafts to the log, and acknowledges them in order once they are there.
//!
//! A draft *waits* while it has no file or no allocated space. Once *placed* it has its offsets and
//! lies in the tail. Only when it is *acknowledged* does it enter the index, where readers see it.

mod clock;
mod outcomes;
mod placing;
mod unsealed;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::open_file::OpenFile;
use super::supply::{Demand, Supply};
use super::{AppendError, Appended, Event, Log, Origin, Outbox};
use crate::disk::{DiskError, Ring};
use crate::housekeeping::{Granted, Task};
use crate::index::{Entry, Index, KeyEntry};
use crate::record::Draft;
use crate::replication::Feed;
use crate::{FileStart, Job, Now, Options, Timestamp};

pub(super) struct Writer<A> {
    options: Options,
    feed: Feed,
    supply: Supply,
    /// The first is being written and the last is being filled; mostly they are the same.
    files: VecDeque<OpenFile>,
    waiting: VecDeque<Waiting<A>>,
    waiting_bytes: usize,
    placed: VecDeque<Placed<A>>,
    /// These are the index entries of all placed records, in order.
    placed_entries: VecDeque<Entry>,
    placed_keys: VecDeque<KeyEntry>,
    /// These are the broker's own appends that are written and wait for a sync, each with its end.
    unsynced: VecDeque<(A, Appended, u32)>,
    /// This is the memory held by closed files' indexes until the segment manager has written them.
    unwritten_indexes: BTreeMap<FileStart, usize>,
    last_stored_at: Timestamp,
    clock: clock::ClockHistory,
    grown_slots: Vec<usize>,
    grew: bool,
    closing: bool,
}

struct Waiting<A> {
    draft: Draft,
    slot: usize,
    origin: Origin,
    token: A,
    deadline: Option<Duration>,
}

struct Placed<A> {
    /// It is `None` once its producer has been told that replicas are missing.
    token: Option<A>,
    appended: Appended,
    origin: Origin,
    stored_at: Timestamp,
    slot: usize,
    file: FileStart,
    end: u32,
    records: u32,
    keys: u32,
}

impl<A> Writer<A> {
    pub(super) fn new(
        shard: usize,
        options: &Options,
        feed: Feed,
        last_stored_at: Timestamp,
    ) -> Self {
        Self {
            options: *options,
            feed,
            supply: Supply::new(shard, options.file_bytes),
            files: VecDeque::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            placed: VecDeque::new(),
            placed_entries: VecDeque::new(),
            placed_keys: VecDeque::new(),
            unsynced: VecDeque::new(),
            unwritten_indexes: BTreeMap::new(),
            last_stored_at,
            clock: clock::ClockHistory::default(),
            grown_slots: Vec::new(),
            grew: false,
            closing: false,
        }
    }

    pub(super) fn handle_allocated<R>(
        &mut self,
        outcome: Result<Granted, Arc<DiskError>>,
        now: Now,
        outbox: &mut Outbox<A, R>,
    ) {
        let asked = self.supply.answered();
        match outcome {
            Ok(granted) => match self
                .files
                .iter_mut()
                .find(|file| file.start == granted.start)
            {
                Some(file) => file.allocated = granted.allocated,
                None => self.supply.spare = Some(granted),
            },
            Err(cause) => {
                let refusal = AppendError::Disk(Arc::clone(&cause));
                self.refuse_waiting(&refusal, asked.is_some_and(|asked| asked.essential), outbox);
                self.supply.back_off(cause, now.steady);
            }
        }
    }

    fn refuse_waiting<R>(&mut self, refusal: &AppendError, all: bool, outbox: &mut Outbox<A, R>) {
        for waiting in std::mem::take(&mut self.waiting) {
            if all || waiting.origin != Origin::Broker {
                self.waiting_bytes -= waiting.draft.size();
                outbox
                    .events
                    .push_back(Event::Appended(waiting.token, Err(refusal.clone())));
            } else {
                self.waiting.push_back(waiting);
            }
        }
    }

    /// Does all that can be done now, and says whether a file went to be sealed.
    pub(super) fn drive<R>(
        &mut self,
        now: Now,
        ring: &mut dyn Ring,
        log: &mut Log,
        outbox: &mut Outbox<A, R>,
    ) -> bool {
        if self.feed.waits() {
            self.follow_replication(log, outbox);
        }
        let mut sealed = self.seal_finished(now, log, outbox);
        while let Some(size) = self.waiting.front().map(|waiting| waiting.draft.size())
            && self.make_room(size, now, log)
            && let Some(Waiting {
                mut draft,
                slot,
                origin,
                token,
                ..
            }) = self.waiting.pop_front()
        {
            self.waiting_bytes -= size;
            self.place(&mut draft, slot, (origin, token), now, log);
        }
        while let Some(waiting) = self
            .waiting
            .pop_front_if(|waiting| waiting.deadline.is_some_and(|end| end <= now.steady))
        {
            self.waiting_bytes -= waiting.draft.size();
            outbox
                .events
                .push_back(Event::Appended(waiting.token, Err(AppendError::NoFile)));
        }
        if self.closing {
            // No more space is asked for, so what still lacks room will get none.
            if !self.supply.is_asking() {
                self.refuse_waiting(&AppendError::Closing, true, outbox);
            }
            if let Some(spare) = self.supply.spare.take() {
                outbox.jobs.push_back(Task::Discard(spare.start).into());
            }
        }
        if let Some(file) = self.files.back_mut() {
            file.closing |= self.closing || file.expires <= now.steady;
        }
        sealed |= self.seal_finished(now, log, outbox);
        if let Some(file) = self.files.front_mut() {
            file.start_io(
                ring,
                (&log.tail, &self.feed),
                self.options.sync_flush,
                now.steady,
            );
        }
        self.ask_for_space(now, outbox);
        sealed
    }

    fn ask_for_space<R>(&mut self, now: Now, outbox: &mut Outbox<A, R>) {
        if self.closing {
            return;
        }
        let filling = self.files.back().filter(|file| !file.closing);
        let nearly_full = |file: &OpenFile| {
            file.buffered > self.options.file_bytes / 4 * 3
                || file.index_bytes > self.options.index_bytes() / 4 * 3
        };
        let first = self.waiting.front();
        let demand = Demand {
            bytes: self.waiting_bytes,
            essential_bytes: first
                .filter(|it| it.origin == Origin::Broker)
                .map(|it| it.draft.size()),
            needs_next_file: filling.map_or(first.is_some(), nearly_full),
        };
        outbox.jobs.extend(
            self.supply
                .poll(filling, demand, now.steady)
                .map(Job::Allocate),
        );
    }

    fn seal_finished<R>(&mut self, now: Now, log: &mut Log, outbox: &mut Outbox<A, R>) -> bool {
        let mut sealed = false;
        while let Some(file) = self
            .files
            .pop_front_if(|file| file.is_finished() && !self.supply.is_growing(file.start))
        {
            if let Some(cause) = &file.failure {
                self.roll_back(cause, log, outbox);
                self.supply.back_off(Arc::clone(cause), now.steady);
            }
            let task = match &log.segments[&file.start].index {
                Index::Memory(index) if !index.is_empty() => {
                    self.unwritten_indexes.insert(file.start, file.index_bytes);
                    let summary = index.summary(file.acknowledged);
                    self.feed.publish_seal(file.start, summary, index.records());
                    Task::Seal {
                        start: file.start,
                        end: file.acknowledged,
                        index: Arc::clone(index),
                    }
                }
                _ => {
                    log.segments.remove(&file.start);
                    log.tail.forget(file.start);
                    self.feed.publish_retirement(file.start);
                    Task::Discard(file.start)
                }
            };
            outbox.jobs.push_back(task.into());
            sealed = true;
        }
        sealed
    }

    /// The file's index is no longer held in memory.
    pub(super) fn forget(&mut self, file: FileStart) {
        self.unwritten_indexes.remove(&file);
    }

    pub(super) fn has_waiting(&self, topic: &str) -> bool {
        let mut firsts = self
            .waiting
            .iter()
            .filter_map(|it| it.draft.records().next());
        firsts.any(|record| record.topic() == topic)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.files.iter().all(|file| file.written == file.buffered)
    }

    pub(super) fn light_write_began(&self) -> Option<Duration> {
        self.files.front()?.light_write_began()
    }

    /// Says whether any queue has grown since this was last asked.
    pub(super) fn take_grown(&mut self) -> bool {
        std::mem::take(&mut self.grew)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let waiting = self.waiting.front().and_then(|waiting| waiting.deadline);
        self.files
            .iter()
            .filter_map(OpenFile::deadline)
            .chain(waiting)
            .min()
    }

    pub(super) fn close_file(&mut self) {
        self.files.iter_mut().for_each(|file| file.closing = true);
    }

    pub(super) fn close_if_open(&mut self, start: FileStart) {
        (self.files.iter_mut()).for_each(|file| file.closing |= file.start == start);
    }

    pub(super) fn close(&mut self) {
        self.closing = true;
    }

    pub(super) fn is_closed(&self) -> bool {
        let supplied = self.supply.is_asking() || self.supply.spare.is_some();
        self.closing && self.files.is_empty() && self.waiting.is_empty() && !supplied
    }
}
