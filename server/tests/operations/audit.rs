//! The log says who changed what, and what was refused without its sender's knowing.

use serde_json::json;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::*;
use ullage_protocol::signature::Credentials;
use ullage_testkit::{ACCOUNTS, Broker, run, wait_until};

use crate::kit::*;

const TOKEN: &str = "a-token-of-sixteen-bytes";

/// Waits for one line that has all of these.
#[track_caller]
fn assert_logs(broker: &Broker, parts: &[&str]) {
    wait_until(&format!("a line with {parts:?}"), || {
        let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
        broker.output().lines().any(has_all)
    });
}

#[tokio::test]
async fn each_change_is_logged_with_its_account_address_and_port() {
    let broker = small_broker()
        .with_accounts(ACCOUNTS)
        .with("adminToken", TOKEN);
    let broker = broker.started();
    let sign =
        |it: Connection| it.with_credentials(Some(Credentials::new("operator", "operator-secret")));
    let client = sign(connect(&broker).await);
    let names = sign(Connection::connect(broker.name_server()).await.unwrap());
    client.create_topic(TOPIC, 2).await.unwrap();
    send_mixed(&client, 0, 10).await;
    client
        .heartbeat(&member("a", "auditors", "*"))
        .await
        .unwrap();
    client.commit_offset(GROUP, TOPIC, 0, 1).await.unwrap();
    client.commit_offset(GROUP, TOPIC, 0, 2).await.unwrap();

    let group = |enabled: bool| {
        let config = json!({ "groupName": GROUP, "consumeEnable": enabled });
        Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(config.to_string())
    };
    let reset = Request::new(INVOKE_BROKER_TO_RESET_OFFSET)
        .field("topic", TOPIC)
        .field("group", GROUP);
    let delete_group = Request::new(DELETE_SUBSCRIPTIONGROUP).field("groupName", GROUP);
    for request in [
        message("first").request("on-demand", 0),
        update_topic("").field("perm", 4),
        group(true),
        group(false),
        reset.field("queueId", 0).field("offset", 7),
        delete_group.field("cleanOffset", true),
        Request::new(UPDATE_BROKER_CONFIG).body("fileReservedTime=96"),
        Request::new(DELETE_EXPIRED_COMMITLOG),
        Request::new(DELETE_TOPIC_IN_BROKER).field("topic", TOPIC),
    ] {
        ask(&client, request).await;
    }
    let key = |code| {
        Request::new(code)
            .field("namespace", "n")
            .field("key", "k\nforged")
    };
    for request in [
        key(PUT_KV_CONFIG).field("value", "v"),
        key(DELETE_KV_CONFIG),
        Request::new(WIPE_WRITE_PERM_OF_BROKER).field("brokerName", "broker-a"),
        Request::new(DELETE_TOPIC_IN_NAMESRV).field("topic", TOPIC),
    ] {
        ask(&names, request).await;
    }
    let mut expire = broker.command("retention run --yes");
    run(expire.env("ULLAGE_ADMIN_TOKEN", TOKEN)).exits(0);

    let who = r#"audit: account "operator" at 127.0.0.1:"#;
    for deed in [
        r#"created topic "orders""#,
        r#"created topic "on-demand""#,
        r#"created group "auditors""#,
        "moved group billing in orders queue 0 from 1 to 2",
        r#"changed topic "orders": perm from 6 to 4"#,
        r#"changed group "billing": consumeEnable from true to false"#,
        "reset group billing in orders queue 0 from 2 to 7",
        r#"deleted group "billing""#,
        r#"deleted the offsets of group "billing" in 1 topic, where it had 3 unread messages"#,
        r#"changed the setting fileReservedTime from "72" to "96""#,
        "forced expiry",
        "deleted 10 messages with topic orders",
        r#"deleted topic "orders""#,
    ] {
        assert_logs(&broker, &[who, "on the broker port", deed]);
    }
    for deed in [
        r#"key "k\nforged" of namespace "n" from unset to "v""#,
        r#"from "v" to unset"#,
        r#"leave out broker "broker-a""#,
        r#"deleted the route of topic "orders""#,
    ] {
        assert_logs(&broker, &[who, "on the name server port", deed]);
    }
    assert_logs(
        &broker,
        &[
            "holder of adminToken at 127.0.0.1:",
            "on the admin port forced expiry",
        ],
    );
}

#[tokio::test]
async fn a_claimed_account_is_not_believed() {
    let broker = small_broker().started();
    let client = connect(&broker).await;
    ask(&client, update_topic("").field("AccessKey", "operator")).await;
    assert_logs(&broker, &["audit: an anonymous client at", "created topic"]);
}

#[tokio::test]
async fn a_refusal_that_its_sender_cannot_see_is_logged_and_counted() {
    let broker = small_broker().started();
    let client = with_topic(&broker).await;
    let sent = send(&client, 0, message("not a half")).await;
    let commit = Request::new(UPDATE_CONSUMER_OFFSET)
        .field("consumerGroup", GROUP)
        .field("commitOffset", 0)
        .field("topic", "absent");
    for (request, kind, cause) in [
        (message("m").request(TOPIC, 9), "send", "no queue 9"),
        (verdict(&sent, COMMIT), "end-transaction", "no half message"),
        (commit.field("queueId", 0), "commit-offset", "no topic"),
        (
            Request::new(HEART_BEAT).body("{"),
            "heartbeat",
            "request 34",
        ),
    ] {
        for _ in 0..3 {
            client.call_one_way(request.clone()).await.unwrap();
        }
        let series = format!(r#"request="{kind}"}} 3"#);
        eventually(&series, async || {
            get(&broker, "/metrics").1.contains(&series)
        })
        .await;
        assert_logs(&broker, &["may not notice", kind, cause]);
    }
}
