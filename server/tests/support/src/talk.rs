//! The requests that clients make, and ways to wait for what follows from them.

use std::time::{Duration, Instant};

use ullage_protocol::body::{ConsumerData, Heartbeat, ProducerData, Subscription};
use ullage_protocol::client::{
    BrokerRequest, Connection, Message, NewMessage, Pull, Request, Response, Sent,
};
use ullage_protocol::{MessageId, request};

use crate::Broker;
use crate::wait::WAIT_TIMEOUT;

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";
pub const RETRY_TOPIC: &str = "%RETRY%billing";
pub const DEAD_TOPIC: &str = "%DLQ%billing";
pub const PRODUCERS: &str = "shop";
/// Neighbouring queues are on different shards, so one of these is far from any system topic.
pub const QUEUES: [i32; 2] = [0, 1];
pub const COMMIT: i32 = 8;
pub const ROLLBACK: i32 = 12;
pub const NONE: [&str; 0] = [];

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(work)
}

pub async fn connect(broker: &Broker) -> Connection {
    Connection::connect(broker.address()).await.unwrap()
}

/// Connects, and makes [`TOPIC`] with [`QUEUES`].
pub async fn with_topic(broker: &Broker) -> Connection {
    let client = connect(broker).await;
    client
        .create_topic(TOPIC, QUEUES.len() as u32)
        .await
        .unwrap();
    client
}

/// `kill -9`, and a start with another number of shards.
pub async fn crash(broker: &mut Broker, shards: usize) -> Connection {
    broker.kill();
    broker.set("shards", shards).start();
    connect(broker).await
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < WAIT_TIMEOUT, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Waits until the clock, which the broker shares, has passed this time.
pub async fn pass(millis: i64) {
    eventually("the clock", async || now_ms() > millis).await;
}

/// Its body is also its unique key.
pub fn message(body: &str) -> NewMessage {
    NewMessage::new(body.to_owned()).property("UNIQ_KEY", body)
}

pub fn delayed(body: &str, level: u32) -> NewMessage {
    message(body).property("DELAY", &level.to_string())
}

pub fn timer(body: &str, due_ms: i64) -> NewMessage {
    message(body).property("TIMER_DELIVER_MS", &due_ms.to_string())
}

pub fn half(body: &str) -> NewMessage {
    message(body)
        .property("TRAN_MSG", "true")
        .property("PGROUP", PRODUCERS)
}

pub async fn send(client: &Connection, queue: i32, message: NewMessage) -> Sent {
    client.send(TOPIC, queue, &message).await.unwrap()
}

pub async fn ask(client: &Connection, request: Request) -> Response {
    client.call(request).await.unwrap().success().unwrap()
}

pub async fn assert_refused(client: &Connection, request: Request, code: i32, cause: &str) {
    let header = client.call(request).await.unwrap().header;
    let remark = header.remark.unwrap_or_default();
    assert!(
        header.code == code && remark.contains(cause),
        "wanted {code} for {cause:?}, and got {}: {remark}",
        header.code
    );
}

pub fn log_offset(sent: &Sent) -> u64 {
    sent.message_id.parse::<MessageId>().unwrap().log_offset
}

pub fn verdict(half: &Sent, verdict: i32) -> Request {
    Request::new(request::END_TRANSACTION)
        .field("producerGroup", PRODUCERS)
        .field("tranStateTableOffset", half.queue_offset)
        .field("commitLogOffset", log_offset(half))
        .field("commitOrRollback", verdict)
}

/// Level 0 leaves the delay to the broker, and -1 asks for a dead letter.
pub fn send_back(log_offset: u64, level: i32) -> Request {
    Request::new(request::CONSUMER_SEND_MSG_BACK)
        .field("group", GROUP)
        .field("offset", log_offset)
        .field("originTopic", TOPIC)
        .field("delayLevel", level)
}

/// Sends a timer, and returns the request that recalls it.
pub async fn send_recallable(client: &Connection, queue: i32, timer: NewMessage) -> Request {
    let sent = ask(client, timer.request(TOPIC, queue)).await;
    let handle = sent.header.fields.text("recallHandle").unwrap();
    Request::new(request::RECALL_MESSAGE)
        .field("topic", TOPIC)
        .field("recallHandle", handle)
}

pub fn update_topic(attributes: &str) -> Request {
    Request::new(request::UPDATE_AND_CREATE_TOPIC)
        .field("topic", TOPIC)
        .field("readQueueNums", QUEUES.len() as u32)
        .field("writeQueueNums", QUEUES.len() as u32)
        .field("perm", 6)
        .field("attributes", attributes)
}

/// Makes this connection one that is asked for verdicts.
pub async fn join_as_producer(client: &Connection) {
    let heartbeat = Heartbeat {
        client_id: "producer".into(),
        producer_data_set: vec![ProducerData {
            group_name: PRODUCERS.into(),
        }],
        consumer_data_set: Vec::new(),
    };
    client.heartbeat(&heartbeat).await.unwrap();
}

/// The heartbeat of a push consumer that wants these tags of [`TOPIC`].
pub fn member(id: &str, group: &str, tags: &str) -> Heartbeat {
    Heartbeat {
        client_id: id.into(),
        producer_data_set: Vec::new(),
        consumer_data_set: vec![ConsumerData {
            group_name: group.into(),
            subscription_data_set: vec![Subscription {
                topic: TOPIC.into(),
                sub_string: tags.into(),
                ..Subscription::default()
            }],
            ..ConsumerData::default()
        }],
    }
}

/// Passes over the broker's requests of other kinds.
pub async fn next_request(client: &Connection, code: i32) -> BrokerRequest {
    loop {
        let request = tokio::time::timeout(WAIT_TIMEOUT, client.next_request()).await;
        let request = request.expect("the broker asks nothing").unwrap();
        if request.header.code == code {
            return request;
        }
    }
}

/// The message that the next check asks about.
pub async fn next_check(client: &Connection) -> Message {
    let check = next_request(client, request::CHECK_TRANSACTION_STATE).await;
    Message::decode_all(&check.body).unwrap().remove(0)
}

/// All that the queue holds now.
pub async fn read(client: &Connection, topic: &str, queue: i32) -> Vec<Message> {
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
pub async fn read_with(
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

pub async fn message_at(client: &Connection, topic: &str, queue: i32, offset: u64) -> Message {
    eventually(&format!("offset {offset} of {topic}"), async || {
        client.max_offset(topic, queue).await.unwrap() > offset
    })
    .await;
    let pulled = client
        .pull(&Pull::new("TOOLS_CONSUMER", topic, queue, offset))
        .await;
    pulled.unwrap().messages.remove(0)
}

pub fn bodies(messages: &[Message]) -> Vec<&str> {
    Vec::from_iter(
        messages
            .iter()
            .map(|message| str::from_utf8(&message.body).unwrap()),
    )
}
