//! Divides the working part of `memoryBudget` among all that grows with load, and grants memory before it is taken.
//!
//! | Fortieths | Hold | When they are used up |
//! |--:|---|---|
//! | 21 | The engine's newest records, read cache and indexes | The engine's options say |
//! | 4 | Sends on their way to another shard | Sends are refused |
//! | 1 | Sends whose clients would not notice a refusal | Their connections wait |
//! | 3 | Long requests that are still arriving, for each protocol | Remoting's finish one at a time, and gRPC's wait |
//! | 1 | Other requests that are being worked on, with half for heartbeats and locks | Their connections wait |
//! | 2 | Records that are being copied for a retry or a commit | The copies wait |
//! | 4 | Long answers, from before they are read until they are sent | They wait, and a client that does not read is closed |
//! | 1 | Answers on their way to another shard | Pulls wait |
//! | 3 | Answers that clients have not read | Those clients get no more |

use std::sync::Arc;
use std::sync::atomic::AtomicIsize;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use ullage_engine::Options;

const ALL_PARTS: usize = 40;
/// An answer that is longer than this needs a permit. It is RocketMQ's limit for a whole pull.
pub(crate) const LONG_ANSWER_BYTES: usize = 256 << 10;
/// So many resolutions and send-backs are worked on at once. A stop waits for them all.
pub(crate) const MAX_COPIES: usize = 1024;
/// However small the budget, these two are large enough to keep the shards busy.
const MIN_CROSSING_ANSWERS_BYTES: usize = 1 << 20;
const MIN_REQUESTS_BYTES: usize = 8 << 20;

pub(crate) struct Budget {
    /// Each shard counts these four by itself, so that a send touches nothing that is shared.
    pub(crate) crossing_sends_bytes: usize,
    pub(crate) unheard_sends_bytes: usize,
    pub(crate) arriving_bytes: usize,
    pub(crate) crossing_answers_bytes: usize,
    /// All shards share the rest.
    pub(crate) urgent_requests: Pool,
    pub(crate) requests: Pool,
    pub(crate) copies: Pool,
    pub(crate) copy_places: Pool,
    pub(crate) long_answers: Pool,
    /// An answer exists before its socket turns out to be full, so this can fall below zero.
    pub(crate) unread_bytes_left: AtomicIsize,
}

/// A part of the budget. Those who wait for it are served in turn.
#[derive(Clone)]
pub(crate) struct Pool {
    free: Arc<Semaphore>,
    capacity: usize,
}

/// It gives its bytes back when it is dropped.
pub(crate) struct MemoryPermit {
    bytes: OwnedSemaphorePermit,
}

impl MemoryPermit {
    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        drop(
            self.bytes
                .split(self.bytes.num_permits().saturating_sub(bytes)),
        );
    }
}

impl Budget {
    /// Returns the engine's `shard_memory_bytes`, of which it takes 21/32, for a shard's share.
    pub(crate) fn engine_scale(share_bytes: usize) -> usize {
        share_bytes / ALL_PARTS * 32
    }

    pub(crate) fn new(options: &Options) -> Self {
        let of_shard = |parts| options.shard_memory_bytes / 32 * parts;
        let of_all = |parts| of_shard(parts) * options.shards;
        Self {
            crossing_sends_bytes: of_shard(4),
            unheard_sends_bytes: of_shard(1),
            arriving_bytes: of_shard(3),
            crossing_answers_bytes: of_shard(1).max(MIN_CROSSING_ANSWERS_BYTES),
            urgent_requests: Pool::new((of_all(1) / 2).max(MIN_REQUESTS_BYTES)),
            requests: Pool::new((of_all(1) / 2).max(MIN_REQUESTS_BYTES)),
            // A copy holds both the record and its draft.
            copies: Pool::new(of_all(2) / 2),
            copy_places: Pool::new(MAX_COPIES),
            long_answers: Pool::new(of_all(4)),
            unread_bytes_left: AtomicIsize::new(of_all(3) as isize),
        }
    }
}

impl Pool {
    pub(crate) fn new(capacity: usize) -> Self {
        let capacity = capacity.min(u32::MAX as usize);
        Self {
            free: Arc::new(Semaphore::new(capacity)),
            capacity,
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// What is larger than the whole pool gets all of it, so that no size is impossible.
    pub(crate) async fn take(&self, bytes: usize) -> MemoryPermit {
        let taken = Arc::clone(&self.free).acquire_many_owned(bytes.min(self.capacity) as u32);
        MemoryPermit {
            bytes: taken.await.expect("it is never closed"),
        }
    }

    pub(crate) fn try_take(&self, bytes: usize) -> Option<MemoryPermit> {
        let taken = Arc::clone(&self.free).try_acquire_many_owned(bytes.min(self.capacity) as u32);
        taken.ok().map(|bytes| MemoryPermit { bytes })
    }

    /// Says whether someone may be waiting. What is free is set aside for the first who does.
    pub(crate) fn is_used_up(&self) -> bool {
        self.free.available_permits() == 0
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_message_waits_for_room_and_none_is_too_long() {
        let pool = Pool::new(100);
        let first = pool.try_take(60).unwrap();
        assert!(!pool.is_used_up());
        let mut huge = Box::pin(pool.take(500));
        assert!((&mut huge).now_or_never().is_none() && pool.is_used_up());
        assert!(pool.try_take(1).is_none());
        drop(first);
        drop(huge.now_or_never().unwrap());
        assert!(!pool.is_used_up());
    }
}
