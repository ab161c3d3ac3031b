//! A pull: checked on the connection's shard, then read, and kept waiting if need be, by the queue's.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use ullage_engine::retention::{Loss, Reason};
use ullage_engine::{Bounds, Found, QueueKey, QueueOffset, ReadError, ReadRequest};

use super::{Reading, Shard, ShardCommand};
use crate::broker::budget::{LONG_ANSWER_BYTES, MemoryPermit};
use crate::broker::consume::{Claim, PullFilter, PullRequest};
use crate::broker::metadata::check_queue_id;
use crate::broker::peer::{ReplyTo, RequestKind};
use crate::broker::response::{PullStatus, Pulled, Response};
use crate::error::{ErrorKind, RequestError};
use crate::names;

const MAX_WAIT: Duration = Duration::from_secs(60);
/// A client gives a pull up after 30 seconds. One that is answered later would be read for nothing.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Pull {
    reply: ReplyTo,
    _admission: MemoryPermit,
    group: Arc<str>,
    /// Its `from` moves past what the filter rejects while the pull waits.
    pub(super) request: ReadRequest,
    asked_from: Option<QueueOffset>,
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
        self.reply.peer.is_closed()
    }

    /// The shard of its connection.
    pub(super) fn home(&self) -> usize {
        self.reply.peer.home
    }
}

impl Shard {
    /// `bytes` is the size of the request as it arrived.
    pub(crate) fn pull(
        &mut self,
        reply: ReplyTo,
        asked: PullRequest<'_>,
        bytes: usize,
    ) -> Result<(), RequestError> {
        let (access, peer) = (&self.context.access, &reply.peer);
        let _admission = peer.admit_pull(bytes)?;
        let readable = access.check(asked.group, asked.topic)?;
        readable.check_broadcast(peer)?;
        let (topic, config) = (&readable.topic, &readable.config);
        let id = check_queue_id(topic, asked.queue_id, config.read_queue_nums)?;
        let (claim, filter) = match asked.filter {
            PullFilter::Subscribed(claim) => (Some(claim), access.filter(&readable, peer, claim)?),
            PullFilter::Given { kind, expression } => {
                let features = &self.context.settings.initial.features;
                (
                    None,
                    crate::broker::filter::compile(kind, expression, features)?,
                )
            }
        };
        let queue = QueueKey::new(readable.topic, id);
        let mut request =
            ReadRequest::new(queue, asked.from.unwrap_or_default(), asked.max_messages);
        self.transfer.bound(&mut request);
        request.max_first_bytes = LONG_ANSWER_BYTES;
        let is_tool = names::is_tool_group(&readable.group);
        let pull = Pull {
            reply,
            _admission,
            group: readable.group,
            request: ReadRequest { filter, ..request },
            claim,
            permit: None,
            asked_from: asked.from,
            // Tools look at messages, and do not consume them.
            ttl: crate::ttl::of(&config.attributes).filter(|_| !is_tool),
            commit: asked.commit,
            deadline: self.now.steady + asked.wait.min(MAX_WAIT),
        };
        self.route(
            self.context.shards.owner(&pull.request.queue),
            ShardCommand::Pull(Box::new(pull)),
        );
        Ok(())
    }

    pub(super) fn begin_pull(&mut self, mut pull: Box<Pull>) {
        if self.redirect(&pull) {
            return;
        }
        let (queue, peer, now) = (&pull.request.queue, &pull.reply.peer, self.now.steady);
        let bounds = self.engine.bounds(&queue.topic, queue.id);
        if let Some(offset) = pull.commit.take()
            && let Err(error) =
                (self.offsets).commit(&pull.group, queue, offset, bounds, peer.id, now)
        {
            (self.context.counters.unseen).note_as(RequestKind::CommitOffset, &pull.reply, &error);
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

    /// Tells every waiting pull and pop to come again, since its connection is leaving this broker.
    pub(crate) fn dismiss_pulls(&mut self) {
        self.polls.dismiss();
        while let Some(pull) = self.waiting.pop_expired(Duration::MAX) {
            self.answer_with_nothing(&pull);
        }
    }

    fn answer_with_nothing(&mut self, pull: &Pull) {
        let ReadRequest { queue, from, .. } = &pull.request;
        let bounds = self.engine.bounds(&queue.topic, queue.id);
        self.answer_pull(pull, PullStatus::PullAgain, *from, bounds, Vec::new());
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
        let (place, peer) = ((&*pull.group, queue), pull.reply.peer.id);
        let target = (self.offsets).redirect(place, peer, (*from, pull.commit), self.now.steady);
        if let Some(target) = target {
            let bounds = self.engine.bounds(&queue.topic, queue.id);
            self.answer_pull(pull, PullStatus::OffsetMoved, target, bounds, Vec::new());
        }
        target.is_some()
    }

    /// Permissions and subscriptions may have changed while it waited.
    pub(super) fn resume_pull(&mut self, mut pull: Box<Pull>) {
        let (access, peer) = (&self.context.access, &pull.reply.peer);
        let checked = access
            .check(&pull.group, &pull.request.queue.topic)
            .and_then(|readable| {
                readable.check_broadcast(peer)?;
                let filter = pull
                    .claim
                    .map(|claim| access.filter(&readable, peer, claim));
                filter.transpose()
            });
        match checked {
            Ok(Some(filter)) => pull.request.filter = filter,
            Ok(None) => {}
            Err(error) => return self.answer(&pull.reply, Err(error)),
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
        if pull.asked_from.is_none() || !(bounds.start..=bounds.end).contains(from) {
            self.answer_pull(
                &pull,
                PullStatus::OffsetMoved,
                (*from).clamp(bounds.start, bounds.end),
                bounds,
                Vec::new(),
            );
        } else if pull.reply.peer.is_behind() {
            self.answer_pull(&pull, PullStatus::PullAgain, *from, bounds, Vec::new());
        } else if *from < bounds.end && self.is_way_full(pull.home()) {
            self.hold_back(pull);
        } else {
            self.read(pull.request.clone(), Reading::Pull(pull));
        }
    }

    pub(super) fn finish_pull(&mut self, mut pull: Box<Pull>, outcome: Result<Found, ReadError>) {
        let mut found = match outcome {
            Ok(found) => found,
            Err(error) => return self.answer(&pull.reply, Err(error.into())),
        };
        if pull.reply.peer.is_behind() {
            return self.answer_pull(
                &pull,
                PullStatus::PullAgain,
                pull.request.from,
                found.bounds,
                Vec::new(),
            );
        }
        if found.messages > 0 && self.is_way_full(pull.home()) {
            return self.hold_back(pull);
        }
        self.transfer.cut(&mut found, self.context.recent.get());
        let (group, queue) = (&pull.group, &pull.request.queue);
        self.note_losses(group, queue, &found.holes, Reason::Damaged);
        self.note_losses(group, queue, [&found.too_old], Reason::TtlExpired);
        self.note_progress(&pull, &found);
        let permit = pull.permit.take();
        pull.request.max_first_bytes = LONG_ANSWER_BYTES;
        if let Some(bytes) = found.too_long {
            pull.request.from = found.next;
            return self.read_with_permit(pull, bytes);
        }
        let status = if found.messages > 0 {
            PullStatus::Found
        } else if found.next < found.bounds.end || !found.too_old.is_empty() {
            PullStatus::PullAgain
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
            return self.answer(
                &pull.reply,
                Err(RequestError::new(ErrorKind::TooManyPulls, remark)),
            );
        } else if Some(found.next) == pull.asked_from {
            PullStatus::NothingNew
        } else {
            PullStatus::PullAgain
        };
        self.answer_pull(&pull, status, found.next, found.bounds, found.records);
        if let Some(permit) = permit {
            let peer = Arc::clone(&pull.reply.peer);
            self.route(pull.home(), ShardCommand::KeepUntilSent(peer, permit));
        }
    }

    /// The connection's allowance for pulls bounds how many wait here.
    fn read_with_permit(&mut self, mut pull: Box<Pull>, bytes: u32) {
        let log = Rc::clone(&self.log);
        spawn_local(async move {
            let permit = log.context.budget.long_answers.take(bytes as usize);
            pull.permit = tokio::time::timeout(PERMIT_TIMEOUT, permit).await.ok();
            pull.request.max_first_bytes = bytes as usize;
            log.post(log.number, move |shard| match pull.permit {
                Some(_) => shard.resume_pull(pull),
                None => shard.answer_with_nothing(&pull),
            });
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

    pub(super) fn note_losses<'a>(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        ranges: impl IntoIterator<Item = &'a Range<QueueOffset>>,
        reason: Reason,
    ) {
        for range in ranges.into_iter().filter(|it| !it.is_empty()) {
            let (group, queue) = (Some(Arc::clone(group)), queue.clone());
            let loss = Loss::new(group, queue, range.clone(), reason, self.now.wall);
            self.losses.push(loss);
        }
    }

    fn answer_pull(
        &mut self,
        pull: &Pull,
        status: PullStatus,
        next: QueueOffset,
        bounds: Bounds,
        records: Vec<u8>,
    ) {
        self.empty_pulls += u64::from(records.is_empty());
        let pulled = Pulled {
            status,
            next,
            bounds,
            record_bytes: records.len(),
        };
        self.respond(&pull.reply, Response::Pulled(pulled));
        if !records.is_empty() && !pull.reply.one_way {
            let peer = &pull.reply.peer;
            self.route(peer.home, self.context.shards.count_answer(peer, records));
        }
    }
}
