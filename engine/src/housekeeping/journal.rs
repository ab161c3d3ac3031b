//! Keeps a file in `config/` to which JSON records are appended, until a checkpoint replaces it with an
//! empty one.
//!
//! An append syncs its records, and then writes their end into the header and syncs that. So
//! whatever lies beyond that end was never acknowledged, and a fault before it is damage, even in
//! the last record.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Need, SavedError, Volume};
use crate::disk::{self, Access, BLOCK_BYTES, DiskError, File, SECTOR_BYTES};
use crate::inspection::{Damage, Part};
use crate::replication::Message;

const MAGIC: &[u8; 4] = b"ULLJ";
const VERSION: u32 = 1;
/// The header has a sector to itself, so a power cut leaves either the old one or the new one.
const HEADER_BYTES: u64 = SECTOR_BYTES as u64;
const CURE: &str = "restore it, or move it away to start without the changes that it held";

/// This is a journal that may be appended to. There is none after a failure, when the file's end is
/// unknown.
pub struct Journal {
    volume: Volume,
    path: PathBuf,
    end: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("{path:?} is damaged at byte {byte} ({why}); {CURE}")]
    Damaged {
        path: PathBuf,
        byte: u64,
        why: &'static str,
    },
    #[error(transparent)]
    Saved(#[from] SavedError),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl Journal {
    /// Returns the acknowledged records, or `None` if there is no file. A missing file is reported if
    /// it `is_expected`. On a volume that is being inspected, damage is a finding and not an error.
    pub fn read<T: DeserializeOwned>(
        volume: &Volume,
        name: &str,
        is_expected: bool,
    ) -> Result<Option<Vec<T>>, JournalError> {
        const MISSING: &str = "it is missing; if the broker did not stop cleanly, its last changes \
                               are lost unless you restore it";
        let path = path_of(volume, name);
        let outcome = Self::read_plainly(volume, name);
        let damage = |problem: &str| Damage::in_file(Part::Config, &path, problem);
        match (&outcome, volume.findings()) {
            (Ok(None), None) if is_expected => tracing::warn!("{}", damage(MISSING)),
            (Ok(None), Some(findings)) if is_expected => findings.lock().push(damage(MISSING)),
            (Err(JournalError::Damaged { byte, why, .. }), Some(findings)) => {
                findings.lock().push(Damage {
                    byte: Some(*byte),
                    ..damage(&format!("{why}, so the broker will not start; {CURE}"))
                });
                return Ok(None);
            }
            _ => {}
        }
        outcome
    }

    /// Likewise, but it reports nothing, and damage is always an error.
    pub(crate) fn read_plainly<T: DeserializeOwned>(
        volume: &Volume,
        name: &str,
    ) -> Result<Option<Vec<T>>, JournalError> {
        match volume.disk().open(&path_of(volume, name), Access::Buffered) {
            Err(error) if error.is_not_found() => Ok(None),
            opened => read_records(volume, &*opened?).map(Some),
        }
    }

    /// Replaces the journal with an empty one in one step. `NAME` and `NAME.tmp` take turns, so once
    /// both exist this needs no free space.
    pub fn create(volume: &Volume, name: &str) -> disk::Result<Self> {
        let (disk, directory) = (volume.disk(), volume.root().join("config"));
        let path = path_of(volume, name);
        let spare = path.with_added_extension("tmp");
        let mut block = header(HEADER_BYTES);
        block.resize(BLOCK_BYTES, 0);
        let _saving = volume.feed().begin_save();
        volume.with_reserve(Need::Vital, || {
            // After an exchange that was not synced, a power cut could make the spare the journal.
            disk.sync_dir(&directory)?;
            volume.overwrite_spare(&spare, &block)?;
            match disk.exists(&path)? {
                true => match disk.exchange(&spare, &path) {
                    Err(error) if error.is_unsupported() => disk.rename(&spare, &path)?,
                    outcome => outcome?,
                },
                false => disk.rename(&spare, &path)?,
            }
            disk.sync_dir(&directory)
        })?;
        volume.feed().publish_save(name, &[], Message::ResetJournal);
        Ok(Self {
            volume: volume.clone(),
            path,
            end: HEADER_BYTES,
        })
    }

    /// Makes all of the records durable, or none. Returns `None`, with nothing written, if the file
    /// would pass `max_bytes`. It leaves the reserve to the checkpoint that must follow a failure.
    pub fn append<T: Serialize>(self, records: &[T], max_bytes: u64) -> disk::Result<Option<Self>> {
        let mut bytes = Vec::new();
        for record in records {
            let json = serde_json::to_vec(record)
                .map_err(|error| DiskError::new("encode", &self.path, error))?;
            let at = self.end + bytes.len() as u64;
            bytes.extend((json.len() as u32).to_le_bytes());
            bytes.extend(checksum(at, &json).to_le_bytes());
            bytes.extend(json);
        }
        if self.end + bytes.len() as u64 > max_bytes {
            return Ok(None);
        }
        self.append_bytes(&bytes).map(Some)
    }

    /// Returns the acknowledged records as they are stored, for a follower to append.
    pub(crate) fn record_bytes(volume: &Volume, name: &str) -> disk::Result<Vec<u8>> {
        let (path, witness) = (path_of(volume, name), volume.witness());
        let file = volume.disk().open(&path, Access::Buffered)?;
        let damaged = |error| DiskError::new("copy", &path, io::Error::other(error));
        read_records::<serde::de::IgnoredAny>(volume, &*file).map_err(damaged)?;
        let mut bytes = vec![0; file.stat()?.len as usize];
        disk::read_around_bad_blocks(&*file, &mut bytes, 0, Some(&*witness))?;
        let end = parse_header(&path, &bytes[..HEADER_BYTES as usize]).map_err(damaged)?;
        Ok(bytes[HEADER_BYTES as usize..end as usize].to_vec())
    }

    pub(crate) fn append_bytes(mut self, bytes: &[u8]) -> disk::Result<Self> {
        let feed = self.volume.feed().clone();
        let _saving = feed.begin_save();
        let file = self.volume.disk().open(&self.path, Access::Buffered)?;
        if file.stat()?.links > 1 {
            let cause = io::Error::other("it has another hard link, which may be a backup");
            return Err(DiskError::new("append to", &self.path, cause));
        }
        file.write_at(bytes, self.end)?;
        file.sync()?;
        self.end += bytes.len() as u64;
        file.write_at(&header(self.end), 0)?;
        file.sync()?;
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        feed.publish_save(&name, bytes, Message::AppendJournal);
        Ok(self)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.end
    }

    pub fn is_empty(&self) -> bool {
        self.end == HEADER_BYTES
    }
}

fn path_of(volume: &Volume, name: &str) -> PathBuf {
    volume.root().join("config").join(name)
}

fn header(end: u64) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &end.to_le_bytes()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// It depends on the position, so that a record does not pass anywhere else.
fn checksum(at: u64, json: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(at as u32);
    hasher.update(json);
    hasher.finalize()
}

fn read_records<T: DeserializeOwned>(
    volume: &Volume,
    file: &dyn File,
) -> Result<Vec<T>, JournalError> {
    let (path, witness) = (file.path(), volume.witness());
    let read = |len: u64| {
        let mut bytes = vec![0; len as usize];
        disk::read_around_bad_blocks(file, &mut bytes, 0, Some(&*witness)).map(|()| bytes)
    };
    let end = parse_header(path, &read(HEADER_BYTES)?)?;
    let len = file.stat()?.len;
    if len < end {
        return Err(damaged(path, len, "it was cut short"));
    }
    let (bytes, mut at, mut records) = (read(end)?, HEADER_BYTES, Vec::new());
    while at < end {
        let json = parse_record(&bytes[at as usize..], at)
            .ok_or_else(|| damaged(path, at, "a record's checksum is wrong"))?;
        let record = serde_json::from_slice(json)
            .map_err(|_| damaged(path, at, "a record is of no known kind"))?;
        records.push(record);
        at += 8 + json.len() as u64;
    }
    Ok(records)
}

/// Returns the end of the acknowledged records.
fn parse_header(path: &Path, bytes: &[u8]) -> Result<u64, JournalError> {
    let word = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().expect("4 bytes"));
    if !bytes.starts_with(MAGIC) || word(16) != crc32fast::hash(&bytes[..16]) {
        return Err(damaged(path, 0, "its header's checksum is wrong"));
    }
    let (path, version) = (path.to_owned(), word(4));
    if version > VERSION {
        return Err(SavedError::Newer { path, version }.into());
    }
    Ok(u64::from(word(8)) | u64::from(word(12)) << 32)
}

fn parse_record(bytes: &[u8], at: u64) -> Option<&[u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (crc, rest) = rest.split_first_chunk()?;
    let json = rest.get(..u32::from_le_bytes(*len) as usize)?;
    (checksum(at, json) == u32::from_le_bytes(*crc)).then_some(json)
}

fn damaged(path: &Path, byte: u64, why: &'static str) -> JournalError {
    let path = path.to_owned();
    JournalError::Damaged { path, byte, why }
}
