//! Takes drafts to the log, and acknowledges them in order once they are there.
//!
//! A draft *waits* while it has no file or no allocated space. Once *placed* it has its offsets and
//! lies in the tail. Only when it is *acknowledged* does it enter the index, where readers see it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::open_file::OpenFile;
use super::supply::{Demand, Supply};
use super::{Appended, Event, Log, Origin, Outbox, Refusal};
use crate::disk::{BLOCK_BYTES, DiskError, Ring};
use crate::housekeeping::{Granted, Task};
use crate::index::{Entry, FileIndex, Index, KeyEntry, Run, Segment};
use crate::record::{Draft, MARKER_BYTES, Record};
use crate::{FileStart, Job, Now, Options, Timestamp};

/// A draft that has had no file for this long is refused. Its client has timed out by then.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Writer<A> {
    options: Options,
    supply: Supply,
    /// The first is being written and the last is being filled; mostly they are the same.
    files: VecDeque<OpenFile>,
    waiting: VecDeque<Waiting<A>>,
    waiting_bytes: usize,
    placed: VecDeque<Placed<A>>,
    /// The index entries of all placed records, in order.
    placed_entries: VecDeque<Entry>,
    placed_keys: VecDeque<KeyEntry>,
    /// The broker's own appends that are written and wait for a sync, each with its end.
    unsynced: VecDeque<(A, Appended, u32)>,
    /// The memory held by closed files' indexes until the keeper has written them.
    unwritten_indexes: BTreeMap<FileStart, usize>,
    last_stored_at: Timestamp,
    grown_slots: Vec<usize>,
    grew: bool,
    closing: bool,
}

struct Waiting<A> {
    draft: Draft,
    slot: usize,
    origin: Origin,
    token: A,
    deadline: Duration,
}

struct Placed<A> {
    token: A,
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
    pub(super) fn new(shard: usize, options: &Options, last_stored_at: Timestamp) -> Self {
        Self {
            options: *options,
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
            grown_slots: Vec::new(),
            grew: false,
            closing: false,
        }
    }

    pub(super) fn append<R>(
        &mut self,
        draft: &mut Draft,
        origin: Origin,
        token: A,
        now: Now,
        log: &mut Log,
        outbox: &mut Outbox<A, R>,
    ) {
        let refusal = match self.admit(draft, log) {
            Err(refusal) => refusal,
            Ok(slot) if self.waiting.is_empty() && self.make_room(draft.size(), now, log) => {
                return self.place(draft, slot, (origin, token), now, log);
            }
            Ok(slot) => match self.supply.setback(now.steady) {
                Some(cause) if origin == Origin::Producer => Refusal::Disk(Arc::clone(cause)),
                _ => {
                    self.waiting_bytes += draft.size();
                    let draft = draft.clone();
                    return self.waiting.push_back(Waiting {
                        draft,
                        slot,
                        origin,
                        token,
                        deadline: now.steady + MAX_WAIT,
                    });
                }
            },
        };
        outbox
            .events
            .push_back(Event::Appended(token, Err(refusal)));
    }

    /// Returns the slot of the draft's queue.
    fn admit(&self, draft: &Draft, log: &mut Log) -> Result<usize, Refusal> {
        let size = draft.size();
        let limit = (log.tail.capacity() - BLOCK_BYTES)
            .min((self.options.file_bytes - MARKER_BYTES) as usize);
        let first = draft.records().next().filter(|_| size <= limit);
        let queue = first.ok_or(Refusal::Size { size, limit })?.queue();
        if self.closing {
            return Err(Refusal::Closing);
        }
        let unwritten = self
            .files
            .iter()
            .map(|file| (file.buffered - file.written) as usize);
        let backlog_bytes = self.waiting_bytes + unwritten.sum::<usize>();
        if backlog_bytes > 0 && backlog_bytes + size > self.options.backlog_bytes() {
            return Err(Refusal::Stalled { backlog_bytes });
        }
        log.queues.slot(queue).ok_or(Refusal::TooManyQueues)
    }

    /// Moves on to the next file if need be, and says whether `size` bytes can be placed now.
    fn make_room(&mut self, size: usize, now: Now, log: &mut Log) -> bool {
        let index_limit = self.options.index_bytes();
        if let Some(file) = self.files.back_mut().filter(|file| !file.closing) {
            if file.fits(size, self.options.file_bytes) && file.index_bytes < index_limit {
                return file.fits(size, file.allocated);
            }
            file.closing = true;
        }
        let unwritten = self.files.iter().map(|file| &file.index_bytes);
        let held: usize = unwritten.chain(self.unwritten_indexes.values()).sum();
        let has_failure = self.files.iter().any(|file| file.failure.is_some());
        let Some(granted) = self
            .supply
            .spare
            .take_if(|_| held < 2 * index_limit && !has_failure)
        else {
            return false;
        };
        let (start, index) = (granted.start, Index::Memory(Arc::default()));
        log.segments.insert(
            start,
            Segment {
                start,
                log: Arc::clone(&granted.file),
                checksum: crate::record::Checksum::Whole,
                index,
            },
        );
        log.tail.begin_file(start);
        let file = OpenFile::new(granted, now.steady + self.options.max_open_time);
        let fits = file.fits(size, file.allocated);
        self.files.push_back(file);
        fits
    }

    fn place(
        &mut self,
        draft: &mut Draft,
        slot: usize,
        (origin, token): (Origin, A),
        now: Now,
        log: &mut Log,
    ) {
        let file = self.files.back_mut().expect("room was made");
        let (_, queue) = log.queues.at(slot);
        let appended = Appended {
            log_offset: file.start.at(file.buffered),
            queue_offset: queue.next,
        };
        self.last_stored_at = self.last_stored_at.max(now.wall);
        let bytes = draft.stamp(
            appended.log_offset,
            appended.queue_offset,
            self.last_stored_at,
        );
        log.tail.push(bytes);

        let (mut records, keys_before) = (0, self.placed_keys.len());
        for record in Record::all(bytes) {
            let entry = Entry::of(&record, file.buffered, |key| {
                self.placed_keys.push_back(key)
            });
            self.placed_entries.push_back(entry);
            file.buffered += entry.size;
            records += 1;
        }
        let keys = (self.placed_keys.len() - keys_before) as u32;
        file.index_bytes += FileIndex::memory_bytes(records, keys);
        queue.next = queue.next + records.into();
        let (end, file) = (file.buffered, file.start);
        self.placed.push_back(Placed {
            token,
            appended,
            origin,
            stored_at: self.last_stored_at,
            slot,
            file,
            end,
            records,
            keys,
        });
    }

    pub(super) fn handle_wrote<R>(
        &mut self,
        result: Result<usize, DiskError>,
        now: Now,
        log: &mut Log,
        outbox: &mut Outbox<A, R>,
    ) {
        let file = self
            .files
            .front_mut()
            .expect("a file stays until its write ends");
        let before = file.written;
        let took = file.handle_wrote(result, self.options.sync_flush, now.steady);
        outbox.events.push_back(Event::Wrote {
            bytes: file.written - before,
            took,
        });
        if file.failure.is_none() {
            self.acknowledge(log, outbox);
        }
    }

    pub(super) fn handle_synced<R>(
        &mut self,
        result: Result<(), DiskError>,
        outbox: &mut Outbox<A, R>,
    ) {
        let file = self
            .files
            .front_mut()
            .expect("a file stays until its sync ends");
        file.handle_synced(result);
        while let Some((token, appended, _)) =
            self.unsynced.pop_front_if(|(.., end)| *end <= file.durable)
        {
            outbox
                .events
                .push_back(Event::Appended(token, Ok(appended)));
        }
    }

    fn acknowledge<R>(&mut self, log: &mut Log, outbox: &mut Outbox<A, R>) {
        let file = &mut self.files[0];
        let Some(Segment {
            index: Index::Memory(index),
            ..
        }) = log.segments.get_mut(&file.start)
        else {
            unreachable!("an open file's index is in memory");
        };
        let index = Arc::make_mut(index);
        while let Some(placed) = self
            .placed
            .pop_front_if(|placed| placed.file == file.start && placed.end <= file.written)
        {
            let (key, queue) = log.queues.at(placed.slot);
            let first = placed.appended.queue_offset;
            let run = match queue
                .spans
                .last_run()
                .filter(|run| run.file == file.start && run.end() == first)
            {
                Some(run) => {
                    run.count += placed.records;
                    run.at
                }
                None => {
                    let at = index.begin_run(key.clone(), first);
                    queue.insert(Run {
                        file: file.start,
                        first,
                        count: placed.records,
                        at,
                    });
                    at
                }
            };
            let entries = self.placed_entries.drain(..placed.records as usize);
            entries.for_each(|entry| index.push(run, entry, Some(placed.stored_at)));
            index
                .keys
                .extend(self.placed_keys.drain(..placed.keys as usize));
            queue.bounds.end = queue.bounds.end.max(first + placed.records.into());
            queue.unreported = true;
            if !std::mem::replace(&mut queue.unannounced, true) {
                self.grown_slots.push(placed.slot);
            }
            file.acknowledged = placed.end;
            if placed.origin == Origin::Broker && file.durable < placed.end {
                file.sync_now();
                self.unsynced
                    .push_back((placed.token, placed.appended, placed.end));
            } else {
                outbox
                    .events
                    .push_back(Event::Appended(placed.token, Ok(placed.appended)));
            }
        }
        for slot in self.grown_slots.drain(..) {
            let (key, queue) = log.queues.at(slot);
            queue.unannounced = false;
            outbox.events.push_back(Event::Grew(key.clone()));
            self.grew = true;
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
                let refusal = Refusal::Disk(Arc::clone(&cause));
                self.refuse_waiting(&refusal, asked.is_some_and(|asked| asked.essential), outbox);
                self.supply.back_off(cause, now.steady);
            }
        }
    }

    fn refuse_waiting<R>(&mut self, refusal: &Refusal, all: bool, outbox: &mut Outbox<A, R>) {
        for waiting in std::mem::take(&mut self.waiting) {
            if all || waiting.origin == Origin::Producer {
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
            .pop_front_if(|waiting| waiting.deadline <= now.steady)
        {
            self.waiting_bytes -= waiting.draft.size();
            outbox
                .events
                .push_back(Event::Appended(waiting.token, Err(Refusal::NoFile)));
        }
        if self.closing {
            // No more space is asked for, so what still lacks room will get none.
            if !self.supply.is_asking() {
                self.refuse_waiting(&Refusal::Closing, true, outbox);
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
            file.start_io(ring, &log.tail, self.options.sync_flush, now.steady);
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
                    Task::Seal {
                        start: file.start,
                        end: file.acknowledged,
                        index: Arc::clone(index),
                    }
                }
                _ => {
                    log.segments.remove(&file.start);
                    Task::Discard(file.start)
                }
            };
            outbox.jobs.push_back(task.into());
            sealed = true;
        }
        sealed
    }

    /// Refuses all that follows a failed write or sync. No one has seen those queue offsets, so
    /// they are given out again, in a later file.
    fn roll_back<R>(&mut self, cause: &Arc<DiskError>, log: &mut Log, outbox: &mut Outbox<A, R>) {
        let refusal = Refusal::Disk(Arc::clone(cause));
        for placed in self.placed.drain(..) {
            let (_, queue) = log.queues.at(placed.slot);
            queue.next = queue.bounds.end;
            outbox
                .events
                .push_back(Event::Appended(placed.token, Err(refusal.clone())));
        }
        for (token, ..) in self.unsynced.drain(..) {
            outbox
                .events
                .push_back(Event::Appended(token, Err(refusal.clone())));
        }
        self.placed_entries.clear();
        self.placed_keys.clear();
        self.refuse_waiting(&refusal, true, outbox);
        for unwritten in &mut self.files {
            (unwritten.buffered, unwritten.closing) = (0, true);
        }
    }

    /// The file's index is no longer held in memory.
    pub(super) fn forget(&mut self, file: FileStart) {
        self.unwritten_indexes.remove(&file);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.files.iter().all(|file| file.written == file.buffered)
    }

    /// Whether any queue has grown since this was last asked.
    pub(super) fn take_grown(&mut self) -> bool {
        std::mem::take(&mut self.grew)
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let waiting = self.waiting.front().map(|waiting| waiting.deadline);
        self.files
            .iter()
            .filter_map(OpenFile::deadline)
            .chain(waiting)
            .min()
    }

    pub(super) fn close_file(&mut self) {
        self.files.iter_mut().for_each(|file| file.closing = true);
    }

    pub(super) fn close(&mut self) {
        self.closing = true;
    }

    pub(super) fn is_closed(&self) -> bool {
        let supplied = self.supply.is_asking() || self.supply.spare.is_some();
        self.closing && self.files.is_empty() && self.waiting.is_empty() && !supplied
    }
}
