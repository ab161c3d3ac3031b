//! A pull that brings no filter gets the one that its client means, through joins and restarts.

use std::time::Duration;

use serde_json::json;
use ullage_protocol::client::{Connection, Message, NewMessage, Pull, Request, Response};
use ullage_protocol::{request, response};
use ullage_testkit::broker;

use crate::talk::*;

const TAGS: [&str; 3] = ["paid", "refunded", "new"];
const MAY_WAIT: i32 = 2;

async fn send_each_tag(client: &Connection) {
    let tagged = TAGS.map(|tag| NewMessage::new(tag).tag(tag));
    client.send_batch(TOPIC, 0, &tagged).await.unwrap();
}

async fn join(client: &Connection, id: &str, tags: &str, version: i64) {
    let beat = heartbeat(id, GROUP, TOPIC, tags, version);
    client.heartbeat(&beat).await.unwrap();
}

fn bare_pull(version: i64) -> Request {
    let pull = Pull::new(GROUP, TOPIC, 0, 0).request();
    pull.field("sysFlag", 0).field("subVersion", version)
}

fn tags_in(answer: Response) -> Vec<String> {
    let messages = Message::decode_all(&answer.success().unwrap().body).unwrap();
    Vec::from_iter(
        messages
            .iter()
            .map(|it| String::from_utf8_lossy(&it.body).into_owned()),
    )
}

async fn pulled(client: &Connection, version: i64) -> Vec<String> {
    tags_in(client.call(bare_pull(version)).await.unwrap())
}

#[tokio::test]
async fn a_member_gets_its_own_filter_whatever_the_clocks_say() {
    let broker = broker!().started();
    let (ahead, other) = (with_topic(&broker).await, connect(&broker).await);
    send_each_tag(&ahead).await;
    join(&ahead, "ahead", "paid", 9000).await;
    join(&other, "other", "paid || refunded", 5).await;
    assert_eq!(pulled(&other, 5).await, TAGS[..2]);
    assert_eq!(pulled(&ahead, 9000).await, TAGS[..1]);

    let leave = Request::new(request::UNREGISTER_CLIENT).field("consumerGroup", GROUP);
    assert_eq!(code_of(&ahead, leave).await, response::SUCCESS);
    assert_eq!(pulled(&connect(&broker).await, 5).await, TAGS[..2]);
    join(&other, "other", "new", 4).await;
    assert_eq!(pulled(&other, 4).await, TAGS[2..]);
}

#[tokio::test]
async fn a_waiting_pull_takes_up_a_new_filter() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    join(&client, "a", "paid", 1).await;
    let waiting = bare_pull(1)
        .field("sysFlag", MAY_WAIT)
        .field("suspendTimeoutMillis", 50_000);
    let change = async {
        join(&client, "a", "refunded", 2).await;
        send_each_tag(&client).await;
    };
    let waiting = client.call(waiting.timeout(Duration::from_secs(60)));
    let (answer, ()) = tokio::join!(biased; waiting, change);
    assert_eq!(tags_in(answer.unwrap()), ["refunded"]);
}

#[tokio::test]
async fn a_pull_before_the_next_heartbeat_is_served_even_after_kill_9() {
    let mut broker = broker!()
        .with("flushConsumerOffsetInterval", 3_600_000)
        .started();
    let client = with_topic(&broker).await;
    send_each_tag(&client).await;
    join(&client, "a", "paid", 5).await;
    broker.kill();
    broker.start();
    let client = connect(&broker).await;
    assert_eq!(pulled(&client, 5).await, ["paid"]);
    // Its filter may have changed since. It compares tags itself, but would not check SQL.
    for version in [4, 6] {
        assert_eq!(pulled(&client, version).await, TAGS);
    }
    let by_sql = bare_pull(6).field("expressionType", "SQL92");
    assert_eq!(
        code_of(&client, by_sql).await,
        response::SUBSCRIPTION_NOT_LATEST
    );
}

#[tokio::test]
async fn a_short_heartbeat_keeps_subscriptions_and_asks_for_unknown_ones() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    send_each_tag(&client).await;
    let is_asked = async |client: &Connection| {
        let group = json!({ "groupName": GROUP, "subscriptionDataSet": [] });
        let body = json!({ "clientID": "a", "withoutSub": true, "consumerDataSet": [group] });
        let short = Request::new(request::HEART_BEAT).body(body.to_string());
        let header = client.call(short).await.unwrap().success().unwrap().header;
        assert_eq!(client.members(GROUP).await.unwrap(), ["a"]);
        header.fields.get("IS_SUB_CHANGE") == Some("true")
    };
    assert!(is_asked(&client).await);
    join(&client, "a", "paid", 5).await;
    assert!(!is_asked(&client).await);
    assert_eq!(pulled(&client, 5).await, ["paid"]);

    broker.restart();
    let client = connect(&broker).await;
    assert!(is_asked(&client).await && is_asked(&client).await);
    assert_eq!(pulled(&client, 5).await, ["paid"]);
}
