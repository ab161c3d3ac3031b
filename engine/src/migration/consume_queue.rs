//! RocketMQ's index of one queue: 20-byte entries, in files named by their first byte.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{failed, names_in};
use crate::record::{MAX_RECORD_BYTES, MIN_RECORD_BYTES};
use crate::{FileStart, LogOffset, QueueKey, QueueOffset, disk};

const ENTRY_BYTES: u64 = 20;
/// What RocketMQ has unless `mappedFileSizeConsumeQueue` is set.
const ENTRIES_IN_FILE: u64 = 300_000;

#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub(super) at: LogOffset,
    /// Zero past the queue's end.
    pub(super) size: u32,
    /// The tag's hash. In the schedule topic, the due time.
    pub(super) code: i64,
}

impl Slot {
    /// False for the blanks before a queue's first message.
    pub(super) fn is_message(&self) -> bool {
        (MIN_RECORD_BYTES..=MAX_RECORD_BYTES as u32).contains(&self.size)
    }

    pub(super) fn end(&self) -> LogOffset {
        LogOffset(self.at.0.saturating_add(self.size.into()))
    }
}

pub(super) struct ConsumeQueue {
    directory: PathBuf,
    file_bytes: u64,
    /// The slots that have been written.
    pub(super) slots: Range<QueueOffset>,
}

pub(super) fn directory(root: &Path, queue: &QueueKey) -> PathBuf {
    let topic = root.join("consumequeue").join(&*queue.topic);
    topic.join(queue.id.to_string())
}

impl ConsumeQueue {
    /// `None` if it has no file.
    pub(super) fn open(directory: PathBuf) -> disk::Result<Option<Self>> {
        let names = names_in(&directory)?;
        let mut files = names.iter().filter_map(|name| FileStart::from_name(name));
        let Some(first) = files.next() else {
            return Ok(None);
        };
        let path = directory.join(first.to_string());
        let file_bytes = fs::metadata(&path).map_err(failed("measure", &path))?.len();
        if file_bytes < ENTRY_BYTES {
            return Ok(None);
        }
        let end = files.next_back().unwrap_or(first).0 + file_bytes;
        let mut queue = Self {
            directory,
            file_bytes,
            slots: QueueOffset(first.0 / ENTRY_BYTES)..QueueOffset(end / ENTRY_BYTES),
        };
        queue.slots.end = queue.first_where(|slot| slot.size == 0)?;
        Ok(Some(queue))
    }

    pub(super) fn get(&self, offset: QueueOffset) -> disk::Result<Slot> {
        if !self.slots.contains(&offset) {
            return Ok(Slot::default());
        }
        let byte = offset.0 * ENTRY_BYTES;
        let name = FileStart(byte - byte % self.file_bytes);
        let path = self.directory.join(name.to_string());
        let (mut at, mut size) = ([0; 8], [0; 4]);
        let read = File::open(&path).and_then(|file| {
            file.read_exact_at(&mut at, byte - name.0)?;
            file.read_exact_at(&mut size, byte - name.0 + 8)
        });
        match read {
            // A crash can leave the newest file empty.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Slot::default()),
            Err(error) => Err(failed("read", &path)(error)),
            Ok(()) => Ok(Slot {
                at: LogOffset(u64::from_be_bytes(at)),
                size: u32::from_be_bytes(size),
                code: 0,
            }),
        }
    }

    /// The first slot for which `holds`, which must then hold for all that follow; else the end.
    pub(super) fn first_where(&self, holds: impl Fn(Slot) -> bool) -> disk::Result<QueueOffset> {
        let Range { mut start, mut end } = self.slots;
        while start < end {
            let middle = start + (end - start) / 2;
            match holds(self.get(middle)?) {
                true => end = middle,
                false => start = middle + 1,
            }
        }
        Ok(start)
    }
}

/// Makes a queue begin at `first`, with `blank` in the slots of its file before that.
pub(super) fn begin(directory: &Path, first: QueueOffset, blank: Slot) -> disk::Result<()> {
    // An empty queue is known by its last slot, so there is always a blank.
    let Some(last) = first.0.checked_sub(1) else {
        return Ok(());
    };
    let from = QueueOffset(last - last % ENTRIES_IN_FILE);
    write(directory, from, &vec![blank; (first - from) as usize])
}

pub(super) fn write(directory: &Path, mut at: QueueOffset, mut slots: &[Slot]) -> disk::Result<()> {
    fs::create_dir_all(directory).map_err(failed("create", directory))?;
    while !slots.is_empty() {
        let before = at.0 % ENTRIES_IN_FILE;
        let fitting;
        (fitting, slots) = slots.split_at(slots.len().min((ENTRIES_IN_FILE - before) as usize));
        let mut bytes = Vec::with_capacity(fitting.len() * ENTRY_BYTES as usize);
        for slot in fitting {
            bytes.extend(slot.at.0.to_be_bytes());
            bytes.extend(slot.size.to_be_bytes());
            bytes.extend(slot.code.to_be_bytes());
        }
        let path = directory.join(FileStart((at.0 - before) * ENTRY_BYTES).to_string());
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path);
        file.and_then(|file| {
            file.set_len(ENTRIES_IN_FILE * ENTRY_BYTES)?;
            file.write_all_at(&bytes, before * ENTRY_BYTES)
        })
        .map_err(failed("write", &path))?;
        at = at + fitting.len() as u64;
    }
    Ok(())
}
