//! Provides a file that holds no descriptor between uses, so that a store may have any number of them.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::{Access, Disk, DiskError, File, Result, Stat};

/// It can only be read. Each blocking call opens it anew. A ring cannot take it as it is: a shard
/// opens it through the ring first.
pub(crate) struct OnDemandFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    moved_to: OnceLock<PathBuf>,
    is_replaced: AtomicBool,
}

impl OnDemandFile {
    pub(crate) fn new(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        Self {
            disk,
            path,
            moved_to: OnceLock::new(),
            is_replaced: AtomicBool::new(false),
        }
    }

    /// Returns `None` for a file that is open.
    pub(crate) fn of(file: &dyn File) -> Option<&Self> {
        (file as &dyn Any).downcast_ref()
    }

    /// Call this before the rename, so that whoever misses the old name knows the new one.
    pub(crate) fn will_move_to(&self, path: PathBuf) {
        self.moved_to.get_or_init(|| path);
    }

    /// Call this before another file takes the name. What a holder knows of this file's layout
    /// would be wrong for that one.
    pub(crate) fn will_be_replaced(&self) {
        self.is_replaced.store(true, Ordering::SeqCst);
    }

    /// Returns the name to try after the first one has failed with `error`.
    pub(crate) fn second_path(&self, error: &DiskError) -> Option<&Path> {
        let moved_to = self.moved_to.get().filter(|_| error.is_not_found());
        moved_to.map(PathBuf::as_path)
    }

    /// Refuses a file that was opened under this one's name and may be its replacement.
    pub(crate) fn accept(&self, opened: Arc<dyn File>) -> Result<Arc<dyn File>> {
        if self.is_replaced.load(Ordering::SeqCst) {
            let cause = io::Error::new(ErrorKind::ResourceBusy, "it is being replaced");
            return Err(DiskError::new("open", &self.path, cause));
        }
        Ok(opened)
    }

    fn open(&self) -> Result<Arc<dyn File>> {
        let open = |path| self.disk.open(path, Access::DirectReadOnly);
        let opened = open(&self.path).or_else(|error| match self.second_path(&error) {
            Some(path) => open(path),
            None => Err(error),
        });
        self.accept(opened?)
    }

    fn refuse(&self) -> Result<()> {
        let cause = io::Error::other("it is open only to be read");
        Err(DiskError::new("change", &self.path, cause))
    }
}

impl File for OnDemandFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> Result<()> {
        self.open()?.read_at(buffer, at)
    }

    fn write_at(&self, _: &[u8], _: u64) -> Result<()> {
        self.refuse()
    }

    fn sync(&self) -> Result<()> {
        self.open()?.sync()
    }

    fn set_len(&self, _: u64) -> Result<()> {
        self.refuse()
    }

    fn allocate(&self, _: Range<u64>) -> Result<()> {
        self.refuse()
    }

    fn stat(&self) -> Result<Stat> {
        self.open()?.stat()
    }

    fn data_end(&self) -> Result<u64> {
        self.open()?.data_end()
    }
}
