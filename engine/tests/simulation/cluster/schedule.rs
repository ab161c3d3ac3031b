//! Lets the hosts wait on one clock. Each round polls them all, and time leaps when none has moved.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::select;

use crate::world::World;

pub(super) struct Schedule {
    world: Rc<World>,
    /// This is the earliest time at which someone wants another round.
    next: Cell<Duration>,
}

impl Schedule {
    pub(super) fn new(world: &Rc<World>) -> Self {
        Self {
            world: Rc::clone(world),
            next: Cell::default(),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.world.now().steady
    }

    pub(super) fn wake_at(&self, due: Duration) {
        self.next.update(|next| next.min(due));
    }

    /// What has just happened may let someone else go on.
    pub(super) fn stir(&self) {
        self.next.set(Duration::ZERO);
    }

    /// Says whether the time has come. If not, there will be a round when it has.
    pub(super) fn is_due(&self, due: Duration) -> bool {
        let is_due = due <= self.now();
        self.wake_at(if is_due { Duration::ZERO } else { due });
        is_due
    }

    pub(super) fn end_round(&self) {
        let now = self.now();
        let span = match self.next.get().saturating_sub(now) {
            Duration::ZERO => Duration::from_millis(self.world.one_in(8).into()),
            idle => idle,
        };
        self.world.model().clock.advance(span, false);
        self.next.set(now + span + Duration::from_secs(1));
    }

    /// Waits until `look` finds something, for at most `limit`.
    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        mut look: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let deadline = self.now() + limit;
        poll_fn(|_| match look() {
            None if !self.is_due(deadline) => Poll::Pending,
            found => {
                self.stir();
                Poll::Ready(found)
            }
        })
        .await
    }

    pub(super) async fn until(&self, mut is_met: impl FnMut() -> bool) {
        let forever = Duration::MAX - self.now();
        self.within(forever, || is_met().then_some(())).await;
    }

    pub(super) async fn sleep(&self, span: Duration) {
        self.within(span, || None::<()>).await;
    }
}

/// Runs both until one ends.
pub(super) async fn race<T>(one: impl Future<Output = T>, other: impl Future<Output = T>) -> T {
    select(pin!(one), pin!(other)).await.factor_first().0
}
