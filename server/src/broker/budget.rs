//! Memory for long messages on their way to consumers, which is granted before they are read.
//!
//! One such message can be wanted by hundreds of groups at once, and each answer is a copy of it.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A message that is longer than this needs a permit. It is RocketMQ's limit for a whole pull.
pub(super) const LONG_MESSAGE_BYTES: usize = 256 << 10;

/// All shards share it. Those who wait are served in turn.
#[derive(Clone)]
pub(super) struct Budget {
    free: Arc<Semaphore>,
    capacity_bytes: u32,
}

/// Gives its bytes back when it is dropped.
pub(super) struct MemoryPermit {
    _bytes: OwnedSemaphorePermit,
}

impl Budget {
    pub(super) fn new(capacity_bytes: usize) -> Self {
        let capacity_bytes = u32::try_from(capacity_bytes).unwrap_or(u32::MAX);
        Self {
            free: Arc::new(Semaphore::new(capacity_bytes as usize)),
            capacity_bytes,
        }
    }

    /// A message that is longer than the whole budget gets all of it.
    pub(super) async fn take(self, bytes: u32) -> MemoryPermit {
        let taken = self.free.acquire_many_owned(bytes.min(self.capacity_bytes));
        MemoryPermit {
            _bytes: taken.await.expect("it is never closed"),
        }
    }

    /// Whether someone may be waiting. What is free is set aside for the first who does.
    pub(super) fn is_used_up(&self) -> bool {
        self.free.available_permits() == 0
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_message_waits_for_room_and_none_is_too_long() {
        let budget = Budget::new(100);
        let first = budget.clone().take(60).now_or_never().unwrap();
        assert!(!budget.is_used_up());
        let mut huge = Box::pin(budget.clone().take(500));
        assert!((&mut huge).now_or_never().is_none() && budget.is_used_up());
        assert!(budget.clone().take(1).now_or_never().is_none());
        drop(first);
        drop(huge.now_or_never().unwrap());
        assert!(!budget.is_used_up());
    }
}
