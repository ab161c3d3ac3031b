//! The requests that clients make, and ways to wait for what follows from them.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use ullage_protocol::body::{Heartbeat, ProducerData};
use ullage_protocol::client::{
    BrokerRequest, Connection, Message, NewMessage, Pull, Request, Response, Sent,
};
use ullage_protocol::{MessageId, request};
use ullage_testkit::Broker;

pub(crate) const TOPIC: &str = "orders";
pub(crate) const GROUP: &str = "billing";
pub(crate) const RETRY_TOPIC: &str = "%RETRY%billing";
pub(crate) const DEAD_TOPIC: &str = "%DLQ%billing";
pub(crate) const PRODUCERS: &str = "shop";
/// Neighbouring queues are on different shards, so one of these is far from any system topic.
pub(crate) const QUEUES: [i32; 2] = [0, 1];
pub(crate) const COMMIT: i32 = 8;
pub(crate) const ROLLBACK: i32 = 12;
pub(crate) const NONE: [&str; 0] = [];
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn connect(broker: &Broker) -> Connection {
    Connection::connect(broker.address()).await.unwrap()
}

/// Connects, and makes [`TOPIC`] with [`QUEUES`].
pub(crate) async fn with_topic(broker: &Broker) -> Connection {
    let client = connect(broker).await;
    client
        .create_topic(TOPIC, QUEUES.len() as u32)
        .await
        .unwrap();
    client
}

/// `kill -9`, and a start with another number of shards.
pub(crate) async fn crash(broker: &mut Broker, shards: usize) -> Connection {
    broker.kill();
    broker.set("shards", shards).start();
    connect(broker).await
}

pub(crate) fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub(crate) async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Waits until the clock, which the broker shares, has passed this time.
pub(crate) async fn pass(millis: i64) {
    eventually("the clock", async || now_ms() > millis).await;
}

/// Its body is also its unique key.
pub(crate) fn message(body: &str) -> NewMessage {
    NewMessage::new(body.to_owned()).property("UNIQ_KEY", body)
}

pub(crate) fn delayed(body: &str, level: u32) -> NewMessage {
    message(body).property("DELAY", &level.to_string())
}

pub(crate) fn timer(body: &str, due_ms: i64) -> NewMessage {
    message(body).property("TIMER_DELIVER_MS", &due_ms.to_string())
}

pub(crate) fn half(body: &str) -> NewMessage {
    message(body)
        .property("TRAN_MSG", "true")
        .property("PGROUP", PRODUCERS)
}

pub(crate) async fn send(client: &Connection, queue: i32, message: NewMessage) -> Sent {
    client.send(TOPIC, queue, &message).await.unwrap()
}

pub(crate) async fn ask(client: &Connection, request: Request) -> Response {
    client.call(request).await.unwrap().success().unwrap()
}

pub(crate) async fn assert_refused(client: &Connection, request: Request, code: i32, cause: &str) {
    let header = client.call(request).await.unwrap().header;
    let remark = header.remark.unwrap_or_default();
    assert!(
        header.code == code && remark.contains(cause),
        "wanted {code} for {cause:?}, and got {}: {remark}",
        header.code
    );
}

pub(crate) fn log_offset(sent: &Sent) -> u64 {
    sent.message_id.parse::<MessageId>().unwrap().log_offset
}

pub(crate) fn verdict(half: &Sent, verdict: i32) -> Request {
    Request::new(request::END_TRANSACTION)
        .field("producerGroup", PRODUCERS)
        .field("tranStateTableOffset", half.queue_offset)
        .field("commitLogOffset", log_offset(half))
        .field("commitOrRollback", verdict)
}

/// Level 0 leaves the delay to the broker, and -1 asks for a dead letter.
pub(crate) fn send_back(log_offset: u64, level: i32) -> Request {
    Request::new(request::CONSUMER_SEND_MSG_BACK)
        .field("group", GROUP)
        .field("offset", log_offset)
        .field("delayLevel", level)
}

/// Sends a timer, and returns the request that recalls it.
pub(crate) async fn send_recallable(client: &Connection, queue: i32, timer: NewMessage) -> Request {
    let sent = ask(client, timer.request(TOPIC, queue)).await;
    let handle = sent.header.fields.text("recallHandle").unwrap();
    Request::new(request::RECALL_MESSAGE)
        .field("topic", TOPIC)
        .field("recallHandle", handle)
}

pub(crate) fn update_topic(attributes: &str) -> Request {
    Request::new(request::UPDATE_AND_CREATE_TOPIC)
        .field("topic", TOPIC)
        .field("readQueueNums", QUEUES.len() as u32)
        .field("writeQueueNums", QUEUES.len() as u32)
        .field("perm", 6)
        .field("attributes", attributes)
}

/// Makes this connection one that is asked for verdicts.
pub(crate) async fn join_as_producer(client: &Connection) {
    let heartbeat = Heartbeat {
        client_id: "producer".into(),
        producer_data_set: vec![ProducerData {
            group_name: PRODUCERS.into(),
        }],
        consumer_data_set: Vec::new(),
    };
    client.heartbeat(&heartbeat).await.unwrap();
}

/// Passes over the broker's requests of other kinds.
pub(crate) async fn next_request(client: &Connection, code: i32) -> BrokerRequest {
    loop {
        let request = tokio::time::timeout(PATIENCE, client.next_request()).await;
        let request = request.expect("the broker asks nothing").unwrap();
        if request.header.code == code {
            return request;
        }
    }
}

/// The message that the next check asks about.
pub(crate) async fn next_check(client: &Connection) -> Message {
    let check = next_request(client, request::CHECK_TRANSACTION_STATE).await;
    Message::decode_all(&check.body).unwrap().remove(0)
}

/// All that the queue holds now.
pub(crate) async fn read(client: &Connection, topic: &str, queue: i32) -> Vec<Message> {
    let start = client.min_offset(topic, queue).await.unwrap();
    let end = client.max_offset(topic, queue).await.unwrap();
    let (mut pull, mut messages) = (Pull::new("TOOLS_CONSUMER", topic, queue, start), Vec::new());
    while pull.offset < end {
        let pulled = client.pull(&pull).await.unwrap();
        messages.extend(pulled.messages);
        pull.offset = pulled.next_offset;
    }
    messages
}

/// All that the queue holds, once that includes these bodies.
pub(crate) async fn read_with(
    client: &Connection,
    topic: &str,
    queue: i32,
    wanted: &[&str],
) -> Vec<Message> {
    let mut messages = Vec::new();
    eventually(
        &format!("{wanted:?} in queue {queue} of {topic}"),
        async || {
            messages = read(client, topic, queue).await;
            wanted.iter().all(|body| bodies(&messages).contains(body))
        },
    )
    .await;
    messages
}

pub(crate) async fn message_at(
    client: &Connection,
    topic: &str,
    queue: i32,
    offset: u64,
) -> Message {
    eventually(&format!("offset {offset} of {topic}"), async || {
        client.max_offset(topic, queue).await.unwrap() > offset
    })
    .await;
    let pulled = client
        .pull(&Pull::new("TOOLS_CONSUMER", topic, queue, offset))
        .await;
    pulled.unwrap().messages.remove(0)
}

pub(crate) fn bodies(messages: &[Message]) -> Vec<&str> {
    Vec::from_iter(
        messages
            .iter()
            .map(|message| str::from_utf8(&message.body).unwrap()),
    )
}

/// The ledger, as lines such as `billing orders 0 20..200 expired`.
pub(crate) fn losses(broker: &Broker) -> Vec<String> {
    let output = Command::new(env!("CARGO_BIN_EXE_ullage"))
        .args(["retention", "losses", "--json"])
        .env("ULLAGE_ADMIN", broker.admin_address().to_string())
        .env_remove("ULLAGE_ADMIN_TOKEN")
        .output();
    let losses: Vec<Value> = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    Vec::from_iter(losses.iter().map(|loss| {
        let [group, topic, queue, from, to, reason] =
            ["group", "topic", "queue", "from", "to", "reason"].map(|name| &loss[name]);
        format!("{group} {topic} {queue} {from}..{to} {reason}").replace('"', "")
    }))
}
