//! Puts the log where `storePathCommitLog` says. `commitlog` in the store is then a symbolic link,
//! so that all who are given the store's directory find it.

use std::path::{self, Path};
use std::{fs, io};

use super::{Kind, Volume};
use crate::OpenError;
use crate::disk::linux::{ReadOnlyDisk, create_dir_durably, sync_dir};
use crate::disk::{Disk, DiskError};

/// Comes before all else that a broker does to a store, so that RocketMQ's is refused untouched.
pub fn prepare_directories(root: &Path, log: Option<&Path>) -> Result<(), OpenError> {
    let (disk, link) = (ReadOnlyDisk::unlocked(), root.join(Kind::Log.directory()));
    Volume::refuse_foreign(&disk, root)?;
    if let Some(log) = log {
        if Volume::holds_foreign_log(&disk, log)? && !is_same(&link, log) {
            return Err(OpenError::Foreign(log.to_owned()));
        }
        link_log(root, log)?;
    }
    // A file cannot be renamed into another file system's trash.
    if link.is_symlink() && disk.exists(&link)? {
        create_dir_durably(&link.join("trash"))?;
    }
    Ok(())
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
