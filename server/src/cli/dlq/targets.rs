//! Finds the topic through which a dead letter reaches its group.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use anyhow::anyhow;

use crate::cli::cluster::Broker;
use crate::cli::group::progress;
use crate::names::{self, RETRY_PREFIX};

pub(super) struct Targets<'a> {
    broker: &'a Arc<Broker>,
    group: &'a str,
    /// These are by the letters' first topic.
    known: HashMap<String, String>,
}

impl<'a> Targets<'a> {
    pub(super) fn new(broker: &'a Arc<Broker>, group: &'a str) -> Self {
        Self {
            broker,
            group,
            known: HashMap::new(),
        }
    }

    pub(super) async fn of(&mut self, first_topic: Option<&str>) -> anyhow::Result<String> {
        let topic = first_topic.unwrap_or_default();
        if !self.known.contains_key(topic) {
            let target = self.prepare(topic).await?;
            self.known.insert(topic.to_owned(), target);
        }
        Ok(self.known[topic].clone())
    }

    /// A group that pops reads its retry topic only if it has an offset there, so that comes first.
    async fn prepare(&self, topic: &str) -> anyhow::Result<String> {
        let (group, connection) = (self.group, &self.broker.connection);
        let queues = progress(slice::from_ref(self.broker), group, None).await?;
        if !(queues.iter()).any(|it| it.topic == topic && it.in_flight.is_some()) {
            return Ok(format!("{RETRY_PREFIX}{group}"));
        }
        let [_, target] = names::pop_retry_topics(group, topic);
        if !queues.iter().any(|it| it.topic == target) {
            names::check_topic(&target).map_err(|why| {
                anyhow!("{why}. Save the letters with `ullage dlq export`, and send them anew")
            })?;
            connection.create_topic(&target, 1).await?;
            let start = connection.min_offset(&target, 0).await?;
            connection.commit_offset(group, &target, 0, start).await?;
        }
        Ok(target)
    }
}
