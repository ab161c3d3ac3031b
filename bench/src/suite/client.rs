//! The requests that the rows make, and a connection that makes them one at a time.

use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;
use ullage_protocol::body::{ConsumerData, Heartbeat, Subscription, TopicConfig};
use ullage_protocol::client::{Connection, Request, Response};
use ullage_protocol::{json, request};

use crate::cluster;

/// This is long enough for a stalled broker to give a figure and not an error.
pub(super) const TIMEOUT: Duration = Duration::from_secs(120);
pub(super) const QUEUES: u64 = 8;

pub(super) struct Client {
    connection: Connection,
    runtime: Runtime,
}

impl Client {
    pub(super) fn connect(address: &str) -> Result<Self> {
        let runtime = cluster::runtime()?;
        let connection = runtime.block_on(Connection::connect(address))?;
        Ok(Self {
            connection,
            runtime,
        })
    }

    /// The answer, whatever its code.
    pub(super) fn call(&self, request: Request) -> Result<Response> {
        Ok(self
            .runtime
            .block_on(self.connection.call(request.timeout(TIMEOUT)))?)
    }

    pub(super) fn ask(&self, request: Request) -> Result<Response> {
        Ok(self.call(request)?.success()?)
    }

    /// How many messages a topic of the usual [`QUEUES`] has received.
    pub(super) fn received(&self, topic: &str) -> Result<u64> {
        let end = |queue| {
            let request = Request::new(request::GET_MAX_OFFSET).field("topic", topic);
            Ok(self
                .ask(request.field("queueId", queue))?
                .header
                .fields
                .parse::<u64>("offset")?)
        };
        (0..QUEUES).map(end).sum()
    }
}

/// Serial numbers take the usual [`QUEUES`] in turn.
pub(super) fn queue(serial: u64) -> i32 {
    (serial % QUEUES) as i32
}

pub(super) fn create_topic(topic: &str, queues: u64) -> Request {
    Request::set_topic(&TopicConfig::new(topic, queues as u32))
}

pub(super) fn delete_topic(topic: &str) -> Request {
    Request::new(request::DELETE_TOPIC_IN_BROKER).field("topic", topic)
}

pub(super) fn heartbeat(
    client: &str,
    groups: impl IntoIterator<Item = String>,
    topic: &str,
    tags: &str,
) -> Request {
    let consumer = |group_name| ConsumerData {
        group_name,
        subscription_data_set: vec![Subscription {
            topic: topic.into(),
            sub_string: tags.into(),
            sub_version: 1,
            ..Subscription::default()
        }],
        ..ConsumerData::default()
    };
    Request::new(request::HEART_BEAT).body(json::to_vec(&Heartbeat {
        client_id: client.into(),
        producer_data_set: Vec::new(),
        consumer_data_set: groups.into_iter().map(consumer).collect(),
    }))
}

pub(super) fn commit_offset(group: &str, topic: &str, queue: i32, offset: u64) -> Request {
    Request::new(request::UPDATE_CONSUMER_OFFSET)
        .field("consumerGroup", group)
        .field("topic", topic)
        .field("queueId", queue)
        .field("commitOffset", offset)
}

/// The retry is two hours away, so that its delivery is no part of the cost.
pub(super) fn send_back(log_offset: u64) -> Request {
    Request::new(request::CONSUMER_SEND_MSG_BACK)
        .field("group", "retriers")
        .field("offset", log_offset)
        .field("delayLevel", 18)
        .field("maxReconsumeTimes", 16)
}
