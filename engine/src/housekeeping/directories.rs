//! Puts the log where `storePathCommitLog` says. `commitlog` in the store is then a symbolic link,
//! so that all who are given the store's directory find it.

use std::path::{self, Path};
use std::{fs, io};

use super::volume::{MIRROR_NAME, NOTE_NAME};
use super::{Kind, Volume};
use crate::OpenError;
use crate::disk::linux::{ReadOnlyDisk, create_dir_durably, sync_dir, wait_for_lock};
use crate::disk::{Disk, DiskError};

/// Call this before all else that a broker does to a store, so that one it must not use is left
/// untouched.
///
/// A log that is elsewhere is outside the store's lock, so it gets one of its own, which is returned.
pub fn prepare_directories(root: &Path, log: Option<&Path>) -> Result<Option<fs::File>, OpenError> {
    let (disk, link) = (ReadOnlyDisk::unlocked(), root.join(Kind::Log.directory()));
    // Only a takeover makes a store of a mirror, and `Volume::open` refuses it until then.
    let has_mirror = disk.exists(&link.join(MIRROR_NAME))?;
    if !has_mirror {
        Volume::refuse_foreign(&disk, root)?;
    }
    if let Some(log) = log.filter(|log| !is_same(&link, log)) {
        if Volume::holds_foreign_log(&disk, log)? {
            return Err(OpenError::ForeignLog(log.to_owned()));
        }
        if disk.exists(&log.join(NOTE_NAME))? && !Volume::is_own(&disk, root)? {
            return Err(OpenError::LogShared(log.to_owned()));
        }
        link_log(root, log)?;
    }
    let Ok(log) = fs::read_link(&link).map(|target| root.join(target)) else {
        return Ok(None);
    };
    // Starting would move every queue past its messages, for good.
    if !has_mirror && !disk.exists(&link.join(NOTE_NAME))? && Volume::is_own(&disk, root)? {
        return Err(OpenError::LogAway(log));
    }
    let lock = fs::File::open(&link).map_err(|cause| DiskError::new("open", &log, cause))?;
    wait_for_lock(&log, || lock.try_lock()).map_err(|_| OpenError::LogShared(log))?;
    // A file cannot be renamed into another file system's trash.
    create_dir_durably(&link.join("trash"))?;
    Ok(Some(lock))
}

/// Does nothing if the log is there already.
pub(crate) fn link_log(root: &Path, log: &Path) -> Result<(), OpenError> {
    let link = root.join(Kind::Log.directory());
    let failed = |cause| DiskError::new("link", &link, cause);
    let log = path::absolute(log).map_err(failed)?;
    if is_same(&link, &log) || path::absolute(&link).is_ok_and(|link| link == log) {
        return Ok(());
    }
    match fs::remove_dir(&link) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return Err(OpenError::LogElsewhere { link, log });
        }
        _ => {}
    }
    create_dir_durably(root)?;
    create_dir_durably(&log)?;
    std::os::unix::fs::symlink(&log, &link).map_err(failed)?;
    Ok(sync_dir(root)?)
}

fn is_same(one: &Path, other: &Path) -> bool {
    matches!((one.canonicalize(), other.canonicalize()), (Ok(one), Ok(other)) if one == other)
}
