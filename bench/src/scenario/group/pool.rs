//! A member's handler threads, as bookkeeping.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// Handler threads that each take the same time for a job, so that jobs end in the order given.
pub(super) struct Pool<J> {
    threads: usize,
    time: Duration,
    /// Each job comes with the time when it was given.
    waiting: VecDeque<(Instant, J)>,
    /// Each job comes with the time when it ends.
    running: VecDeque<(Instant, J)>,
}

impl<J> Pool<J> {
    pub(super) fn new(threads: u32, time: Duration) -> Self {
        Self {
            threads: threads as usize,
            time,
            waiting: VecDeque::new(),
            running: VecDeque::new(),
        }
    }

    pub(super) fn push(&mut self, job: J, now: Instant) {
        match self.running.len() < self.threads {
            true => self.running.push_back((now + self.time, job)),
            false => self.waiting.push_back((now, job)),
        }
    }

    /// A job that has ended, and when. Its thread went on from then, however late this is asked.
    pub(super) fn poll_ended(&mut self, now: Instant) -> Option<(Instant, J)> {
        let (ended, job) = self.running.pop_front_if(|(end, _)| *end <= now)?;
        if let Some((given, next)) = self.waiting.pop_front() {
            self.running.push_back((given.max(ended) + self.time, next));
        }
        Some((ended, job))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.running.front().map(|&(end, _)| end)
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Drops the other jobs, unless they have begun.
    pub(super) fn retain(&mut self, is_wanted: impl Fn(&J) -> bool) {
        self.waiting.retain(|(_, job)| is_wanted(job));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_threads_over_time_jobs_a_second_however_seldom_it_is_asked() {
        let start = Instant::now();
        let mut pool = Pool::new(2, Duration::from_millis(200));
        (0..100).for_each(|job| pool.push(job, start));
        let now = start + Duration::from_secs(3);
        let ended = std::iter::from_fn(|| pool.poll_ended(now));
        assert!(ended.map(|(_, job)| job).eq(0..30));
        assert_eq!(pool.deadline(), Some(now + Duration::from_millis(200)));
    }
}
