//! Moves a group's offsets to a time or to an offset, whether its members are online or not.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use ullage_engine::retention::{Loss, Reason};
use ullage_engine::{QueueKey, QueueOffset, Timestamp};

use super::driver::Saver;
use super::queues::Queues;
use crate::audit::Requester;
use crate::broker::groups::Groups;
use crate::broker::metadata::MetadataView;
use crate::broker::peer::Peer;
use crate::broker::response::Notice;
use crate::broker::shard::Shards;
use crate::clock;
use crate::error::{ErrorKind, RequestError};

/// A member learns of a reset from its next pull. One that has its hands full does not pull, and is
/// told after this long by a notice, which pauses all of its topics for ten seconds.
const PULL_TIMEOUT: Duration = Duration::from_secs(2);

type Targets = Vec<(QueueKey, QueueOffset)>;

pub(crate) struct ResetRequest<'a> {
    pub(crate) group: &'a str,
    pub(crate) topic: &'a str,
    /// Without one, every queue that consumers read is reset.
    pub(crate) queue_id: Option<i32>,
    /// The offset goes before the time. With neither, the group is moved to the end.
    pub(crate) offset: Option<QueueOffset>,
    pub(crate) time: Option<Timestamp>,
    /// Without this, the group is only moved back.
    pub(crate) may_skip: bool,
}

pub(crate) struct Resets {
    pub(super) view: MetadataView,
    pub(super) groups: Rc<Groups>,
    pub(super) queues: Rc<Queues>,
    pub(super) shards: Shards,
    pub(super) saver: Rc<Saver>,
}

impl Resets {
    /// Returns where the group now stands.
    pub(crate) async fn reset(
        self: &Rc<Self>,
        request: ResetRequest<'_>,
        by: &Requester,
    ) -> Result<Targets, RequestError> {
        let ResetRequest {
            queue_id: id,
            offset,
            time,
            may_skip,
            ..
        } = request;
        let (topic, config) = self.view.topic(request.topic)?;
        let (group, _) = self.view.group(request.group)?;
        let queues = match id {
            Some(id) => vec![self.view.queue(&topic, id)?.0],
            // Left out of account, the offset would send every queue to its end.
            None if offset.is_some() => {
                return Err(RequestError::invalid(
                    "an offset belongs to one queue; give its queueId",
                ));
            }
            // Tools show only these beforehand. What waits in other queues stays in `lag`.
            None => (0..config.read_queue_nums)
                .map(|id| QueueKey::new(Arc::clone(&topic), id))
                .collect(),
        };
        self.check_group_is_known(&group).await?;
        if !self.saver.confirm().await {
            return Err(RequestError::cut_off());
        }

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
        Ok(targets)
    }

    async fn check_group_is_known(&self, group: &Arc<str>) -> Result<(), RequestError> {
        let name = Arc::clone(group);
        if !self.view.groups.load().contains_key(group)
            && self
                .queues
                .committed(move |it| it.group == name)
                .await
                .is_empty()
        {
            let remark = format!(
                "there is no group {group}; check its name, or create it with `ullage group update`"
            );
            return Err(RequestError::new(ErrorKind::NoGroup, remark));
        }
        Ok(())
    }

    /// Returns `None` unless the group broadcasts.
    fn broadcasters(&self, name: &str) -> Result<Option<Vec<Arc<Peer>>>, RequestError> {
        match self.groups.members().group(name) {
            Some(group) if group.is_broadcast => {
                let members = group.clients();
                Ok(Some(
                    members.map(|it| Arc::clone(&it.contact.peer)).collect(),
                ))
            }
            None if self
                .groups
                .remembered
                .get(name)
                .is_some_and(|it| it.broadcast) =>
            {
                Err(RequestError::failed(format!(
                    "group {name} broadcasts, so its members keep their own offsets, and none is \
                     online; start them first"
                )))
            }
            _ => Ok(None),
        }
    }

    async fn move_offsets(
        self: &Rc<Self>,
        group: &Arc<str>,
        topic: &Arc<str>,
        targets: &Targets,
        by: &Requester,
    ) -> Result<(), RequestError> {
        // A group that is only being given its first place skips nothing of its own.
        let is_reader = self.queues.has_offset_in(group, topic).await;
        for (queue, target) in targets {
            let (name, key, target) = (Arc::clone(group), queue.clone(), *target);
            let moved = self
                .shards
                .on_shard(self.shards.owner(queue), move |shard| {
                    let start = shard.engine.bounds(&key.topic, key.id).start;
                    shard
                        .reset_offset(&name, &key, target)
                        .map(|before| (before, start))
                });
            let ((before, unacked), start) = moved.await?;
            let old = before.map_or("no offset".to_owned(), |offset| offset.to_string());
            by.has(format_args!(
                "reset group {group} in {queue} from {old} to {target}"
            ));
            if let Some(from) = before.or(is_reader.then_some(start)) {
                let (group, now) = (Some(Arc::clone(group)), clock::now().wall);
                let skipped = from.max(start)..target;
                let loss = Loss {
                    by: Some(by.name()),
                    ..Loss::new(group, queue.clone(), skipped, Reason::Reset, now)
                };
                self.saver.record(unacked.unwrap_or_default().trim(&loss));
            }
        }
        let (resets, group, targets) = (Rc::clone(self), Arc::clone(group), targets.clone());
        spawn_local(async move {
            tokio::time::sleep(PULL_TIMEOUT).await;
            resets.tell_readers_that_do_not_pull(&group, targets).await;
        });
        Ok(self.saver.save_offsets().await?)
    }

    async fn tell_readers_that_do_not_pull(&self, group: &Arc<str>, targets: Targets) {
        let mut by_peer = BTreeMap::<u64, (Arc<Peer>, Targets)>::new();
        for (queue, _) in targets {
            let (name, key) = (Arc::clone(group), queue.clone());
            let untold = self
                .shards
                .on_shard(self.shards.owner(&queue), move |shard| {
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

    fn tell_of_reset(&self, peer: &Arc<Peer>, group: &str, offsets: &Targets) {
        if !offsets.is_empty() {
            self.shards
                .notify(peer, Notice::OffsetsReset { group, offsets });
        }
    }

    /// A group with no offset in the queue stands at its start.
    async fn offset_of(&self, group: &Arc<str>, queue: &QueueKey) -> QueueOffset {
        let (group, key) = (Arc::clone(group), queue.clone());
        let offset = self
            .shards
            .on_shard(self.shards.owner(queue), move |shard| {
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
        time: Option<Timestamp>,
        offset: Option<QueueOffset>,
    ) -> Result<QueueOffset, RequestError> {
        let bounds = self.queues.bounds(queue).await;
        match (offset, time) {
            (Some(offset), _) if (bounds.start..=bounds.end).contains(&offset) => Ok(offset),
            (Some(offset), _) => Err(RequestError::invalid(format!(
                "{queue} has no offset {offset}; give one from {} to {}",
                bounds.start, bounds.end
            ))),
            (None, Some(time)) => self.queues.offset_at(queue, time).await,
            (None, None) => Ok(bounds.end),
        }
    }
}
