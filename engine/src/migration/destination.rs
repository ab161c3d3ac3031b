//! The directory that an import or an export fills. Until that has finished, a marker keeps both
//! Ullage and RocketMQ from starting on it, and lets another try clear it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{self, Path, PathBuf};

use super::{MigrationError, Result, failed, names_in};
use crate::FileStart;
use crate::disk::linux::{create_dir_durably, sync_dir};
use crate::disk::{self, DiskError};
use crate::housekeeping::{Kind, UNFINISHED_NAME, link_log};

const MARKER: &str = "An import or an export into this store did not finish. Run it again.\n";
/// All that either command makes beside the log.
const MADE: [&str; 5] = ["abort", "config", "consumequeue", "index", "trash"];
/// What a directory may hold and still count as empty.
const HARMLESS: [&str; 2] = ["lock", "lost+found"];

pub struct Destination {
    root: PathBuf,
    /// Locked, to keep a second run out.
    marker: File,
}

impl Destination {
    /// Changes nothing. `log` is where the log goes, if not into `root`.
    pub fn check(root: &Path, log: Option<&Path>, source: &Path) -> Result<()> {
        for inner in [Some(root), log].into_iter().flatten() {
            refuse_nested(inner, source)?;
            refuse_nested(inner, &source.join(Kind::Log.directory()))?;
        }
        let link = root.join(Kind::Log.directory());
        let path = log.unwrap_or(&link).join(UNFINISHED_NAME);
        if !path.exists() {
            refuse_content(root, &[Kind::Log.directory()])?;
            refuse_content(log.unwrap_or(&link), &[])?;
        } else if !link.join(UNFINISHED_NAME).exists() {
            // The log's directory was left by a try with another root.
            refuse_content(root, &[])?;
        }
        Ok(())
    }

    pub fn claim(root: &Path, log: Option<&Path>, source: &Path) -> Result<Self> {
        Self::check(root, log, source)?;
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
        sync_dir(&link)?;
        let destination = Self {
            root: root.to_owned(),
            marker,
        };
        destination.clear()?;
        Ok(destination)
    }

    /// Makes all that was written durable, and only then lets a broker in.
    pub fn finish(self) -> Result<()> {
        let root = File::open(&self.root).map_err(failed("open", &self.root))?;
        for file in [&root, &self.marker] {
            rustix::fs::syncfs(file).map_err(|errno| DiskError::new("sync", &self.root, errno))?;
        }
        let path = self.log_directory().join(UNFINISHED_NAME);
        fs::remove_file(&path).map_err(failed("remove", &path))?;
        Ok(sync_dir(&self.log_directory())?)
    }

    /// Writes a small file, given its path within the store.
    pub fn write(&self, relative: &str, bytes: &[u8]) -> disk::Result<()> {
        let path = self.root.join(relative);
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| fs::write(&path, bytes))
            .map_err(failed("write", &path))
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn log_file(&self, start: FileStart) -> PathBuf {
        self.log_directory().join(start.to_string())
    }

    fn log_directory(&self) -> PathBuf {
        self.root.join(Kind::Log.directory())
    }

    /// Removes what an earlier try has left.
    fn clear(&self) -> disk::Result<()> {
        let log = self.log_directory();
        let mut in_log = names_in(&log)?;
        in_log.retain(|name| name != UNFINISHED_NAME && !HARMLESS.contains(&name.as_str()));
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
    let absolute = path::absolute(inner).map_err(failed("resolve", inner))?;
    let existing = absolute.ancestors().find_map(|it| it.canonicalize().ok());
    match (existing, outer.canonicalize()) {
        (Some(existing), Ok(outer)) if existing.starts_with(&outer) => {
            let inner = inner.to_owned();
            Err(MigrationError::Nested { inner, outer })
        }
        _ => Ok(()),
    }
}
