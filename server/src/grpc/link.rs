//! What the calls of one connection share, and the count of what its client has yet to read.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Notify;

use super::FrontEnd;
use crate::broker::budget::MemoryPermit;
use crate::broker::peer::Peer;
use crate::broker::shard::{Pops, ShardContext, ShardDriver};
use crate::serving::entrance::Side;

/// So many calls need no place on the shard, so that other clients' floods cannot shut a client out.
const RESERVED_CALLS: usize = 16;

/// It lives on its connection's shard. The connection's task ends a *period* at a fixed interval.
pub(super) struct Link {
    pub(super) front_end: Arc<FrontEnd>,
    pub(super) driver: Rc<ShardDriver>,
    pub(super) pops: Pops,
    pub(super) peer: Arc<Peer>,
    pub(super) side: Side,
    open_calls: Cell<usize>,
    period: Cell<usize>,
    last_active_period: Cell<usize>,
    /// So many answers of the even and of the odd periods are unsent.
    unsent_answers: [Cell<usize>; 2],
    has_caught_up: Notify,
    stops: Notify,
}

/// A call is open until this is dropped.
pub(super) struct OpenCall {
    link: Rc<Link>,
    _place: Option<MemoryPermit>,
}

/// Counts bytes against a peer and the budget, until it is dropped.
pub(super) struct UnsentBytes(Arc<Peer>, usize);

/// An answer that its client must read before the next period ends.
pub(super) struct UnsentAnswer {
    link: Rc<Link>,
    period: usize,
    bytes: Option<UnsentBytes>,
}

impl Link {
    pub(super) fn new(
        front_end: Arc<FrontEnd>,
        driver: Rc<ShardDriver>,
        peer: Peer,
        side: Side,
    ) -> Rc<Self> {
        let pops = driver.shard.borrow().pops();
        Rc::new(Self {
            front_end,
            pops,
            driver,
            peer: Arc::new(peer),
            side,
            open_calls: Cell::new(0),
            period: Cell::new(0),
            last_active_period: Cell::new(0),
            unsent_answers: Default::default(),
            has_caught_up: Notify::new(),
            stops: Notify::new(),
        })
    }

    pub(super) fn context(&self) -> &ShardContext {
        &self.front_end.context
    }

    pub(super) fn open_call(self: &Rc<Self>) -> Option<OpenCall> {
        let places = &self.front_end.calls[self.peer.home];
        let _place = match self.open_calls.get() {
            ..RESERVED_CALLS => None,
            _ => Some(places.try_take(1)?),
        };
        self.open_calls.update(|calls| calls + 1);
        self.last_active_period.set(self.period.get());
        Some(OpenCall {
            link: Rc::clone(self),
            _place,
        })
    }

    pub(super) fn count_answer(self: &Rc<Self>, bytes: usize) -> UnsentAnswer {
        let period = self.period.get();
        self.unsent_answers[period % 2].update(|answers| answers + 1);
        UnsentAnswer {
            link: Rc::clone(self),
            period,
            bytes: Some(UnsentBytes::new(Arc::clone(&self.peer), bytes)),
        }
    }

    /// Waits while the client has much to read, so that its calls add no more.
    pub(super) async fn catch_up(&self) {
        while self.peer.is_behind() {
            self.has_caught_up.notified().await;
        }
    }

    /// Says whether the client has read all the answers of the period before this one.
    pub(super) fn end_period(&self) -> bool {
        if self.open_calls.get() > 0 {
            self.last_active_period.set(self.period.get());
        }
        self.period.update(|period| period + 1);
        self.unsent_answers[self.period.get() % 2].get() == 0
    }

    pub(super) fn idle_periods(&self) -> usize {
        self.period.get() - self.last_active_period.get()
    }

    pub(super) fn is_stopping(&self) -> bool {
        *self.front_end.is_stopping.borrow()
    }

    /// Waiting here, and not on the front end, keeps the shards' calls off a common lock.
    pub(super) async fn stopping(&self) {
        if !self.is_stopping() {
            self.stops.notified().await;
        }
    }

    pub(super) fn note_stop(&self) {
        self.stops.notify_waiters();
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.link.open_calls.update(|calls| calls - 1);
    }
}

impl UnsentBytes {
    pub(super) fn new(peer: Arc<Peer>, bytes: usize) -> Self {
        peer.unsent_bytes.fetch_add(bytes, Relaxed);
        (peer.budget.unread_bytes_left).fetch_sub(bytes as isize, Relaxed);
        Self(peer, bytes)
    }
}

impl Drop for UnsentBytes {
    fn drop(&mut self) {
        let Self(peer, bytes) = self;
        peer.unsent_bytes.fetch_sub(*bytes, Relaxed);
        (peer.budget.unread_bytes_left).fetch_add(*bytes as isize, Relaxed);
    }
}

impl Drop for UnsentAnswer {
    fn drop(&mut self) {
        let link = &self.link;
        link.unsent_answers[self.period % 2].update(|answers| answers - 1);
        self.bytes = None;
        if !link.peer.is_behind() {
            link.has_caught_up.notify_waiters();
        }
    }
}
