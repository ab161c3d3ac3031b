//! The directory that an import or an export fills. Until that has finished, a marker keeps both
//! Ullage and RocketMQ from starting on it, and lets another try clear it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use super::ownership::Owner;
use super::{MigrationError, Result, failed, names_in};
use crate::FileStart;
use crate::disk::linux::{LinuxDisk, create_dir_durably};
use crate::disk::{self, Access, Disk, Space};
use crate::housekeeping::{Kind, MIRROR_NAME, UNFINISHED_NAME, link_log};

const MARKER: &str = "An import or an export into this store did not finish. Run it again.\n";
/// All that either command makes beside the log.
const MADE: [&str; 5] = ["abort", "config", "consumequeue", "index", "trash"];
/// What a directory may hold and still count as empty.
const HARMLESS: [&str; 2] = ["lock", "lost+found"];
/// A broker that follows RocketMQ has these in its log's directory.
const OF_SLAVE: [&str; 2] = [MIRROR_NAME, "trash"];

pub struct Destination {
    pub(super) disk: LinuxDisk,
    root: PathBuf,
    /// The marker is locked, to keep a second run out.
    _marker: File,
    owner: Owner,
    /// A broker that takes over has locked its store already.
    store_lock: Option<Arc<LinuxDisk>>,
}

/// The file system that the new log would be on.
#[derive(Clone, Copy)]
pub struct Room {
    pub space: Space,
    /// The old log is on this file system too.
    pub has_source: bool,
    /// Closed files will be linked, and not copied.
    pub links: bool,
}

impl Room {
    /// `directory` need not exist yet. `source_file` is one of the old log's.
    pub fn measure(directory: &Path, source_file: &Path) -> Result<Self> {
        let directory = nearest_existing(directory)?;
        let device = |path: &Path| fs::metadata(path).map(|it| it.dev()).ok();
        let has_source = device(&directory) == device(source_file);
        Ok(Self {
            space: LinuxDisk::unlocked().space(&directory)?,
            has_source,
            links: has_source && Owner::within(&directory)?.may_share(source_file),
        })
    }
}

impl Destination {
    /// Changes nothing. `log` is where the log goes, if not into `root`. `sources` are the
    /// directories of the old store.
    pub fn check(root: &Path, log: Option<&Path>, sources: &[PathBuf]) -> Result<()> {
        for inner in [Some(root), log].into_iter().flatten() {
            for source in sources {
                refuse_nested(inner, source)?;
                refuse_nested(inner, &source.join(Kind::Log.directory()))?;
            }
        }
        Self::check_empty(root, log, &[])
    }

    /// Checks that a takeover will not find the store in use for something else.
    pub fn check_around_mirror(root: &Path) -> Result<()> {
        Self::check_empty(root, None, &OF_SLAVE)
    }

    fn check_empty(root: &Path, log: Option<&Path>, allowed_in_log: &[&str]) -> Result<()> {
        let link = root.join(Kind::Log.directory());
        let path = log.unwrap_or(&link).join(UNFINISHED_NAME);
        if !path.exists() {
            refuse_content(root, &[Kind::Log.directory()])?;
            refuse_content(log.unwrap_or(&link), allowed_in_log)?;
        } else if !link.join(UNFINISHED_NAME).exists() {
            // The log's directory was left by a try with another root.
            refuse_content(root, &[])?;
        }
        Ok(())
    }

    pub fn claim(root: &Path, log: Option<&Path>, sources: &[PathBuf]) -> Result<Self> {
        Self::check(root, log, sources)?;
        Self::mark(root, log, None)
    }

    /// Claims the store whose mirror is the source. `lock` holds that store's lock.
    pub fn around_mirror(root: &Path, lock: Arc<LinuxDisk>) -> Result<Self> {
        Self::check_around_mirror(root)?;
        Self::mark(root, None, Some(lock))
    }

    fn mark(root: &Path, log: Option<&Path>, store_lock: Option<Arc<LinuxDisk>>) -> Result<Self> {
        let owner = Owner::within(&nearest_existing(root)?)?;
        for directory in [Some(root), log].into_iter().flatten() {
            create_for(owner, directory)?;
        }
        let link = root.join(Kind::Log.directory());
        let path = link.join(UNFINISHED_NAME);
        match log {
            Some(log) => link_log(root, log)?,
            None => create_dir_durably(&link)?,
        }
        let mut options = File::options();
        let marker = options.write(true).create(true).open(&path);
        let mut marker = marker.map_err(failed("create", &path))?;
        marker
            .try_lock()
            .map_err(|_| MigrationError::Busy(root.to_owned()))?;
        // RocketMQ would delete an empty file, and start.
        let written = marker.write_all(MARKER.as_bytes());
        written
            .and_then(|()| marker.sync_all())
            .map_err(failed("write", &path))?;
        let disk = LinuxDisk::unlocked();
        disk.sync_dir(&link)?;
        let destination = Self {
            disk,
            root: root.to_owned(),
            _marker: marker,
            owner,
            store_lock,
        };
        destination.clear()?;
        Ok(destination)
    }

    /// Makes all that was written durable, and only then lets a broker in.
    pub fn finish(self) -> Result<()> {
        self.owner.take_within(&self.root)?;
        self.owner.take_within(&self.log_directory())?;
        self.disk.sync_file_system(&self.root)?;
        self.disk.sync_file_system(&self.log_directory())?;
        self.disk
            .remove(&self.log_directory().join(UNFINISHED_NAME))?;
        Ok(self.disk.sync_dir(&self.log_directory())?)
    }

    /// Writes a small file, given its path within the store.
    pub fn write(&self, relative: &str, bytes: &[u8]) -> disk::Result<()> {
        let path = self.root.join(relative);
        self.disk.create_dir(path.parent().unwrap_or(&self.root))?;
        let file = self.disk.create(&path, Access::Buffered)?;
        file.write_at(bytes, 0)?;
        file.set_len(bytes.len() as u64)
    }

    /// The id of the user whose the store will be.
    pub fn owner(&self) -> u32 {
        self.owner.user
    }

    /// Returns false if the file must be copied: it is on another file system, or cannot be shared.
    pub(super) fn link(&self, source: &Path, start: FileStart) -> disk::Result<bool> {
        // A link to a symbolic link would not outlast the old store.
        let source = source.canonicalize().map_err(failed("resolve", source))?;
        let target = self.log_file(start);
        if self.disk.link(&source, &target).is_err() {
            return Ok(false);
        }
        let is_shared = self.owner.share(&target).is_ok();
        if !is_shared {
            self.disk.remove(&target)?;
        }
        Ok(is_shared)
    }

    pub(super) fn lock_store(&self) -> Result<Arc<LinuxDisk>> {
        match &self.store_lock {
            Some(lock) => Ok(Arc::clone(lock)),
            None => Ok(Arc::new(LinuxDisk::lock(&self.root)?)),
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn log_file(&self, start: FileStart) -> PathBuf {
        self.log_directory().join(start.to_string())
    }

    pub(super) fn log_directory(&self) -> PathBuf {
        self.root.join(Kind::Log.directory())
    }

    /// Removes what an earlier try has left.
    fn clear(&self) -> disk::Result<()> {
        let log = self.log_directory();
        let mut in_log = names_in(&log)?;
        in_log.retain(|name| name != UNFINISHED_NAME && !HARMLESS.contains(&name.as_str()));
        in_log.retain(|name| self.store_lock.is_none() || !OF_SLAVE.contains(&name.as_str()));
        let in_log = in_log.into_iter().map(|name| log.join(name));
        for path in in_log.chain(MADE.map(|name| self.root.join(name))) {
            match fs::symlink_metadata(&path) {
                Ok(found) if found.is_dir() => fs::remove_dir_all(&path),
                Ok(_) => fs::remove_file(&path),
                Err(_) => Ok(()),
            }
            .map_err(failed("remove", &path))?;
        }
        Ok(())
    }
}

fn refuse_content(directory: &Path, allowed: &[&str]) -> Result<()> {
    let is_allowed = |name: &String| allowed.iter().chain(&HARMLESS).any(|it| it == name);
    match names_in(directory)?.iter().all(is_allowed) {
        true => Ok(()),
        false => Err(MigrationError::NotEmpty(directory.to_owned())),
    }
}

fn refuse_nested(inner: &Path, outer: &Path) -> Result<()> {
    match (nearest_existing(inner)?, outer.canonicalize()) {
        (existing, Ok(outer)) if existing.starts_with(&outer) => {
            let inner = inner.to_owned();
            Err(MigrationError::Nested { inner, outer })
        }
        _ => Ok(()),
    }
}

/// The directory itself, or the one in which it would be made.
fn nearest_existing(directory: &Path) -> disk::Result<PathBuf> {
    let absolute = path::absolute(directory).map_err(failed("resolve", directory))?;
    let existing = absolute.ancestors().find_map(|it| it.canonicalize().ok());
    Ok(existing.unwrap_or(absolute))
}

/// The owner also gets each directory that is made on the way, or could not pass through it.
fn create_for(owner: Owner, directory: &Path) -> disk::Result<()> {
    let absolute = path::absolute(directory).map_err(failed("resolve", directory))?;
    let missing = Vec::from_iter(absolute.ancestors().skip(1).take_while(|it| !it.exists()));
    create_dir_durably(&absolute)?;
    let resolved = nearest_existing(&absolute)?;
    (missing.into_iter().chain([&*resolved])).try_for_each(|path| owner.take(path))
}
