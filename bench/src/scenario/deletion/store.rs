//! Tells how much of a store has been freed, knowing nothing of the broker's layout.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Smaller files are settings and checkpoints, which brokers replace all the time.
const MIN_FILE_BYTES: u64 = 1 << 20;
/// No store has nearly this many files. Looking through so many would disturb the measurement.
const MAX_ENTRIES: usize = 100_000;

/// Allocated bytes by device and inode, so that renaming a file frees nothing.
type Files = HashMap<(u64, u64), u64>;

/// The files that a store had at one moment. What is written later cannot hide their shrinking.
pub(super) struct StoreFiles {
    first_bytes: u64,
    /// The least that each has held since.
    left: Files,
}

impl StoreFiles {
    pub(super) fn of(store: &Path) -> Result<Self> {
        let mut left = list(store)?;
        left.retain(|_, bytes| *bytes >= MIN_FILE_BYTES);
        Ok(Self {
            first_bytes: left.values().sum(),
            left,
        })
    }

    pub(super) fn freed_bytes(&mut self, store: &Path) -> Result<u64> {
        let mut files = list(store)?;
        // A file that moves between directories can slip past one listing, but not past two.
        if !self.left.keys().all(|file| files.contains_key(file)) {
            files.extend(list(store)?);
        }
        self.left.retain(|file, left| {
            *left = files.get(file).map_or(0, |&bytes| bytes.min(*left));
            *left > 0
        });
        Ok(self.first_bytes - self.left.values().sum::<u64>())
    }
}

pub(super) fn free_space(store: &Path) -> Result<i64> {
    let space = rustix::fs::statvfs(store)
        .with_context(|| format!("cannot read the free space of {store:?}"))?;
    Ok((space.f_bfree * space.f_frsize) as i64)
}

fn list(store: &Path) -> Result<Files> {
    let (mut files, mut directories, mut seen) = (Files::new(), vec![store.to_owned()], 0);
    while let Some(directory) = directories.pop() {
        let unreadable = || format!("cannot read {directory:?} (--store)");
        let entries = match fs::read_dir(&directory) {
            Err(error) if is_gone(&error) && directory != store => continue,
            entries => entries.with_context(unreadable)?,
        };
        for entry in entries {
            seen += 1;
            ensure!(
                seen <= MAX_ENTRIES,
                "{store:?} holds over {MAX_ENTRIES} files; give --store the log's directory alone"
            );
            let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Err(error) if is_gone(&error) => continue,
                found => found.with_context(unreadable)?,
            };
            if metadata.is_dir() {
                directories.push(entry.path());
            } else {
                files.insert((metadata.dev(), metadata.ino()), metadata.blocks() * 512);
            }
        }
    }
    Ok(files)
}

fn is_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use rustix::fs::FallocateFlags;

    use super::*;

    /// The bytes are random, in case the file system compresses.
    fn write(path: &Path, kib: u64) {
        let random = RandomState::new();
        let noise = (0..kib * 128).flat_map(|index| random.hash_one(index).to_le_bytes());
        fs::write(path, noise.collect::<Vec<_>>()).unwrap();
    }

    #[test]
    fn holes_and_unlinks_count_but_renames_small_files_and_new_ones_do_not() {
        let store = tempfile::tempdir().unwrap();
        let path = |name| store.path().join(name);
        fs::create_dir(path("trash")).unwrap();
        write(&path("log"), 3072);
        write(&path("offsets.json"), 900);
        let mut files = StoreFiles::of(store.path()).unwrap();
        let mut freed_mib = || {
            let bytes = files.freed_bytes(store.path()).unwrap();
            (bytes as f64 / f64::from(1 << 20)).round()
        };

        fs::rename(path("log"), path("trash/log")).unwrap();
        fs::remove_file(path("offsets.json")).unwrap();
        assert_eq!(freed_mib(), 0.0);

        write(&path("next"), 2048);
        let file = fs::File::options().write(true).open(path("trash/log"));
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::fs::fallocate(file.unwrap(), punch, 0, 1 << 20).unwrap();
        assert_eq!(freed_mib(), 1.0);

        fs::remove_dir_all(path("trash")).unwrap();
        assert_eq!(freed_mib(), 3.0);
    }
}
