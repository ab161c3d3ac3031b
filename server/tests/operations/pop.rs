//! What an operator is shown of a group that pops, and can do for it.

use std::time::Duration;

use serde_json::{Value, json};
use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::{Connection, Leased, Pop, Pull, Request};
use ullage_protocol::request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP;
use ullage_testkit::{Broker, hour_in};

use crate::kit::*;

fn row(broker: &Broker) -> Value {
    let ran = broker.cli("lag billing --topic orders --queues --json");
    ran.json()[0].take()
}

async fn take(client: &Connection, pop: Pop<'_>, max_messages: u32) -> Vec<Leased> {
    let wait = Duration::from_secs(30);
    let pop = Pop {
        max_messages,
        wait,
        ..pop
    };
    client.pop(&pop).await.unwrap()
}

async fn fail(client: &Connection, leased: &[Leased]) {
    for one in leased {
        client.hide(one, Duration::ZERO).await.unwrap();
    }
}

#[tokio::test]
async fn the_backlog_is_what_is_undelivered_or_unacknowledged() {
    let mut broker = small_broker().started();
    let client = with_topic(&broker).await;
    send_mixed(&client, 0, 100).await;
    let mut members = Vec::new();
    for id in ["a", "b", "c"] {
        let member_client = connect(&broker).await;
        member_client
            .heartbeat(&member(id, GROUP, "paid"))
            .await
            .unwrap();
        members.push(member_client);
    }
    let paid = Pop {
        tags: "paid",
        ..Pop::new(GROUP, TOPIC)
    };
    let leased = take(&members[0], paid, 6).await;
    for index in [1, 2, 3, 5] {
        members[0].ack(&leased[index]).await.unwrap();
    }
    let counts = |row: &Value| {
        json!([
            row["backlog"],
            row["in_flight"],
            row["verdict"],
            row["also"]
        ])
    };
    assert_eq!(counts(&row(&broker)), json!([6, 2, "healthy", []]));
    assert_eq!(row(&broker)["filtered"], 36);

    let shown = broker.cli("group show billing --json").json()[0].take();
    let shown = [&shown["offset"], &shown["unread"], &shown["in_flight"]];
    assert_eq!(shown, [9, 42, 2]);
    let reset = broker.cli("group reset billing orders --to end --dry-run");
    reset.says("reads 0 messages again and skips 42");
    let (_, metrics) = get(&broker, "/metrics");
    for (name, count) in [("lag", 6), ("inflight", 2), ("ready", 4)] {
        let name = format!("rocketmq_consumer_{name}_messages{{");
        let line = metrics.lines().find(|it| it.starts_with(&name)).unwrap();
        assert!(line.ends_with(&format!(" {count}")), "{line}");
    }
    assert!(get(&broker, "/").1.contains("\"In flight\">2<"));

    broker.restart();
    assert_eq!(counts(&row(&broker)), json!([6, 2, "offline", []]));
    let client = connect(&broker).await;
    for (queue, offset) in [(0, 60), (1, 0)] {
        client
            .pull(&Pull::new(GROUP, TOPIC, queue, offset))
            .await
            .unwrap();
        client
            .commit_offset(GROUP, TOPIC, queue, offset)
            .await
            .unwrap();
    }
    assert_eq!(
        row(&broker)["in_flight"],
        Value::Null,
        "it has gone over to pulls"
    );
}

#[tokio::test]
async fn what_was_acknowledged_neither_expires_unread_nor_is_at_risk() {
    let mut broker = small_broker().started();
    let client = with_topic(&broker).await;
    send_mixed(&client, 0, 10).await;
    for leased in &take(&client, Pop::new(GROUP, TOPIC), 7).await[1..] {
        client.ack(leased).await.unwrap();
    }
    broker.set("deleteWhen", hour_in(12));
    broker.set("fileReservedTime", 0).restart();
    assert_eq!(row(&broker)["next_loss"]["messages"], 4);
    broker.cli("retention run --yes").exits(0);
    let row = row(&broker);
    assert_eq!(
        [&row["backlog"], &row["in_flight"], &row["expired"]],
        [0, 0, 4]
    );
    let shown = broker.cli("group show billing --json").json();
    assert_eq!([&shown[0]["unread"], &shown[0]["in_flight"]], [0, 0]);
}

#[tokio::test]
async fn consumers_that_never_acknowledge_are_told_from_one_message_that_keeps_failing() {
    let broker = small_broker().started();
    let (client, pop) = (with_topic(&broker).await, Pop::new(GROUP, TOPIC));
    send_mixed(&client, 0, 4).await;
    fail(&client, &take(&client, pop, 4).await).await;
    let again = take(&client, pop, 4).await;
    let silent = row(&broker);
    assert_eq!(silent["verdict"], "unacknowledged", "{silent:#}");
    assert_tells(
        &silent,
        &["4 messages in flight", "8 deliveries, 4 of them repeats"],
    );

    for leased in &again[1..] {
        client.ack(leased).await.unwrap();
    }
    fail(&client, &again[..1]).await;
    take(&client, pop, 1).await;
    let poison = row(&broker);
    assert_eq!(poison["verdict"], "retrying", "{poison:#}");
    assert_tells(&poison, &["offset 0 of queue 0", "3 of 17 attempts"]);
    assert_eq!(poison["queues"][0]["attempts"], 3);
}

#[tokio::test]
async fn a_blocked_queue_is_named_with_a_remedy_that_works() {
    let mut broker = small_broker().started();
    let client = with_topic(&broker).await;
    let pop = Pop {
        is_ordered: true,
        ..Pop::new(GROUP, TOPIC)
    };
    send_mixed(&client, 1, 5).await;
    for _ in 0..3 {
        fail(&client, &take(&client, pop, 1).await).await;
    }
    let (blocked, remedy) = (
        row(&broker),
        "group reset billing orders --queue 1 --offset 1",
    );
    assert_eq!(blocked["verdict"], "blocked", "{blocked:#}");
    assert_tells(
        &blocked,
        &["Queue 1", "3 of 17 attempts", "4 messages behind", remedy],
    );
    broker.cli(&format!("{remedy} --yes")).exits(0);
    broker
        .cli("group reset billing orders --queue 0 --offset 0 --yes")
        .exits(0);
    let client = crash(&mut broker, 1).await;
    assert_eq!(row(&broker)["in_flight"], 0, "it is still known to pop");
    assert_eq!(take(&client, pop, 1).await[0].message.queue_offset, 1);
}

#[tokio::test]
async fn a_resent_letter_reaches_a_waiting_pop_and_no_other_group() {
    let broker = small_broker().started();
    let (client, pop) = (with_topic(&broker).await, Pop::new(GROUP, TOPIC));
    let group = GroupConfig {
        retry_max_times: 0,
        ..GroupConfig::new(GROUP)
    };
    let body = ullage_protocol::json::to_vec(&group);
    ask(
        &client,
        Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(body),
    )
    .await;
    send(&client, 1, message("poison")).await;
    let mut leased = take(&client, pop, 1).await;
    for letter in 0..2 {
        fail(&client, &leased).await;
        (leased, ()) = tokio::join!(take(&client, pop, 1), async {
            message_at(&client, DEAD_TOPIC, 0, letter).await;
            broker
                .cli("dlq resend billing --yes")
                .exits(0)
                .says("Resent 1");
        });
        let message = &leased[0].message;
        assert_eq!(
            (&*message.body, message.reconsume_times),
            (&b"poison"[..], 0)
        );
        assert_eq!(message.property("RETRY_TOPIC"), Some(TOPIC));
    }
    let retries = broker.cli("lag billing --topic %RETRY%billing+orders --json");
    assert_eq!(retries.json()[0]["in_flight"], 1);
    assert_eq!(
        client.pop(&Pop::new("audit", TOPIC)).await.unwrap().len(),
        1
    );
    broker
        .cli("group delete billing --yes")
        .exits(0)
        .says("1 unread message");
    assert!(
        client
            .pull(&Pull::new("audit", "%RETRY%billing+orders", 0, 0))
            .await
            .is_err()
    );
}
