//! Each way in which a group falls behind gets its own verdict.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;
use ullage_protocol::body::{LockRequest, MessageQueue};
use ullage_protocol::client::{Pull, Request};
use ullage_protocol::{json, request};
use ullage_testkit::{Broker, Client, Need, hour_in, mqadmin, needs};

use crate::kit::*;

/// Clients take half a minute to know their own figures.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Waits until a group's row for a topic passes `is_wanted`.
#[track_caller]
fn row_when(
    broker: &Broker,
    group: &str,
    topic: &str,
    is_wanted: impl Fn(&Value) -> bool,
) -> Value {
    let start = Instant::now();
    loop {
        let ran = broker.cli(&format!("lag {group} --topic {topic} --queues --json"));
        let row = serde_json::from_str::<Value>(&ran.out).unwrap_or_default()[0].take();
        if is_wanted(&row) {
            return row;
        }
        assert!(
            start.elapsed() < WAIT_TIMEOUT,
            "waited in vain, with {row:#}{}",
            ran.err
        );
        std::thread::sleep(Duration::from_millis(250));
    }
}

#[track_caller]
fn judged(broker: &Broker, group: &str, topic: &str, verdict: &str) -> Value {
    row_when(broker, group, topic, |row| row["verdict"] == verdict)
}

#[test]
fn real_consumers_that_go_wrong_in_seven_ways_get_seven_verdicts() {
    if !needs(&[Need::Client(Client::Java4), Need::Mqadmin]) {
        return;
    }
    let broker = small_broker()
        .with("flushDiskType", "ASYNC_FLUSH")
        .started();
    let mut client = Client::Java4.start(broker.name_server(), &["backlogs"], SCRATCH, &[]);
    client.reaches("running");
    let judged = |name, verdict| {
        let row = judged(&broker, name, name, verdict);
        broker.cli("lag healthy").exits(0).says("healthy");
        row
    };

    let offline = judged("offline", "offline");
    assert_eq!([&offline["backlog"], &offline["filtered"]], [10, 990]);
    assert_tells(&offline, &["Offline since", "paid"]);
    let conflict = judged("conflict", "conflict");
    assert_eq!(conflict["backlog"], 0);
    assert_tells(&conflict, &["wants paid", "wants shipped"]);
    assert_tells(
        &judged("idle", "idle-members"),
        &[
            "2 of 4 members",
            "Add queues, not nodes",
            "setConsumeMode -c DefaultCluster -t idle -g idle -m POP",
        ],
    );
    assert_tells(&judged("failing", "failing"), &["sent back"]);
    let blocked = judged("blocked", "blocked");
    assert_tells(
        &blocked,
        &[
            "the message at offset 5, id 7F000001",
            "--queue 0 --offset 6",
        ],
    );
    assert_eq!(blocked["backlog"], 45);
    let stuck = judged("stuck", "stuck");
    assert_tells(
        &stuck,
        &[
            "One message",
            "offset 3 of queue 0",
            "the 296 after it are done",
        ],
    );
    assert_eq!([&stuck["backlog"], &stuck["done"]], [1, 296]);

    // 40 a second at 200 ms take 8. A busy machine moves both figures a little.
    let slow = row_when(&broker, "slow", "slow", |row| {
        row["sizing"]["threads_to_keep_level"] == 8
    });
    assert!(
        slow["verdict"] == "slow" && slow["sizing"]["threads"] == 2,
        "{slow:#}"
    );
    assert_tells(
        &slow,
        &["Slow handler", "consumeThreadMax alone has no effect"],
    );
    broker.cli("lag healthy").exits(0);
    broker
        .cli("lag slow --drain-in 1m")
        .exits(1)
        .says("to drain in 1m 0s")
        .says("Remedy:");
    let all = broker
        .cli("lag")
        .exits(2)
        .says("blocked on blocked: blocked (critical)");
    assert!(!all.out.contains('\x1b'), "colour is for terminals");

    let status = ["consumerStatus -g stuck -s true"];
    let printed = mqadmin(
        "mqadmin4",
        broker.directory(),
        broker.name_server(),
        &status,
    );
    assert!(
        printed[0].contains("Same subscription in the same group"),
        "{printed:?}"
    );
}

#[tokio::test]
async fn two_connections_with_one_client_id_are_both_named() {
    let broker = small_broker().started();
    let twins = [with_topic(&broker).await, connect(&broker).await];
    for twin in &twins {
        twin.heartbeat(&member("host@DEFAULT", GROUP, "*"))
            .await
            .unwrap();
        twin.pull(&Pull::new(GROUP, TOPIC, 0, 0)).await.unwrap();
    }
    let row = judged(&broker, GROUP, TOPIC, "duplicate-id");
    assert_tells(&row, &["host@DEFAULT", "nobody pulls queue 1"]);
    assert_eq!(
        row["summary"]
            .as_str()
            .unwrap()
            .matches("127.0.0.1:")
            .count(),
        2
    );
}

#[tokio::test]
async fn a_dead_members_lock_is_named_with_its_time_left() {
    let broker = small_broker().started();
    let (dead, alive) = (with_topic(&broker).await, connect(&broker).await);
    dead.heartbeat(&member("dead", GROUP, "*")).await.unwrap();
    alive.heartbeat(&member("alive", GROUP, "*")).await.unwrap();
    let lock = LockRequest {
        consumer_group: GROUP.into(),
        client_id: "dead".into(),
        mq_set: vec![MessageQueue {
            topic: TOPIC.into(),
            broker_name: "broker-a".into(),
            queue_id: 1,
        }],
    };
    ask(
        &dead,
        Request::new(request::LOCK_BATCH_MQ).body(json::to_vec(&lock)),
    )
    .await;
    send_mixed(&dead, 1, 3).await;
    drop(dead);
    eventually("its end", async || {
        alive.members(GROUP).await.unwrap() == ["alive"]
    })
    .await;
    let row = judged(&broker, GROUP, TOPIC, "locked");
    assert_tells(
        &row,
        &[
            "dead, which is no longer a member",
            "queue 1 for another",
            "3 messages",
        ],
    );
    assert_eq!(row["queues"][1]["lock_holder"], "dead");
}

#[tokio::test]
async fn what_tonights_deletion_takes_is_counted_by_the_groups_filter() {
    let mut broker = small_broker().with("deleteWhen", hour_in(12)).started();
    let client = with_topic(&broker).await;
    client
        .heartbeat(&member("only", GROUP, "paid"))
        .await
        .unwrap();
    send_mixed(&client, 0, 100).await;
    client.commit_offset(GROUP, TOPIC, 0, 20).await.unwrap();

    // The subscription outlives the member and the broker.
    broker.set("fileReservedTime", 1).restart();
    let row = judged(&broker, GROUP, TOPIC, "expiring");
    assert_eq!(
        [
            &row["backlog"],
            &row["filtered"],
            &row["next_loss"]["messages"]
        ],
        [8, 72, 8]
    );
    let plan = broker.cli("retention plan --json").json();
    assert_eq!(row["next_loss"]["time"], plan["window"]["start"]);
    assert_tells(&row, &["8 messages will be lost unread"]);

    broker.set("fileReservedTime", 0).restart();
    broker.cli("retention run --yes").exits(0);
    let row = row_when(&broker, GROUP, TOPIC, |row| row["expired"] == 80);
    assert!(row["backlog"] == 0 && row["severity"] == "ok", "{row:#}");
}

#[tokio::test]
async fn a_huge_backlog_is_sampled_and_says_so() {
    let broker = small_broker().started();
    let client = with_topic(&broker).await;
    let mut heartbeat = member("only", GROUP, "TAGS = 'paid'");
    heartbeat.consumer_data_set[0].subscription_data_set[0].expression_type = "SQL92".into();
    client.heartbeat(&heartbeat).await.unwrap();
    send_mixed(&client, 0, 20_000).await;
    let row = row_when(&broker, GROUP, TOPIC, |row| row["sampled"] == true);
    assert!(
        (1800..2200).contains(&row["backlog"].as_u64().unwrap()),
        "{row:#}"
    );
    broker.cli("lag").says("~ marks an estimate");
}

#[tokio::test]
async fn a_monitor_is_told_when_there_is_no_answer_and_a_watch_goes_on() {
    let mut broker = small_broker().started();
    broker.cli("lag").exits(0).says("No group");
    broker
        .cli("lag nobody")
        .exits(3)
        .says("no group \"nobody\"");
    let mut watch = broker.command("lag --watch --json");
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "[]");
    with_topic(&broker)
        .await
        .commit_offset(GROUP, TOPIC, 0, 0)
        .await
        .unwrap();
    assert!(lines.any(|line| line.unwrap().contains(GROUP)));
    drop(lines);
    assert!(watch.wait().unwrap().success(), "it ends with its reader");
    broker.kill();
    broker.cli("lag").exits(3).says("no admin API");
}
