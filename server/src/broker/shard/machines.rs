//! Hosts the machines of this shard's queues. A transaction's resolution goes straight to the
//! shard of the half messages, and its checks leave from there.

use std::rc::Rc;
use std::sync::Arc;

use tokio::task::spawn_local;
use ullage_engine::deferred::records::{HALF_TOPIC, REAL_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use ullage_engine::deferred::{CheckBack, Deferred, Progress, Resolution, ResolutionError};
use ullage_engine::record::Record;
use ullage_engine::record::properties::UNIQUE_KEY;
use ullage_engine::retention::Loss;
use ullage_engine::{LogOffset, QueueOffset, shard_of};
use ullage_protocol::{Fields, Form, FrameWriter, MessageId, request};

use super::log::ShardLog;
use super::send_back::check_access;
use super::{Mail, Shard};
use crate::broker::acl::Account;
use crate::broker::deferred::{self, Machines};
use crate::broker::node::Node;
use crate::broker::peer::{Answer, Hold, Peer, Ticket};
use crate::broker::refused::{Refused, quote};

/// A damaged store cannot make up more delay levels than this.
const MAX_LEVEL_QUEUES: u32 = 1024;

pub(super) fn restore(node: &Node, shard: usize, progress: &Progress, levels: u32) -> Rc<Machines> {
    let rules = deferred::rules(&node.settings, &node.options);
    let deferred = Deferred::new(rules, progress, levels, |queue| node.owner(queue) == shard);
    Rc::new(Machines::new(deferred))
}

impl Shard {
    pub(in crate::broker) fn restore_machines(&mut self, progress: &Progress) {
        let queues = self.engine.all_bounds().map(|(queue, _)| queue);
        let levels = queues.filter(|queue| *queue.topic == *SCHEDULE_TOPIC);
        let levels = levels.map(|queue| queue.id.min(MAX_LEVEL_QUEUES - 1) + 1);
        self.machines = restore(&self.node, self.number, progress, levels.max().unwrap_or(0));
    }

    /// `pick` finds the producer that a group's next check goes to.
    pub(in crate::broker) fn start_machines(
        &self,
        pick: impl AsyncFn(Arc<str>) -> Option<Arc<Peer>> + 'static,
    ) {
        self.spawn(async |machines, log| machines.run_levels(log).await);
        if self.owner_of(TIMER_TOPIC) == self.number {
            self.spawn(async |machines, log| machines.run_timers(log).await);
        }
        if self.owner_of(HALF_TOPIC) == self.number {
            self.spawn(async |machines, log| {
                let ask = |producer, check: CheckBack<'_>| check_back(&log.node, &producer, &check);
                let open_count = &log.node.open_transactions;
                machines.run_transactions(log, open_count, pick, ask).await
            });
        }
    }

    /// Runs `work` as a task on this shard's thread.
    pub(in crate::broker) fn spawn(&self, work: impl AsyncFnOnce(&Machines, &ShardLog) + 'static) {
        let (machines, log) = (Rc::clone(&self.machines), Rc::clone(&self.log));
        spawn_local(async move { work(&machines, &log).await });
    }

    pub(in crate::broker) fn deferred_progress(&self) -> Progress {
        self.machines.deferred.progress()
    }

    pub(in crate::broker) fn take_deferred_losses(&mut self) -> Vec<Loss> {
        self.log.take_losses()
    }

    pub(in crate::broker) fn level_progress(&self) -> Vec<(u32, QueueOffset)> {
        Vec::from_iter(self.machines.deferred.levels.progress())
    }

    pub(super) fn end_transaction(
        &mut self,
        (ticket, hold): (Ticket, Hold),
        fields: &Fields<'_>,
        account: Option<Arc<Account>>,
    ) -> Result<(), Refused> {
        let resolution = match fields.parse("commitOrRollback")? {
            0 => {
                self.answer(&ticket, Ok(Answer::success()));
                return Ok(());
            }
            8 => Resolution::Commit,
            12 => Resolution::Rollback,
            other => {
                return Err(Refused::invalid(format!(
                    "commitOrRollback is {other}; give 8, 12, or 0 for unknown"
                )));
            }
        };
        let group = fields.text("producerGroup")?.to_owned();
        let id = QueueOffset(fields.parse("tranStateTableOffset")?);
        let log_offset = LogOffset(fields.parse("commitLogOffset")?);
        let resolve = move |shard: &mut Self| {
            let machines = Rc::clone(&shard.machines);
            shard.answer_later(ticket, hold, async move |log, ticket| {
                let transactions = &machines.deferred.transactions;
                if account.is_some() {
                    let bytes = transactions.record_of(log, id).await;
                    let bytes = bytes.map_err(Refused::unavailable)?.unwrap_or_default();
                    let half = Record::parse(&bytes)
                        .ok_or_else(|| Refused::failed("no half message is open at that offset"))?;
                    let topic = half.property(REAL_TOPIC).unwrap_or(half.topic());
                    check_access(ticket, account.as_deref(), |it| it.check_send(topic))?;
                }
                let half = (id, log_offset);
                match transactions.decide(log, &group, half, resolution).await {
                    Ok(()) => Ok(Answer::success()),
                    Err(ResolutionError::Retryable(error)) => Err(Refused::unavailable(error)),
                    Err(error) => Err(Refused::failed(format!(
                        "{resolution:?} of half message {id} by group {} is ignored: {error}",
                        quote(&group)
                    ))),
                }
            });
        };
        self.route(self.owner_of(HALF_TOPIC), Mail::Call(Box::new(resolve)));
        Ok(())
    }

    fn owner_of(&self, topic: &str) -> usize {
        shard_of(topic, 0, self.node.options.shards)
    }
}

/// Says whether the check was sent.
fn check_back(node: &Node, producer: &Arc<Peer>, check: &CheckBack<'_>) -> bool {
    let (record, account) = (&check.record, producer.account.load());
    // Any client can join a producer group, and a check holds the whole message.
    let may_see = (account.as_ref()).is_none_or(|it| it.check_send(record.topic()).is_ok());
    if !may_see || producer.is_behind() || producer.is_closed() {
        return false;
    }
    let id = MessageId {
        host: record.message().store_host,
        log_offset: check.log_offset.0,
    }
    .to_string();
    let unique_key = record.property(UNIQUE_KEY).unwrap_or(&id);
    let mut frame = Vec::new();
    FrameWriter::request(
        &mut frame,
        Form::Json,
        request::CHECK_TRANSACTION_STATE,
        0,
        true,
    )
    .field("topic", record.topic())
    .field("tranStateTableOffset", check.id.0)
    .field("commitLogOffset", check.log_offset.0)
    .field("msgId", unique_key)
    .field("transactionId", unique_key)
    .field("offsetMsgId", &id)
    .field("bname", &node.settings.broker_name)
    .finish(record.bytes());
    node.write_to(producer, frame);
    true
}
