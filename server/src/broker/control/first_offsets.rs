//! Where a group begins in a queue in which it has no offset.
//!
//! With no answer, a client goes by its `consumeFromWhere`, which by default skips all that is
//! there. That is right for a new group on an old topic. It would lose messages for a group that
//! starts a moment after its producer, or whose topic has been given more queues.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::deferred::LogReader;
use ullage_engine::{Now, QueueKey, QueueOffset, ReadRequest, Timestamp};

use super::queues::Queues;
use crate::broker::metadata::MetadataView;
use crate::broker::recent::RecentBoundary;
use crate::broker::shard::Shards;
use crate::broker::traffic::Pair;
use crate::clock;
use crate::error::RequestError;

/// A new group has long had its answer for every queue by then.
const NEWCOMER_LIFETIME: Duration = Duration::from_secs(3600);
/// Further groups count as readers from their first commit, and so may replay a queue.
const MAX_NEWCOMERS: usize = 1 << 16;

pub(crate) struct FirstOffsets {
    queues: Rc<Queues>,
    shards: Shards,
    view: MetadataView,
    recent: Arc<RecentBoundary>,
    /// This is when each group that had no offset in a topic first asked for one. Its members do not
    /// all ask at once, and the first one's commit must not make the others replay their queues.
    newcomers: RefCell<HashMap<Pair, Now>>,
}

impl FirstOffsets {
    pub(super) fn new(
        queues: &Rc<Queues>,
        shards: &Shards,
        view: &MetadataView,
        recent: &Arc<RecentBoundary>,
    ) -> Self {
        Self {
            queues: Rc::clone(queues),
            shards: shards.clone(),
            view: view.clone(),
            recent: Arc::clone(recent),
            newcomers: RefCell::default(),
        }
    }

    pub(super) fn forget(&self, group: &str) {
        self.newcomers
            .borrow_mut()
            .retain(|(name, _), _| **name != *group);
    }

    pub(super) fn expire(&self, now: Duration) {
        self.newcomers
            .borrow_mut()
            .retain(|_, since| now < since.steady + NEWCOMER_LIFETIME);
    }

    pub(crate) async fn find(
        &self,
        group: &Arc<str>,
        queue: &QueueKey,
    ) -> Result<QueueOffset, RequestError> {
        let new_since = self.new_since(group, &queue.topic).await;
        let (name, key) = (Arc::clone(group), queue.clone());
        let cursor = self
            .shards
            .on_shard(self.shards.owner(queue), move |shard| {
                shard.offsets.cursor(&name, &key).cloned()
            });
        // What another member was handed, and did not commit, must not be skipped.
        if let Some(cursor) = cursor.await
            && (new_since.is_none() || cursor.is_committed || cursor.pulled > cursor.offset)
        {
            return Ok(cursor.offset);
        }
        let listing = ReadRequest::listing(queue.clone(), QueueOffset(0), 1);
        let found = self.shards.read(listing).await?;
        let (bounds, first) = (found.bounds, found.listed.first());
        let is_young = bounds.start == bounds.floor
            && first.is_none_or(|first| first.time > self.recent.get());
        let is_all_newer = |since| first.is_some_and(|first| first.time >= since);
        match is_young || new_since.is_none_or(is_all_newer) {
            true => Ok(bounds.start),
            false => Err(RequestError::no_offset()),
        }
    }

    /// Returns `None` for a group that already reads the topic.
    async fn new_since(&self, group: &Arc<str>, topic: &Arc<str>) -> Option<Timestamp> {
        let pair = (Arc::clone(group), Arc::clone(topic));
        if let Some(since) = self.newcomers.borrow().get(&pair) {
            return Some(since.wall);
        }
        let now = clock::now();
        if self.queues.has_offset_in(group, topic).await {
            return None;
        }
        // These names are a client's, and only those that can be real are worth the memory.
        let mut newcomers = self.newcomers.borrow_mut();
        if newcomers.len() < MAX_NEWCOMERS
            && self.view.topic(topic).is_ok()
            && self.view.group(group).is_ok()
        {
            newcomers.entry(pair).or_insert(now);
        }
        Some(now.wall)
    }
}
