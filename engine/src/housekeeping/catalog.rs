//! Lists every log file, for those who may block. Shards have their own copies and never lock this.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::disk::{self, Blocks, File};
use crate::index::{Index, Run, Segment, Summary, key_hash};
use crate::record::{Header, MAX_HEADER_BYTES, Record};
use crate::{FileStart, LogOffset, QueueKey, ReadError, Timestamp};

#[derive(Clone)]
pub struct Catalog {
    file_bytes: u32,
    witness: Arc<dyn File>,
    files: Arc<Mutex<Files>>,
}

pub(crate) struct Files {
    pub(crate) next: FileStart,
    pub(crate) listed: BTreeMap<FileStart, Listed>,
}

#[derive(Clone)]
pub(crate) struct Listed {
    /// Its index is empty while the file is open: the shard that writes it has the real one.
    pub(crate) segment: Segment,
    /// It is `None` while the file is open.
    pub(crate) summary: Option<Summary>,
    /// A look-up found its key index damaged.
    pub(crate) needs_rebuild: bool,
}

/// This is a log file as retention sees it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct LogFile {
    pub start: FileStart,
    /// These are the store times of its records, or `None` while it is open.
    pub oldest: Option<Timestamp>,
    pub newest: Option<Timestamp>,
    /// This is the space that it and its indexes take.
    pub bytes: u64,
    /// It has a second hard link, so deleting it would free nothing.
    pub linked: bool,
}

/// This says which queues have which offsets in one closed file, for
/// [`Shard::ranges_in`](crate::Shard::ranges_in).
pub struct Listing(pub(crate) Vec<(QueueKey, Run)>);

impl Listed {
    fn new(segment: Segment, summary: Option<Summary>) -> Self {
        Self {
            segment,
            summary,
            needs_rebuild: false,
        }
    }
}

impl Catalog {
    pub(crate) fn new(file_bytes: u32, next: FileStart, witness: Arc<dyn File>) -> Self {
        Self {
            file_bytes,
            witness,
            files: Arc::new(Mutex::new(Files {
                next,
                listed: BTreeMap::new(),
            })),
        }
    }

    pub(crate) fn file_bytes(&self) -> u32 {
        self.file_bytes
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Files> {
        self.files.lock()
    }

    pub(crate) fn get(&self, start: FileStart) -> Option<Listed> {
        self.lock().listed.get(&start).cloned()
    }

    pub(crate) fn list(&self, segment: Segment, summary: Option<Summary>) {
        (self.lock().listed).insert(segment.start, Listed::new(segment, summary));
    }

    /// Replaces the list in one step.
    pub(crate) fn list_only(&self, sealed: Vec<(Segment, Summary)>) {
        let entry = |(it, summary): (Segment, _)| (it.start, Listed::new(it, Some(summary)));
        self.lock().listed = sealed.into_iter().map(entry).collect();
    }

    pub(crate) fn has(&self, start: FileStart) -> bool {
        self.lock().listed.contains_key(&start)
    }

    fn snapshot(&self) -> Vec<Listed> {
        self.lock().listed.values().cloned().collect()
    }

    pub fn files(&self) -> disk::Result<Vec<LogFile>> {
        let describe = |Listed {
                            segment, summary, ..
                        }: Listed| {
            let (allocated_bytes, links) = match segment.log.stat() {
                // A file that someone has deleted, or whose inode is bad, must not keep the others
                // from expiring.
                Err(error) if error.may_be_damage() => (0, 0),
                stat => stat.map(|stat| (stat.allocated_bytes, stat.links))?,
            };
            let index_bytes = match &segment.index {
                Index::Stored(index) => index.bytes,
                Index::Memory(_) => 0,
            };
            // A sealed file's unused tail is the reclaimer's, which counts it as trash.
            let used_bytes = summary.map_or(u64::MAX, |summary| summary.used_bytes());
            Ok(LogFile {
                start: segment.start,
                oldest: summary.map(|summary| summary.oldest),
                newest: summary.map(|summary| summary.newest),
                bytes: allocated_bytes.min(used_bytes) + index_bytes,
                linked: links > 1,
            })
        };
        self.snapshot().into_iter().map(describe).collect()
    }

    /// Returns how much of a sealed file its records take.
    pub fn record_bytes(&self, start: FileStart) -> Option<u32> {
        Some(self.lock().listed.get(&start)?.summary?.end)
    }

    /// The listings come in the order of the log.
    pub fn listings(&self, files: &[FileStart]) -> Result<Vec<Listing>, ReadError> {
        let files = std::collections::BTreeSet::from_iter(files);
        let list = |Listed { segment, .. }| {
            let runs = match &segment.index {
                Index::Memory(index) => Ok(Some(index.runs(segment.start))),
                Index::Stored(index) => index.queues.read_runs(segment.start),
            };
            // An index that cannot be read must not keep its file for ever.
            match self.rebuild_unless_read(segment.start, runs) {
                Err(_) if segment.log.stat().is_err_and(|it| it.is_not_found()) => {
                    Ok(Listing(Vec::new()))
                }
                runs => runs.map(Listing),
            }
        };
        files
            .into_iter()
            .filter_map(|&start| self.get(start))
            .map(list)
            .collect()
    }

    /// Passes on what was read from an index, or has it rebuilt if it is damaged or gone.
    fn rebuild_unless_read<T>(
        &self,
        start: FileStart,
        read: disk::Result<Option<T>>,
    ) -> Result<T, ReadError> {
        match read {
            Ok(Some(value)) => Ok(value),
            Err(error) if error.is_replaced() => Err(ReadError::Rebuilding(start)),
            Err(error) if !error.may_be_damage() => Err(ReadError::Disk(Arc::new(error))),
            Ok(None) | Err(_) => Err(self.rebuild(start)),
        }
    }

    /// Has the segment manager rebuild a file's indexes at its next tick.
    pub(crate) fn rebuild(&self, start: FileStart) -> ReadError {
        self.lock()
            .listed
            .entry(start)
            .and_modify(|listed| listed.needs_rebuild = true);
        ReadError::Rebuilding(start)
    }

    /// Returns the intact record that seems to begin at `offset`. A body can imitate one, and a write
    /// may not have been acknowledged: only the index of the queue that it names has the last word.
    pub fn read_record(&self, offset: LogOffset) -> disk::Result<Option<Vec<u8>>> {
        let position = offset.0 % u64::from(self.file_bytes);
        let Some(Listed { segment, .. }) = self.get(FileStart(offset.0 - position)) else {
            return Ok(None);
        };
        let read = |len: usize| {
            let range = position..position + len as u64;
            Blocks::read_with_witness(&*segment.log, range, Some(&*self.witness))
        };
        let (mut blocks, at) = read(MAX_HEADER_BYTES)?;
        let Some(header) = Header::parse(&blocks[at..]) else {
            return Ok(None);
        };
        if at + header.size > blocks.len() {
            (blocks, _) = read(header.size)?;
        }
        Ok(Record::verified(&blocks[at..], offset, segment.checksum)
            .map(|record| record.bytes().to_vec()))
    }

    /// Returns the last `limit` records below `before` that may have this key, last first, among the
    /// sealed files with records from `times`.
    pub fn find_key(
        &self,
        topic: &str,
        key: &str,
        times: &std::ops::RangeInclusive<Timestamp>,
        before: LogOffset,
        limit: usize,
    ) -> Result<Vec<LogOffset>, ReadError> {
        let hash = key_hash(topic, key.as_bytes());
        let mut offsets = Vec::new();
        for Listed {
            segment: Segment { start, index, .. },
            summary,
            ..
        } in self.snapshot().into_iter().rev()
        {
            let (Index::Stored(index), Some(summary)) = (index, summary) else {
                continue;
            };
            if start.0 >= before.0
                || summary.newest < *times.start()
                || summary.oldest > *times.end()
            {
                continue;
            }
            let below = (before.0 - start.0).min(u32::MAX.into()) as u32;
            let found = index.keys.find(hash, below, limit - offsets.len());
            let positions = self.rebuild_unless_read(start, found)?;
            offsets.extend(positions.into_iter().map(|position| start.at(position)));
            if offsets.len() >= limit {
                break;
            }
        }
        Ok(offsets)
    }
}
