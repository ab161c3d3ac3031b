//! The requests about one queue's offsets, which its shard answers.

use std::sync::Arc;

use ullage_engine::{QueueKey, QueueOffset};
use ullage_protocol::Header;
use ullage_protocol::request::{GET_MAX_OFFSET, GET_MIN_OFFSET, QUERY_CONSUMER_OFFSET};

use super::{Mail, Shard};
use crate::broker::audit::Requester;
use crate::broker::control;
use crate::broker::peer::{Answer, Hold, Ticket};
use crate::broker::refused::Refused;

impl Shard {
    pub(super) fn offset_request(
        &mut self,
        ticket: Ticket,
        hold: Hold,
        header: &Header<'_>,
        body: &[u8],
    ) -> Result<(), Refused> {
        let (fields, code) = (&header.fields, header.code);
        let (topic, id) = (fields.text("topic")?, fields.parse("queueId")?);
        // RocketMQ answers questions about a queue that does not exist as it does for an empty one.
        let asked = || QueueKey::new(topic, id as u32);
        match code {
            GET_MAX_OFFSET | GET_MIN_OFFSET => self.at_owner(asked(), move |shard, queue| {
                let bounds = shard.engine.bounds(&queue.topic, queue.id);
                let offset = match code {
                    GET_MAX_OFFSET => bounds.end,
                    _ => bounds.start,
                };
                shard.answer(&ticket, Ok(Answer::offset(offset)));
                drop(hold);
            }),
            QUERY_CONSUMER_OFFSET => {
                let group = fields.text("consumerGroup")?.into();
                let may_guess = fields.optional("setZeroIfNotFound")?.unwrap_or(true);
                self.at_owner(asked(), move |shard, queue| {
                    shard.read_offset(ticket, hold, (group, queue), may_guess)
                });
            }
            _ => {
                let (group, _) = self.node.group(fields.text("consumerGroup")?)?;
                let (queue, _) = self.node.queue(topic, id)?;
                let offset = QueueOffset(fields.parse("commitOffset")?);
                let outsider = (!ticket.peer.filters.load().contains_key(&group))
                    .then(|| Requester::of(&self.node, &ticket.peer, header, body));
                self.at_owner(queue, move |shard, queue| {
                    let outcome = shard.commit(&ticket, (&group, &queue), offset, outsider);
                    shard.answer(&ticket, outcome.map(|()| Answer::success()));
                    drop(hold);
                });
            }
        }
        Ok(())
    }

    fn read_offset(
        &mut self,
        ticket: Ticket,
        hold: Hold,
        (group, queue): (Arc<str>, QueueKey),
        may_guess: bool,
    ) {
        match self.offsets.committed(&group, &queue) {
            Some(offset) => self.answer(&ticket, Ok(Answer::offset(offset))),
            None if !may_guess => self.answer(&ticket, Err(Refused::no_offset())),
            None => control::spawn(&self.node, async move |control| {
                let outcome = control.first_offset(&group, &queue).await;
                control.answer(&ticket, outcome.map(Answer::offset));
                drop(hold);
            }),
        }
    }

    /// Tools move offsets with this request too. They are told from consumers by being no member,
    /// and committing in a queue that nobody pulls.
    fn commit(
        &mut self,
        ticket: &Ticket,
        (group, queue): (&Arc<str>, &QueueKey),
        offset: QueueOffset,
        outsider: Option<Requester>,
    ) -> Result<(), Refused> {
        let cursor = self.offsets.cursor(group, queue);
        let before = cursor.and_then(|it| it.committed());
        let tool = outsider.filter(|_| cursor.is_none_or(|it| it.live_puller().is_none()));
        // It could also be a member that has reconnected, and is still at the old place.
        if tool.is_some() && cursor.is_some_and(|it| it.reset.is_some() && it.offset != offset) {
            return Err(Refused::failed(format!(
                "group {group} was reset in {queue}, and has not read from there yet; move it \
                 with `ullage group reset` or `mqadmin resetOffsetByTime`"
            )));
        }
        let bounds = self.engine.bounds(&queue.topic, queue.id);
        let (peer, now) = (ticket.peer.id, self.now.steady);
        self.offsets
            .commit(group, queue, offset, bounds, peer, now)?;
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
        let owner = self.node.owner(&queue);
        self.route(owner, Mail::Call(Box::new(|shard| call(shard, queue))));
    }
}
