//! Reaches the real disk for those who must not change it.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::{HostError, failed};
use crate::disk::{Access, Disk, DiskError, File, Result, Space};

/// Opens files only to read them, and keeps brokers out of one store for as long as it exists.
pub struct ReadOnlyDisk {
    /// A copy of a store may lack the file.
    _lock: Option<fs::File>,
}

impl ReadOnlyDisk {
    /// Use this for a look at the saved files, which a running broker replaces whole.
    pub fn unlocked() -> Self {
        Self { _lock: None }
    }

    pub fn lock(root: &Path) -> std::result::Result<Self, HostError> {
        let path = root.join("lock");
        let lock = match fs::File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.map_err(failed("open", &path))?),
        };
        if let Some(lock) = &lock {
            super::wait_for_lock(root, || lock.try_lock_shared())?;
        }
        Ok(Self { _lock: lock })
    }
}

fn refuse<T>(path: &Path) -> Result<T> {
    Err(DiskError::new("change", path, ErrorKind::Unsupported))
}

impl Disk for ReadOnlyDisk {
    fn open(&self, path: &Path, access: Access) -> Result<Arc<dyn File>> {
        let file = super::open_with(OpenOptions::new(), path, access);
        Ok(Arc::new(file.map_err(failed("open", path))?))
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        path.try_exists().map_err(failed("look for", path))
    }

    fn list(&self, directory: &Path) -> Result<Vec<String>> {
        super::list(directory)
    }

    fn create(&self, path: &Path, _: Access) -> Result<Arc<dyn File>> {
        refuse(path)
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        refuse(path)
    }

    fn rename(&self, from: &Path, _: &Path) -> Result<()> {
        refuse(from)
    }

    fn exchange(&self, one: &Path, _: &Path) -> Result<()> {
        refuse(one)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        refuse(path)
    }

    fn punch(&self, path: &Path, _: Range<u64>) -> Result<()> {
        refuse(path)
    }

    fn sync_dir(&self, directory: &Path) -> Result<()> {
        refuse(directory)
    }

    /// Only a writer asks.
    fn space(&self, directory: &Path) -> Result<Space> {
        refuse(directory)
    }
}
