//! Sends a message along each path through Ullage and through RocketMQ, and compares what arrives.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::sync::Mutex;
use ullage_protocol::Fields;
use ullage_protocol::body::{Heartbeat, ProducerData};
use ullage_protocol::client::{Connection, Message, NewMessage, Pull, Request, Sent};
use ullage_protocol::request::{
    CHECK_TRANSACTION_STATE, PUSH_REPLY_MESSAGE_TO_CLIENT, SEND_REPLY_MESSAGE_V2,
    VIEW_MESSAGE_BY_ID,
};
use ullage_protocol::{MessageId, response};
use ullage_testkit::{Need, Stock, broker, needs};

use crate::kit::*;

const SETTINGS: [(&str, &str); 4] = [
    ("messageDelayLevel", "1s 1s 1s 1s 1s"),
    ("transactionTimeOut", "1000"),
    ("transactionCheckInterval", "1000"),
    ("transactionCheckMax", "3"),
];
const FORWARDS: &str = "forwards";
const QUEUE: i32 = 1;
/// Several tags, and the bits of a codec.
const SYS_FLAG: i32 = 0x302;

/// What differs on purpose: a part of the journey's name, then the name of what differs.
const DIFFERENCES: &[(&str, &str)] = &[
    // Each record has a checksum, which RocketMQ adds only if it is told to.
    ("", "__CRC32#"),
    // Clients trace a message unless this is `false`, so it is not worth its bytes.
    ("", "TRACE_ON"),
    // RocketMQ stores a half again at each check, and that copy loses its flag.
    ("commit after a check", "flag"),
    ("undecided", "flag"),
    // RocketMQ changes its own copy in memory. No one stores a check.
    ("the check", "WAIT"),
    // Clients return this with their verdict, and the rights to the message's own topic are what count.
    ("the check", "topic"),
    // RocketMQ ignores the timer of a message that has been one before, and so delivers it early.
    ("timer in seconds, forwarded", "goes first to"),
    ("timer in seconds, forwarded", "REAL_TOPIC"),
    ("timer in millis, forwarded", "goes first to"),
    ("timer in millis, forwarded", "REAL_TOPIC"),
    // RocketMQ delays a half that has a level, and forgets its topic on the way.
    ("commit, retry, forwarded", "goes first to"),
    ("commit, second retry, forwarded", "goes first to"),
    ("check, retry, forwarded", "goes first to"),
    ("check, second retry, forwarded", "goes first to"),
];

/// By journey and by name, each property and each field.
type Arrivals = BTreeMap<(String, String), String>;

#[test]
fn every_message_arrives_as_it_does_from_rocketmq() {
    if !needs(&[Need::Stock]) {
        return;
    }
    let mut broker = broker!();
    for (key, value) in SETTINGS {
        broker.set(key, value);
    }
    broker.start();
    let (ours, theirs) = std::thread::scope(|scope| {
        let address = broker.address();
        let ours = scope.spawn(move || travel(address));
        let stock = Stock::start(env!("CARGO_TARGET_TMPDIR"), &SETTINGS);
        let theirs = stock.inside(|| travel(stock.address()));
        (ours.join().unwrap(), theirs)
    });

    let (mut faults, mut unused) = (Vec::new(), BTreeSet::from_iter(DIFFERENCES));
    for key @ (journey, name) in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
        let (ours, theirs) = (ours.get(key), theirs.get(key));
        if ours == theirs {
            continue;
        }
        let is_this = |it: &&(&str, &str)| journey.contains(it.0) && name == it.1;
        match DIFFERENCES.iter().find(is_this) {
            Some(difference) => drop(unused.remove(difference)),
            None => faults.push(format!("{journey}: {name} is {ours:?}, not {theirs:?}")),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(unused.is_empty(), "these no longer differ: {unused:?}");
}

#[tokio::main(flavor = "current_thread")]
async fn travel(broker: SocketAddr) -> Arrivals {
    let client = Connection::connect(broker).await.unwrap();
    for topic in [TOPIC, FORWARDS] {
        client.create_topic(topic, 2).await.unwrap();
    }
    let first = send(&client, QUEUE, message("first")).await;
    let traveller = Traveller {
        producer: stored(&client, &first).await.born_host,
        // A batch has its own born time, which must not be this one by chance.
        born: now_ms() - 1,
        queues: Mutex::default(),
        arrivals: RefCell::default(),
        broker,
        client,
    };
    let t = &traveller;
    let waits = [
        ("plain", vec![]),
        ("level", vec![("DELAY", "2".to_owned())]),
        ("level beyond the last", vec![("DELAY", "9".to_owned())]),
        ("level zero", vec![("DELAY", "0".to_owned())]),
        (
            "timer in seconds",
            vec![("TIMER_DELAY_SEC", "1".to_owned())],
        ),
        (
            "timer in millis",
            vec![("TIMER_DELAY_MS", "1000".to_owned())],
        ),
        (
            "timer to a time",
            vec![("TIMER_DELIVER_MS", (now_ms() + 5000).to_string())],
        ),
        ("past timer", vec![("TIMER_DELIVER_MS", "1".to_owned())]),
        (
            "level and timer",
            vec![
                ("DELAY", "1".to_owned()),
                ("TIMER_DELAY_SEC", "60".to_owned()),
            ],
        ),
    ];
    let waits = waits.map(async |(name, properties)| {
        let message = properties
            .iter()
            .fold(letter(name), |it, (name, value)| it.property(name, value));
        t.send(name, TOPIC, t.request(&message, TOPIC)).await;
        t.go_on(name).await;
    });
    tokio::join!(
        join_all(waits),
        t.batch(),
        t.commit(),
        t.commit_after_a_check(),
        t.undecided(),
        t.own_retries(),
        t.reply()
    );
    traveller.arrivals.into_inner()
}

/// A message as an application makes it. Its body is the name of its journey.
fn letter(name: &str) -> NewMessage {
    NewMessage::new(name.to_owned())
        .property("UNIQ_KEY", &name.replace(' ', "-"))
        .tag("paid")
        .property("KEYS", "k1 k2")
        .property("WAIT", "true")
        .property("colour", "red")
}

fn half_of(name: &str, group: &str) -> NewMessage {
    letter(name)
        .property("TRAN_MSG", "true")
        .property("PGROUP", group)
}

async fn stored(client: &Connection, sent: &Sent) -> Message {
    let view = Request::new(VIEW_MESSAGE_BY_ID)
        .field("topic", TOPIC)
        .field("offset", log_offset(sent));
    let records = ask(client, view).await.body;
    Message::decode_all(&records).unwrap().remove(0)
}

struct Traveller {
    broker: SocketAddr,
    client: Connection,
    /// Where `client` is, as the broker sees it.
    producer: SocketAddr,
    born: i64,
    /// What has been read of each topic's one queue in use.
    queues: Mutex<BTreeMap<String, Vec<Message>>>,
    arrivals: RefCell<Arrivals>,
}

impl Traveller {
    async fn batch(&self) {
        let batch = [letter("batch"), letter("its second")];
        self.client.send_batch(TOPIC, QUEUE, &batch).await.unwrap();
        self.go_on("batch").await;
    }

    async fn commit(&self) {
        let request = self.request(&half_of("commit", PRODUCERS), TOPIC);
        let sent = self
            .send("commit", TOPIC, request.field("f", SYS_FLAG | 4))
            .await;
        ask(&self.client, verdict(&sent, COMMIT)).await;
        let delivered = self.go_on("commit").await;
        let names_its_half = delivered.prepared_transaction_offset as u64 == log_offset(&sent);
        self.note("commit", "names its half", names_its_half);
    }

    async fn commit_after_a_check(&self) {
        let (name, asked) = ("commit after a check", self.producer_of("asked").await);
        self.send(name, TOPIC, self.request(&half_of(name, "asked"), TOPIC))
            .await;
        let check = next_request(&asked, CHECK_TRANSACTION_STATE).await;
        let fields = &check.header.fields;
        let half = Sent {
            message_id: fields.parse("offsetMsgId").unwrap(),
            queue_offset: fields.parse("tranStateTableOffset").unwrap(),
            queue_id: QUEUE,
        };
        let answer = verdict(&half, COMMIT)
            .field("producerGroup", "asked")
            .field("fromTransactionCheck", true);
        ask(&asked, answer).await;
        self.note_fields("the check", fields);
        self.note_message("the check", &Message::decode_all(&check.body).unwrap()[0]);
        self.go_on(name).await;
    }

    async fn undecided(&self) {
        let (name, _silent) = ("undecided", self.producer_of("silent").await);
        self.send(name, TOPIC, self.request(&half_of(name, "silent"), TOPIC))
            .await;
        self.arrival(name, "TRANS_CHECK_MAX_TIME_TOPIC", 0, name, 0)
            .await;
    }

    /// An orderly consumer sends its retries itself, and so does any whose send-back fails.
    async fn own_retries(&self) {
        let ways = [
            ("own retry", RETRY_TOPIC, 1),
            ("own dead letter", DEAD_TOPIC, 3),
        ];
        for (name, topic, attempts) in ways {
            let retry = letter(name)
                .property("RETRY_TOPIC", TOPIC)
                .property("DELAY", "3");
            let request = self.request(&retry, RETRY_TOPIC).field("e", 0);
            let request = request.field("j", attempts).field("l", 2);
            self.send(name, RETRY_TOPIC, request).await;
            self.arrival(name, topic, 0, name, attempts).await;
        }
    }

    async fn reply(&self) {
        let (asker, topic) = (
            self.producer_of("asker").await,
            "DefaultCluster_REPLY_TOPIC",
        );
        let properties =
            "REPLY_TO_CLIENT\u{1}asker\u{2}CORRELATION_ID\u{1}7\u{2}MSG_TYPE\u{1}reply";
        let reply = Request::new(SEND_REPLY_MESSAGE_V2)
            .field("a", PRODUCERS)
            .field("b", topic)
            .field("c", "TBW102")
            .field("d", 4)
            .field("e", 0)
            .field("f", SYS_FLAG)
            .field("g", self.born)
            .field("h", 7)
            .field("i", properties)
            .field("j", 0)
            .body("reply");
        let receive = async {
            let pushed = next_request(&asker, PUSH_REPLY_MESSAGE_TO_CLIENT).await;
            asker
                .respond(&pushed, response::SUCCESS, &[])
                .await
                .unwrap();
            self.note_fields("reply", &pushed.header.fields);
            self.note("reply", "body", pushed.body.escape_ascii());
        };
        join(ask(&self.client, reply), receive).await;
    }

    /// Notes the delivery, and what comes of it when it is forwarded and when it keeps failing.
    async fn go_on(&self, name: &str) -> Message {
        let delivered = self.arrival(name, TOPIC, QUEUE, name, 0).await;
        let failures = async {
            let mut failed = delivered.clone();
            let steps = [
                ("retry", RETRY_TOPIC),
                ("second retry", RETRY_TOPIC),
                ("dead letter", DEAD_TOPIC),
            ];
            for (attempts, (step, topic)) in (1..).zip(steps) {
                let back = send_back(failed.log_offset, 0).field("maxReconsumeTimes", 2);
                ask(&self.client, back).await;
                let journey = format!("{name}, {step}");
                failed = self.arrival(&journey, topic, 0, name, attempts).await;
                let origin = failed.property("ORIGIN_MESSAGE_ID");
                self.note(
                    &journey,
                    "names its origin",
                    origin == Some(&delivered.id().to_string()),
                );
                self.forward(&journey, &failed).await;
            }
        };
        join(self.forward(name, &delivered), failures).await;
        delivered
    }

    async fn forward(&self, journey: &str, message: &Message) {
        let name = format!("{journey}, forwarded");
        let request = self.request(&copy_of(message, &name), FORWARDS);
        self.send(&name, FORWARDS, request).await;
        // One that is a half again waits for a verdict that no one will give.
        if message.property("TRAN_MSG").is_none() {
            self.arrival(&name, FORWARDS, QUEUE, &name, 0).await;
        }
    }

    fn request(&self, message: &NewMessage, topic: &str) -> Request {
        let request = message.request(topic, QUEUE).field("f", SYS_FLAG);
        request.field("g", self.born).field("h", 7)
    }

    /// Notes where the message is stored first, which tells whether it waits.
    async fn send(&self, journey: &str, topic: &str, request: Request) -> Sent {
        let fields = ask(&self.client, request).await.header.fields;
        let sent = Sent {
            message_id: fields.parse("msgId").unwrap(),
            queue_id: fields.parse("queueId").unwrap(),
            queue_offset: fields.parse("queueOffset").unwrap(),
        };
        let first = stored(&self.client, &sent).await.topic;
        self.note(
            journey,
            "goes first to",
            if first == topic { "its topic" } else { &first },
        );
        sent
    }

    async fn producer_of(&self, group: &str) -> Connection {
        let client = Connection::connect(self.broker).await.unwrap();
        let heartbeat = Heartbeat {
            client_id: group.into(),
            producer_data_set: vec![ProducerData {
                group_name: group.into(),
            }],
            ..member(group, GROUP, "*")
        };
        client.heartbeat(&heartbeat).await.unwrap();
        client
    }

    async fn arrival(
        &self,
        journey: &str,
        topic: &str,
        queue: i32,
        body: &str,
        attempts: i32,
    ) -> Message {
        let mut found = None;
        eventually(journey, async || {
            let mut queues = self.queues.lock().await;
            let messages = queues.entry(topic.to_owned()).or_default();
            let is_it = |it: &&Message| it.body == body && it.reconsume_times == attempts;
            let next = messages.len() as u64;
            if !messages.iter().any(|it| is_it(&it))
                && self.client.max_offset(topic, queue).await.unwrap() > next
            {
                let pull = Pull::new("TOOLS_CONSUMER", topic, queue, next);
                messages.extend(self.client.pull(&pull).await.unwrap().messages);
            }
            found = messages.iter().find(is_it).cloned();
            // Dozens of journeys look in turn, and this keeps them from taking a core.
            tokio::time::sleep(Duration::from_millis(10)).await;
            found.is_some()
        })
        .await;
        let message = found.unwrap();
        self.note_message(journey, &message);
        message
    }

    fn note_message(&self, journey: &str, message: &Message) {
        for (name, value) in message.properties() {
            self.note(journey, name, value);
        }
        self.note(journey, "topic of the record", &message.topic);
        self.note(journey, "queue", message.queue_id);
        self.note(journey, "flag", message.flag);
        self.note(journey, "sysFlag", message.sys_flag);
        self.note(journey, "born time", message.born_timestamp);
        self.note(journey, "born host", message.born_host);
        self.note(journey, "store host", message.store_host);
        self.note(journey, "reconsume times", message.reconsume_times);
        self.note(
            journey,
            "has a prepared offset",
            message.prepared_transaction_offset != 0,
        );
    }

    fn note_fields(&self, journey: &str, fields: &Fields<'_>) {
        for (name, value) in fields.iter() {
            if name == "properties" {
                let pairs = value.split('\u{2}').filter_map(|it| it.split_once('\u{1}'));
                pairs.for_each(|(name, value)| self.note(journey, name, value));
            } else {
                self.note(journey, name, value);
            }
        }
    }

    /// What cannot be the same on two brokers is noted by what it stands for.
    fn note(&self, journey: &str, name: &str, value: impl ToString) {
        let value = value.to_string();
        let (number, address) = (value.parse::<i64>().ok(), value.parse().ok());
        let is_counted = [
            "TRANSACTION_CHECK_TIMES",
            "tranStateTableOffset",
            "commitLogOffset",
        ]
        .contains(&name);
        let value = match number {
            Some(_) if is_counted => "a number",
            Some(time) if time == self.born && name.starts_with("born") => "when it was born",
            Some(time) if time.abs_diff(now_ms()) < 600_000 => "a time",
            _ if address == Some(self.producer) => "the producer",
            _ if address == Some(self.broker) => "the broker",
            _ if value
                .parse()
                .is_ok_and(|id: MessageId| id.host == self.broker) =>
            {
                "an id"
            }
            _ => &value,
        };
        let key = (journey.to_owned(), name.to_owned());
        self.arrivals.borrow_mut().insert(key, value.to_owned());
    }
}
