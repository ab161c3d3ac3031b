//! Submits again what the kernel put off, interrupted or did only in part.
//!
//! Such a result says nothing about the disk. Any other error is final: above all, a sync that the
//! disk has failed is never repeated, because the second could succeed without the lost data.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::{
    BLOCK_BYTES, Blocks, Completion, DiskError, File, Result, Ring, SECTOR_BYTES, block_floor,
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
    operations: BTreeMap<Key, Operation>,
    delayed: Vec<Delayed>,
    now: Duration,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Key {
    Write,
    Sync,
    Read(u64),
    Open(u64),
}

struct Operation {
    request: Request,
    retries: u32,
    /// After a short read, this has the caller's buffer and how much of it is filled.
    partial: Option<(Blocks, usize)>,
}

enum Request {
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
        id: u64,
    },
    Open(PathBuf, u64),
}

struct Delayed {
    due: Duration,
    key: Key,
    buffer: Option<Blocks>,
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
        self.delayed.iter().map(|delayed| delayed.due).min()
    }

    fn begin(&mut self, key: Key, request: Request, buffer: Option<Blocks>) {
        let operation = Operation {
            request,
            retries: 0,
            partial: None,
        };
        operation.start(&mut *self.ring, buffer);
        self.operations.insert(key, operation);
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
        let operation = self.operations.get_mut(&key).expect("it was begun");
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
            operation.keep_part(buffer, block_floor(*len as u64) as usize);
        }
        if let Some(delay) = delay(operation.retries).filter(|_| is_put_off || is_short) {
            operation.retries += 1;
            let buffer = match completion {
                Completion::Read { buffer, .. } => Some(buffer),
                _ => None,
            };
            let due = self.now + delay;
            self.delayed.push(Delayed { due, key, buffer });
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

impl Operation {
    fn start(&self, ring: &mut dyn Ring, buffer: Option<Blocks>) {
        match &self.request {
            Request::Write {
                file,
                at,
                len,
                durable,
            } => ring.write(file, *at, *len, *durable),
            Request::Sync(file) => ring.sync(file),
            Request::Read { file, at, id } => {
                let filled = self.partial.as_ref().map_or(0, |(_, filled)| *filled);
                let buffer = buffer.expect("a read has a buffer");
                ring.read(file, at + filled as u64, buffer, *id);
            }
            Request::Open(path, id) => ring.open(path, *id),
        }
    }

    /// Keeps the first `len` bytes that a read has brought, and leaves a buffer for the rest.
    fn keep_part(&mut self, buffer: &mut Blocks, len: usize) {
        let part = std::mem::replace(buffer, Blocks::zeroed(buffer.len() - len));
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

    fn write(&mut self, file: &Arc<dyn File>, at: u64, len: usize, durable: bool) {
        let request = Request::Write {
            file: Arc::clone(file),
            at,
            len,
            durable,
        };
        self.begin(Key::Write, request, None);
    }

    fn sync(&mut self, file: &Arc<dyn File>) {
        self.begin(Key::Sync, Request::Sync(Arc::clone(file)), None);
    }

    fn read(&mut self, file: &Arc<dyn File>, at: u64, buffer: Blocks, id: u64) {
        let file = Arc::clone(file);
        self.begin(Key::Read(id), Request::Read { file, at, id }, Some(buffer));
    }

    fn open(&mut self, path: &Path, id: u64) {
        self.begin(Key::Open(id), Request::Open(path.to_owned(), id), None);
    }

    fn submit(&mut self) -> bool {
        for delayed in self.delayed.extract_if(.., |it| it.due <= self.now) {
            self.operations[&delayed.key].start(&mut *self.ring, delayed.buffer);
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
