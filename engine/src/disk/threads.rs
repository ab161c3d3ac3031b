//! Runs one shard's ring on plain threads, for hosts that deny io_uring.
//!
//! An operation changes threads twice: to a worker, which makes one system call, and back. Writes,
//! syncs and reads have separate workers, so that none waits behind another kind.
//!
//! A killed process keeps its descriptors until its last thread has left the kernel. The store
//! therefore stays locked until these workers' writes have landed.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::ReadWriteFlags;

use super::linux::{self, LinuxFile, failed};
use super::{
    Access, Blocks, Completion, File, MAX_READS_IN_FLIGHT, MAX_WRITE_BYTES, Operation, Ring,
};

/// A shard that is also writing keeps this many reads in flight.
const READ_WORKERS: usize = 8;

pub(super) struct ThreadRing {
    /// The worker has it while a write is in flight.
    write_buffer: Option<Blocks>,
    writes: Sender<Queued>,
    syncs: Sender<Queued>,
    reads: Sender<Queued>,
    finished: Receiver<Finished>,
    /// This comes after the senders, because the workers end when those are dropped.
    workers: Workers,
}

/// A write takes the write buffer along.
type Queued = (Operation, Option<Blocks>);
/// A write also gives its buffer back.
type Finished = (Completion, Option<Blocks>);

struct Workers {
    finished: Sender<Finished>,
    /// This is an eventfd that counts completions. It is never read, since its 64 bits cannot fill up.
    signal: Arc<OwnedFd>,
    threads: Vec<JoinHandle<()>>,
}

impl ThreadRing {
    /// The workers inherit the caller's CPUs.
    pub(super) fn start(shard: usize) -> io::Result<Self> {
        // There is room for every operation in flight, so a worker never waits for the shard.
        let (sender, finished) = bounded(MAX_READS_IN_FLIGHT + 2);
        let mut workers = Workers {
            finished: sender,
            signal: Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            threads: Vec::new(),
        };
        let writes = workers.spawn(format!("ullage-write-{shard}"), 1, 1)?;
        let syncs = workers.spawn(format!("ullage-sync-{shard}"), 1, 1)?;
        let name = format!("ullage-read-{shard}");
        let reads = workers.spawn(name, READ_WORKERS, MAX_READS_IN_FLIGHT)?;
        Ok(Self {
            write_buffer: Some(Blocks::zeroed(MAX_WRITE_BYTES)),
            writes,
            syncs,
            reads,
            finished,
            workers,
        })
    }

    pub(super) fn readiness(&self) -> io::Result<OwnedFd> {
        self.workers.signal.try_clone()
    }
}

impl Ring for ThreadRing {
    fn write_buffer(&mut self) -> &mut [u8] {
        self.write_buffer.as_mut().expect("no write is in flight")
    }

    fn push(&mut self, operation: Operation) {
        let (queue, buffer) = match operation {
            Operation::Write { .. } => (&self.writes, self.write_buffer.take()),
            Operation::Sync(_) => (&self.syncs, None),
            Operation::Read { .. } | Operation::Open(..) => (&self.reads, None),
        };
        let queued = queue.try_send((operation, buffer));
        queued.expect("the caller bounds operations in flight");
    }

    /// Each operation was started as it came.
    fn submit(&mut self) -> bool {
        true
    }

    fn reap(&mut self) -> Option<Completion> {
        let (completion, buffer) = self.finished.try_recv().ok()?;
        if buffer.is_some() {
            self.write_buffer = buffer;
        }
        Some(completion)
    }
}

impl Workers {
    /// Starts `count` threads that share one queue, and returns the queue.
    fn spawn(&mut self, name: String, count: usize, room: usize) -> io::Result<Sender<Queued>> {
        let (queue, operations) = bounded::<Queued>(room);
        for _ in 0..count {
            let (operations, finished) = (operations.clone(), self.finished.clone());
            let signal = Arc::clone(&self.signal);
            let work = move || {
                for (operation, buffer) in operations {
                    // This fails only when the ring is gone, and then no one waits for the result.
                    if finished
                        .send((operation.run(buffer.as_deref()), buffer))
                        .is_ok()
                    {
                        rustix::io::write(&signal, &1_u64.to_ne_bytes())
                            .expect("an eventfd that is not full takes a write");
                    }
                }
            };
            let thread = thread::Builder::new().name(name.clone()).spawn(work)?;
            self.threads.push(thread);
        }
        Ok(queue)
    }
}

impl Drop for Workers {
    /// No write may land after the store's lock is given up.
    fn drop(&mut self) {
        self.threads.drain(..).for_each(|it| drop(it.join()));
    }
}

impl Operation {
    /// Reports the kernel's answer as it is. Only the ring's caller decides what is tried again.
    fn run(self, write_buffer: Option<&[u8]>) -> Completion {
        match self {
            Self::Write {
                file,
                at,
                len,
                durable,
            } => {
                let real = LinuxFile::of(&*file);
                // Without O_DIRECT a plain write ends in memory, and the disk may yet refuse it.
                let flags = match durable || !real.is_direct {
                    true => ReadWriteFlags::DSYNC,
                    false => ReadWriteFlags::empty(),
                };
                let bytes = [IoSlice::new(
                    &write_buffer.expect("no other write is in flight")[..len],
                )];
                let result = rustix::io::pwritev2(&real.file, &bytes, at, flags);
                let result = result.map_err(failed("write", file.path()));
                Completion::Wrote(result)
            }
            Self::Sync(file) => {
                let real = LinuxFile::of(&*file);
                // Without O_DIRECT every write is durable already. A sync beside one could also
                // consume its writeback error, and the write would then report success.
                let result = match real.is_direct {
                    true => rustix::fs::fdatasync(&real.file),
                    false => Ok(()),
                };
                let result = result.map_err(failed("sync", file.path()));
                Completion::Synced(result)
            }
            Self::Read {
                file,
                at,
                mut buffer,
                id,
            } => {
                let result = rustix::io::pread(&LinuxFile::of(&*file).file, &mut *buffer, at);
                let result = result.map_err(failed("read", file.path()));
                Completion::Read { id, buffer, result }
            }
            Self::Open(path, id) => {
                let result = linux::open(&path, Access::DirectReadOnly, false);
                let result = result.map(|file| Arc::new(file) as Arc<dyn File>);
                Completion::Opened { id, result }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;
    use crate::disk::linux::LinuxDisk;
    use crate::disk::{BLOCK_BYTES, Disk};

    /// Waits as a shard does, so a missing signal hangs the test.
    fn next(ring: &mut ThreadRing) -> Completion {
        let signal = ring.readiness().unwrap();
        loop {
            if let Some(completion) = ring.reap() {
                return completion;
            }
            poll(&mut [PollFd::new(&signal, PollFlags::IN)], None).unwrap();
            rustix::io::read(&signal, &mut [0; 8]).unwrap();
        }
    }

    fn write(file: &Arc<dyn File>, len: usize, durable: bool) -> Operation {
        let (file, at) = (Arc::clone(file), 0);
        Operation::Write {
            file,
            at,
            len,
            durable,
        }
    }

    fn create(directory: &Path) -> Arc<dyn File> {
        let path = directory.join("log");
        LinuxDisk::unlocked().create(&path, Access::Direct).unwrap()
    }

    #[test]
    fn what_was_written_comes_back_with_every_read_in_flight() {
        let directory = tempfile::tempdir().unwrap();
        let (mut ring, file) = (ThreadRing::start(0).unwrap(), create(directory.path()));
        let len = MAX_READS_IN_FLIGHT * BLOCK_BYTES;
        for (number, block) in ring.write_buffer().chunks_mut(BLOCK_BYTES).enumerate() {
            block.fill(number as u8);
        }
        ring.push(write(&file, len, false));
        assert!(matches!(next(&mut ring), Completion::Wrote(Ok(wrote)) if wrote == len));
        ring.push(Operation::Sync(Arc::clone(&file)));
        assert!(matches!(next(&mut ring), Completion::Synced(Ok(()))));

        for id in 0..MAX_READS_IN_FLIGHT as u64 {
            let (file, at) = (Arc::clone(&file), id * BLOCK_BYTES as u64);
            let buffer = Blocks::zeroed(1);
            ring.push(Operation::Read {
                file,
                at,
                buffer,
                id,
            });
        }
        let mut ids = Vec::new();
        while ids.len() < MAX_READS_IN_FLIGHT {
            let Completion::Read { id, buffer, result } = next(&mut ring) else {
                panic!("only reads are in flight");
            };
            assert_eq!(result.unwrap(), BLOCK_BYTES);
            assert_eq!(*buffer, [id as u8; BLOCK_BYTES]);
            ids.push(id);
        }
        ids.sort_unstable();
        assert!(ids.into_iter().eq(0..MAX_READS_IN_FLIGHT as u64));
    }

    #[test]
    fn a_failed_write_is_reported_and_leaves_its_bytes_in_the_buffer() {
        let directory = tempfile::tempdir().unwrap();
        let path = create(directory.path()).path().to_owned();
        let file = LinuxDisk::unlocked().open(&path, Access::DirectReadOnly);
        let mut ring = ThreadRing::start(0).unwrap();
        ring.write_buffer().fill(7);
        ring.push(write(&file.unwrap(), BLOCK_BYTES, true));
        assert!(matches!(next(&mut ring), Completion::Wrote(Err(_))));
        assert_eq!(ring.write_buffer()[..BLOCK_BYTES], [7; BLOCK_BYTES]);
    }

    #[test]
    fn a_sync_reaches_the_kernel_only_under_direct_io() {
        let mut ring = ThreadRing::start(0).unwrap();
        for is_direct in [true, false] {
            // The kernel refuses to sync a pipe.
            let file: Arc<dyn File> = Arc::new(LinuxFile {
                file: OwnedFd::from(io::pipe().unwrap().1).into(),
                path: "pipe".into(),
                is_direct,
            });
            ring.push(Operation::Sync(file));
            assert!(matches!(next(&mut ring), Completion::Synced(it) if it.is_err() == is_direct));
        }
    }

    #[test]
    fn a_write_passes_readers_that_are_all_stuck() {
        let directory = tempfile::tempdir().unwrap();
        let (mut ring, file) = (ThreadRing::start(0).unwrap(), create(directory.path()));
        // Opening a pipe to read it waits for a writer.
        let pipe = directory.path().join("pipe");
        mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        (0..MAX_READS_IN_FLIGHT as u64).for_each(|id| ring.push(Operation::Open(pipe.clone(), id)));
        ring.push(write(&file, BLOCK_BYTES, true));
        let first = next(&mut ring);

        let _writer = std::fs::File::options().write(true).open(&pipe).unwrap();
        drop(ring);
        assert!(matches!(first, Completion::Wrote(Ok(BLOCK_BYTES))));
    }
}
