//! A pop's turn at one queue, on that queue's shard.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use ullage_engine::leases::{Receipt, Settlement, Step, Terms, Ticket, Watcher};
use ullage_engine::retention::Reason;
use ullage_engine::{AppendError, Found, QueueKey, QueueOffset, ReadError, ReadRequest, Timestamp};

use crate::broker::consume::ReadyQueues;
use crate::broker::filter;
use crate::broker::peer::Peer;
use crate::broker::shard::{Reading, Shard, ShardCommand, Shards};
use crate::error::RequestError;

pub(crate) struct Take {
    pub(super) terms: Terms,
    pub(super) filter: filter::Exact,
    pub(super) peer: Arc<Peer>,
    pub(super) reply: oneshot::Sender<Result<Turn, RequestError>>,
}

pub(super) enum Turn {
    Nothing,
    /// The pop asked for no message, and there are some.
    Available,
    /// The next message has so many bytes, and the pop has no room for it.
    TooLong(usize),
    Dead(Vec<Receipt>),
    Lent(Lent),
}

pub(crate) struct Batch {
    /// It is one of the topic's, or of a retry topic that RocketMQ had made for the group.
    pub(crate) queue: QueueKey,
    /// These are whole records. Their count of retries says how often they were delivered before.
    pub(crate) records: Vec<u8>,
    pub(crate) offsets: Vec<QueueOffset>,
}

/// A batch on its way to a front end. It is given back if it is dropped before it arrives.
pub(super) struct Lent {
    pub(super) batch: Batch,
    pub(super) rest: u64,
    group: Arc<str>,
    pop_time: Timestamp,
    shards: Shards,
}

impl Shard {
    pub(super) fn begin_take(
        &mut self,
        take: Take,
        (mut read, ttl): (ReadRequest, Option<Duration>),
        queues: Arc<ReadyQueues>,
    ) {
        let (group, queue) = (&take.terms.group, read.queue.clone());
        if self.offsets.is_closed {
            queues.wake(&queue);
            return drop(take.reply.send(Err(AppendError::Closing.into())));
        }
        let Some(offset) = self.offsets.committed(group, &queue) else {
            queues.begin_again();
            return drop(take.reply.send(Ok(Turn::Nothing)));
        };
        read.from = offset;
        read.not_before = ttl.map(|ttl| self.engine.ttl_cutoff(ttl, self.now));
        read.now = Some(self.now.wall);
        let bounds = self.engine.bounds(&queue.topic, queue.id);
        let step = (self.offsets.leases).begin_take(&take.terms, (read, bounds), queues, self.now);
        if let Some(cursor) = self.offsets.follow_leases(group, &queue) {
            (cursor.puller, cursor.pulled_at) = (Some(Arc::clone(&take.peer)), self.now.steady);
        }
        let turn = match step {
            Ok(Step::Read(ticket, read)) => {
                return self.read(read, Reading::Take(Box::new((take, ticket))));
            }
            Ok(Step::Nothing) => Ok(Turn::Nothing),
            Ok(Step::Available) => Ok(Turn::Available),
            Ok(Step::DeadLetter(receipts)) => Ok(Turn::Dead(receipts)),
            Err(error) => Err(error.into()),
        };
        let _ = take.reply.send(turn);
    }

    pub(in crate::broker::shard) fn finish_take(
        &mut self,
        (take, ticket): (Take, Ticket),
        outcome: Result<Found, ReadError>,
    ) {
        let (Take { terms, filter, .. }, queue) = (&take, ticket.queue().clone());
        let empty_turn = match &outcome {
            Ok(found) => Ok(found
                .too_long
                .map_or(Turn::Nothing, |it| Turn::TooLong(it as usize))),
            Err(error) => Err(error.clone().into()),
        };
        // What is lent after the last save of a stop would come twice.
        let found = outcome.ok().filter(|_| !self.offsets.is_closed);
        let end = found.as_ref().map(|it| it.bounds.end).unwrap_or_default();
        let is_wanted = |record: &ullage_engine::record::Record<'_>| filter.admits(record);
        let taken = (self.offsets.leases).end_take((terms, ticket), found, is_wanted, self.now);

        let mut rest = 0;
        if let Some(cursor) = self.offsets.follow_leases(&terms.group, &queue) {
            let lost = |wanted: Option<Reason>| {
                let of_kind =
                    (taken.lost.iter()).filter(|it| wanted.is_none_or(|kind| it.1 == kind));
                of_kind
                    .map(|(range, _)| range.end - range.start)
                    .sum::<u64>()
            };
            let (messages, traffic) = (taken.offsets.len() as u64, &mut cursor.traffic);
            traffic.messages += messages;
            traffic.pulls += u64::from(messages > 0);
            traffic.bytes += taken.records.len() as u64;
            traffic.filtered += taken.filtered;
            traffic.too_old += lost(Some(Reason::TtlExpired));
            traffic.sent_back += taken.retries;
            cursor.note_passed(taken.filtered + lost(None), self.now.steady);
            rest = end - cursor.pulled;
        }
        for (range, reason) in &taken.lost {
            self.note_losses(&terms.group, &queue, [range], *reason);
        }
        let turn = match taken.offsets.is_empty() {
            true => empty_turn,
            false => Ok(Turn::Lent(Lent {
                batch: Batch {
                    queue,
                    records: taken.records,
                    offsets: taken.offsets,
                },
                rest,
                group: Arc::clone(&terms.group),
                pop_time: terms.pop_time,
                shards: self.context.shards.clone(),
            })),
        };
        let _ = take.reply.send(turn);
    }
}

impl Lent {
    pub(super) fn deliver(mut self) -> Batch {
        Batch {
            queue: self.batch.queue.clone(),
            records: std::mem::take(&mut self.batch.records),
            offsets: std::mem::take(&mut self.batch.offsets),
        }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if self.batch.offsets.is_empty() {
            return;
        }
        let receipts = Vec::from_iter(self.batch.offsets.iter().map(|&offset| Receipt {
            queue: self.batch.queue.clone(),
            offset,
            pop_time: self.pop_time,
        }));
        let group = Arc::clone(&self.group);
        let give_back = ShardCommand::Call(Box::new(move |shard| {
            for receipt in &receipts {
                // A receipt that has gone stale meanwhile has nothing to give back.
                let _ = shard.settle_lease(&group, receipt, Settlement::GiveBack);
            }
        }));
        (self.shards).post(self.shards.owner(&self.batch.queue), vec![give_back]);
    }
}
