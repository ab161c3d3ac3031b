//! A stopped RocketMQ's store, and what its small files say of the log.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FlockOperation, fcntl_lock};

use crate::disk::linux::ReadOnlyDisk;
use crate::disk::{self, Access, BLOCK_BYTES, Disk};
use crate::housekeeping::{NOTE_NAME, UNFINISHED_NAME};
use crate::migration::consume_queue::{self, ConsumeQueue};
use crate::migration::{MigrationError, Result, failed, names_in};
use crate::record::{Header, MAX_HEADER_BYTES, Record};
use crate::recovery::window::Window;
use crate::{FileStart, LogOffset, OpenError, QueueKey, QueueOffset, Timestamp};

/// RocketMQ allows this much for its checkpoint's being ahead of the disk.
const CHECKPOINT_SLACK_MS: i64 = 3000;

pub struct StockStore {
    root: PathBuf,
    pub(super) log: PathBuf,
    /// Without the empty ones that RocketMQ makes ahead.
    pub(super) files: Vec<FileStart>,
    pub(super) file_bytes: u32,
    pub(super) queues: BTreeMap<QueueKey, StockQueue>,
    /// Every record before this was put into its queue.
    pub(super) dispatched: LogOffset,
    /// RocketMQ cannot start while this is held.
    _lock: Option<File>,
    is_running: bool,
}

pub(super) struct StockQueue {
    pub(super) index: ConsumeQueue,
    /// Its oldest message that has not expired.
    pub(super) start: QueueOffset,
}

impl StockStore {
    /// `log` is RocketMQ's `storePathCommitLog`, if that was set. A running broker's store can be
    /// looked at, but not imported.
    pub fn open(root: &Path, log: Option<&Path>) -> Result<Self> {
        let log = log.map_or_else(|| root.join("commitlog"), Path::to_owned);
        if log.join(UNFINISHED_NAME).exists() {
            return Err(OpenError::Unfinished(root.to_owned()).into());
        }
        if log.join(NOTE_NAME).exists() || root.join("config/queues.json").exists() {
            return Err(MigrationError::AlreadyOwn(root.to_owned()));
        }
        if !log.is_dir() {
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
            log,
            files: Vec::new(),
            file_bytes: 0,
            queues: BTreeMap::new(),
            dispatched: LogOffset(0),
        };
        store.find_files()?;
        store.find_queues()?;
        if store.queues.is_empty() && !store.files.is_empty() {
            return Err(MigrationError::NoQueues(root.to_owned()));
        }
        Ok(store)
    }

    /// `None` if the log has no file.
    pub fn file_bytes(&self) -> Option<u32> {
        Some(self.file_bytes).filter(|&bytes| bytes > 0)
    }

    pub fn log_bytes(&self) -> u64 {
        self.files.len() as u64 * u64::from(self.file_bytes)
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
        self.log.join(start.to_string())
    }

    /// Whether RocketMQ's own index has the record where it was found.
    pub(super) fn lists(&self, record: &Record<'_>) -> disk::Result<bool> {
        let Some(queue) = self.queues.get(&record.queue().to_key()) else {
            return Ok(false);
        };
        let slot = queue.index.get(record.queue_offset())?;
        Ok(slot.is_message() && slot.at == record.log_offset())
    }

    /// From where RocketMQ, at its next start, would put records into queues that lack them.
    pub(super) fn undispatched_from(&self) -> disk::Result<LogOffset> {
        if !self.was_killed() {
            return Ok(self.dispatched);
        }
        let [log, queues] = read_numbers(&self.root.join("checkpoint"))?;
        let flushed = Timestamp(log.min(queues).saturating_sub(CHECKPOINT_SLACK_MS));
        for &start in self.files.iter().rev() {
            let file = self.open_file(start)?;
            let mut window = Window::new(&*file, self.file_bytes)?;
            let size = Header::parse(window.get(0, MAX_HEADER_BYTES)?).map_or(0, |it| it.size);
            if Record::parse(window.get(0, size)?).is_some_and(|it| it.stored_at() <= flushed) {
                return Ok(start.at(0).min(self.dispatched));
            }
        }
        Ok(LogOffset(0))
    }

    /// Timers from this offset on are pending, and so are those that are due from this time on.
    pub(super) fn timer_progress(&self) -> disk::Result<(QueueOffset, Timestamp)> {
        let [time, _, own, master] = read_numbers(&self.root.join("config/timercheck"))?;
        Ok((QueueOffset(own.min(master).max(0) as u64), Timestamp(time)))
    }

    fn find_files(&mut self) -> Result<()> {
        let names = names_in(&self.log)?;
        for start in names.iter().filter_map(|name| FileStart::from_name(name)) {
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

/// Java's `FileChannel.tryLock` is a POSIX record lock.
fn lock(root: &Path) -> Result<Option<File>> {
    let path = root.join("lock");
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(failed("open", &path))?,
    };
    fcntl_lock(&file, FlockOperation::NonBlockingLockShared)
        .map_err(|_| MigrationError::Running(root.to_owned()))?;
    Ok(Some(file))
}

/// The numbers at the front of one of RocketMQ's checkpoints: zeros, as it reads them, if absent.
fn read_numbers<const N: usize>(path: &Path) -> disk::Result<[i64; N]> {
    let mut bytes = Vec::new();
    match fs::File::open(path).and_then(|file| file.take(8 * N as u64).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(failed("read", path)(error));
        }
        _ => bytes.resize(8 * N, 0),
    }
    let (numbers, _) = bytes.as_chunks();
    Ok(std::array::from_fn(|at| i64::from_be_bytes(numbers[at])))
}
