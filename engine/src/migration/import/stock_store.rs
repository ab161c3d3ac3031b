//! A stopped RocketMQ's store, and what its small files say of the log.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FlockOperation, fcntl_lock};

use super::dledger::{self, DLedger};
use super::rebuild::Rebuilt;
use crate::disk::linux::ReadOnlyDisk;
use crate::disk::{self, Access, BLOCK_BYTES, Disk};
use crate::housekeeping::{NOTE_NAME, UNFINISHED_NAME};
use crate::migration::consume_queue::{self, ConsumeQueue};
use crate::migration::{MigrationError, Result, failed, names_in, open_source};
use crate::record::{Header, MAX_HEADER_BYTES, Record};
use crate::recovery::window::Window;
use crate::{FileStart, LogOffset, OpenError, QueueKey, QueueOffset, Timestamp};

/// RocketMQ allows this much for its checkpoint's being ahead of the disk.
const CHECKPOINT_SLACK_MS: i64 = 3000;

pub struct StockStore {
    root: PathBuf,
    pub(super) paths: BTreeMap<FileStart, PathBuf>,
    /// The empty files that RocketMQ makes ahead are left out.
    pub(super) files: Vec<FileStart>,
    pub(super) file_bytes: u32,
    pub(super) queues: BTreeMap<QueueKey, StockQueue>,
    /// Stands in for `queues` where there are none, once the log has been read for it.
    pub(super) rebuilt: Option<Rebuilt>,
    /// Every record before this was put into its queue.
    pub(super) dispatched: LogOffset,
    pub(super) dledger: Option<DLedger>,
    /// These of the `files` are in DLedger's format, until they are converted.
    pub(super) entry_files: Vec<FileStart>,
    /// This has the new offset of each record that the conversion has moved.
    pub(super) moved: BTreeMap<LogOffset, LogOffset>,
    /// RocketMQ cannot start while this is held.
    _lock: Option<File>,
    is_running: bool,
}

/// How fast RocketMQ's log grew.
#[derive(Clone, Copy)]
pub struct Ingest {
    pub bytes: u64,
    pub time: Duration,
}

pub(super) struct StockQueue {
    pub(super) index: ConsumeQueue,
    /// Its oldest message that has not expired.
    pub(super) start: QueueOffset,
}

impl StockStore {
    /// `logs` are the directories of RocketMQ's `storePathCommitLog`, if that was set. A running
    /// broker's store can be looked at, but not imported.
    pub fn open(root: &Path, logs: &[PathBuf]) -> Result<Self> {
        let usual = [root.join("commitlog")];
        let logs = if logs.is_empty() { &usual } else { logs };
        refuse_unfit(root, logs)?;
        let dledger = DLedger::find(root)?;
        let mut logs = logs.to_vec();
        if let Some(DLedger { data, .. }) = &dledger {
            let real = |path: &PathBuf| path.canonicalize().ok();
            logs.retain(|log| real(log) != real(data) && (log.is_dir() || *log != usual[0]));
            logs.extend(Some(data.clone()).filter(|data| data.is_dir()));
        }
        if logs.is_empty() || !logs.iter().all(|log| log.is_dir()) {
            return Err(MigrationError::NoStockStore(root.to_owned()));
        }
        let (lock, is_running) = match lock(root) {
            Err(MigrationError::Running(_)) => (None, true),
            locked => (locked?, false),
        };
        let mut store = Self {
            _lock: lock,
            is_running,
            root: root.to_owned(),
            paths: BTreeMap::new(),
            files: Vec::new(),
            file_bytes: 0,
            queues: BTreeMap::new(),
            rebuilt: None,
            dispatched: LogOffset(0),
            dledger,
            entry_files: Vec::new(),
            moved: BTreeMap::new(),
        };
        store.find_files(&logs)?;
        if store.is_dledger() {
            store.find_entry_files()?;
        }
        // That file is RocksDB's. Any queues beside it are from before it was turned on.
        if !root.join("consumequeue/CURRENT").is_file() {
            store.find_queues()?;
        }
        Ok(store)
    }

    /// `None` if the log has no file.
    pub fn file_bytes(&self) -> Option<u32> {
        Some(self.file_bytes).filter(|&bytes| bytes > 0)
    }

    /// The last file is not full.
    pub fn stored_bytes(&self) -> u64 {
        let first = self.files.first().map_or(0, |it| it.0);
        match self.lacks_queues() {
            true => self.log_bytes(),
            false => self
                .dispatched
                .0
                .saturating_sub(first)
                .min(self.log_bytes()),
        }
    }

    pub fn log_bytes(&self) -> u64 {
        self.files.len() as u64 * u64::from(self.file_bytes)
    }

    /// An import reads the log once, once more for DLedger, and once more for want of queues.
    pub fn bytes_to_read(&self) -> u64 {
        let converted = self.entry_files.len() as u64 * u64::from(self.file_bytes);
        converted + self.log_bytes() * (1 + u64::from(self.lacks_queues()))
    }

    /// DLedger's files are rewritten, so they cannot be linked.
    pub fn is_dledger(&self) -> bool {
        self.dledger.is_some()
    }

    /// Whether DLedger may have entries here that this replica does not know to be committed.
    pub fn may_have_uncommitted(&self) -> bool {
        let dledger = self.dledger.as_ref().filter(|_| !self.is_running);
        dledger.is_some_and(|it| it.has_uncommitted || self.was_killed())
    }

    /// The oldest file of the log.
    pub fn first_file(&self) -> Option<PathBuf> {
        Some(self.path(*self.files.first()?))
    }

    /// Whether the queues must be worked out from the log, which is then read twice.
    pub fn lacks_queues(&self) -> bool {
        self.queues.is_empty() && !self.files.is_empty()
    }

    /// Measures from the first record of the oldest file to that of the newest.
    pub fn ingest(&self) -> Result<Option<Ingest>> {
        let [first, .., last] = self.files[..] else {
            return Ok(None);
        };
        let times = self.begun_at(first)?.zip(self.begun_at(last)?);
        Ok(times.map(|(from, to)| Ingest {
            bytes: last.0 - first.0,
            time: to.since(from),
        }))
    }

    /// Whether the queue's messages from this offset on begin in the log's oldest file.
    pub fn reaches_oldest_file(&self, key: &QueueKey, from: QueueOffset) -> Result<bool> {
        let (Some(queue), Some(second)) = (self.queues.get(key), self.files.get(1)) else {
            return Ok(false);
        };
        let slot = queue.index.get(from.max(queue.start))?;
        Ok(slot.is_message() && slot.at < second.at(0))
    }

    pub fn was_killed(&self) -> bool {
        !self.is_running && self.root.join("abort").exists()
    }

    pub fn refuse_running(&self) -> Result<()> {
        match self.is_running {
            true => Err(MigrationError::Running(self.root.clone())),
            false => Ok(()),
        }
    }

    /// Each queue, with the number of its messages that have not expired.
    pub fn queues(&self) -> impl Iterator<Item = (&QueueKey, u64)> {
        let queues = self.queues.iter();
        queues.map(|(key, queue)| (key, queue.index.slots.end - queue.start))
    }

    pub(super) fn open_file(&self, start: FileStart) -> disk::Result<Arc<dyn disk::File>> {
        ReadOnlyDisk::unlocked().open(&self.path(start), Access::Direct)
    }

    pub(super) fn path(&self, start: FileStart) -> PathBuf {
        self.paths.get(&start).cloned().unwrap_or_default()
    }

    /// Where the record is now that RocketMQ's index has at `listed`.
    pub(super) fn place(&self, listed: LogOffset) -> LogOffset {
        self.moved.get(&listed).copied().unwrap_or(listed)
    }

    /// Whether RocketMQ's own index has the record where it was found.
    pub(super) fn lists(&self, record: &Record<'_>) -> disk::Result<bool> {
        if let Some(rebuilt) = &self.rebuilt {
            return Ok(rebuilt.lists(record));
        }
        let Some(queue) = self.queues.get(&QueueKey::of(record)) else {
            return Ok(false);
        };
        let slot = queue.index.get(record.queue_offset())?;
        Ok(slot.is_message() && self.place(slot.at) == record.log_offset())
    }

    pub(super) fn has_queue_of(&self, record: &Record<'_>) -> bool {
        match &self.rebuilt {
            Some(rebuilt) => rebuilt.knows(record),
            None => self.queues.contains_key(&QueueKey::of(record)),
        }
    }

    /// From where RocketMQ, at its next start, would put records into queues that lack them.
    pub(super) fn undispatched_from(&self) -> disk::Result<LogOffset> {
        if !self.was_killed() || self.rebuilt.is_some() {
            return Ok(self.dispatched);
        }
        let [log, queues] = read_numbers(&self.root.join("checkpoint"))?;
        let flushed = Timestamp(log.min(queues).saturating_sub(CHECKPOINT_SLACK_MS));
        for &start in self.files.iter().rev() {
            if self.begun_at(start)?.is_some_and(|time| time <= flushed) {
                return Ok(start.at(0).min(self.dispatched));
            }
        }
        Ok(LogOffset(0))
    }

    /// The store time of a file's first record.
    fn begun_at(&self, start: FileStart) -> disk::Result<Option<Timestamp>> {
        let file = self.open_file(start)?;
        let mut window = Window::new(&*file, self.file_bytes)?;
        let at = usize::from(self.entry_files.contains(&start)) * dledger::HEAD_BYTES;
        let size = Header::parse(window.get(at, MAX_HEADER_BYTES)?).map_or(0, |it| it.size);
        Ok(Record::parse(window.get(at, size)?).map(|it| it.stored_at()))
    }

    /// Timers from this offset on are pending, and so are those that are due from this time on.
    pub(super) fn timer_progress(&self) -> disk::Result<(QueueOffset, Timestamp)> {
        let [time, _, own, master] = read_numbers(&self.root.join("config/timercheck"))?;
        Ok((QueueOffset(own.min(master).max(0) as u64), Timestamp(time)))
    }

    fn find_files(&mut self, logs: &[PathBuf]) -> Result<()> {
        for log in logs {
            for name in names_in(log)? {
                if let Some(start) = FileStart::from_name(&name)
                    && let Some(other) = self.paths.insert(start, log.join(&name))
                {
                    return Err(MigrationError::Twice(other, log.join(name)));
                }
            }
        }
        for &start in self.paths.keys() {
            let file = self.open_file(start)?;
            let found = file.stat()?.len;
            if found == 0 {
                continue;
            }
            if self.file_bytes == 0 {
                let fits = found % BLOCK_BYTES as u64 == 0 && found <= i32::MAX as u64;
                self.file_bytes = fits
                    .then_some(found as u32)
                    .ok_or(MigrationError::FileSize(found))?;
            }
            let expected = self.file_bytes.into();
            if found != expected || start.0 % expected != 0 {
                return Err(MigrationError::UnevenFiles {
                    path: self.path(start),
                    found,
                    expected,
                });
            }
            self.files.push(start);
        }
        while let Some(&last) = self.files.last() {
            let file = self.open_file(last)?;
            if Window::new(&*file, self.file_bytes)?
                .next_nonzero(0)?
                .is_some()
            {
                break;
            }
            self.files.pop();
        }
        Ok(())
    }

    fn find_queues(&mut self) -> Result<()> {
        let oldest = self
            .files
            .first()
            .map_or(LogOffset(u64::MAX), |it| it.at(0));
        let all = self.root.join("consumequeue");
        for topic in names_in(&all)? {
            if !all.join(&topic).is_dir() {
                continue;
            }
            let ids = names_in(&all.join(&topic))?;
            let topic: Arc<str> = topic.into();
            for id in ids.iter().filter_map(|id| id.parse().ok()) {
                let key = QueueKey::new(Arc::clone(&topic), id);
                let directory = consume_queue::directory(&self.root, &key);
                let Some(index) = ConsumeQueue::open(directory)? else {
                    continue;
                };
                let start = index.first_where(|slot| slot.is_message() && slot.at >= oldest)?;
                let last = index.get(QueueOffset(index.slots.end.0.saturating_sub(1)))?;
                if last.is_message() {
                    self.dispatched = self.dispatched.max(last.end());
                }
                self.queues.insert(key, StockQueue { index, start });
            }
        }
        Ok(())
    }
}

fn refuse_unfit(root: &Path, logs: &[PathBuf]) -> Result<()> {
    for directory in [root].into_iter().chain(logs.iter().map(PathBuf::as_path)) {
        if fs::read_dir(directory).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied) {
            return Err(MigrationError::Forbidden(directory.to_owned()));
        }
    }
    let has = |name| logs.iter().any(|log| log.join(name).exists());
    if has(UNFINISHED_NAME) {
        return Err(OpenError::Unfinished(root.to_owned()).into());
    }
    if has(NOTE_NAME) || root.join("config/queues.json").exists() {
        return Err(MigrationError::AlreadyOwn(root.to_owned()));
    }
    Ok(())
}

/// Java's `FileChannel.tryLock` is a POSIX record lock.
fn lock(root: &Path) -> Result<Option<File>> {
    let path = root.join("lock");
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return Err(MigrationError::Forbidden(path));
        }
        opened => opened.map_err(failed("open", &path))?,
    };
    fcntl_lock(&file, FlockOperation::NonBlockingLockShared)
        .map_err(|_| MigrationError::Running(root.to_owned()))?;
    Ok(Some(file))
}

/// The numbers at the front of one of RocketMQ's checkpoints: zeros, as it reads them, if absent.
fn read_numbers<const N: usize>(path: &Path) -> disk::Result<[i64; N]> {
    let mut bytes = vec![0; 8 * N];
    match open_source(path) {
        Err(error) if error.is_not_found() => {}
        opened => opened?.read_at(&mut bytes, 0)?,
    }
    let (numbers, _) = bytes.as_chunks();
    Ok(std::array::from_fn(|at| i64::from_be_bytes(numbers[at])))
}
