//! Finds the topic through which a dead letter reaches its group.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use ullage_protocol::body::ConsumerConnection;
use ullage_protocol::client::Request;
use ullage_protocol::request::GET_CONSUMER_CONNECTION_LIST;
use ullage_protocol::response::CONSUMER_NOT_ONLINE;

use crate::cli::cluster::Broker;
use crate::cli::group::progress;
use crate::names::{self, RETRY_PREFIX};

pub(super) struct Targets<'a> {
    broker: &'a Arc<Broker>,
    group: &'a str,
    online: ConsumerConnection,
    /// These are by the letters' first topic.
    known: HashMap<String, String>,
}

impl<'a> Targets<'a> {
    pub(super) async fn new(broker: &'a Arc<Broker>, group: &'a str) -> anyhow::Result<Self> {
        let request = Request::new(GET_CONSUMER_CONNECTION_LIST).field("consumerGroup", group);
        let online = match broker.ask(request).await {
            Err(error) if error.code() == Some(CONSUMER_NOT_ONLINE) => {
                ConsumerConnection::default()
            }
            online => online.with_context(|| format!("cannot ask {} for members", broker.name))?,
        };
        Ok(Self {
            broker,
            group,
            online,
            known: HashMap::new(),
        })
    }

    pub(super) fn is_all_grpc(&self) -> bool {
        let members = &self.online.connection_set;
        !members.is_empty() && members.iter().all(|it| it.only_pops)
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
        let own = Vec::from_iter(queues.iter().filter(|it| it.topic == topic));
        let pops = own.iter().any(|it| it.in_flight.is_some());
        if !pops && self.is_all_grpc() {
            ensure!(
                !topic.is_empty(),
                "it names no first topic, and gRPC consumers get a letter only along with that"
            );
            ensure!(
                self.online.subscription_table.contains_key(topic),
                "no member of {group:?} subscribes to its first topic; start one on {topic:?}"
            );
        } else if !pops {
            ensure!(
                topic.is_empty() || !own.is_empty() || !self.online.connection_set.is_empty(),
                "group {group:?} has no member, and no offset in {topic:?}, so where it reads is \
                 not known; start its consumers first"
            );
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
