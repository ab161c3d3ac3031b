use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::{Value, json};
use ullage_protocol::body::{
    ConsumeStats, ConsumeType, GroupConfig, GroupTable, Heartbeat, LockResponse, MessageModel,
    MessageQueue, ResetOffsets, Subscription, TopicRoute,
};
use ullage_protocol::json::{self, JsonError};

use crate::{damaged, seeded, text};

const CONSUME_STATS: &str = r#"{"consumeTps":1.5,"offsetTable":{{"brokerName":"a","queueId":2,"topic":"t"}:{"brokerOffset":9,"consumerOffset":7,"lastTimestamp":0}}}"#;

fn queue() -> MessageQueue {
    MessageQueue {
        topic: "t".into(),
        broker_name: "a".into(),
        queue_id: 2,
    }
}

fn written(value: &impl serde::Serialize) -> String {
    String::from_utf8(json::to_vec(value)).unwrap()
}

#[test]
fn integer_keys_are_read_bare_or_quoted_and_written_compactly() {
    let route: TopicRoute = json::from_slice(
        br#"{ "brokerDatas": [{"brokerAddrs": {0: "h:1", "1": "h:2"}, "brokerName": "a", "cluster": "c"}] }"#,
    )
    .unwrap();
    assert_eq!(route.broker_datas[0].master_address(), Some("h:1"));
    assert_eq!(
        written(&route),
        r#"{"brokerDatas":[{"cluster":"c","brokerName":"a","brokerAddrs":{"0":"h:1","1":"h:2"}}],"queueDatas":[],"filterServerTable":{}}"#
    );
}

#[test]
fn queues_are_keys_in_both_directions() {
    let stats: ConsumeStats = json::from_slice(CONSUME_STATS.as_bytes()).unwrap();
    assert_eq!(stats.offset_table[&queue()].consumer_offset, 7);
    let offset_table = [(queue(), 7)].into();
    assert_eq!(
        written(&ResetOffsets { offset_table }),
        r#"{"offsetTable":{{"topic":"t","brokerName":"a","queueId":2}:7}}"#
    );
    assert_eq!(written(&LockResponse::default()), r#"{"lockOKMQSet":[]}"#);
}

#[test]
fn a_go_heartbeat_is_understood() {
    let heartbeat: Heartbeat = json::from_slice(
        br#"{"clientID":"h@1","producerDataSet":null,"consumerDataSet":[{"groupName":"g",
            "consumeType":"CONSUME_ACTIVELY","messageModel":"BROADCASTING",
            "consumeFromWhere":"UNKNOWN","subscriptionDataSet":[{"topic":"t","subString":"a",
            "codeSet":["97"],"tagsSet":null,"subVersion":1700000000000000000,"expressionType":""}]}]}"#,
    )
    .unwrap();
    let consumer = &heartbeat.consumer_data_set[0];
    assert_eq!(heartbeat.client_id, "h@1");
    assert_eq!(consumer.consume_type, ConsumeType::Pull);
    assert_eq!(consumer.message_model, MessageModel::Broadcasting);
    assert_eq!(consumer.subscription_data_set[0].expression_type, "TAG");
    assert_eq!(json::from_slice(&json::to_vec(&heartbeat)), Ok(heartbeat));
}

#[test]
fn a_subscription_is_written_with_javas_tag_hashes() {
    let subscription = Subscription {
        sub_string: "TagA || 🚀 ||".into(),
        ..Subscription::default()
    };
    let value: Value = json::from_slice(&json::to_vec(&subscription)).unwrap();
    assert_eq!(value["tagsSet"], json!(["TagA", "🚀"]));
    assert_eq!(value["codeSet"], json!([2_598_919, 0xD83D * 31 + 0xDE80]));
}

#[test]
fn missing_settings_take_rocketmqs_defaults() {
    let table: GroupTable =
        json::from_slice(br#"{"subscriptionGroupTable":{"g":{"groupName":"g","new":[1]}}}"#)
            .unwrap();
    let group = &table.subscription_group_table["g"];
    assert_eq!(*group, GroupConfig::new("g"));
    assert!(group.consume_enable && group.retry_max_times == 16);
}

#[test]
fn nesting_and_error_text_are_bounded() {
    for text in ["[", "{", "Set["].map(|it| it.repeat(100_000)) {
        let outcome = json::from_slice::<Value>(text.as_bytes());
        assert!(matches!(outcome, Err(JsonError::Syntax { .. })));
    }
    let long = format!(r#"{{"consumerDataSet":"\u001b{}"}}"#, "x".repeat(100_000));
    let error = json::from_slice::<Heartbeat>(long.as_bytes())
        .unwrap_err()
        .to_string();
    assert!(error.len() < 300 && !error.contains('\u{1b}'), "{error}");
}

fn standard_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            vec(prop_oneof![inner.clone(), Just(Value::Null)], 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn standard_json_means_what_it_does_to_serde_json(value in standard_json()) {
        prop_assert_eq!(written(&value), value.to_string());
        prop_assert_eq!(json::from_slice(format!("{value:#}").as_bytes()), Ok(value));
    }

    #[test]
    fn queue_keys_survive_any_names(table in btree_map((text(), text(), any::<i32>()), any::<i64>(), 0..4)) {
        let offset_table = table.into_iter().map(|((topic, broker_name, queue_id), offset)| {
            (MessageQueue { topic, broker_name, queue_id }, offset)
        });
        let reset = ResetOffsets { offset_table: offset_table.collect() };
        prop_assert_eq!(json::from_slice(&json::to_vec(&reset)), Ok(reset));
    }

    #[test]
    fn a_damaged_body_gives_a_printable_error_at_worst(
        bytes in prop_oneof![any::<Vec<u8>>(), damaged(CONSUME_STATS.as_bytes())],
    ) {
        if let Err(error) = json::from_slice::<ConsumeStats>(&bytes) {
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }
}
