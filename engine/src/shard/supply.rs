//! Keeps the writer supplied with a next file and with allocated space, so that an append never
//! extends a file and never meets a full disk.

use std::sync::Arc;
use std::time::Duration;

use super::open_file::OpenFile;
use crate::FileStart;
use crate::disk::{DiskError, block_ceil};
use crate::housekeeping::{Allocation, Granted};
use crate::record::MARKER_BYTES;

/// Space is taken this far ahead of the writer, once half of that is used.
const AHEAD_BYTES: u64 = 32 << 20;
/// After the disk has refused, producers are refused for this long without asking it again.
const BACKOFF: Duration = Duration::from_millis(250);

pub(super) struct Supply {
    shard: usize,
    file_bytes: u32,
    pub(super) spare: Option<Granted>,
    /// One request is out at a time.
    asked: Option<Asked>,
    backoff: Option<(Duration, Arc<DiskError>)>,
}

#[derive(Clone, Copy)]
pub(super) struct Asked {
    /// This is the file to grow. `None` asks for a new one.
    file: Option<FileStart>,
    /// This says whether it may use the reserve.
    pub(super) essential: bool,
}

/// This is what is waiting for room.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub(super) bytes: usize,
    /// This is the size of the first draft in line, if it is the broker's own.
    pub(super) essential_bytes: Option<usize>,
    pub(super) needs_next_file: bool,
}

impl Supply {
    pub(super) fn new(shard: usize, file_bytes: u32) -> Self {
        Self {
            shard,
            file_bytes,
            spare: None,
            asked: None,
            backoff: None,
        }
    }

    pub(super) fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    pub(super) fn is_growing(&self, file: FileStart) -> bool {
        self.asked.is_some_and(|asked| asked.file == Some(file))
    }

    pub(super) fn answered(&mut self) -> Option<Asked> {
        self.asked.take()
    }

    pub(super) fn back_off(&mut self, cause: Arc<DiskError>, now: Duration) {
        self.backoff = Some((now + BACKOFF, cause));
    }

    pub(super) fn backoff(&self, now: Duration) -> Option<&Arc<DiskError>> {
        self.backoff
            .as_ref()
            .filter(|(until, _)| now < *until)
            .map(|(_, cause)| cause)
    }

    pub(super) fn poll(
        &mut self,
        filling: Option<&OpenFile>,
        demand: Demand,
        now: Duration,
    ) -> Option<Allocation> {
        if self.is_asking() || demand.essential_bytes.is_none() && self.backoff(now).is_some() {
            return None;
        }
        let end_for = |buffered: u32, more: u64| {
            block_ceil(u64::from(buffered + MARKER_BYTES) + more).min(self.file_bytes.into()) as u32
        };
        let runs_low = |file: &&OpenFile| {
            file.allocated < end_for(file.buffered, demand.bytes as u64 + AHEAD_BYTES / 2)
        };
        let (file, buffered, allocated) = match filling.filter(runs_low) {
            Some(file) => (Some(file.granted()), file.buffered, file.allocated),
            None if demand.needs_next_file && self.spare.is_none() => (None, 0, 0),
            None => return None,
        };
        let essential_end = demand
            .essential_bytes
            .map(|bytes| end_for(buffered, bytes as u64));
        let grown = file.as_ref().map(|file| file.start);
        self.asked = Some(Asked {
            file: grown,
            essential: essential_end.is_some(),
        });
        let range = allocated..end_for(buffered, demand.bytes as u64 + AHEAD_BYTES);
        Some(Allocation {
            shard: self.shard,
            file,
            range,
            essential_end,
        })
    }
}
