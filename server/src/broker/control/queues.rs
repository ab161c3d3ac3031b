//! Reads the shards' state of many queues, a page at a time, so that no send waits long behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use ullage_engine::deferred::LogReader;
use ullage_engine::leases::{LeaseTable, SavedLeases};
use ullage_engine::{Bounds, Listed, QueueKey, QueueOffset, ReadRequest, Timestamp};

use crate::broker::consume::{Committed, Cursor, Deliveries};
use crate::broker::metadata::{Metadata, MetadataView};
use crate::broker::shard::{Shard, Shards};
use crate::broker::traffic::Pair;
use crate::clock;
use crate::error::RequestError;

/// What one call to a shard looks at, in queues or in cursors.
const PAGE: usize = 512;

/// Each pair's cursors, by queue.
pub(crate) type Cursors = BTreeMap<Pair, BTreeMap<u32, Cursor>>;

pub(crate) struct Queues {
    pub(super) shards: Shards,
    pub(super) view: MetadataView,
    pub(super) metadata: Rc<Metadata>,
}

impl Queues {
    /// Returns what each group has been given from each topic.
    pub(crate) async fn deliveries(&self) -> BTreeMap<Pair, Deliveries> {
        let cursors = self.cursors(None).await.into_iter();
        cursors.map(|(pair, it)| (pair, traffic_of(&it))).collect()
    }

    /// Returns the cursors of one group, or of all.
    pub(crate) async fn cursors(&self, group: Option<&Arc<str>>) -> Cursors {
        let of_shard = async |number| {
            let (mut all, mut next) = (Vec::new(), Some(0));
            while let Some(from) = next {
                let (group, now) = (group.cloned(), clock::steady());
                let list =
                    move |shard: &mut Shard| shard.offsets.page(from, PAGE, group.as_deref(), now);
                let page;
                (page, next) = self.shards.on_shard(number, list).await;
                all.extend(page);
            }
            all
        };
        let mut cursors = Cursors::new();
        let listed = join_all((0..self.shards.count()).map(of_shard)).await;
        for (group, queue, cursor) in listed.into_iter().flatten() {
            let pair = cursors.entry((group, queue.topic)).or_default();
            pair.insert(queue.id, cursor);
        }
        cursors
    }

    /// Returns what `look` finds out about each queue, on the shard that owns it.
    pub(crate) async fn at_queues<T: Send + 'static>(
        &self,
        queues: impl IntoIterator<Item = QueueKey>,
        look: impl Fn(&Shard, &QueueKey) -> T + Clone + Send + 'static,
    ) -> BTreeMap<QueueKey, T> {
        let mut by_shard = vec![Vec::new(); self.shards.count()];
        for queue in queues {
            by_shard[self.shards.owner(&queue)].push(queue);
        }
        let of_shard = async |(number, queues): (usize, Vec<QueueKey>)| {
            let mut all = Vec::new();
            for page in queues.chunks(PAGE) {
                let (keys, look) = (page.to_vec(), look.clone());
                let seen = self.shards.on_shard(number, move |shard| {
                    Vec::from_iter(keys.iter().map(|queue| look(shard, queue)))
                });
                all.extend(page.iter().cloned().zip(seen.await));
            }
            all
        };
        let seen = join_all(by_shard.into_iter().enumerate().map(of_shard)).await;
        seen.into_iter().flatten().collect()
    }

    /// Counts the topic's queues, with those that were taken from it and may hold messages.
    pub(crate) fn queue_count(&self, topic: &str) -> Result<u32, RequestError> {
        (self.metadata.queue_count(topic)).ok_or_else(|| RequestError::no_topic(topic))
    }

    pub(crate) fn queues_of(&self, topic: &str) -> Result<Vec<QueueKey>, RequestError> {
        let (topic, _) = self.view.topic(topic)?;
        let ids = 0..self.queue_count(&topic)?;
        Ok(ids
            .map(|id| QueueKey::new(Arc::clone(&topic), id))
            .collect())
    }

    /// Says whether its topic still has this queue. One that was taken away is shown while it matters.
    pub(crate) fn is_listed(&self, queue: &QueueKey) -> bool {
        self.view.queue(&queue.topic, queue.id as i32).is_ok()
    }

    pub(crate) async fn bounds(&self, queue: &QueueKey) -> Bounds {
        let key = queue.clone();
        self.shards
            .on_shard(self.shards.owner(queue), move |shard| {
                shard.engine.bounds(&key.topic, key.id)
            })
            .await
    }

    /// Returns the bounds of every queue of the pairs' topics.
    pub(crate) async fn bounds_of(
        &self,
        pairs: impl Iterator<Item = &Pair>,
    ) -> BTreeMap<QueueKey, Bounds> {
        let topics = BTreeSet::from_iter(pairs.map(|(_, topic)| topic)).into_iter();
        let queues = topics.flat_map(|topic| self.queues_of(topic).unwrap_or_default());
        self.at_queues(queues, |shard, it| shard.engine.bounds(&it.topic, it.id))
            .await
    }

    /// Finds the first message stored at or after `time`, or the queue's end.
    pub(crate) async fn offset_at(
        &self,
        queue: &QueueKey,
        time: Timestamp,
    ) -> Result<QueueOffset, RequestError> {
        let request = ReadRequest {
            not_before: Some(time),
            now: Some(clock::now().wall),
            ..ReadRequest::new(queue.clone(), QueueOffset(0), 0)
        };
        Ok(self.shards.read(request).await?.next)
    }

    /// Returns when the first message at or after `offset` was stored.
    pub(crate) async fn store_time(
        &self,
        queue: &QueueKey,
        offset: QueueOffset,
    ) -> Result<Option<i64>, RequestError> {
        let found = self
            .shards
            .read(ReadRequest::listing(queue.clone(), offset, 1))
            .await?;
        Ok(found.listed.first().map(|entry| entry.time.0))
    }

    /// Returns the index entries of the messages at these offsets.
    pub(crate) async fn list(
        &self,
        queue: &QueueKey,
        Range { mut start, end }: Range<QueueOffset>,
    ) -> Result<Vec<Listed>, RequestError> {
        let mut all = Vec::new();
        while start < end {
            let count = (end - start).min(PAGE as u64) as u32;
            let request = ReadRequest::listing(queue.clone(), start, count);
            let found = self.shards.read(request).await?;
            all.extend(found.listed.into_iter().filter(|it| it.offset < end));
            if found.next <= start {
                break;
            }
            start = found.next;
        }
        Ok(all)
    }

    /// Returns the offsets for which `wanted` holds.
    pub(crate) async fn committed(
        &self,
        wanted: impl Fn(&Committed) -> bool + Clone + Send + 'static,
    ) -> Vec<Committed> {
        self.shards
            .gather(move |shard| shard.offsets.iter().filter(&wanted).collect())
            .await
    }

    pub(super) async fn restore_offsets(&self, offsets: Vec<Committed>) {
        let mut by_shard = vec![Vec::new(); self.shards.count()];
        for committed in offsets {
            by_shard[self.shards.owner(&committed.queue)].push(committed);
        }
        for (shard, offsets) in by_shard.into_iter().enumerate() {
            (self
                .shards
                .on_shard(shard, |it| it.offsets.restore(offsets)))
            .await;
        }
    }

    pub(super) async fn restore_leases(&self, leases: &[SavedLeases]) {
        for shard in 0..self.shards.count() {
            let own = leases
                .iter()
                .filter(|it| self.shards.owner(&it.queue) == shard);
            let table = LeaseTable::restore(own, clock::now());
            (self
                .shards
                .on_shard(shard, |it| it.offsets.restore_leases(table)))
            .await;
        }
    }

    /// Lists each delay level, with the next offset that it will deliver.
    pub(crate) async fn level_progress(&self) -> Vec<(u32, QueueOffset)> {
        self.shards.gather(|shard| shard.level_progress()).await
    }

    pub(crate) async fn has_offset_in(&self, group: &Arc<str>, topic: &Arc<str>) -> bool {
        let ids = 0..self.queue_count(topic).unwrap_or(0);
        let (group, topic) = (Arc::clone(group), Arc::clone(topic));
        let found = self.shards.on_every_shard(move |shard| {
            let mut queues = ids.clone().map(|id| QueueKey::new(Arc::clone(&topic), id));
            queues.any(|queue| shard.offsets.committed(&group, &queue).is_some())
        });
        found.await.contains(&true)
    }
}

pub(crate) fn traffic_of(cursors: &BTreeMap<u32, Cursor>) -> Deliveries {
    let each = cursors.values().map(|cursor| cursor.traffic);
    each.fold(Deliveries::default(), |sum, one| sum + one)
}
