//! A ring whose operations happen when they are reaped, in any order.

use std::any::Any;
use std::sync::Arc;

use super::{Lie, SimDisk, SimFile};
use crate::disk::{BLOCK_BYTES, Blocks, Completion, File, MAX_READS_IN_FLIGHT, Result, Ring};

pub(super) struct SimRing {
    disk: SimDisk,
    write_buffer: Blocks,
    queued: Vec<(Arc<dyn File>, Operation)>,
    in_flight: Vec<(Arc<dyn File>, Operation)>,
}

enum Operation {
    Write { at: u64, len: usize, durable: bool },
    Sync,
    Read { at: u64, buffer: Blocks, id: u64 },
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

    fn push(&mut self, file: &Arc<dyn File>, operation: Operation) {
        self.queued.push((Arc::clone(file), operation));
        assert!(self.queued.len() + self.in_flight.len() <= MAX_READS_IN_FLIGHT + 2);
    }

    fn perform_write(
        &self,
        file: &dyn File,
        at: u64,
        mut len: usize,
        durable: bool,
    ) -> Result<usize> {
        let mut state = self.disk.0.lock();
        let chance = state.faults.short_write;
        if state.happens(chance) {
            len = state.random.usize(1..=len / BLOCK_BYTES) * BLOCK_BYTES;
        }
        let durable = durable && state.lie != Some(Lie::DurableWrite);
        drop(state);
        file.write_at(&self.write_buffer[..len], at)?;
        if durable {
            let file: &SimFile = (file as &dyn Any).downcast_ref().expect("a simulated file");
            file.sync_range(at..at + len as u64)?;
        }
        Ok(len)
    }
}

impl Ring for SimRing {
    fn write_buffer(&mut self) -> &mut [u8] {
        let mut all = self.queued.iter().chain(&self.in_flight);
        assert!(!all.any(|(_, operation)| matches!(operation, Operation::Write { .. })));
        &mut self.write_buffer
    }

    fn write(&mut self, file: &Arc<dyn File>, at: u64, len: usize, durable: bool) {
        self.push(file, Operation::Write { at, len, durable });
    }

    fn sync(&mut self, file: &Arc<dyn File>) {
        self.push(file, Operation::Sync);
    }

    fn read(&mut self, file: &Arc<dyn File>, at: u64, buffer: Blocks, id: u64) {
        self.push(file, Operation::Read { at, buffer, id });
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
        let (file, operation) = self.in_flight.swap_remove(chosen);
        Some(match operation {
            Operation::Write { at, len, durable } => {
                Completion::Wrote(self.perform_write(&*file, at, len, durable))
            }
            Operation::Sync => Completion::Synced(file.sync()),
            Operation::Read { at, mut buffer, id } => {
                let result = file.read_at(&mut buffer, at).map(|()| buffer.len());
                Completion::Read { id, buffer, result }
            }
        })
    }
}
