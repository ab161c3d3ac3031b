//! Offsets and store times, as consumers and admin tools ask for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use ullage_engine::deferred::Port;
use ullage_engine::{Bounds, QueueKey, QueueOffset, ReadRequest, Timestamp};
use ullage_protocol::Fields;
use ullage_protocol::body::{
    ConsumeStats, GroupList, MessageQueue, QueueProgress, QueueStats, TopicStats,
};

use super::Control;
use super::requests::Outcome;
use crate::broker::peer::Answer;
use crate::broker::refused::Refused;

impl Control {
    pub(super) fn queues_of(&self, topic: &str) -> Result<Vec<QueueKey>, Refused> {
        let (topic, config) = self.node.topic(topic)?;
        let ids = 0..config.read_queue_nums.max(config.write_queue_nums);
        Ok(ids
            .map(|id| QueueKey::new(Arc::clone(&topic), id))
            .collect())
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
        Ok(Answer::success().field("offset", offset))
    }

    pub(super) async fn earliest_store_time(&self, fields: &Fields<'_>) -> Outcome {
        let queue = QueueKey::new(fields.text("topic")?, fields.parse("queueId")?);
        Ok(Answer::success().field(
            "timestamp",
            self.store_time(&queue, QueueOffset(0)).await?.unwrap_or(-1),
        ))
    }

    pub(super) async fn topic_stats(&self, topic: &str) -> Outcome {
        let mut stats = TopicStats::default();
        for queue in self.queues_of(topic)? {
            let bounds = self.bounds(&queue).await;
            let last_update_timestamp = self.time_before(&queue, bounds.end, bounds).await?;
            let (min_offset, max_offset) = (bounds.start.0 as i64, bounds.end.0 as i64);
            stats.offset_table.insert(
                self.wire_queue(&queue),
                QueueStats {
                    min_offset,
                    max_offset,
                    last_update_timestamp,
                },
            );
        }
        Ok(Answer::json(&stats))
    }

    pub(super) async fn consume_stats(&self, group: &str, topic: Option<&str>) -> Outcome {
        let group: Arc<str> = group.into();
        let topics: BTreeSet<Arc<str>> = match topic.filter(|topic| !topic.trim().is_empty()) {
            Some(topic) => [topic.into()].into(),
            None => {
                let group = Arc::clone(&group);
                let committed = self
                    .committed(move |committed| committed.group == group)
                    .await;
                committed
                    .into_iter()
                    .map(|committed| committed.queue.topic)
                    .collect()
            }
        };
        let mut stats = ConsumeStats::default();
        for queue in topics
            .iter()
            .flat_map(|topic| self.queues_of(topic).unwrap_or_default())
        {
            let (key, group) = (queue.clone(), Arc::clone(&group));
            let committed = self.node.on_shard(self.node.owner(&queue), move |shard| {
                shard.offsets.get(&group, &key)
            });
            let (committed, bounds) = (committed.await, self.bounds(&queue).await);
            // What has expired is no longer a backlog.
            let offset = committed.unwrap_or_default().max(bounds.start);
            let progress = QueueProgress {
                broker_offset: bounds.end.0 as i64,
                consumer_offset: offset.0 as i64,
                pull_offset: offset.0 as i64,
                last_timestamp: self.time_before(&queue, offset, bounds).await?,
            };
            stats.offset_table.insert(self.wire_queue(&queue), progress);
        }
        Ok(Answer::json(&stats))
    }

    pub(super) async fn groups_of(&self, topic: &str) -> Answer {
        let mut groups: BTreeSet<Arc<str>> =
            self.members.borrow().subscribers(topic).cloned().collect();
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
