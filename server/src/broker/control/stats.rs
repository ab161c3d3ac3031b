//! Offsets and store times, as consumers and admin tools ask for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use ullage_engine::deferred::LogReader;
use ullage_engine::{Bounds, QueueKey, QueueOffset, ReadRequest, Timestamp};
use ullage_protocol::Fields;
use ullage_protocol::body::{
    ConsumeStats, GroupList, MessageQueue, QueueProgress, QueueStats, TopicStats,
};

use super::Control;
use super::requests::Outcome;
use crate::broker::peer::Answer;
use crate::broker::refused::Refused;
use crate::broker::shard::{Cursor, Traffic};

/// Reads that are posted together reach each shard in one batch.
const READS_AT_ONCE: usize = 64;

impl Control {
    pub(super) fn queues_of(&self, topic: &str) -> Result<Vec<QueueKey>, Refused> {
        let (topic, _) = self.node.topic(topic)?;
        let ids = 0..self.queue_count(&topic)?;
        Ok(ids
            .map(|id| QueueKey::new(Arc::clone(&topic), id))
            .collect())
    }

    /// Whether its topic still has this queue. One that was taken away is shown while it matters.
    pub(super) fn is_listed(&self, queue: &QueueKey) -> bool {
        self.node.queue(&queue.topic, queue.id as i32).is_ok()
    }

    pub(super) fn wire_queue(&self, queue: &QueueKey) -> MessageQueue {
        let broker_name = self.node.settings.broker_name.clone();
        MessageQueue {
            topic: queue.topic.to_string(),
            broker_name,
            queue_id: queue.id as i32,
        }
    }

    /// The first message stored at or after `time`, or the queue's end.
    pub(super) async fn offset_at(
        &self,
        queue: &QueueKey,
        time: Timestamp,
    ) -> Result<QueueOffset, Refused> {
        let request = ReadRequest {
            not_before: Some(time),
            now: Some(self.node.clock.now().wall),
            ..ReadRequest::new(queue.clone(), QueueOffset(0), 0)
        };
        Ok(self.node.read(request).await?.next)
    }

    pub(super) async fn bounds(&self, queue: &QueueKey) -> Bounds {
        let key = queue.clone();
        self.node
            .on_shard(self.node.owner(queue), move |shard| {
                shard.engine.bounds(&key.topic, key.id)
            })
            .await
    }

    /// When the first message at or after `offset` was stored.
    async fn store_time(
        &self,
        queue: &QueueKey,
        offset: QueueOffset,
    ) -> Result<Option<i64>, Refused> {
        let found = self
            .node
            .read(ReadRequest::listing(queue.clone(), offset, 1))
            .await?;
        Ok(found.listed.first().map(|entry| entry.time.0))
    }

    /// When the message before `offset` was stored; zero if it is not there.
    async fn time_before(
        &self,
        queue: &QueueKey,
        offset: QueueOffset,
        bounds: Bounds,
    ) -> Result<i64, Refused> {
        if offset <= bounds.start {
            return Ok(0);
        }
        Ok(self
            .store_time(queue, QueueOffset(offset.0 - 1))
            .await?
            .unwrap_or(0))
    }

    pub(super) async fn search_offset(&self, fields: &Fields<'_>) -> Outcome {
        let queue = QueueKey::new(fields.text("topic")?, fields.parse("queueId")?);
        let time: i64 = fields.parse("timestamp")?;
        let offset = if fields
            .get("boundaryType")
            .is_some_and(|kind| kind.eq_ignore_ascii_case("upper"))
        {
            // The last message at or before the time.
            let after = self
                .offset_at(&queue, Timestamp(time.saturating_add(1)))
                .await?;
            QueueOffset(after.0.saturating_sub(1)).max(self.bounds(&queue).await.start)
        } else {
            self.offset_at(&queue, Timestamp(time)).await?
        };
        Ok(Answer::offset(offset))
    }

    pub(super) async fn earliest_store_time(&self, fields: &Fields<'_>) -> Outcome {
        let queue = QueueKey::new(fields.text("topic")?, fields.parse("queueId")?);
        Ok(Answer::success().field(
            "timestamp",
            self.store_time(&queue, QueueOffset(0)).await?.unwrap_or(-1),
        ))
    }

    /// For each queue, when the message before that offset was stored.
    async fn times_before(
        &self,
        places: Vec<(&QueueKey, QueueOffset, Bounds)>,
    ) -> Result<Vec<i64>, Refused> {
        let mut times = Vec::new();
        for places in places.chunks(READS_AT_ONCE) {
            let reads = places
                .iter()
                .map(|&(queue, offset, bounds)| self.time_before(queue, offset, bounds));
            for time in join_all(reads).await {
                times.push(time?);
            }
        }
        Ok(times)
    }

    pub(super) async fn topic_stats(&self, topic: &str) -> Outcome {
        let mut queues = self
            .at_queues(self.queues_of(topic)?, |shard, queue| {
                shard.engine.bounds(&queue.topic, queue.id)
            })
            .await;
        queues.retain(|queue, bounds| bounds.start < bounds.end || self.is_listed(queue));
        let places = queues.iter().map(|(queue, &it)| (queue, it.end, it));
        let times = self.times_before(places.collect()).await?;
        let mut stats = TopicStats::default();
        for ((queue, bounds), last_update_timestamp) in queues.iter().zip(times) {
            let entry = QueueStats {
                min_offset: bounds.start.0 as i64,
                max_offset: bounds.end.0 as i64,
                last_update_timestamp,
            };
            stats.offset_table.insert(self.wire_queue(queue), entry);
        }
        Ok(Answer::json(&stats))
    }

    pub(super) async fn consume_stats(&self, group: &str, topic: Option<&str>) -> Outcome {
        let group: Arc<str> = group.into();
        let topics: Vec<Arc<str>> = match topic.filter(|topic| !topic.trim().is_empty()) {
            Some(topic) => vec![topic.into()],
            None => {
                let mut cursors = self.cursors(Some(&group)).await;
                cursors.retain(|_, queues| queues.values().any(|it| it.is_committed));
                cursors.into_keys().map(|(_, topic)| topic).collect()
            }
        };
        let queues = topics
            .iter()
            .flat_map(|topic| self.queues_of(topic).unwrap_or_default());
        let name = Arc::clone(&group);
        let queues = self.at_queues(queues, move |shard, queue| {
            let bounds = shard.engine.bounds(&queue.topic, queue.id);
            let cursor = shard.offsets.cursor(&name, queue);
            // What has expired is no longer a backlog.
            let offset = cursor
                .and_then(Cursor::committed)
                .unwrap_or_default()
                .max(bounds.start);
            (offset, bounds, cursor.cloned())
        });
        let mut queues = queues.await;
        queues.retain(|queue, (offset, bounds, _)| *offset < bounds.end || self.is_listed(queue));
        let places = queues.iter().map(|(queue, it)| (queue, it.0, it.1));
        let times = self.times_before(places.collect()).await?;

        let (mut stats, mut traffic) = (ConsumeStats::default(), BTreeMap::<_, Traffic>::new());
        for ((queue, (offset, bounds, cursor)), last_timestamp) in queues.iter().zip(times) {
            // What a client that has gone had pulled will be pulled again.
            let in_hand = cursor.as_ref().filter(|it| it.live_puller().is_some());
            let progress = QueueProgress {
                broker_offset: bounds.end.0 as i64,
                consumer_offset: offset.0 as i64,
                pull_offset: in_hand.map_or(*offset, |it| it.pulled.max(*offset)).0 as i64,
                last_timestamp,
            };
            stats.offset_table.insert(self.wire_queue(queue), progress);
            if let Some(cursor) = cursor {
                let sum = traffic
                    .entry((Arc::clone(&group), Arc::clone(&queue.topic)))
                    .or_default();
                *sum = *sum + cursor.traffic;
            }
        }
        for (pair, traffic) in traffic {
            stats.consume_tps += self.delivery_rate(&pair, traffic);
        }
        Ok(Answer::json(&stats))
    }

    pub(super) async fn groups_of(&self, topic: &str) -> Answer {
        let mut groups: BTreeSet<Arc<str>> =
            self.clients.members().subscribers(topic).cloned().collect();
        let topic: Arc<str> = topic.into();
        let committed = self
            .committed(move |committed| committed.queue.topic == topic)
            .await;
        groups.extend(committed.into_iter().map(|committed| committed.group));
        Answer::json(&GroupList {
            group_list: groups.iter().map(|group| group.to_string()).collect(),
        })
    }
}
