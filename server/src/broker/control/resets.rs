//! Moves a group's offsets to a time or to an offset, whether its members are online or not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::retention::{Loss, Reason};
use ullage_engine::{QueueKey, QueueOffset, Timestamp};
use ullage_protocol::body::ResetOffsets;
use ullage_protocol::{Fields, Language, request, response};

use super::Control;
use super::requests::Outcome;
use crate::broker::audit::Requester;
use crate::broker::peer::{Answer, Peer};
use crate::broker::refused::Refused;

/// A member learns of a reset from its next pull. One that has its hands full does not pull, and is
/// told after this long by request 220, which pauses all of its topics for ten seconds.
const PULL_TIMEOUT: Duration = Duration::from_secs(2);

type Targets = Vec<(QueueKey, QueueOffset)>;

impl Control {
    pub(super) async fn reset_offsets(&self, fields: &Fields<'_>, by: &Requester) -> Outcome {
        let (topic, config) = self.node.topic(fields.text("topic")?)?;
        let (group, _) = self.node.group(fields.text("group")?)?;
        // In each of these three, a negative number stands for none.
        let given =
            |name| Ok::<_, Refused>(fields.optional::<i64>(name)?.filter(|&number| number >= 0));
        let (time, offset, id) = (given("timestamp")?, given("offset")?, given("queueId")?);
        let queues = match id {
            Some(id) => vec![
                self.node
                    .queue(&topic, id.try_into().unwrap_or(i32::MAX))?
                    .0,
            ],
            // Left out of account, the offset would send every queue to its end.
            None if offset.is_some() => {
                return Err(Refused::invalid(
                    "an offset belongs to one queue; give its queueId",
                ));
            }
            // Tools show only these beforehand. What waits in other queues stays in `lag`.
            None => (0..config.read_queue_nums)
                .map(|id| QueueKey::new(Arc::clone(&topic), id))
                .collect(),
        };
        // RocketMQ 5's tools leave `isForce` false whenever they name a queue.
        let may_skip = id.is_some() || fields.optional("isForce")?.unwrap_or(true);
        self.check_group_is_known(&group).await?;

        let mut targets = Targets::new();
        for queue in queues {
            let mut target = self.target(&queue, time, offset).await?;
            if !may_skip {
                target = target.min(self.offset_of(&group, &queue).await);
            }
            targets.push((queue, target));
        }
        match self.broadcasters(&group)? {
            // Each member of a broadcast group keeps its own offsets.
            Some(members) => {
                for peer in &members {
                    self.tell_of_reset(peer, &group, &targets);
                }
                for (queue, target) in &targets {
                    by.has(format_args!(
                        "reset broadcast group {group} in {queue} to {target}"
                    ));
                }
            }
            None => self.move_offsets(&group, &topic, &targets, by).await?,
        }
        Ok(Answer::json(&self.wire_offsets(&targets)))
    }

    async fn check_group_is_known(&self, group: &Arc<str>) -> Result<(), Refused> {
        let name = Arc::clone(group);
        if !self.node.groups.load().contains_key(group)
            && self.committed(move |it| it.group == name).await.is_empty()
        {
            let remark = format!(
                "there is no group {group}; check its name, or create it with `mqadmin updateSubGroup`"
            );
            return Err(Refused::new(response::SUBSCRIPTION_GROUP_NOT_EXIST, remark));
        }
        Ok(())
    }

    /// `None` unless the group broadcasts.
    fn broadcasters(&self, name: &str) -> Result<Option<Vec<Arc<Peer>>>, Refused> {
        match self.clients.members().group(name) {
            Some(group) if group.is_broadcast => {
                let members = group.clients();
                Ok(Some(
                    members.map(|it| Arc::clone(&it.contact.peer)).collect(),
                ))
            }
            None if self
                .clients
                .remembered
                .get(name)
                .is_some_and(|it| it.broadcast) =>
            {
                Err(Refused::failed(format!(
                    "group {name} broadcasts, so its members keep their own offsets, and none is \
                     online; start them first"
                )))
            }
            _ => Ok(None),
        }
    }

    async fn move_offsets(
        &self,
        group: &Arc<str>,
        topic: &Arc<str>,
        targets: &Targets,
        by: &Requester,
    ) -> Result<(), Refused> {
        // A group that is only being given its first place skips nothing of its own.
        let is_reader = self.has_offset_in(group, topic).await;
        for (queue, target) in targets {
            let (name, key, target) = (Arc::clone(group), queue.clone(), *target);
            let moved = self.node.on_shard(self.node.owner(queue), move |shard| {
                let start = shard.engine.bounds(&key.topic, key.id).start;
                shard
                    .reset_offset(&name, &key, target)
                    .map(|before| (before, start))
            });
            let (before, start) = moved.await?;
            let old = before.map_or("no offset".to_owned(), |offset| offset.to_string());
            by.has(format_args!(
                "reset group {group} in {queue} from {old} to {target}"
            ));
            if let Some(from) = before.or(is_reader.then_some(start)) {
                let (group, now) = (Some(Arc::clone(group)), self.node.clock.now().wall);
                let skipped = from.max(start)..target;
                self.losses.record(vec![Loss {
                    by: Some(by.name()),
                    ..Loss::new(group, queue.clone(), skipped, Reason::Reset, now)
                }]);
            }
        }
        let (group, targets) = (Arc::clone(group), targets.clone());
        super::spawn(&self.node, async move |control| {
            tokio::time::sleep(PULL_TIMEOUT).await;
            control.tell_readers_that_do_not_pull(&group, targets).await;
        });
        self.save_offsets().await
    }

    async fn tell_readers_that_do_not_pull(&self, group: &Arc<str>, targets: Targets) {
        let mut by_peer = BTreeMap::<u64, (Arc<Peer>, Targets)>::new();
        for (queue, _) in targets {
            let (name, key) = (Arc::clone(group), queue.clone());
            let untold = self.node.on_shard(self.node.owner(&queue), move |shard| {
                shard.offsets.take_untold(&name, &key)
            });
            if let Some((peer, target)) = untold.await {
                let (_, targets) = by_peer.entry(peer.id).or_insert((peer, Targets::new()));
                targets.push((queue, target));
            }
        }
        for (peer, targets) in by_peer.values() {
            self.tell_of_reset(peer, group, targets);
        }
    }

    fn tell_of_reset(&self, peer: &Arc<Peer>, group: &str, targets: &Targets) {
        let Some((queue, _)) = targets.first() else {
            return;
        };
        let language = (self.clients.members().member(group, peer.id))
            .map_or(Language::Java, |member| member.client.contact.language);
        self.tell(peer, request::RESET_CONSUMER_CLIENT_OFFSET, |frame| {
            let frame = frame.field("topic", &*queue.topic).field("group", group);
            // Clients require these two, and act on the body alone.
            let frame = frame.field("timestamp", -1).field("isForce", true);
            frame.finish(&self.wire_offsets(targets).to_vec_for(language));
        });
    }

    fn wire_offsets(&self, targets: &Targets) -> ResetOffsets {
        let mut reset = ResetOffsets::default();
        for (queue, offset) in targets {
            (reset.offset_table).insert(self.wire_queue(queue), offset.0 as i64);
        }
        reset
    }

    /// A group with no offset in the queue stands at its start.
    async fn offset_of(&self, group: &Arc<str>, queue: &QueueKey) -> QueueOffset {
        let (group, key) = (Arc::clone(group), queue.clone());
        let offset = self.node.on_shard(self.node.owner(queue), move |shard| {
            let start = shard.engine.bounds(&key.topic, key.id).start;
            shard
                .offsets
                .committed(&group, &key)
                .unwrap_or(start)
                .max(start)
        });
        offset.await
    }

    async fn target(
        &self,
        queue: &QueueKey,
        time: Option<i64>,
        offset: Option<i64>,
    ) -> Result<QueueOffset, Refused> {
        let bounds = self.bounds(queue).await;
        match (offset.map(|offset| QueueOffset(offset as u64)), time) {
            (Some(offset), _) if (bounds.start..=bounds.end).contains(&offset) => Ok(offset),
            (Some(offset), _) => Err(Refused::invalid(format!(
                "{queue} has no offset {offset}; give one from {} to {}",
                bounds.start, bounds.end
            ))),
            (None, Some(time)) => self.offset_at(queue, Timestamp(time)).await,
            (None, None) => Ok(bounds.end),
        }
    }
}
