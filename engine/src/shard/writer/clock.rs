//! Remembers how the wall clock was set when messages were stored, so that a jump ahead does not
//! age them.

use std::time::Duration;

use crate::time::SMALL_STEP;
use crate::{Now, Shard, Timestamp};

/// When it is full the two oldest are joined, which only makes messages seem younger.
const MAX_SETTINGS: usize = 16;

/// This has the last moment at which each setting of the clock was used, oldest first. Each is further
/// ahead than the one before: an older one that is ahead of a newer one could decide nothing.
#[derive(Default)]
pub(super) struct ClockHistory(Vec<Now>);

impl ClockHistory {
    pub(super) fn note(&mut self, now: Now) {
        let is_ahead = |last: &mut Now| last.carried_to(now) + SMALL_STEP >= now.wall;
        while self.0.pop_if(is_ahead).is_some() {}
        if self.0.len() == MAX_SETTINGS {
            let oldest = self.0.remove(0);
            self.0[0].wall = oldest.carried_to(self.0[0]);
        }
        self.0.push(now);
    }
}

impl<A, R> Shard<A, R> {
    /// What was stored before this has outlived `ttl`, whichever way the clock has jumped since.
    pub fn ttl_cutoff(&self, ttl: Duration, now: Now) -> Timestamp {
        let settings = self.writer.clock.0.iter();
        let recent = settings.filter(|last| now.steady.saturating_sub(last.steady) < ttl);
        let times = recent.map(|last| last.carried_to(now));
        let slowest = times.filter(|&time| time + SMALL_STEP < now.wall).min();
        slowest.unwrap_or(now.wall) - ttl
    }

    /// Takes all that is stored so far to have been stored by the clock that reads `now`.
    pub fn trust_clock(&mut self, now: Now) {
        self.writer.clock = ClockHistory(vec![now]);
    }
}
