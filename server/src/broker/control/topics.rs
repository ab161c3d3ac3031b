//! Creating, changing and deleting topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::deferred::records::{
    HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC, UNDECIDED_TOPIC, VERDICT_TOPIC,
};
use ullage_engine::retention::Reason;
use ullage_protocol::Fields;
use ullage_protocol::body::{PERM_INHERIT, PERM_READ, PERM_WRITE, TopicConfig};

use super::Control;
use super::requests::Outcome;
use crate::broker::audit::Requester;
use crate::broker::names::{self, MAX_QUEUES_OF_TOPIC, TEMPLATE_TOPIC};
use crate::broker::node::Table;
use crate::broker::peer::Answer;
use crate::broker::refused::{Refused, quote};
use crate::broker::shard::Shard;
use crate::config::Settings;
use crate::human::counted;
use crate::ttl;

const MAX_ATTRIBUTES_BYTES: usize = 4096;
/// How often a deletion looks whether the topic's last sends have reached the log.
const SENDS_POLL: Duration = Duration::from_millis(5);

/// The topics that RocketMQ's clients and tools expect of every broker.
fn built_in_topics(settings: &Settings) -> Vec<TopicConfig> {
    let features = &settings.features;
    let optional = |name, queues, is_open: bool| TopicConfig {
        perm: if is_open { PERM_READ | PERM_WRITE } else { 0 },
        ..TopicConfig::new(name, queues)
    };
    let mut topics = vec![
        optional(&settings.cluster_name, 16, features.cluster_topic),
        optional(&settings.broker_name, 1, features.broker_topic),
        TopicConfig::new("BenchmarkTest", 1024),
        TopicConfig::new(names::reply_topic(&settings.cluster_name), 1),
    ];
    if features.makes_trace_topic {
        topics.push(TopicConfig::new(&features.trace_topic, 1));
    }
    let levels = features.level_delays.len() as u32;
    for (topic, queues) in [
        (SCHEDULE_TOPIC, levels),
        (TIMER_TOPIC, 1),
        (HALF_TOPIC, 1),
        (VERDICT_TOPIC, 1),
        (UNDECIDED_TOPIC, 1),
    ] {
        topics.push(TopicConfig {
            perm: PERM_READ,
            ..TopicConfig::new(topic, queues)
        });
    }
    if settings.auto_create_topics {
        let template = TopicConfig::new(TEMPLATE_TOPIC, settings.default_queue_count);
        topics.push(TopicConfig {
            perm: PERM_READ | PERM_WRITE | PERM_INHERIT,
            ..template
        });
    }
    topics
}

pub(in crate::broker) fn is_built_in(settings: &Settings, topic: &str) -> bool {
    names::is_internal_topic(topic)
        || built_in_topics(settings)
            .iter()
            .any(|it| it.topic_name == topic)
}

impl Control {
    /// Adds the built-in topics, and any that has messages, so that they can be read: `topics.json`
    /// may have been lost, or be its backup.
    pub(super) async fn add_missing_topics(&self) {
        let mut topics = Table::clone(&self.node.topics.load());
        // These follow the settings, and no one else can change them.
        topics.retain(|name, _| **name != *TEMPLATE_TOPIC && !names::is_internal_topic(name));
        let mut wanted = built_in_topics(&self.node.current.load());
        let in_use = self.node.gather(|shard| {
            let queues = shard
                .engine
                .all_bounds()
                .filter(|(_, bounds)| bounds.end > bounds.start);
            queues.map(|(queue, _)| queue.clone()).collect()
        });
        let mut counts = BTreeMap::new();
        for queue in in_use.await {
            let count = counts.entry(queue.topic).or_insert(0);
            *count = queue
                .id
                .saturating_add(1)
                .clamp(*count, MAX_QUEUES_OF_TOPIC);
        }
        for (topic, count) in counts {
            if let Some(config) = topics.get(&topic) {
                self.note_queues_in_use(config, count);
                continue;
            }
            if is_built_in(&self.node.current.load(), &topic) || *topic == *TEMPLATE_TOPIC {
                continue;
            }
            tracing::warn!(
                "topic {topic:?} has messages and no settings; it gets the {} that it has used",
                counted(count, "queue")
            );
            wanted.push(TopicConfig::new(&*topic, count));
        }
        for config in wanted {
            let perm = config.perm;
            let entry = topics.entry(config.topic_name.as_str().into());
            let topic = entry.or_insert(Arc::new(config));
            // A setting closes a built-in topic, and opens it again.
            if perm == 0 || topic.perm == 0 {
                Arc::make_mut(topic).perm = perm;
            }
        }
        self.node.topics.store(Arc::new(topics));
    }

    /// Makes the topic from which others are created follow the settings.
    pub(super) async fn renew_template_topic(&self) -> Result<(), Refused> {
        let mut built_in = built_in_topics(&self.node.current.load()).into_iter();
        let wanted = built_in.find(|topic| topic.topic_name == TEMPLATE_TOPIC);
        if self.node.topics.load().get(TEMPLATE_TOPIC).map(Arc::as_ref) != wanted.as_ref() {
            self.topics.change(TEMPLATE_TOPIC, |_| Ok(wanted)).await?;
            self.registrar.announce().await;
        }
        Ok(())
    }

    /// Remembers queues that a topic no longer lists, since they may hold unread messages.
    fn note_queues_in_use(&self, config: &TopicConfig, count: u32) {
        if count > listed_queues(config) {
            let mut removed = self.removed_queues.borrow_mut();
            let most = removed
                .entry(config.topic_name.as_str().into())
                .or_default();
            *most = count.max(*most);
        }
    }

    /// The topic's queues, with those that were taken from it and may hold messages.
    pub(super) fn queue_count(&self, topic: &str) -> Result<u32, Refused> {
        let (_, config) = self.node.topic(topic)?;
        let removed = self.removed_queues.borrow().get(topic).copied();
        Ok(listed_queues(&config).max(removed.unwrap_or(0)))
    }

    /// An existing topic is left as it is: its queue count must never change by itself.
    pub(in crate::broker) async fn ensure_topic(
        &self,
        config: TopicConfig,
        by: &Requester,
    ) -> Result<(), Refused> {
        let name = config.topic_name.clone();
        if !self.node.topics.load().contains_key(name.as_str()) {
            let edit = |old: Option<&TopicConfig>| Ok(Some(old.cloned().unwrap_or(config)));
            self.topics.change(&name, edit).await?.audit(by);
            self.registrar.announce().await;
        }
        Ok(())
    }

    pub(super) async fn update_topic(&self, fields: &Fields<'_>, by: &Requester) -> Outcome {
        let name = changeable(fields.text("topic")?)?.to_owned();
        let count = |field| match fields.parse(field)? {
            count @ 0..=MAX_QUEUES_OF_TOPIC => Ok(count),
            count => Err(Refused::invalid(format!(
                "{field} is {count}; use at most {MAX_QUEUES_OF_TOPIC}"
            ))),
        };
        let mut config = TopicConfig {
            write_queue_nums: count("writeQueueNums")?,
            perm: fields.parse::<u32>("perm")? & 0xF,
            topic_sys_flag: fields.optional("topicSysFlag")?.unwrap_or(0),
            order: fields.optional("order")?.unwrap_or(false),
            ..TopicConfig::new(&name, count("readQueueNums")?)
        };
        let changes = fields.get("attributes").unwrap_or_default().to_owned();
        let edit = move |old: Option<&TopicConfig>| {
            config.attributes = old.map(|old| old.attributes.clone()).unwrap_or_default();
            change_attributes(&mut config.attributes, &changes)?;
            Ok(Some(config))
        };
        let change = self.topics.change(&name, edit).await?;
        change.audit(by);
        if let Some((before, after)) = change.before.zip(change.after) {
            self.note_queues_in_use(&after, listed_queues(&before));
        }
        self.registrar.announce().await;
        Ok(Answer::success())
    }

    /// The messages go first. A crash half-way then leaves an empty topic, and never old messages
    /// that would come back with the name.
    pub(super) async fn delete_topic(&self, name: &str, by: &Requester) -> Outcome {
        let name: Arc<str> = changeable(name)?.into();
        let dropped = self.drop_messages(&name, by);
        self.topics.delete_after(&name, dropped).await?.audit(by);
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
            .on_keeper(|keeper| keeper.save_floors(floors))
            .await?;
        self.removed_queues.borrow_mut().remove(topic);
        let name = Arc::clone(topic);
        self.node
            .on_every_shard(move |shard| shard.offsets.remove(|_, queue| queue.topic == name))
            .await;
        self.save_offsets().await
    }
}

fn listed_queues(config: &TopicConfig) -> u32 {
    config.read_queue_nums.max(config.write_queue_nums)
}

fn changeable(topic: &str) -> Result<&str, Refused> {
    names::check_topic(topic).map_err(Refused::invalid)?;
    if topic == TEMPLATE_TOPIC || names::is_internal_topic(topic) {
        return Err(Refused::invalid(format!(
            "{topic} is a system topic and cannot be changed"
        )));
    }
    Ok(topic)
}

/// Applies RocketMQ 5's list of changes: `+name=value` and `-name`, between commas.
fn change_attributes(
    attributes: &mut BTreeMap<String, String>,
    changes: &str,
) -> Result<(), Refused> {
    for change in changes.split(',').filter(|change| !change.is_empty()) {
        match (
            change.strip_prefix('-'),
            change
                .strip_prefix('+')
                .and_then(|pair| pair.split_once('=')),
        ) {
            (Some(name), _) => attributes.remove(name),
            (_, Some((name, value))) => attributes.insert(name.to_owned(), value.to_owned()),
            _ => {
                return Err(Refused::invalid(format!(
                    "{} is no attribute; write +name=value or -name",
                    quote(change)
                )));
            }
        };
    }
    if attributes
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum::<usize>()
        > MAX_ATTRIBUTES_BYTES
    {
        return Err(Refused::invalid(format!(
            "a topic's attributes may take {MAX_ATTRIBUTES_BYTES} bytes"
        )));
    }
    if attributes.contains_key(ttl::ATTRIBUTE) && ttl::of(attributes).is_none() {
        return Err(Refused::invalid(format!(
            "{} must be a positive number of milliseconds",
            ttl::ATTRIBUTE
        )));
    }
    for (name, supported) in [("cleanup.policy", "DELETE"), ("queue.type", "SimpleCQ")] {
        if attributes.get(name).is_some_and(|value| value != supported) {
            return Err(Refused::invalid(format!(
                "Ullage supports only {name}={supported}"
            )));
        }
    }
    Ok(())
}
