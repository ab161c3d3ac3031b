//! Adds what an import or an export needs beyond [`Disk`](crate::disk::Disk), to take over a file.

use std::fs;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::{LinuxDisk, LinuxFile, failed};
use crate::disk::{File, Result};

impl LinuxDisk {
    /// Refuses a name that is taken, since that could be a link to a file of the other store.
    pub(crate) fn create_new(&self, path: &Path) -> Result<Arc<dyn File>> {
        Ok(Arc::new(LinuxFile {
            file: fs::File::create_new(path).map_err(failed("create", path))?,
            path: path.to_owned(),
            is_direct: false,
        }))
    }

    pub(crate) fn link(&self, source: &Path, target: &Path) -> Result<()> {
        fs::hard_link(source, target).map_err(failed("link", target))
    }

    /// The kernel does the copying, and shares the blocks where the file system can.
    pub(crate) fn copy(
        &self,
        source: &dyn File,
        target: &dyn File,
        range: Range<u64>,
    ) -> Result<()> {
        let (mut from, mut to) = (&LinuxFile::of(source).file, &LinuxFile::of(target).file);
        let mut copy = || -> io::Result<()> {
            from.seek(SeekFrom::Start(range.start))?;
            to.seek(SeekFrom::Start(range.start))?;
            let len = range.end - range.start;
            match io::copy(&mut from.take(len), &mut to)? == len {
                true => Ok(()),
                false => Err(ErrorKind::UnexpectedEof.into()),
            }
        };
        copy().map_err(failed("copy the log to", target.path()))
    }

    /// Gives `target` the time of `source`'s last change.
    pub(crate) fn copy_modified(&self, source: &Path, target: &dyn File) -> Result<()> {
        let modified = fs::metadata(source).and_then(|it| it.modified());
        let modified = modified.map_err(failed("look at", source))?;
        let outcome = LinuxFile::of(target).file.set_modified(modified);
        outcome.map_err(failed("set the time of", target.path()))
    }

    /// Syncs every file on the directory's file system.
    pub(crate) fn sync_file_system(&self, directory: &Path) -> Result<()> {
        let file = fs::File::open(directory).map_err(failed("open", directory))?;
        rustix::fs::syncfs(file).map_err(failed("sync", directory))
    }
}
