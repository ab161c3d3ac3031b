//! Keeps a small file in `config/` that is replaced atomically and has a backup.
//!
//! Three names take turns: `NAME`, `NAME.bak` and `NAME.tmp`. A save overwrites the last in place and
//! swaps it to the front, so it needs no free space and frees none, and the other two are always whole.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Need, Volume, checksum_member};
use crate::disk::{self, Access, DiskError};
use crate::inspection::{Damage, Part};
use crate::replication::Message;

/// A longer file is taken for a stray one, and is not read into memory.
const MAX_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct SavedFile {
    volume: Volume,
    path: PathBuf,
}

/// This says why a file's content cannot be used.
pub enum Unreadable {
    Damaged(String),
    /// A later release wrote it, in this format version.
    Newer(u32),
}

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error(
        "{path:?} is unreadable ({main}), and so is its backup ({backup}); restore one of them, \
         or move both away to start without what they held"
    )]
    Damaged {
        path: PathBuf,
        main: String,
        backup: String,
    },
    #[error("{path:?} has format version {version}, from a later release of Ullage; upgrade")]
    Newer { path: PathBuf, version: u32 },
    #[error(
        "{0:?} and its backup are missing or damaged, and the imported log files cannot be read \
         without them; restore one of them"
    )]
    NoImport(PathBuf),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// This is the frame around Ullage's own JSON files. RocketMQ's have none, so that they stay
/// RocketMQ's.
#[derive(Deserialize, Serialize)]
struct Envelope<'a> {
    version: u32,
    crc32: u32,
    #[serde(borrow)]
    data: &'a RawValue,
}

impl SavedFile {
    pub fn new(volume: &Volume, name: &str) -> Self {
        Self {
            volume: volume.clone(),
            path: volume.root().join("config").join(name),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Most stores never have some files, and their absence must not be taken for damage.
    pub fn was_ever_saved(&self) -> disk::Result<bool> {
        let disk = self.volume.disk();
        Ok(disk.exists(&self.path)? || disk.exists(&self.sibling("bak"))?)
    }

    /// Returns `None` if neither the file nor its backup exists.
    pub fn load<T>(
        &self,
        parse: impl Fn(&[u8]) -> Result<T, Unreadable>,
    ) -> Result<Option<T>, SavedError> {
        if let Some(findings) = self.volume.findings() {
            return self.inspect(parse, &mut findings.lock());
        }
        let main = match self.read(&self.path, &parse)? {
            Some(Ok(value)) => return Ok(Some(value)),
            Some(Err(why)) => Some(why),
            None => None,
        };
        let missing = || "it is missing".to_owned();
        match (self.read(&self.sibling("bak"), &parse)?, main) {
            (None, None) => Ok(None),
            (Some(Ok(value)), main) => {
                if main.is_some() {
                    // It is moved out of the way, or the next save would make it the backup.
                    self.volume
                        .disk()
                        .rename(&self.path, &self.sibling("damaged"))?;
                }
                let why = main.unwrap_or_else(missing);
                tracing::warn!("{:?} is unreadable ({why}); using its backup", self.path);
                Ok(Some(value))
            }
            (backup, main) => Err(SavedError::Damaged {
                path: self.path.clone(),
                main: main.unwrap_or_else(missing),
                backup: backup.and_then(Result::err).unwrap_or_else(missing),
            }),
        }
    }

    /// Saves a file in RocketMQ's format: a JSON object, which gains a checksum.
    pub fn save(&self, json: &[u8]) -> disk::Result<()> {
        self.save_bytes(&checksum_member::add(json), false)
    }

    pub(crate) fn save_bytes(&self, bytes: &[u8], with_backup: bool) -> disk::Result<()> {
        let (feed, name) = (
            self.volume.feed(),
            self.path.file_name().unwrap_or_default(),
        );
        let _saving = feed.begin_save();
        self.replace(bytes)?;
        feed.publish_save(&name.to_string_lossy(), bytes, |name| Message::Save {
            name,
            with_backup,
        });
        if with_backup {
            self.replace(bytes)?;
        }
        Ok(())
    }

    /// Returns the file as it is stored, or its backup if its checksum is wrong.
    pub(crate) fn intact_bytes(&self) -> disk::Result<Vec<u8>> {
        for path in [self.path.clone(), self.sibling("bak")] {
            let bytes = self.read_bytes(&path)?.unwrap_or_default();
            let is_intact = match serde_json::from_slice::<Envelope<'_>>(&bytes) {
                Ok(envelope) => envelope.crc32 == checksum(envelope.version, envelope.data),
                Err(_) => !bytes.is_empty() && checksum_member::check(&bytes).is_ok(),
            };
            if is_intact {
                return Ok(bytes);
            }
        }
        let why = "it and its backup are damaged; restart this broker, which says what to do";
        Err(DiskError::new("copy", &self.path, io::Error::other(why)))
    }

    /// Returns `None` if there is no such file. One that is too long to be real counts as empty.
    fn read_bytes(&self, path: &Path) -> disk::Result<Option<Vec<u8>>> {
        let file = match self.volume.disk().open(path, Access::Buffered) {
            Err(error) if error.is_not_found() => return Ok(None),
            opened => opened?,
        };
        let len = Some(file.stat()?.len).filter(|&len| len <= MAX_BYTES);
        let (mut bytes, witness) = (vec![0; len.unwrap_or(0) as usize], self.volume.witness());
        disk::read_around_bad_blocks(&*file, &mut bytes, 0, Some(&*witness))?;
        Ok(Some(bytes))
    }

    fn replace(&self, bytes: &[u8]) -> disk::Result<()> {
        if bytes.len() as u64 > MAX_BYTES {
            let why = format!("a start would not load its {} bytes", bytes.len());
            return Err(DiskError::new("save", &self.path, io::Error::other(why)));
        }
        let disk = self.volume.disk();
        let (backup, spare) = (self.sibling("bak"), self.sibling("tmp"));
        self.volume.with_reserve(Need::Vital, || {
            loop {
                self.volume.overwrite_spare(&spare, bytes)?;
                if disk.exists(&self.path)? {
                    match disk.exists(&backup)? {
                        true => self.exchange(&spare, &backup)?,
                        false => disk.rename(&spare, &backup)?,
                    }
                    self.exchange(&backup, &self.path)?;
                } else {
                    // The backup may be the only copy, so it must keep its name.
                    disk.rename(&spare, &self.path)?;
                }
                disk.sync_dir(&self.volume.root().join("config"))?;
                // A save goes round until all three exist, while there is room for them.
                if disk.exists(&spare)? && disk.exists(&backup)? {
                    return Ok(());
                }
            }
        })
    }

    /// Where names cannot be swapped in one step, `other` is missing for a moment. That is safe,
    /// because either the file is untouched then, or its backup is already the new version.
    fn exchange(&self, one: &Path, other: &Path) -> disk::Result<()> {
        let disk = self.volume.disk();
        match disk.exchange(one, other) {
            Err(error) if error.is_unsupported() => {
                // The copy that stands in for `other` must not lose its name in a power cut.
                disk.sync_dir(&self.volume.root().join("config"))?;
                let aside = self.sibling("old");
                disk.rename(other, &aside)?;
                disk.rename(one, other)?;
                disk.rename(&aside, one)
            }
            outcome => outcome,
        }
    }

    /// Loads a file of Ullage's own, written by [`save_json`](Self::save_json).
    pub fn load_json<T: DeserializeOwned>(&self, version: u32) -> Result<Option<T>, SavedError> {
        self.load(|bytes| {
            let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
            let envelope: Envelope<'_> = serde_json::from_slice(bytes).map_err(damaged)?;
            if envelope.crc32 != checksum(envelope.version, envelope.data) {
                return Err(Unreadable::Damaged("its checksum is wrong".to_owned()));
            }
            if envelope.version > version {
                return Err(Unreadable::Newer(envelope.version));
            }
            serde_json::from_str(envelope.data.get()).map_err(damaged)
        })
    }

    /// The backup gets the new content too. Files are deleted on the strength of what these say, so
    /// the state before the save would not do in its place.
    pub fn save_json(&self, version: u32, value: &impl Serialize) -> disk::Result<()> {
        let bytes = serde_json::value::to_raw_value(value).and_then(|data| {
            serde_json::to_vec(&Envelope {
                version,
                crc32: checksum(version, &data),
                data: &data,
            })
        });
        let bytes = bytes.map_err(|error| DiskError::new("encode", &self.path, error))?;
        self.save_bytes(&bytes, true)
    }

    /// Reads both copies, moves neither, and goes on without them if both are damaged.
    fn inspect<T>(
        &self,
        parse: impl Fn(&[u8]) -> Result<T, Unreadable>,
        findings: &mut Vec<Damage>,
    ) -> Result<Option<T>, SavedError> {
        let backup_path = self.sibling("bak");
        let (main, backup) = (
            self.read(&self.path, &parse)?,
            self.read(&backup_path, &parse)?,
        );
        let outlook = match backup {
            Some(Ok(_)) => "the broker will use its backup",
            _ => Damage::NO_BACKUP,
        };
        let mut report =
            |path, problem| findings.push(Damage::in_file(Part::Config, path, problem));
        match &main {
            Some(Err(why)) => report(&self.path, format!("it is unreadable ({why}); {outlook}")),
            None if backup.is_some() => report(&self.path, format!("it is missing; {outlook}")),
            None => report(&self.path, Damage::NO_COPY.to_owned()),
            Some(Ok(_)) => {}
        }
        if let Some(Err(why)) = &backup {
            report(&backup_path, format!("it is unreadable ({why})"));
        }
        Ok([main, backup].into_iter().flatten().find_map(Result::ok))
    }

    fn sibling(&self, extension: &str) -> PathBuf {
        self.path.with_added_extension(extension)
    }

    fn read<T>(
        &self,
        path: &Path,
        parse: impl Fn(&[u8]) -> Result<T, Unreadable>,
    ) -> Result<Option<Result<T, String>>, SavedError> {
        let Some(bytes) = self.read_bytes(path)? else {
            return Ok(None);
        };
        let checked = checksum_member::check(&bytes).map_err(Unreadable::Damaged);
        match checked.and_then(|json| parse(&json)) {
            Ok(value) => Ok(Some(Ok(value))),
            Err(Unreadable::Damaged(why)) => Ok(Some(Err(why))),
            Err(Unreadable::Newer(version)) => Err(SavedError::Newer {
                path: path.to_owned(),
                version,
            }),
        }
    }
}

fn checksum(version: u32, data: &RawValue) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(version);
    hasher.update(data.get().as_bytes());
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::disk::sim::SimDisk;

    fn file_on(disk: &SimDisk) -> SavedFile {
        let volume = Volume::open(Arc::new(disk.clone()), Path::new("/")).unwrap();
        SavedFile::new(&volume, "a.json")
    }

    /// Saves `value` until the crash, and says whether the save ended first.
    fn save_and_crash(disk: &SimDisk, value: u32, operations: u64, loses_power: bool) -> bool {
        let file = file_on(disk);
        let before = file.load_json(1).unwrap().unwrap();
        disk.cut_power_after(operations);
        let is_saved = file.save_json(1, &value).is_ok();
        match loses_power {
            true => disk.power_cycle(),
            false => disk.survive_kill(),
        }
        let after = file.load_json(1).unwrap();
        assert!(
            after == Some(value) || !is_saved && after == Some(before),
            "a crash after {operations} operations left {after:?}"
        );
        is_saved
    }

    #[test]
    fn without_exchange_no_two_crashes_lose_the_file() {
        for loses_power in [false, true] {
            let crash_twice = |first, second| {
                let disk = SimDisk::new(first * 1000 + second);
                disk.refuse_exchanges();
                file_on(&disk).save_json(1, &1).unwrap();
                [(2, first), (3, second)].map(|(value, operations)| {
                    save_and_crash(&disk, value, operations, loses_power)
                })
            };
            for first in (0..).take_while(|&first| !crash_twice(first, 0)[0]) {
                (1..).find(|&second| crash_twice(first, second)[1]);
            }
        }
    }

    #[test]
    fn a_save_refuses_what_a_load_would() {
        let file = file_on(&SimDisk::new(1));
        let error = file.replace(&vec![0; MAX_BYTES as usize + 1]).unwrap_err();
        assert!(error.to_string().contains("would not load"), "{error}");
    }
}
