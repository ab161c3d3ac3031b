//! The requests about one queue's offsets, which its shard answers.

use std::sync::Arc;

use ullage_engine::leases::{Unacked, Watcher};
use ullage_engine::{Bounds, QueueKey, QueueOffset};

use super::context::ControlCommand;
use super::{Shard, ShardCommand};
use crate::audit::Requester;
use crate::broker::peer::{ReplyTo, RequestPermit};
use crate::broker::response::Response;
use crate::error::RequestError;
use crate::names;

impl Shard {
    /// Answers with what `pick` takes of the queue's bounds. As in RocketMQ, a queue that does not
    /// exist counts as an empty one.
    pub(crate) fn query_bound(
        &mut self,
        (reply, permit): (ReplyTo, RequestPermit),
        queue: QueueKey,
        pick: fn(Bounds) -> QueueOffset,
    ) {
        self.at_owner(queue, move |shard, queue| {
            let offset = pick(shard.engine.bounds(&queue.topic, queue.id));
            shard.answer(&reply, Ok(Response::Offset(offset)));
            drop(permit);
        });
    }

    /// With `may_guess`, a group that has no offset may be told where to begin.
    pub(crate) fn query_offset(
        &mut self,
        admitted: (ReplyTo, RequestPermit),
        (group, queue): (Arc<str>, QueueKey),
        may_guess: bool,
    ) {
        self.at_owner(queue, move |shard, queue| {
            match shard.offsets.committed(&group, &queue) {
                Some(offset) => {
                    let response = match shard.offsets.cursor(&group, &queue).and_then(|it| it.pop)
                    {
                        Some(pop) => Response::PopOffset(offset, pop.in_flight),
                        None => Response::Offset(offset),
                    };
                    shard.answer(&admitted.0, Ok(response));
                }
                None if !may_guess => shard.answer(&admitted.0, Err(RequestError::no_offset())),
                None => shard.answer_later(admitted, async |log, _| {
                    let first = |reply| ControlCommand::FirstOffset(group, queue, reply);
                    log.context.control.ask(first).await.map(Response::Offset)
                }),
            }
        });
    }

    /// `requester` is called only for a sender that is no member of the group.
    pub(crate) fn commit_offset(
        &mut self,
        (reply, permit): (ReplyTo, RequestPermit),
        (group, topic, queue_id): (&str, &str, i32),
        offset: QueueOffset,
        requester: impl FnOnce() -> Requester,
    ) -> Result<(), RequestError> {
        let (group, _) = self.context.view.group(group)?;
        let (queue, _) = self.context.view.queue(topic, queue_id)?;
        let outsider = (!reply.peer.filters.load().contains_key(&group)).then(requester);
        self.at_owner(queue, move |shard, queue| {
            let outcome = shard.commit(&reply, (&group, &queue), offset, outsider);
            shard.answer(&reply, outcome.map(|()| Response::Done));
            drop(permit);
        });
        Ok(())
    }

    /// Returns where the group was: at its offset, or where it had begun to pull. A POP group may have
    /// acknowledged some of what follows.
    pub(crate) fn reset_offset(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        offset: QueueOffset,
    ) -> Result<(Option<QueueOffset>, Option<Unacked>), RequestError> {
        let unacked = self.offsets.leases.unacked(group, queue);
        let before = self.offsets.reset(group, queue, offset, self.now.steady)?;
        for pull in self.waiting.take(queue) {
            self.redirect_or_resume(pull, group);
        }
        Ok((before, unacked))
    }

    /// Tools move offsets with this request too. They are told from consumers by being no member,
    /// and committing in a queue that nobody pulls.
    fn commit(
        &mut self,
        reply: &ReplyTo,
        (group, queue): (&Arc<str>, &QueueKey),
        offset: QueueOffset,
        outsider: Option<Requester>,
    ) -> Result<(), RequestError> {
        let cursor = self.offsets.cursor(group, queue);
        let before = cursor.and_then(|it| it.committed());
        let tool = outsider.filter(|_| cursor.is_none_or(|it| it.live_puller().is_none()));
        // It could also be a member that has reconnected, and is still at the old place.
        if tool.is_some() && cursor.is_some_and(|it| it.reset.is_some() && it.offset != offset) {
            return Err(RequestError::failed(format!(
                "group {group} was reset in {queue}, and has not read from there yet; move it \
                 with `ullage group reset` or `mqadmin resetOffsetByTime` without -q"
            )));
        }
        let bounds = self.engine.bounds(&queue.topic, queue.id);
        let (peer, now) = (reply.peer.id, self.now.steady);
        self.offsets
            .commit(group, queue, offset, bounds, peer, now)?;
        // With an offset there, the group's pops also read such a retry topic.
        if let Some(topic) = names::popped_topic(group, &queue.topic).filter(|_| before.is_none())
            && queue.id == 0
        {
            self.context.ready.of(group, &topic.into()).wake(queue);
        }
        if let Some(tool) = tool
            && let Some(before) = before
            && let Some(after) = self
                .offsets
                .committed(group, queue)
                .filter(|&it| it != before)
        {
            tool.has(format_args!(
                "moved group {group} in {queue} from {before} to {after}"
            ));
        }
        Ok(())
    }

    fn at_owner(
        &mut self,
        queue: QueueKey,
        call: impl FnOnce(&mut Self, QueueKey) + Send + 'static,
    ) {
        let owner = self.context.shards.owner(&queue);
        self.route(
            owner,
            ShardCommand::Call(Box::new(|shard| call(shard, queue))),
        );
    }
}
