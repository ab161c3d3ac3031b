//! Simulates a ring whose operations happen when they are reaped, in any order.

use std::any::Any;
use std::path::Path;

use rustix::io::Errno;

use super::{Lie, SimDisk, SimFile};
use crate::disk::{
    Access, BLOCK_BYTES, Blocks, Completion, Disk, DiskError, File, MAX_READS_IN_FLIGHT, Operation,
    Result, Ring, SECTOR_BYTES,
};

pub(super) struct SimRing {
    disk: SimDisk,
    write_buffer: Blocks,
    queued: Vec<Operation>,
    in_flight: Vec<Operation>,
}

fn simulated(file: &dyn File) -> &SimFile {
    (file as &dyn Any).downcast_ref().expect("a simulated file")
}

impl SimRing {
    pub(super) fn new(disk: SimDisk, write_bytes: usize) -> Self {
        let write_buffer = Blocks::zeroed(write_bytes);
        Self {
            disk,
            write_buffer,
            queued: Vec::new(),
            in_flight: Vec::new(),
        }
    }

    fn may_interrupt(&self, action: &'static str, path: &Path) -> Result<()> {
        let mut state = self.disk.0.lock();
        let chance = state.faults.interruption;
        if !state.happens(chance) {
            return Ok(());
        }
        let errno = [Errno::AGAIN, Errno::INTR, Errno::CANCELED][state.random.usize(..3)];
        Err(DiskError::new(action, path, errno))
    }

    fn perform_read(&self, file: &dyn File, buffer: &mut [u8], at: u64) -> Result<usize> {
        self.may_interrupt("read", file.path())?;
        simulated(file).read_at(buffer, at)?;
        let mut state = self.disk.0.lock();
        let (chance, mut len) = (state.faults.short_read, buffer.len());
        if state.happens(chance) {
            len = state.random.usize(1..=len / SECTOR_BYTES) * SECTOR_BYTES;
            buffer[len..].fill(0);
        }
        Ok(len)
    }

    fn perform_write(
        &self,
        file: &dyn File,
        at: u64,
        mut len: usize,
        durable: bool,
    ) -> Result<usize> {
        if let Err(error) = self.may_interrupt("write", file.path()) {
            let writes_nothing = self.disk.0.lock().random.bool();
            return if writes_nothing { Ok(0) } else { Err(error) };
        }
        let mut state = self.disk.0.lock();
        let chance = state.faults.short_write;
        if state.happens(chance) {
            len = state.random.usize(1..=len / BLOCK_BYTES) * BLOCK_BYTES;
        }
        let durable = durable && state.lie != Some(Lie::DurableWrite);
        drop(state);
        file.write_at(&self.write_buffer[..len], at)?;
        if durable {
            simulated(file).sync_range(at..at + len as u64)?;
        }
        Ok(len)
    }
}

impl Ring for SimRing {
    fn write_buffer(&mut self) -> &mut [u8] {
        let mut all = self.queued.iter().chain(&self.in_flight);
        assert!(!all.any(|operation| matches!(operation, Operation::Write { .. })));
        &mut self.write_buffer
    }

    fn push(&mut self, operation: Operation) {
        self.queued.push(operation);
        assert!(self.queued.len() + self.in_flight.len() <= MAX_READS_IN_FLIGHT + 2);
    }

    fn submit(&mut self) -> bool {
        self.disk.0.lock().in_flight += self.queued.len();
        self.in_flight.append(&mut self.queued);
        true
    }

    fn reap(&mut self) -> Option<Completion> {
        let mut state = self.disk.0.lock();
        let chance = state.faults.slow;
        if self.in_flight.is_empty() || state.happens(chance) {
            return None;
        }
        state.in_flight = state.in_flight.saturating_sub(1);
        let chosen = state.random.usize(..self.in_flight.len());
        drop(state);
        Some(match self.in_flight.swap_remove(chosen) {
            Operation::Write {
                file,
                at,
                len,
                durable,
            } => Completion::Wrote(self.perform_write(&*file, at, len, durable)),
            Operation::Sync(file) => {
                let begun = self.may_interrupt("sync", file.path());
                Completion::Synced(begun.and_then(|()| file.sync()))
            }
            Operation::Read {
                file,
                at,
                mut buffer,
                id,
            } => {
                let result = self.perform_read(&*file, &mut buffer, at);
                Completion::Read { id, buffer, result }
            }
            Operation::Open(path, id) => {
                let begun = self.may_interrupt("open", &path);
                let result = begun.and_then(|()| self.disk.open(&path, Access::DirectReadOnly));
                Completion::Opened { id, result }
            }
        })
    }
}
