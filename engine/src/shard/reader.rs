//! Walks a queue's index and gathers its records, from the tail or through the cache. A read that
//! lacks some bytes waits for them and goes on from where it was.

mod ahead;
mod by_offset;
mod by_time;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) use by_offset::RecordRead;

use super::cache::{Cache, LoadId, Lookup, Source};
use super::descriptors::{Descriptors, DiskRead};
use super::loads::range_of;
use super::prefetch::prefetch;
use super::queues::Queue;
use super::repair_waits::RepairWaits;
use super::unfold::Unfolded;
use super::unreadable::{Damaged, PROBE_ID, Unreadable};
use super::{Event, Found, Listed, Log, Outbox, ReadError, ReadRequest};
use crate::disk::{self, Blocks, DiskError, File, Ring, block_ceil, block_floor};
use crate::housekeeping::Task;
use crate::index::{Entry, Index, Run, Segment};
use crate::record::Record;
use crate::replication::{Feed, Settled};
use crate::{FileStart, QueueKey, QueueOffset, Timestamp};

/// One read looks at no more than this, so that a rare tag cannot hold up the shard.
const MAX_SCANNED_ENTRIES: u32 = 4096;
const MAX_SCANNED_BYTES: usize = 1 << 20;
const MAX_WAITING_READS: usize = 16_384;
/// While waiting reads hold this much, a read that has something returns it instead of waiting.
const MAX_WAITING_BYTES: usize = 2 << 20;
/// A read that waits keeps no more room than this for records that it does not have yet.
const WAITING_ROOM_BYTES: usize = 48 << 10;

const INDEX_LOAD_ENTRIES: u32 = 1024;
/// While one record is copied, the processor fetches the one that comes so many later.
const PREFETCHED_AHEAD: usize = 3;

pub(super) struct Reader<R> {
    cache: Cache,
    read_unit: usize,
    descriptors: Descriptors,
    unreadable: Unreadable,
    pub(super) repair_waits: RepairWaits,
    unfolded: Unfolded,
    waiting: BTreeMap<LoadId, Vec<Read<R>>>,
    waiting_records: BTreeMap<LoadId, Vec<RecordRead<R>>>,
    waiting_reads: usize,
    waiting_bytes: usize,
    rebuilding: BTreeSet<FileStart>,
}

struct Read<R> {
    token: R,
    request: ReadRequest,
    found: Found,
    search: by_time::Search,
    /// This is the entry whose record is being loaded. That load may push the index out of the cache.
    awaited: Option<(QueueOffset, FileStart, Entry)>,
    scanned_entries: u32,
    scanned_bytes: usize,
    /// This is the end of the extent that its last record from the disk came from.
    loaded_to: Option<(FileStart, u64)>,
    /// A load failed, perhaps for a neighbour's sector: ask only for what is needed, and wait for no more.
    narrow: bool,
    /// This is confirmed damage that has just failed this read too. Its records are stepped over.
    damaged: Option<Damaged>,
}

pub(super) enum Pause {
    Wait(LoadId),
    DamagedIndex(FileStart),
    DamagedRecord(FileStart),
}

/// These are consecutive entries of one queue.
struct Window<'a> {
    segment: &'a Segment,
    first: QueueOffset,
    entries: Vec<Entry>,
}

impl<R> Reader<R> {
    pub(super) fn new(
        cache_bytes: usize,
        read_unit: usize,
        witness: Arc<dyn File>,
        feed: Feed,
    ) -> Self {
        Self {
            cache: Cache::new(cache_bytes),
            read_unit,
            descriptors: Descriptors::default(),
            unreadable: Unreadable::new(witness),
            repair_waits: RepairWaits::new(feed),
            unfolded: Unfolded::default(),
            waiting: BTreeMap::new(),
            waiting_records: BTreeMap::new(),
            waiting_reads: 0,
            waiting_bytes: 0,
            rebuilding: BTreeSet::new(),
        }
    }

    pub(super) fn read<A>(
        &mut self,
        request: ReadRequest,
        token: R,
        log: &Log,
        outbox: &mut Outbox<A, R>,
    ) {
        let found = Found {
            next: request.from,
            ..Found::default()
        };
        let read = Read {
            token,
            request,
            found,
            search: by_time::Search::default(),
            awaited: None,
            scanned_entries: 0,
            scanned_bytes: 0,
            loaded_to: None,
            narrow: false,
            damaged: None,
        };
        self.advance(read, log, outbox);
    }

    pub(super) fn is_loading(&self) -> bool {
        self.cache.is_loading()
    }

    pub(super) fn start_loads(&mut self, ring: &mut dyn Ring, beside_writes: bool, now: Duration) {
        while let Some(read) = self.cache.poll_load(beside_writes, now) {
            self.descriptors.read(read, ring);
        }
    }

    /// Goes on with the reads that have left the cache's line, and with the probes.
    pub(super) fn drive(&mut self, ring: &mut dyn Ring, now: Duration) {
        self.descriptors.drive(ring);
        self.repair_waits.drive(now);
        if let Some(probe) = self.unreadable.poll_probe(now) {
            self.descriptors.read(probe, ring);
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let deadlines = [self.unreadable.deadline(), self.repair_waits.deadline()];
        deadlines.into_iter().flatten().min()
    }

    pub(super) fn handle_repaired(&mut self, settled: Settled) {
        self.cache.forget(Source::Log(settled.place.file));
        self.repair_waits.handle_settled(settled);
    }

    pub(super) fn handle_opened<A>(
        &mut self,
        (id, result): (u64, disk::Result<Arc<dyn File>>),
        ring: &mut dyn Ring,
        now: Duration,
        log: &Log,
        outbox: &mut Outbox<A, R>,
    ) {
        if let Err((error, reads)) = self.descriptors.handle_opened(id, result, ring) {
            let error = Arc::new(error);
            for DiskRead { id, buffer, .. } in reads {
                self.handle_loaded((id, buffer), Err(Arc::clone(&error)), now, log, outbox);
            }
        }
    }

    pub(super) fn handle_loaded<A>(
        &mut self,
        (id, buffer): (LoadId, Blocks),
        result: Result<usize, Arc<DiskError>>,
        now: Duration,
        log: &Log,
        outbox: &mut Outbox<A, R>,
    ) {
        if id == PROBE_ID {
            let result = result.as_ref().copied().map_err(Arc::as_ref);
            return self.unreadable.handle_probed(result, now);
        }
        let (source, start) = self.cache.place_of(id);
        let blocks = block_ceil(start)..block_floor(start + buffer.len() as u64);
        let failure = self.cache.handle_loaded(id, buffer, result, now).err();
        if let (Source::Log(file), None) = (source, &failure)
            && !blocks.is_empty()
        {
            self.unreadable.handle_read(file, &blocks);
        }
        self.resume_records(id, failure.as_ref(), log, outbox);
        for mut read in self.waiting.remove(&id).unwrap_or_default() {
            self.waiting_reads -= 1;
            self.waiting_bytes -= read.found.records.capacity();
            match &failure {
                Some(error) if read.narrow => self.fail(read, source, error, log, outbox),
                _ => {
                    read.narrow |= failure.is_some();
                    self.advance(read, log, outbox);
                }
            }
        }
    }

    /// The very bytes that the read needs could not be loaded.
    fn fail<A>(
        &mut self,
        mut read: Read<R>,
        source: Source,
        error: &Arc<DiskError>,
        log: &Log,
        outbox: &mut Outbox<A, R>,
    ) {
        match (source, read.awaited) {
            (Source::Index(file), _) if error.is_replaced() => {
                return read.stop(ReadError::Rebuilding(file), outbox);
            }
            (Source::Index(file), _) if error.may_be_damage() => {
                return self.rebuild(file, read, outbox);
            }
            (Source::Log(file), Some((.., entry))) => {
                read.damaged = log.segments.get(&file).and_then(|segment| {
                    self.unreadable
                        .handle_failed_read(segment, range_of(entry), error)
                });
                if read.damaged.is_some() {
                    return self.advance(read, log, outbox);
                }
            }
            _ => {}
        }
        read.stop(ReadError::Disk(Arc::clone(error)), outbox);
    }

    pub(super) fn forget(&mut self, file: FileStart) {
        for source in [Source::Log(file), Source::Index(file)] {
            self.cache.forget(source);
            self.descriptors.forget(source);
        }
        self.unfolded.forget(file);
        self.unreadable.forget(file);
        self.rebuilding.remove(&file);
    }

    fn advance<A>(&mut self, mut read: Read<R>, log: &Log, outbox: &mut Outbox<A, R>) {
        let outcome = match log.queues.get(read.request.queue.borrowed()) {
            Some(queue) => self.gather(&mut read, queue, log).inspect(|()| {
                if read.found.messages > 1 && !read.narrow && self.cache.has_slack() {
                    self.read_on(&read, queue, log);
                }
            }),
            None => Ok(()),
        };
        let crowded = self.waiting_reads >= MAX_WAITING_READS
            || self.waiting_bytes >= MAX_WAITING_BYTES && read.found.messages > 0;
        match outcome {
            Ok(()) => outbox
                .events
                .push_back(Event::Read(read.token, Ok(read.found))),
            Err(Pause::Wait(_)) if crowded => read.stop(ReadError::Busy, outbox),
            Err(Pause::Wait(id)) => {
                let records = &mut read.found.records;
                records.shrink_to(if records.is_empty() {
                    0
                } else {
                    WAITING_ROOM_BYTES
                });
                self.waiting_reads += 1;
                self.waiting_bytes += read.found.records.capacity();
                self.waiting.entry(id).or_default().push(read);
            }
            Err(Pause::DamagedIndex(file)) => self.rebuild(file, read, outbox),
            Err(Pause::DamagedRecord(file)) if read.found.holes.is_empty() => {
                read.stop(ReadError::Repairing(file), outbox);
            }
            // The reader must get past those, or it could wait for two places in turn for ever.
            Err(Pause::DamagedRecord(_)) => outbox
                .events
                .push_back(Event::Read(read.token, Ok(read.found))),
        }
    }

    fn rebuild<A>(&mut self, file: FileStart, read: Read<R>, outbox: &mut Outbox<A, R>) {
        if self.rebuilding.insert(file) {
            outbox.jobs.push_back(Task::Rebuild(file).into());
        }
        read.stop(ReadError::Rebuilding(file), outbox);
    }

    fn gather(&mut self, read: &mut Read<R>, queue: &Queue, log: &Log) -> Result<(), Pause> {
        let end = queue.bounds.end;
        read.found.bounds = queue.bounds;
        read.found.next = read.found.next.max(queue.bounds.start);
        self.skip_too_old(read, queue, log)?;
        while read.found.next < end && read.wants_more() {
            let wanted =
                (read.request.max_messages - read.found.messages).max(read.scanned_entries);
            let window = match read
                .awaited
                .take()
                .filter(|&(offset, ..)| offset == read.found.next)
            {
                Some((first, file, entry)) if log.segments.contains_key(&file) => Some(Window {
                    segment: &log.segments[&file],
                    first,
                    entries: vec![entry],
                }),
                _ => self.window((&read.request.queue, queue), read.found.next, wanted, log)?,
            };
            let first = window.as_ref().map_or(end, |window| window.first);
            read.found.add_hole(read.found.next..first);
            read.found.next = first;
            let Some(Window {
                segment, entries, ..
            }) = window
            else {
                break;
            };
            for (nth, &entry) in entries.iter().enumerate() {
                if !read.wants_more() {
                    break;
                }
                let is_wanted = read.request.admits(read.found.next, entry);
                if is_wanted && read.request.list_only {
                    let (offset, time) = (read.found.next, Timestamp(entry.time));
                    read.found.listed.push(Listed {
                        offset,
                        log_offset: segment.start.at(entry.position),
                        time,
                        size: entry.size,
                        tag_hash: entry.tag_hash,
                    });
                    read.found.messages += 1;
                } else if is_wanted {
                    if !read.has_room_for(entry) {
                        read.found.too_long = (read.found.messages == 0).then_some(entry.size);
                        return Ok(());
                    }
                    let later_offset = read.found.next + PREFETCHED_AHEAD as u64;
                    let later = (entries.get(nth + PREFETCHED_AHEAD).copied())
                        .filter(|&later| read.request.admits(later_offset, later));
                    self.take(read, (entry, later), segment, queue, log)
                        .inspect_err(|_| {
                            read.awaited = Some((read.found.next, segment.start, entry))
                        })?;
                }
                read.found.next = read.found.next + 1;
                read.scanned_entries += 1;
            }
        }
        Ok(())
    }

    /// Returns the run that holds `from`, or else the first one after it.
    fn run_at(
        &mut self,
        (key, queue): (&QueueKey, &Queue),
        from: QueueOffset,
        log: &Log,
    ) -> Result<Option<Run>, Pause> {
        let mut sought = from;
        while let Some(span) = queue.spans.at_or_after(sought) {
            if !span.is_fold() {
                return Ok(Some(span.run));
            }
            let first = sought.max(span.run.first);
            match self
                .unfolded
                .find(key, &span, first, &mut self.cache, log)?
            {
                None => sought = span.run.end(),
                run => return Ok(run),
            }
        }
        Ok(None)
    }

    /// Returns from one to `most` entries, beginning with the first that exists at or after `from`.
    fn window<'a>(
        &mut self,
        queue: (&QueueKey, &Queue),
        from: QueueOffset,
        most: u32,
        log: &'a Log,
    ) -> Result<Option<Window<'a>>, Pause> {
        let Some(run) = self.run_at(queue, from, log)? else {
            return Ok(None);
        };
        let segment = &log.segments[&run.file];
        let skipped = (from - run.first) as u32;
        let left = run.count - skipped;
        let most = most.min(left).min(INDEX_LOAD_ENTRIES) as usize;
        let entries: Vec<Entry> = match &segment.index {
            Index::Memory(index) => index.entries(run.at)[skipped as usize..][..most].to_vec(),
            Index::Stored(index) => {
                let (stored, at, source) =
                    (&index.queues, run.at + skipped, Source::Index(run.file));
                match self.cache.get(source, stored.range_of(at..at + 1)) {
                    Lookup::Ready(bytes) => stored.decode(bytes, at).take(most).collect(),
                    Lookup::Loading(id) => return Err(Pause::Wait(id)),
                    Lookup::Absent => {
                        let range = stored.range_of(at..at + left.min(INDEX_LOAD_ENTRIES));
                        return Err(Pause::Wait(self.cache.load(source, &stored.file, range)));
                    }
                }
            }
        };
        if entries.is_empty() {
            return Err(Pause::DamagedIndex(run.file));
        }
        Ok(Some(Window {
            segment,
            first: run.first + skipped.into(),
            entries,
        }))
    }

    /// `later` is soon to be taken too.
    fn take(
        &mut self,
        read: &mut Read<R>,
        (entry, later): (Entry, Option<Entry>),
        segment: &Segment,
        queue: &Queue,
        log: &Log,
    ) -> Result<(), Pause> {
        let (size, start) = (entry.size as usize, read.found.records.len());
        let place = (segment.start, entry.position);
        if start == 0 {
            let Read { found, request, .. } = read;
            let expected = (queue.bounds.end - found.next).min(request.max_messages.into());
            let bytes = size.saturating_mul(expected as usize);
            found.records.reserve(bytes.min(request.max_bytes));
        }
        if let Some(later) = later {
            (log.tail).prefetch((segment.start, later.position), later.size as usize);
        }
        if !log.tail.append_record(place, size, &mut read.found.records) {
            if read.is_unreadable(segment.start, entry) {
                return self.step_over(read, entry, segment);
            }
            let bytes = match self.cache.get(Source::Log(segment.start), range_of(entry)) {
                Lookup::Loading(id) if !read.narrow => return Err(Pause::Wait(id)),
                Lookup::Loading(_) | Lookup::Absent => {
                    return Err(self.load_records(read, entry, segment, queue, log));
                }
                Lookup::Ready(bytes) => bytes,
            };
            if let Some(later) = later
                && let Some(rest) =
                    bytes.get(later.position.wrapping_sub(entry.position) as usize..)
            {
                prefetch(rest.as_ptr(), later.size as usize);
            }
            let loaded_to = u64::from(entry.position) + bytes.len() as u64;
            read.loaded_to = Some((segment.start, loaded_to));
            // The copy comes first, since it fetches the bytes faster than the checksum would.
            read.found.records.extend_from_slice(&bytes[..size]);
            let (copy, key) = (&read.found.records[start..], &read.request.queue);
            let record = Record::verified(copy, segment.start.at(entry.position), segment.checksum);
            if record.is_none_or(|it| {
                (it.topic(), it.queue_id(), it.queue_offset())
                    != (&*key.topic, key.id, read.found.next)
            }) {
                read.found.records.truncate(start);
                read.scanned_bytes += size;
                return self.step_over(read, entry, segment);
            }
        }
        read.scanned_bytes += size;
        let Read { found, request, .. } = read;
        match request.filter.admits_record(&found.records[start..]) {
            true => found.messages += 1,
            false => found.records.truncate(start),
        }
        Ok(())
    }

    /// Gives a damaged record up, unless another replica may yet supply it.
    fn step_over(
        &mut self,
        read: &mut Read<R>,
        entry: Entry,
        segment: &Segment,
    ) -> Result<(), Pause> {
        if self.repair_waits.may_be_repaired(segment, range_of(entry)) {
            return Err(Pause::DamagedRecord(segment.start));
        }
        read.found.add_hole(read.found.next..read.found.next + 1);
        Ok(())
    }
}

impl<R> Read<R> {
    fn wants_more(&self) -> bool {
        self.found.messages < self.request.max_messages
            && self.scanned_entries < MAX_SCANNED_ENTRIES
            && self.scanned_bytes < MAX_SCANNED_BYTES.max(self.request.max_bytes)
    }

    fn is_unreadable(&self, file: FileStart, entry: Entry) -> bool {
        let damaged = self.damaged.as_ref();
        damaged.is_some_and(|it| it.overlaps(file, &range_of(entry)))
    }

    fn has_room_for(&self, entry: Entry) -> bool {
        match self.found.messages {
            0 => entry.size as usize <= self.request.max_first_bytes,
            _ => self.found.records.len() + entry.size as usize <= self.request.max_bytes,
        }
    }

    /// Ends the read early: with what it has found, or else with the reason.
    fn stop<A>(self, reason: ReadError, outbox: &mut Outbox<A, R>) {
        let result = if self.found.messages > 0 {
            Ok(self.found)
        } else {
            Err(reason)
        };
        outbox.events.push_back(Event::Read(self.token, result));
    }
}
