//! Where a group begins in a queue in which it has no offset.
//!
//! With no answer, a client goes by its `consumeFromWhere`, which by default skips all that is
//! there. That is right for a new group on an old topic. It would lose messages for a group that
//! starts a moment after its producer, or whose topic has been given more queues.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::deferred::LogReader;
use ullage_engine::{Now, QueueKey, QueueOffset, ReadRequest, Timestamp};

use super::Control;
use super::cursors::Pair;
use crate::broker::refused::Refused;

/// A new group has long had its answer for every queue by then.
const NEWCOMER_LIFETIME: Duration = Duration::from_secs(3600);
/// Further groups count as readers from their first commit, and so may replay a queue.
const MAX_NEWCOMERS: usize = 1 << 16;

/// When each group that had no offset in a topic first asked for one. Its members do not all ask
/// at once, and the first one's commit must not make the others replay their queues.
#[derive(Default)]
pub(super) struct Newcomers(HashMap<Pair, Now>);

impl Newcomers {
    fn add(&mut self, pair: Pair, now: Now) {
        if self.0.len() < MAX_NEWCOMERS {
            self.0.entry(pair).or_insert(now);
        }
    }

    pub(super) fn forget(&mut self, group: &str) {
        self.0.retain(|(name, _), _| **name != *group);
    }

    pub(super) fn expire(&mut self, now: Duration) {
        self.0
            .retain(|_, since| now < since.steady + NEWCOMER_LIFETIME);
    }
}

impl Control {
    pub(in crate::broker) async fn first_offset(
        &self,
        group: &Arc<str>,
        queue: &QueueKey,
    ) -> Result<QueueOffset, Refused> {
        let new_since = self.new_since(group, &queue.topic).await;
        let (name, key) = (Arc::clone(group), queue.clone());
        let cursor = self.node.on_shard(self.node.owner(queue), move |shard| {
            shard.offsets.cursor(&name, &key).cloned()
        });
        // What another member was handed, and did not commit, must not be skipped.
        if let Some(cursor) = cursor.await
            && (new_since.is_none() || cursor.is_committed || cursor.pulled > cursor.offset)
        {
            return Ok(cursor.offset);
        }
        let listing = ReadRequest::listing(queue.clone(), QueueOffset(0), 1);
        let found = self.node.read(listing).await?;
        let (bounds, first) = (found.bounds, found.listed.first());
        let is_young = bounds.start == bounds.floor
            && first.is_none_or(|first| first.time > self.node.recent_after());
        let is_all_newer = |since| first.is_some_and(|first| first.time >= since);
        match is_young || new_since.is_none_or(is_all_newer) {
            true => Ok(bounds.start),
            false => Err(Refused::no_offset()),
        }
    }

    /// `None` for a group that already reads the topic.
    async fn new_since(&self, group: &Arc<str>, topic: &Arc<str>) -> Option<Timestamp> {
        let pair = (Arc::clone(group), Arc::clone(topic));
        if let Some(since) = self.newcomers.borrow().0.get(&pair) {
            return Some(since.wall);
        }
        let now = self.node.clock.now();
        if self.has_offset_in(group, topic).await {
            return None;
        }
        // These names are a client's, and only those that can be real are worth the memory.
        if self.node.topic(topic).is_ok() && self.node.group(group).is_ok() {
            self.newcomers.borrow_mut().add(pair, now);
        }
        Some(now.wall)
    }

    pub(super) async fn has_offset_in(&self, group: &Arc<str>, topic: &Arc<str>) -> bool {
        let ids = 0..self.queue_count(topic).unwrap_or(0);
        let (group, topic) = (Arc::clone(group), Arc::clone(topic));
        let found = self.node.on_every_shard(move |shard| {
            let mut queues = ids.clone().map(|id| QueueKey::new(Arc::clone(&topic), id));
            queues.any(|queue| shard.offsets.committed(&group, &queue).is_some())
        });
        found.await.contains(&true)
    }
}
