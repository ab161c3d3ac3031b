//! Stores that earlier versions wrote must open whole. `fixtures/` keeps one for each format
//! version, made by [`write`]. Never replace one: add another.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;
use ullage_protocol::client::{Connection, Message, NewMessage, Pull, Request};
use ullage_protocol::request::{END_TRANSACTION, QUERY_MESSAGE};
use ullage_testkit::{Broker, wait_until};

use crate::kit::*;

const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
const TEN_YEARS: u64 = 3650 * 24 * 3600;

#[tokio::test]
async fn a_store_of_format_version_1_opens_whole() {
    let broker = ageless_broker();
    extract(&broker, "v1.tar.gz");
    check(broker).await;
}

/// With `ULLAGE_TEST_FIXTURE` set, it also archives that store at the given path.
#[tokio::test]
async fn a_store_of_this_version_opens_whole() {
    let broker = write().await;
    if let Some(path) = env::var_os("ULLAGE_TEST_FIXTURE") {
        archive(&broker, Path::new(&path));
    }
    check(broker).await;
}

/// Makes one of `fixtures/` the broker's store.
pub(crate) fn extract(broker: &Broker, name: &str) {
    fs::create_dir(broker.store()).unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/fixtures");
    tar(
        broker,
        &["--extract", "--no-same-owner"],
        &fixtures.join(name),
    );
}

pub(crate) fn archive(broker: &Broker, path: &Path) {
    let anonymous = ["--owner=0", "--group=0", "--numeric-owner", "--mtime=@0"];
    let content = ["--sparse", "--sort=name", "--exclude=reserve", "."];
    tar(
        broker,
        &[&["--create"][..], &anonymous, &content].concat(),
        path,
    );
}

fn tar(broker: &Broker, arguments: &[&str], archive: &Path) {
    let mut command = Command::new("tar");
    command.args(["--gzip", "--file"]).arg(archive);
    command.arg("--directory").arg(broker.store());
    assert!(command.args(arguments).status().unwrap().success());
}

/// Neither its files nor its half messages are ever too old.
fn ageless_broker() -> Broker {
    small_broker()
        .with("fileReservedTime", i32::MAX)
        .with("timerMaxDelaySec", TEN_YEARS)
}

async fn write() -> Broker {
    let mut broker = ageless_broker().with("messageDelayLevel", "1d").started();
    let client = connect(&broker).await;
    for (topic, queues) in [(TOPIC, 2), ("gone", 1), ("later", 3)] {
        client.create_topic(topic, queues).await.unwrap();
    }
    send_orders(&client, 0..6).await;
    client.commit_offset(GROUP, TOPIC, 1, 2).await.unwrap();

    let batch = [0, 1, 2].map(|_| NewMessage::new("gone"));
    client.send_batch("gone", 0, &batch).await.unwrap();
    client.commit_offset(GROUP, "gone", 0, 1).await.unwrap();
    client.delete_topic("gone").await.unwrap();

    let timer = NewMessage::new("timer").property("TIMER_DELAY_SEC", &TEN_YEARS.to_string());
    let delayed = NewMessage::new("delayed").property("DELAY", "1");
    let half = |body| {
        NewMessage::new(body)
            .property("TRAN_MSG", "true")
            .property("PGROUP", "shop")
    };
    for (queue, message) in [
        (0, timer),
        (1, delayed),
        (2, half("committed")),
        (2, half("pending")),
    ] {
        client.send("later", queue, &message).await.unwrap();
    }
    broker.terminate();

    let halves = dump(&broker, &format!("--topic {HALF_TOPIC}"));
    broker.start();
    let client = connect(&broker).await;
    commit(&client, &halves[0]).await;
    send_orders(&client, 6..10).await;
    wait_until("the scrub's file", || {
        broker.store().join("config/scrub.json.tmp").exists()
    });
    broker.kill();
    broker
}

async fn check(mut broker: Broker) {
    let report = verify(&broker);
    assert_eq!(report["findings"], 0, "{report}");
    assert_ne!(report["unsealed_files"], 0);
    let halves = dump(&broker, &format!("--topic {HALF_TOPIC}"));
    let timers = dump(&broker, "--topic rmq_sys_wheel_timer");
    let due = timers[0]["properties"]["TIMER_OUT_MS"].as_str().unwrap();
    let due = jiff::Timestamp::from_millisecond(due.parse().unwrap()).unwrap();

    // Another number of shards, and a delay that is over.
    broker
        .set("shards", 3)
        .set("messageDelayLevel", "0s")
        .start();
    let client = connect(&broker).await;
    send_orders(&client, 10..12).await;
    for queue in 0..2 {
        let expected = (0..6).map(|offset| format!("order {}", 2 * offset + queue));
        assert_eq!(
            bodies(&client, TOPIC, queue).await,
            Vec::from_iter(expected)
        );
    }
    let mut tagged = Pull::new(GROUP, TOPIC, 0, 0);
    tagged.tags = "tag2";
    assert_eq!(
        client.pull(&tagged).await.unwrap().messages[0].body,
        "order 2"
    );
    for number in [3, 8] {
        let found = find(&client, &format!("key{number}")).await;
        assert_eq!(found[0].body, format!("order {number}"));
    }
    assert_eq!(client.read_offset(GROUP, TOPIC, 1).await.unwrap(), Some(2));

    let name_server = Connection::connect(broker.name_server()).await.unwrap();
    let topics = name_server.topics().await.unwrap();
    assert!(topics.contains(&"later".into()) && !topics.contains(&"gone".into()));
    client.create_topic("gone", 1).await.unwrap();
    let sent = client.send("gone", 0, &NewMessage::new("back")).await;
    assert_eq!(sent.unwrap().queue_offset, 3);
    assert_eq!(bodies(&client, "gone", 0).await, ["back"]);
    let losses = losses(&broker);
    let loss = ["group", "topic", "from", "to", "reason"].map(|name| losses[0][name].to_string());
    assert_eq!(loss.join(" "), r#""billing" "gone" 1 3 "topic-deleted""#);
    assert_eq!(losses.as_array().unwrap().len(), 1);

    await_first(&client, 1).await;
    assert_eq!(bodies(&client, "later", 1).await, ["delayed"]);
    assert_eq!(bodies(&client, "later", 2).await, ["committed"]);
    commit(&client, &halves[1]).await;
    assert_eq!(bodies(&client, "later", 2).await, ["committed", "pending"]);
    if jiff::Timestamp::now() < due {
        assert_eq!(bodies(&client, "later", 0).await, [""; 0]);
    } else {
        await_first(&client, 0).await;
        assert_eq!(bodies(&client, "later", 0).await, ["timer"]);
    }

    let output = broker.terminate().output;
    assert!(
        !["ERROR", "rebuilding", "missing"]
            .iter()
            .any(|word| output.contains(word)),
        "{output}"
    );
    assert_eq!(damage(&broker), [""; 0]);
}

async fn send_orders(client: &Connection, numbers: std::ops::Range<u64>) {
    for number in numbers {
        let message = NewMessage::new(format!("order {number}"))
            .tag(&format!("tag{number}"))
            .property("KEYS", &format!("key{number}"));
        let sent = client.send(TOPIC, number as i32 % 2, &message).await;
        assert_eq!(sent.unwrap().queue_offset, number / 2);
    }
}

/// `half` is a line of `ullage store dump --json`.
async fn commit(client: &Connection, half: &Value) {
    let file = half["file"].as_str().unwrap().strip_prefix("commitlog/");
    let place = file.unwrap().parse::<u64>().unwrap() + half["byte"].as_u64().unwrap();
    let request = Request::new(END_TRANSACTION)
        .field("producerGroup", "shop")
        .field("tranStateTableOffset", half["offset"].as_u64().unwrap())
        .field("commitLogOffset", place)
        .field("commitOrRollback", 8);
    client.call(request).await.unwrap().success().unwrap();
}

async fn await_first(client: &Connection, queue: i32) {
    let mut pull = Pull::new(GROUP, "later", queue, 0);
    pull.wait = Duration::from_secs(20);
    client.pull(&pull).await.unwrap();
}

async fn bodies(client: &Connection, topic: &str, queue: i32) -> Vec<String> {
    let messages = read_all(client, topic, queue).await;
    Vec::from_iter(
        messages
            .iter()
            .map(|it| String::from_utf8(it.body.to_vec()).unwrap()),
    )
}

async fn find(client: &Connection, key: &str) -> Vec<Message> {
    let request = Request::new(QUERY_MESSAGE)
        .field("topic", TOPIC)
        .field("key", key)
        .field("maxNum", 8)
        .field("beginTimestamp", 0)
        .field("endTimestamp", i64::MAX);
    Message::decode_all(&client.call(request).await.unwrap().success().unwrap().body).unwrap()
}

fn losses(broker: &Broker) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ullage"));
    command.args(["retention", "losses", "--json"]);
    command.env("ULLAGE_ADMIN", broker.admin_address().to_string());
    serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
}
