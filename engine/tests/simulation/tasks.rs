//! Just enough of an async runtime for the seed to choose which task runs next.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

pub(crate) struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    woken: Arc<Woken>,
}

struct Woken(AtomicBool);

/// Holds one value for the one task that waits for it.
pub(crate) struct Slot<T> {
    value: Cell<Option<T>>,
    waker: RefCell<Option<Waker>>,
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Task {
    pub(crate) fn new(future: impl Future<Output = ()> + 'static) -> Self {
        Self {
            future: Box::pin(future),
            woken: Arc::new(Woken(true.into())),
        }
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.woken.0.load(Relaxed)
    }

    pub(crate) fn poll(&mut self) -> Poll<()> {
        self.woken.0.store(false, Relaxed);
        let waker = Waker::from(Arc::clone(&self.woken));
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }
}

impl<T> Slot<T> {
    pub(crate) fn new() -> Rc<Self> {
        Rc::new(Self {
            value: Cell::new(None),
            waker: RefCell::new(None),
        })
    }

    pub(crate) fn put(&self, value: T) {
        self.value.set(Some(value));
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub(crate) async fn take(self: Rc<Self>) -> T {
        poll_fn(|context| {
            self.waker.replace(Some(context.waker().clone()));
            self.value.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
