//! Keeps the store and the secrets from the other users of this host.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::Mode;

const OTHERS: u32 = 0o007;
/// With these bits off, directories are 0750 and files 0640.
const MASK: u32 = 0o027;
/// All that a store's directories hold, besides files that are named by a log offset.
const OWN_NAMES: &str = "commitlog config consumequeue index lock reserve trash ULLAGE";

/// Has all that this process makes from now on be private. A stricter umask stays.
pub(crate) fn create_privately() {
    let mask = Mode::from_raw_mode(MASK);
    rustix::process::umask(rustix::process::umask(mask) | mask);
}

/// Closes a store that was made under a looser umask. Call it while holding the store's lock.
pub(super) fn close_store(root: &Path) {
    // The log may be a link to a directory elsewhere.
    for directory in [&root.join("commitlog"), root] {
        if let Err(error) = close_chosen(directory) {
            tracing::warn!(
                "other users of this host may be able to read {directory:?}: {error}; \
                 run `chmod -R o-rwx` on it as its owner"
            );
        }
    }
}

/// The operator chose this directory, so it may hold others' files. Then they and it are left alone.
fn close_chosen(directory: &Path) -> io::Result<()> {
    if directory.metadata()?.mode() & OTHERS == 0 {
        return Ok(());
    }
    let mut is_shared = false;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let is_log_file = name.len() == 20 && name.bytes().all(|byte| byte.is_ascii_digit());
        if is_log_file || OWN_NAMES.split(' ').any(|own| own == name) {
            close_own(&entry.path())?;
        } else {
            is_shared |= name != "lost+found";
        }
    }
    if !is_shared {
        fs::set_permissions(directory, closed(&directory.metadata()?))?;
    }
    Ok(())
}

/// A directory comes after its files, so that an interrupted run is taken up again.
fn close_own(path: &Path) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    // A file with a second link is also RocketMQ's, which may need to read it.
    let is_foreign = found.is_symlink() || found.is_file() && found.nlink() > 1;
    if is_foreign || found.mode() & OTHERS == 0 {
        return Ok(());
    }
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| close_own(&entry?.path()))?;
    }
    match fs::set_permissions(path, closed(&found)) {
        // An imported file may belong to another user. Its directory hides it.
        Err(error) if found.is_file() && error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    }
}

fn closed(found: &fs::Metadata) -> Permissions {
    Permissions::from_mode(found.mode() & !OTHERS)
}
