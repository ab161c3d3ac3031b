//! Admits a draft, finds it room, and gives it its offsets.

use std::sync::Arc;
use std::time::Duration;

use super::{Placed, Waiting, Writer};
use crate::Now;
use crate::index::{Entry, FileIndex, Index, Segment};
use crate::queue::QueueRef;
use crate::record::{Draft, Record};
use crate::shard::open_file::OpenFile;
use crate::shard::{AppendError, Appended, Event, Log, Origin, Outbox};
use crate::time::SMALL_STEP;

/// A draft that has had no file for this long is refused. Its client has timed out by then.
const MAX_WAIT: Duration = Duration::from_secs(5);

impl<A> Writer<A> {
    pub(in crate::shard) fn append<R>(
        &mut self,
        draft: &mut Draft,
        origin: Origin,
        token: A,
        now: Now,
        log: &mut Log,
        outbox: &mut Outbox<A, R>,
    ) {
        let refusal = match self.admit(draft, origin, log) {
            Err(refusal) => refusal,
            Ok(slot) if self.waiting.is_empty() && self.make_room(draft.size(), now, log) => {
                return self.place(draft, slot, (origin, token), now, log);
            }
            Ok(slot) => match self.supply.backoff(now.steady) {
                Some(cause) if origin != Origin::Broker => AppendError::Disk(Arc::clone(cause)),
                _ => {
                    self.waiting_bytes += draft.size();
                    let draft = draft.clone();
                    return self.waiting.push_back(Waiting {
                        draft,
                        slot,
                        origin,
                        token,
                        deadline: (origin != Origin::OneWay).then(|| now.steady + MAX_WAIT),
                    });
                }
            },
        };
        outbox
            .events
            .push_back(Event::Appended(token, Err(refusal)));
    }

    /// Returns the slot of the draft's queue.
    fn admit(&self, draft: &Draft, origin: Origin, log: &mut Log) -> Result<usize, AppendError> {
        let size = draft.size();
        let limit = self.options.max_append_bytes();
        let first = draft.records().next().filter(|_| size <= limit);
        let queue = QueueRef::of(&first.ok_or(AppendError::Size { size, limit })?);
        if self.closing {
            return Err(AppendError::Closing);
        }
        // The broker's own appends wait for the replicas to return, within the backlog.
        match self.feed.refusal() {
            Some(AppendError::Replication(_)) if origin == Origin::Broker => {}
            refusal => refusal.map_or(Ok(()), Err)?,
        }
        let backlog_bytes = self.waiting_bytes + self.unwritten_bytes();
        let is_full = backlog_bytes > 0 && backlog_bytes + size > self.options.backlog_bytes();
        if is_full && origin != Origin::OneWay {
            return Err(AppendError::Stalled { backlog_bytes });
        }
        log.queues.slot(queue).ok_or(AppendError::TooManyQueues)
    }

    fn unwritten_bytes(&self) -> usize {
        let files = self.files.iter();
        let done = |it: &OpenFile| match self.feed.waits() {
            true => it.acknowledged,
            false => it.written,
        };
        files.map(|it| (it.buffered - done(it)) as usize).sum()
    }

    /// Moves on to the next file if need be, and says whether `size` bytes can be placed now.
    pub(super) fn make_room(&mut self, size: usize, now: Now, log: &mut Log) -> bool {
        // One-way sends are admitted past the backlog, and must not overrun the tail.
        let unwritten_bytes = self.unwritten_bytes();
        if unwritten_bytes > 0 && unwritten_bytes + size > self.options.backlog_bytes() {
            return false;
        }
        // Store times follow a clock that is set back, but never decrease within a file.
        if now.wall + SMALL_STEP < self.last_stored_at {
            self.close_file();
            self.last_stored_at = now.wall;
        }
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

    pub(super) fn place(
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
        self.clock.note(now);
        let bytes = draft.stamp(
            appended.log_offset,
            appended.queue_offset,
            self.last_stored_at,
        );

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
        log.tail.push(bytes, slot, queue);
        if origin == Origin::Broker {
            file.broker_end = file.buffered;
        }
        let (end, file) = (file.buffered, file.start);
        self.placed.push_back(Placed {
            token: Some(token),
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
}
