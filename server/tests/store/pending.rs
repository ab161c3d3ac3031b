//! A store that a release left with work still to do: a later one must do that work.
//!
//! Each archive in `fixtures/` was made by [`write`] with that release's binary. Never replace one:
//! add another.

use std::env;
use std::path::Path;

use ullage_protocol::client::{Message, Request};
use ullage_protocol::request;
use ullage_testkit::talk::*;
use ullage_testkit::{Broker, Cluster, NameServer};

use crate::fixture::{archive, extract};
use crate::kit::{dump, small_broker};

/// Only the store has this setting, and without it all in an archive would soon be too old.
const A_CENTURY: &str = "fileReservedTime=876000";

#[tokio::test]
async fn what_release_0_1_0_left_pending_is_delivered() {
    check_archive("0.1.0-pending.tar.gz").await;
}

#[tokio::test]
async fn what_release_0_2_0_left_pending_is_delivered() {
    check_archive("0.2.0-pending.tar.gz").await;
}

#[tokio::test]
async fn a_store_of_0_1_0_becomes_a_leader_and_its_first_follower_can_take_its_place() {
    let name_server = NameServer::new(env!("CARGO_BIN_EXE_ullage"), env!("CARGO_TARGET_TMPDIR"));
    let cluster = Cluster::controlled(
        vec![broker_with_levels(), broker_with_levels()],
        vec![name_server],
    );
    extract(&cluster.brokers[1], "0.1.0-pending.tar.gz");
    let mut cluster = cluster.started();
    assert_eq!(cluster.await_sync(), 1);
    assert!(cluster.assert_same_files() > 0);
    // A kill could have a delayed message delivered twice.
    cluster.brokers[1].terminate();
    cluster.await_successor(1);
    let mut successor = cluster.brokers.remove(0);
    successor.terminate();
    for key in ["enableControllerMode", "controllerAddr"] {
        successor.unset(key);
    }
    let refusal = successor.start_fails();
    assert!(
        refusal.output.contains("replica under a controller"),
        "{refusal:?}"
    );
    for name in ["replica.json", "replica.json.bak"] {
        std::fs::remove_file(successor.store().join("config").join(name)).unwrap();
    }
    successor.unset("namesrvAddr");
    let port = successor.name_server().port();
    check(successor.with("namesrvListenPort", port)).await;
}

/// With `ULLAGE_TEST_FIXTURE` set, it also archives that store at the given path.
#[tokio::test]
async fn what_this_version_leaves_pending_is_delivered() {
    let broker = write().await;
    if let Some(path) = env::var_os("ULLAGE_TEST_FIXTURE") {
        archive(&broker, Path::new(&path));
    }
    check(broker).await;
}

fn broker_with_levels() -> Broker {
    small_broker().with("messageDelayLevel", "2s")
}

async fn write() -> Broker {
    let mut broker = broker_with_levels().started();
    let client = with_topic(&broker).await;
    ask(
        &client,
        Request::new(request::UPDATE_BROKER_CONFIG).body(A_CENTURY),
    )
    .await;
    client
        .heartbeat(&member("one", GROUP, "paid"))
        .await
        .unwrap();
    let failed = send(&client, 0, message("failed").tag("paid")).await;
    for (body, tag) in [("unread", "paid"), ("unwanted", "open"), ("last", "paid")] {
        send(&client, 0, message(body).tag(tag)).await;
    }
    client.commit_offset(GROUP, TOPIC, 0, 1).await.unwrap();

    for body in ["read", "lost"] {
        client.send("gone", 0, &message(body)).await.unwrap();
    }
    client.commit_offset(GROUP, "gone", 0, 1).await.unwrap();
    client.delete_topic("gone").await.unwrap();

    for body in ["to commit", "to roll back"] {
        send(&client, 1, half(body)).await;
    }
    send(&client, 1, delayed("delayed", 1)).await;
    send(&client, 1, timer("timer", now_ms() + 2000)).await;
    ask(&client, send_back(log_offset(&failed), 1)).await;
    assert!(broker.terminate().status.success());
    broker
}

async fn check_archive(name: &str) {
    let broker = broker_with_levels();
    extract(&broker, name);
    for (topic, records) in [(TOPIC, 4), (RETRY_TOPIC, 0)] {
        assert_eq!(dump(&broker, &format!("--topic {topic}")).len(), records);
    }
    check(broker).await;
}

async fn check(mut broker: Broker) {
    broker
        .set("shards", 3)
        .set("transactionCheckInterval", 500)
        .set("transactionCheckMax", 10_000)
        .set("transactionTimeOut", 1000)
        .start();
    let client = connect(&broker).await;
    let settings = ask(&client, Request::new(request::GET_BROKER_CONFIG)).await;
    let settings = String::from_utf8_lossy(&settings.body);
    assert!(settings.lines().any(|it| it == A_CENTURY), "{settings}");
    assert_eq!(client.read_offset(GROUP, TOPIC, 0).await.unwrap(), Some(1));

    let losses = broker.cli("retention losses --json").exits(0).json();
    let loss = ["group", "topic", "from", "to", "reason"].map(|name| losses[0][name].to_string());
    assert_eq!(loss.join(" "), r#""billing" "gone" 1 2 "topic-deleted""#);

    read_with(&client, TOPIC, 1, &["delayed", "timer"]).await;
    let retries = read_with(&client, RETRY_TOPIC, 0, &["failed"]).await;
    assert!(retries.iter().map(|it| it.reconsume_times).eq([1]));

    // Only the saved subscription tells that the group wants two of the five unread messages.
    eventually(
        "the backlog to be counted by the group's tags",
        async || {
            let rows = broker.cli("lag --json").json();
            let mut rows = rows.as_array().unwrap().iter();
            rows.any(|row| row["topic"] == TOPIC && row["backlog"] == 2 && row["filtered"] == 3)
        },
    )
    .await;

    join_as_producer(&client).await;
    let mut verdicts = vec![("to commit", COMMIT), ("to roll back", ROLLBACK)];
    while !verdicts.is_empty() {
        let asked = next_request(&client, request::CHECK_TRANSACTION_STATE).await;
        let half = Message::decode_all(&asked.body).unwrap().remove(0);
        for (_, verdict) in verdicts.extract_if(.., |(body, _)| half.body == *body) {
            let echo = |name| asked.header.fields.text(name).unwrap();
            let answer = Request::new(request::END_TRANSACTION)
                .field("producerGroup", PRODUCERS)
                .field("tranStateTableOffset", echo("tranStateTableOffset"))
                .field("commitLogOffset", echo("commitLogOffset"))
                .field("commitOrRollback", verdict);
            ask(&client, answer).await;
        }
    }
    let delivered = read_with(&client, TOPIC, 1, &["to commit"]).await;
    let mut delivered = bodies(&delivered);
    delivered.sort_unstable();
    assert_eq!(delivered, ["delayed", "timer", "to commit"]);

    let output = broker.terminate().output;
    assert!(!output.contains("ERROR"), "{output}");
    broker
        .cli("store export store stock --json")
        .exits(0)
        .says(r#""pending_delays":0,"pending_timers":0,"open_transactions":0"#);
}
