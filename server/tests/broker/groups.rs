//! Members joining and leaving.

use std::time::Duration;

use futures_util::future::join_all;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::{request, response};
use ullage_testkit::broker;

use crate::talk::*;

#[tokio::test]
async fn members_are_told_of_a_join_a_leave_a_disconnect_and_a_new_topic() {
    let broker = broker!().started();
    let a = with_topic(&broker).await;
    join(&a, "a", TOPIC, 1).await;
    assert_told(&a, &["a"]).await;

    let b = connect(&broker).await;
    join(&b, "b", TOPIC, 1).await;
    assert_told(&a, &["a", "b"]).await;
    assert_told(&b, &["a", "b"]).await;

    join(&b, "b", "refunds", 1).await;
    assert_told(&a, &["a", "b"]).await;

    let leave = Request::new(request::UNREGISTER_CLIENT)
        .field("clientID", "b")
        .field("consumerGroup", GROUP);
    assert_eq!(code_of(&b, leave).await, response::SUCCESS);
    assert_told(&a, &["a"]).await;

    join(&b, "b", "refunds", 1).await;
    assert_told(&a, &["a", "b"]).await;
    drop(b);
    assert_told(&a, &["a"]).await;
}

#[tokio::test]
async fn a_crowd_is_told_in_few_notices_of_which_the_last_follows_the_last_change() {
    const CROWD: usize = 200;
    let broker = broker!().started();
    let first = with_topic(&broker).await;
    join(&first, "first", TOPIC, 1).await;
    let others = join_all((1..CROWD).map(|_| connect(&broker))).await;
    let joins = others.iter().enumerate().map(async |(number, client)| {
        join(client, &number.to_string(), TOPIC, 1).await;
    });
    let watch = async {
        let mut notices = 1;
        while next_notice(&first).await == GROUP
            && first.members(GROUP).await.unwrap().len() < CROWD
        {
            notices += 1;
        }
        notices
    };
    let (notices, _) = tokio::join!(watch, join_all(joins));
    assert!(notices < CROWD / 2, "{notices} notices");

    drop(others);
    while first.members(GROUP).await.unwrap() != ["first"] {
        next_notice(&first).await;
    }
}

/// Each rebalance raises the version and sends a heartbeat, so a notice would start a loop.
#[tokio::test]
async fn a_newer_version_alone_is_not_announced() {
    let broker = broker!().started();
    let a = with_topic(&broker).await;
    join(&a, "a", TOPIC, 1).await;
    assert_told(&a, &["a"]).await;
    join(&a, "a", TOPIC, 2).await;

    // Notices come in order, so the next is the other group's unless that heartbeat caused one.
    let other = heartbeat("a", "other", TOPIC, "*", 1);
    a.heartbeat(&other).await.unwrap();
    assert_eq!(next_notice(&a).await, "other");
}

#[tokio::test]
async fn a_group_has_its_retry_topic_when_it_has_joined_or_else_is_refused() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let names = Connection::connect(broker.name_server()).await.unwrap();
    for (bytes, refusal) in [(120, None), (121, Some(response::INVALID_PARAMETER))] {
        let group = "g".repeat(bytes);
        let beat = heartbeat("a", &group, TOPIC, "*", 1);
        let outcome = client.heartbeat(&beat).await;
        assert_eq!(outcome.err().map(|error| error.code().unwrap()), refusal);
        let route = names.route(&format!("%RETRY%{group}")).await;
        assert_eq!(route.is_ok(), refusal.is_none());
        assert_eq!(client.members(&group).await.is_ok(), refusal.is_none());
    }
}

async fn join(client: &Connection, id: &str, topic: &str, version: i64) {
    let beat = heartbeat(id, GROUP, topic, "*", version);
    client.heartbeat(&beat).await.unwrap();
}

async fn assert_told(client: &Connection, members: &[&str]) {
    assert_eq!(next_notice(client).await, GROUP);
    assert_eq!(client.members(GROUP).await.unwrap(), members);
}

/// The group that it is about.
async fn next_notice(client: &Connection) -> String {
    let notice = tokio::time::timeout(Duration::from_secs(60), client.next_request());
    let header = notice.await.expect("no notice came").unwrap().header;
    assert_eq!(header.code, request::NOTIFY_CONSUMER_IDS_CHANGED);
    assert!(header.is_one_way());
    header.fields.text("consumerGroup").unwrap().to_owned()
}
