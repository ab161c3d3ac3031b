//! The store's directory: where things are, and the reserve that lets it work on a full disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{self, Access, Disk, Space};
use crate::inspection::Damage;
use crate::{FileStart, OpenError};

/// RocketMQ refuses to start on a `commitlog/` that holds a file of the wrong size.
const NOTE_NAME: &str = "ULLAGE";
const NOTE: &str =
    "This is an Ullage store, format version 1. RocketMQ must not be started on it.\n";

const RESERVE_BYTES: std::ops::RangeInclusive<u64> = 2 << 20..=128 << 20;
/// Each is a file in `reserve/`. At the reserve's largest, one can hold a full ledger.
const RESERVE_PIECES: usize = 16;

#[derive(Clone)]
pub struct Volume {
    disk: Arc<dyn Disk>,
    root: Arc<Path>,
    /// Held while the reserve's pieces change.
    reserve: Arc<Mutex<()>>,
    /// Set if the store is only being inspected: what is wrong with the saved files that were loaded.
    findings: Option<Arc<Mutex<Vec<Damage>>>>,
}

/// The three files that share a name.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Kind {
    Log,
    QueueIndex,
    KeyIndex,
}

/// How much of the reserve a write may use.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// All of it: without this write, no space could be freed or no offset kept.
    Vital,
    /// The first half.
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
        let volume = Self {
            disk,
            root: root.into(),
            reserve: Arc::default(),
            findings: None,
        };
        let note = volume.directory(Kind::Log).join(NOTE_NAME);
        let has_note = volume.disk.exists(&note)?;
        if !has_note && volume.is_foreign()? {
            return Err(OpenError::Foreign(root.to_owned()));
        }
        for name in Kind::ALL
            .map(Kind::directory)
            .into_iter()
            .chain(["config", "trash"])
        {
            volume.with_reserve(Need::Vital, || volume.disk.create_dir(&root.join(name)))?;
        }
        volume.disk.sync_dir(root)?;
        if !has_note || volume.disk.open(&note, Access::Buffered)?.stat()?.len == 0 {
            volume.with_reserve(Need::Vital, || volume.overwrite(&note, NOTE.as_bytes()))?;
        }
        volume.disk.sync_dir(&volume.directory(Kind::Log))?;
        Ok(volume)
    }

    /// Makes nothing. `None` if there is no Ullage store.
    pub(crate) fn for_inspection(disk: Arc<dyn Disk>, root: &Path) -> disk::Result<Option<Self>> {
        let is_store = disk.exists(&root.join(Kind::Log.directory()).join(NOTE_NAME))?
            || disk.exists(&root.join("config/queues.json"))?;
        Ok(is_store.then(|| Self {
            disk,
            root: root.into(),
            reserve: Arc::default(),
            findings: Some(Arc::default()),
        }))
    }

    pub(super) fn findings(&self) -> Option<&Mutex<Vec<Damage>>> {
        self.findings.as_deref()
    }

    pub(crate) fn take_findings(&self) -> Vec<Damage> {
        let findings = self.findings().map(|it| std::mem::take(&mut *it.lock()));
        findings.unwrap_or_default()
    }

    fn is_foreign(&self) -> disk::Result<bool> {
        let exists = |name: &str| self.disk.exists(&self.root.join(name));
        if exists("config/queues.json")? {
            return Ok(false);
        }
        let has_log =
            exists("commitlog")? && !self.disk.list(&self.directory(Kind::Log))?.is_empty();
        Ok(has_log || exists("checkpoint")? || exists("abort")?)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn space(&self) -> disk::Result<Space> {
        self.disk.space(&self.root)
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

    pub(crate) fn trash(&self) -> PathBuf {
        self.root.join("trash")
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
        let take_over = |piece: &Path| self.disk.rename(piece, path);
        match write() {
            Err(error) if error.is_full() && self.draw(Need::Vital, take_over) => write(),
            outcome => outcome,
        }
    }

    /// Runs `write`, and again after freeing a piece of the reserve while it finds the disk full.
    pub(crate) fn with_reserve<T>(
        &self,
        need: Need,
        mut write: impl FnMut() -> disk::Result<T>,
    ) -> disk::Result<T> {
        let free = |piece: &Path| self.disk.remove(piece);
        loop {
            match write() {
                Err(error) if error.is_full() && self.draw(need, free) => {}
                outcome => return outcome,
            }
        }
    }

    fn reserve_directory(&self) -> PathBuf {
        self.root.join("reserve")
    }

    /// In the order in which they are drawn.
    fn reserve_pieces(&self) -> impl DoubleEndedIterator<Item = PathBuf> + ExactSizeIterator {
        (0..RESERVE_PIECES).map(|number| self.reserve_directory().join(number.to_string()))
    }

    /// Has `take` remove one piece from the reserve, and says whether there was one.
    fn draw(&self, need: Need, take: impl Fn(&Path) -> disk::Result<()>) -> bool {
        let _changing = self.reserve.lock();
        let allowed = match need {
            Need::Vital => RESERVE_PIECES,
            Need::Useful => RESERVE_PIECES / 2,
        };
        // A journaling file system reuses freed blocks only after its next commit.
        self.reserve_pieces()
            .take(allowed)
            .any(|piece| take(&piece).is_ok())
            && self.disk.sync_dir(&self.reserve_directory()).is_ok()
    }

    /// Brings the reserve back to its full size, as far as the disk has room to spare.
    pub(crate) fn refill_reserve(&self) -> disk::Result<()> {
        let _changing = self.reserve.lock();
        let piece_bytes = reserve_bytes(self.space()?) / RESERVE_PIECES as u64;
        self.disk.create_dir(&self.reserve_directory())?;
        for piece in self.reserve_pieces().rev() {
            if self.space()?.free_bytes < 2 * piece_bytes {
                break;
            }
            let file = self.disk.create(&piece, Access::Buffered)?;
            if file.stat()?.allocated_bytes < piece_bytes {
                file.allocate(0..piece_bytes)?;
            }
        }
        Ok(())
    }
}

/// A sixty-fourth of the disk, in whole MiB so that it does not follow each small change.
fn reserve_bytes(space: Space) -> u64 {
    let share = (space.total_bytes() / 64) >> 20 << 20;
    share.clamp(*RESERVE_BYTES.start(), *RESERVE_BYTES.end())
}
