//! Holds the recent bytes of one shard's log, in chunks.
//!
//! The newest are *pinned*: the writer takes what it has yet to write from there, and consumers that
//! keep up read them. Older chunks are kept for consumers that are behind. After a while those are
//! lent to the kernel, so a record from one is checked, and read from the disk if it fails.

mod claims;
mod pages;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use super::queues::Queue;
use crate::disk::BLOCK_BYTES;
use crate::record::{Checksum, Record};
use crate::{FileStart, QueueOffset};
use claims::Claims;
use pages::{Pages, Slot};

const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// Advice takes the kernel a while, so a review lends, or releases, only so many chunks for their age.
const MAX_ADVISED_CHUNKS: usize = 8;
/// A host may take lent pages at once, and a chunk that serves again then faults on each. So the
/// newest of the older chunks, up to one in so many, are lent only after the delay.
const UNLENT_SHARE: usize = 8;
const LENDING_DELAY: Duration = Duration::from_secs(60);

/// Positions count all the bytes that this shard has appended in this run, and chunks are numbered
/// by them.
pub(super) struct Tail {
    pages: Pages,
    chunk_bytes: u64,
    chunks: BTreeMap<u64, Chunk>,
    first_pinned: u64,
    max_pinned: u64,
    /// The chunks from here to the pinned ones have yet to be reviewed.
    first_unreviewed: u64,
    /// These have stayed after their first review. Each is here with the time to lend it.
    unlent: VecDeque<(u64, Duration)>,
    max_unlent: u64,
    /// With no room for older chunks, this is `None`.
    claims: Option<Claims>,
    review_due: Option<Duration>,
    /// What lies before this was given up.
    start: u64,
    end: u64,
    /// This is the position of each file's first byte.
    files: BTreeMap<FileStart, u64>,
}

struct Chunk {
    slot: Slot,
    /// A record in it has failed its check, since the kernel took a page back.
    is_spoilt: Cell<bool>,
}

impl Tail {
    pub(super) fn new(pinned_bytes: usize, older_bytes: usize) -> Self {
        let chunk_bytes = Pages::chunk_bytes_for(pinned_bytes);
        let (pinned, older) = (
            pinned_bytes.div_ceil(chunk_bytes) + 1,
            // Each needs room for its claims too.
            older_bytes / (chunk_bytes + chunk_bytes / 64),
        );
        let unlent = older / UNLENT_SHARE;
        Self {
            pages: Pages::new(chunk_bytes, pinned, pinned + older),
            chunk_bytes: chunk_bytes as u64,
            chunks: BTreeMap::new(),
            first_pinned: 0,
            max_pinned: pinned as u64,
            first_unreviewed: 0,
            unlent: VecDeque::new(),
            max_unlent: unlent as u64,
            // Records that no group reads get no more than can serve again without faults.
            claims: (older > 0).then(|| Claims::new(unlent)),
            review_due: None,
            start: 0,
            end: 0,
            files: BTreeMap::new(),
        }
    }

    pub(super) fn begin_file(&mut self, file: FileStart) {
        self.files.insert(file, self.end);
    }

    /// Forgets a file that is gone, and the older chunks that hold nothing of the others.
    pub(super) fn forget(&mut self, file: FileStart) {
        self.files.remove(&file);
        let first = self.files.values().next().unwrap_or(&self.end) / self.chunk_bytes;
        let Some(claims) = &mut self.claims else {
            return;
        };
        let end = first.min(self.first_pinned);
        claims.forget_before(end);
        for (_, chunk) in self.chunks.extract_if(..end, |_, _| true) {
            self.pages.free(chunk.slot);
        }
    }

    /// Adds the records of the queue in `slot`, which end at the queue's next offset.
    pub(super) fn push(&mut self, mut bytes: &[u8], slot: usize, queue: &mut Queue) {
        while !bytes.is_empty() {
            let (number, at) = (self.end / self.chunk_bytes, self.end % self.chunk_bytes);
            if at == 0 {
                self.begin_chunk(number);
            }
            let (now, later) = bytes.split_at(bytes.len().min((self.chunk_bytes - at) as usize));
            let (_, last) = self.chunks.last_key_value().expect("it was begun");
            self.pages.write(last.slot, at as usize, now);
            // The next record is likely as long, and its copy would begin with a wait for memory.
            let next = at as usize + now.len();
            let next = next..(next + now.len()).min(self.chunk_bytes as usize);
            self.pages.prefetch(last.slot, next);
            if let Some(claims) = &mut self.claims {
                claims.note(number, slot, queue);
            }
            (self.end, bytes) = (self.end + now.len() as u64, later);
        }
    }

    /// Copies bytes that have not been written yet, or that share a block with such.
    pub(super) fn copy_unwritten(&self, file: FileStart, position: u32, mut out: &mut [u8]) {
        let range = self.range_of(file, position, out.len());
        let range = range.filter(|it| it.start >= self.first_pinned * self.chunk_bytes);
        for (chunk, piece) in self.pieces(range.expect("the backlog is shorter than the tail")) {
            let now = out.split_off_mut(..piece.len()).expect("it is as long");
            (self.pages).read(chunk.expect("it is pinned").slot, piece.start, now);
        }
    }

    pub(super) fn holds(&self, file: FileStart, position: u32, len: usize) -> bool {
        let range = self.range_of(file, position, len);
        range.is_some_and(|it| self.pieces(it).all(|(chunk, _)| chunk.is_some()))
    }

    /// Appends that much of a file to `out` if it is still here, and says whether it was. The bytes
    /// are unchecked.
    pub(super) fn append_to(
        &self,
        (file, position): (FileStart, u32),
        len: usize,
        out: &mut Vec<u8>,
    ) -> bool {
        let range = self.range_of(file, position, len);
        range.is_some_and(|range| self.append_range(range, out))
    }

    /// Appends a record to `out` if it is still here and intact, and says whether it was.
    pub(super) fn append_record(
        &self,
        (file, position): (FileStart, u32),
        len: usize,
        out: &mut Vec<u8>,
    ) -> bool {
        let (before, range) = (out.len(), self.range_of(file, position, len));
        let Some(range) = range.filter(|range| self.append_range(range.clone(), out)) else {
            return false;
        };
        let lent_end = self.first_unlent() * self.chunk_bytes;
        let is_intact = range.start >= lent_end
            || Record::verified(&out[before..], file.at(position), Checksum::Whole).is_some();
        if !is_intact {
            out.truncate(before);
            let lent = range.start..range.end.min(lent_end);
            let chunks = self.pieces(lent).filter_map(|(chunk, _)| chunk);
            chunks.for_each(|chunk| chunk.is_spoilt.set(true));
        }
        is_intact
    }

    /// Lets the processor begin to fetch a record that is about to be read, if it is here.
    pub(super) fn prefetch(&self, (file, position): (FileStart, u32), len: usize) {
        let first = self.range_of(file, position, len);
        if let Some((Some(chunk), piece)) = first.and_then(|it| self.pieces(it).next()) {
            self.pages.prefetch(chunk.slot, piece);
        }
    }

    /// Keeps no more pinned than the last block, which the next write may begin with.
    pub(super) fn unpin(&mut self) {
        let last_block = self.end.saturating_sub(BLOCK_BYTES as u64);
        self.unpin_before(last_block / self.chunk_bytes);
        if self.claims.is_none() {
            self.start = last_block;
            self.pages.release_spare(usize::MAX);
        }
    }

    /// Gives up the older chunks that every group has read. `wanted_from` returns the first offset
    /// that some group still wants of the queue in a slot, or `None` if the queue has no group.
    pub(super) fn review(
        &mut self,
        now: Duration,
        mut wanted_from: impl FnMut(usize) -> Option<QueueOffset>,
    ) {
        let Some(claims) = &mut self.claims else {
            return;
        };
        let new = self.first_unreviewed..self.first_pinned;
        self.first_unreviewed = new.end;
        let mut unwanted = Vec::new();
        if self.review_due.take_if(|due| *due <= now).is_some() {
            self.pages.release_idle(MAX_ADVISED_CHUNKS);
            claims.review_some(new.start, now, &mut wanted_from, &mut unwanted);
        }
        if !new.is_empty() {
            claims.review_all(new.clone(), now, wanted_from, &mut unwanted);
        }
        unwanted.extend(claims.drain_surplus(now));
        for number in unwanted {
            let chunk = self.chunks.remove(&number).expect("it had claims");
            self.pages.free(chunk.slot);
        }
        let next = match self.pages.has_spare() || claims.has_awaited(self.first_pinned) {
            true => Some(now + REVIEW_INTERVAL),
            false => claims.next_expiry(),
        };
        self.review_due = self.review_due.into_iter().chain(next).min();

        let kept = new.filter(|number| self.chunks.contains_key(number));
        self.unlent.extend(kept.map(|it| (it, now + LENDING_DELAY)));
        self.lend(now);
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let lending_due = self.unlent.front().map(|&(_, due)| due);
        self.review_due.into_iter().chain(lending_due).min()
    }

    /// Lends all the chunks that the writer has left too far behind, and a few whose time has come.
    fn lend(&mut self, now: Duration) {
        let first_near = self.first_pinned.saturating_sub(self.max_unlent);
        let far = (self.unlent).partition_point(|&(number, _)| number < first_near);
        let due = self.unlent.iter().take(MAX_ADVISED_CHUNKS);
        let due = due.take_while(|&&(_, due)| due <= now).count();
        for (number, _) in self.unlent.drain(..far.max(due)) {
            if let Some(chunk) = self.chunks.get(&number) {
                self.pages.lend(chunk.slot);
            }
        }
    }

    fn first_unlent(&self) -> u64 {
        (self.unlent.front()).map_or(self.first_unreviewed, |&(number, _)| number)
    }

    fn begin_chunk(&mut self, number: u64) {
        self.unpin_before((number + 1).saturating_sub(self.max_pinned));
        let slot = self.pages.take().or_else(|| {
            let evicted = self.claims.as_mut()?.evict()?;
            Some(self.chunks.remove(&evicted)?.slot)
        });
        let chunk = Chunk {
            slot: slot.expect("the pinned chunks always have room"),
            is_spoilt: Cell::new(false),
        };
        self.chunks.insert(number, chunk);
    }

    fn unpin_before(&mut self, end: u64) {
        if self.claims.is_none() {
            for (_, chunk) in self.chunks.extract_if(..end, |_, _| true) {
                self.pages.free(chunk.slot);
            }
        }
        self.first_pinned = self.first_pinned.max(end);
    }

    fn range_of(&self, file: FileStart, position: u32, len: usize) -> Option<Range<u64>> {
        let from = self.files.get(&file)? + u64::from(position);
        let range = from..from + len as u64;
        (self.start <= range.start && range.end <= self.end).then_some(range)
    }

    fn append_range(&self, range: Range<u64>, out: &mut Vec<u8>) -> bool {
        let before = out.len();
        for (chunk, piece) in self.pieces(range) {
            let Some(chunk) = chunk else {
                out.truncate(before);
                return false;
            };
            self.pages.append_to(chunk.slot, piece, out);
        }
        true
    }

    /// Returns each chunk that a range touches, if it is sound, with its part of the range.
    fn pieces(
        &self,
        mut range: Range<u64>,
    ) -> impl Iterator<Item = (Option<&Chunk>, Range<usize>)> {
        std::iter::from_fn(move || {
            let (number, at) = (
                range.start / self.chunk_bytes,
                range.start % self.chunk_bytes,
            );
            let len = range.end.checked_sub(range.start).filter(|&len| len > 0)?;
            let len = len.min(self.chunk_bytes - at);
            range.start += len;
            let chunk = self.chunks.get(&number).filter(|it| !it.is_spoilt.get());
            Some((chunk, at as usize..(at + len) as usize))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Draft, Message};
    use crate::{LogOffset, Timestamp};

    #[test]
    fn chunks_that_every_group_has_read_serve_again_however_many_queues_they_hold() {
        let mut tail = Tail::new(1 << 20, 64 << 20);
        let mut queues = Vec::from_iter((0..1000).map(|_| Queue::default()));
        tail.begin_file(FileStart(0));
        for second in 0..3 {
            for slot in (0..queues.len()).cycle().take(50_000) {
                tail.push(&[7; 100], slot, &mut queues[slot]);
            }
            tail.review(Duration::from_secs(second), |_| Some(QueueOffset(1)));
            assert_eq!(tail.chunks.len() as u64, tail.max_pinned);
        }
    }

    #[test]
    fn the_newest_eighth_of_a_backlog_is_lent_only_after_a_while() {
        let (mut tail, mut queue) = (Tail::new(1 << 20, 65 << 20), Queue::default());
        let review = |tail: &mut Tail, now| tail.review(now, |_| Some(QueueOffset(0)));
        queue.next = QueueOffset(1);
        tail.begin_file(FileStart(0));
        tail.push(&vec![7; 32 << 20], 0, &mut queue);

        review(&mut tail, Duration::ZERO);
        let unlent_chunks = |tail: &Tail| tail.first_pinned - tail.first_unlent();
        assert_eq!(unlent_chunks(&tail) * tail.chunk_bytes, 8 << 20);

        review(&mut tail, LENDING_DELAY - Duration::from_nanos(1));
        for left in (1..=16)
            .rev()
            .map(|turns| turns * MAX_ADVISED_CHUNKS as u64)
        {
            assert_eq!(unlent_chunks(&tail), left);
            assert_eq!(tail.deadline(), Some(LENDING_DELAY));
            review(&mut tail, LENDING_DELAY);
        }
        assert_eq!(unlent_chunks(&tail), 0);
    }

    #[test]
    fn a_record_whose_page_the_kernel_took_back_is_not_served() {
        let (mut tail, mut queue) = (Tail::new(8 << 10, 4 << 20), Queue::default());
        let (file, host) = (FileStart(0), "127.0.0.1:1".parse().unwrap());
        let message = Message {
            topic: "orders",
            queue_id: 0,
            flag: 0,
            sys_flag: 0,
            born_at: Timestamp(1),
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            prepared_offset: LogOffset(0),
            body: &[7; 900],
        };
        let mut draft = Draft::of(&message, &[]).unwrap();
        let size = draft.size();
        tail.begin_file(file);
        for nth in 0..1000 {
            let offset = LogOffset((nth * size) as u64);
            let record = draft.stamp(offset, queue.next, Timestamp(1));
            queue.next = QueueOffset(nth as u64 + 1);
            tail.push(record, 0, &mut queue);
        }
        tail.review(Duration::ZERO, |_| Some(QueueOffset(0)));
        let (place, mut out) = (|nth| (file, (nth * size) as u32), Vec::new());
        let take_back = |tail: &mut Tail, at: usize| {
            let chunk_bytes = tail.chunk_bytes as usize;
            let slot = tail.chunks[&((at / chunk_bytes) as u64)].slot;
            tail.pages.write(slot, at % chunk_bytes, &[0]);
        };
        assert!(tail.append_record(place(1), size, &mut out));

        take_back(&mut tail, size + 500);
        assert!(!tail.append_record(place(1), size, &mut out));
        assert!(!tail.holds(file, 0, size));

        // Only the first part of this record is in a lent chunk.
        let lent_end = (tail.first_unlent() * tail.chunk_bytes) as usize;
        let across = lent_end / size;
        assert!(across * size + 3 < lent_end);
        take_back(&mut tail, across * size + 3);
        assert!(!tail.append_record(place(across), size, &mut out));
        assert!(tail.append_record(place(across + 1), size, &mut out));

        (0..100).for_each(|_| tail.review(LENDING_DELAY, |_| Some(QueueOffset(0))));
        take_back(&mut tail, 900 * size + 500);
        assert!(!tail.append_record(place(900), size, &mut out));
        assert_eq!(Record::all(&out).filter(Record::is_intact).count(), 2);
        assert_eq!(out.len(), 2 * size);
    }
}
