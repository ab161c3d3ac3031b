//! Stores the queue index: a header, a directory of runs, then every run's entries.

use std::ops::Range;
use std::sync::Arc;

use super::header::{HEADER_BYTES, Header};
use super::{Entry, FileIndex, Run, Summary};
use crate::disk::{self, BlockWriter, Blocks, File};
use crate::queue::QueueRef;
use crate::record::MAX_RECORD_BYTES;
use crate::{FileStart, QueueKey, QueueOffset, Timestamp};

const MAGIC: [u8; 4] = *b"ULLQ";
const ENTRY_BYTES: usize = size_of::<Entry>();

#[derive(Clone)]
pub(crate) struct QueueFile {
    pub(crate) file: Arc<dyn File>,
    entries_at: u64,
    fingerprint: u32,
    directory_crc: u32,
    /// This says where the log file's records end.
    pub(super) end: u32,
    pub(super) times: (Timestamp, Timestamp),
}

pub(crate) struct Loaded {
    pub(crate) queues: QueueFile,
    pub(crate) summary: Summary,
    pub(crate) runs: Vec<(QueueKey, Run)>,
}

pub(crate) fn write(
    file: &dyn File,
    start: FileStart,
    fingerprint: u32,
    index: &FileIndex,
    summary: Summary,
) -> disk::Result<()> {
    let mut directory = Vec::new();
    for run in &index.runs {
        directory.extend_from_slice(&run.first.0.to_le_bytes());
        directory.extend_from_slice(&(run.entries.len() as u32).to_le_bytes());
        directory.extend_from_slice(&run.queue.id.to_le_bytes());
        directory.push(run.queue.topic.len() as u8);
        directory.extend_from_slice(run.queue.topic.as_bytes());
    }
    let mut header = Header::new(MAGIC, start, fingerprint, summary);
    header.entries = index.entries as u32;
    header.directory_bytes = directory.len() as u32;
    header.directory_crc = crc32fast::hash(&directory);

    let mut out = BlockWriter::new(file);
    out.put(&header.to_bytes())?;
    out.put(&directory)?;
    for (entry, number) in index.runs.iter().flat_map(|run| &run.entries).zip(0..) {
        out.put(bytemuck::bytes_of(&Entry {
            check: check(entry, number, fingerprint),
            ..*entry
        }))?;
    }
    out.finish()
}

/// Returns `None` if the header or the directory is damaged. Entries are checked as they are read.
pub(crate) fn load(
    file: Arc<dyn File>,
    start: FileStart,
    fingerprint: u32,
) -> disk::Result<Option<Loaded>> {
    let Some(header) = Header::read(&*file, MAGIC, start, fingerprint)? else {
        return Ok(None);
    };
    let entries_at = HEADER_BYTES as u64 + u64::from(header.directory_bytes);
    if file.stat()?.len < entries_at + u64::from(header.entries) * ENTRY_BYTES as u64 {
        return Ok(None);
    }
    let queues = QueueFile {
        file,
        entries_at,
        fingerprint,
        directory_crc: header.directory_crc,
        end: header.summary().end,
        times: (header.summary().oldest, header.summary().newest),
    };
    let runs = queues.read_runs(start)?;
    let is_whole = |runs: &Vec<(QueueKey, Run)>| {
        runs.last().map_or(0, |(_, run)| run.at + run.count) == header.entries
    };
    Ok(runs.filter(is_whole).map(|runs| Loaded {
        queues,
        summary: header.summary(),
        runs,
    }))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// Covers the entry's place too, so that one that was misplaced or left over does not pass.
fn check(entry: &Entry, number: u32, fingerprint: u32) -> u32 {
    crc32fast::hash(bytemuck::bytes_of(&Entry {
        check: number ^ fingerprint,
        ..*entry
    }))
}

impl QueueFile {
    pub(crate) fn directory_range(&self) -> Range<u64> {
        HEADER_BYTES as u64..self.entries_at
    }

    /// Returns `None` if the directory is damaged.
    pub(crate) fn read_runs(&self, start: FileStart) -> disk::Result<Option<Vec<(QueueKey, Run)>>> {
        let (blocks, at) = Blocks::read(&*self.file, self.directory_range())?;
        let mut runs = Vec::new();
        let walked = self.walk(&blocks[at..], start, |queue, run| {
            runs.push((queue.to_key(), run))
        });
        Ok(walked.map(|()| runs))
    }

    /// Returns one queue's runs, from bytes that begin with the directory. Returns `None` if it is
    /// damaged.
    pub(crate) fn runs_of(
        &self,
        bytes: &[u8],
        start: FileStart,
        wanted: &QueueKey,
    ) -> Option<Vec<Run>> {
        let mut runs = Vec::new();
        self.walk(bytes, start, |queue, run| {
            runs.extend((queue.id == wanted.id && *queue.topic == *wanted.topic).then_some(run))
        })?;
        Some(runs)
    }

    fn walk(
        &self,
        bytes: &[u8],
        file: FileStart,
        mut visit: impl FnMut(QueueRef<'_>, Run),
    ) -> Option<()> {
        let directory = bytes.get(..self.entries_at as usize - HEADER_BYTES);
        let mut rest =
            directory.filter(|directory| crc32fast::hash(directory) == self.directory_crc)?;
        let mut at = 0_u32;
        while !rest.is_empty() {
            let first = QueueOffset(u64::from_le_bytes(take(&mut rest)?));
            let count = u32::from_le_bytes(take(&mut rest)?);
            let id = u32::from_le_bytes(take(&mut rest)?);
            let [topic_bytes] = take(&mut rest)?;
            let topic = str::from_utf8(rest.split_off(..topic_bytes.into())?).ok()?;
            let next = at.checked_add(count)?;
            visit(
                QueueRef { topic, id },
                Run {
                    file,
                    first,
                    count,
                    at,
                },
            );
            at = next;
        }
        Some(())
    }

    /// Returns the bytes that hold the given entries.
    pub(crate) fn range_of(&self, entries: Range<u32>) -> Range<u64> {
        let position = |number| self.entries_at + u64::from(number) * ENTRY_BYTES as u64;
        position(entries.start)..position(entries.end)
    }

    /// Returns the entries in `bytes`, whose first has the number `first`, up to the first damaged one.
    pub(crate) fn decode(&self, bytes: &[u8], first: u32) -> impl Iterator<Item = Entry> {
        bytes
            .chunks_exact(ENTRY_BYTES)
            .zip(first..)
            .map_while(|(bytes, number)| {
                let entry: Entry = bytemuck::pod_read_unaligned(bytes);
                // A read allocates by these numbers, so a checksum alone does not vouch for them.
                let fits = (1..=MAX_RECORD_BYTES).contains(&(entry.size as usize))
                    && u64::from(entry.position) + u64::from(entry.size) <= self.end.into();
                (fits && entry.check == check(&entry, number, self.fingerprint)).then_some(entry)
            })
    }
}
