//! The two clocks, as the engine wants them.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use ullage_engine::{Now, Timestamp};

/// The steady clock counts from its first reading, so it is also the broker's uptime.
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn now() -> Now {
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now {
        wall: Timestamp(0) + wall,
        steady: steady(),
    }
}

pub(crate) fn steady() -> Duration {
    STARTED.elapsed()
}

/// With a span of zero it only lets the other tasks run, where a timer would wait for its next tick.
pub(crate) async fn sleep(span: Duration) {
    match span.is_zero() {
        true => tokio::task::yield_now().await,
        false => tokio::time::sleep(span).await,
    }
}

/// With no deadline, it never returns.
pub(crate) async fn sleep_until(deadline: Option<Duration>) {
    match deadline {
        Some(steady) => tokio::time::sleep_until((*STARTED + steady).into()).await,
        None => std::future::pending().await,
    }
}

/// A time as people and the admin API read it.
pub(crate) fn civil(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.0).unwrap_or(jiff::Timestamp::MAX)
}
