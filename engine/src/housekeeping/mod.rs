//! Holds all that can block, and so runs off the shards, with the messages between the two sides.

mod allocator;
mod catalog;
pub(crate) mod checkpoint;
mod checksum_member;
mod directories;
pub(crate) mod imported;
mod journal;
mod saved_file;
pub(crate) mod seal;
mod segment_manager;
mod unused;
mod volume;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

pub use allocator::Allocator;
pub use catalog::{Catalog, Listing, LogFile};
pub(crate) use directories::link_log;
pub use directories::prepare_directories;
pub use journal::{Journal, JournalError};
pub use saved_file::{SavedError, SavedFile, Unreadable};
pub use segment_manager::SegmentManager;
pub(crate) use unused::free_unused_space;
pub use volume::Volume;
pub(crate) use volume::{Kind, MIRROR_NAME, NOTE_NAME, Need, UNFINISHED_NAME};

use crate::disk::{DiskError, File};
use crate::index::{FileIndex, Run, Segment};
use crate::replication::Settled;
use crate::{Bounds, FileStart, QueueKey, QueueOffset};

/// This is work that a shard hands off. A shard has at most one allocation and a few other jobs out.
pub enum Job {
    /// This goes to the [`Allocator`].
    Allocate(Allocation),
    /// These go to the [`SegmentManager`], in the order given.
    Segment(SegmentJob),
}

pub struct Allocation {
    pub(crate) shard: usize,
    /// `None` asks for a new file.
    pub(crate) file: Option<Granted>,
    pub(crate) range: Range<u32>,
    /// If the disk is full, allocate only this far, from the reserve.
    pub(crate) essential_end: Option<u32>,
}

pub struct SegmentJob(pub(crate) Task);

pub(crate) enum Task {
    Seal {
        start: FileStart,
        end: u32,
        index: Arc<FileIndex>,
    },
    /// Nothing in the file was acknowledged.
    Discard(FileStart),
    Rebuild(FileStart),
    Progress(Vec<(QueueKey, Bounds)>),
}

/// Give it to [`Shard::handle_segment_event`](crate::Shard::handle_segment_event).
#[derive(Clone)]
pub struct SegmentEvent(pub(crate) SegmentChange);

#[derive(Clone)]
pub(crate) enum SegmentChange {
    Allocated(Result<Granted, Arc<DiskError>>),
    Indexed(Segment, Arc<[(QueueKey, Run)]>),
    Repaired(Settled),
    /// These files have left the log, and the queues now start at these offsets.
    Retired(Arc<[FileStart]>, Arc<[(QueueKey, QueueOffset)]>),
}

#[derive(Clone)]
pub(crate) struct Granted {
    pub(crate) start: FileStart,
    /// Readers open it on demand.
    pub(crate) file: Arc<dyn File>,
    /// Only the writer holds the file open, so one that waits to be sealed takes no descriptor.
    pub(crate) writable: Arc<dyn File>,
    pub(crate) allocated: u32,
}

/// This is what the segment manager has for others.
#[derive(Default)]
pub struct Output {
    /// Every shard gets all of these, in this order.
    pub events: Vec<SegmentEvent>,
    pub reclaim_jobs: Vec<ReclaimJob>,
}

/// This is space to give back to the file system.
#[derive(Clone)]
pub struct ReclaimJob {
    pub path: PathBuf,
    /// This says where the file's blocks to be freed are.
    pub range: Range<u64>,
    /// If this is set the file itself is deleted, and otherwise only its unused tail is freed.
    pub unlink: bool,
    /// Nothing may be freed while a read still holds the file.
    pub(crate) in_use: Option<Weak<dyn File>>,
}

impl Allocation {
    /// Returns the shard to which the answer goes.
    pub fn shard(&self) -> usize {
        self.shard
    }
}

impl From<Task> for Job {
    fn from(task: Task) -> Self {
        Self::Segment(SegmentJob(task))
    }
}
