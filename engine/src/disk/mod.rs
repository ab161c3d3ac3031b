//! This is the one seam to the disk. [`Disk`] and [`File`] block, and serve start-up and housekeeping;
//! a [`Ring`] never blocks, and serves one shard.
//!
//! | Module | Implements |
//! |---|---|
//! | `linux` | `Disk` and `File` on real files |
//! | `uring` | `Ring` on io_uring, the default |
//! | `threads` | `Ring` on plain threads |
//! | `sim` | All three in memory, with faults and power cuts |

mod backend;
pub(crate) mod bad_blocks;
mod blocks;
pub mod linux;
mod on_demand;
mod retry;
#[cfg(feature = "sim")]
pub mod sim;
mod threads;
pub mod uring;

use std::any::Any;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

pub use backend::{Backend, Rings, ShardRing};
pub(crate) use bad_blocks::read_around_bad_blocks;
pub(crate) use blocks::BlockWriter;
pub use blocks::Blocks;
pub(crate) use on_demand::OnDemandFile;
pub(crate) use retry::RetryingRing;
pub use retry::retry_delay;

/// Direct I/O is done in whole blocks of this size, at multiples of it.
pub const BLOCK_BYTES: usize = 4096;
/// A torn write leaves each sector with either its old or its new bytes.
pub(crate) const SECTOR_BYTES: usize = 512;
/// No single write to the log is longer.
pub(crate) const MAX_WRITE_BYTES: usize = 2 << 20;
/// A ring has room for this many reads and opens, beside its one write and one sync.
pub(crate) const MAX_READS_IN_FLIGHT: usize = 126;

pub type Result<T> = std::result::Result<T, DiskError>;

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>>;
    /// Opens a file, making it if need be. What it holds is kept.
    fn create(&self, path: &Path, access: Access) -> Result<Arc<dyn File>>;
    /// Does nothing if the directory exists.
    fn create_dir(&self, path: &Path) -> Result<()>;
    fn exists(&self, path: &Path) -> Result<bool>;
    /// Returns the names in a directory, sorted.
    fn list(&self, directory: &Path) -> Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    /// Swaps two names in one step, which not every file system supports.
    fn exchange(&self, one: &Path, other: &Path) -> Result<()>;
    fn remove(&self, path: &Path) -> Result<()>;
    /// Frees a range of a file's blocks, durably. The file keeps its length. Not every file system
    /// supports this.
    fn punch(&self, path: &Path, range: Range<u64>) -> Result<()>;
    /// Says whether the file's blocks can also be reached by another name, such as a backup's.
    fn is_shared(&self, path: &Path) -> Result<bool> {
        Ok(self.open(path, Access::DirectReadOnly)?.stat()?.links > 1)
    }
    fn sync_dir(&self, directory: &Path) -> Result<()>;
    fn space(&self, directory: &Path) -> Result<Space>;
    /// Returns the unit of a direct read of this file, which is a block unless it is known to be less.
    fn read_unit(&self, _file: &Path) -> usize {
        BLOCK_BYTES
    }
}

pub trait File: Any + Send + Sync {
    /// Returns the name under which it was opened.
    fn path(&self) -> &Path;
    /// Fills `buffer`; bytes past the file's end read as zeros.
    fn read_at(&self, buffer: &mut [u8], at: u64) -> Result<()>;
    fn write_at(&self, bytes: &[u8], at: u64) -> Result<()>;
    fn sync(&self) -> Result<()>;
    fn set_len(&self, len: u64) -> Result<()>;
    /// Reserves blocks, lengthening the file if the range ends beyond it. A file system that cannot
    /// reserve gets only the new part written.
    fn allocate(&self, range: Range<u64>) -> Result<()>;
    fn stat(&self) -> Result<Stat>;
    /// Returns a position from which the file holds only zeros, found without reading it.
    fn data_end(&self) -> Result<u64>;
}

/// Operations start by the next [`Ring::submit`] and may end in any order. The caller keeps to
/// one write, one sync and `MAX_READS_IN_FLIGHT` reads or opens at a time. A ring reports each
/// result as it is, even a short or an interrupted one, and holds an operation's file until then.
pub trait Ring {
    /// Returns where the next write's bytes go. Do not call it while a write is in flight.
    fn write_buffer(&mut self) -> &mut [u8];
    fn push(&mut self, operation: Operation);
    /// Returns false if some operations could not be started yet: call again shortly.
    fn submit(&mut self) -> bool;
    fn reap(&mut self) -> Option<Completion>;
}

pub enum Operation {
    /// Writes the buffer's first `len` bytes. A `durable` write ends once it is safe from power loss.
    Write {
        file: Arc<dyn File>,
        at: u64,
        len: usize,
        durable: bool,
    },
    Sync(Arc<dyn File>),
    Read {
        file: Arc<dyn File>,
        at: u64,
        buffer: Blocks,
        id: u64,
    },
    /// Opens a file as [`Access::DirectReadOnly`] does.
    Open(PathBuf, u64),
}

pub enum Completion {
    Wrote(Result<usize>),
    Synced(Result<()>),
    Read {
        id: u64,
        buffer: Blocks,
        result: Result<usize>,
    },
    Opened {
        id: u64,
        result: Result<Arc<dyn File>>,
    },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Access {
    /// It uses O_DIRECT where the file system has it, so it takes only [`Blocks`], at block boundaries.
    Direct,
    /// It is direct too, for a file that must not change or may be another user's.
    DirectReadOnly,
    Buffered,
}

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub len: u64,
    pub allocated_bytes: u64,
    pub links: u64,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Space {
    pub used_bytes: u64,
    /// This is what a process without privileges may still take.
    pub free_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {cause}{}", self.cure())]
pub struct DiskError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl Space {
    pub fn total_bytes(self) -> u64 {
        self.used_bytes + self.free_bytes
    }

    /// It is rounded up, as `df` and RocketMQ show it.
    pub fn used_percent(self) -> u64 {
        (self.used_bytes * 100).div_ceil(self.total_bytes().max(1))
    }
}

impl DiskError {
    pub fn new(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Self {
        Self {
            action,
            path: path.to_owned(),
            cause: cause.into(),
        }
    }

    /// A used-up quota is a full disk to us.
    pub fn is_full(&self) -> bool {
        matches!(
            self.cause.kind(),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded
        )
    }

    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == ErrorKind::NotFound
    }

    /// Says whether the file system lacks the operation.
    pub fn is_unsupported(&self) -> bool {
        self.cause.kind() == ErrorKind::Unsupported
    }

    pub fn is_forbidden(&self) -> bool {
        self.cause.kind() == ErrorKind::PermissionDenied
    }

    /// Says whether the disk could not deliver the bytes, as a bad sector, a failed checksum of the
    /// device or the file system, or a file that was cut short would cause.
    pub(crate) fn is_unreadable(&self) -> bool {
        self.cause.kind() == ErrorKind::UnexpectedEof
            || matches!(
                Errno::from_io_error(&self.cause),
                Some(Errno::IO | Errno::NODATA | Errno::ILSEQ | Errno::BADMSG | Errno::UCLEAN)
            )
    }

    /// Says whether the failure can be the fault of the file, and not of a limit or a permission.
    pub(crate) fn may_be_damage(&self) -> bool {
        self.is_unreadable() || self.is_not_found()
    }

    /// Says whether the file is an index that a rebuilt one is replacing.
    pub(crate) fn is_replaced(&self) -> bool {
        self.cause.kind() == ErrorKind::ResourceBusy
    }

    fn cure(&self) -> &'static str {
        match self.cause.kind() {
            ErrorKind::StorageFull => "; free some space on that file system",
            ErrorKind::QuotaExceeded => "; raise the quota, or free some space",
            ErrorKind::PermissionDenied => {
                "; give the broker's user the store, or set storePathRootDir"
            }
            ErrorKind::AlreadyExists | ErrorKind::NotADirectory => {
                "; a file is in the way of that directory"
            }
            ErrorKind::ReadOnlyFilesystem => "; mount it writable, or set storePathRootDir",
            _ => match Errno::from_io_error(&self.cause) {
                Some(Errno::IO) => "; check the disk and the kernel's log",
                Some(Errno::MFILE) => "; raise the limit of open files (LimitNOFILE)",
                _ => "",
            },
        }
    }
}

pub(crate) fn block_floor(position: u64) -> u64 {
    position - position % BLOCK_BYTES as u64
}

pub(crate) fn block_ceil(position: u64) -> u64 {
    position.next_multiple_of(BLOCK_BYTES as u64)
}
