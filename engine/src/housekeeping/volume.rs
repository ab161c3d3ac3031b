//! Knows where things are in the store's directory, and keeps the reserve that lets it work on a full
//! disk.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::imported::{self, Imported};
use crate::disk::{self, Access, Disk, File, OnDemandFile, Space};
use crate::inspection::Damage;
use crate::record::Checksum;
use crate::replication::Feed;
use crate::{FileStart, OpenError, SavedError, SavedFile};

/// RocketMQ refuses to start on a `commitlog/` that holds a file of the wrong size.
pub(crate) const NOTE_NAME: &str = "ULLAGE";
const NOTE: &str =
    "This is an Ullage store, format version 1. RocketMQ must not be started on it.\n";
/// This is the note's second line, in a store that began as an import.
const IMPORT_NOTE: &str = "Its first log files were imported, and need config/import.json.\n";
/// This is in `commitlog/` while an import or an export is making the store. It too keeps RocketMQ out.
pub(crate) const UNFINISHED_NAME: &str = "UNFINISHED";
/// This directory is in `commitlog/` while the broker follows a RocketMQ master.
pub(crate) const MIRROR_NAME: &str = "mirror";

const RESERVE_BYTES: std::ops::RangeInclusive<u64> = 2 << 20..=128 << 20;
/// Each piece is a file in `reserve/`. A large one is a sixteenth of it, and at most holds a full ledger.
const LARGE_PIECES: usize = 12;
/// A saved file that grows on a full disk uses up a piece for each of its three names, however
/// little it grows. So the last quarter of the reserve is in many pieces.
const SMALL_PIECES: usize = 64;
const USEFUL_PIECES: usize = 6;

#[derive(Clone)]
pub struct Volume {
    disk: Arc<dyn Disk>,
    root: Arc<Path>,
    /// A follower learns of an import only when it has clones already.
    imported: Arc<OnceLock<Imported>>,
    /// The log is in a directory elsewhere, and has a trash of its own.
    has_log_trash: bool,
    /// While the reserve is whole, this is the size of its large pieces. It is held while they change.
    reserve: Arc<Mutex<Option<u64>>>,
    /// On a store that is only being inspected, this gathers what is wrong with the saved files.
    findings: Option<Arc<Mutex<Vec<Damage>>>>,
    feed: Feed,
}

/// These are the three files that share a name.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Kind {
    Log,
    QueueIndex,
    KeyIndex,
}

/// This says how much of the reserve a write may use.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// It may use all: without this write, no space could be freed or no offset kept.
    Vital,
    /// It may use half of the large pieces.
    Useful,
}

impl Kind {
    pub(crate) const ALL: [Self; 3] = [Self::Log, Self::QueueIndex, Self::KeyIndex];

    pub(crate) fn directory(self) -> &'static str {
        match self {
            Self::Log => "commitlog",
            Self::QueueIndex => "consumequeue",
            Self::KeyIndex => "index",
        }
    }
}

impl Volume {
    /// Makes what is missing of the layout. A RocketMQ store is refused, and left as it is.
    pub fn open(disk: Arc<dyn Disk>, root: &Path) -> Result<Self, OpenError> {
        Self::refuse_foreign(&*disk, root)?;
        let mut volume = Self::at(disk, root);
        volume.make_directories()?;
        volume.has_log_trash = volume.disk.exists(&volume.log_trash())?;
        let note_bytes = volume.note_bytes()?;
        volume.load_import(note_bytes)?;
        if note_bytes == 0 {
            volume.write_note()?;
        }
        volume.disk.sync_dir(&volume.directory(Kind::Log))?;
        Ok(volume)
    }

    /// Lays out the store that an import is to fill.
    pub(crate) fn for_import(
        disk: Arc<dyn Disk>,
        root: &Path,
        imported: Imported,
    ) -> disk::Result<Self> {
        let volume = Self::at(disk, root);
        volume.make_directories()?;
        imported.save(&volume)?;
        volume.imported.get_or_init(|| imported);
        volume.write_note()?;
        Ok(volume)
    }

    /// Makes nothing. Returns `None` if there is no Ullage store.
    pub(crate) fn for_inspection(
        disk: Arc<dyn Disk>,
        root: &Path,
    ) -> Result<Option<Self>, SavedError> {
        let mut volume = Self::at(disk, root);
        if !Self::is_own(volume.disk(), root)? {
            return Ok(None);
        }
        volume.findings = Some(Arc::default());
        volume.load_import(volume.note_bytes()?)?;
        Ok(Some(volume))
    }

    fn at(disk: Arc<dyn Disk>, root: &Path) -> Self {
        Self {
            disk,
            root: root.into(),
            imported: Arc::default(),
            has_log_trash: false,
            reserve: Arc::default(),
            findings: None,
            feed: Feed::default(),
        }
    }

    fn make_directories(&self) -> disk::Result<()> {
        for name in Kind::ALL
            .map(Kind::directory)
            .into_iter()
            .chain(["config", "trash"])
        {
            self.with_reserve(Need::Vital, || self.disk.create_dir(&self.root.join(name)))?;
        }
        self.disk.sync_dir(&self.root)
    }

    /// Returns a small file that is always in the log's directory.
    pub fn note(&self) -> PathBuf {
        self.directory(Kind::Log).join(NOTE_NAME)
    }

    fn note_bytes(&self) -> disk::Result<u64> {
        match self.disk.open(&self.note(), Access::Buffered) {
            Err(error) if error.is_not_found() => Ok(0),
            opened => Ok(opened?.stat()?.len),
        }
    }

    fn write_note(&self) -> disk::Result<()> {
        let text = [NOTE, if self.has_import() { IMPORT_NOTE } else { "" }].concat();
        self.with_reserve(Need::Vital, || {
            self.overwrite(&self.note(), text.as_bytes())
        })
    }

    /// The note stays with the log, so a lost `config/` cannot make its records look damaged.
    fn load_import(&self, note_bytes: u64) -> Result<(), SavedError> {
        if note_bytes == (NOTE.len() + IMPORT_NOTE.len()) as u64
            || self
                .disk
                .exists(&self.root.join("config").join(imported::NAME))?
        {
            _ = self.imported.set(Imported::load(self)?);
        }
        Ok(())
    }

    /// Has every change of the store published to `feed`.
    pub fn with_feed(self, feed: Feed) -> Self {
        Self { feed, ..self }
    }

    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    /// Makes a follower's store one that began as an import, like its leader's.
    pub(crate) fn adopt_import(&self, saved: &[u8]) -> Result<(), SavedError> {
        SavedFile::new(self, imported::NAME).save_bytes(saved, true)?;
        _ = self.imported.set(Imported::load(self)?);
        Ok(self.write_note()?)
    }

    pub(crate) fn has_import(&self) -> bool {
        self.imported.get().is_some()
    }

    /// Returns `None` if Ullage wrote this log file.
    pub(crate) fn imported(&self, start: FileStart) -> Option<&Imported> {
        self.imported.get().filter(|it| start < it.below)
    }

    pub(crate) fn checksum(&self, start: FileStart) -> Checksum {
        self.imported(start)
            .map_or(Checksum::Whole, |_| Checksum::Body)
    }

    pub(crate) fn findings(&self) -> Option<&Mutex<Vec<Damage>>> {
        self.findings.as_deref()
    }

    pub(crate) fn take_findings(&self) -> Vec<Damage> {
        let findings = self.findings().map(|it| std::mem::take(&mut *it.lock()));
        findings.unwrap_or_default()
    }

    pub(crate) fn is_own(disk: &dyn Disk, root: &Path) -> disk::Result<bool> {
        Ok(
            disk.exists(&root.join(Kind::Log.directory()).join(NOTE_NAME))?
                || disk.exists(&root.join("config/queues.json"))?,
        )
    }

    pub(super) fn refuse_foreign(disk: &dyn Disk, root: &Path) -> Result<(), OpenError> {
        let log = root.join(Kind::Log.directory());
        if disk.exists(&log.join(UNFINISHED_NAME))? {
            return Err(OpenError::Unfinished(root.to_owned()));
        }
        if !Self::is_own(disk, root)?
            && (Self::holds_foreign_log(disk, &log)?
                || disk.exists(&root.join("checkpoint"))?
                || disk.exists(&root.join("abort"))?)
        {
            return Err(OpenError::Foreign(root.to_owned()));
        }
        Ok(())
    }

    pub(super) fn holds_foreign_log(disk: &dyn Disk, log: &Path) -> disk::Result<bool> {
        if !disk.exists(log)? {
            return Ok(false);
        }
        let mut names = disk.list(log)?;
        names.retain(|name| !["trash", "lost+found"].contains(&name.as_str()));
        Ok(!names.is_empty() && !names.iter().any(|name| name == NOTE_NAME))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Measures the file system that holds the log.
    pub fn space(&self) -> disk::Result<Space> {
        match self.has_log_trash {
            true => self.disk.space(&self.directory(Kind::Log)),
            false => self.disk.space(&self.root),
        }
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    pub(crate) fn directory(&self, kind: Kind) -> PathBuf {
        self.root.join(kind.directory())
    }

    pub(crate) fn path(&self, kind: Kind, start: FileStart) -> PathBuf {
        self.directory(kind).join(start.to_string())
    }

    /// Returns the file, with no descriptor until it is read.
    pub(crate) fn on_demand(&self, path: PathBuf) -> Arc<dyn File> {
        Arc::new(OnDemandFile::new(Arc::clone(&self.disk), path))
    }

    /// Returns a file that is always on the log's disk. If it reads, that disk is not away.
    pub(crate) fn witness(&self) -> Arc<dyn File> {
        self.on_demand(self.note())
    }

    /// Opens a log file for sealing. An imported one is never changed.
    pub(crate) fn open_log(&self, start: FileStart) -> disk::Result<Arc<dyn File>> {
        let access = match self.imported(start) {
            Some(_) => Access::DirectReadOnly,
            None => Access::Direct,
        };
        self.disk.open(&self.path(Kind::Log, start), access)
    }

    fn log_trash(&self) -> PathBuf {
        self.directory(Kind::Log).join("trash")
    }

    pub(crate) fn trashes(&self) -> impl Iterator<Item = PathBuf> + use<> {
        [self.root.join("trash")]
            .into_iter()
            .chain(self.has_log_trash.then(|| self.log_trash()))
    }

    /// Returns the trash on the file's own file system.
    pub(crate) fn trash_for(&self, path: &Path) -> PathBuf {
        match self.has_log_trash && path.starts_with(self.directory(Kind::Log)) {
            true => self.log_trash(),
            false => self.root.join("trash"),
        }
    }

    /// Writes over a small file in place and syncs it. That takes no new blocks unless it grows.
    /// What it held may be lost if this fails.
    pub(crate) fn overwrite(&self, path: &Path, bytes: &[u8]) -> disk::Result<()> {
        let write = || {
            let mut file = self.disk.create(path, Access::Buffered)?;
            if file.stat()?.links > 1 {
                // The other link is someone's backup.
                self.disk.remove(path)?;
                file = self.disk.create(path, Access::Buffered)?;
            }
            file.write_at(bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
            file.sync()
        };
        // Blocks that are freed go first to what the file system holds back for root, and to any
        // program that is still writing. So the file takes over a piece of the reserve as it is.
        let take_over = |piece: &Path| {
            let stat = self
                .disk
                .open(piece, Access::Buffered)
                .and_then(|it| it.stat());
            stat.is_ok_and(|it| it.allocated_bytes >= bytes.len() as u64)
                && self.disk.rename(piece, path).is_ok()
        };
        match write() {
            Err(error) if error.is_full() && self.draw(self.reserve_pieces().rev(), take_over) => {
                write()
            }
            outcome => outcome,
        }
    }

    /// Overwrites a file whose content is of no more use. A bad block in it would fail every save,
    /// so it is then made anew.
    pub(super) fn overwrite_spare(&self, path: &Path, bytes: &[u8]) -> disk::Result<()> {
        match self.overwrite(path, bytes) {
            Err(error) if error.is_unreadable() => {
                self.disk.remove(path).map_err(|_| error)?;
                self.overwrite(path, bytes)
            }
            outcome => outcome,
        }
    }

    /// Runs `write`, and again after freeing a piece of the reserve while it finds the disk full.
    pub(crate) fn with_reserve<T>(
        &self,
        need: Need,
        mut write: impl FnMut() -> disk::Result<T>,
    ) -> disk::Result<T> {
        let free = |piece: &Path| self.disk.remove(piece).is_ok();
        let allowed = match need {
            Need::Vital => LARGE_PIECES + SMALL_PIECES,
            Need::Useful => USEFUL_PIECES,
        };
        loop {
            match write() {
                Err(error)
                    if error.is_full() && self.draw(self.reserve_pieces().take(allowed), free) => {}
                outcome => return outcome,
            }
        }
    }

    fn reserve_directory(&self) -> PathBuf {
        self.root.join("reserve")
    }

    /// Lists the large pieces first.
    fn reserve_pieces(&self) -> impl DoubleEndedIterator<Item = PathBuf> + ExactSizeIterator {
        (0..LARGE_PIECES + SMALL_PIECES)
            .map(|number| self.reserve_directory().join(number.to_string()))
    }

    /// Has `take` remove one piece from the reserve, and says whether there was one.
    fn draw(
        &self,
        mut pieces: impl Iterator<Item = PathBuf>,
        take: impl Fn(&Path) -> bool,
    ) -> bool {
        let mut whole = self.reserve.lock();
        *whole = None;
        // A journaling file system reuses freed blocks only after its next commit.
        pieces.any(|piece| take(&piece)) && self.disk.sync_dir(&self.reserve_directory()).is_ok()
    }

    /// Brings the reserve back to its full size, as far as the disk has room to spare.
    pub(crate) fn refill_reserve(&self) -> disk::Result<()> {
        let mut whole = self.reserve.lock();
        let large_bytes = reserve_bytes(self.disk.space(&self.root)?) / 16;
        // An operator who is short of space may have removed it.
        if *whole == Some(large_bytes) && self.disk.exists(&self.reserve_directory().join("0"))? {
            return Ok(());
        }
        self.disk.create_dir(&self.reserve_directory())?;
        for (number, piece) in self.reserve_pieces().enumerate().rev() {
            let piece_bytes = match number {
                ..LARGE_PIECES => large_bytes,
                _ => large_bytes * 4 / SMALL_PIECES as u64,
            };
            if self.disk.space(&self.root)?.free_bytes < 2 * piece_bytes {
                return Ok(());
            }
            let file = self.disk.create(&piece, Access::Buffered)?;
            if file.stat()?.allocated_bytes < piece_bytes {
                file.allocate(0..piece_bytes)?;
            }
        }
        *whole = Some(large_bytes);
        Ok(())
    }
}

/// Returns a sixty-fourth of the disk, in whole MiB so that it does not follow each small change.
fn reserve_bytes(space: Space) -> u64 {
    let share = (space.total_bytes() / 64) >> 20 << 20;
    share.clamp(*RESERVE_BYTES.start(), *RESERVE_BYTES.end())
}
