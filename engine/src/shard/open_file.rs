//! Holds a log file that a shard is writing, and does the group commit of its bytes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::tail::Tail;
use crate::FileStart;
use crate::disk::{BLOCK_BYTES, DiskError, File, Operation, Ring, block_floor};
use crate::housekeeping::Granted;
use crate::record::MARKER_BYTES;
use crate::replication::Feed;

/// `ASYNC_FLUSH` promises a sync within 500 ms of a write. Half of that is left for the sync.
const SYNC_DELAY: Duration = Duration::from_millis(250);

/// Only a light load makes a write this short.
const LIGHT_WRITE_BYTES: usize = 16 << 10;
/// The first write to an allocated block also changes the file's extents, and on a journal that
/// takes a commit. So a light write takes zeros along.
const ZEROED_AHEAD_BYTES: usize = 128 << 10;

/// It keeps `durable <= written <= buffered <= allocated`, and `acknowledged <= written`.
pub(super) struct OpenFile {
    pub(super) start: FileStart,
    file: Arc<dyn File>,
    for_readers: Arc<dyn File>,
    pub(super) allocated: u32,
    pub(super) buffered: u32,
    pub(super) written: u32,
    pub(super) acknowledged: u32,
    pub(super) durable: u32,
    /// The followers that are waited for have the bytes before this.
    replicated: u32,
    /// These are the numbers of the packets that they have yet to confirm, each with its end.
    unreplicated: VecDeque<(u64, u32)>,
    /// The broker's own records end here. Followers sync those whatever the flush mode.
    pub(super) broker_end: u32,
    /// This says what its index takes in memory, counting the records that are still on their way.
    pub(super) index_bytes: usize,
    /// This says when it is sealed for its age.
    pub(super) expires: Duration,
    /// It takes no more records.
    pub(super) closing: bool,
    /// Once set, nothing more is written, synced or acknowledged here.
    pub(super) failure: Option<Arc<DiskError>>,
    /// The blocks before this have been written, if only with zeros.
    touched: u32,
    /// This is the end of the write in flight, and when it began.
    writing: Option<(u32, Duration)>,
    /// This is the end of what the sync in flight covers.
    syncing: Option<u32>,
    sync_due: Option<Duration>,
}

impl OpenFile {
    pub(super) fn new(granted: Granted, expires: Duration) -> Self {
        Self {
            start: granted.start,
            file: granted.writable,
            for_readers: granted.file,
            allocated: granted.allocated,
            buffered: 0,
            written: 0,
            acknowledged: 0,
            durable: 0,
            replicated: 0,
            unreplicated: VecDeque::new(),
            broker_end: 0,
            index_bytes: 0,
            expires,
            closing: false,
            failure: None,
            touched: 0,
            writing: None,
            syncing: None,
            sync_due: None,
        }
    }

    /// Returns what the allocator needs to grow it.
    pub(super) fn granted(&self) -> Granted {
        Granted {
            start: self.start,
            file: Arc::clone(&self.for_readers),
            writable: Arc::clone(&self.file),
            allocated: self.allocated,
        }
    }

    /// Says whether `size` more bytes, and the blank marker after them, end within `limit`.
    pub(super) fn fits(&self, size: usize, limit: u32) -> bool {
        (self.buffered + MARKER_BYTES) as usize + size <= limit as usize
    }

    /// Starts the next write, unless one is in flight, and a sync if one is due.
    pub(super) fn start_io(
        &mut self,
        ring: &mut dyn Ring,
        (tail, feed): (&Tail, &Feed),
        durable: bool,
        now: Duration,
    ) {
        if self.failure.is_some() {
            return;
        }
        if self.writing.is_none() && self.written < self.buffered {
            // The partly filled last block is written again, with the same bytes and more.
            let from = block_floor(self.written.into()) as u32;
            let buffer = ring.write_buffer();
            let len = buffer.len().min((self.buffered - from) as usize);
            let mut padded = len.next_multiple_of(BLOCK_BYTES);
            if len <= LIGHT_WRITE_BYTES && from + padded as u32 > self.touched {
                let room = block_floor((self.allocated - from).into()) as usize;
                padded = ZEROED_AHEAD_BYTES.min(buffer.len()).min(room).max(padded);
            }
            self.touched = self.touched.max(from + padded as u32);
            tail.copy_unwritten(self.start, from, &mut buffer[..len]);
            buffer[len..padded].fill(0);
            let new = &buffer[(self.written - from) as usize..len];
            let is_durable = durable || self.written < self.broker_end;
            let packet = feed.publish_write(self.start, self.written, new, is_durable);
            match feed.waits() {
                true => self.unreplicated.push_back((packet, from + len as u32)),
                false => self.replicated = from + len as u32,
            }
            ring.push(Operation::Write {
                file: Arc::clone(&self.file),
                at: from.into(),
                len: padded,
                durable,
            });
            self.writing = Some((from + len as u32, now));
        }
        let is_last = self.closing && self.written == self.buffered;
        if self.syncing.is_none()
            && self
                .sync_due
                .take_if(|due| is_last || *due <= now)
                .is_some()
        {
            ring.push(Operation::Sync(Arc::clone(&self.file)));
            self.syncing = Some(self.written);
        }
    }

    /// Returns how long the write took.
    pub(super) fn handle_wrote(
        &mut self,
        result: Result<usize, DiskError>,
        durable: bool,
        now: Duration,
    ) -> Duration {
        let (end, began) = self.writing.take().expect("a write was in flight");
        let from = block_floor(self.written.into());
        let reached = result.and_then(|len| match block_floor(len as u64) {
            0 => Err(DiskError::new(
                "write",
                self.file.path(),
                std::io::ErrorKind::WriteZero,
            )),
            len => Ok((from + len).min(end.into()) as u32),
        });
        match reached {
            Err(error) => self.fail(error),
            Ok(reached) if durable => (self.written, self.durable) = (reached, reached),
            Ok(reached) => {
                self.written = reached;
                self.sync_due.get_or_insert(now + SYNC_DELAY);
            }
        }
        now.saturating_sub(began)
    }

    /// Returns when the write in flight began, if there is one and it is light.
    pub(super) fn light_write_began(&self) -> Option<Duration> {
        let (end, began) = self.writing?;
        ((end - self.written) as usize <= LIGHT_WRITE_BYTES).then_some(began)
    }

    /// Returns how far records may be acknowledged.
    pub(super) fn safe_end(&mut self, feed: &Feed) -> u32 {
        while let Some((_, end)) = self
            .unreplicated
            .pop_front_if(|it| it.0 <= feed.committed())
        {
            self.replicated = self.replicated.max(end);
        }
        self.replicated.min(self.written)
    }

    /// Treats what the followers have not confirmed as a failed write.
    pub(super) fn abandon(&mut self) {
        let cause = std::io::Error::other("this broker has stopped leading");
        self.closing = true;
        (self.failure)
            .get_or_insert_with(|| Arc::new(DiskError::new("replicate", self.file.path(), cause)));
    }

    pub(super) fn sync_now(&mut self) {
        self.sync_due = Some(Duration::ZERO);
    }

    pub(super) fn handle_synced(&mut self, result: Result<(), DiskError>) {
        let covered = self.syncing.take().expect("a sync was in flight");
        match result {
            Ok(()) => self.durable = covered,
            Err(error) => self.fail(error),
        }
    }

    /// Nothing is in flight, and nothing more will be.
    pub(super) fn is_finished(&self) -> bool {
        let complete = self.closing && self.durable.min(self.acknowledged) == self.buffered;
        self.writing.is_none() && self.syncing.is_none() && (complete || self.failure.is_some())
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let sync = self
            .sync_due
            .filter(|_| self.syncing.is_none() && self.failure.is_none());
        sync.into_iter()
            .chain((!self.closing).then_some(self.expires))
            .min()
    }

    fn fail(&mut self, error: DiskError) {
        tracing::error!("{error}; nothing more is acknowledged in this file");
        self.closing = true;
        self.failure.get_or_insert(Arc::new(error));
    }
}
