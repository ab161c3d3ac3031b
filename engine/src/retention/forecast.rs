//! When the disk will reach each limit, if the log goes on growing as it has today.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Level, Rules, Survey};
use crate::{LogFile, Timestamp};

const DAY: Duration = Duration::from_secs(24 * 3600);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(600);
/// A forecast looks this far ahead.
const HORIZON: Duration = Duration::from_secs(90 * 24 * 3600);

/// How much the log grew over the last day.
pub struct IngestHistory {
    /// Times, each with the bytes written by then. Those of earlier runs count back from zero.
    samples: VecDeque<(Timestamp, i64)>,
}

impl IngestHistory {
    pub fn new(files: &[LogFile], now: Timestamp) -> Self {
        let recent = || {
            files
                .iter()
                .filter(|file| file.newest.is_some_and(|newest| newest > now - DAY))
        };
        let bytes: u64 = recent().map(|file| file.bytes).sum();
        let since = recent().filter_map(|file| file.oldest).min().unwrap_or(now);
        Self {
            samples: [(since, -(bytes as i64)), (now, 0)].into(),
        }
    }

    /// `written_bytes` counts from the start of this run.
    pub fn note(&mut self, written_bytes: u64, now: Timestamp) {
        if self
            .samples
            .back()
            .is_none_or(|&(time, _)| now.since(time) >= SAMPLE_INTERVAL)
        {
            self.samples.push_back((now, written_bytes as i64));
        }
        while self
            .samples
            .get(1)
            .is_some_and(|&(time, _)| now.since(time) >= DAY)
        {
            self.samples.pop_front();
        }
    }

    pub fn bytes_per_second(&self, written_bytes: u64, now: Timestamp) -> f64 {
        let (since, bytes_then) = self.samples[0];
        (written_bytes as i64 - bytes_then) as f64 / now.since(since).as_secs_f64().max(1.0)
    }
}

/// How long until the disk is past a limit, if files go only as they expire and as
/// `retentionBytes` asks. `None` if not within 90 days.
pub fn time_to_limit(
    rules: &Rules,
    survey: &Survey,
    level: Level,
    bytes_per_second: f64,
    now: Timestamp,
) -> Option<Duration> {
    let room = survey.space.total_bytes() - survey.foreign_bytes();
    let room = room.checked_sub(rules.limits.min_free_bytes(level, survey.space));
    let Some(room) = room else {
        return Some(Duration::ZERO);
    };
    // Newest first, each file's time with the bytes of all files that are as new.
    let mut files: Vec<_> = survey
        .files
        .iter()
        .map(|file| (file.newest.unwrap_or(now), file.bytes))
        .collect();
    files.sort_by(|a, b| b.cmp(a));
    for at in 1..files.len() {
        files[at].1 += files[at - 1].1;
    }
    // The size of the log at `time`, when what had expired by `cleaned` is gone.
    let log_bytes = |time: Timestamp, cleaned: Option<Timestamp>| {
        let cutoff = cleaned.map_or(Timestamp(i64::MIN), |cleaned| cleaned - rules.reserved_time);
        let kept = &files[..files.partition_point(|&(newest, _)| newest > cutoff)];
        let grown = bytes_per_second * time.since(cutoff.max(now)).as_secs_f64();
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
        // Past the first limit, expired files go at any hour.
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
