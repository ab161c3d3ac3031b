//! Runs one core's share of the store. Nothing here blocks or takes a lock.

mod append;
mod cache;
mod descriptors;
mod loads;
mod open_file;
mod prefetch;
mod queues;
mod read;
mod reader;
mod repair_waits;
mod spans;
mod supply;
mod tail;
mod unfold;
mod unreadable;
mod writer;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use append::{AppendError, Appended, Origin};
pub(crate) use descriptors::MAX_READ_DESCRIPTORS;
pub(crate) use queues::{Queue, Queues};
pub use read::{Filter, Found, Listed, ReadError, ReadRequest};

use crate::disk::{Completion, File, RetryingRing, Ring};
use crate::housekeeping::{SegmentChange, Task};
use crate::index::{Index, Run, Segment, key_hash};
use crate::queue::QueueRef;
use crate::record::Draft;
use crate::replication::Feed;
use crate::{
    Bounds, FileStart, Job, Listing, LogOffset, Now, Options, QueueKey, QueueOffset, SegmentEvent,
    Timestamp,
};
use reader::{Reader, RecordRead};
use tail::Tail;
use writer::Writer;

/// The queue ends that the segment manager saves may be this stale.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
/// After this long with no append, the newest records are kept only as older ones are.
const TAIL_LIFETIME: Duration = Duration::from_secs(5);
/// Reads wait this long for a light write. One that takes longer is stalled, and they need not be.
const WRITE_HEAD_START: Duration = Duration::from_millis(2);
const SUBMIT_RETRY: Duration = Duration::from_millis(1);

/// This is the writer and the reader of the queues that one shard owns.
///
/// Give it requests, each with a token, and [`SegmentEvent`]s. Then, and whenever its ring has
/// completions or its [`deadline`](Self::deadline) passes, call [`drive`](Self::drive) and drain
/// [`poll_event`](Self::poll_event) and [`poll_job`](Self::poll_job). Every token comes back
/// exactly once.
pub struct Shard<A, R> {
    number: usize,
    options: Options,
    log: Log,
    writer: Writer<A>,
    reader: Reader<R>,
    ring: RetryingRing,
    outbox: Outbox<A, R>,
    report_due: Option<Duration>,
    release_due: Option<Duration>,
    submit_due: Option<Duration>,
    head_start_ends: Option<Duration>,
}

/// This is what recovery hands to a shard's thread.
pub struct ShardSeed {
    pub(crate) number: usize,
    pub(crate) options: Options,
    pub(crate) queues: Queues,
    pub(crate) segments: BTreeMap<FileStart, Segment>,
    pub(crate) witness: Arc<dyn File>,
    pub(crate) read_unit: usize,
    pub(crate) feed: Feed,
    pub(crate) last_stored_at: Timestamp,
}

pub enum Event<A, R> {
    Appended(A, Result<Appended, AppendError>),
    Read(R, Result<Found, ReadError>),
    /// The queue has new messages. One event may stand for many.
    Grew(QueueKey),
    /// A write ended, which made the log this much longer.
    Wrote {
        bytes: u32,
        took: Duration,
    },
}

/// This is what the writer adds to and the reader reads.
struct Log {
    queues: Queues,
    segments: BTreeMap<FileStart, Segment>,
    tail: Tail,
}

struct Outbox<A, R> {
    events: VecDeque<Event<A, R>>,
    jobs: VecDeque<Job>,
}

impl<A, R> Shard<A, R> {
    pub fn new(seed: ShardSeed, ring: Box<dyn Ring>) -> Self {
        let ShardSeed {
            number,
            options,
            queues,
            segments,
            witness,
            read_unit,
            feed,
            last_stored_at,
        } = seed;
        Self {
            number,
            options,
            log: Log {
                queues,
                segments,
                tail: Tail::new(options.tail_bytes(), options.shard_backlog_memory_bytes),
            },
            writer: Writer::new(number, &options, feed.clone(), last_stored_at),
            reader: Reader::new(options.cache_bytes(), read_unit, witness, feed),
            ring: RetryingRing::new(ring),
            outbox: Outbox {
                events: VecDeque::new(),
                jobs: VecDeque::new(),
            },
            report_due: None,
            release_due: None,
            submit_due: None,
            head_start_ends: None,
        }
    }

    /// Stores a draft for a queue that this shard owns. Drafts are stored in the order given.
    /// The draft is left in no particular state, to be cleared and used again.
    pub fn append(&mut self, draft: &mut Draft, origin: Origin, token: A, now: Now) {
        self.writer
            .append(draft, origin, token, now, &mut self.log, &mut self.outbox);
    }

    /// Returns the outcome if the read needs no disk. Otherwise it comes as an event.
    #[must_use]
    pub fn read(
        &mut self,
        request: ReadRequest,
        token: R,
    ) -> Option<(R, Result<Found, ReadError>)> {
        let events = self.outbox.events.len();
        self.reader
            .read(request, token, &self.log, &mut self.outbox);
        self.take_read_after(events)
    }

    /// Says whether this shard can read the file of `offset`. All can, unless it is still being
    /// written.
    pub fn has_file_of(&self, offset: LogOffset) -> bool {
        self.log.segments.contains_key(&self.file_of(offset))
    }

    /// Finds the intact record that seems to begin at `offset`, if there is one, and answers like
    /// [`read`](Self::read). A body can imitate a record, and a write may not have been
    /// acknowledged, so only the index of the queue that it names has the last word.
    #[must_use]
    pub fn read_record(
        &mut self,
        offset: LogOffset,
        max_bytes: usize,
        token: R,
    ) -> Option<(R, Result<Found, ReadError>)> {
        let events = self.outbox.events.len();
        let read = RecordRead::new(token, self.file_of(offset), offset, max_bytes);
        self.reader.read_record(read, &self.log, &mut self.outbox);
        self.take_read_after(events)
    }

    fn file_of(&self, offset: LogOffset) -> FileStart {
        FileStart(offset.0 - offset.0 % u64::from(self.options.file_bytes))
    }

    fn take_read_after(&mut self, events: usize) -> Option<(R, Result<Found, ReadError>)> {
        match self.outbox.events.drain(events..).next() {
            Some(Event::Read(token, outcome)) => Some((token, outcome)),
            _ => None,
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn owns(&self, queue: &QueueKey) -> bool {
        queue.shard(self.options.shards) == self.number
    }

    pub fn bounds(&self, topic: &str, id: u32) -> Bounds {
        self.log
            .queues
            .get(QueueRef { topic, id })
            .map(|queue| queue.bounds)
            .unwrap_or_default()
    }

    pub fn all_bounds(&self) -> impl Iterator<Item = (&QueueKey, Bounds)> {
        self.log
            .queues
            .iter()
            .map(|(key, queue)| (key, queue.bounds))
    }

    /// Returns the offsets that each queue would lose with each of the files, were they retired in
    /// turn.
    pub fn ranges_in(&self, files: &[Listing]) -> Vec<(FileStart, QueueKey, Range<QueueOffset>)> {
        let (mut ranges, mut starts) = (Vec::new(), HashMap::new());
        for (key, run) in files.iter().flat_map(|listing| &listing.0) {
            if let Some(queue) = self.log.queues.get(key.borrowed())
                && let Some(end) = queue
                    .spans
                    .live_end(run)
                    .filter(|&end| end > queue.bounds.start)
            {
                let start = starts.insert(key, end).unwrap_or(queue.bounds.start);
                ranges.push((run.file, key.clone(), start..end));
            }
        }
        ranges
    }

    /// Returns the newest `limit` records below `before` that may have this key, among the files whose
    /// key index is not on disk yet. [`Catalog::find_key`](crate::Catalog::find_key) has the rest.
    pub fn find_key(
        &self,
        topic: &str,
        key: &str,
        before: LogOffset,
        limit: usize,
    ) -> Vec<LogOffset> {
        let hash = key_hash(topic, key.as_bytes());
        let in_memory =
            self.log
                .segments
                .values()
                .rev()
                .filter_map(|segment| match &segment.index {
                    Index::Memory(index) => Some((segment.start, index)),
                    Index::Stored(_) => None,
                });
        let offsets = in_memory.flat_map(|(start, index)| {
            let matching = index
                .keys
                .iter()
                .rev()
                .filter(move |entry| entry.hash == hash);
            matching.map(move |entry| start.at(entry.position))
        });
        offsets
            .filter(|&offset| offset < before)
            .take(limit)
            .collect()
    }

    /// Says whether an append to this topic has yet to be given its offset, and would outlive a
    /// deletion.
    pub fn has_waiting_appends(&self, topic: &str) -> bool {
        self.writer.has_waiting(topic)
    }

    /// Drops a topic's messages. Its queues go on from where they were if it is made again.
    /// Returns the offsets that each lost. The floors last once the segment manager has saved them.
    pub fn delete_topic(&mut self, topic: &str) -> Vec<(QueueKey, Range<QueueOffset>)> {
        let queues = self
            .log
            .queues
            .iter_mut()
            .filter(|(key, _)| *key.topic == *topic);
        let emptied = queues.map(|(key, queue)| {
            let start = queue.bounds.start;
            queue.raise_to(Bounds {
                floor: queue.next,
                ..Bounds::default()
            });
            (key.clone(), start..queue.bounds.floor)
        });
        emptied.collect()
    }

    pub fn handle_segment_event(&mut self, event: SegmentEvent, now: Now) {
        match event.0 {
            SegmentChange::Allocated(outcome) => {
                self.writer.handle_allocated(outcome, now, &mut self.outbox)
            }
            SegmentChange::Indexed(segment, runs) => self.adopt_index(segment, &runs),
            SegmentChange::Repaired(settled) => self.reader.handle_repaired(settled),
            SegmentChange::Retired(files, starts) => self.drop_files(&files, &starts),
        }
    }

    /// `wanted_from` returns the first offset of a queue that some group has yet to finish, or `None`
    /// if the queue has no group. It decides only what stays in memory.
    pub fn drive(&mut self, now: Now, wanted_from: &dyn Fn(&QueueKey) -> Option<QueueOffset>) {
        let Self {
            log,
            writer,
            reader,
            ring,
            outbox,
            ..
        } = self;
        ring.set_time(now.steady);
        let mut wrote = false;
        while let Some(completion) = ring.reap() {
            match completion {
                Completion::Wrote(result) => {
                    writer.handle_wrote(result, now, log, outbox);
                    wrote = true;
                }
                Completion::Synced(result) => writer.handle_synced(result, outbox),
                Completion::Read { id, buffer, result } => {
                    let result = result.map_err(Arc::new);
                    reader.handle_loaded((id, buffer), result, now.steady, log, outbox);
                }
                Completion::Opened { id, result } => {
                    reader.handle_opened((id, result), ring, now.steady, log, outbox);
                }
            }
        }
        (reader.repair_waits.files()).for_each(|file| writer.close_if_open(file));
        let sealed = writer.drive(now, ring, log, outbox);
        reader.drive(ring, now.steady);
        self.head_start_ends = writer
            .light_write_began()
            .map(|began| began + WRITE_HEAD_START)
            .filter(|&end| now.steady < end && reader.is_loading());
        // Reads have a turn after every write, or a steady producer would starve them.
        if wrote || self.head_start_ends.is_none() {
            reader.start_loads(ring, self.release_due.is_some(), now.steady);
        }
        self.submit_due = (!ring.submit()).then(|| now.steady + SUBMIT_RETRY);

        if self.writer.take_grown() {
            self.report_due.get_or_insert(now.steady + REPORT_INTERVAL);
            self.release_due = Some(now.steady + TAIL_LIFETIME);
        }
        if self.release_due.take_if(|due| *due <= now.steady).is_some() && self.writer.is_idle() {
            self.log.tail.unpin();
        }
        self.review_tail(now.steady, wanted_from);
        if self
            .report_due
            .take_if(|due| sealed || *due <= now.steady)
            .is_some()
        {
            self.report_bounds();
        }
    }

    fn review_tail(
        &mut self,
        now: Duration,
        wanted_from: &dyn Fn(&QueueKey) -> Option<QueueOffset>,
    ) {
        let Log { queues, tail, .. } = &mut self.log;
        // A queue may have thousands of groups, and claims on every chunk.
        let mut asked = foldhash::HashMap::default();
        tail.review(now, |slot| {
            *asked.entry(slot).or_insert_with(|| {
                let (key, queue) = queues.at(slot);
                let Bounds { start, end, .. } = queue.bounds;
                let wanted = wanted_from(key).or((start == end).then_some(end));
                wanted.map(|wanted| wanted.max(start))
            })
        });
    }

    /// Returns when to call [`drive`](Self::drive) if nothing else happens, on the steady clock.
    pub fn deadline(&self) -> Option<Duration> {
        [
            self.writer.deadline(),
            self.reader.deadline(),
            self.ring.deadline(),
            self.log.tail.deadline(),
            self.report_due,
            self.release_due,
            self.submit_due,
            self.head_start_ends,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Says whether reads of the disk are giving way to a write, as other work on the core should too.
    pub fn is_writing_ahead_of_reads(&self) -> bool {
        self.head_start_ends.is_some()
    }

    pub fn poll_event(&mut self) -> Option<Event<A, R>> {
        self.outbox.events.pop_front()
    }

    pub fn poll_job(&mut self) -> Option<Job> {
        self.outbox.jobs.pop_front()
    }

    /// Has the open file sealed, so that it can be retired.
    pub fn seal_open_file(&mut self) {
        self.writer.close_file();
    }

    /// Refuses further appends, finishes those it has and hands its files to the segment manager.
    pub fn close(&mut self) {
        self.writer.close();
    }

    pub fn is_closed(&self) -> bool {
        self.writer.is_closed()
    }

    fn report_bounds(&mut self) {
        let changed = self.log.queues.iter_mut().filter_map(|(key, queue)| {
            // A floor is saved by whoever deletes the topic, once the loss is on record.
            let bounds = Bounds {
                end: queue.bounds.end,
                ..Bounds::default()
            };
            std::mem::take(&mut queue.unreported).then(|| (key.clone(), bounds))
        });
        self.outbox
            .jobs
            .push_back(Task::Progress(changed.collect()).into());
    }

    fn adopt_index(&mut self, segment: Segment, runs: &[(QueueKey, Run)]) {
        let mut by_queue: HashMap<&QueueKey, Vec<Run>> = HashMap::new();
        for (key, run) in runs
            .iter()
            .filter(|(key, _)| self.log.queues.get(key.borrowed()).is_some())
        {
            by_queue.entry(key).or_default().push(*run);
        }
        for (key, queue) in self.log.queues.iter_mut() {
            let Bounds { start, end, .. } = queue.bounds;
            let runs = by_queue.remove(key).unwrap_or_default().into_iter();
            queue.spans.replace(
                segment.start,
                runs.filter_map(|mut run| (run.cut_at(end) && run.end() > start).then_some(run)),
            );
        }
        self.writer.forget(segment.start);
        self.reader.forget(segment.start);
        self.log.segments.insert(segment.start, segment);
        self.log
            .queues
            .fold_within(self.options.max_spans(), &self.log.segments);
    }

    fn drop_files(&mut self, files: &[FileStart], starts: &[(QueueKey, QueueOffset)]) {
        for (key, start) in starts
            .iter()
            .filter(|(key, _)| key.shard(self.options.shards) == self.number)
        {
            self.log.queues.entry(key.clone()).raise_to(Bounds {
                start: *start,
                ..Bounds::default()
            });
        }
        for &file in files {
            self.log
                .queues
                .iter_mut()
                .for_each(|(_, queue)| queue.spans.replace(file, std::iter::empty()));
            self.writer.forget(file);
            self.reader.forget(file);
            self.log.tail.forget(file);
            self.log.segments.remove(&file);
        }
    }
}
