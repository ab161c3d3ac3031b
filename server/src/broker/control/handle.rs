//! How other threads have work done on the main one.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use ullage_engine::AppendError;

use super::Broker;
use crate::error::RequestError;

type Work = Box<dyn FnOnce(Rc<Broker>) -> LocalBoxFuture<'static, ()> + Send>;

/// Its mailbox has no bound of its own. Each caller holds a permit or a connection's place.
#[derive(Clone)]
pub(crate) struct BrokerHandle(mpsc::UnboundedSender<Work>);

impl BrokerHandle {
    /// This must be called on the main thread.
    pub(crate) fn new(broker: &Rc<Broker>) -> Self {
        let (sender, mut inbox) = mpsc::unbounded_channel::<Work>();
        let broker = Rc::clone(broker);
        spawn_local(async move {
            while let Some(work) = inbox.recv().await {
                spawn_local(work(Rc::clone(&broker)));
            }
        });
        Self(sender)
    }

    /// Work begins in the order of these calls. It is dropped if the broker has stopped.
    pub(crate) fn spawn(&self, work: impl AsyncFnOnce(Rc<Broker>) + Send + 'static) {
        let _ = self.0.send(Box::new(|broker| Box::pin(work(broker))));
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
