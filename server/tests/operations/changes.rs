//! `lag` and the ledger stay true through what operators change.

use serde_json::{Value, json};
use ullage_protocol::client::{Connection, Pull, Request};
use ullage_protocol::request::*;
use ullage_protocol::signature::Credentials;
use ullage_testkit::{ACCOUNTS, Broker};

use crate::kit::*;

/// An answer is reused for a while, so a change takes a moment to show.
async fn row_when(broker: &Broker, topic: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut found = None;
    eventually("a row of lag", async || {
        let rows: Vec<Value> = serde_json::from_str(&get(broker, "/v1/lag").1).unwrap();
        found = rows
            .into_iter()
            .find(|row| row["topic"] == topic && is_wanted(row));
        found.is_some()
    })
    .await;
    found.unwrap()
}

fn ledger(broker: &Broker) -> Vec<String> {
    let losses: Vec<Value> = serde_json::from_str(&get(broker, "/v1/retention/losses").1).unwrap();
    Vec::from_iter(losses.iter().map(|loss| {
        let by = loss["by"].as_str().unwrap_or_default();
        assert!(by.contains("at 127.0.0.1:"), "{loss}");
        let [group, queue, from, to, reason] =
            ["group", "queue", "from", "to", "reason"].map(|it| &loss[it]);
        format!("{group} {queue} {from}..{to} {reason}").replace('"', "")
    }))
}

#[tokio::test]
async fn queues_that_are_taken_away_keep_their_backlog_in_sight() {
    let mut broker = small_broker().started();
    let client = connect(&broker).await;
    client.create_topic(TOPIC, 4).await.unwrap();
    for queue in 0..4 {
        send_mixed(&client, queue, 7).await;
        let read = if queue < 2 { 7 } else { 0 };
        client
            .commit_offset(GROUP, TOPIC, queue, read)
            .await
            .unwrap();
    }
    client.create_topic(TOPIC, 2).await.unwrap();
    for _ in 0..2 {
        let row = row_when(&broker, TOPIC, |_| true).await;
        assert_eq!(
            [&row["backlog"], &row["verdict"]],
            [&json!(14), &json!("unassigned")]
        );
        assert_tells(&row, &["queues 2 and 3", "topic update orders --queues 4"]);
        broker.restart();
    }
    let client = connect(&broker).await;
    ask(&client, update_topic("").field("readQueueNums", 4)).await;
    assert_eq!(read(&client, TOPIC, 3).await.len(), 7);
}

#[tokio::test]
async fn what_a_reset_or_a_deletion_skips_is_in_the_ledger_with_who_asked() {
    let mut broker = small_broker().started();
    let client = with_topic(&broker).await;
    client.heartbeat(&member("a", "fresh", "*")).await.unwrap();
    for queue in QUEUES {
        send_mixed(&client, queue, 100).await;
    }
    client.commit_offset(GROUP, TOPIC, 0, 25).await.unwrap();
    for words in [
        "billing orders --to end",
        "billing orders --to start",
        "fresh orders --to end",
    ] {
        broker.cli(&format!("group reset {words} --yes")).exits(0);
    }
    broker.cli("group delete billing --yes").exits(0);
    crash(&mut broker, 2).await;
    assert_eq!(
        ledger(&broker),
        [
            "billing 0 25..100 reset",
            "billing 1 0..100 reset",
            "billing 0 0..100 group-deleted",
            "billing 1 0..100 group-deleted"
        ]
    );
}

#[tokio::test]
async fn a_handler_that_always_fails_fails_every_message() {
    let broker = small_broker().with("messageDelayLevel", "0s").started();
    let client = with_topic(&broker).await;
    send_mixed(&client, 0, 10).await;
    client.heartbeat(&member("a", GROUP, "*")).await.unwrap();
    for (topic, from) in [(TOPIC, 0), (RETRY_TOPIC, 0), (RETRY_TOPIC, 10)] {
        message_at(&client, topic, 0, from + 9).await;
        let pulled = client
            .pull(&Pull::new(GROUP, topic, 0, from))
            .await
            .unwrap();
        for message in pulled.messages {
            ask(&client, send_back(message.log_offset, 0)).await;
        }
        client
            .commit_offset(GROUP, topic, 0, pulled.next_offset)
            .await
            .unwrap();
    }
    for topic in [TOPIC, RETRY_TOPIC] {
        let row = row_when(&broker, topic, |row| row["verdict"] == "failing").await;
        assert_tells(&row, &["failing 100%"]);
    }
}

#[tokio::test]
async fn expired_messages_count_in_the_queues_that_a_group_has_not_begun() {
    let mut broker = small_broker().with("fileReservedTime", 0).started();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        send_mixed(&client, queue, 100).await;
    }
    client.commit_offset(GROUP, TOPIC, 0, 1).await.unwrap();
    broker.restart();
    broker.cli("retention run --yes").exits(0);
    let row = row_when(&broker, TOPIC, |row| row["backlog"] == 0).await;
    assert_eq!(row["expired"], 199);
}

#[tokio::test]
async fn a_broker_that_is_closed_to_consumers_is_named_as_the_cause() {
    let broker = small_broker().with("brokerPermission", 2).started();
    let client = with_topic(&broker).await;
    send_mixed(&client, 0, 3).await;
    client.heartbeat(&member("a", GROUP, "*")).await.unwrap();
    let row = row_when(&broker, TOPIC, |_| true).await;
    assert_eq!(row["verdict"], "refused");
    assert_tells(&row, &["brokerPermission"]);
}

#[tokio::test]
async fn a_refused_heartbeat_shows_until_one_is_accepted() {
    let broker = small_broker().started();
    let client = with_topic(&broker).await;
    let beat = |id: Value| {
        let group = json!({ "groupName": GROUP, "subscriptionDataSet": [{ "topic": TOPIC }] });
        let body = json!({ "clientID": id, "consumerDataSet": [group] });
        Request::new(HEART_BEAT).body(body.to_string())
    };
    assert_refused(&client, beat(json!("a".repeat(2000))), 29, "client id").await;
    let row = row_when(&broker, TOPIC, |_| true).await;
    assert_eq!([&row["group"], &row["verdict"]], [GROUP, "refused"]);
    assert_tells(&row, &["heartbeats from 127.0.0.1:", "a client id may be"]);
    ask(&client, beat(json!("a"))).await;
    row_when(&broker, TOPIC, |row| row["verdict"] == "healthy").await;
}

#[tokio::test]
async fn a_member_with_a_wrong_secret_shows_and_a_stranger_invents_no_group() {
    let broker = small_broker().with_accounts(ACCOUNTS).started();
    let sign =
        |it: Connection, secret| it.with_credentials(Some(Credentials::new("operator", secret)));
    let operator = sign(connect(&broker).await, "operator-secret");
    operator.create_topic(TOPIC, 1).await.unwrap();
    let group = json!({ "groupName": GROUP }).to_string();
    ask(
        &operator,
        Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(group),
    )
    .await;

    let [stranger, client] =
        [connect(&broker).await, connect(&broker).await].map(|it| sign(it, "mistyped"));
    stranger
        .heartbeat(&member("a", "invented", "*"))
        .await
        .unwrap_err();
    client
        .heartbeat(&member("b", GROUP, "*"))
        .await
        .unwrap_err();
    let row = row_when(&broker, TOPIC, |_| true).await;
    assert_tells(&row, &["check the access key"]);
    assert!(!get(&broker, "/v1/lag").1.contains("invented"));
}

#[tokio::test]
async fn the_route_answers_for_one_group_whatever_its_name() {
    let broker = small_broker().started();
    let client = with_topic(&broker).await;
    for group in [GROUP, "shop%25|billing"] {
        client.heartbeat(&member("a", group, "*")).await.unwrap();
        let rows = broker.cli(&format!("lag {group} --json")).json();
        assert_eq!(
            (rows.as_array().unwrap().len(), &rows[0]["group"]),
            (1, &json!(group))
        );
    }
    assert!(!get(&broker, "/v1/lag?group=billing").1.contains("shop"));
}
