//! RocketMQ's own tool, in both versions, and the requests behind it.

mod every_command;
mod requests;

use ullage_protocol::client::{Pop, Pull};
use ullage_testkit::{Need, mqadmin, needs};

use crate::kit::*;

#[tokio::test]
async fn version_4_gives_true_figures() {
    if !needs(&[Need::Mqadmin]) {
        return;
    }
    let broker = small_broker().started();
    let client = with_topic(&broker).await;
    let key = "7F00000100017F000001000100000000";
    let first = message("first")
        .property("UNIQ_KEY", key)
        .property("KEYS", "order-1");
    let id = send(&client, 0, first).await.message_id;
    send_mixed(&client, 0, 29).await;
    client
        .heartbeat(&member("member-1", GROUP, "*"))
        .await
        .unwrap();
    join_as_producer(&client).await;
    client.pull(&Pull::new(GROUP, TOPIC, 0, 0)).await.unwrap();
    client.commit_offset(GROUP, TOPIC, 0, 12).await.unwrap();

    let (address, by_id) = (broker.address().to_string(), format!("OffsetID: {id}"));
    let cases: [(&str, &[&str]); _] = [
        (
            "clusterList",
            &["DefaultCluster broker-a 0", &address, "Ullage_"],
        ),
        ("clusterList -m", &["broker-a 0 0 30 30"]),
        (
            &format!("brokerStatus -b {address}"),
            &["msgPutTotalTodayNow : 30", "msgGetTotalTodayNow : 30"],
        ),
        ("topicList", &["orders", "%RETRY%billing"]),
        ("topicRoute -t orders", &[&address, "\"writeQueueNums\":2"]),
        (
            "topicStatus -t orders",
            &["broker-a 0 0 30 2", "broker-a 1 0 0"],
        ),
        (
            "consumerProgress -g billing",
            &["orders broker-a 0 30 12", "Diff Total: 18"],
        ),
        ("consumerProgress", &["billing 1", "CLUSTERING"]),
        (
            "consumerConnection -g billing",
            &["member-1", "orders *", "CONSUME_PASSIVELY"],
        ),
        (
            "producerConnection -g shop -t orders",
            &["producer 127.0.0.1"],
        ),
        (
            &format!("queryMsgById -i {id}"),
            &[&by_id, "Keys: [order-1]", "trackType=CONSUMED"],
        ),
        ("queryMsgByKey -t orders -k order-1", &[key]),
        (
            &format!("queryMsgByUniqueKey -t orders -i {key}"),
            &["Keys: [order-1]"],
        ),
        (
            "queryMsgByOffset -t orders -b broker-a -i 0 -o 10",
            &["Tags: [paid]", "Queue Offset: 10"],
        ),
        ("statsAll -t orders", &["orders billing 18"]),
        (
            "resetOffsetByTime -g billing -t orders -s now",
            &["broker-a 0 30"],
        ),
        (
            "updateTopic -c DefaultCluster -t made -r 3 -w 3",
            &["success"],
        ),
        (
            "updateTopic -c DefaultCluster -t ordered -o true",
            &["success"],
        ),
        ("topicStatus -t made", &["broker-a 2 0 0"]),
        (
            "deleteTopic -c DefaultCluster -t made",
            &["from NameServer success"],
        ),
        (
            "updateSubGroup -c DefaultCluster -g audit -r 4",
            &["success"],
        ),
        ("cleanExpiredCQ -c DefaultCluster", &["success"]),
        ("deleteExpiredCommitLog -c DefaultCluster", &["success"]),
        (
            "updateBrokerConfig -c DefaultCluster -k fileReservedTime -v 96",
            &["success"],
        ),
        (
            "getBrokerConfig -c DefaultCluster",
            &["fileReservedTime = 96", "flushDiskType = SYNC_FLUSH"],
        ),
        (
            "wipeWritePerm -b broker-a",
            &["wipe write perm of broker[broker-a]"],
        ),
    ];
    let commands = cases.map(|(command, _)| command);
    let printed = mqadmin(
        "mqadmin4",
        broker.directory(),
        broker.name_server(),
        &commands,
    );
    let mut faults = Vec::new();
    for ((command, parts), printed) in cases.iter().zip(printed) {
        let missing = parts.iter().filter(|part| !printed.contains(**part));
        faults.extend(missing.map(|part| format!("{command}: no {part:?} in {printed}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(client.read_offset(GROUP, TOPIC, 0).await.unwrap(), Some(30));
    broker.cli("topic show made").exits(1);
}

#[tokio::test]
async fn version_5_sets_a_consume_mode_and_counts_what_is_in_flight() {
    if !needs(&[Need::Mqadmin]) {
        return;
    }
    let broker = small_broker().started();
    let client = with_topic(&broker).await;
    send_mixed(&client, 0, 40).await;
    client.heartbeat(&member("only", GROUP, "*")).await.unwrap();
    for leased in &client.pop(&Pop::new(GROUP, TOPIC)).await.unwrap()[2..] {
        client.ack(leased).await.unwrap();
    }
    let commands = [
        "setConsumeMode -c DefaultCluster -t orders -g billing -m POP -q 3",
        "consumerProgress -g billing",
    ];
    let printed = mqadmin(
        "mqadmin",
        broker.directory(),
        broker.name_server(),
        &commands,
    )
    .concat();
    for part in ["success", "Diff Total: 10", "Inflight Total: 2"] {
        assert!(printed.contains(part), "no {part:?} in {printed}");
    }
    let audited = r#"mode="POP" popShareQueueNum=3"#;
    eventually("the audit", async || broker.output().contains(audited)).await;
}

#[tokio::test]
async fn only_safe_settings_change_and_they_outlast_a_restart() {
    use ullage_protocol::client::Request;
    use ullage_protocol::request::{GET_BROKER_CONFIG, UPDATE_BROKER_CONFIG};
    let mut broker = small_broker()
        .with("adminToken", "0123456789abcdef")
        .started();
    let client = connect(&broker).await;
    let update = |text: &str| Request::new(UPDATE_BROKER_CONFIG).body(text.to_owned());
    for text in [
        "storePathRootDir=/tmp",
        "deleteWhen=05\nflushDiskType=ASYNC_FLUSH",
        "fileReservedTime=soon",
    ] {
        assert_ne!(
            client.call(update(text)).await.unwrap().header.code,
            0,
            "{text}"
        );
    }
    ask(&client, update("autoCreateTopicEnable=false")).await;
    assert!(client.send("new", 0, &message("m")).await.is_err());
    broker.restart();
    let shown = ask(&connect(&broker).await, Request::new(GET_BROKER_CONFIG))
        .await
        .body;
    let shown = str::from_utf8(&shown).unwrap();
    assert!(
        shown.contains("autoCreateTopicEnable=false") && shown.contains("deleteWhen=04"),
        "{shown}"
    );
    assert!(!shown.contains("0123456789abcdef"));
}
