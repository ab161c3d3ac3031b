//! Works out from the log alone which records are each queue's messages, for a store whose consume
//! queues were deleted or are in RocksDB.
//!
//! Only a record's body has a checksum, so its queue and offset are judged by its neighbours in the
//! queue. A topic that was deleted and made again shows as offsets that begin again at 0.

use std::collections::BTreeMap;
use std::ops::Range;

use super::StockStore;
use crate::migration::Advance;
use crate::record::{
    self, Checksum, Header, MARKER_BYTES, MAX_HEADER_BYTES, MIN_RECORD_BYTES, Record,
};
use crate::recovery::window::Window;
use crate::{FileStart, LogOffset, QueueOffset, Timestamp, disk};

const MARKER: usize = MARKER_BYTES as usize;

#[derive(Default)]
pub(super) struct Rebuilt {
    /// The runs of each topic and queue ascend both in the log and in the queue.
    queues: BTreeMap<String, BTreeMap<u32, Vec<Run>>>,
    /// One past the log's last record.
    pub(super) end: LogOffset,
    newest: Timestamp,
}

/// Records of one queue with consecutive offsets.
#[derive(Clone, Debug, PartialEq)]
struct Run {
    offsets: Range<QueueOffset>,
    first_at: LogOffset,
    last_at: LogOffset,
}

impl Rebuilt {
    pub(super) fn read(
        store: &StockStore,
        is_wanted: impl Fn(&str) -> bool,
        advance: Advance<'_>,
    ) -> disk::Result<Self> {
        let mut rebuilt = Self::default();
        for &start in &store.files {
            rebuilt.read_file(store, start, &is_wanted)?;
            advance(store.file_bytes.into());
        }
        for runs in rebuilt.queues.values_mut().flat_map(BTreeMap::values_mut) {
            *runs = present_life(runs);
        }
        Ok(rebuilt)
    }

    /// Where the oldest message of each of a topic's queues lies.
    pub(super) fn starts(&self, topic: &str) -> impl Iterator<Item = (u32, LogOffset)> {
        let queues = self.queues.get(topic).into_iter().flatten();
        queues.filter_map(|(&id, runs)| Some((id, runs.first()?.first_at)))
    }

    pub(super) fn knows(&self, record: &Record<'_>) -> bool {
        self.runs_of(record).is_some()
    }

    fn runs_of(&self, record: &Record<'_>) -> Option<&[Run]> {
        Some(self.queues.get(record.topic())?.get(&record.queue_id())?)
    }

    pub(super) fn lists(&self, record: &Record<'_>) -> bool {
        let (runs, at) = (self.runs_of(record).unwrap_or(&[]), record.log_offset());
        let run = runs.get(runs.partition_point(|run| run.last_at < at));
        run.is_some_and(|run| run.first_at <= at && run.offsets.contains(&record.queue_offset()))
    }

    fn read_file(
        &mut self,
        store: &StockStore,
        start: FileStart,
        is_wanted: impl Fn(&str) -> bool,
    ) -> disk::Result<()> {
        let (file, file_bytes) = (store.open_file(start)?, store.file_bytes as usize);
        let mut window = Window::new(&*file, store.file_bytes)?;
        let is_last = store.files.last() == Some(&start);
        let (mut at, mut follows_fault) = (0, false);
        while at + MARKER <= file_bytes
            && window.get(at, MARKER)? != record::blank_marker((file_bytes - at) as u32)
        {
            let offset = start.at(at as u32);
            let header = Header::parse(window.get(at, MAX_HEADER_BYTES)?)
                .filter(|it| it.log_offset == offset && at + it.size + MARKER <= file_bytes);
            let bytes = window.get(at, header.map_or(0, |it| it.size))?;
            // Past the log's end, older records may be left over from before a crash.
            let record = Record::verified(bytes, offset, Checksum::Body)
                .filter(|it| !(is_last && follows_fault) || it.stored_at() >= self.newest);
            follows_fault = record.is_none();
            if let Some(record) = record {
                if record.is_for_a_queue() && is_wanted(record.topic()) {
                    self.add(&record);
                }
                at += record.bytes().len();
                (self.end, self.newest) = (start.at(at as u32), record.stored_at());
            } else if let Some(candidate) = window.search(at + 1, MARKER, record::find_start)? {
                at = candidate;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, record: &Record<'_>) {
        let queues = match self.queues.get_mut(record.topic()) {
            Some(queues) => queues,
            None => self.queues.entry(record.topic().to_owned()).or_default(),
        };
        let runs = queues.entry(record.queue_id()).or_default();
        push(runs, record.queue_offset(), record.log_offset());
    }
}

fn push(runs: &mut Vec<Run>, offset: QueueOffset, at: LogOffset) {
    let end = QueueOffset(offset.0.saturating_add(1));
    match runs.last_mut() {
        Some(run) if run.offsets.end == offset => (run.offsets.end, run.last_at) = (end, at),
        _ => runs.push(Run {
            offsets: offset..end,
            first_at: at,
            last_at: at,
        }),
    }
}

/// The runs since the queue last began at 0. Where two claim an offset, the later one has it.
fn present_life(runs: &[Run]) -> Vec<Run> {
    let mut kept: Vec<Run> = Vec::new();
    for (index, run) in runs.iter().enumerate().rev() {
        let before = index.checked_sub(1).map(|it| &runs[it]);
        if is_stray(before, run, kept.last()) {
            continue;
        }
        let mut run = run.clone();
        let limit = kept.last().map_or(run.offsets.end, |it| it.offsets.start);
        run.offsets.end = run.offsets.end.min(limit);
        if !run.offsets.is_empty() {
            kept.push(run);
        }
    }
    kept.reverse();
    kept
}

/// Whether a lone record is out of step with its queue, as after damage to its offset or its queue.
fn is_stray(before: Option<&Run>, run: &Run, after: Option<&Run>) -> bool {
    let offset = run.offsets.start;
    if run.offsets.end - offset > 1 {
        return false;
    }
    // The records in a gap must have had room in the log.
    let could_follow = |earlier: &Run, later: &Run| {
        let room = (later.first_at.0 - earlier.last_at.0) / u64::from(MIN_RECORD_BYTES);
        let gap = later.offsets.start.0.checked_sub(earlier.offsets.end.0);
        gap.is_some_and(|gap| gap <= room)
    };
    match (before, after) {
        (Some(before), Some(after)) if before.offsets.end <= after.offsets.start => {
            !(before.offsets.end..after.offsets.start).contains(&offset)
        }
        (_, Some(after)) => !could_follow(run, after),
        (Some(before), None) => offset.0 != 0 && !could_follow(before, run),
        (None, None) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_is_its_last_life_without_the_records_that_are_out_of_step() {
        for (found, expected) in [
            (&[7, 8, 10, 12, 13][..], &[7, 8, 10, 12, 13][..]),
            (&[5, 6, 7, 0, 1], &[0, 1]),
            (&[0, 1, 2, 0], &[0]),
            (&[2, 3, 0, 5, 6], &[2, 3, 5, 6]),
            (&[2, 3, 900, 4, 5], &[2, 3, 4, 5]),
            (&[2, 3, 1 << 40], &[2, 3]),
            (&[2, 3, 1], &[2, 3]),
            (&[8, 1001, 1002], &[1001, 1002]),
            (&[0, 1, 2, 2, 3], &[0, 1, 2, 3]),
            (&[u64::MAX], &[]),
        ] {
            let mut runs = Vec::new();
            for (place, &offset) in (0..).step_by(1000).zip(found) {
                push(&mut runs, QueueOffset(offset), LogOffset(place));
            }
            let kept = present_life(&runs).into_iter();
            let kept = kept.flat_map(|run| run.offsets.start.0..run.offsets.end.0);
            assert_eq!(Vec::from_iter(kept), expected, "{found:?}");
        }
    }
}
