//! Signatures and `plain_acl.yml`.

use std::fs;
use std::net::SocketAddr;

use ullage_protocol::body::{LockRequest, MessageQueue};
use ullage_protocol::client::{Connection, Pull, Request};
use ullage_protocol::json;
use ullage_protocol::request::*;
use ullage_protocol::response::NO_PERMISSION;
use ullage_protocol::signature::Credentials;
use ullage_testkit::{ACCOUNTS, Broker, Client, Need, broker, needs};

use crate::kit::*;

const SECRETS: &str = "secrets";
const TOKEN: &str = "a-token-of-the-operator";

async fn guarded(broker: Broker) -> (Broker, Connection) {
    let broker = broker.with_accounts(ACCOUNTS).started();
    let operator = sign_in(broker.address(), "operator", "operator-secret").await;
    for topic in [TOPIC, SECRETS] {
        operator.create_topic(topic, 1).await.unwrap();
    }
    (broker, operator)
}

async fn sign_in(address: SocketAddr, account: &str, secret: &str) -> Connection {
    let connection = Connection::connect(address).await.unwrap();
    connection.with_credentials(Some(Credentials::new(account, secret)))
}

#[tokio::test]
async fn only_a_route_is_given_without_the_right_signature() {
    let (broker, _) = guarded(broker!()).await;
    for address in [broker.address(), broker.vip_address(), broker.name_server()] {
        let unsigned = Connection::connect(address).await.unwrap();
        let wrong_secret = sign_in(address, "operator", "billing-secret").await;
        let no_account = sign_in(address, "stranger", "operator-secret").await;
        for code in (0..1000).filter(|&code| code != GET_ROUTEINFO_BY_TOPIC) {
            let request = || Request::new(code).field("topic", TOPIC);
            assert_refused(&unsigned, request(), NO_PERMISSION, "not signed").await;
            for forged in [&wrong_secret, &no_account] {
                assert_refused(forged, request(), NO_PERMISSION, "signature is not").await;
            }
        }
    }
    let name_server = Connection::connect(broker.name_server()).await.unwrap();
    assert_eq!(name_server.route(TOPIC).await.unwrap().queue_datas.len(), 1);
    assert!(!broker.output().contains("-secret"));
}

/// One request of each class that names this topic, or one of its messages, and this group.
async fn requests(operator: &Connection, topic: &str, group: &str) -> Vec<(bool, Request)> {
    let stored = operator
        .send(topic, 0, &message("stored").property("KEYS", "k"))
        .await
        .unwrap();
    let open = operator.send(topic, 0, &half("open")).await.unwrap();
    let queue = |code| Request::new(code).field("topic", topic).field("queueId", 0);
    let mut heartbeat = member("client", group, "*");
    heartbeat.consumer_data_set[0].subscription_data_set[0].topic = topic.into();
    let lock = LockRequest {
        consumer_group: group.into(),
        client_id: "client".into(),
        mq_set: vec![MessageQueue {
            topic: topic.into(),
            broker_name: "broker-a".into(),
            queue_id: 0,
        }],
    };
    let by_key = queue(QUERY_MESSAGE)
        .field("key", "k")
        .field("maxNum", 1)
        .field("beginTimestamp", 0);
    let with_group = [
        Pull::new(group, topic, 0, 0).request(),
        queue(UPDATE_CONSUMER_OFFSET)
            .field("consumerGroup", group)
            .field("commitOffset", 0),
        queue(GET_CONSUME_STATS).field("consumerGroup", group),
        Request::new(HEART_BEAT).body(json::to_vec(&heartbeat)),
        Request::new(LOCK_BATCH_MQ).body(json::to_vec(&lock)),
        send_back(log_offset(&stored), 0).field("group", group),
    ];
    let without = [
        message("sent").request(topic, 0),
        queue(GET_MAX_OFFSET),
        by_key.field("endTimestamp", i64::MAX),
        Request::new(VIEW_MESSAGE_BY_ID).field("offset", log_offset(&stored)),
        verdict(&open, COMMIT),
    ];
    let all = with_group.map(|it| (true, it)).into_iter();
    all.chain(without.map(|it| (false, it))).collect()
}

#[tokio::test]
async fn each_class_of_request_is_held_to_the_accounts_topics_and_groups() {
    let (broker, operator) = guarded(broker!()).await;
    let billing = sign_in(broker.address(), "billing", "billing-secret").await;
    for (_, request) in requests(&operator, TOPIC, GROUP).await {
        ask(&billing, request).await;
    }
    for (_, request) in requests(&operator, SECRETS, GROUP).await {
        assert_refused(&billing, request, NO_PERMISSION, "on topic \"secrets\"").await;
    }
    for (names_group, request) in requests(&operator, TOPIC, "audit").await {
        if names_group {
            assert_refused(&billing, request, NO_PERMISSION, "on group \"audit\"").await;
        }
    }
    let cancellation = |target| {
        timer("cancellation", now_ms() + 60_000)
            .property("TIMER_DEL_UNIQKEY", target)
            .request(TOPIC, 0)
    };
    assert_refused(
        &billing,
        cancellation("secrets+key"),
        NO_PERMISSION,
        "topic of the timer",
    )
    .await;
    ask(&billing, cancellation("orders+key")).await;
    let reply = Request::new(SEND_REPLY_MESSAGE_V2)
        .field("a", PRODUCERS)
        .field("b", SECRETS)
        .field("c", "TBW102")
        .field("d", 4)
        .field("e", 0)
        .field("f", 0)
        .field("g", 0)
        .field("h", 0);
    assert_refused(&billing, reply, NO_PERMISSION, "on topic \"secrets\"").await;
    for code in [
        UPDATE_AND_CREATE_TOPIC,
        UPDATE_BROKER_CONFIG,
        DELETE_EXPIRED_COMMITLOG,
        999,
    ] {
        assert_refused(&billing, Request::new(code), NO_PERMISSION, "admin: true").await;
    }
    let name_server = sign_in(broker.name_server(), "billing", "billing-secret").await;
    assert_refused(
        &name_server,
        Request::new(REGISTER_BROKER),
        NO_PERMISSION,
        "admin: true",
    )
    .await;
    assert_eq!(names(&read(&operator, SECRETS, 0).await), ["stored"]);
}

#[tokio::test]
async fn a_half_message_that_outlived_its_file_still_takes_its_verdict() {
    let (mut broker, operator) = guarded(small_broker().with("fileReservedTime", 0)).await;
    let open = send(&operator, 0, half("open")).await;
    broker.set("adminToken", TOKEN).restart();
    broker
        .cli(&format!("retention run --yes --token {TOKEN}"))
        .exits(0);
    let billing = sign_in(broker.address(), "billing", "billing-secret").await;
    ask(&billing, verdict(&open, COMMIT)).await;
    assert_eq!(consume_as(&billing).await, ["open"]);
}

async fn consume_as(client: &Connection) -> Vec<String> {
    names(
        &client
            .pull(&Pull::new(GROUP, TOPIC, 0, 0))
            .await
            .unwrap()
            .messages,
    )
}

#[tokio::test]
async fn a_changed_file_takes_effect_and_a_broken_one_does_not() {
    let (mut broker, _) = guarded(broker!()).await;
    let billing = sign_in(broker.address(), "billing", "billing-secret").await;
    let may_send = async |topic| billing.send(topic, 0, &message("x")).await.is_ok();
    let file = broker.directory().join("plain_acl.yml");
    fs::write(&file, ACCOUNTS.replace(TOPIC, SECRETS)).unwrap();
    eventually("the new rules", async || may_send(SECRETS).await).await;
    assert!(!may_send(TOPIC).await);

    fs::write(&file, "accounts: [").unwrap();
    eventually("a complaint", async || {
        broker.output().contains("keeping the access rules")
    })
    .await;
    assert!(may_send(SECRETS).await && !may_send(TOPIC).await);
    broker.cli("send secrets hello").exits(1).says("not signed");
    broker
        .cli("send secrets hello --access-key billing --secret-key billing-secret")
        .exits(0);

    broker.kill();
    broker
        .cli("config check -c broker.conf")
        .exits(1)
        .says("not YAML");
    assert!(broker.start_fails().output.contains("not YAML"));
}

#[test]
fn the_official_clients_sign_in() {
    let as_operator = [
        ("ACCESS_KEY", "operator"),
        ("SECRET_KEY", "operator-secret"),
    ];
    let java = [
        "sync",
        "batch",
        "push",
        "retry",
        "commit-rollback",
        "global-order",
        "by-key",
    ];
    for client in [Client::Java4, Client::Java5, Client::Go] {
        if needs(&[Need::Client(client)]) {
            let (broker, _) = block_on(guarded(broker!().with("messageDelayLevel", "1s")));
            client.run(broker.name_server(), &["accounts"], SCRATCH);
            if !matches!(client, Client::Go) {
                client
                    .start(broker.name_server(), &java, SCRATCH, &as_operator)
                    .finish();
            }
        }
    }
}

#[tokio::test]
async fn the_admin_api_is_no_way_round_the_accounts() {
    let (mut broker, _) = guarded(broker!()).await;
    broker.cli("retention status").exits(0);
    broker.cli("retention run").exits(1).says("set adminToken");
    broker.set("adminToken", TOKEN).restart();
    broker
        .cli(&format!("retention run --token {TOKEN}"))
        .exits(0);
}
