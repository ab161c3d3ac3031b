//! A copy of a running RocketMQ master's store, in its format, which a takeover imports.
//!
//! It lies inside the log's directory, so that the import can link its files. A file is as long as
//! the part of it that has arrived, until the mirror is closed for the takeover.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{MigrationError, Result, failed, names_in};
use crate::disk::linux::{LinuxDisk, create_dir_durably};
use crate::disk::{self, Access, Disk, File};
use crate::housekeeping::{Kind, MIRROR_NAME, UNFINISHED_NAME};
use crate::record::{self, Header, MARKER_BYTES, MAX_HEADER_BYTES, Record};
use crate::recovery::window::Window;
use crate::{FileStart, LogOffset, ReclaimJob, SavedError, Volume};

const STATE_NAME: &str = "mirror.json";
const VERSION: u32 = 1;
/// With this much unsynced, a write syncs by itself.
const UNSYNCED_BYTES: u64 = 8 << 20;
/// So much is asked for again. That mends what a power cut or a failed sync has left, and shows
/// whether the master still has the same log.
const OVERLAP_BYTES: u64 = 2 * UNSYNCED_BYTES;

/// Where a store is on its way from a mirror to being Ullage's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stage {
    Empty,
    Mirroring,
    /// The takeover was decided, and its import has not finished.
    Importing,
    /// The mirror is yet to be removed.
    Imported,
    Own,
}

pub struct Mirror {
    pub files: MirrorFiles,
    disk: LinuxDisk,
    held: Range<LogOffset>,
    open: Option<(FileStart, Arc<dyn File>)>,
    unsynced_bytes: u64,
}

/// The mirror's small files, which another thread can save.
#[derive(Clone)]
pub struct MirrorFiles {
    root: PathBuf,
    file_bytes: u32,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct State {
    version: u32,
    file_bytes: u32,
    /// The saved topics include those of all records before this one.
    described_to: LogOffset,
    is_closed: bool,
}

impl Stage {
    pub fn of(store: &Path) -> Result<Self> {
        let (disk, root) = (LinuxDisk::unlocked(), Mirror::root_in(store));
        let is_own = Volume::is_own(&disk, store)?;
        if !disk.exists(&root)? {
            return Ok(if is_own { Self::Own } else { Self::Empty });
        }
        if is_own && !disk.exists(&root.with_file_name(UNFINISHED_NAME))? {
            return Ok(Self::Imported);
        }
        Ok(match State::load(&root)?.is_closed {
            true => Self::Importing,
            false => Self::Mirroring,
        })
    }
}

impl Mirror {
    /// No piece that is [written](Self::write) may be longer.
    pub const MAX_PIECE_BYTES: usize = 4 << 20;

    pub fn root_in(store: &Path) -> PathBuf {
        store.join(Kind::Log.directory()).join(MIRROR_NAME)
    }

    /// Makes it if need be. Also returns the deletions that the last run did not finish.
    pub fn open(store: &Path, file_bytes: u32) -> Result<(Self, Vec<ReclaimJob>)> {
        let root = Self::root_in(store);
        for name in [Kind::Log.directory(), "config", "trash"] {
            create_dir_durably(&root.join(name))?;
        }
        let mut mirror = Self {
            files: MirrorFiles { root, file_bytes },
            disk: LinuxDisk::unlocked(),
            held: LogOffset(0)..LogOffset(0),
            open: None,
            unsynced_bytes: 0,
        };
        if let [first, ..] = mirror.list()?[..] {
            let found = State::load(&mirror.files.root)?.file_bytes;
            if found != file_bytes {
                return Err(MigrationError::MirrorFileSize(found));
            }
            mirror.held.start = first.at(0);
        }
        if let Some(&last) = mirror.list()?.last() {
            let file = mirror.file(last)?;
            // What a killed run has left in the cache will be acknowledged.
            file.sync()?;
            mirror.held.end = LogOffset(last.0 + file.stat()?.len.min(file_bytes.into()));
        }
        let trash = mirror.files.root.join("trash");
        let names = names_in(&trash)?;
        let jobs = Vec::from_iter(names.iter().map(|it| mirror.deletion(trash.join(it))));
        Ok((mirror, jobs))
    }

    pub fn remove(store: &Path) -> disk::Result<()> {
        let root = Self::root_in(store);
        fs::remove_dir_all(&root).map_err(failed("remove", &root))
    }

    pub fn end(&self) -> LogOffset {
        self.held.end
    }

    /// Where the master's stream is to begin.
    pub fn resume_from(&self) -> LogOffset {
        // To the master, 0 means its newest file. The log's first byte is a zero in any case.
        let overlapping = self.held.end.0.saturating_sub(OVERLAP_BYTES);
        LogOffset(overlapping.max(self.held.start.0).max(1))
    }

    /// Takes a piece of the master's log, which must leave no gap and lie within one file.
    pub fn write(&mut self, at: LogOffset, bytes: &[u8]) -> Result<()> {
        let (start, position) = self.locate(at);
        if !(self.held.start.0..=self.held.end.0.max(1)).contains(&at.0)
            || position + bytes.len() > self.files.file_bytes as usize
        {
            return Err(MigrationError::Misplaced(at.0));
        }
        if bytes.is_empty() {
            return Ok(());
        }
        let file = self.file(start)?;
        if at < self.held.end {
            let mut own = vec![0; bytes.len()];
            file.read_at(&mut own, position as u64)?;
            // A zero may be a byte that never reached the disk.
            if (own.iter().zip(bytes)).any(|(&own, &theirs)| own != theirs && own != 0) {
                return Err(MigrationError::Diverged(at.0));
            }
        }
        file.write_at(bytes, position as u64)?;
        self.held.end = self.held.end.max(LogOffset(at.0 + bytes.len() as u64));
        self.unsynced_bytes += bytes.len() as u64;
        if self.unsynced_bytes >= UNSYNCED_BYTES {
            self.sync()?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> disk::Result<()> {
        if let Some((_, file)) = self.open.as_ref().filter(|_| self.unsynced_bytes > 0) {
            file.sync()?;
        }
        self.unsynced_bytes = 0;
        Ok(())
    }

    /// Gives up the files before the master's `oldest` offset, and returns their deletions.
    pub fn expire(&mut self, oldest: LogOffset) -> disk::Result<Vec<ReclaimJob>> {
        let (kept, mut jobs) = (self.locate(oldest).0, Vec::new());
        if kept.at(0) <= self.held.start {
            return Ok(jobs);
        }
        self.open.take_if(|(start, _)| *start < kept);
        for start in self.list()?.into_iter().filter(|&start| start < kept) {
            let path = self.files.root.join("trash").join(start.to_string());
            self.disk.rename(&self.path(start), &path)?;
            jobs.push(self.deletion(path));
        }
        self.disk.sync_dir(&self.log_directory())?;
        self.held = kept.at(0)..self.held.end.max(kept.at(0));
        Ok(jobs)
    }

    /// Drops a last record that has arrived only in part. Returns the topics, each with its number
    /// of queues, of the records that are newer than the saved topics.
    pub fn settle(&mut self) -> Result<BTreeMap<String, u32>> {
        let (mut topics, file_bytes) = (BTreeMap::new(), self.files.file_bytes);
        let (files, described_to) = (self.list()?, State::load(&self.files.root)?.described_to);
        let Some(&last) = files.last() else {
            return Ok(topics);
        };
        let from = match described_to <= self.held.end {
            true => described_to,
            false => last.at(0),
        };
        for start in files.into_iter().filter(|it| it.at(file_bytes) > from) {
            let file = self.file(start)?;
            let (len, mut window) = (file.stat()?.len, Window::new(&*file, file_bytes)?);
            let mut at = from.0.saturating_sub(start.0) as usize;
            while at < len as usize {
                let head = window.get(at, MAX_HEADER_BYTES)?;
                // This is so also for a record with a long topic, and for the blank marker.
                let size = u32::from_be_bytes([head[0], head[1], head[2], head[3]]) as usize;
                let is_marker = head[..MARKER_BYTES as usize] == record::blank_marker(size as u32);
                if is_marker || size < record::MIN_RECORD_BYTES as usize {
                    break;
                }
                if Header::parse(head).is_some() {
                    if at + size > len as usize {
                        file.set_len(at as u64)?;
                    } else if let Some(record) = Record::parse(window.get(at, size)?)
                        && record.log_offset() >= described_to
                    {
                        let count: &mut u32 = topics.entry(record.topic().into()).or_default();
                        *count = record.queue_id().saturating_add(1).max(*count);
                    }
                }
                at += size;
            }
            file.sync()?;
        }
        Ok(topics)
    }

    /// From here on, every start goes on with the takeover.
    pub fn close(self) -> Result<()> {
        let state = State {
            is_closed: true,
            ..State::load(&self.files.root)?
        };
        Ok(self.files.save_state(state)?)
    }

    /// Gives a closed mirror's last file the length that an import expects.
    pub fn lengthen(mut self) -> disk::Result<()> {
        match self.list()?.last() {
            Some(&last) => self.file(last)?.set_len(self.files.file_bytes.into()),
            None => Ok(()),
        }
    }

    /// The file that is left is synced first, so that only the last one can lack anything.
    fn file(&mut self, start: FileStart) -> disk::Result<Arc<dyn File>> {
        if let Some((_, file)) = self.open.as_ref().filter(|(open, _)| *open == start) {
            return Ok(Arc::clone(file));
        }
        self.sync()?;
        let file = self.disk.create(&self.path(start), Access::Buffered)?;
        self.disk.sync_dir(&self.log_directory())?;
        self.open = Some((start, Arc::clone(&file)));
        Ok(file)
    }

    fn deletion(&self, path: PathBuf) -> ReclaimJob {
        ReclaimJob {
            path,
            range: 0..self.files.file_bytes.into(),
            unlink: true,
            in_use: None,
        }
    }

    fn list(&self) -> disk::Result<Vec<FileStart>> {
        let names = names_in(&self.log_directory())?;
        let files = names.iter().filter_map(|name| FileStart::from_name(name));
        Ok(files.collect())
    }

    fn locate(&self, at: LogOffset) -> (FileStart, usize) {
        let position = at.0 % u64::from(self.files.file_bytes);
        (FileStart(at.0 - position), position as usize)
    }

    fn path(&self, start: FileStart) -> PathBuf {
        self.log_directory().join(start.to_string())
    }

    fn log_directory(&self) -> PathBuf {
        self.files.root.join(Kind::Log.directory())
    }
}

impl MirrorFiles {
    pub fn config(&self) -> PathBuf {
        self.root.join("config")
    }

    /// Replaces a file in `config/`, durably and in one step, unless it has these bytes.
    pub fn save(&self, name: &str, bytes: &[u8]) -> disk::Result<()> {
        let (disk, path) = (LinuxDisk::unlocked(), self.config().join(name));
        if fs::read(&path).is_ok_and(|saved| saved == bytes) {
            return Ok(());
        }
        let spare = disk.create(&path.with_added_extension("tmp"), Access::Buffered)?;
        spare.write_at(bytes, 0)?;
        spare.set_len(bytes.len() as u64)?;
        spare.sync()?;
        disk.rename(spare.path(), &path)?;
        disk.sync_dir(&self.config())
    }

    /// Notes where the master's log ended before it was asked for the topics that are now saved.
    pub fn describe(&self, described_to: LogOffset) -> disk::Result<()> {
        self.save_state(State {
            described_to,
            ..State::default()
        })
    }

    fn save_state(&self, mut state: State) -> disk::Result<()> {
        (state.version, state.file_bytes) = (VERSION, self.file_bytes);
        let bytes = serde_json::to_vec(&state).expect("it has only numbers");
        self.save(STATE_NAME, &bytes)
    }
}

impl State {
    fn load(root: &Path) -> Result<Self> {
        let path = root.join("config").join(STATE_NAME);
        let bytes = match fs::read(&path).map_err(failed("read", &path)) {
            Err(error) if error.is_not_found() => return Ok(Self::default()),
            read => read?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(
                state @ Self {
                    version: VERSION, ..
                },
            ) => Ok(state),
            Ok(Self { version, .. }) => Err(SavedError::Newer { path, version }.into()),
            Err(_) => Err(MigrationError::MirrorDamaged(path)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Draft, Message};
    use crate::{QueueOffset, Timestamp};

    const FILE_BYTES: u32 = 4096;

    fn log_of(topics: &[&str]) -> Vec<u8> {
        let (mut log, host) = (Vec::new(), ([127, 0, 0, 1], 1).into());
        for topic in topics {
            let message = Message {
                topic,
                queue_id: 2,
                flag: 0,
                sys_flag: 0,
                born_at: Timestamp(1),
                born_host: host,
                store_host: host,
                reconsume_times: 0,
                prepared_offset: LogOffset(0),
                body: &[7; 100],
            };
            let mut draft = Draft::of(&message, &[]).unwrap();
            log.extend(draft.stamp(LogOffset(log.len() as u64), QueueOffset(0), Timestamp(1)));
        }
        log
    }

    fn open(store: &Path) -> Mirror {
        let (mirror, _) = Mirror::open(store, FILE_BYTES).unwrap();
        mirror.files.describe(LogOffset(0)).unwrap();
        mirror
    }

    #[test]
    fn the_overlap_mends_what_was_lost_and_refuses_another_log() {
        let (store, log) = (tempfile::tempdir().unwrap(), log_of(&["a", "b"]));
        let mut mirror = open(store.path());
        let mut torn = log.clone();
        torn[90..120].fill(0);
        mirror.write(LogOffset(1), &torn[1..]).unwrap();

        let mut mirror = open(store.path());
        let (from, end) = (mirror.resume_from(), mirror.end());
        assert_eq!((from.0, end.0), (1, log.len() as u64));
        let other = mirror.write(from, &log_of(&["a", "c"])[1..]);
        assert!(matches!(other, Err(MigrationError::Diverged(_))));
        for (at, len) in [(end.0 + 1, 1), (end.0, FILE_BYTES as usize)] {
            let outcome = mirror.write(LogOffset(at), &vec![1; len]);
            assert!(matches!(outcome, Err(MigrationError::Misplaced(_))));
        }
        mirror.write(from, &log[1..]).unwrap();
        assert_eq!(fs::read(mirror.path(FileStart(0))).unwrap(), log);
    }

    #[test]
    fn a_mirror_that_the_masters_expiry_has_overtaken_begins_again() {
        let store = tempfile::tempdir().unwrap();
        let mut mirror = open(store.path());
        mirror.write(LogOffset(1), &log_of(&["a"])[1..]).unwrap();
        let oldest = FileStart(0).at(3 * FILE_BYTES);
        assert_eq!(mirror.expire(oldest).unwrap().len(), 1);
        assert_eq!((mirror.resume_from(), mirror.end()), (oldest, oldest));
        let (mirror, unfinished) = Mirror::open(store.path(), FILE_BYTES).unwrap();
        assert_eq!((mirror.list().unwrap().len(), unfinished.len()), (0, 1));
    }

    #[test]
    fn a_takeover_learns_of_the_newest_topics_and_drops_a_part_of_a_record() {
        let (store, log) = (tempfile::tempdir().unwrap(), log_of(&["a", "b", "c"]));
        let (mut mirror, each) = (open(store.path()), log.len() / 3);
        mirror.files.describe(LogOffset(each as u64)).unwrap();
        mirror.write(LogOffset(1), &log[1..log.len() - 1]).unwrap();
        assert_eq!(mirror.settle().unwrap(), [("b".to_owned(), 3)].into());
        let kept = fs::read(mirror.path(FileStart(0))).unwrap();
        assert_eq!(kept, log[..2 * each]);
        assert_eq!(Stage::of(store.path()).unwrap(), Stage::Mirroring);
        mirror.close().unwrap();
        assert_eq!(Stage::of(store.path()).unwrap(), Stage::Importing);
    }
}
