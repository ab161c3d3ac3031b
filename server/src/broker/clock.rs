//! The two clocks, as the engine wants them.

use std::time::{Duration, Instant, SystemTime};

use ullage_engine::{Now, Timestamp};

#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Instant,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self {
            started: Instant::now(),
        }
    }

    pub(super) fn now(self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now {
            wall: Timestamp(0) + wall,
            steady: self.steady(),
        }
    }

    pub(super) fn steady(self) -> Duration {
        self.started.elapsed()
    }

    /// Never ends, given no deadline.
    pub(super) async fn sleep_until(self, deadline: Option<Duration>) {
        match deadline {
            Some(steady) => tokio::time::sleep_until((self.started + steady).into()).await,
            None => std::future::pending().await,
        }
    }
}

/// A time as people and the admin API read it.
pub(super) fn civil(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.0).unwrap_or(jiff::Timestamp::MAX)
}
