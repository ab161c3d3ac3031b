//! Offsets and store times, as consumers and admin tools ask for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use serde::Serialize;
use ullage_engine::{Bounds, QueueKey, QueueOffset, Timestamp};
use ullage_protocol::Fields;
use ullage_protocol::body::{ConsumeStats, GroupList, QueueProgress, QueueStats, TopicStats};

use super::{Handler, Outcome};
use crate::broker::consume::{Cursor, Deliveries};
use crate::error::RequestError;
use crate::remoting::client::wire_queue;
use crate::serving::answer::Answer;

/// Reads that are posted together reach each shard in one batch.
const READS_AT_ONCE: usize = 64;
const GROUPS_AT_ONCE: usize = 4;
/// More queues than these would not fit a frame.
const MAX_ROWS: u64 = 100_000;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct BrokerConsumeStats {
    broker_addr: String,
    /// Each table has one group.
    consume_stats_list: Vec<BTreeMap<String, [ConsumeStats; 1]>>,
    total_diff: i64,
    total_inflight_diff: i64,
}

impl Handler<'_> {
    /// When the message before `offset` was stored; zero if it is not there.
    async fn time_before(
        &self,
        queue: &QueueKey,
        offset: QueueOffset,
        bounds: Bounds,
    ) -> Result<i64, RequestError> {
        if offset <= bounds.start {
            return Ok(0);
        }
        Ok(self
            .broker
            .queues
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
                .broker
                .queues
                .offset_at(&queue, Timestamp(time.saturating_add(1)))
                .await?;
            QueueOffset(after.0.saturating_sub(1))
                .max(self.broker.queues.bounds(&queue).await.start)
        } else {
            self.broker
                .queues
                .offset_at(&queue, Timestamp(time))
                .await?
        };
        Ok(Answer::offset(offset))
    }

    pub(super) async fn earliest_store_time(&self, fields: &Fields<'_>) -> Outcome {
        let queue = QueueKey::new(fields.text("topic")?, fields.parse("queueId")?);
        Ok(Answer::success().field(
            "timestamp",
            self.broker
                .queues
                .store_time(&queue, QueueOffset(0))
                .await?
                .unwrap_or(-1),
        ))
    }

    /// For each queue, when the message before that offset was stored.
    async fn times_before(
        &self,
        places: Vec<(&QueueKey, QueueOffset, Bounds)>,
    ) -> Result<Vec<i64>, RequestError> {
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
            .broker
            .queues
            .at_queues(self.broker.queues.queues_of(topic)?, |shard, queue| {
                shard.engine.bounds(&queue.topic, queue.id)
            })
            .await;
        queues.retain(|queue, bounds| {
            bounds.start < bounds.end || self.broker.queues.is_listed(queue)
        });
        let places = queues.iter().map(|(queue, &it)| (queue, it.end, it));
        let times = self.times_before(places.collect()).await?;
        let mut stats = TopicStats::default();
        for ((queue, bounds), last_update_timestamp) in queues.iter().zip(times) {
            let entry = QueueStats {
                min_offset: bounds.start.0 as i64,
                max_offset: bounds.end.0 as i64,
                last_update_timestamp,
            };
            stats
                .offset_table
                .insert(wire_queue(self.settings, queue), entry);
        }
        Ok(Answer::json(&stats))
    }

    pub(super) async fn consume_stats(&self, group: &str, topic: Option<&str>) -> Outcome {
        let group: Arc<str> = group.into();
        let topics = match topic.filter(|topic| !topic.trim().is_empty()) {
            Some(topic) => vec![topic.into()],
            None => (self.topics_read(Some(&group)).await.remove(&group)).unwrap_or_default(),
        };
        Ok(Answer::json(&self.progress(group, &topics).await?))
    }

    /// Answers `mqadmin brokerConsumeStats`.
    pub(super) async fn all_consume_stats(&self, fields: &Fields<'_>) -> Outcome {
        let view = &self.request.front_end.context.view;
        let mut groups = self.topics_read(None).await;
        if fields.optional("isOrder")? == Some(true) {
            for topics in groups.values_mut() {
                topics.retain(|topic| view.topic(topic).is_ok_and(|(_, config)| config.order));
            }
        }
        let counts = (groups.values().flatten()).flat_map(|it| self.broker.queues.queue_count(it));
        let rows: u64 = counts.map(u64::from).sum();
        if rows > MAX_ROWS {
            return Err(RequestError::failed(format!(
                "the groups read {rows} queues in all, and an answer holds {MAX_ROWS}; use \
                 `ullage lag`, or `mqadmin consumerProgress` for each group"
            )));
        }
        let mut all = BrokerConsumeStats {
            broker_addr: self.settings.initial.advertised_address(),
            ..BrokerConsumeStats::default()
        };
        let groups = Vec::from_iter(groups.into_iter().filter(|it| !it.1.is_empty()));
        let of_group = async |(group, topics): &(Arc<str>, Vec<Arc<str>>)| {
            let stats = self.progress(Arc::clone(group), topics).await?;
            Ok::<_, RequestError>((group.to_string(), stats))
        };
        for groups in groups.chunks(GROUPS_AT_ONCE) {
            for outcome in join_all(groups.iter().map(of_group)).await {
                let (group, stats) = outcome?;
                for queue in stats.offset_table.values() {
                    all.total_diff += queue.broker_offset - queue.consumer_offset;
                    all.total_inflight_diff += queue.pull_offset - queue.consumer_offset;
                }
                all.consume_stats_list.push([(group, [stats])].into());
            }
        }
        Ok(Answer::json(&all))
    }

    /// Lists the topics in which one group, or each, has an offset.
    async fn topics_read(&self, group: Option<&Arc<str>>) -> BTreeMap<Arc<str>, Vec<Arc<str>>> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for ((group, topic), queues) in self.broker.queues.cursors(group).await {
            if queues.values().any(|it| it.is_committed) {
                topics.entry(group).or_default().push(topic);
            }
        }
        topics
    }

    async fn progress(
        &self,
        group: Arc<str>,
        topics: &[Arc<str>],
    ) -> Result<ConsumeStats, RequestError> {
        let queues = topics
            .iter()
            .flat_map(|topic| self.broker.queues.queues_of(topic).unwrap_or_default());
        let name = Arc::clone(&group);
        let queues = self.broker.queues.at_queues(queues, move |shard, queue| {
            let bounds = shard.engine.bounds(&queue.topic, queue.id);
            let cursor = shard.offsets.cursor(&name, queue);
            // What has expired is no longer a backlog.
            let offset = cursor
                .and_then(Cursor::committed)
                .unwrap_or_default()
                .max(bounds.start);
            let in_flight = cursor
                .and_then(|it| it.pop)
                .map(|it| match it.floor < offset {
                    true => (shard.offsets.leases.unacked(&name, queue))
                        .map_or(0, |it| it.in_flight(offset).count() as u64),
                    false => it.in_flight,
                });
            (offset, bounds, (cursor.cloned(), in_flight))
        });
        let mut queues = queues.await;
        queues.retain(|queue, (offset, bounds, _)| {
            *offset < bounds.end || self.broker.queues.is_listed(queue)
        });
        let places = queues.iter().map(|(queue, it)| (queue, it.0, it.1));
        let times = self.times_before(places.collect()).await?;

        let (mut stats, mut traffic) = (ConsumeStats::default(), BTreeMap::<_, Deliveries>::new());
        for ((queue, (offset, bounds, (cursor, in_flight))), last_timestamp) in
            queues.iter().zip(times)
        {
            // What a client that has gone had pulled will be pulled again.
            let in_hand = cursor
                .as_ref()
                .filter(|it| in_flight.is_some() || it.live_puller().is_some());
            let pulled = in_hand.map_or(*offset, |it| it.pulled.max(*offset)).0 as i64;
            let progress = QueueProgress {
                broker_offset: bounds.end.0 as i64,
                // Tools subtract this from the other two, for the backlog and for what is in flight.
                consumer_offset: in_flight.map_or(offset.0 as i64, |it| pulled - it as i64),
                pull_offset: pulled,
                pop_offset: in_flight.map(|_| offset.0 as i64),
                last_timestamp,
            };
            stats
                .offset_table
                .insert(wire_queue(self.settings, queue), progress);
            if let Some(cursor) = cursor {
                let sum = traffic
                    .entry((Arc::clone(&group), Arc::clone(&queue.topic)))
                    .or_default();
                *sum = *sum + cursor.traffic;
            }
        }
        for (pair, traffic) in traffic {
            stats.consume_tps += self.broker.backlogs.delivery_rate(&pair, traffic);
        }
        Ok(stats)
    }

    pub(super) async fn groups_of(&self, topic: &str) -> Answer {
        let mut groups: BTreeSet<Arc<str>> = self
            .broker
            .groups
            .members()
            .subscribers(topic)
            .cloned()
            .collect();
        let topic: Arc<str> = topic.into();
        let committed = self
            .broker
            .queues
            .committed(move |committed| committed.queue.topic == topic)
            .await;
        groups.extend(committed.into_iter().map(|committed| committed.group));
        Answer::json(&GroupList {
            group_list: groups.iter().map(|group| group.to_string()).collect(),
        })
    }
}
