//! Where one group stands in one queue, and what it has been given from it.

use std::ops::Add;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::leases::Standing;
use ullage_engine::{Bounds, QueueOffset};

use super::reset::Reset;
use crate::broker::peer::Peer;

/// Times are on the steady clock.
#[derive(Clone)]
pub(crate) struct Cursor {
    /// The next message that the group wants. Before its first commit, where it began to pull.
    pub(crate) offset: QueueOffset,
    pub(crate) is_committed: bool,
    /// When the offset last moved, or the queue last changed hands.
    pub(crate) still_since: Duration,
    /// One past what was last handed out.
    pub(crate) pulled: QueueOffset,
    pub(crate) puller: Option<Arc<Peer>>,
    pub(crate) pulled_at: Duration,
    pub(crate) traffic: Deliveries,
    pub(crate) reset: Option<Reset>,
    /// This is set while the group pops. Its offset is then its oldest unacknowledged message.
    pub(crate) pop: Option<Standing>,
}

/// Counts since the broker started. They fall only when a group's offsets are deleted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Deliveries {
    /// What pulls were answered with, and its bytes as stored.
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    /// The pulls that were given any.
    pub(crate) pulls: u64,
    /// What pulls stepped over because of the filter, and because of the TTL.
    pub(crate) filtered: u64,
    pub(crate) too_old: u64,
    /// How far commits have moved ahead, over messages of all three kinds. Under POP each counts
    /// as it is acknowledged or stepped over.
    pub(crate) passed: u64,
    /// What handlers failed, and the part of it that had used up its retries.
    pub(crate) sent_back: u64,
    pub(crate) dead_letters: u64,
}

impl Cursor {
    pub(crate) fn new(offset: QueueOffset, is_committed: bool, now: Duration) -> Box<Self> {
        Box::new(Self {
            offset,
            is_committed,
            still_since: now,
            pulled: offset,
            puller: None,
            pulled_at: now,
            traffic: Deliveries::default(),
            reset: None,
            pop: None,
        })
    }

    pub(crate) fn committed(&self) -> Option<QueueOffset> {
        self.is_committed.then_some(self.offset)
    }

    /// Its last puller, while that is connected.
    pub(crate) fn live_puller(&self) -> Option<&Arc<Peer>> {
        self.puller.as_ref().filter(|peer| !peer.is_closed())
    }

    pub(crate) fn commit(&mut self, offset: QueueOffset, bounds: Bounds, now: Duration) {
        if offset != self.offset {
            self.traffic.passed += offset - self.offset.max(bounds.start);
            (self.offset, self.still_since) = (offset, now);
        }
        self.is_committed = true;
    }

    /// A POP group is done with so many messages.
    pub(crate) fn note_passed(&mut self, messages: u64, now: Duration) {
        if messages > 0 {
            (self.traffic.passed, self.still_since) = (self.traffic.passed + messages, now);
        }
    }

    pub(crate) fn begin_pull(&mut self, peer: &Arc<Peer>, from: QueueOffset, now: Duration) {
        if !self.puller.as_ref().is_some_and(|it| Arc::ptr_eq(it, peer)) {
            (self.puller, self.still_since) = (Some(Arc::clone(peer)), now);
        }
        (self.pulled, self.pulled_at) = (from, now);
    }
}

impl Deliveries {
    pub(crate) fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(self, other: Self, each: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            messages: each(self.messages, other.messages),
            bytes: each(self.bytes, other.bytes),
            pulls: each(self.pulls, other.pulls),
            filtered: each(self.filtered, other.filtered),
            too_old: each(self.too_old, other.too_old),
            passed: each(self.passed, other.passed),
            sent_back: each(self.sent_back, other.sent_back),
            dead_letters: each(self.dead_letters, other.dead_letters),
        }
    }
}

impl Add for Deliveries {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}
