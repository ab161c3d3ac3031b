//! All topics and groups at one moment, and the commands that lead to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use ullage_dialect::{DataVersion, GroupConfig, ModeConfig, TopicConfig};
use ullage_engine::Timestamp;

use crate::name_map::NameMap;

use super::modes::Modes;

/// A copy costs three reference counts.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) topics: Table<TopicConfig>,
    pub(crate) groups: Table<GroupConfig>,
    pub(crate) modes: Modes,
    /// The queues of all topics together.
    queues: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Table<V> {
    pub(crate) rows: Arc<NameMap<V>>,
    pub(crate) version: DataVersion,
}

/// A change that has been decided. It cannot fail and does not depend on what it replaces, so a
/// journal gives the same rows over a snapshot that already holds some of its commands.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Command {
    PutTopic(Arc<TopicConfig>),
    DeleteTopic(Arc<str>),
    PutGroup(Arc<GroupConfig>),
    DeleteGroup(Arc<str>),
    /// A mode is deleted with its topic or its group.
    PutMode(Arc<ModeConfig>),
}

/// The settings of a topic, of a group, or of a group in a topic.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Row {
    Topic(Arc<TopicConfig>),
    Group(Arc<GroupConfig>),
    Mode(Arc<ModeConfig>),
}

/// What a command does to its row. `None` stands for a row that does not exist.
#[derive(Debug, Default)]
pub(crate) struct Change {
    pub(crate) before: Option<Row>,
    pub(crate) after: Option<Row>,
}

impl Snapshot {
    pub(super) fn new(
        topics: Table<TopicConfig>,
        groups: Table<GroupConfig>,
        modes: Modes,
    ) -> Self {
        let each = topics.rows.values().map(|topic| listed_queues(topic));
        Self {
            queues: each.map(u64::from).sum(),
            topics,
            groups,
            modes,
        }
    }

    pub(super) fn queues(&self) -> u64 {
        self.queues
    }

    pub(super) fn apply(mut self, command: &Command, time: Timestamp) -> Self {
        match command {
            Command::PutTopic(topic) => self.set_topic(&topic.topic_name, Some(topic), time),
            Command::DeleteTopic(name) => {
                self.set_topic(name, None, time);
                self.modes.remove_topic(name);
            }
            Command::PutGroup(group) => drop(self.groups.set(&group.group_name, Some(group), time)),
            Command::DeleteGroup(name) => {
                self.groups.set(name, None, time);
                self.modes.remove_group(name);
            }
            Command::PutMode(mode) => self.modes.put(mode),
        }
        self
    }

    pub(super) fn effect_of(&self, command: &Command) -> Change {
        let topic = |name: &str| self.topics.rows.get(name).cloned().map(Row::Topic);
        let group = |name: &str| self.groups.rows.get(name).cloned().map(Row::Group);
        let (before, after) = match command {
            Command::PutTopic(new) => (topic(&new.topic_name), Some(Row::Topic(Arc::clone(new)))),
            Command::DeleteTopic(name) => (topic(name), None),
            Command::PutGroup(new) => (group(&new.group_name), Some(Row::Group(Arc::clone(new)))),
            Command::DeleteGroup(name) => (group(name), None),
            Command::PutMode(new) => {
                let old = self.modes.get(&new.consumer_group, &new.topic).cloned();
                (old.map(Row::Mode), Some(Row::Mode(Arc::clone(new))))
            }
        };
        Change { before, after }
    }

    fn set_topic(&mut self, name: &str, topic: Option<&Arc<TopicConfig>>, time: Timestamp) {
        let old = self.topics.set(name, topic, time);
        self.queues += topic.map_or(0, |new| listed_queues(new).into());
        self.queues -= old.map_or(0, |old| listed_queues(&old).into());
    }
}

impl<V: Clone> Table<V> {
    pub(super) fn new(version: DataVersion, rows: BTreeMap<String, V>) -> Self {
        let mut map = NameMap::default();
        for (name, row) in rows {
            map.set(&name, Some(Arc::new(row)));
        }
        let rows = Arc::new(map);
        Self { rows, version }
    }

    pub(crate) fn to_map(&self) -> BTreeMap<String, V> {
        let rows = self.rows.iter();
        BTreeMap::from_iter(rows.map(|(name, row)| (name.to_string(), V::clone(row))))
    }

    fn set(&mut self, name: &str, row: Option<&Arc<V>>, time: Timestamp) -> Option<Arc<V>> {
        self.version = DataVersion {
            // Go clients cannot read a counter beyond `i32`.
            counter: self.version.counter.wrapping_add(1) & i64::from(i32::MAX),
            timestamp: time.0,
            state_version: 0,
        };
        Arc::make_mut(&mut self.rows).set(name, row.cloned())
    }
}

pub(super) fn listed_queues(topic: &TopicConfig) -> u32 {
    topic.read_queue_nums.max(topic.write_queue_nums)
}
