//! Frees files slice by slice, so that no one step holds up appends.
//!
//! Freeing blocks makes the device discard them, and a journal saves the discards up until its next
//! commit. Each slice is therefore synced before the next, with a rest in between.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use crate::ReclaimJob;
use crate::disk::block_floor;

const MIB: f64 = (1 << 20) as f64;
const SLICE_BYTES: f64 = 4.0 * MIB;
/// At the most, slices are this many times shorter and rests this many times longer.
const MAX_SLOWDOWN: f64 = 8.0;
/// An append is disturbed if it takes this much longer than usual, and twice as long.
const TOLERANCE: Duration = Duration::from_millis(1);
/// However slow appends are, this many bytes are freed in a second: deletion must end some time.
const MIN_SPREAD_RATE: f64 = 0.25 * MIB;
const MIN_PROMPT_RATE: f64 = 48.0 * MIB;
/// A device may do its discards seconds later, when slowing down no longer helps. So the pace has a
/// limit even while appends seem undisturbed, unless the log grows faster.
const MAX_PROMPT_RATE: f64 = 100.0 * MIB;
/// A change of urgency is seen within this time.
const MAX_REST: Duration = Duration::from_secs(1);
const IN_USE_RETRY: Duration = Duration::from_millis(10);
const FAILURE_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Urgency {
    /// Spread the work until this moment on the steady clock.
    Until(Duration),
    /// Work as fast as append latency allows, within limits.
    #[default]
    Prompt,
    /// The disk is filling: outrun what is being written, whatever it costs.
    Pressed,
}

/// This is what the writers have been doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// This is the slowest write since the last step began.
    pub slowest_write: Duration,
    /// This says how long a write mostly takes.
    pub usual_write: Duration,
    pub ingest_bytes_per_second: u64,
}

/// A file that has a second hard link is never punched: the link is someone's backup. The driver
/// checks that just before each punch, and answers with [`Reclaim::handle_unpunchable`].
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Step {
    PunchAndSync(PathBuf, Range<u64>),
    Unlink(PathBuf),
}

/// It holds one job for each file that the store has or had on disk, and so needs no other bound.
pub struct Reclaim {
    paced: bool,
    jobs: VecDeque<ReclaimJob>,
    /// It ranges from 1, when appends are undisturbed, to `MAX_SLOWDOWN`.
    slowdown: f64,
    in_flight: Option<(Step, Duration)>,
    /// This is the last slice: its length, how long it took, and when it ended.
    last: Option<(u64, Duration, Duration)>,
    not_before: Duration,
}

impl Reclaim {
    /// Without pacing, each file is unlinked at once, as RocketMQ does it.
    pub fn new(paced: bool) -> Self {
        Self {
            paced,
            jobs: VecDeque::new(),
            slowdown: 2.0,
            in_flight: None,
            last: None,
            not_before: Duration::ZERO,
        }
    }

    pub fn push(&mut self, job: ReclaimJob) {
        // A job with nothing left to punch is unlinked, which a tail's must never be.
        if job.unlink || !job.range.is_empty() {
            self.jobs.push_back(job);
        }
    }

    pub fn queued_bytes(&self) -> u64 {
        self.jobs
            .iter()
            .map(|job| job.range.end - job.range.start)
            .sum()
    }

    /// Returns how many files wait to be unlinked.
    pub fn queued_files(&self) -> usize {
        self.jobs.iter().filter(|job| job.unlink).count()
    }

    /// Returns how long it takes to free so much within a window, if appends are not disturbed.
    pub fn time_to_spread(bytes: u64, window: Duration) -> Duration {
        let at = |rate: f64| Duration::from_secs_f64(bytes as f64 / rate);
        if window.is_zero() {
            at(MIN_PROMPT_RATE)
        } else {
            window.min(at(MIN_SPREAD_RATE))
        }
    }

    /// Returns the next step, or else when to ask again: `None` if there is nothing to wait for.
    pub fn poll(
        &mut self,
        urgency: Urgency,
        load: Load,
        now: Duration,
    ) -> Result<Step, Option<Duration>> {
        let Some(job) = self.jobs.front().filter(|_| self.in_flight.is_none()) else {
            return Err(None);
        };
        if job
            .in_use
            .as_ref()
            .is_some_and(|file| file.strong_count() > 0)
        {
            self.jobs.rotate_left(1);
            return Err(Some(now + IN_USE_RETRY));
        }
        let due = self.not_before.max(self.rested(urgency, load, now));
        if now < due {
            return Err(Some(due.min(now + MAX_REST)));
        }
        if self.last.is_some() {
            let limit = (load.usual_write * 2).max(load.usual_write + TOLERANCE);
            let factor = if load.slowest_write > limit {
                1.5
            } else {
                0.95
            };
            self.slowdown = (self.slowdown * factor).clamp(1.0, MAX_SLOWDOWN);
        }
        let slice = match urgency {
            // Each slice costs a sync, so only long ones can outrun a fast writer.
            Urgency::Pressed => SLICE_BYTES.max(load.ingest_bytes_per_second as f64 / 10.0),
            _ => SLICE_BYTES / self.slowdown,
        };
        let ReclaimJob {
            path,
            range,
            unlink,
            ..
        } = &self.jobs[0];
        let from = block_floor(range.end.saturating_sub(slice as u64)).max(range.start);
        let step = match range.is_empty() || *unlink && !self.paced {
            true => Step::Unlink(path.clone()),
            false => Step::PunchAndSync(path.clone(), from..range.end),
        };
        self.in_flight = Some((step.clone(), now));
        Ok(step)
    }

    /// Returns when the rest after the last slice ends. It counts from completion, so a slow disk slows
    /// us.
    fn rested(&self, urgency: Urgency, load: Load, now: Duration) -> Duration {
        let Some((bytes, took, ended)) = self.last else {
            return Duration::ZERO;
        };
        let rest_for =
            |rate: f64| Duration::from_secs_f64(bytes as f64 / rate).saturating_sub(took);
        let gentle = took.mul_f64(self.slowdown);
        let outrunning = 2.0 * load.ingest_bytes_per_second as f64;
        ended
            + match urgency {
                Urgency::Until(end) if now < end => {
                    let rate = self.queued_bytes() as f64 / (end - now).as_secs_f64();
                    // A disturbance slows it to a third at most, and the rate makes up for that later.
                    let slowed = rate / self.slowdown.sqrt();
                    rest_for(slowed.max(MIN_SPREAD_RATE))
                        .max(gentle)
                        .min(rest_for(MIN_SPREAD_RATE))
                }
                Urgency::Until(_) | Urgency::Prompt => gentle
                    .max(rest_for(MAX_PROMPT_RATE.max(outrunning)))
                    .min(rest_for(MIN_PROMPT_RATE)),
                Urgency::Pressed => took.min(rest_for(MIN_PROMPT_RATE.max(outrunning))),
            }
    }

    pub fn handle_done(&mut self, now: Duration) {
        let (step, began) = self.in_flight.take().expect("a step was in flight");
        match step {
            Step::PunchAndSync(_, range) => {
                self.last = Some((range.end - range.start, now - began, now));
                self.jobs[0].range.end = range.start;
                self.jobs
                    .pop_front_if(|job| job.range.is_empty() && !job.unlink);
            }
            Step::Unlink(_) => drop(self.jobs.pop_front()),
        }
        if self.jobs.is_empty() {
            self.last = None;
        }
    }

    /// The file is gone, has a second hard link or takes no holes: at most its name is left to remove.
    pub fn handle_unpunchable(&mut self) {
        let was_unlink = matches!(self.in_flight.take(), Some((Step::Unlink(_), _)));
        self.jobs[0].range = 0..0;
        self.jobs.pop_front_if(|job| was_unlink || !job.unlink);
    }

    /// Other files go first, and this one is tried again.
    pub fn handle_failed(&mut self, now: Duration) {
        self.in_flight = None;
        self.jobs.rotate_left(1);
        self.not_before = now + FAILURE_RETRY;
    }
}
