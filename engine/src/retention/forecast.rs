//! Forecasts what will be deleted, and when the disk will reach each limit, if the log goes on growing
//! as it has today.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::{Ages, Decision, Early, Inquiry, Level, LogContents, Policy, Survey};
use crate::{FileStart, LogFile, Now, Timestamp};

const DAY: Duration = Duration::from_secs(24 * 3600);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(600);
/// A shorter history may be one burst, and says nothing of a day.
const SHORTEST_HISTORY: Duration = Duration::from_secs(300);
/// A forecast of the limits looks this far ahead.
const HORIZON: Duration = Duration::from_secs(90 * 24 * 3600);
/// A plan plays this many rounds, evenly spaced.
const PLAN_ROUNDS: u32 = 100;
/// Unread messages in a younger file may only be on their way.
const READING_TIME: Duration = Duration::from_secs(60);
/// So many of the newest files tell how much of what is to come will stay unread.
const RECENT_FILES: usize = 8;

/// This is a file that is still being written.
#[derive(Clone, Copy, Debug)]
pub struct Unsealed {
    pub start: FileStart,
    /// This is the store time of its last message so far.
    pub newest: Timestamp,
    /// This says when it is sealed at the latest, on the steady clock.
    pub sealed_at: Duration,
}

/// This says how much the log grew over the last day.
pub struct IngestHistory {
    /// These are milliseconds on the steady clock, each with the bytes written by then. Those of
    /// earlier runs count back from zero.
    samples: VecDeque<(Timestamp, i64)>,
}

impl IngestHistory {
    pub fn new(files: &[LogFile], ages: &Ages, now: Now) -> Self {
        let (mut bytes, mut span) = (0, Duration::ZERO);
        for file in files {
            if let (Some(date), Some(oldest), Some(newest)) =
                (ages.date(file), file.oldest, file.newest)
                && now.wall.since(date) < DAY
            {
                bytes += file.bytes as i64;
                span = span.max(now.wall.since(date) + newest.since(oldest).min(DAY));
            }
        }
        let now = Timestamp(0) + now.steady;
        Self {
            samples: [(now - span, -bytes), (now, 0)].into(),
        }
    }

    /// `written_bytes` counts from the start of this run, and `now` is on the steady clock.
    pub fn note(&mut self, written_bytes: u64, now: Duration) {
        let now = Timestamp(0) + now;
        let age = |sample: &(Timestamp, i64)| now.since(sample.0);
        if self
            .samples
            .back()
            .is_none_or(|it| age(it) >= SAMPLE_INTERVAL)
        {
            self.samples.push_back((now, written_bytes as i64));
        }
        while self.samples.get(1).is_some_and(|it| age(it) >= DAY) {
            self.samples.pop_front();
        }
    }

    /// Returns `None` while the history is too short.
    pub fn bytes_per_second(&self, written_bytes: u64, now: Duration) -> Option<f64> {
        let (since, bytes_then) = self.samples[0];
        let span = (Timestamp(0) + now).since(since);
        (span >= SHORTEST_HISTORY)
            .then(|| (written_bytes as i64 - bytes_then) as f64 / span.as_secs_f64())
    }
}

impl Policy {
    /// Plays the rounds from now to the end of the next window, or for a day if there is none. It
    /// assumes that no group reads any further, and that new messages go to new files.
    pub async fn plan<C: LogContents>(
        mut self,
        mut survey: Survey,
        unsealed: &[Unsealed],
        bytes_per_second: f64,
        now: Now,
        inquiry: &mut Inquiry<'_, C>,
    ) -> Result<Decision, C::Error> {
        let window = self.rules.windows.next(now.wall);
        let last = window
            .as_ref()
            .map_or(now.wall + DAY, |it| Timestamp(it.end.0 - 1));
        let mut rounds = BTreeSet::from_iter(
            (0..=PLAN_ROUNDS).map(|round| last.since(now.wall) * round / PLAN_ROUNDS),
        );
        let opens = window.map(|window| window.start.since(now.wall));
        rounds.extend(opens);
        self.rules.batch_files = usize::MAX;
        survey.free(survey.trash_bytes);
        survey.trash_bytes = 0;
        survey.files.push(LogFile {
            start: FileStart(u64::MAX),
            oldest: None,
            newest: None,
            bytes: 0,
            linked: false,
        });

        let (mut plan, mut before) = (Decision::default(), Duration::ZERO);
        for ahead in rounds {
            let then = now + ahead;
            let kept_free = self
                .rules
                .limits
                .min_free_bytes(Level::Refuse, survey.space);
            let room = (survey.space.free_bytes + 1).saturating_sub(kept_free);
            survey.grow(room.min((bytes_per_second * (ahead - before).as_secs_f64()) as u64));
            survey.seal(
                unsealed.iter().filter(|it| it.sealed_at <= then.steady),
                now,
            );
            if self.is_due(&survey, then.wall) || self.is_over_cap(survey.log_bytes()) {
                let mut decision = self.decide(&survey, then, inquiry).await?;
                if decision.seal_open_files {
                    survey.seal(unsealed.iter(), now);
                    decision = self.decide(&survey, then, inquiry).await?;
                }
                let gone = BTreeSet::from_iter(decision.files());
                survey.files.retain(|file| !gone.contains(&file.start));
                for mut going in decision.retire {
                    survey.free(if going.file.linked {
                        0
                    } else {
                        going.file.bytes
                    });
                    // Its moment came at some time since the last round.
                    if Some(ahead) != opens {
                        going.time = now.wall + before;
                    }
                    plan.retire.push(going);
                }
                plan.obstacle = decision.obstacle;
            }
            before = ahead;
        }
        Ok(plan)
    }

    /// Returns how long until the disk is past each limit, or `None` if not within 90 days. Groups that
    /// keep up are taken to go on so, and groups that hold files to go on holding them.
    pub async fn times_to_limits<C: LogContents>(
        &self,
        survey: &Survey,
        bytes_per_second: f64,
        now: Timestamp,
        inquiry: &mut Inquiry<'_, C>,
    ) -> Result<[Option<Duration>; 3], C::Error> {
        let rules = &self.rules;
        let dated = |file: &LogFile| (self.ages.date(file).unwrap_or(now), file.bytes);
        let mut log = Growth {
            files: survey.files.iter().map(dated).collect(),
            bytes_per_second,
            retained_from: None,
        };
        if rules.retain_unconsumed {
            for (date, file) in self.by_age(survey) {
                if date + READING_TIME <= now && inquiry.holder(file.start).await?.is_some() {
                    log.retained_from = Some(date);
                    break;
                }
            }
        }
        let mut times = Level::ALL.map(|level| self.time_to_limit(survey, level, &log, now));
        let refusal = &mut times[Level::Refuse as usize];
        if refusal.is_none() || rules.early == Early::Never {
            return Ok(times);
        }

        // Sends are refused only for what cannot be deleted early.
        let (mut staying, mut is_blocked, mut recent) = (Vec::new(), false, VecDeque::new());
        for (date, file) in self.by_age(survey) {
            is_blocked |= file.linked || log.retained_from.is_some_and(|from| from <= date);
            let is_settled = date + READING_TIME <= now;
            let is_held = is_settled
                && rules.early == Early::Read
                && inquiry.holder(file.start).await?.is_some();
            staying.extend((is_blocked || is_held).then_some((date, file.bytes)));
            if is_settled {
                recent.push_front(is_held);
                recent.truncate(RECENT_FILES);
            }
        }
        let share = match recent.len() {
            _ if is_blocked => 1.0,
            0 => f64::from(rules.early == Early::Read),
            files => recent.iter().filter(|&&is_held| is_held).count() as f64 / files as f64,
        };
        let counted: u64 = self
            .by_age(survey)
            .iter()
            .filter_map(|(date, file)| {
                (is_blocked || *date + READING_TIME <= now).then_some(file.bytes)
            })
            .sum();
        staying.push((now, ((survey.log_bytes() - counted) as f64 * share) as u64));
        (log.files, log.bytes_per_second) = (staying, bytes_per_second * share);
        *refusal = self.time_to_limit(survey, Level::Refuse, &log, now);
        Ok(times)
    }

    /// It assumes that these files are deleted only as they expire and as `retentionBytes` asks.
    fn time_to_limit(
        &self,
        survey: &Survey,
        level: Level,
        log: &Growth,
        now: Timestamp,
    ) -> Option<Duration> {
        let rules = &self.rules;
        let room = survey.space.total_bytes() - survey.foreign_bytes();
        let room = room.checked_sub(rules.limits.min_free_bytes(level, survey.space));
        let Some(room) = room else {
            return Some(Duration::ZERO);
        };
        // Each file's date gets the bytes of all files that are as new. The newest comes first.
        let mut files = log.files.clone();
        files.sort_by(|a, b| b.cmp(a));
        for at in 1..files.len() {
            files[at].1 += files[at - 1].1;
        }
        let latest_cutoff = Timestamp(log.retained_from.map_or(i64::MAX, |from| from.0 - 1));
        // This is the size of the log at `time`, when what had expired by `cleaned` is gone.
        let log_bytes = |time: Timestamp, cleaned: Option<Timestamp>| {
            let cutoff = cleaned.map_or(Timestamp(i64::MIN), |it| it - rules.reserved_time);
            let cutoff = cutoff.min(latest_cutoff);
            let kept = &files[..files.partition_point(|&(date, _)| date > cutoff)];
            let grown = log.bytes_per_second * time.since(cutoff.max(now)).as_secs_f64();
            let bytes = kept.last().map_or(0, |&(_, bytes)| bytes) + grown as u64;
            bytes.min(rules.max_log_bytes.unwrap_or(u64::MAX))
        };
        let (mut ahead, mut cleaned, mut window) = (Duration::ZERO, None, rules.windows.next(now));
        while ahead <= HORIZON {
            let time = now + ahead;
            while let Some(begun) = window.clone().filter(|window| window.start <= time) {
                cleaned = Some(begun.end.min(time));
                if time < begun.end {
                    break;
                }
                window = rules.windows.next(begun.end);
            }
            // Past the first limit, expired files are deleted at any hour.
            let cleaned = if level == Level::Expire || ahead.is_zero() {
                cleaned
            } else {
                Some(time)
            };
            if log_bytes(time, cleaned) > room {
                return Some(ahead);
            }
            ahead += (ahead / 50).clamp(Duration::from_secs(1), Duration::from_secs(3600));
        }
        None
    }
}

/// This is the part of the log that a forecast follows.
struct Growth {
    /// Each has its date and its bytes.
    files: Vec<(Timestamp, u64)>,
    bytes_per_second: f64,
    /// `retainUnconsumed` keeps all from this date on.
    retained_from: Option<Timestamp>,
}

/// A plan changes its copy of the survey with these.
impl Survey {
    fn free(&mut self, bytes: u64) {
        let bytes = bytes.min(self.space.used_bytes);
        self.space.used_bytes -= bytes;
        self.space.free_bytes += bytes;
    }

    /// The last file stands for all that is yet to be written.
    fn grow(&mut self, bytes: u64) {
        let bytes = bytes.min(self.space.free_bytes);
        self.space.used_bytes += bytes;
        self.space.free_bytes -= bytes;
        if let Some(file) = self.files.last_mut() {
            file.bytes += bytes;
        }
    }

    fn seal<'a>(&mut self, files: impl Iterator<Item = &'a Unsealed>, now: Now) {
        for open in files {
            if let Ok(at) = self.files.binary_search_by_key(&open.start, |it| it.start) {
                self.files[at]
                    .newest
                    .get_or_insert(open.newest.min(now.wall));
            }
        }
    }
}
