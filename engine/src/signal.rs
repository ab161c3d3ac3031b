//! Wakes one task of the same thread, with no runtime.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};

use futures_util::future::select;

/// If it is raised while no one waits, the next wait ends at once.
#[derive(Default)]
pub(crate) struct Signal {
    is_raised: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Signal {
    pub(crate) fn raise(&self) {
        self.is_raised.set(true);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub(crate) async fn wait(&self) {
        poll_fn(|context| {
            if self.is_raised.take() {
                return Poll::Ready(());
            }
            self.waker.set(Some(context.waker().clone()));
            Poll::Pending
        })
        .await;
    }

    pub(crate) async fn wait_at_most(&self, timeout: impl Future<Output = ()>) {
        select(pin!(self.wait()), pin!(timeout)).await;
    }
}
