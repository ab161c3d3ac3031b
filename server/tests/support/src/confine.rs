use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::process::{Gid, Resource, Rlimit, Uid};
use rustix::thread::UnshareFlags;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// The same on every architecture.
const SYS_IO_URING_SETUP: i64 = 425;
/// The numbers of `fallocate` and `renameat2`: on x86-64, and on the newer architectures.
const SYS_FALLOCATE_AND_RENAMEAT2: [i64; 2] = match cfg!(target_arch = "x86_64") {
    true => [285, 316],
    false => [47, 276],
};

/// A way to make the host less kind. It touches the broker's process alone.
#[derive(Clone, Copy, Debug)]
pub enum Confinement {
    /// An ordinary user who runs nothing else, with this many bytes of locked memory. Needs root.
    User { locked_bytes: u64 },
    /// A seccomp filter that denies io_uring, as container runtimes do.
    NoIoUring,
    /// A seccomp filter under which every file system lacks `fallocate` and cannot exchange names,
    /// as NFS 3 does.
    BasicFileSystem,
    /// A ramfs, which lacks O_DIRECT, at `store` in the working directory. Needs root.
    RamfsStore,
}

impl Confinement {
    #[allow(unsafe_code)]
    pub(crate) fn apply(self, command: &mut Command, user: u32) {
        let filters = self.filters();
        let confine = move || match self {
            Self::User { locked_bytes } => become_user(user, locked_bytes),
            Self::NoIoUring | Self::BasicFileSystem => (filters.iter())
                .try_for_each(|filter| seccompiler::apply_filter(filter))
                .map_err(|_| io::Error::last_os_error()),
            Self::RamfsStore => mount_ramfs(),
        };
        // SAFETY: Between fork and exec only async-signal-safe work is allowed. `confine` makes
        // system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(confine) };
    }

    fn filters(self) -> Vec<BpfProgram> {
        let [fallocate, renameat2] = SYS_FALLOCATE_AND_RENAMEAT2;
        match self {
            Self::NoIoUring => vec![deny(SYS_IO_URING_SETUP, Vec::new(), Errno::PERM)],
            Self::BasicFileSystem => {
                let has_flags =
                    SeccompCondition::new(4, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, 0);
                let rule = SeccompRule::new(vec![has_flags.unwrap()]).unwrap();
                vec![
                    deny(fallocate, Vec::new(), Errno::OPNOTSUPP),
                    deny(renameat2, vec![rule], Errno::INVAL),
                ]
            }
            Self::User { .. } | Self::RamfsStore => Vec::new(),
        }
    }
}

fn become_user(user: u32, locked_bytes: u64) -> io::Result<()> {
    let limit = Rlimit {
        current: Some(locked_bytes),
        maximum: Some(locked_bytes),
    };
    rustix::process::setrlimit(Resource::Memlock, limit)?;
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_gid(Gid::from_raw(user))?;
    Ok(rustix::thread::set_thread_uid(Uid::from_raw(user))?)
}

/// In a mount namespace of its own, so that the mount ends with the process.
#[allow(unsafe_code)]
fn mount_ramfs() -> io::Result<()> {
    // SAFETY: Only unsharing the table of descriptors is unsound, and this does not.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change(c"/", private)?;
    rustix::fs::mkdir(c"store", rustix::fs::Mode::RWXU)?;
    let flags = MountFlags::empty();
    Ok(rustix::mount::mount(
        c"ramfs", c"store", c"ramfs", flags, None,
    )?)
}

fn deny(call: i64, rules: Vec<SeccompRule>, errno: Errno) -> BpfProgram {
    let rules = BTreeMap::from([(call, rules)]);
    let deny = SeccompAction::Errno(errno.raw_os_error() as u32);
    (std::env::consts::ARCH.try_into())
        .and_then(|arch| SeccompFilter::new(rules, SeccompAction::Allow, deny, arch))
        .and_then(BpfProgram::try_from)
        .expect("cannot compile the seccomp filter")
}
