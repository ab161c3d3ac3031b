//! Turns DLedger's files into ordinary log files, with the records where they were.
//!
//! DLedger puts a 48-byte head before each record, and no filler is that short. So each record
//! grows by the head that follows it, and keeps its offset and with that its message id. Only a
//! file's first record has nothing before it to grow, and moves to the front.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::StockStore;
use crate::disk::{self, Disk};
use crate::migration::{
    Advance, Destination, MigrationError, Result, failed, log_copy, names_in, open_source,
};
use crate::record::{
    self, Checksum, Header, MARKER_BYTES, MAX_HEADER_BYTES, MIN_RECORD_BYTES, Record,
};
use crate::recovery::window::Window;
use crate::{FileStart, LogOffset};

pub(super) const HEAD_BYTES: usize = 48;
const MARKER: usize = MARKER_BYTES as usize;
/// An entry begins with the first, and unused space with the second. A record's size is neither.
const MAGICS: [i32; 2] = [1, -1];
/// DLedger's index has an entry's magic, position, size, number and term.
const INDEX_ENTRY_BYTES: u64 = 32;
const WRITE_BYTES: usize = 1 << 20;

pub(super) struct DLedger {
    /// DLedger's files are here, unless `storePathDLedgerCommitLog` was set.
    pub(super) data: PathBuf,
    /// The checkpoint says that a majority has the entries before this.
    committed: LogOffset,
    /// The checkpoint counts entries after those.
    pub(super) has_uncommitted: bool,
}

impl DLedger {
    pub(super) fn find(root: &Path) -> Result<Option<Self>> {
        let mut names = names_in(root).unwrap_or_default();
        names.retain(|name| name.starts_with("dledger-") && root.join(name).is_dir());
        let directory = match &names[..] {
            [] => return Ok(None),
            [name] => root.join(name),
            [one, other, ..] => {
                return Err(MigrationError::TwoDLedgers(
                    root.join(one),
                    root.join(other),
                ));
            }
        };
        let unreadable = || MigrationError::DLedger(directory.clone());
        let checkpoint = fs::read_to_string(directory.join("checkpoint")).unwrap_or_default();
        let number = |key: &str| -> Option<i64> {
            let mut lines = checkpoint.lines();
            lines.find_map(|it| it.strip_prefix(key))?.parse().ok()
        };
        let numbers = number("committedIndex=").zip(number("endIndex="));
        let (committed, last) = numbers.ok_or_else(unreadable)?;
        Ok(Some(Self {
            data: directory.join("data"),
            has_uncommitted: last > committed,
            committed: match u64::try_from(committed) {
                Ok(number) => end_of_entry(&directory, number)?.ok_or_else(unreadable)?,
                Err(_) => LogOffset(0),
            },
        }))
    }
}

/// Returns `None` if DLedger's index lacks that entry.
fn end_of_entry(directory: &Path, number: u64) -> disk::Result<Option<LogOffset>> {
    let (index, at) = (
        directory.join("index"),
        number.saturating_mul(INDEX_ENTRY_BYTES),
    );
    let names = names_in(&index)?;
    let mut files = names.iter().filter_map(|name| FileStart::from_name(name));
    let Some(file) = files.rfind(|file| file.0 <= at) else {
        return Ok(None);
    };
    let mut bytes = [0; INDEX_ENTRY_BYTES as usize];
    open_source(&index.join(file.to_string()))?.read_at(&mut bytes, at - file.0)?;
    let value = |digits: &[u8]| digits.iter().fold(0, |sum, &it| sum << 8 | u64::from(it));
    let (position, size) = (value(&bytes[4..12]), value(&bytes[12..16]));
    let is_there = size > 0 && value(&bytes[16..24]) == number;
    Ok(is_there.then(|| LogOffset(position.saturating_add(size))))
}

impl StockStore {
    /// A store may begin with ordinary files, from before DLedger was turned on.
    pub(super) fn find_entry_files(&mut self) -> disk::Result<()> {
        for (number, &start) in self.files.iter().enumerate() {
            let mut bytes = [0; HEAD_BYTES + MAX_HEADER_BYTES];
            open_source(&self.path(start))?.read_at(&mut bytes, 0)?;
            let first = Header::parse(&bytes[HEAD_BYTES..]);
            if MAGICS.iter().any(|it| bytes.starts_with(&it.to_be_bytes()))
                || first.is_some_and(|it| it.log_offset == start.at(HEAD_BYTES as u32))
            {
                self.entry_files = self.files[number..].to_vec();
                break;
            }
        }
        Ok(())
    }

    /// Writes ordinary files into `directory`, and reads those from then on.
    pub(super) fn convert_entry_files(
        &mut self,
        destination: &Destination,
        directory: &Path,
        advance: Advance<'_>,
    ) -> disk::Result<()> {
        // The checkpoint can be seconds old, and RocketMQ puts only what is committed into a queue.
        let checkpointed = self.dledger.as_ref().map(|it| it.committed);
        let committed = checkpointed.unwrap_or_default().max(self.dispatched);
        destination.disk.create_dir(directory)?;
        for start in std::mem::take(&mut self.entry_files) {
            let path = directory.join(start.to_string());
            let target = destination.disk.create_new(&path)?;
            let mut moved = self.convert(start, committed, &*target)?;
            destination
                .disk
                .copy_modified(&self.path(start), &*target)?;
            self.moved.append(&mut moved);
            self.paths.insert(start, path);
            advance(self.file_bytes.into());
        }
        Ok(())
    }

    /// Returns the old and the new offset of each record that has moved. Damage becomes zeros.
    fn convert(
        &self,
        start: FileStart,
        committed: LogOffset,
        target: &dyn disk::File,
    ) -> disk::Result<BTreeMap<LogOffset, LogOffset>> {
        let (file, file_bytes) = (self.open_file(start)?, self.file_bytes as usize);
        let mut window = Window::new(&*file, self.file_bytes)?;
        let (mut moved, mut unwritten) = (BTreeMap::new(), Vec::new());
        let (mut at, mut end) = (HEAD_BYTES, 0);
        while at + MARKER <= file_bytes && start.at(at as u32) < committed {
            let offset = start.at(at as u32);
            let header = Header::parse(window.get(at, MAX_HEADER_BYTES)?)
                .filter(|it| it.log_offset == offset && at + it.size + MARKER <= file_bytes);
            let bytes = window.get(at, header.map_or(0, |it| it.size))?;
            let Some(record) = Record::verified(bytes, offset, Checksum::Body) else {
                match window.search(at + 1, MARKER, record::find_start)? {
                    Some(candidate) => at = candidate,
                    None => break,
                }
                continue;
            };
            let has_room_for_filler = at - end >= MIN_RECORD_BYTES as usize;
            if has_room_for_filler || unwritten.len() >= WRITE_BYTES {
                target.write_at(&unwritten, (end - unwritten.len()) as u64)?;
                unwritten.clear();
            }
            let place = if has_room_for_filler { at } else { end };
            if place != at {
                moved.insert(offset, start.at(place as u32));
            }
            at += record.bytes().len() + HEAD_BYTES;
            let size = at.min(file_bytes - MARKER) - place;
            let padded = record.padded(start.at(place as u32), size);
            end = place + padded.len();
            unwritten.extend(padded);
        }
        target.write_at(&unwritten, (end - unwritten.len()) as u64)?;
        log_copy::close(target, end as u32, self.file_bytes)?;
        Ok(moved)
    }
}

/// The files that are needed have been linked into the log by then.
pub(super) fn remove_converted(directory: &Path) -> disk::Result<()> {
    fs::remove_dir_all(directory).map_err(failed("remove", directory))
}
