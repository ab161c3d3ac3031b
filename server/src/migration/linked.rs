//! Files that came from RocketMQ by a hard link may still be another user's.

use std::fs;
use std::path::Path;

use rustix::fs::Access;
use rustix::io::Errno;

use crate::human::counted;

/// A file that cannot be written can only be deleted whole, so the start says how to avoid that.
pub(crate) fn warn_of_unwritable_files(root: &Path) {
    let log = root.join("commitlog");
    let files = fs::read_dir(&log).into_iter().flatten().flatten();
    let denied = |path: &Path| rustix::fs::access(path, Access::WRITE_OK) == Err(Errno::ACCESS);
    let count = files.filter(|file| denied(&file.path())).count() as u64;
    if count > 0 {
        tracing::warn!(
            "this user may not write to {} in {log:?}, which would be deleted whole at expiry and \
             could stall sends; once RocketMQ's store is removed, give them to this user with `chown`",
            counted(count, "log file")
        );
    }
}
