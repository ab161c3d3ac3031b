//! Reads the record at a log offset, whose length only its own header tells.

use std::sync::Arc;

use super::{MAX_WAITING_READS, Reader};
use crate::disk::DiskError;
use crate::index::Segment;
use crate::record::{Checksum, Header, MAX_HEADER_BYTES, Record};
use crate::shard::cache::{LoadId, Lookup, Source};
use crate::shard::tail::Tail;
use crate::shard::{Event, Found, Log, Outbox, ReadError};
use crate::{FileStart, LogOffset};

/// Consumers send neighbouring messages back, so the first load is an aligned piece of this length.
const PIECE_BYTES: u64 = 64 << 10;

pub(in crate::shard) struct RecordRead<R> {
    token: R,
    file: FileStart,
    offset: LogOffset,
    max_bytes: usize,
    /// This is the record's length, once its header has been read.
    size: Option<usize>,
    loading: Loading,
}

/// This says what a read last waited for.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Loading {
    Nothing,
    /// Such a load may fail for a neighbour's sector, so the next asks only for what is needed.
    Piece,
    Exact,
}

enum Stop {
    Wait(LoadId),
    TooLong(usize),
}

impl<R> RecordRead<R> {
    pub(in crate::shard) fn new(
        token: R,
        file: FileStart,
        offset: LogOffset,
        max_bytes: usize,
    ) -> Self {
        Self {
            token,
            file,
            offset,
            max_bytes,
            size: None,
            loading: Loading::Nothing,
        }
    }

    /// Returns `None` unless the tail has the record. The disk then has the last word.
    fn find_in(&self, tail: &Tail) -> Option<Result<Vec<u8>, Stop>> {
        let (place, mut bytes) = (
            (self.file, (self.offset.0 - self.file.0) as u32),
            Vec::new(),
        );
        tail.append_to(place, MAX_HEADER_BYTES, &mut bytes)
            .then_some(())?;
        let size = Header::parse(&bytes)
            .filter(|it| it.log_offset == self.offset)?
            .size;
        if size > self.max_bytes {
            return Some(Err(Stop::TooLong(size)));
        }
        bytes.clear();
        tail.append_to(place, size, &mut bytes).then_some(())?;
        Record::verified(&bytes, self.offset, Checksum::Whole)?;
        Some(Ok(bytes))
    }
}

impl<R> Reader<R> {
    pub(in crate::shard) fn read_record<A>(
        &mut self,
        mut read: RecordRead<R>,
        log: &Log,
        outbox: &mut Outbox<A, R>,
    ) {
        let segment = log.segments.get(&read.file);
        let outcome = match segment.map_or(Ok(None), |it| self.find_record(&mut read, it, log)) {
            Ok(record) => Ok(Found {
                messages: record.is_some().into(),
                records: record.unwrap_or_default(),
                ..Found::default()
            }),
            Err(Stop::TooLong(size)) => Ok(Found {
                too_long: Some(size as u32),
                ..Found::default()
            }),
            Err(Stop::Wait(_)) if self.waiting_reads >= MAX_WAITING_READS => Err(ReadError::Busy),
            Err(Stop::Wait(id)) => {
                self.waiting_reads += 1;
                return self.waiting_records.entry(id).or_default().push(read);
            }
        };
        outbox.events.push_back(Event::Read(read.token, outcome));
    }

    pub(super) fn resume_records<A>(
        &mut self,
        id: LoadId,
        failure: Option<&Arc<DiskError>>,
        log: &Log,
        outbox: &mut Outbox<A, R>,
    ) {
        for read in self.waiting_records.remove(&id).unwrap_or_default() {
            self.waiting_reads -= 1;
            match failure.filter(|_| read.loading == Loading::Exact) {
                Some(error) => {
                    let outcome = Err(ReadError::Disk(Arc::clone(error)));
                    outbox.events.push_back(Event::Read(read.token, outcome));
                }
                None => self.read_record(read, log, outbox),
            }
        }
    }

    fn find_record(
        &mut self,
        read: &mut RecordRead<R>,
        segment: &Segment,
        log: &Log,
    ) -> Result<Option<Vec<u8>>, Stop> {
        if let Some(found) = read.find_in(&log.tail) {
            return found.map(Some);
        }
        let size = match read.size {
            Some(size) => size,
            None => match Header::parse(&self.bytes_at(read, MAX_HEADER_BYTES, segment)?) {
                Some(header) if header.log_offset == read.offset => *read.size.insert(header.size),
                _ => return Ok(None),
            },
        };
        if size > read.max_bytes {
            return Err(Stop::TooLong(size));
        }
        let bytes = self.bytes_at(read, size, segment)?;
        let is_intact = Record::verified(&bytes, read.offset, segment.checksum).is_some();
        Ok(is_intact.then_some(bytes))
    }

    /// Returns `len` bytes from the read's offset on, or fewer if the file's records end sooner.
    fn bytes_at(
        &mut self,
        read: &mut RecordRead<R>,
        len: usize,
        segment: &Segment,
    ) -> Result<Vec<u8>, Stop> {
        let (source, start) = (Source::Log(read.file), read.offset.0 - read.file.0);
        if let Lookup::Ready(bytes) = self.cache.get(source, start..start + len as u64) {
            return Ok(bytes[..len].to_vec());
        }
        // What lies beyond the records may still change, and must stay out of the cache.
        let records_end = u64::from(segment.index.records_end());
        let end = records_end.min(start + len as u64);
        if end <= start {
            return Ok(Vec::new());
        }
        let is_first = read.loading == Loading::Nothing;
        let id = match self.cache.get(source, start..end) {
            Lookup::Ready(bytes) => return Ok(bytes[..(end - start) as usize].to_vec()),
            Lookup::Loading(id) if is_first => id,
            // A record whose header is at hand runs past its piece, which need not be loaded again.
            Lookup::Absent if is_first && read.size.is_none() => {
                let piece_end = end.next_multiple_of(PIECE_BYTES).min(records_end);
                let piece = start - start % PIECE_BYTES..piece_end;
                self.cache.load(source, &segment.log, piece)
            }
            _ => self.cache.load(source, &segment.log, start..end),
        };
        read.loading = match is_first {
            true => Loading::Piece,
            false => Loading::Exact,
        };
        Err(Stop::Wait(id))
    }
}
