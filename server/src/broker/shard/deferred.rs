//! Hosts the machines of this shard's queues. A transaction's resolution goes straight to the
//! shard of the half messages, and its checks leave from there.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::spawn_local;
use ullage_engine::deferred::LogReader;
use ullage_engine::deferred::records::{HALF_TOPIC, REAL_TOPIC, TIMER_TOPIC};
use ullage_engine::deferred::{CheckBack, Deferred, Progress, Resolution, ResolutionError};
use ullage_engine::record::Record;
use ullage_engine::retention::Loss;
use ullage_engine::{LogOffset, QueueKey, QueueOffset, ReadRequest, shard_of};

use super::context::{ControlCommand, ShardContext};
use super::log::{SHORT_RECORD_BYTES, ShardLog};
use super::mailbox::Shards;
use super::{Appending, Reading, Shard, ShardCommand};
use crate::account::Account;
use crate::broker::budget::MemoryPermit;
use crate::broker::deferred::rules;
use crate::broker::peer::{Peer, ReplyTo, RequestPermit};
use crate::broker::response::{Notice, Response};
use crate::error::{RequestError, quote};

/// A producer has decided on the half message that it knows by these two offsets.
pub(crate) struct EndTransaction {
    pub(crate) group: String,
    pub(crate) id: QueueOffset,
    pub(crate) log_offset: LogOffset,
    pub(crate) resolution: Resolution,
}

pub(super) fn restore(
    context: &ShardContext,
    progress: &Progress,
    engine: &ullage_engine::Shard<Appending, Reading>,
) -> Rc<Deferred> {
    let rules = rules(&context.settings.initial, &context.settings.options);
    Rc::new(Deferred::new(rules, progress, engine))
}

impl Shard {
    pub(crate) fn restore_machines(&mut self, progress: &Progress) {
        self.machines = restore(&self.context, progress, &self.engine);
    }

    pub(crate) fn start_machines(&self) {
        self.spawn(async |machines, log| machines.run_levels(log).await);
        if self.owner_of(TIMER_TOPIC) == self.number {
            self.spawn(async |machines, log| machines.run_timers(log).await);
        }
        if self.owner_of(HALF_TOPIC) == self.number {
            self.spawn(async |machines, log| {
                let ShardContext {
                    shards,
                    control,
                    counters,
                    ..
                } = &log.context;
                let pick = async |group| {
                    let picked = control.ask(|reply| ControlCommand::PickProducer(group, reply));
                    picked.await.ok()?
                };
                let ask = |producer, check: CheckBack<'_>| check_back(shards, &producer, &check);
                let report = |open| counters.open_transactions.store(open, Relaxed);
                machines.run_transactions(log, pick, ask, report).await
            });
        }
    }

    /// Runs `work` as a task on this shard's thread.
    pub(crate) fn spawn(&self, work: impl AsyncFnOnce(&Deferred, &ShardLog) + 'static) {
        let (machines, log) = (Rc::clone(&self.machines), Rc::clone(&self.log));
        spawn_local(async move { work(&machines, &log).await });
    }

    pub(crate) fn take_deferred_losses(&mut self) -> Vec<Loss> {
        self.log.take_losses()
    }

    pub(crate) fn level_progress(&self) -> Vec<(u32, QueueOffset)> {
        Vec::from_iter(self.machines.levels.progress())
    }

    pub(crate) fn end_transaction(
        &mut self,
        admitted: (ReplyTo, RequestPermit),
        request: EndTransaction,
        account: Option<Arc<Account>>,
    ) {
        let EndTransaction {
            group,
            id,
            log_offset,
            resolution,
        } = request;
        let resolve = move |shard: &mut Self| {
            let machines = Rc::clone(&shard.machines);
            shard.answer_later(admitted, async move |log, reply| {
                let transactions = &machines.transactions;
                let _memory = reserve_for_half(log, id).await?;
                if account.is_some() {
                    let bytes = transactions.record_of(log, id).await;
                    let bytes = bytes
                        .map_err(RequestError::unavailable)?
                        .unwrap_or_default();
                    let half = Record::parse(&bytes).ok_or_else(|| {
                        RequestError::failed("no half message is open at that offset")
                    })?;
                    let topic = half.property(REAL_TOPIC).unwrap_or(half.topic());
                    reply.check_access(account.as_deref(), |it| it.check_send(topic))?;
                }
                let half = (id, log_offset);
                match transactions.decide(log, &group, half, resolution).await {
                    Ok(()) => Ok(Response::Done),
                    Err(ResolutionError::Retryable(error)) => Err(RequestError::unavailable(error)),
                    Err(error) => Err(RequestError::failed(format!(
                        "{resolution:?} of half message {id} by group {} is ignored: {error}",
                        quote(&group)
                    ))),
                }
            });
        };
        self.route(
            self.owner_of(HALF_TOPIC),
            ShardCommand::Call(Box::new(resolve)),
        );
    }

    fn owner_of(&self, topic: &str) -> usize {
        shard_of(topic, 0, self.context.shards.count())
    }
}

/// A commit is a few bytes, and makes the shard read and copy a message of any size.
async fn reserve_for_half(
    log: &ShardLog,
    id: QueueOffset,
) -> Result<Option<MemoryPermit>, RequestError> {
    let listing = ReadRequest::listing(QueueKey::new(HALF_TOPIC, 0), id, 1);
    let found = log.read(listing).await.map_err(RequestError::unavailable)?;
    let bytes = match found.listed.first() {
        Some(half) if half.offset == id => half.size,
        // It has been carried forward, to a place that only the machine knows.
        Some(_) => log.context.settings.options.max_message_bytes,
        None => 0,
    };
    if bytes as usize <= SHORT_RECORD_BYTES {
        return Ok(None);
    }
    Ok(Some(log.context.budget.copies.take(bytes as usize).await))
}

/// Says whether the check was sent.
fn check_back(shards: &Shards, producer: &Arc<Peer>, check: &CheckBack<'_>) -> bool {
    // Any client can join a producer group, and a check holds the whole message.
    let account = producer.account.load();
    (account.as_ref()).is_none_or(|it| it.check_send(check.record.topic()).is_ok())
        && shards.notify(producer, Notice::CheckTransaction(check))
}
