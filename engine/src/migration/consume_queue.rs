//! RocketMQ's index of one queue: 20-byte entries, in files named by their first byte.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{names_in, open_source};
use crate::disk::{Access, Disk};
use crate::record::{MAX_RECORD_BYTES, MIN_RECORD_BYTES};
use crate::{FileStart, LogOffset, QueueKey, QueueOffset, disk};

const ENTRY_BYTES: u64 = 20;
/// RocketMQ has this many unless `mappedFileSizeConsumeQueue` is set.
const ENTRIES_IN_FILE: u64 = 300_000;

#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub(super) at: LogOffset,
    /// The size is zero past the queue's end.
    pub(super) size: u32,
    /// This is the tag's hash, or in the schedule topic the due time.
    pub(super) code: i64,
}

impl Slot {
    /// The blanks before a queue's first message are no messages.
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
    /// Returns `None` if the queue has no file.
    pub(super) fn open(directory: PathBuf) -> disk::Result<Option<Self>> {
        let names = names_in(&directory)?;
        let mut files = names.iter().filter_map(|name| FileStart::from_name(name));
        let Some(first) = files.next() else {
            return Ok(None);
        };
        let path = directory.join(first.to_string());
        let file_bytes = open_source(&path)?.stat()?.len;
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
        // A crash can leave the newest file empty, and then this reads zeros.
        let mut bytes = [0; 12];
        open_source(&path)?.read_at(&mut bytes, byte - name.0)?;
        let [at @ .., a, b, c, d] = bytes;
        Ok(Slot {
            at: LogOffset(u64::from_be_bytes(at)),
            size: u32::from_be_bytes([a, b, c, d]),
            code: 0,
        })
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
pub(super) fn begin(
    disk: &dyn Disk,
    directory: &Path,
    first: QueueOffset,
    blank: Slot,
) -> disk::Result<()> {
    // An empty queue is known by its last slot, so there is always a blank.
    let Some(last) = first.0.checked_sub(1) else {
        return Ok(());
    };
    let from = QueueOffset(last - last % ENTRIES_IN_FILE);
    write(disk, directory, from, &vec![blank; (first - from) as usize])
}

pub(super) fn write(
    disk: &dyn Disk,
    directory: &Path,
    mut at: QueueOffset,
    mut slots: &[Slot],
) -> disk::Result<()> {
    disk.create_dir(directory)?;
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
        let file = disk.create(&path, Access::Buffered)?;
        file.set_len(ENTRIES_IN_FILE * ENTRY_BYTES)?;
        file.write_at(&bytes, before * ENTRY_BYTES)?;
        at = at + fitting.len() as u64;
    }
    Ok(())
}
