//! Says why a host cannot run the store, and what to do about it.

use std::path::{Path, PathBuf};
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
        "the file system of {path:?} does not support {feature}; \
         set storePathRootDir to a directory on ext4 or XFS"
    )]
    FileSystem {
        path: PathBuf,
        feature: &'static str,
    },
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

/// What the host says about itself that bears on io_uring.
struct Host {
    sysctl_disabled: u8,
    seccomp: bool,
    kernel: String,
    locked_memory_bytes: Option<u64>,
}

pub(super) fn locked_memory_bytes() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

pub(super) fn kernel() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

pub(super) fn explain_setup(error: io::Error) -> HostError {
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

/// Tries what the store needs on its empty lock file, so that it works on a full disk too.
pub(super) fn check_file_system(root: &Path, lock: &fs::File) -> Result<(), HostError> {
    let lacks = |feature| HostError::FileSystem {
        path: root.to_owned(),
        feature,
    };
    if rustix::fs::fcntl_setfl(lock, OFlags::DIRECT) == Err(Errno::INVAL) {
        return Err(lacks("O_DIRECT"));
    }
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    if rustix::fs::fallocate(lock, punch, 4096, 4096) == Err(Errno::OPNOTSUPP) {
        return Err(lacks("fallocate"));
    }
    Ok(())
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
