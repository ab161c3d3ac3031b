//! A pull: checked on the connection's shard, then read, and kept waiting if need be, by the queue's.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::retention::{Loss, Reason};
use ullage_engine::{Bounds, Found, QueueKey, QueueOffset, ReadError, ReadRequest};
use ullage_protocol::response::*;
use ullage_protocol::{Fields, request};

use super::pull_access::{Claim, check_read};
use super::{Mail, Reading, Shard};
use crate::broker::budget::{LONG_MESSAGE_BYTES, MemoryPermit};
use crate::broker::node::check_queue_id;
use crate::broker::peer::{Hold, Ticket};
use crate::broker::refused::Refused;
use crate::broker::{names, subscription};

/// The bits of a pull's `sysFlag`.
const COMMITS: i32 = 1;
const MAY_WAIT: i32 = 2;
const HAS_SUBSCRIPTION: i32 = 4;

const MAX_WAIT: Duration = Duration::from_secs(60);

pub(in crate::broker) struct Pull {
    ticket: Ticket,
    _hold: Hold,
    group: Arc<str>,
    /// Its `from` moves past what the filter rejects while the pull waits.
    pub(super) request: ReadRequest,
    asked_from: i64,
    /// Set if it goes by a heartbeat's subscription, which may change while it waits.
    claim: Option<Claim>,
    ttl: Option<Duration>,
    /// For the long message that it is about to read.
    permit: Option<MemoryPermit>,
    /// Taken when the pull begins. Applied again after a wait, it would undo later commits.
    commit: Option<QueueOffset>,
    /// Until when it may wait for a message, on the steady clock.
    pub(super) deadline: Duration,
}

impl Pull {
    pub(super) fn is_abandoned(&self) -> bool {
        self.ticket.peer.is_closed()
    }

    /// The shard of its connection.
    pub(super) fn home(&self) -> usize {
        self.ticket.peer.home
    }
}

impl Shard {
    pub(super) fn pull(
        &mut self,
        ticket: Ticket,
        hold: Hold,
        fields: &Fields<'_>,
    ) -> Result<(), Refused> {
        let (node, peer) = (&self.node, &ticket.peer);
        if ticket.code == request::LITE_PULL_MESSAGE && !node.settings.features.lite_pulls {
            let remark = "lite pull consumers are off; set litePullMessageEnable=true";
            return Err(Refused::new(NO_PERMISSION, remark));
        }
        let readable = check_read(node, fields.text("consumerGroup")?, fields.text("topic")?)?;
        readable.check_broadcast(peer)?;
        let (topic, config) = (&readable.topic, &readable.config);
        let id = check_queue_id(topic, fields.parse("queueId")?, config.read_queue_nums)?;
        let flags: i32 = fields.parse("sysFlag")?;
        let text = |name| fields.get(name).unwrap_or_default();
        let kind = text("expressionType");
        let (claim, filter) = if flags & HAS_SUBSCRIPTION == 0 {
            let claim = Claim {
                version: fields.optional("subVersion")?.unwrap_or(0),
                is_by_tags: matches!(kind, "" | "TAG"),
            };
            (Some(claim), readable.filter(node, peer, claim)?)
        } else {
            let features = &node.settings.features;
            (
                None,
                subscription::compile(kind, text("subscription"), features)?,
            )
        };
        let asked_from: i64 = fields.parse("queueOffset")?;
        let max_messages = fields.parse::<i32>("maxMsgNums")?.max(1) as u32;
        let commit = fields
            .optional::<i64>("commitOffset")?
            .filter(|_| flags & COMMITS != 0);
        let wait = fields
            .optional::<i64>("suspendTimeoutMillis")?
            .filter(|_| flags & MAY_WAIT != 0);

        let mut request = ReadRequest::new(
            QueueKey::new(readable.topic, id),
            QueueOffset(asked_from.max(0) as u64),
            max_messages,
        );
        self.transfer.bound(&mut request);
        request.max_first_bytes = LONG_MESSAGE_BYTES;
        let is_tool = names::is_tool_group(&readable.group);
        let pull = Pull {
            ticket,
            _hold: hold,
            group: readable.group,
            request: ReadRequest { filter, ..request },
            claim,
            permit: None,
            asked_from,
            // Tools look at messages, and do not consume them.
            ttl: crate::ttl::of(&config.attributes).filter(|_| !is_tool),
            commit: commit
                .and_then(|offset| offset.try_into().ok())
                .map(QueueOffset),
            deadline: self.now.steady
                + Duration::from_millis(wait.unwrap_or(0).max(0) as u64).min(MAX_WAIT),
        };
        self.route(
            self.node.owner(&pull.request.queue),
            Mail::Pull(Box::new(pull)),
        );
        Ok(())
    }

    pub(super) fn begin_pull(&mut self, mut pull: Box<Pull>) {
        if self.redirect(&pull) {
            return;
        }
        let (queue, peer, now) = (&pull.request.queue, &pull.ticket.peer, self.now.steady);
        let bounds = self.engine.bounds(&queue.topic, queue.id);
        if let Some(offset) = pull.commit.take()
            && let Err(refused) =
                (self.offsets).commit(&pull.group, queue, offset, bounds, peer.id, now)
        {
            let code = request::UPDATE_CONSUMER_OFFSET;
            self.node.unseen.note(peer, code, &refused, now);
        }
        let from = pull.request.from.clamp(bounds.start, bounds.end);
        let cursor = match self.offsets.cursor_mut(&pull.group, queue) {
            None if !names::is_tool_group(&pull.group) => {
                self.offsets.follow(&pull.group, queue, from, now)
            }
            cursor => cursor,
        };
        if let Some(cursor) = cursor {
            cursor.begin_pull(peer, from, now);
        }
        self.read_for(pull);
    }

    pub(super) fn wake_pulls(&mut self, queue: &QueueKey) {
        for pull in self.waiting.take(queue) {
            self.resume_pull(pull);
        }
    }

    /// For a pull that was waiting when the offset of `group` was reset.
    pub(super) fn redirect_or_resume(&mut self, pull: Box<Pull>, group: &str) {
        if *pull.group != *group || !self.redirect(&pull) {
            self.resume_pull(pull);
        }
    }

    /// Answers a pull that has not followed a reset, and says whether it did.
    fn redirect(&mut self, pull: &Pull) -> bool {
        let ReadRequest { queue, from, .. } = &pull.request;
        let (place, peer) = ((&*pull.group, queue), pull.ticket.peer.id);
        let target = (self.offsets).redirect(place, peer, (*from, pull.commit), self.now.steady);
        if let Some(target) = target {
            let bounds = self.engine.bounds(&queue.topic, queue.id);
            self.answer_pull(pull, PULL_OFFSET_MOVED, target, bounds, &[]);
        }
        target.is_some()
    }

    /// Permissions and subscriptions may have changed while it waited.
    pub(super) fn resume_pull(&mut self, mut pull: Box<Pull>) {
        let (node, peer) = (&self.node, &pull.ticket.peer);
        let checked =
            check_read(node, &pull.group, &pull.request.queue.topic).and_then(|readable| {
                readable.check_broadcast(peer)?;
                let filter = pull.claim.map(|claim| readable.filter(node, peer, claim));
                filter.transpose()
            });
        match checked {
            Ok(Some(filter)) => pull.request.filter = filter,
            Ok(None) => {}
            Err(refused) => return self.answer(&pull.ticket, Err(refused)),
        }
        self.read_for(pull);
    }

    pub(super) fn read_for(&mut self, mut pull: Box<Pull>) {
        pull.request.not_before = pull.ttl.map(|ttl| self.engine.ttl_cutoff(ttl, self.now));
        pull.request.now = Some(self.now.wall);
        let ReadRequest { queue, from, .. } = &pull.request;
        let bounds = self.engine.bounds(&queue.topic, queue.id);
        if pull.is_abandoned() {
            return;
        }
        if pull.asked_from < 0 || !(bounds.start..=bounds.end).contains(from) {
            self.answer_pull(
                &pull,
                PULL_OFFSET_MOVED,
                (*from).clamp(bounds.start, bounds.end),
                bounds,
                &[],
            );
        } else if pull.ticket.peer.is_behind() {
            self.answer_pull(&pull, PULL_RETRY_IMMEDIATELY, *from, bounds, &[]);
        } else if *from < bounds.end && self.is_way_full(pull.home()) {
            self.hold_back(pull);
        } else {
            self.read(pull.request.clone(), Reading::Pull(pull));
        }
    }

    pub(super) fn finish_pull(&mut self, mut pull: Box<Pull>, outcome: Result<Found, ReadError>) {
        let mut found = match outcome {
            Ok(found) => found,
            Err(error) => return self.answer(&pull.ticket, Err(error.into())),
        };
        if pull.ticket.peer.is_behind() {
            return self.answer_pull(
                &pull,
                PULL_RETRY_IMMEDIATELY,
                pull.request.from,
                found.bounds,
                &[],
            );
        }
        if found.messages > 0 && self.is_way_full(pull.home()) {
            return self.hold_back(pull);
        }
        self.transfer.cut(&mut found, self.node.recent_after());
        for hole in &found.holes {
            self.note_loss(&pull, hole, Reason::Damaged);
        }
        if !found.too_old.is_empty() {
            self.note_loss(&pull, &found.too_old, Reason::TtlExpired);
        }
        self.note_progress(&pull, &found);
        let permit = pull.permit.take();
        pull.request.max_first_bytes = LONG_MESSAGE_BYTES;
        if let Some(bytes) = found.too_long {
            pull.request.from = found.next;
            return self.read_with_permit(pull, bytes);
        }
        let code = if found.messages > 0 {
            SUCCESS
        } else if found.next < found.bounds.end || !found.too_old.is_empty() {
            PULL_RETRY_IMMEDIATELY
        } else if self.now.steady < pull.deadline {
            pull.request.from = found.next;
            let queue = &pull.request.queue;
            if found.next < self.engine.bounds(&queue.topic, queue.id).end {
                return self.read_for(pull);
            }
            let Err(pull) = self.waiting.insert(pull, self.now.steady) else {
                return;
            };
            let remark = "too many pulls are waiting on this broker; use fewer queues or groups";
            return self.answer(&pull.ticket, Err(Refused::new(FLOW_CONTROL, remark)));
        } else if found.next.0 == pull.asked_from as u64 {
            PULL_NOT_FOUND
        } else {
            PULL_RETRY_IMMEDIATELY
        };
        self.answer_pull(&pull, code, found.next, found.bounds, &found.records);
        if let Some(permit) = permit {
            let peer = Arc::clone(&pull.ticket.peer);
            let keep = move |shard: &mut Self| {
                (shard.outputs).keep_until_sent(&peer, permit, shard.now.steady);
            };
            self.route(pull.home(), Mail::Call(Box::new(keep)));
        }
    }

    /// The connection's allowance for pulls bounds how many wait here.
    fn read_with_permit(&mut self, mut pull: Box<Pull>, bytes: u32) {
        let (node, here) = (Arc::clone(&self.node), self.number);
        tokio::task::spawn_local(async move {
            pull.permit = Some(node.long_messages.clone().take(bytes).await);
            pull.request.max_first_bytes = bytes as usize;
            let read = move |shard: &mut Self| shard.resume_pull(pull);
            node.post(here, vec![Mail::Call(Box::new(read))]);
        });
    }

    fn note_progress(&mut self, Pull { group, request, .. }: &Pull, found: &Found) {
        if found.next > request.from
            && let Some(cursor) = self.offsets.cursor_mut(group, &request.queue)
        {
            let (messages, too_old) = (
                u64::from(found.messages),
                found.too_old.end - found.too_old.start,
            );
            cursor.pulled = found.next;
            cursor.traffic.messages += messages;
            cursor.traffic.pulls += u64::from(messages > 0);
            cursor.traffic.bytes += found.records.len() as u64;
            cursor.traffic.too_old += too_old;
            cursor.traffic.filtered +=
                (found.next - request.from).saturating_sub(messages + too_old);
        }
    }

    fn note_loss(&mut self, pull: &Pull, range: &Range<QueueOffset>, reason: Reason) {
        self.losses.push(Loss {
            group: Some(Arc::clone(&pull.group)),
            queue: pull.request.queue.clone(),
            from: range.start,
            to: range.end,
            reason,
            time: self.now.wall,
            by: None,
            undelivered: None,
        });
    }

    fn answer_pull(
        &mut self,
        pull: &Pull,
        code: i32,
        next: QueueOffset,
        bounds: Bounds,
        records: &[u8],
    ) {
        self.empty_pulls += u64::from(records.is_empty());
        self.reply(&pull.ticket, |out| {
            out.reserve(records.len() + 256);
            pull.ticket
                .respond(out, code, None)
                .field("nextBeginOffset", next.0)
                .field("minOffset", bounds.start.0)
                .field("maxOffset", bounds.end.0)
                .field("suggestWhichBrokerId", 0)
                .finish(records);
        });
    }
}
