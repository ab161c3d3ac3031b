//! Reads the record at a log offset, whose length only its own header tells.

use std::sync::Arc;

use super::{MAX_WAITING_READS, Reader};
use crate::disk::DiskError;
use crate::index::Segment;
use crate::record::{Header, MAX_HEADER_BYTES, Record};
use crate::shard::cache::{LoadId, Lookup, Source};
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

    /// Returns `None` unless the bytes begin with a header for this offset.
    fn size_in(&self, bytes: &[u8]) -> Result<Option<usize>, Stop> {
        match Header::parse(bytes).filter(|it| it.log_offset == self.offset) {
            Some(header) if header.size > self.max_bytes => Err(Stop::TooLong(header.size)),
            header => Ok(header.map(|it| it.size)),
        }
    }

    fn is_record(&self, bytes: &[u8], segment: &Segment) -> bool {
        Record::verified(bytes, self.offset, segment.checksum).is_some()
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
        let place = (read.file, (read.offset.0 - read.file.0) as u32);
        let mut bytes = Vec::new();
        // The tail's bytes may have turned to zeros, so the disk has the last word.
        if log.tail.append_to(place, MAX_HEADER_BYTES, &mut bytes)
            && let Some(size) = read.size_in(&bytes)?
        {
            bytes.clear();
            if log.tail.append_to(place, size, &mut bytes) && read.is_record(&bytes, segment) {
                return Ok(Some(bytes));
            }
        }
        if read.size.is_none() {
            let header = self.bytes_at(read, MAX_HEADER_BYTES, segment)?;
            read.size = read.size_in(&header)?;
        }
        let Some(size) = read.size else {
            return Ok(None);
        };
        let bytes = self.bytes_at(read, size, segment)?;
        Ok(read.is_record(&bytes, segment).then_some(bytes))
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
