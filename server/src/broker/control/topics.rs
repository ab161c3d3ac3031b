//! Requests that create, change and delete topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::Volume;
use ullage_engine::retention::Reason;
use ullage_protocol::Fields;
use ullage_protocol::body::TopicConfig;

use super::Control;
use super::requests::Outcome;
use crate::broker::audit::Requester;
use crate::broker::metadata::{
    self, BuiltInTopics, Change, Metadata, MetadataError, Proposal, Recovered,
};
use crate::broker::names::{self, MAX_QUEUES_OF_TOPIC};
use crate::broker::node::Node;
use crate::broker::peer::Answer;
use crate::broker::refused::{Refused, quote};
use crate::broker::shard::Shard;
use crate::human::counted;

/// How often a deletion looks whether the topic's last sends have reached the log.
const SENDS_POLL: Duration = Duration::from_millis(5);

/// The shards say which queues hold messages, so that those can be read even if `topics.json` is lost.
pub(super) async fn start_metadata(node: &Node, volume: &Volume, saved: Recovered) -> Metadata {
    let queues = node.gather(|shard| {
        let all = shard.engine.all_bounds();
        let in_use = all.filter(|(_, bounds)| bounds.end > bounds.start);
        in_use.map(|(queue, _)| queue.clone()).collect()
    });
    let mut in_use = BTreeMap::new();
    for queue in queues.await {
        let count = in_use.entry(queue.topic).or_insert(0);
        *count = (queue.id.saturating_add(1)).clamp(*count, MAX_QUEUES_OF_TOPIC);
    }
    let built_in = BuiltInTopics::of(&node.current.load());
    let (topics, groups) = (Arc::clone(&node.topics), Arc::clone(&node.groups));
    Metadata::start(
        volume, saved, &built_in, &in_use, topics, groups, node.clock,
    )
    .await
}

impl Control {
    /// Makes the topic from which others are created follow the settings.
    pub(super) async fn renew_template_topic(&self) -> Result<(), Refused> {
        let command = BuiltInTopics::of(&self.node.current.load()).renew_template();
        let change = self.metadata.propose(Proposal::Command(command)).await?;
        if change.before != change.after {
            self.registrar.announce().await;
        }
        Ok(())
    }

    /// The topic's queues, with those that were taken from it and may hold messages.
    pub(super) fn queue_count(&self, topic: &str) -> Result<u32, Refused> {
        (self.metadata.queue_count(topic)).ok_or_else(|| Refused::no_topic(topic))
    }

    pub(in crate::broker) async fn ensure_topic(
        &self,
        config: TopicConfig,
        by: &Requester,
    ) -> Result<(), Refused> {
        let name = config.topic_name.clone();
        if !self.node.topics.load().contains_key(&name) {
            let change = self.metadata.propose(Proposal::CreateTopic(config)).await?;
            audit(by, "topic", &name, &change);
            self.registrar.announce().await;
        }
        Ok(())
    }

    pub(super) async fn update_topic(&self, fields: &Fields<'_>, by: &Requester) -> Outcome {
        let name = changeable(fields.text("topic")?)?;
        let count = |field| match fields.parse(field)? {
            count @ 0..=MAX_QUEUES_OF_TOPIC => Ok(count),
            count => Err(Refused::invalid(format!(
                "{field} is {count}; use at most {MAX_QUEUES_OF_TOPIC}"
            ))),
        };
        let config = TopicConfig {
            write_queue_nums: count("writeQueueNums")?,
            perm: fields.parse::<u32>("perm")? & 0xF,
            topic_sys_flag: fields.optional("topicSysFlag")?.unwrap_or(0),
            order: fields.optional("order")?.unwrap_or(false),
            ..TopicConfig::new(name, count("readQueueNums")?)
        };
        let proposal = Proposal::UpdateTopic {
            config,
            attribute_changes: fields.get("attributes").unwrap_or_default().to_owned(),
        };
        audit(by, "topic", name, &self.metadata.propose(proposal).await?);
        self.registrar.announce().await;
        Ok(Answer::success())
    }

    /// The messages go first. A crash half-way then leaves an empty topic, and never old messages
    /// that would come back with the name.
    pub(super) async fn delete_topic(&self, name: &str, by: &Requester) -> Outcome {
        let name: Arc<str> = changeable(name)?.into();
        let dropped = self.drop_messages(&name, by);
        let change = self.metadata.delete_topic(&name, dropped).await?;
        audit(by, "topic", &name, &change);
        self.registrar.announce().await;
        Ok(Answer::success())
    }

    /// The topic is out of sight by now, so no further send or commit is taken for it.
    async fn drop_messages(&self, topic: &Arc<str>, by: &Requester) -> Result<(), Refused> {
        // What was taken before reaches its queue's shard ahead of the calls below.
        self.node.on_every_shard(Shard::post_outboxes).await;
        let name = Arc::clone(topic);
        let is_waiting = move |shard: &mut Shard| shard.engine.has_waiting_appends(&name);
        while self
            .node
            .on_every_shard(is_waiting.clone())
            .await
            .contains(&true)
        {
            tokio::time::sleep(SENDS_POLL).await;
        }

        let name = Arc::clone(topic);
        let dropped = self
            .node
            .gather(move |shard| shard.engine.delete_topic(&name))
            .await;
        let messages: u64 = dropped
            .iter()
            .map(|(_, range)| range.end - range.start)
            .sum();
        if messages > 0 {
            let messages = counted(messages, "message");
            by.has(format_args!("deleted {messages} with topic {topic}"));
        }
        self.record_unread(&dropped, Reason::TopicDeleted, Some(by))
            .await?;
        let floors = dropped.into_iter().map(|(queue, range)| (queue, range.end));
        self.node
            .housekeeping
            .on_segment_manager(|segment_manager| segment_manager.save_floors(floors))
            .await?;
        let name = Arc::clone(topic);
        self.node
            .on_every_shard(move |shard| shard.offsets.remove(|_, queue| queue.topic == name))
            .await;
        self.save_offsets().await
    }
}

pub(super) fn audit(by: &Requester, noun: &str, name: &str, change: &Change) {
    let what = format_args!("{noun} {}", quote(name));
    by.has_changed(what, change.before.as_ref(), change.after.as_ref());
}

fn changeable(topic: &str) -> Result<&str, Refused> {
    names::check_topic(topic).map_err(Refused::invalid)?;
    if metadata::is_reserved(topic) {
        return Err(Refused::invalid(format!(
            "{topic} is a system topic and cannot be changed"
        )));
    }
    Ok(topic)
}

impl From<MetadataError> for Refused {
    fn from(error: MetadataError) -> Self {
        match error {
            MetadataError::Invalid(_) => Self::invalid(error),
            MetadataError::TooManyRows(_) | MetadataError::TooManyQueues => Self::failed(error),
            MetadataError::Disk(_) => Self::unavailable(error),
        }
    }
}
