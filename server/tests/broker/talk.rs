//! What most tests say to a broker.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ullage_protocol::body::{ConsumerData, Heartbeat, Subscription};
use ullage_protocol::client::{Connection, Message, NewMessage, Pull, PullStatus, Request};
use ullage_protocol::request;
use ullage_testkit::Broker;

pub(crate) const TOPIC: &str = "orders";
pub(crate) const GROUP: &str = "billing";
/// Neighbouring queues are on different shards, so one of these two is far from any connection.
pub(crate) const QUEUES: Range<i32> = 0..2;

pub(crate) async fn connect(broker: &Broker) -> Connection {
    Connection::connect(broker.address()).await.unwrap()
}

/// Connects, and makes [`TOPIC`] with [`QUEUES`].
pub(crate) async fn with_topic(broker: &Broker) -> Connection {
    let client = connect(broker).await;
    client.create_topic(TOPIC, QUEUES.end as u32).await.unwrap();
    client
}

/// Sends messages whose bodies are the offsets that they must get.
pub(crate) async fn fill(client: &Connection, queue: i32, offsets: Range<u64>) {
    let messages = Vec::from_iter(offsets.clone().map(|n| NewMessage::new(n.to_string())));
    let sent = client.send_batch(TOPIC, queue, &messages).await.unwrap();
    assert_eq!(sent.queue_offset, offsets.start);
}

/// Checks that the queue holds what [`fill`] sent for these offsets, and nothing else.
pub(crate) async fn assert_holds(client: &Connection, queue: i32, offsets: Range<u64>) {
    let messages = read_all(client, queue).await;
    let found = messages.iter().map(|m| (m.queue_offset, m.body.to_vec()));
    let expected = offsets.map(|n| (n, n.to_string().into_bytes()));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
}

pub(crate) async fn read_all(client: &Connection, queue: i32) -> Vec<Message> {
    let start = client.min_offset(TOPIC, queue).await.unwrap();
    let mut pull = Pull::new(GROUP, TOPIC, queue, start);
    pull.max_messages = 1024;
    let mut messages = Vec::new();
    loop {
        let pulled = client.pull(&pull).await.unwrap();
        if pulled.status == PullStatus::NothingNew {
            return messages;
        }
        assert_eq!(pulled.status, PullStatus::Found, "at {}", pull.offset);
        messages.extend(pulled.messages);
        pull.offset = pulled.next_offset;
    }
}

pub(crate) async fn code_of(client: &Connection, request: Request) -> i32 {
    client.call(request).await.unwrap().header.code
}

pub(crate) fn about_queue(code: i32, queue: i32) -> Request {
    Request::new(code)
        .field("consumerGroup", GROUP)
        .field("topic", TOPIC)
        .field("queueId", queue)
}

pub(crate) fn commit(queue: i32, offset: u64) -> Request {
    about_queue(request::UPDATE_CONSUMER_OFFSET, queue).field("commitOffset", offset)
}

pub(crate) async fn committed(client: &Connection, queue: i32) -> Option<u64> {
    client.read_offset(GROUP, TOPIC, queue).await.unwrap()
}

/// The heartbeat of a push consumer that wants `tags` of one topic.
pub(crate) fn heartbeat(id: &str, group: &str, topic: &str, tags: &str, version: i64) -> Heartbeat {
    let subscription = Subscription {
        topic: topic.into(),
        sub_string: tags.into(),
        sub_version: version,
        ..Subscription::default()
    };
    Heartbeat {
        client_id: id.into(),
        producer_data_set: Vec::new(),
        consumer_data_set: vec![ConsumerData {
            group_name: group.into(),
            subscription_data_set: vec![subscription],
            ..ConsumerData::default()
        }],
    }
}

#[track_caller]
pub(crate) fn assert_says(output: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(output.contains(phrase), "no {phrase:?} in:\n{output}");
    }
}

/// The entries of a directory, by name.
pub(crate) fn entries(directory: impl AsRef<Path>) -> BTreeMap<String, PathBuf> {
    let listed = fs::read_dir(directory).unwrap().map(Result::unwrap);
    listed
        .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
        .collect()
}
