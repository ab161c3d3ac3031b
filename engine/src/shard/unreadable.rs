//! Decides which parts of the log cannot be read for good, so that readers may step over them.
//!
//! A record that fails to read becomes a *suspect*. Its failing block and a witness are then read
//! in turn, for ten seconds. If the block reads, or no witness does, the suspicion is dropped, and
//! the next read that fails raises it again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::cache::Source;
use super::descriptors::DiskRead;
use crate::FileStart;
use crate::disk::bad_blocks::{CONFIRMATIONS, SHORT_FILE_BYTES, neighbours};
use crate::disk::{BLOCK_BYTES, Blocks, DiskError, File, block_floor};
use crate::index::Segment;

/// No load of the cache has this id. One probe is in flight at a time.
pub(super) const PROBE_ID: u64 = u64::MAX;

const BLOCK: u64 = BLOCK_BYTES as u64;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Where the whole neighbourhood fails too, part of the disk may only be away, so that gets longer.
const WIDE_PROBE_INTERVAL: Duration = Duration::from_secs(30);
/// A further record becomes a suspect when it is read again.
const MAX_SUSPECTS: usize = 64;
/// The oldest gives way, and is examined again if it is met again.
const MAX_CONFIRMED: usize = 1024;

pub(super) struct Unreadable {
    /// This is a file on the log's disk that is not part of the log.
    witness: Arc<dyn File>,
    suspects: Vec<Suspect>,
    confirmed: VecDeque<Damaged>,
    is_probing: bool,
}

/// This is a run of bad blocks, or all of a file that someone has deleted.
#[derive(Clone)]
pub(super) struct Damaged {
    file: FileStart,
    bytes: Range<u64>,
}

struct Suspect {
    file: FileStart,
    log: Arc<dyn File>,
    /// This is what has not been read yet of the record. The block that it begins with is being
    /// examined.
    bytes: Range<u64>,
    /// This says how far the file is written.
    end: u64,
    is_missing: bool,
    confirmations: u32,
    /// This says how many witnesses have failed.
    failed_witnesses: usize,
    is_witness_next: bool,
    interval: Duration,
    /// This says when the next probe may start, or `None` while it is in flight.
    due: Option<Duration>,
}

impl Damaged {
    pub(super) fn overlaps(&self, file: FileStart, bytes: &Range<u64>) -> bool {
        self.file == file && overlap(&self.bytes, bytes)
    }
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Unreadable {
    pub(super) fn new(witness: Arc<dyn File>) -> Self {
        Self {
            witness,
            suspects: Vec::new(),
            confirmed: VecDeque::new(),
            is_probing: false,
        }
    }

    /// Returns the confirmed damage that explains why a record could not be read, if there is any.
    pub(super) fn handle_failed_read(
        &mut self,
        segment: &Segment,
        record: Range<u64>,
        error: &DiskError,
    ) -> Option<Damaged> {
        if !error.may_be_damage() {
            return None;
        }
        let file = segment.start;
        if let Some(damaged) = self.confirmed.iter().find(|it| it.overlaps(file, &record)) {
            return Some(damaged.clone());
        }
        let is_known = |it: &Suspect| it.file == file && overlap(&it.bytes, &record);
        if self.suspects.len() < MAX_SUSPECTS && !self.suspects.iter().any(is_known) {
            self.suspects.push(Suspect {
                file,
                log: Arc::clone(&segment.log),
                bytes: block_floor(record.start)..record.end,
                end: segment.index.records_end().into(),
                is_missing: error.is_not_found(),
                confirmations: 0,
                failed_witnesses: 0,
                is_witness_next: false,
                interval: PROBE_INTERVAL,
                due: Some(Duration::ZERO),
            });
        }
        None
    }

    /// A disk can recover a block, and a deleted file can be restored.
    pub(super) fn handle_read(&mut self, file: FileStart, bytes: &Range<u64>) {
        self.confirmed.retain(|it| !it.overlaps(file, bytes));
    }

    pub(super) fn forget(&mut self, file: FileStart) {
        self.suspects.retain(|it| it.file != file);
        self.confirmed.retain(|it| it.file != file);
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let dues = self.suspects.iter().filter_map(|it| it.due);
        dues.min().filter(|_| !self.is_probing)
    }

    pub(super) fn poll_probe(&mut self, now: Duration) -> Option<DiskRead> {
        let due = self.deadline().filter(|&due| due <= now)?;
        let suspect = self.suspects.iter_mut().find(|it| it.due == Some(due))?;
        (suspect.due, self.is_probing) = (None, true);
        let in_log = match suspect.is_witness_next {
            true => suspect.witness().flatten(),
            false => Some(suspect.bytes.start),
        };
        // The other file is opened anew each time, which fails if its disk has been unmounted.
        Some(DiskRead {
            source: in_log.map(|_| Source::Log(suspect.file)),
            file: Arc::clone(in_log.map_or(&self.witness, |_| &suspect.log)),
            at: in_log.unwrap_or(0),
            buffer: Blocks::zeroed(1),
            id: PROBE_ID,
        })
    }

    pub(super) fn handle_probed(&mut self, result: Result<usize, &DiskError>, now: Duration) {
        self.is_probing = false;
        let Some(at) = self.suspects.iter().position(|it| it.due.is_none()) else {
            return;
        };
        let mut suspect = self.suspects.remove(at);
        suspect.due = Some(now);
        let was_read = matches!(result, Ok(1..));
        let goes_on = match (suspect.is_witness_next, was_read) {
            (true, true) => {
                suspect.confirmations += 1;
                suspect.is_witness_next = false;
                suspect.due = Some(now + suspect.pause());
                true
            }
            (true, false) => {
                suspect.confirmations = 0;
                suspect.failed_witnesses += 1;
                suspect.witness().is_some()
            }
            (false, true) => suspect.move_on(),
            (false, false) if result.is_err_and(|error| !suspect.fails_alike(error)) => false,
            (false, false) if suspect.confirmations < CONFIRMATIONS => {
                suspect.is_witness_next = true;
                suspect.witness().is_some()
            }
            (false, false) => self.confirm(&mut suspect),
        };
        self.suspects.extend(goes_on.then_some(suspect));
    }

    /// Returns whether the suspect has a next block to examine.
    fn confirm(&mut self, suspect: &mut Suspect) -> bool {
        let (path, at) = (suspect.log.path(), suspect.bytes.start);
        let file = suspect.file;
        let run = (self.confirmed).pop_back_if(|it| it.file == file && it.bytes.end == at);
        let bytes = if suspect.is_missing {
            tracing::error!("{path:?} was deleted; consumers will step over its messages");
            0..u64::MAX
        } else if let Some(run) = run {
            run.bytes.start..at + BLOCK
        } else {
            tracing::error!(
                "the block at byte {at} of {path:?} cannot be read, while others can; consumers \
                 will step over its messages, and those of bad blocks that follow; check the disk \
                 and the kernel's log"
            );
            at..at + BLOCK
        };
        let damaged = Damaged { file, bytes };
        self.suspects
            .retain(|it| !damaged.overlaps(it.file, &it.bytes));
        if self.confirmed.len() == MAX_CONFIRMED {
            self.confirmed.pop_front();
        }
        self.confirmed.push_back(damaged);
        // Bad blocks come in runs, and consumers should not wait as long again for each of them.
        suspect.bytes.end = (at + 2 * BLOCK).min(suspect.end);
        suspect.interval = Duration::ZERO;
        !suspect.is_missing && suspect.move_on()
    }
}

impl Suspect {
    /// Returns the witness to read: a position in the same file, or `None` within for the other file.
    fn witness(&self) -> Option<Option<u64>> {
        let near = neighbours(self.bytes.start, self.end).filter(|_| !self.is_missing);
        near.map(Some).chain([None]).nth(self.failed_witnesses)
    }

    fn pause(&self) -> Duration {
        let is_wide =
            !self.is_missing && self.end > SHORT_FILE_BYTES && self.witness() == Some(None);
        match is_wide && !self.interval.is_zero() {
            true => WIDE_PROBE_INTERVAL,
            false => self.interval,
        }
    }

    fn fails_alike(&self, error: &DiskError) -> bool {
        error.may_be_damage() && error.is_not_found() == self.is_missing
    }

    /// Returns whether there is a next block.
    fn move_on(&mut self) -> bool {
        self.bytes.start += BLOCK;
        (self.confirmations, self.failed_witnesses) = (0, 0);
        !self.bytes.is_empty()
    }
}
