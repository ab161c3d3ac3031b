//! Keeps in `config/clock.json` how old each file is, whatever the wall clock has done.
//!
//! A file's *date* is the time from which its age counts. That is the store time of its newest
//! record, unless the clock has jumped since or was wrong then. Dates move with every jump, so that
//! ages go on as if there had been none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::SMALL_STEP;
use crate::{FileStart, LogFile, Now, SavedError, SavedFile, Timestamp, Volume, disk};

const NAME: &str = "clock.json";
const VERSION: u32 = 1;
/// A start cannot tell a longer stop from a clock that is wrong, so that time ages no file.
const MAX_TRUSTED_STOP: Duration = Duration::from_secs(3600);
const SAVE_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ages {
    /// This is the wall clock at the last look. It is `None` if the store has never been looked at.
    time: Option<Timestamp>,
    /// These are the sealed files whose date is not their newest store time.
    dates: BTreeMap<FileStart, Timestamp>,
    /// These are the files that were open, each with the earliest store time that can be believed of
    /// it.
    open: BTreeMap<FileStart, Timestamp>,
    /// No file from this one on has been seen.
    unseen_from: FileStart,
    /// This is the last look of this run.
    #[serde(skip)]
    last: Option<Now>,
    /// This says when it was saved, on the steady clock. It is `None` if dates have changed since.
    #[serde(skip)]
    saved_at: Option<Duration>,
}

impl Ages {
    pub fn load(volume: &Volume) -> Result<Self, SavedError> {
        match SavedFile::new(volume, NAME).load_json(VERSION) {
            Err(SavedError::Damaged { path, main, .. }) => {
                tracing::warn!("{path:?} is unreadable ({main}); taking files' ages from the log");
                Ok(Self::default())
            }
            loaded => Ok(loaded?.unwrap_or_default()),
        }
    }

    pub fn save(&self, volume: &Volume) -> disk::Result<()> {
        SavedFile::new(volume, NAME).save_json(VERSION, self)
    }

    /// Returns a copy to save, if dates have changed or the saved time is growing stale.
    pub fn take_unsaved(&mut self) -> Option<Self> {
        let now = self.last?.steady;
        if self.saved_at.is_some_and(|at| now < at + SAVE_INTERVAL) {
            return None;
        }
        self.saved_at = Some(now);
        Some(self.clone())
    }

    /// Looks at the files and at the clock, and says by how many milliseconds the clock has jumped.
    pub fn observe(&mut self, files: &[LogFile], now: Now) -> i64 {
        let jump = self.jump(files, now);
        // What is in an open file may have been stored on either side of a jump.
        let earliest = |known: Timestamp| if jump == 0 { known } else { now.wall };
        let (mut dates, mut open, mut is_misdated) = (BTreeMap::new(), BTreeMap::new(), false);
        for file in files {
            let unseen = self.time.filter(|_| file.start >= self.unseen_from);
            let not_before = self.open.get(&file.start).copied().or(unseen).map(earliest);
            let Some(newest) = file.newest else {
                open.insert(file.start, not_before.unwrap_or(now.wall));
                continue;
            };
            let date = match not_before {
                Some(not_before) => {
                    // A later file may hold later messages of the same queue, and must not go first.
                    is_misdated |=
                        newest + SMALL_STEP < not_before || newest > now.wall + SMALL_STEP;
                    if is_misdated { now.wall } else { newest }
                }
                None => {
                    let date = self.dates.get(&file.start).unwrap_or(&newest);
                    Timestamp(date.0.saturating_add(jump)).min(now.wall)
                }
            };
            if date.since(newest).max(newest.since(date)) > SMALL_STEP {
                dates.insert(file.start, date);
            }
        }
        if jump != 0 || dates != self.dates {
            self.saved_at = None;
        }
        let after_last = files.last().map_or(0, |file| file.start.0 + 1);
        self.unseen_from = self.unseen_from.max(FileStart(after_last));
        (self.dates, self.open) = (dates, open);
        (self.time, self.last) = (Some(now.wall), Some(now));
        jump
    }

    fn jump(&self, files: &[LogFile], now: Now) -> i64 {
        let newest = || files.iter().filter_map(|file| file.newest).max();
        let (expected, leeway) = match (self.last, self.time) {
            (Some(last), _) => (last.carried_to(now), SMALL_STEP),
            (None, Some(saved)) => (saved, MAX_TRUSTED_STOP),
            // Store times from the future say nothing of the files before them.
            (None, None) => (newest().unwrap_or(now.wall).min(now.wall), MAX_TRUSTED_STOP),
        };
        match now.wall > expected + leeway || now.wall + SMALL_STEP < expected {
            true => now.wall.0.saturating_sub(expected.0),
            false => 0,
        }
    }

    /// Returns `None` while the file is open.
    pub fn date(&self, file: &LogFile) -> Option<Timestamp> {
        self.dates.get(&file.start).copied().or(file.newest)
    }

    /// Returns how much younger the file counts than its store times say.
    pub fn held_for(&self, file: &LogFile) -> Duration {
        let times = self.date(file).zip(file.newest);
        times.map_or(Duration::ZERO, |(date, newest)| date.since(newest))
    }

    /// The clock is right: files are as old as their store times say, and stay in their order.
    pub fn trust_clock(&mut self, files: &[LogFile]) {
        let dated = |file: &LogFile| Some((self.date(file)?, file.start, file.newest?));
        let in_order = BTreeSet::from_iter(files.iter().filter_map(dated));
        let mut latest = Timestamp(i64::MIN);
        for (date, start, newest) in in_order {
            latest = latest.max(newest.min(date));
            if latest < date {
                self.dates.insert(start, latest);
            }
        }
        self.saved_at = None;
    }
}
