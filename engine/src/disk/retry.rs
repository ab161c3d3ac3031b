//! Submits again what the kernel put off, interrupted or did only in part.
//!
//! Such a result says nothing about the disk. Any other error is final: above all, a sync that the
//! disk has failed is never repeated, because the second could succeed without the lost data.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::{
    BLOCK_BYTES, Blocks, Completion, DiskError, Operation, Result, Ring, SECTOR_BYTES, block_floor,
};

/// With delays that double from a millisecond, these take half a second in all.
const MAX_RETRIES: u32 = 10;

/// Returns how long to wait before an operation that ended with `error` is submitted again, after so
/// many retries. Returns `None` if the error is final.
pub fn retry_delay(error: &DiskError, retries: u32) -> Option<Duration> {
    is_transient(&error.cause).then(|| delay(retries))?
}

fn is_transient(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::AGAIN | Errno::INTR | Errno::CANCELED)
    )
}

fn delay(retries: u32) -> Option<Duration> {
    (retries < MAX_RETRIES).then(|| Duration::from_millis((1 << retries) / 2))
}

/// It holds one entry for each operation in flight, which the ring's caller bounds.
pub(crate) struct RetryingRing {
    ring: Box<dyn Ring>,
    operations: BTreeMap<Key, Pending>,
    delayed: Vec<(Duration, Key)>,
    now: Duration,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Key {
    Write,
    Sync,
    Read(u64),
    Open(u64),
}

struct Pending {
    /// A read's buffer is here only while the read is delayed.
    operation: Operation,
    retries: u32,
    /// After a short read, this has the caller's buffer and how much of it is filled.
    partial: Option<(Blocks, usize)>,
}

impl RetryingRing {
    pub(crate) fn new(ring: Box<dyn Ring>) -> Self {
        Self {
            ring,
            operations: BTreeMap::new(),
            delayed: Vec::new(),
            now: Duration::ZERO,
        }
    }

    /// Retries start at the first [`Ring::submit`] after their time has come.
    pub(crate) fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.delayed.iter().map(|&(due, _)| due).min()
    }

    /// Returns the completion if it is final.
    fn handle(&mut self, mut completion: Completion) -> Option<Completion> {
        let (key, is_put_off) = match &completion {
            // The writer goes on from the last whole block, so less than one is no progress.
            Completion::Wrote(Ok(len)) => (Key::Write, *len < BLOCK_BYTES),
            Completion::Wrote(result) => (Key::Write, is_put_off(result)),
            Completion::Synced(result) => (Key::Sync, is_put_off(result)),
            Completion::Opened { id, result } => (Key::Open(*id), is_put_off(result)),
            Completion::Read { id, result, .. } => (Key::Read(*id), is_put_off(result)),
        };
        let pending = self.operations.get_mut(&key).expect("it was begun");
        let is_short = match &completion {
            // Direct I/O moves whole sectors, except at the end of a file.
            Completion::Read {
                buffer,
                result: Ok(len),
                ..
            } => (1..buffer.len()).contains(len) && len.is_multiple_of(SECTOR_BYTES),
            _ => false,
        };
        if let Completion::Read {
            buffer,
            result: Ok(len),
            ..
        } = &mut completion
            && is_short
            && *len >= BLOCK_BYTES
        {
            pending.keep_part(buffer, block_floor(*len as u64) as usize);
        }
        if let Some(delay) = delay(pending.retries).filter(|_| is_put_off || is_short) {
            pending.retries += 1;
            if let (Completion::Read { buffer, .. }, Operation::Read { buffer: kept, .. }) =
                (completion, &mut pending.operation)
            {
                *kept = buffer;
            }
            self.delayed.push((self.now + delay, key));
            return None;
        }
        let partial = self.operations.remove(&key)?.partial;
        if let (Completion::Read { buffer, result, .. }, Some((mut whole, filled))) =
            (&mut completion, partial)
        {
            whole[filled..].copy_from_slice(buffer);
            *buffer = whole;
            result.iter_mut().for_each(|len| *len += filled);
        }
        Some(completion)
    }
}

fn is_put_off<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|it| is_transient(&it.cause))
}

impl Pending {
    /// Returns the operation for the ring, with the read's buffer.
    fn attempt(&mut self) -> Operation {
        match self.operation {
            Operation::Write {
                ref file,
                at,
                len,
                durable,
            } => Operation::Write {
                file: Arc::clone(file),
                at,
                len,
                durable,
            },
            Operation::Sync(ref file) => Operation::Sync(Arc::clone(file)),
            Operation::Read {
                ref file,
                at,
                ref mut buffer,
                id,
            } => Operation::Read {
                file: Arc::clone(file),
                at: at
                    + self
                        .partial
                        .as_ref()
                        .map_or(0, |(_, filled)| *filled as u64),
                buffer: std::mem::take(buffer),
                id,
            },
            Operation::Open(ref path, id) => Operation::Open(path.clone(), id),
        }
    }

    /// Keeps the first `len` bytes that a read has brought, and leaves a buffer for the rest.
    fn keep_part(&mut self, buffer: &mut Blocks, len: usize) {
        let rest = Blocks::in_units(buffer.len() - len, buffer.unit());
        let part = std::mem::replace(buffer, rest);
        match &mut self.partial {
            Some((whole, filled)) => {
                whole[*filled..][..len].copy_from_slice(&part[..len]);
                *filled += len;
            }
            None => self.partial = Some((part, len)),
        }
        self.retries = 0;
    }
}

impl Ring for RetryingRing {
    fn write_buffer(&mut self) -> &mut [u8] {
        self.ring.write_buffer()
    }

    fn push(&mut self, operation: Operation) {
        let key = match operation {
            Operation::Write { .. } => Key::Write,
            Operation::Sync(_) => Key::Sync,
            Operation::Read { id, .. } => Key::Read(id),
            Operation::Open(_, id) => Key::Open(id),
        };
        let mut pending = Pending {
            operation,
            retries: 0,
            partial: None,
        };
        self.ring.push(pending.attempt());
        self.operations.insert(key, pending);
    }

    fn submit(&mut self) -> bool {
        for (_, key) in self.delayed.extract_if(.., |(due, _)| *due <= self.now) {
            let pending = self.operations.get_mut(&key).expect("it was begun");
            self.ring.push(pending.attempt());
        }
        self.ring.submit()
    }

    fn reap(&mut self) -> Option<Completion> {
        loop {
            let completion = self.ring.reap()?;
            if let Some(completion) = self.handle(completion) {
                return Some(completion);
            }
        }
    }
}
