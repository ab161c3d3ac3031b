//! The newest topics and groups, which any thread reads without a lock.

use std::sync::Arc;

use arc_swap::ArcSwap;
use ullage_dialect::{GroupConfig, TopicConfig};
use ullage_engine::QueueKey;

use crate::broker::settings::LiveSettings;
use crate::error::{ErrorKind, RequestError, quote};
use crate::human::counted;
use crate::name_map::NameMap;
use crate::names;

/// One writer on the main thread replaces the table as a whole.
pub(crate) type Published<V> = Arc<ArcSwap<NameMap<V>>>;

#[derive(Clone)]
pub(crate) struct MetadataView {
    settings: Arc<LiveSettings>,
    pub(crate) topics: Published<TopicConfig>,
    pub(crate) groups: Published<GroupConfig>,
}

impl MetadataView {
    pub(crate) fn new(settings: &Arc<LiveSettings>) -> Self {
        Self {
            settings: Arc::clone(settings),
            topics: Arc::default(),
            groups: Arc::default(),
        }
    }

    pub(crate) fn topic(&self, name: &str) -> Result<(Arc<str>, Arc<TopicConfig>), RequestError> {
        let topics = self.topics.load();
        let (name, config) = topics
            .get_key_value(name)
            .ok_or_else(|| RequestError::no_topic(name))?;
        Ok((Arc::clone(name), Arc::clone(config)))
    }

    /// Returns a queue that consumers can name.
    pub(crate) fn queue(
        &self,
        topic: &str,
        id: i32,
    ) -> Result<(QueueKey, Arc<TopicConfig>), RequestError> {
        let (topic, config) = self.topic(topic)?;
        let id = check_queue_id(
            &topic,
            id,
            config.read_queue_nums.max(config.write_queue_nums),
        )?;
        Ok((QueueKey { topic, id }, config))
    }

    /// A group that has no settings of its own has the default ones, if groups are made on demand.
    pub(crate) fn group(&self, name: &str) -> Result<(Arc<str>, Arc<GroupConfig>), RequestError> {
        self.group_popping(name, [])
    }

    /// Does the same for a client that leaves order to its group. A new group keeps order if one of
    /// these topics is for FIFO messages.
    pub(crate) fn group_popping<'a>(
        &self,
        name: &str,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<(Arc<str>, Arc<GroupConfig>), RequestError> {
        if let Some((name, config)) = self.groups.load().get_key_value(name) {
            return Ok((Arc::clone(name), Arc::clone(config)));
        }
        if !self.settings.current.load().auto_create_groups && !names::is_tool_group(name) {
            let remark = format!(
                "there is no group {}; create it with `ullage group update`, \
                 or set autoCreateSubscriptionGroup=true",
                quote(name)
            );
            return Err(RequestError::new(ErrorKind::NoGroup, remark));
        }
        names::check_group(name)?;
        let is_fifo = |topic: &str| {
            (self.topics.load().get(topic)).is_some_and(|it| message_type(it) == Some("FIFO"))
        };
        let config = GroupConfig {
            consume_message_orderly: topics.into_iter().any(is_fifo),
            ..GroupConfig::new(name)
        };
        Ok((name.into(), Arc::new(config)))
    }
}

/// Returns the one type of message that the topic takes over gRPC, if it names any.
pub(crate) fn message_type(topic: &TopicConfig) -> Option<&str> {
    topic.attributes.get("message.type").map(String::as_str)
}

pub(crate) fn check_queue_id(topic: &str, id: i32, count: u32) -> Result<u32, RequestError> {
    u32::try_from(id)
        .ok()
        .filter(|&id| id < count)
        .ok_or_else(|| {
            RequestError::invalid(format!(
                "topic {topic} has {}, and no queue {id}; fetch its route again",
                counted(count, "queue")
            ))
        })
}
