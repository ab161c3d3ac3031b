//! How other threads have work done on the main one.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{spawn_local, yield_now};
use ullage_engine::AppendError;

use super::Broker;
use crate::error::RequestError;

type Work = Box<dyn FnOnce(Rc<Broker>) -> LocalBoxFuture<'static, ()> + Send>;

/// Says when work begins. None begins before earlier work that is prompt.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Pace {
    Prompt,
    /// Crowds bring such work. It begins one piece at a time, and prompt work goes in between.
    InTurn,
}

/// Its mailbox has no bound of its own. Each caller holds a permit or a connection's place.
#[derive(Clone)]
pub(crate) struct BrokerHandle(mpsc::UnboundedSender<(Pace, Work)>);

impl BrokerHandle {
    /// This must be called on the main thread.
    pub(crate) fn new(broker: &Rc<Broker>) -> Self {
        let (sender, mut inbox) = mpsc::unbounded_channel::<(Pace, Work)>();
        let (line, mut waiting) = mpsc::unbounded_channel();
        let broker = Rc::clone(broker);
        spawn_local(async move {
            while let Some((pace, work)) = inbox.recv().await {
                let work = work(Rc::clone(&broker));
                match pace {
                    Pace::Prompt => drop(spawn_local(work)),
                    Pace::InTurn => drop(line.send(work)),
                }
            }
        });
        spawn_local(async move {
            while let Some(work) = waiting.recv().await {
                spawn_local(work);
                yield_now().await;
            }
        });
        Self(sender)
    }

    /// Work begins in the order of these calls. It is dropped if the broker has stopped.
    pub(crate) fn spawn(&self, work: impl AsyncFnOnce(Rc<Broker>) + Send + 'static) {
        self.spawn_at(Pace::Prompt, work);
    }

    /// Work of one pace begins in the order of these calls.
    pub(crate) fn spawn_at(&self, pace: Pace, work: impl AsyncFnOnce(Rc<Broker>) + Send + 'static) {
        let work: Work = Box::new(|broker| Box::pin(work(broker)));
        let _ = self.0.send((pace, work));
    }

    /// The work runs to its end, even if no one waits for it.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Rc<Broker>) -> Result<T, RequestError> + Send + 'static,
    ) -> Result<T, RequestError> {
        let (reply, answer) = oneshot::channel();
        self.spawn(async |broker| drop(reply.send(work(broker).await)));
        answer
            .await
            .unwrap_or_else(|_| Err(AppendError::Closing.into()))
    }
}
