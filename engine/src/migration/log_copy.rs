//! Puts one log file into the other store: by a hard link if it can stay as it is, else as a copy.

use std::ops::Range;
use std::path::Path;

use super::{Destination, Tally, open_source};
use crate::disk::File;
use crate::record::{self, MIN_RECORD_BYTES};
use crate::{FileStart, Timestamp, disk};

/// No filler is much longer, so that every reader takes it.
const FILLER_BYTES: u32 = 1 << 20;

/// How the file in the other store is to differ.
#[derive(Default)]
pub(super) struct Edits {
    /// One past the last record that stays.
    end: u32,
    /// Ranges to cover with fillers, each with the store time of the record after it.
    gaps: Vec<(Range<u32>, Timestamp)>,
    patches: Vec<(u32, Box<[u8]>)>,
    /// The source has its blank marker at `end`, and no one will write to it again.
    pub(super) is_closed: bool,
}

impl Edits {
    pub(super) fn end(&self) -> u32 {
        self.end
    }

    /// Whether a record here leaves room for a filler before it, if it needs one.
    pub(super) fn may_keep(&self, at: u32) -> bool {
        at == self.end || at >= self.end + MIN_RECORD_BYTES
    }

    /// Records must be kept in order of position, and whatever lies between them is dropped.
    pub(super) fn keep(&mut self, at: u32, record: &record::Record<'_>) {
        if at > self.end {
            self.gaps.push((self.end..at, record.stored_at()));
        }
        self.end = at + record.bytes().len() as u32;
    }

    pub(super) fn patch(&mut self, at: u32, bytes: &[u8]) {
        self.patches.push((at, bytes.into()));
    }

    pub(super) fn place(
        &self,
        source: &Path,
        destination: &Destination,
        start: FileStart,
        file_bytes: u32,
        tally: &mut Tally,
    ) -> disk::Result<()> {
        let is_unchanged = self.is_closed && self.gaps.is_empty() && self.patches.is_empty();
        if is_unchanged && destination.link(source, start)? {
            tally.linked_files += 1;
            return Ok(());
        }
        tally.copied_files += 1;
        self.copy(&*open_source(source)?, destination, start, file_bytes)
    }

    fn copy(
        &self,
        source: &dyn File,
        destination: &Destination,
        start: FileStart,
        file_bytes: u32,
    ) -> disk::Result<()> {
        let disk = &destination.disk;
        let target = &*disk.create_new(&destination.log_file(start))?;
        let copy_range = |from: u32, to: u32| disk.copy(source, target, from.into()..to.into());
        let mut at = 0;
        for (gap, time) in &self.gaps {
            copy_range(at, gap.start)?;
            at = gap.start;
            while at < gap.end {
                let size = match gap.end - at {
                    left if left < 2 * FILLER_BYTES => left,
                    _ => FILLER_BYTES,
                };
                target.write_at(&record::filler(start.at(at), size, *time), at.into())?;
                at += size;
            }
        }
        copy_range(at, self.end)?;
        for (at, bytes) in &self.patches {
            target.write_at(bytes, (*at).into())?;
        }
        close(target, self.end, file_bytes)?;
        // RocketMQ takes that for the file's age.
        disk.copy_modified(source.path(), target)?;
        target.sync()
    }
}

/// Gives a file its blank marker and its full length.
pub(super) fn close(file: &dyn File, end: u32, file_bytes: u32) -> disk::Result<()> {
    file.write_at(&record::blank_marker(file_bytes - end), end.into())?;
    file.set_len(file_bytes.into())
}
