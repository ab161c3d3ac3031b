//! What a permission forbids stays forbidden, by every route.

use std::time::Duration;

use serde_json::json;
use ullage_protocol::body::MessageModel;
use ullage_protocol::client::{Connection, Pull, Request};
use ullage_protocol::request::*;
use ullage_protocol::response::{NO_PERMISSION, SUCCESS};
use ullage_testkit::broker;
use ullage_testkit::talk::*;

async fn forbid(client: &Connection, setting: &str) {
    let config = json!({ "groupName": GROUP, setting: false }).to_string();
    ask(
        client,
        Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(config),
    )
    .await;
}

#[tokio::test]
async fn a_topic_without_write_permission_takes_no_kind_of_message() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    ask(&client, update_topic("").field("perm", 4)).await;
    for kind in [
        message("m"),
        delayed("m", 1),
        timer("m", now_ms() + 60_000),
        half("m"),
    ] {
        assert_refused(
            &client,
            kind.request(TOPIC, 0),
            NO_PERMISSION,
            "may not be written",
        )
        .await;
    }
    let batch = client
        .send_batch(TOPIC, 0, &[message("a"), message("b")])
        .await;
    assert_eq!(batch.unwrap_err().code(), Some(NO_PERMISSION));
    assert_eq!(client.max_offset(TOPIC, 0).await.unwrap(), 0);
}

#[tokio::test]
async fn a_retry_topic_without_write_permission_takes_no_message_back() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let sent = send(&client, 0, message("m")).await;
    ask(
        &client,
        update_topic("")
            .field("topic", RETRY_TOPIC)
            .field("perm", 4),
    )
    .await;
    let back = send_back(log_offset(&sent), 0);
    assert_refused(&client, back, NO_PERMISSION, "may not be written").await;
}

#[tokio::test]
async fn a_drained_broker_gives_producers_time_to_leave_and_then_takes_nothing() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    ask(
        &client,
        Request::new(UPDATE_BROKER_CONFIG).body("brokerPermission=4"),
    )
    .await;
    send(&client, 0, message("by a stale route")).await;
    broker.restart();
    let client = connect(&broker).await;
    for topic in [TOPIC, "on-demand"] {
        let send = message("m").request(topic, 0);
        assert_refused(&client, send, NO_PERMISSION, "closed to producers").await;
    }
}

#[tokio::test]
async fn a_pull_that_was_waiting_gets_nothing_once_it_is_forbidden() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let waiting = Pull {
        wait: Duration::from_secs(50),
        ..Pull::new(GROUP, TOPIC, 0, 0)
    };
    let refused = assert_refused(&client, waiting.request(), NO_PERMISSION, "may not consume");
    tokio::join!(biased; refused, async {
        forbid(&client, "consumeEnable").await;
        send(&client, 0, message("m")).await;
    });
}

#[tokio::test]
async fn a_group_that_may_not_broadcast_is_refused_whenever_its_members_came() {
    let broker = broker!().started();
    let (early, late) = (with_topic(&broker).await, connect(&broker).await);
    let mut beat = member("a", GROUP, "*");
    beat.consumer_data_set[0].message_model = MessageModel::Broadcasting;
    early.heartbeat(&beat).await.unwrap();
    forbid(&early, "consumeBroadcastEnable").await;
    late.heartbeat(&beat).await.unwrap_err();
    for client in [&early, &late] {
        let pull = Pull::new(GROUP, TOPIC, 0, 0).request();
        for pull in [pull.clone(), pull.field("sysFlag", 0)] {
            assert_refused(client, pull, NO_PERMISSION, "may not broadcast").await;
        }
    }
}

#[tokio::test]
async fn rocketmqs_switches_for_traces_lite_pulls_and_built_in_topics_hold() {
    const SWITCHES: [&str; 4] = [
        "traceOn",
        "litePullMessageEnable",
        "clusterTopicEnable",
        "brokerTopicEnable",
    ];
    let mut broker = broker!()
        .with("traceTopicEnable", true)
        .with("msgTraceTopicName", "traces");
    for is_on in [true, false, true] {
        for key in SWITCHES {
            broker.set(key, is_on);
        }
        broker.start();
        let client = with_topic(&broker).await;
        let sent = ask(&client, message("m").request(TOPIC, 0)).await;
        assert_eq!(sent.header.fields.parse("TRACE_ON").ok(), Some(is_on));
        let lite = (Request::new(LITE_PULL_MESSAGE).field("consumerGroup", GROUP))
            .field("topic", TOPIC)
            .field("queueId", 0)
            .field("queueOffset", 0)
            .field("maxMsgNums", 1)
            .field("sysFlag", 4);
        let to_built_in =
            ["DefaultCluster", "broker-a"].map(|topic| message("m").request(topic, 0));
        for request in to_built_in.into_iter().chain([lite]) {
            let code = client.call(request).await.unwrap().header.code;
            assert_eq!(code, if is_on { SUCCESS } else { NO_PERMISSION });
        }
        ask(
            &client,
            Request::new(GET_TOPIC_CONFIG).field("topic", "traces"),
        )
        .await;
        assert!(broker.terminate().status.success());
    }
}
