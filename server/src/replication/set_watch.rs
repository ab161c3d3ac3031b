//! Keeps this replica's view of its set up to date, and takes its commands to the controllers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use ullage_engine::replication::{ReplicaSet, SetCommand};

use crate::controller::Client;

/// A failover does not wait for this. Only an operator's wish and a deposed leader's news do.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct SetWatch {
    client: Client,
    broker_name: Arc<str>,
    newest: watch::Sender<ReplicaSet>,
    is_failing: Arc<AtomicBool>,
}

impl SetWatch {
    pub(crate) fn new(client: Client, broker_name: &str) -> Self {
        Self {
            client,
            broker_name: broker_name.into(),
            newest: watch::Sender::default(),
            is_failing: Arc::default(),
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<ReplicaSet> {
        self.newest.subscribe()
    }

    pub(crate) fn newest(&self) -> ReplicaSet {
        self.newest.borrow().clone()
    }

    pub(crate) fn is_answered(&self) -> bool {
        !self.is_failing.load(Relaxed)
    }

    /// Returns the set just after the command. A command that fails may still take effect later.
    pub(crate) async fn propose(&self, command: SetCommand) -> anyhow::Result<ReplicaSet> {
        let (set, outcome) = self.client.propose(&self.broker_name, command).await?;
        self.learn(&set);
        outcome?;
        Ok(set)
    }

    /// It never returns.
    pub(crate) async fn keep_polling(self) {
        loop {
            let outcome = self.client.read(&self.broker_name).await;
            let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
            match outcome {
                Ok(set) => {
                    self.learn(&set);
                    if was_failing {
                        tracing::info!("the controllers answer again");
                    }
                }
                Err(_) if was_failing => {}
                Err(error) => {
                    tracing::warn!("there is no failover until the controllers answer: {error:#}")
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Answers can overtake each other.
    fn learn(&self, set: &ReplicaSet) {
        self.newest.send_if_modified(|newest| {
            let is_newer = set.version > newest.version;
            if is_newer {
                newest.clone_from(set);
            }
            is_newer
        });
    }
}
