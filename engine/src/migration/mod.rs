//! Moves a store in from RocketMQ, and back out.
//!
//! Records keep their log offsets, which message ids name. A file that the other side can take as
//! it is gets a hard link, and any other is copied. The source is only read. RocketMQ's JSON files
//! are left to the caller, who knows their dialect.
//!
//! Only closed files are linked, because RocketMQ writes into the file where it stops. It also
//! deletes everything after the first fault that it meets, so an export covers damage with fillers
//! and makes a file for each missing number. An export writes the consume queues too, which RocketMQ
//! would build wrongly after an expiry or a deleted topic. Pending timers are appended afresh in both
//! directions, since the two brokers keep their progress differently.

mod consume_queue;
mod destination;
mod export;
mod import;
mod log_copy;
mod mirror;
mod new_files;
mod numbering;
mod ownership;
mod waiting;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

pub use destination::{Destination, Room};
pub use export::{Export, Exported};
pub use import::{ImportedStore, Ingest, Popped, StockMetadata, StockStore};
pub use mirror::{Mirror, MirrorFiles, Stage};

use crate::disk::linux::{HostError, ReadOnlyDisk};
use crate::disk::{self, Access, Disk, DiskError, File};
use crate::{OpenError, SavedError};

/// This is told how many more bytes of the log have been read.
pub type Advance<'a> = &'a dyn Fn(u64);

type Result<T> = std::result::Result<T, MigrationError>;

#[derive(Debug, thiserror::Error)]
pub enum MigrationError {
    #[error(
        "{0:?} is not a RocketMQ store: it has no commitlog; give the directory that \
         storePathRootDir names, and storePathCommitLog as --src-commitlog"
    )]
    NoStockStore(PathBuf),
    #[error("{0:?} is an Ullage store already; `ullage serve` starts on it as it is")]
    AlreadyOwn(PathBuf),
    #[error("RocketMQ is running on {0:?}; stop it first")]
    Running(PathBuf),
    #[error("cannot read {0:?}; run this as root, or as RocketMQ's user")]
    Forbidden(PathBuf),
    #[error(
        "DLedger's checkpoint or index in {0:?} is missing or damaged, so it is unknown what is \
         committed; start RocketMQ with its peers and stop it once, or import another replica"
    )]
    DLedger(PathBuf),
    #[error("{0:?} and {1:?} are both DLedger's; move away the one that is not dLegerSelfId's")]
    TwoDLedgers(PathBuf, PathBuf),
    #[error("{0:?} and {1:?} are the same part of the log; give each directory once")]
    Twice(PathBuf, PathBuf),
    #[error("{path:?} is {found} bytes long, where the log's files have {expected}; restore it")]
    UnevenFiles {
        path: PathBuf,
        found: u64,
        expected: u64,
    },
    #[error("the log's files are {0} bytes long; Ullage needs a multiple of 4096 below 2 GiB")]
    FileSize(u64),
    #[error("{0:?} is not empty; give a new or an empty directory")]
    NotEmpty(PathBuf),
    #[error("{inner:?} is inside the source, {outer:?}, which must not change; choose another")]
    Nested { inner: PathBuf, outer: PathBuf },
    #[error("another import or export is writing to {0:?}; wait for it")]
    Busy(PathBuf),
    #[error(
        "{0:?} has no sound index, as after a crash or an import; remove that index if it exists, \
         start the broker once, and stop it with SIGTERM"
    )]
    Unindexed(PathBuf),
    #[error("the store names a topic {0:?}, which cannot be a directory; restore its config/")]
    Topic(String),
    #[error(
        "the copy of the master's log has files of {0} bytes; set mappedFileSizeCommitLog to that"
    )]
    MirrorFileSize(u32),
    #[error("{0:?} is damaged; empty the store, and the master's log is copied anew")]
    MirrorDamaged(PathBuf),
    #[error("its piece at offset {0} does not continue the copy here, as after an expiry")]
    Misplaced(u64),
    #[error(
        "its log differs from the copy here, at offset {0} or soon after; empty this store, and it \
         is copied anew"
    )]
    Diverged(u64),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Saved(#[from] SavedError),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// What an import or an export has moved.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    pub messages: u64,
    /// Offsets whose records are damaged or missing in the source.
    pub lost_messages: u64,
    pub linked_files: u64,
    pub copied_files: u64,
    pub pending_delays: u64,
    pub pending_timers: u64,
    pub open_transactions: u64,
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> DiskError {
    move |cause| DiskError::new(action, path, cause)
}

/// Opens a file of the old store, which must not change.
fn open_source(path: &Path) -> disk::Result<Arc<dyn File>> {
    ReadOnlyDisk::unlocked().open(path, Access::Buffered)
}

/// The names in a directory, sorted; none if it does not exist.
fn names_in(directory: &Path) -> disk::Result<Vec<String>> {
    match ReadOnlyDisk::unlocked().list(directory) {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    }
}
