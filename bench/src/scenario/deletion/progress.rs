//! Decides from looks at the store when a deletion began and whether it is over.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};

/// Less than this may be the file system tidying its own records of a file.
const MIN_STEP_BYTES: u64 = 256 << 10;
/// RocketMQ's cleaner first runs a minute after the start, and then every ten seconds.
const MAX_WAIT: Duration = Duration::from_secs(75);

pub(super) struct Limits {
    /// The deletion is over when nothing has been freed for this long.
    pub quiet: Duration,
    pub timeout: Duration,
}

/// Times count from the request.
pub(super) struct DeletionProgress {
    limits: Limits,
    steps: Vec<Step>,
    last_look_began: Duration,
}

struct Step {
    /// It happened somewhere in here.
    between: Range<Duration>,
    /// This includes what all earlier steps freed.
    freed_bytes: u64,
}

impl DeletionProgress {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            steps: Vec::new(),
            last_look_began: Duration::ZERO,
        }
    }

    /// Takes all that a look found freed since the request. Returns whether the deletion is over.
    pub(super) fn handle_look(&mut self, look: Range<Duration>, freed_bytes: u64) -> Result<bool> {
        let timeout = self.limits.timeout;
        if freed_bytes >= self.freed_by(Duration::MAX) + MIN_STEP_BYTES {
            ensure!(
                look.end <= timeout,
                "files were still being freed {timeout:?} after the request; raise --timeout"
            );
            self.steps.push(Step {
                between: self.last_look_began..look.end,
                freed_bytes,
            });
        }
        self.last_look_began = look.start;
        let Some(last) = self.steps.last() else {
            let patience = timeout.min(MAX_WAIT);
            ensure!(
                look.start < patience,
                "nothing was deleted within {patience:?} of the request; the broker needs a full \
                 log file that is older than its fileReservedTime, in this directory"
            );
            return Ok(false);
        };
        Ok(look.start >= last.between.end + self.limits.quiet)
    }

    /// The shortest time that surely holds every step.
    pub(super) fn span(&self) -> Range<Duration> {
        let ends = self.steps.first().zip(self.steps.last());
        ends.map(|(first, last)| first.between.start..last.between.end)
            .unwrap_or_default()
    }

    pub(super) fn longest_pause(&self) -> Duration {
        let pairs = self.steps.windows(2);
        let pauses = pairs.map(|pair| pair[1].between.start.saturating_sub(pair[0].between.end));
        pauses.max().unwrap_or_default()
    }

    pub(super) fn freed_by(&self, time: Duration) -> u64 {
        let seen = self.steps.partition_point(|step| step.between.end <= time);
        self.steps[..seen].last().map_or(0, |step| step.freed_bytes)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    /// Looks once a second, at a store of which so many KiB are freed by then, until it is over.
    pub(in super::super) fn follow(freed_kib: fn(u64) -> u64) -> Result<DeletionProgress> {
        let mut progress = DeletionProgress::new(Limits {
            quiet: seconds(11),
            timeout: seconds(300),
        });
        let mut now = 0;
        while !progress.handle_look(seconds(now)..seconds(now), freed_kib(now) << 10)? {
            now += 1;
        }
        Ok(progress)
    }

    #[test]
    fn a_second_batch_belongs_to_the_deletion_and_its_pause_is_known() {
        let progress = follow(|now| match now {
            0..7 => 0,
            7..17 => 1024,
            _ => 2048,
        })
        .unwrap();
        assert_eq!(progress.span(), seconds(6)..seconds(17));
        assert_eq!(progress.longest_pause(), seconds(9));
        assert_eq!(progress.freed_by(seconds(16)), 1 << 20);
        assert_eq!(progress.last_look_began, seconds(28));
    }

    #[test]
    fn slices_too_small_to_count_add_up() {
        let progress = follow(|now| now.min(40) * 128).unwrap();
        assert_eq!(progress.span().end, seconds(40));
        assert_eq!(progress.freed_by(Duration::MAX), 5 << 20);
    }

    #[test]
    fn a_deletion_that_never_begins_or_never_ends_is_an_error() {
        let error = |freed_kib| follow(freed_kib).err().unwrap().to_string();
        assert!(error(|_| 4).contains("nothing was deleted within 75s"));
        assert!(error(|now| now * 1024).contains("raise --timeout"));
    }
}
