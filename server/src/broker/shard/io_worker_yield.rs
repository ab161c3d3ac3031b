//! A durable write is finished by a worker of the kernel's on the shard's own core, which would
//! wait for the end of a busy shard's time slice if the shard did not yield to it.

use std::time::{Duration, Instant};

/// A yield that takes longer than this went to another program, and not to the kernel's worker.
const LONG_YIELD: Duration = Duration::from_micros(500);
/// After one, the shard keeps its core to itself for this long.
const YIELD_REST: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct IoWorkerYield {
    rests_until: Option<Instant>,
}

impl IoWorkerYield {
    pub(super) fn yield_core(&mut self) {
        let began = Instant::now();
        if self.rests_until.is_none_or(|end| began >= end) {
            std::thread::yield_now();
            self.rests_until = (began.elapsed() > LONG_YIELD).then(|| Instant::now() + YIELD_REST);
        }
    }
}
