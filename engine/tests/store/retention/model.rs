//! A disk that is only numbers, with the real policy and reclaimer driven as the broker drives them.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::tz::TimeZone;
use ullage_engine::disk::{Access, Disk, Space};
use ullage_engine::retention::*;
use ullage_engine::{Chore, FileStart, LogFile, Now, Timestamp};

use crate::rig::{ROOT, Rig, options};

pub(super) const MIB: u64 = 1 << 20;
pub(super) const GIB: u64 = 1 << 30;
pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MINUTE: Duration = Duration::from_secs(60);
pub(super) const HOUR: Duration = Duration::from_secs(3600);
const ROUND: Duration = Duration::from_secs(10);

pub(super) struct Model {
    pub(super) now: Now,
    pub(super) policy: Policy,
    pub(super) reclaim: Reclaim,
    pub(super) files: Vec<LogFile>,
    pub(super) total_bytes: u64,
    pub(super) foreign_bytes: u64,
    pub(super) starved: bool,
    pub(super) load: Load,
    pub(super) retired: Vec<(Timestamp, LogFile, Reason)>,
    /// When each slice ended, and its length.
    pub(super) slices: Vec<(Timestamp, u64)>,
    pub(super) least_free_bytes: u64,
    next_file: u64,
}

pub(super) fn time(text: &str) -> Timestamp {
    Timestamp(text.parse::<jiff::Timestamp>().unwrap().as_millisecond())
}

/// RocketMQ's defaults.
pub(super) fn rules() -> Rules {
    Rules {
        reserved_time: 72 * HOUR,
        windows: Windows {
            hours: vec![4],
            zone: TimeZone::UTC,
        },
        limits: Limits::default(),
        force: true,
        batch_files: 10,
        retain_unconsumed: false,
        max_log_bytes: None,
    }
}

/// Only a keeper makes chores, so this one is for a file that a store found in its trash.
pub(super) fn trash(name: &str, bytes: u64) -> Chore {
    static FOUND: LazyLock<Chore> = LazyLock::new(|| {
        let disk = Rig::new(options(1)).close();
        disk.create(&Path::new(ROOT).join("trash/old"), Access::Buffered)
            .unwrap();
        Rig::open(disk, options(1))
            .unwrap()
            .keeper
            .take_output()
            .chores
            .remove(0)
    });
    let mut chore = FOUND.clone();
    (chore.path, chore.range) = (name.into(), 0..bytes);
    chore
}

impl Model {
    /// An empty disk of 100 GiB, so that a file is one percent of it, at noon.
    pub(super) fn new(rules: Rules) -> Self {
        let usual_write = Duration::from_micros(500);
        Self {
            now: Now {
                wall: time("2030-06-10T12:00Z"),
                steady: Duration::ZERO,
            },
            policy: Policy::new(rules),
            reclaim: Reclaim::new(true),
            files: Vec::new(),
            total_bytes: 100 * GIB,
            foreign_bytes: 0,
            starved: false,
            load: Load {
                usual_write,
                slowest_write: usual_write,
                ingest_bytes_per_second: 0,
            },
            retired: Vec::new(),
            slices: Vec::new(),
            least_free_bytes: u64::MAX,
            next_file: 0,
        }
    }

    /// Adds sealed files of 1 GiB.
    pub(super) fn with(mut self, count: usize, age: Duration) -> Self {
        (0..count).for_each(|_| self.add(GIB, Some(self.now.wall - age)));
        self
    }

    pub(super) fn add(&mut self, bytes: u64, newest: Option<Timestamp>) {
        let start = FileStart(self.next_file * GIB);
        self.next_file += 1;
        self.files.push(LogFile {
            start,
            oldest: newest,
            newest,
            bytes,
            linked: false,
        });
    }

    pub(super) fn survey(&self, requested: bool) -> Survey {
        let trash_bytes = self.reclaim.queued_bytes();
        let log_bytes: u64 = self.files.iter().map(|file| file.bytes).sum();
        let used_bytes = self.foreign_bytes + log_bytes + trash_bytes;
        let free_bytes = self
            .total_bytes
            .checked_sub(used_bytes)
            .expect("the disk overflowed");
        Survey {
            space: Space {
                used_bytes,
                free_bytes,
            },
            files: self.files.clone(),
            trash_bytes,
            starved: self.starved,
            requested,
        }
    }

    pub(super) fn round(&mut self, requested: bool) -> Decision {
        let survey = self.survey(requested);
        self.least_free_bytes = self.least_free_bytes.min(survey.space.free_bytes);
        let decision = self.policy.decide(&survey, self.now);
        for &(file, reason) in &decision.retire {
            self.files.retain(|kept| *kept != file);
            self.retired.push((self.now.wall, file, reason));
            self.reclaim
                .push(trash(&file.start.to_string(), file.bytes));
        }
        decision
    }

    /// Plays rounds, with the reclaimer and the writers at work between them.
    pub(super) fn pass(&mut self, span: Duration) {
        let end = self.now.steady + span;
        while self.now.steady < end {
            self.round(false);
            let urgency = self
                .policy
                .urgency(self.survey(false).space, self.starved, self.now);
            let span = ROUND.min(end - self.now.steady);
            self.free(urgency, span);
            self.write((self.load.ingest_bytes_per_second as f64 * span.as_secs_f64()) as u64);
        }
    }

    /// A step takes 2 ms, and 1 ms more for each MiB.
    pub(super) fn free(&mut self, urgency: Urgency, span: Duration) {
        let (began, end) = (self.now, self.now.steady + span);
        while self.now.steady < end {
            let until = match self.reclaim.poll(urgency, self.load, self.now.steady) {
                Ok(step) => {
                    let bytes = match step {
                        Step::PunchAndSync(_, range) => range.end - range.start,
                        Step::Unlink(_) => 0,
                    };
                    let done = self.now + Duration::from_micros(2000 + bytes * 1000 / MIB);
                    self.reclaim.handle_done(done.steady);
                    self.slices.push((done.wall, bytes));
                    done.steady
                }
                Err(due) => due.unwrap_or(end).min(end),
            };
            self.now = began + (until - began.steady);
        }
    }

    fn write(&mut self, mut bytes: u64) {
        while bytes > 0 {
            if self.files.last().is_none_or(|file| file.newest.is_some()) {
                self.add(0, None);
            }
            let file = self.files.last_mut().unwrap();
            let taken = bytes.min(GIB - file.bytes);
            (file.bytes, bytes) = (file.bytes + taken, bytes - taken);
            file.newest = (file.bytes == GIB).then_some(self.now.wall);
        }
    }

    pub(super) fn freed_in(&self, times: std::ops::Range<Timestamp>) -> u64 {
        let slices = self.slices.iter().filter(|(time, _)| times.contains(time));
        slices.map(|(_, bytes)| bytes).sum()
    }
}
