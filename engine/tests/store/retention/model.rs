//! A disk that is only numbers, with the real policy and reclaimer driven as the broker drives them.

use std::cell::Cell;
use std::convert::Infallible;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::tz::TimeZone;
use ullage_engine::disk::{Access, Disk, Space};
use ullage_engine::retention::*;
use ullage_engine::{FileStart, LogFile, Now, QueueKey, QueueOffset, ReclaimJob, Timestamp};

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
    pub(super) contents: Contents,
    pub(super) holds: Holds,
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

/// Each file holds ten messages of a topic of its own, which the group `billing` reads.
#[derive(Default)]
pub(super) struct Contents {
    /// The numbers of the files that it has read.
    pub(super) read: Vec<u64>,
    /// The numbers of the files that hold another topic instead, which no group reads.
    pub(super) others: Vec<(u64, &'static str)>,
    pub(super) indexes_read: Cell<usize>,
}

impl LogContents for Contents {
    type Error = Infallible;

    async fn ranges(&self, files: &[FileStart]) -> Result<Ranges, Infallible> {
        self.indexes_read.update(|count| count + files.len());
        let range = |&file: &FileStart| {
            let other = self.others.iter().find(|it| it.0 == file.0 / GIB);
            let topic = other.map_or(format!("t{}", file.0 / GIB), |it| it.1.to_owned());
            (
                file,
                QueueKey::new(topic, 0),
                QueueOffset(0)..QueueOffset(10),
            )
        };
        Ok(files.iter().map(range).collect())
    }

    async fn audience(&self) -> Audience {
        let reader = |number| {
            let offset = QueueOffset(if self.read.contains(&number) { 10 } else { 9 });
            let groups = [("billing".into(), [(0, offset)].into())];
            (format!("t{number}").into(), groups.into())
        };
        Audience {
            readers: (0..200).map(reader).collect(),
            disposable: vec!["traces".into()],
            ..Audience::default()
        }
    }
}

/// Nothing in the model waits or fails.
pub(super) fn done<T>(work: impl Future<Output = Result<T, Infallible>>) -> T {
    work.now_or_never().unwrap().unwrap()
}

pub(super) fn numbers(decision: &Decision) -> Vec<u64> {
    decision.files().iter().map(|file| file.0 / GIB).collect()
}

pub(super) fn time(text: &str) -> Timestamp {
    Timestamp(text.parse::<jiff::Timestamp>().unwrap().as_millisecond())
}

/// RocketMQ's defaults, under which unread files go too.
pub(super) fn rules() -> Rules {
    Rules {
        reserved_time: 72 * HOUR,
        windows: Windows {
            hours: vec![4],
            zone: TimeZone::UTC,
        },
        limits: Limits::default(),
        early: Early::Any,
        batch_files: 10,
        retain_unconsumed: false,
        max_log_bytes: None,
    }
}

/// Only a segment manager makes jobs, so this one is for a file that a store found in its trash.
pub(super) fn trash(name: &str, bytes: u64) -> ReclaimJob {
    static FOUND: LazyLock<ReclaimJob> = LazyLock::new(|| {
        let disk = Rig::new(options(1)).close();
        disk.create(&Path::new(ROOT).join("trash/old"), Access::Buffered)
            .unwrap();
        Rig::open(disk, options(1))
            .unwrap()
            .segment_manager
            .take_output()
            .reclaim_jobs
            .remove(0)
    });
    let mut reclaim_job = FOUND.clone();
    (reclaim_job.path, reclaim_job.range) = (name.into(), 0..bytes);
    reclaim_job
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
            policy: Policy::new(rules, Ages::default()),
            contents: Contents::default(),
            holds: Holds::default(),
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

    /// Adds sealed files of 1 GiB, in a store that has been running until now.
    pub(super) fn with(mut self, count: usize, age: Duration) -> Self {
        (0..count).for_each(|_| self.add(GIB, Some(self.now.wall - age)));
        let latest = LogFile {
            newest: Some(self.now.wall),
            ..self.files[0]
        };
        self.policy.ages = Ages::default();
        self.policy
            .ages
            .observe(&[&[latest], &self.files[..]].concat(), self.now);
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
        self.policy.observe(&survey, self.now);
        let mut inquiry = self.holds.inquire(&self.contents, self.now.steady);
        let decision = done(self.policy.decide(&survey, self.now, &mut inquiry));
        let decision = done(inquiry.propose(self.policy.rules(), decision)).decision;
        for &Retirement { file, reason, .. } in &decision.retire {
            self.files.retain(|kept| *kept != file);
            self.retired.push((self.now.wall, file, reason));
            self.reclaim
                .push(trash(&file.start.to_string(), file.bytes));
        }
        decision
    }

    pub(super) fn plan(&self, unsealed: &[Unsealed]) -> Proposal {
        let (mut policy, survey) = (self.policy.clone(), self.survey(false));
        policy.observe(&survey, self.now);
        let mut inquiry = self.holds.inquire(&self.contents, self.now.steady);
        let rate = self.load.ingest_bytes_per_second as f64;
        let decision = done(policy.plan(survey, unsealed, rate, self.now, &mut inquiry));
        done(inquiry.propose(self.policy.rules(), decision))
    }

    /// Stops the broker, and starts it when the clock shows `wall`.
    pub(super) fn restart(&mut self, wall: Timestamp) {
        let saved = serde_json::to_string(&self.policy.ages).unwrap();
        let rules = self.policy.rules().clone();
        self.policy = Policy::new(rules, serde_json::from_str(&saved).unwrap());
        self.now.wall = wall;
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
