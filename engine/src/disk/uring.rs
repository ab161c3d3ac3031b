//! Runs one shard's io_uring. All of the engine's `unsafe` is here.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use io_uring::{IoUring, opcode, squeue, types};
use rustix::io::ReadWriteFlags;

use super::linux::{HostError, LinuxDisk, LinuxFile, diagnosis};
use super::{
    BLOCK_BYTES, Blocks, Completion, DiskError, File, MAX_READS_IN_FLIGHT, MAX_WRITE_BYTES,
    Operation, Ring,
};

const SLOTS: usize = MAX_READS_IN_FLIGHT + 2;
/// A smaller write buffer would cost more than going without registration does.
const MIN_REGISTERED_BYTES: usize = 64 << 10;

pub(super) struct Uring {
    ring: IoUring,
    write_buffer: ManuallyDrop<Blocks>,
    registered: bool,
    writing: bool,
    /// This holds what each operation in flight needs to stay alive, by its `user_data`.
    slots: Vec<Option<InFlight>>,
    free_slots: Vec<usize>,
}

enum InFlight {
    Write(Arc<dyn File>),
    Sync(Arc<dyn File>),
    Read {
        file: Arc<dyn File>,
        id: u64,
        buffer: Blocks,
    },
    Open {
        path: CString,
        id: u64,
    },
}

/// Runs `create`, which sets up a ring of its own, and explains a failure as the host allows.
pub fn create_ring_with<T>(create: impl FnOnce() -> io::Result<T>) -> Result<T, HostError> {
    create().map_err(diagnosis::explain_setup)
}

/// Keeps the kernel's workers for the calling thread's rings on the CPUs that the thread may use
/// now, wherever it is pinned afterwards. Left alone they roam the cpuset, over any shard. Kernels
/// before 5.14 cannot do this, and nothing depends on it.
pub fn confine_workers() {
    let confine = || {
        // Workers belong to the thread and not to a ring, so any ring of its making will do.
        let ring = IoUring::new(1)?;
        // SAFETY: A `cpu_set_t` is an array of integers, for which zeros are valid, and the kernel
        // writes no more than the size that it is given.
        let cpus = unsafe {
            let mut cpus: libc::cpu_set_t = std::mem::zeroed();
            (libc::sched_getaffinity(0, size_of_val(&cpus), &mut cpus) == 0).then_some(cpus)
        };
        ring.submitter()
            .register_iowq_aff(&cpus.ok_or_else(io::Error::last_os_error)?)
    };
    if let Err(error) = confine() {
        tracing::debug!("io_uring's workers may run on any CPU: {error}");
    }
}

/// Returns the locked-memory limit under which every shard gets a write buffer of the full size.
pub fn locked_bytes_wanted(shards: usize) -> u64 {
    2 * (shards * MAX_WRITE_BYTES) as u64
}

/// Says why this process cannot use io_uring, if it cannot.
pub fn probe() -> Result<(), HostError> {
    setup(&LinuxDisk::unlocked()).map(drop)
}

impl Uring {
    /// Makes the rings of all shards. Their queues come first, since those must be locked in
    /// memory; the write buffers then share half of the limit, which other processes count against.
    pub(super) fn for_shards(disk: &LinuxDisk, shards: usize) -> Result<Vec<Self>, HostError> {
        let rings: Vec<IoUring> = (0..shards).map(|_| setup(disk)).collect::<Result<_, _>>()?;
        let limit = diagnosis::locked_memory_bytes().unwrap_or(u64::MAX);
        let share = (limit / 2 / shards as u64).min(MAX_WRITE_BYTES as u64) as usize;
        let rings: Vec<Self> = rings
            .into_iter()
            .map(|ring| Self::new(ring, share))
            .collect();
        let plain = rings.iter().filter(|ring| !ring.registered).count();
        if plain > 0 {
            tracing::warn!(
                "{plain} of {shards} shards write from plain buffers, which costs some CPU: \
                 the locked-memory limit is {} KiB for all of this user's processes; \
                 raise LimitMEMLOCK in the service unit or `ulimit -l`",
                limit >> 10
            );
        }
        Ok(rings)
    }

    fn new(ring: IoUring, mut bytes: usize) -> Self {
        let registered = loop {
            if bytes < MIN_REGISTERED_BYTES {
                break None;
            }
            let mut buffer = Blocks::zeroed(bytes - bytes % BLOCK_BYTES);
            let vector = libc::iovec {
                iov_base: buffer.as_mut_ptr().cast(),
                iov_len: buffer.len(),
            };
            // SAFETY: The memory must stay valid while the ring can use it. It becomes
            // `write_buffer`, whose bytes never move and which `Drop` frees only when idle.
            if unsafe { ring.submitter().register_buffers(&[vector]) }.is_ok() {
                break Some(buffer);
            }
            bytes /= 2;
        };
        Self {
            ring,
            registered: registered.is_some(),
            write_buffer: ManuallyDrop::new(
                registered.unwrap_or_else(|| Blocks::zeroed(MAX_WRITE_BYTES)),
            ),
            writing: false,
            slots: (0..SLOTS).map(|_| None).collect(),
            free_slots: (0..SLOTS).collect(),
        }
    }

    pub(super) fn readiness(&self) -> io::Result<OwnedFd> {
        self.ring.as_fd().try_clone_to_owned()
    }

    /// `entry` may point only at `write_buffer`, with `writing` set, or into `operation`.
    fn push_entry(&mut self, entry: squeue::Entry, operation: InFlight) {
        let slot = self
            .free_slots
            .pop()
            .expect("the caller bounds operations in flight");
        self.slots[slot] = Some(operation);
        // SAFETY: The kernel uses the descriptor and the bytes until it posts the completion.
        // The file, a read's buffer and an open's path stay in the slot, and `writing` bars access
        // to the write buffer, until `reap` sees that completion. `Drop` waits for them all, or
        // leaks them.
        unsafe { self.ring.submission().push(&entry.user_data(slot as u64)) }
            .expect("the submission queue has an entry for each slot");
    }
}

fn setup(disk: &LinuxDisk) -> Result<IoUring, HostError> {
    let ring = create_ring_with(|| IoUring::new(SLOTS as u32))?;
    if !ring.params().is_feature_ext_arg() {
        return Err(HostError::Kernel(diagnosis::kernel()));
    }
    // A filter may allow the set-up and deny all work.
    create_ring_with(|| ring.submit())?;
    // A killed broker's writes may still be on their way. The ring keeps the store locked
    // until they have landed, so that the next broker recovers what is really there.
    if let Some(lock) = &disk.lock {
        create_ring_with(|| ring.submitter().register_files(&[lock.as_raw_fd()]))?;
    }
    Ok(ring)
}

fn descriptor(file: &Arc<dyn File>) -> types::Fd {
    types::Fd(LinuxFile::of(&**file).file.as_raw_fd())
}

impl Ring for Uring {
    fn write_buffer(&mut self) -> &mut [u8] {
        assert!(!self.writing, "the kernel is reading the write buffer");
        &mut self.write_buffer
    }

    fn push(&mut self, operation: Operation) {
        match operation {
            Operation::Write {
                file,
                at,
                len,
                durable,
            } => {
                let (fd, bytes) = (descriptor(&file), self.write_buffer()[..len].as_ptr());
                let flags = ReadWriteFlags::DSYNC.bits() as i32 * i32::from(durable);
                let fixed = opcode::WriteFixed::new(fd, bytes, len as u32, 0);
                let plain = opcode::Write::new(fd, bytes, len as u32);
                let entry = match self.registered {
                    true => fixed.offset(at).rw_flags(flags).build(),
                    false => plain.offset(at).rw_flags(flags).build(),
                };
                self.writing = true;
                self.push_entry(entry, InFlight::Write(file));
            }
            Operation::Sync(file) => {
                let entry =
                    opcode::Fsync::new(descriptor(&file)).flags(types::FsyncFlags::DATASYNC);
                self.push_entry(entry.build(), InFlight::Sync(file));
            }
            Operation::Read {
                file,
                at,
                mut buffer,
                id,
            } => {
                let (bytes, len) = (buffer.as_mut_ptr(), buffer.len() as u32);
                let entry = opcode::Read::new(descriptor(&file), bytes, len).offset(at);
                self.push_entry(entry.build(), InFlight::Read { file, id, buffer });
            }
            Operation::Open(path, id) => {
                let path = CString::new(path.as_os_str().as_bytes())
                    .expect("the store was opened by this path, so it holds no NUL");
                let entry = opcode::OpenAt::new(types::Fd(libc::AT_FDCWD), path.as_ptr())
                    .flags(libc::O_RDONLY | libc::O_DIRECT | libc::O_CLOEXEC);
                self.push_entry(entry.build(), InFlight::Open { path, id });
            }
        }
    }

    fn submit(&mut self) -> bool {
        self.ring.submission().is_empty()
            || self.ring.submit().is_ok() && self.ring.submission().is_empty()
    }

    fn reap(&mut self) -> Option<Completion> {
        let entry = self.ring.completion().next()?;
        let slot = entry.user_data() as usize;
        let operation = self.slots[slot].take().expect("one completion each");
        self.free_slots.push(slot);
        let result = |action, path: &Path| {
            usize::try_from(entry.result()).map_err(|_| {
                DiskError::new(action, path, io::Error::from_raw_os_error(-entry.result()))
            })
        };
        Some(match operation {
            InFlight::Write(file) => {
                self.writing = false;
                Completion::Wrote(result("write", file.path()))
            }
            InFlight::Sync(file) => Completion::Synced(result("sync", file.path()).map(drop)),
            InFlight::Read { file, id, buffer } => Completion::Read {
                id,
                buffer,
                result: result("read", file.path()),
            },
            InFlight::Open { path, id } => {
                let path = Path::new(OsStr::from_bytes(path.as_bytes()));
                let result = result("open", path).map(|_| -> Arc<dyn File> {
                    // SAFETY: The result of an open that succeeded is a new descriptor. Its
                    // completion is seen once, so nothing else owns it.
                    let file = unsafe { std::fs::File::from_raw_fd(entry.result()) };
                    Arc::new(LinuxFile {
                        file,
                        path: path.to_owned(),
                        is_direct: true,
                    })
                });
                Completion::Opened { id, result }
            }
        })
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        while self.free_slots.len() < SLOTS {
            match self.ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    return std::mem::forget(std::mem::take(&mut self.slots));
                }
                _ => while self.reap().is_some() {},
            }
        }
        // SAFETY: Nothing is in flight, and this is the buffer's last use.
        unsafe { ManuallyDrop::drop(&mut self.write_buffer) };
    }
}
