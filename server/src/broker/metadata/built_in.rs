//! The topics that no client makes: those that follow the settings, and those found in the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use ullage_dialect::{PERM_INHERIT, PERM_READ, PERM_WRITE, TopicConfig};
use ullage_engine::deferred::records::{
    HALF_TOPIC, OP_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC, UNDECIDED_TOPIC,
};

use super::snapshot::Command;
use crate::config::Settings;
use crate::human::counted;
use crate::name_map::NameMap;
use crate::names::{self, TEMPLATE_TOPIC};

/// The topics that RocketMQ's clients and tools expect of every broker.
pub(crate) struct BuiltInTopics(Vec<TopicConfig>);

impl BuiltInTopics {
    pub(crate) fn of(settings: &Settings) -> Self {
        const OPEN: u32 = PERM_READ | PERM_WRITE;
        let topic = |name: &str, queues, perm| TopicConfig {
            perm,
            ..TopicConfig::new(name, queues)
        };
        let open_if = |is_open| if is_open { OPEN } else { 0 };
        let features = &settings.features;
        let mut topics = vec![
            topic(&settings.cluster_name, 16, open_if(features.cluster_topic)),
            topic(&settings.broker_name, 1, open_if(features.broker_topic)),
            topic("BenchmarkTest", 1024, OPEN),
            topic(&names::reply_topic(&settings.cluster_name), 1, OPEN),
        ];
        if features.makes_trace_topic {
            topics.push(topic(&features.trace_topic, 1, OPEN));
        }
        let levels = features.level_delays.len() as u32;
        topics.push(topic(SCHEDULE_TOPIC, levels, PERM_READ));
        let single = [TIMER_TOPIC, HALF_TOPIC, OP_TOPIC, UNDECIDED_TOPIC];
        topics.extend(single.map(|name| topic(name, 1, PERM_READ)));
        if settings.auto_create_topics {
            let queues = settings.default_queue_count;
            topics.push(topic(TEMPLATE_TOPIC, queues, OPEN | PERM_INHERIT));
        }
        Self(topics)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        names::is_internal_topic(name) || self.get(name).is_some()
    }

    /// Lists those that the broker has.
    pub(crate) fn among(&self, topics: &NameMap<TopicConfig>) -> Vec<String> {
        let names = topics.keys().filter(|name| self.contains(name));
        names.map(|name| name.to_string()).collect()
    }

    /// The command that makes the topic from which others are created follow the settings.
    pub(crate) fn renew_template(&self) -> Command {
        match self.get(TEMPLATE_TOPIC) {
            Some(template) => Command::PutTopic(template.clone().into()),
            None => Command::DeleteTopic(TEMPLATE_TOPIC.into()),
        }
    }

    /// The commands with which a start adds these topics, and any that has messages and no settings.
    /// `in_use` counts each topic's queues, up to the last one that holds messages.
    pub(super) fn complete(
        &self,
        saved: &NameMap<TopicConfig>,
        in_use: &BTreeMap<Arc<str>, u32>,
    ) -> Vec<Command> {
        let reserved = saved.keys().filter(|name| is_reserved(name));
        let mut commands = Vec::from_iter(reserved.cloned().map(Command::DeleteTopic));
        // Two of them can have one name, as a cluster and its broker may. The first one counts.
        let mut wanted = BTreeMap::new();
        for built_in in &self.0 {
            let name = &built_in.topic_name;
            let old = saved.get(name).filter(|_| !is_reserved(name));
            let topic = wanted.entry(name).or_insert_with(|| TopicConfig {
                topic_name: name.clone(),
                ..old.map_or(built_in, Arc::as_ref).clone()
            });
            // A setting closes a built-in topic, and opens it again.
            if built_in.perm == 0 || topic.perm == 0 {
                topic.perm = built_in.perm;
            }
        }
        commands.extend(wanted.into_values().map(|it| Command::PutTopic(it.into())));
        for (name, &count) in in_use {
            if !saved.contains_key(name) && !is_reserved(name) && !self.contains(name) {
                tracing::warn!(
                    "topic {name:?} has messages and no settings; it gets the {} that it has used",
                    counted(count, "queue")
                );
                commands.push(Command::PutTopic(TopicConfig::new(&**name, count).into()));
            }
        }
        commands
    }

    fn get(&self, name: &str) -> Option<&TopicConfig> {
        self.0.iter().find(|topic| topic.topic_name == name)
    }
}

/// Whether the topic follows the settings alone, so that no client may change it.
pub(crate) fn is_reserved(topic: &str) -> bool {
    topic == TEMPLATE_TOPIC || names::is_internal_topic(topic)
}

#[cfg(test)]
mod tests {
    use ullage_engine::Timestamp;

    use super::super::Snapshot;
    use super::*;

    #[test]
    fn a_start_resets_reserved_topics_keeps_the_others_and_adds_those_in_the_log() {
        let apply = |it: Snapshot, command: Command| it.apply(&command, Timestamp(1));
        let saved = [TEMPLATE_TOPIC, TIMER_TOPIC, "cluster", "orders"]
            .map(|name| Command::PutTopic(TopicConfig::new(name, 7).into()));
        let saved = saved.into_iter().fold(Snapshot::default(), apply);
        let closed = TopicConfig {
            perm: 0,
            ..TopicConfig::new("cluster", 16)
        };
        let built_in = BuiltInTopics(vec![closed, TopicConfig::new(TIMER_TOPIC, 1)]);
        let in_use = [("orders".into(), 2), ("lost".into(), 3)].into();

        let commands = built_in.complete(&saved.topics.rows, &in_use);
        let topics = commands.into_iter().fold(saved, apply).topics.to_map();
        let found = (topics.iter()).map(|(name, it)| (&**name, it.read_queue_nums, it.perm));
        let expected = [
            ("cluster", 7, 0),
            ("lost", 3, 6),
            ("orders", 7, 6),
            (TIMER_TOPIC, 1, 6),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    }
}
