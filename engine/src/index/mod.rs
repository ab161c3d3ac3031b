//! Each log file has two indexes: by queue and by key. They are in memory while the file is open,
//! and immutable files of their own once it is sealed.

mod header;
pub(crate) mod key_file;
pub(crate) mod queue_file;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

pub(crate) use header::claimed_fingerprint;

use serde::{Deserialize, Serialize};

use crate::deferred::records;
use crate::disk::{File, block_ceil};
use crate::record::{Checksum, MARKER_BYTES, Record, properties};
use crate::{FileStart, QueueKey, QueueOffset, Timestamp};

#[cfg(target_endian = "big")]
compile_error!("index entries are stored as they lie in memory, which must be little-endian");

/// This says where one message of a queue is.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Entry {
    /// This is the store time; in the timer topic, the due time.
    pub(crate) time: i64,
    pub(crate) position: u32,
    pub(crate) size: u32,
    pub(crate) tag_hash: i32,
    /// This is set in the stored index only, so that any range of entries can be checked by itself.
    check: u32,
}

/// This says where a record with some key is. Hashes collide, so the record has the last word.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct KeyEntry {
    pub(crate) hash: u32,
    pub(crate) position: u32,
}

/// These are consecutive messages of one queue in one file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) file: FileStart,
    pub(crate) first: QueueOffset,
    pub(crate) count: u32,
    /// This is the run's number in a [`FileIndex`], or its first entry's number in a [`StoredIndex`].
    pub(crate) at: u32,
}

/// This is a log file with its indexes.
#[derive(Clone)]
pub(crate) struct Segment {
    pub(crate) start: FileStart,
    pub(crate) log: Arc<dyn File>,
    pub(crate) checksum: Checksum,
    pub(crate) index: Index,
}

#[derive(Clone)]
pub(crate) enum Index {
    Memory(Arc<FileIndex>),
    Stored(StoredIndex),
}

#[derive(Clone, Default)]
pub(crate) struct FileIndex {
    runs: Vec<MemoryRun>,
    pub(crate) keys: Vec<KeyEntry>,
    entries: usize,
    /// This is the earliest and the latest store time.
    times: Option<(Timestamp, Timestamp)>,
}

#[derive(Clone)]
struct MemoryRun {
    queue: QueueKey,
    first: QueueOffset,
    entries: Vec<Entry>,
}

#[derive(Clone)]
pub(crate) struct StoredIndex {
    pub(crate) queues: queue_file::QueueFile,
    pub(crate) keys: key_file::KeyFile,
    /// This is the length of both files together.
    pub(crate) bytes: u64,
}

/// This is what is known of a file once nothing more will be written to it.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Summary {
    /// This says where the blank marker is.
    pub(crate) end: u32,
    pub(crate) oldest: Timestamp,
    pub(crate) newest: Timestamp,
}

impl Index {
    /// Returns how far the log file is known to be written.
    pub(crate) fn records_end(&self) -> u32 {
        match self {
            Self::Stored(index) => index.queues.end,
            Self::Memory(index) => {
                let last = index.runs.iter().filter_map(|run| run.entries.last());
                last.map(|it| it.position + it.size).max().unwrap_or(0)
            }
        }
    }

    /// Returns the earliest and the latest store time in the file.
    pub(crate) fn times(&self) -> (Timestamp, Timestamp) {
        match self {
            Self::Memory(index) => index.times.unwrap_or_default(),
            Self::Stored(index) => index.queues.times,
        }
    }
}

impl Summary {
    /// Returns the whole blocks that the records and the marker take.
    pub(crate) fn used_bytes(&self) -> u64 {
        block_ceil(u64::from(self.end) + u64::from(MARKER_BYTES))
    }

    pub(crate) fn fits(&self, file_bytes: u64) -> bool {
        u64::from(self.end) + u64::from(MARKER_BYTES) <= file_bytes
    }
}

impl Entry {
    /// Also reports the record's keys, which the same pass over its properties finds.
    pub(crate) fn of(record: &Record<'_>, position: u32, mut key: impl FnMut(KeyEntry)) -> Self {
        let mut tag: &[u8] = &[];
        for (name, value) in properties::pairs(record.properties()) {
            if name == properties::TAGS.as_bytes() {
                tag = value;
            }
            for word in properties::keys_in(name, value) {
                key(KeyEntry {
                    hash: key_hash(record.topic(), word),
                    position,
                });
            }
        }
        let is_timer = record.topic() == records::TIMER_TOPIC;
        Self {
            time: if is_timer {
                records::timer_time(record)
            } else {
                record.stored_at()
            }
            .0,
            position,
            size: record.bytes().len() as u32,
            tag_hash: properties::tag_hash(&String::from_utf8_lossy(tag)),
            check: 0,
        }
    }
}

pub(crate) fn key_hash(topic: &str, key: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(topic.as_bytes());
    hasher.update(key);
    hasher.finalize()
}

impl Run {
    pub(crate) fn end(&self) -> QueueOffset {
        self.first + self.count.into()
    }

    /// Drops the messages from `end` on, and says whether any are left.
    pub(crate) fn cut_at(&mut self, end: QueueOffset) -> bool {
        self.count = (end - self.first).min(self.count.into()) as u32;
        self.count > 0
    }
}

impl FileIndex {
    /// Returns the new run's number.
    pub(crate) fn begin_run(&mut self, queue: QueueKey, first: QueueOffset) -> u32 {
        self.runs.push(MemoryRun {
            queue,
            first,
            entries: Vec::new(),
        });
        self.runs.len() as u32 - 1
    }

    pub(crate) fn push(&mut self, run: u32, entry: Entry, stored_at: Option<Timestamp>) {
        if let Some(time) = stored_at {
            let (oldest, newest) = self.times.unwrap_or((time, time));
            self.times = Some((oldest.min(time), newest.max(time)));
        }
        self.runs[run as usize].entries.push(entry);
        self.entries += 1;
    }

    /// Forgets the records that end after `limit`, and returns where the others end. The latest store
    /// time stays, which can only make the file seem younger. Runs are renumbered.
    pub(crate) fn cut(&mut self, limit: u32) -> u32 {
        let mut end = 0;
        for MemoryRun { entries, .. } in &mut self.runs {
            entries.truncate(entries.partition_point(|it| it.position + it.size <= limit));
            end = end.max(entries.last().map_or(0, |it| it.position + it.size));
        }
        self.runs.retain(|run| !run.entries.is_empty());
        self.keys.retain(|key| key.position < end);
        self.entries = self.runs.iter().map(|run| run.entries.len()).sum();
        self.times = self.times.filter(|_| end > 0);
        end
    }

    pub(crate) fn entries(&self, run: u32) -> &[Entry] {
        &self.runs[run as usize].entries
    }

    pub(crate) fn records(&self) -> u32 {
        self.entries as u32
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries == 0
    }

    /// Returns the memory that so many records and keys take, with half as much again for room to grow.
    pub(crate) fn memory_bytes(records: u32, keys: u32) -> usize {
        (records as usize * size_of::<Entry>() + keys as usize * size_of::<KeyEntry>()) * 3 / 2
    }

    pub(crate) fn runs(&self, file: FileStart) -> Vec<(QueueKey, Run)> {
        let run = |(run, at): (&MemoryRun, u32)| {
            let count = run.entries.len() as u32;
            (
                run.queue.clone(),
                Run {
                    file,
                    first: run.first,
                    count,
                    at,
                },
            )
        };
        self.runs.iter().zip(0..).map(run).collect()
    }

    pub(crate) fn summary(&self, end: u32) -> Summary {
        let (oldest, newest) = self.times.unwrap_or_default();
        Summary {
            end,
            oldest,
            newest,
        }
    }
}
