//! Implements an open file of the simulated disk.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

use super::SimDisk;
use crate::disk::{Access, BLOCK_BYTES, Disk, File, Result, Stat, block_ceil, block_floor};

pub(super) struct SimFile {
    pub(super) disk: SimDisk,
    pub(super) inode: usize,
    pub(super) path: PathBuf,
    pub(super) access: Access,
    pub(super) _descriptor: Arc<()>,
}

impl SimFile {
    fn check_alignment(&self, bytes: &[u8], at: u64, unit: usize) {
        let aligned = (bytes.as_ptr().addr() | bytes.len() | at as usize).is_multiple_of(unit);
        assert!(
            aligned || self.access == Access::Buffered,
            "unaligned direct I/O"
        );
    }

    /// Makes one range durable, as a write with RWF_DSYNC does, or else the whole file.
    pub(super) fn sync_range(&self, range: Range<u64>) -> Result<()> {
        self.disk.operate("sync", &self.path, |state| {
            state.may_fail_write(state.faults.sync_error)?;
            state.contents[self.inode].sync(range);
            Ok(())
        })
    }
}

impl File for SimFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> Result<()> {
        self.check_alignment(buffer, at, self.disk.read_unit(&self.path));
        self.disk.operate("read", &self.path, |state| {
            state.may_fail(state.faults.read_error)?;
            state.reads += 1;
            if state.outage.contains(&(state.reads - 1))
                || state.contents[self.inode].is_spoilt(at..at + buffer.len() as u64)
            {
                return Err(Errno::IO.into());
            }
            state.contents[self.inode].read(buffer, at);
            state.bytes_read += buffer.len() as u64;
            Ok(())
        })
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> Result<()> {
        self.check_alignment(bytes, at, BLOCK_BYTES);
        self.disk.operate("write", &self.path, |state| {
            let end = at + bytes.len() as u64;
            // To write part of a block, the kernel reads the rest of it first.
            if state.contents[self.inode].is_spoilt(block_floor(end)..block_ceil(end)) {
                return Err(Errno::IO.into());
            }
            state.allocate(self.inode, at..end)?;
            let outcome = state.may_fail_write(state.faults.write_error);
            // A failed write may have got any distance.
            let len = match outcome {
                Ok(()) => bytes.len(),
                Err(_) => state.random.usize(..=bytes.len() / 512) * 512,
            };
            state.contents[self.inode].write(&bytes[..len], at);
            outcome
        })
    }

    fn sync(&self) -> Result<()> {
        self.sync_range(0..u64::MAX)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.disk.operate("resize", &self.path, |state| {
            state.contents[self.inode].set_len(len);
            Ok(())
        })
    }

    fn allocate(&self, range: Range<u64>) -> Result<()> {
        self.disk
            .operate("allocate space for", &self.path, |state| {
                state.allocate(self.inode, range)
            })
    }

    fn stat(&self) -> Result<Stat> {
        self.disk.operate("measure", &self.path, |state| {
            let content = &state.contents[self.inode];
            let links = state.names.links(self.inode);
            Ok(Stat {
                len: content.len(),
                allocated_bytes: content.allocated_bytes(),
                links,
            })
        })
    }

    fn data_end(&self) -> Result<u64> {
        self.disk.operate("measure", &self.path, |state| {
            Ok(state.contents[self.inode].data_end())
        })
    }
}
