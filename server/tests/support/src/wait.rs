use std::thread;
use std::time::{Duration, Instant};

/// Long, because the machine may be busy: tests judge what happens and not how fast.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `condition` holds, and panics after a minute.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_within(WAIT_TIMEOUT, what, condition);
}

#[track_caller]
pub(crate) fn wait_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < limit,
            "waited {limit:?} in vain for {what}"
        );
        thread::sleep(Duration::from_millis(5));
    }
}
