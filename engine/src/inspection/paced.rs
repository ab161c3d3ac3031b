//! Provides a file that is read only as fast, and for as long, as its reader's owner allows.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::disk::{self, Access, Disk, DiskError, File, Stat};

/// This is short enough that an append which finds one ahead of it on the device hardly waits.
pub(super) const READ_BYTES: usize = 512 << 10;

/// It is told of so many bytes before they are read, and may wait. If it says no, the read fails.
pub type Pace = Arc<dyn Fn(usize) -> bool + Send + Sync>;

struct Paced {
    file: Arc<dyn File>,
    pace: Pace,
}

pub(super) fn open(disk: &dyn Disk, path: &Path, pace: &Pace) -> disk::Result<Arc<dyn File>> {
    let (file, pace) = (disk.open(path, Access::DirectReadOnly)?, Arc::clone(pace));
    Ok(Arc::new(Paced { file, pace }))
}

impl Paced {
    fn admit(&self, bytes: usize) -> disk::Result<()> {
        let called_off = || DiskError::new("read", self.path(), ErrorKind::Interrupted);
        (self.pace)(bytes).then_some(()).ok_or_else(called_off)
    }

    fn refuse(&self) -> disk::Result<()> {
        let cause = io::Error::other("it is open only to be checked");
        Err(DiskError::new("change", self.path(), cause))
    }
}

impl File for Paced {
    fn path(&self) -> &Path {
        self.file.path()
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> disk::Result<()> {
        let mut pieces = buffer
            .chunks_mut(READ_BYTES)
            .zip((at..).step_by(READ_BYTES));
        pieces.try_for_each(|(piece, at)| {
            self.admit(piece.len())?;
            self.file.read_at(piece, at)
        })
    }

    fn write_at(&self, _: &[u8], _: u64) -> disk::Result<()> {
        self.refuse()
    }

    /// By a sync, readers tell a bad block from a disk that is away. A read that was called off
    /// must not pass for a bad block.
    fn sync(&self) -> disk::Result<()> {
        self.admit(0)?;
        self.file.sync()
    }

    fn set_len(&self, _: u64) -> disk::Result<()> {
        self.refuse()
    }

    fn allocate(&self, _: Range<u64>) -> disk::Result<()> {
        self.refuse()
    }

    fn stat(&self) -> disk::Result<Stat> {
        self.file.stat()
    }

    fn data_end(&self) -> disk::Result<u64> {
        self.file.data_end()
    }
}
