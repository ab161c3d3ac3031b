//! The engine reads no clock: callers pass these in.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The wall clock has *jumped* if it was stepped by more than this.
pub(crate) const SMALL_STEP: Duration = Duration::from_secs(5);

/// Milliseconds since 1970 on the wall clock.
#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize,
)]
pub struct Timestamp(pub i64);

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For what is stored. It may jump either way.
    pub wall: Timestamp,
    /// For waiting: the time since some fixed moment of this run.
    pub steady: Duration,
}

impl Timestamp {
    /// The time since `earlier`; zero if that is in the future.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl Now {
    /// What the wall clock would show at `later`, had it not jumped since this moment.
    pub(crate) fn carried_to(self, later: Self) -> Timestamp {
        self.wall + later.steady.saturating_sub(self.steady)
    }
}

fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self {
            wall: self.wall + span,
            steady: self.steady + span,
        }
    }
}
