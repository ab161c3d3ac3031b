//! A group that pops, and what is promised to it. One of its queues is read in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::leases::{Receipt, Settlement, Step, Taken, Terms, Watcher};
use ullage_engine::record::Record;
use ullage_engine::retention::{Ledger, Loss};
use ullage_engine::{LogOffset, QueueKey, QueueOffset, ReadRequest};

use crate::broker::{Broker, Phase};
use crate::messages::QUEUES;

pub(crate) const POP_GROUP: &str = "leasing";
pub(crate) const POP_TOPIC: &str = QUEUES[0].0;
const ORDERED_QUEUE: u32 = 1;

#[derive(Default)]
pub(crate) struct PopModel {
    /// Only some seeds have the group, since it changes what retention may do.
    pub(crate) is_on: bool,
    /// The group has finished these, or a queue's leases have given them up for dead.
    acked: BTreeSet<LogOffset>,
    /// This run has taken these acks.
    acked_in_run: BTreeSet<LogOffset>,
    /// A save has covered these. It is `None` once a journal of leases has been harmed.
    saved: Option<BTreeSet<LogOffset>>,
    /// This run has lent these, until then.
    lent: BTreeMap<(QueueKey, QueueOffset), (LogOffset, Duration)>,
}

struct Nobody;

impl Watcher for Nobody {
    fn wake(&self, _: &QueueKey) {}
}

pub(crate) fn popped_queues() -> impl Iterator<Item = QueueKey> {
    let own = QUEUES.into_iter().filter(|(topic, _)| *topic == POP_TOPIC);
    own.map(|(topic, id)| QueueKey::new(topic, id))
}

impl PopModel {
    pub(crate) fn new(is_on: bool) -> Self {
        Self {
            is_on,
            saved: Some(BTreeSet::new()),
            ..Self::default()
        }
    }

    pub(crate) fn started(&mut self) {
        (self.acked_in_run, self.lent) = Default::default();
    }

    pub(crate) fn journal_harmed(&mut self) {
        self.saved = None;
    }

    /// The group will never get this message again.
    pub(crate) fn check_finished(
        &self,
        (queue, offset): (&QueueKey, QueueOffset),
        at: LogOffset,
        ledger: &Ledger,
    ) {
        let is_recorded = |loss: &Loss| {
            (loss.from..loss.to).contains(&offset)
                && (loss.group.as_deref(), &loss.queue) == (Some(POP_GROUP), queue)
        };
        assert!(
            !self.is_on
                || *queue.topic != *POP_TOPIC
                || self.acked.contains(&at)
                || ledger.entries().any(is_recorded),
            "{offset} of {queue} is lost to {POP_GROUP}, unacknowledged and with no record"
        );
    }

    fn delivered(&mut self, queue: &QueueKey, taken: &Taken, now: Duration, terms: &Terms) {
        if terms.is_ordered && !taken.offsets.is_empty() {
            let mut out = self.lent.iter().filter(|((other, _), _)| other == queue);
            assert!(
                out.all(|(_, (_, until))| *until <= now) && taken.offsets.is_sorted(),
                "{queue} gives a message while another is out"
            );
        }
        for record in Record::all(&taken.records) {
            let (offset, at) = (record.queue_offset(), record.log_offset());
            assert!(record.is_intact(), "a retry's checksum is wrong");
            assert!(
                !self.acked_in_run.contains(&at) && !self.saved.iter().any(|it| it.contains(&at)),
                "{offset} of {queue} comes again after its ack"
            );
            let before = self
                .lent
                .insert((queue.clone(), offset), (at, now + terms.invisible));
            assert!(
                before.is_none_or(|(_, until)| until <= now),
                "{offset} of {queue} is lent twice at once"
            );
        }
    }
}

impl Broker {
    /// Takes from a queue, and finishes most of that, or `all`.
    pub(crate) async fn pop(&self, queue: QueueKey, all: bool) {
        let (node, world) = (&self.node, &self.node.world);
        let terms = Terms {
            group: POP_GROUP.into(),
            pop_time: world.now().wall,
            invisible: world.span(world.pick(&[100, 2000])),
            holder: None,
            max_deliveries: u32::MAX,
            is_ordered: queue.id == ORDERED_QUEUE,
            attempt_id: None,
        };
        let Some(taken) = self.take(&queue, &terms, all).await else {
            return;
        };
        for record in Record::all(&taken.records) {
            if !all {
                node.pause(world.span(20)).await;
            }
            let settlement = match world.below(8) {
                _ if all => Settlement::Ack,
                0 => continue,
                1 => Settlement::HideFor(world.span(500)),
                _ => Settlement::Ack,
            };
            let receipt = Receipt {
                queue: queue.clone(),
                offset: record.queue_offset(),
                pop_time: terms.pop_time,
            };
            self.settle(&receipt, record.log_offset(), settlement);
        }
    }

    async fn take(&self, queue: &QueueKey, terms: &Terms, all: bool) -> Option<Taken> {
        let (node, world) = (&self.node, &self.node.world);
        let key = queue.clone();
        let bounds = node.call_shards(move |shard| shard.bounds(&key.topic, key.id));
        let bounds = bounds.await[queue.shard(node.options.shards)];
        if self.phase.get() == Phase::Closed {
            return None;
        }
        let from = node.readers.borrow()[POP_TOPIC][POP_GROUP]
            .get(&queue.id)
            .copied();
        let most = if all { 32 } else { world.pick(&[1, 3, 32]) };
        let read = (
            ReadRequest::new(queue.clone(), from.unwrap_or_default(), most),
            bounds,
        );
        let step =
            (node.leases.borrow_mut()).begin_take(terms, read, Arc::new(Nobody), world.now());
        node.follow_leases(queue);
        let Step::Read(ticket, request) = step.unwrap() else {
            return None;
        };
        let found = node.fetch(request).await.ok();
        let (found, now) = (
            found.filter(|_| self.phase.get() < Phase::Closed),
            world.now(),
        );
        let taken = (node.leases.borrow_mut()).end_take((terms, ticket), found, |_| true, now);
        self.saver
            .record(Vec::from_iter(taken.lost.iter().map(|(range, reason)| {
                Loss::new(
                    Some(POP_GROUP.into()),
                    queue.clone(),
                    range.clone(),
                    *reason,
                    now.wall,
                )
            })));
        node.follow_leases(queue);
        if !node.is_deposed() {
            let model = &mut world.model().pop;
            // What has left the queue holds up nothing.
            model
                .lent
                .retain(|(other, offset), _| other != queue || *offset >= bounds.start);
            model.delivered(queue, &taken, now.steady, terms);
        }
        Some(taken)
    }

    fn settle(&self, receipt: &Receipt, at: LogOffset, settlement: Settlement) {
        let (node, now) = (&self.node, self.node.world.now());
        if self.phase.get() == Phase::Closed {
            return;
        }
        let outcome =
            (node.leases.borrow_mut()).settle(&POP_GROUP.into(), receipt, settlement, now);
        node.follow_leases(&receipt.queue);
        let (is_deposed, place) = (node.is_deposed(), (receipt.queue.clone(), receipt.offset));
        let model = &mut node.world.model().pop;
        if settlement == Settlement::Ack {
            model.acked.insert(at);
        }
        match settlement {
            _ if is_deposed || outcome != Ok(true) => {}
            Settlement::HideFor(span) => drop(model.lent.insert(place, (at, now.steady + span))),
            _ => {
                model.lent.remove(&place);
                model.acked_in_run.insert(at);
            }
        }
    }

    /// Once a save has ended, and the followers have it, no ack from before it repeats.
    pub(crate) async fn confirm_acks(&self) {
        let node = &self.node;
        if node.is_deposed() {
            return;
        }
        let acks = node.world.model().pop.acked_in_run.clone();
        if self.saver.save_offsets().await.is_ok()
            && self.saver.confirm().await
            && !node.is_deposed()
        {
            node.world
                .model()
                .pop
                .saved
                .iter_mut()
                .for_each(|it| it.extend(&acks));
        }
    }

    /// A clean stop keeps every ack.
    pub(crate) fn note_acks_saved(&self) {
        let model = &mut self.node.world.model().pop;
        model
            .saved
            .iter_mut()
            .for_each(|it| it.extend(&model.acked_in_run));
    }

    /// All that the leases have passed over was acknowledged, or is on record.
    pub(crate) fn audit_leases(&self) {
        let (node, model) = (&self.node, self.node.world.model());
        for queue in popped_queues().filter(|_| model.pop.is_on) {
            let offset = node.readers.borrow()[POP_TOPIC][POP_GROUP]
                .get(&queue.id)
                .copied();
            let unacked = node.leases.borrow().unacked(POP_GROUP, &queue);
            let next = unacked
                .as_ref()
                .map_or(offset.unwrap_or_default(), |it| it.next);
            let in_flight =
                BTreeSet::from_iter(unacked.iter().flat_map(|it| it.in_flight(QueueOffset(0))));
            for (offset, at) in model
                .stored_below(&queue, next)
                .filter(|it| !in_flight.contains(&it.0))
            {
                (model.pop).check_finished((&queue, offset), at, &self.saver.losses().ledger);
            }
        }
    }
}
