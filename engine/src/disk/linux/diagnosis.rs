//! Says what a host lacks for the store, and what to do about it.

use std::path::PathBuf;
use std::{fs, io};

use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::disk::DiskError;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("the store {0:?} is in use by another broker; stop that one, or set storePathRootDir")]
    InUse(PathBuf),
    #[error(
        "the file system of {0:?} lacks {1}; \
         set storePathRootDir or storePathCommitLog to a directory on ext4 or XFS"
    )]
    FileSystem(PathBuf, String),
    #[error("ioBackend is uring, but {0}; or set ioBackend=auto to run on plain threads")]
    UringRequired(String),
    #[error("cannot start the threads for disk I/O: {0}; raise the limits of tasks and open files")]
    Threads(io::Error),
    #[error(
        "io_uring is switched off by the sysctl kernel.io_uring_disabled={0}; set it to 0, \
         or to 1 with the broker's user in the group kernel.io_uring_group"
    )]
    Sysctl(u8),
    #[error(
        "io_uring is blocked by a seccomp filter; allow io_uring_setup, io_uring_enter and \
         io_uring_register in the container's seccomp profile or the unit's SystemCallFilter"
    )]
    Seccomp,
    #[error(
        "kernel {0} lacks the io_uring that Ullage needs; \
         run Linux 5.11 or later, built with CONFIG_IO_URING"
    )]
    Kernel(String),
    #[error(
        "there is no locked memory left for io_uring's queues: the limit is {} KiB for all of this \
         user's processes; raise LimitMEMLOCK in the service unit or `ulimit -l`, or run fewer shards",
        .0 >> 10
    )]
    LockedMemory(u64),
    #[error(
        "cannot set up io_uring: {0}; check the limit of open files, and whether a security \
         module (SELinux, AppArmor) denies it"
    )]
    Ring(io::Error),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// This says what the io_uring backend needs of a file system, and the threads can do without.
#[derive(Clone, Copy, Debug)]
pub enum Feature {
    DirectIo,
    HolePunching,
}

impl Feature {
    pub const ALL: [Self; 2] = [Self::DirectIo, Self::HolePunching];

    pub fn name(self) -> &'static str {
        match self {
            Self::DirectIo => "O_DIRECT",
            Self::HolePunching => "hole punching",
        }
    }

    /// Tries it on a writable file that is shorter than a block, and which must not be read or
    /// written through this descriptor afterwards. That takes no space, so it works on a full disk.
    pub fn is_supported_by(self, file: &fs::File) -> bool {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match self {
            Self::DirectIo => rustix::fs::fcntl_setfl(file, OFlags::DIRECT) != Err(Errno::INVAL),
            Self::HolePunching => {
                rustix::fs::fallocate(file, punch, 4096, 4096) != Err(Errno::OPNOTSUPP)
            }
        }
    }
}

/// This says what the host says about itself that bears on io_uring.
struct Host {
    sysctl_disabled: u8,
    seccomp: bool,
    kernel: String,
    locked_memory_bytes: Option<u64>,
}

pub(in crate::disk) fn locked_memory_bytes() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

pub(in crate::disk) fn kernel() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

pub(in crate::disk) fn explain_setup(error: io::Error) -> HostError {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let host = Host {
        sysctl_disabled: read("/proc/sys/kernel/io_uring_disabled")
            .trim()
            .parse()
            .unwrap_or(0),
        seccomp: read("/proc/self/status")
            .lines()
            .any(|line| line == "Seccomp:\t2"),
        kernel: kernel(),
        locked_memory_bytes: locked_memory_bytes(),
    };
    explain(error, host)
}

fn explain(error: io::Error, host: Host) -> HostError {
    match (Errno::from_io_error(&error), host.locked_memory_bytes) {
        (Some(Errno::PERM), _) if host.sysctl_disabled != 0 => {
            HostError::Sysctl(host.sysctl_disabled)
        }
        (Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS), _) if host.seccomp => HostError::Seccomp,
        (Some(Errno::NOSYS | Errno::INVAL), _) => HostError::Kernel(host.kernel),
        (Some(Errno::NOMEM), Some(limit)) => HostError::LockedMemory(limit),
        _ => HostError::Ring(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_of_io_uring_names_its_cause() {
        for (errno, sysctl_disabled, seccomp, words) in [
            (Errno::PERM, 2, true, "kernel.io_uring_disabled=2"),
            (Errno::PERM, 0, true, "seccomp"),
            (Errno::NOSYS, 0, true, "seccomp"),
            (Errno::NOSYS, 0, false, "kernel 4.19"),
            (Errno::NOMEM, 0, false, "64 KiB"),
            (Errno::ACCESS, 0, false, "security module"),
        ] {
            let kernel = "4.19".to_owned();
            let host = Host {
                sysctl_disabled,
                seccomp,
                kernel,
                locked_memory_bytes: Some(65536),
            };
            let text = explain(errno.into(), host).to_string();
            assert!(text.contains(words), "{text}");
        }
    }
}
