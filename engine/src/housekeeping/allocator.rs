//! Makes log files and allocates their space. It has a thread to itself, so that a writer never
//! waits behind an index or a deletion. No writer is fast enough to outrun its check of the disk.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::{Allocation, Catalog, Granted, Kind, Need, SegmentChange, SegmentEvent, Volume};
use crate::FileStart;
use crate::disk::{self, Access, DiskError, block_floor};
use crate::index::{Index, Segment};
use crate::record::Checksum;
use crate::retention::{Level, Limits};

/// Near the limit, space is handed out in steps no shorter than these.
const MIN_STEP_BYTES: u64 = 1 << 20;
const ESSENTIAL_STEP_BYTES: u32 = 64 << 10;

pub struct Allocator {
    volume: Volume,
    catalog: Catalog,
    limits: Limits,
    /// This says why the last request for a producer failed. A failure is logged when it begins.
    failure: Option<Failure>,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Failure {
    /// The disk is past the limit at which sends are refused.
    Limit,
    /// The file system itself found no room.
    Full,
    Other,
}

impl Allocator {
    pub(crate) fn new(volume: Volume, catalog: Catalog, limits: Limits) -> Self {
        Self {
            volume,
            catalog,
            limits,
            failure: None,
        }
    }

    /// Returns the answer for the shard that asked.
    pub fn handle(&mut self, request: Allocation) -> SegmentEvent {
        let end = self.end_within_limit(&request);
        let lack = if end.is_ok() {
            Failure::Full
        } else {
            Failure::Limit
        };
        let mut outcome = end.and_then(|end| self.grant(&request, end));
        let error = outcome.as_ref().err();
        let failure = error.map(|error| {
            if error.is_full() {
                lack
            } else {
                Failure::Other
            }
        });
        if let Some(error) = error.filter(|_| failure != self.failure) {
            tracing::warn!("{error}");
        }
        self.failure = failure;
        if let Some(end) = request.essential_end.filter(|_| failure == Some(lack)) {
            let end = end
                .next_multiple_of(ESSENTIAL_STEP_BYTES)
                .min(request.range.end);
            outcome = self
                .volume
                .with_reserve(Need::Useful, || self.grant(&request, end));
        }
        SegmentEvent(SegmentChange::Allocated(outcome.map_err(Arc::new)))
    }

    /// Says whether the last request found no room on a disk that is within its limits, as with a
    /// quota.
    pub fn is_starved(&self) -> bool {
        self.failure == Some(Failure::Full)
    }

    /// Leaves half of what remains below the limit to the other shards.
    fn end_within_limit(&self, request: &Allocation) -> disk::Result<u32> {
        let space = self.volume.space()?;
        if let Some(refusal) = self.limits.refusal(space) {
            let full = io::Error::new(ErrorKind::StorageFull, refusal);
            return Err(DiskError::new("grow the log in", self.volume.root(), full));
        }
        let room = space.free_bytes - self.limits.min_free_bytes(Level::Refuse, space);
        let step = block_floor(room / 2).max(MIN_STEP_BYTES);
        Ok((u64::from(request.range.start) + step).min(request.range.end.into()) as u32)
    }

    fn grant(&self, request: &Allocation, end: u32) -> disk::Result<Granted> {
        let Some(granted) = &request.file else {
            return self.create(end);
        };
        let allocated = end.max(request.range.start);
        if allocated > request.range.start {
            granted
                .writable
                .allocate(request.range.start.into()..allocated.into())?;
        }
        Ok(Granted {
            allocated,
            ..granted.clone()
        })
    }

    /// A failed attempt leaves an empty file, which the next one takes up.
    fn create(&self, allocated: u32) -> disk::Result<Granted> {
        let (disk, start) = (self.volume.disk(), self.catalog.lock().next);
        let file = disk.create(&self.volume.path(Kind::Log, start), Access::Direct)?;
        file.set_len(self.catalog.file_bytes().into())?;
        file.allocate(0..allocated.into())?;
        file.sync()?;
        disk.sync_dir(&self.volume.directory(Kind::Log))?;
        self.catalog.lock().next = FileStart(start.at(self.catalog.file_bytes()).0);
        let index = Index::Memory(Arc::default());
        let for_readers = self.volume.on_demand(file.path().to_owned());
        self.catalog.list(
            Segment {
                start,
                log: Arc::clone(&for_readers),
                checksum: Checksum::Whole,
                index,
            },
            None,
        );
        Ok(Granted {
            start,
            file: for_readers,
            writable: file,
            allocated,
        })
    }
}
