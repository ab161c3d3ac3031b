//! The log as the deferred messages' machines see it, and the signals that wake them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use ullage_engine::deferred::records::{HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use ullage_engine::deferred::{LogAccess, LogReader, Transactions};
use ullage_engine::record::Draft;
use ullage_engine::retention::Loss;
use ullage_engine::{Appended, Found, ReadError, ReadRequest, Refusal, Timestamp, shard_of};

use super::node::Node;
use super::refused::Refused;
use super::shard::Reading;

#[derive(Default)]
pub(super) struct Signals {
    pub(super) levels: Notify,
    pub(super) timers: Notify,
    pub(super) halves: Notify,
    pub(super) open_transactions: AtomicUsize,
    pub(super) lost: Notify,
    /// What the machines have lost and the ledger has yet to take, which it does after each step.
    losses: Mutex<Vec<Loss>>,
}

impl Signals {
    pub(super) fn grew(&self, topic: &str) {
        match topic {
            SCHEDULE_TOPIC => self.levels.notify_one(),
            TIMER_TOPIC => self.timers.notify_one(),
            HALF_TOPIC => self.halves.notify_one(),
            _ => {}
        }
    }

    pub(super) fn take_losses(&self) -> Vec<Loss> {
        std::mem::take(&mut self.losses())
    }

    fn losses(&self) -> MutexGuard<'_, Vec<Loss>> {
        self.losses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn check_room_for_half(&self) -> Result<(), Refused> {
        if self.open_transactions.load(Relaxed) >= Transactions::MAX_OPEN {
            return Err(Refused::unavailable(format!(
                "{} transactions await their resolutions, which is the limit; end them, or bring their producers back",
                Transactions::MAX_OPEN
            )));
        }
        Ok(())
    }
}

impl LogReader for Node {
    fn now(&self) -> Timestamp {
        self.clock.now().wall
    }

    async fn read(&self, request: ReadRequest) -> Result<Found, ReadError> {
        let owner = self.owner(&request.queue);
        self.await_shard(owner, |shard, reply| {
            shard.read(request, Reading::Call(reply))
        })
        .await
    }
}

impl LogAccess for Node {
    async fn append(&self, draft: Draft) -> Result<Appended, Refusal> {
        let first = draft.records().next();
        let owner = first.map_or(0, |record| {
            shard_of(record.topic(), record.queue_id(), self.options.shards)
        });
        self.await_shard(owner, |shard, reply| shard.append_own(draft, reply))
            .await
    }

    /// A queue that consumers no longer read gives way to one that they do.
    fn destination(&self, topic: &str, queue_id: u32) -> Option<u32> {
        Some(queue_id % self.topics.load().get(topic)?.read_queue_nums.max(1))
    }

    fn record_loss(&self, loss: Loss) {
        self.deferred.losses().push(loss);
        self.deferred.lost.notify_one();
    }
}
