//! What outlives a broker: the disk, the clock, the model and the seed. And what goes wrong in it.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use ullage_engine::disk::sim::{Faults, SimDisk};
use ullage_engine::disk::{BLOCK_BYTES, Disk};
use ullage_engine::record::Record;
use ullage_engine::{FileStart, LogOffset, Now, Timestamp};

use crate::clock::WILD_JUMP;
use crate::driver::OFFSETS_FILE;
use crate::model::Model;

pub(crate) const ROOT: &str = "/store";
const RECORD_MAGIC: [u8; 4] = 0xDAA3_20A7_u32.to_be_bytes();
pub(crate) const MARKER_MAGIC: [u8; 4] = 0xCBD4_3194_u32.to_be_bytes();
const ROOMY_BYTES: u64 = 8 << 20;

pub(crate) struct World {
    pub(crate) disk: SimDisk,
    pub(crate) file_bytes: u32,
    random: RefCell<fastrand::Rng>,
    /// The hosts of a cluster share it, and with it the clock.
    model: Rc<RefCell<Model>>,
    /// Each seed has only some kinds of trouble, so that none always hides behind another.
    troubles: Vec<Trouble>,
    faults: Cell<Faults>,
    stalled_until: Cell<Option<Duration>>,
    is_full: Cell<bool>,
    failed_writes: Cell<u64>,
    /// No file is harmed twice, nor is a saved file together with its backup.
    harmed: RefCell<BTreeSet<PathBuf>>,
    bad_blocks: RefCell<Vec<(PathBuf, usize)>>,
    /// While this host leads and one copy is too few, this has how far a follower has got each file.
    copies: RefCell<Option<BTreeMap<FileStart, u32>>>,
}

#[derive(Clone, Copy)]
enum Trouble {
    Errors,
    FullDisk,
    Stall,
    ClockJump,
    FlippedBit,
    BadSector,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        use Trouble::*;
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = empty_disk(random.u64(..));
        let mut troubles = vec![Errors, FullDisk, Stall, ClockJump, FlippedBit, BadSector];
        troubles.retain(|_| random.bool());
        let file_bytes = if random.bool() { 16 << 10 } else { 32 << 10 };
        let model = Rc::new(Model::new(random.bool(), random.bool(), seed % 3 == 2).into());
        Self::with(disk, file_bytes, model, random, troubles)
    }

    /// Returns a host of a cluster, with an empty disk. Its troubles harm no stored byte, since the
    /// model cannot say which replicas have the damage.
    pub(crate) fn new_host(&self) -> Self {
        let mut random = self.random.borrow_mut().fork();
        let (disk, model) = (empty_disk(random.u64(..)), Rc::clone(&self.model));
        let mut troubles = self.troubles.clone();
        troubles.retain(|it| !matches!(it, Trouble::FlippedBit | Trouble::BadSector));
        Self::with(disk, self.file_bytes, model, random, troubles)
    }

    fn with(
        disk: SimDisk,
        file_bytes: u32,
        model: Rc<RefCell<Model>>,
        random: fastrand::Rng,
        troubles: Vec<Trouble>,
    ) -> Self {
        Self {
            disk,
            file_bytes,
            model,
            random: random.into(),
            troubles,
            faults: Cell::default(),
            stalled_until: None.into(),
            is_full: false.into(),
            failed_writes: 0.into(),
            harmed: RefCell::default(),
            bad_blocks: RefCell::default(),
            copies: None.into(),
        }
    }

    pub(crate) fn model(&self) -> RefMut<'_, Model> {
        self.model.borrow_mut()
    }

    pub(crate) fn now(&self) -> Now {
        self.model.borrow().clock.now()
    }

    pub(crate) fn below(&self, limit: u64) -> u64 {
        self.random.borrow_mut().u64(..limit)
    }

    pub(crate) fn one_in(&self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub(crate) fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub(crate) fn span(&self, most_millis: u64) -> Duration {
        Duration::from_millis(self.below(most_millis + 1))
    }

    pub(crate) fn expect_copies(&self, are_needed: bool) {
        self.copies.replace(are_needed.then(BTreeMap::new));
    }

    pub(crate) fn note_copy(&self, file: FileStart, end: u32) {
        if let Some(copies) = &mut *self.copies.borrow_mut() {
            let known = copies.entry(file).or_default();
            *known = end.max(*known);
        }
    }

    pub(crate) fn check_copies(&self, record: LogOffset) {
        if let Some(copies) = &*self.copies.borrow() {
            let file = copies.range(..=FileStart(record.0)).next_back();
            let is_copied = file.is_some_and(|(file, &end)| record < file.at(end));
            assert!(is_copied, "{record:?} is acknowledged with too few copies");
        }
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled_until.get().is_some()
    }

    /// Whether a broker may refuse to start.
    pub(crate) fn is_failing(&self) -> bool {
        let Faults {
            write_error,
            sync_error,
            read_error,
            ..
        } = self.faults.get();
        write_error + sync_error + read_error > 0.0 || self.is_full.get() || !self.disk.has_power()
    }

    pub(crate) fn pass_time(&self, until: Duration) {
        let (span, model) = (until - self.now().steady, &mut *self.model());
        if self.failed_writes.replace(self.disk.failed_writes()) != self.disk.failed_writes() {
            model.syncs_stopped();
        }
        model.clock.advance(span, self.is_stalled());
        model.time_passed();
        self.end_stall_by(until);
    }

    pub(crate) fn end_stall_by(&self, now: Duration) {
        if self.stalled_until.get().is_some_and(|end| end <= now) {
            self.set_faults(self.faults.get());
        }
    }

    fn set_faults(&self, faults: Faults) {
        self.faults.set(faults);
        self.stalled_until.set(None);
        self.disk.set_faults(faults);
    }

    /// Ends all trouble that can end.
    pub(crate) fn calm_down(&self) {
        let (short_write, slow) = (self.pick(&[0.0, 0.3]), self.pick(&[0.0, 0.5]));
        self.set_faults(Faults {
            short_write,
            short_read: short_write,
            interruption: short_write / 10.0,
            slow,
            ..Faults::default()
        });
        self.disk.set_free_bytes(ROOMY_BYTES);
        self.is_full.set(false);
    }

    pub(crate) fn make_trouble(&self) {
        if self.troubles.is_empty() || self.one_in(4) {
            return self.calm_down();
        }
        match self.pick(&self.troubles) {
            Trouble::Errors => {
                let [write_error, sync_error, read_error] =
                    [(); 3].map(|()| self.pick(&[0.0, 0.02, 0.1]));
                self.set_faults(Faults {
                    write_error,
                    sync_error,
                    read_error,
                    ..self.faults.get()
                });
            }
            Trouble::FullDisk => {
                self.disk
                    .set_free_bytes(self.pick(&[0, 40 << 10, 100 << 10]));
                self.is_full.set(true);
            }
            Trouble::Stall => {
                self.disk.set_faults(Faults {
                    slow: 1.0,
                    ..self.faults.get()
                });
                self.stalled_until
                    .set(Some(self.now().steady + self.span(self.pick(&[500, 6000]))));
            }
            Trouble::ClockJump => {
                let span = self.span(self.pick(&[3000, 30_000, 7_200_000]));
                let span = self.pick(&[span, span, WILD_JUMP]);
                let is_far_behind = self.now().wall < Timestamp(0) + 2 * WILD_JUMP;
                match self.one_in(2) || is_far_behind {
                    true => self.model().clock.set_ahead(span),
                    false => self.model().clock.set_back(span),
                }
            }
            Trouble::FlippedBit => {
                if let Some((path, at)) = self.victim() {
                    let bytes = self.disk.peek(&path);
                    let mut from_there = records(&bytes).skip_while(|(place, _)| place.end <= at);
                    match from_there.next() {
                        Some((place, record)) if place.contains(&at) => {
                            self.model().damage(&record, record.log_offset());
                        }
                        // A torn record that also loses its header no longer leads a scan to the next.
                        next => (next.into_iter().chain(from_there))
                            .for_each(|(_, record)| self.model().hide(&record)),
                    }
                    if let Some(start) = log_file_start(&path) {
                        self.model().flipped(LogOffset(start + at as u64));
                    }
                    self.disk.flip_bit(&path, at as u64, self.below(8) as u8);
                }
            }
            Trouble::BadSector => {
                if let Some((path, at)) = self.victim() {
                    self.disk.spoil_sector(&path, at as u64);
                    self.bad_blocks
                        .borrow_mut()
                        .push((path, at - at % BLOCK_BYTES));
                    self.note_bad_blocks();
                }
            }
        }
    }

    /// A bad sector costs the records in its block. If an unfinished write comes later in the file,
    /// it may cost those in between too: a scan cannot tell them from imitations in a body.
    pub(crate) fn note_bad_blocks(&self) {
        if self.bad_blocks.borrow().is_empty() {
            return;
        }
        let paths = self.disk.paths();
        for (path, block) in self
            .bad_blocks
            .borrow()
            .iter()
            .filter(|(path, _)| paths.contains(path))
        {
            let bytes = self.disk.peek(path);
            let records = Vec::from_iter(records(&bytes).filter(|(place, _)| place.end > *block));
            let gapless = records.is_sorted_by(|(one, _), (next, _)| one.end == next.start);
            let rest = &bytes[records.last().map_or(0, |(place, _)| place.end)..];
            let is_whole =
                gapless && (used(rest) == 0 || used(rest) == 8 && rest[4..8] == MARKER_MAGIC);
            for (place, record) in records {
                if place.start < block + BLOCK_BYTES || !is_whole {
                    self.model().hide(&record);
                }
            }
        }
    }

    /// Some byte of some file.
    fn victim(&self) -> Option<(PathBuf, usize)> {
        let directory = Path::new(ROOT).join(self.pick(&[
            "commitlog",
            "commitlog",
            "consumequeue",
            "index",
            "config",
        ]));
        let mut paths = self.disk.paths();
        paths.retain(|path| path.starts_with(&directory) && !path.ends_with("ULLAGE"));
        paths.retain(|path| path.file_prefix() != Path::new(OFFSETS_FILE).file_prefix());
        let path = paths.get(self.below(paths.len().max(1) as u64) as usize)?;
        // Until its first save has ended, a saved file has no backup to fall back on.
        let copies = paths
            .iter()
            .filter(|it| it.file_prefix() == path.file_prefix());
        if directory.ends_with("config") && copies.count() < 3 {
            return None;
        }
        self.harmed
            .borrow_mut()
            .insert(directory.join(path.file_prefix()?))
            .then(|| {
                let bytes = self.disk.peek(path);
                self.model().tally.harmed_files += 1;
                if path.file_prefix().is_some_and(|name| name == "delayOffset") {
                    self.model().level_progress_harmed();
                }
                if path.file_prefix().is_some_and(|name| name == "leases") {
                    self.model().pop.journal_harmed();
                }
                (
                    path.clone(),
                    self.below((used(&bytes) + 8).min(bytes.len()) as u64) as usize,
                )
            })
    }
}

fn empty_disk(seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    disk.create_dir(Path::new(ROOT)).unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    disk.set_free_bytes(ROOMY_BYTES);
    disk
}

fn log_file_start(path: &Path) -> Option<u64> {
    let name = path.strip_prefix(Path::new(ROOT).join("commitlog")).ok()?;
    name.to_str()?.parse().ok()
}

fn used(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1)
}

/// Every intact record, wherever it lies.
fn records(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Record<'_>)> {
    memchr::memmem::find_iter(bytes, &RECORD_MAGIC).filter_map(|magic| {
        let start = magic.checked_sub(4)?;
        let record = Record::parse(&bytes[start..]).filter(Record::is_intact)?;
        Some((start..start + record.bytes().len(), record))
    })
}
