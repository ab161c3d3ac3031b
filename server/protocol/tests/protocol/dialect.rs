//! What fastjson 1.2.83 makes of loosely written bodies.

use std::fmt::Debug;

use serde::de::DeserializeOwned;
use ullage_protocol::body::{
    ConsumeFromWhere, ConsumeType, ConsumerData, GroupConfig, Heartbeat, MessageModel,
    ResetOffsets, RunningInfo, Subscription, TopicConfig, TopicFilterType, TopicTable,
};
use ullage_protocol::json;

#[track_caller]
fn read<T: DeserializeOwned>(text: &str) -> T {
    json::from_slice(text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[track_caller]
fn assert_same<T: DeserializeOwned + Debug + PartialEq>(pairs: &[(&str, &str)]) {
    for (loose, strict) in pairs {
        let strict: T = serde_json::from_str(strict).unwrap();
        assert_eq!(read::<T>(loose), strict, "{loose}");
    }
}

#[test]
fn a_constant_is_an_ordinal_or_a_name_in_any_case() {
    for text in [
        r#"{"consumeType":0,"messageModel":0,"consumeFromWhere":4}"#,
        r#"{"consumeType":"consume_actively","messageModel":"BroadCasting",
            "consumeFromWhere":"Consume_From_First_Offset"}"#,
    ] {
        let data: ConsumerData = read(text);
        assert_eq!(data.consume_type, ConsumeType::Pull);
        assert_eq!(data.message_model, MessageModel::Broadcasting);
        assert_eq!(data.consume_from_where, Some(ConsumeFromWhere::FirstOffset));
    }
    for text in [
        r#"{"consumeType":1,"messageModel":1}"#,
        r#"{"consumeType":"NEWER","messageModel":"","consumeFromWhere":"1"}"#,
    ] {
        assert_eq!(read::<ConsumerData>(text), ConsumerData::default());
    }
    let topic: TopicConfig = read(r#"{"topicFilterType":1}"#);
    assert_eq!(topic.topic_filter_type, TopicFilterType::MultiTag);
}

#[test]
fn numbers_booleans_and_text_stand_for_each_other() {
    for version in [
        r#""17""#, r#""+17""#, r#""1,7""#, "017", "17.9", "1.7e1", "17L",
    ] {
        let subscription: Subscription = read(&format!(r#"{{"subVersion":{version}}}"#));
        assert_eq!(subscription.sub_version, 17, "{version}");
    }
    for (expected, spellings) in [
        (true, [r#""TRUE""#, r#""1""#, r#""Y""#, "1"]),
        (false, [r#""false""#, r#""0""#, r#""N""#, "2"]),
    ] {
        for word in spellings {
            let group: GroupConfig = read(&format!(r#"{{"consumeEnable":{word}}}"#));
            assert_eq!(group.consume_enable, expected, "{word}");
        }
    }
    assert_same::<TopicConfig>(&[(
        r#"{"topicName":1.50,"perm":"4.0","attributes":{"a":true,"b":[1],"c":null}}"#,
        r#"{"topicName":"1.50","perm":4,"attributes":{"a":"true","b":"[1]"}}"#,
    )]);
    let info: RunningInfo = read(
        r#"{"properties":{"threads":8},"statusTable":{"t":{"consumeRT":"1.5","consumeOKTPS":NaN}}}"#,
    );
    assert_eq!(info.property("threads"), Some("8"));
    assert_eq!(info.status_table["t"].handler_millis, 1.5);
}

#[test]
fn a_blank_leaves_the_default_but_is_still_text() {
    assert_same::<GroupConfig>(&[(
        r#"{"groupName":"null","consumeEnable":"","retryMaxTimes":"null","retryQueueNums":NULL}"#,
        r#"{"groupName":"null"}"#,
    )]);
    assert_same::<TopicTable>(&[(
        r#"{"dataVersion":"","topicConfigTable":{"a":{"perm":""},"b":{"perm":"2"}}}"#,
        r#"{"topicConfigTable":{"a":{"perm":6},"b":{"perm":2}}}"#,
    )]);
}

#[test]
fn keys_lists_and_punctuation_may_be_loose() {
    let one = r#"{"clientID":"a","consumerDataSet":[{"groupName":"g","unitMode":true}]}"#;
    let loose = [
        r#"{"CLIENTID":"a","consumer_data-set":[{"GroupName":"g","isUnitMode":true}]}"#,
        r#"{clientID:'\x61',,/* c */consumerDataSet:Set[,null,{groupName:"g",unitMode:1,},],} // c"#,
        r#"{"@type":"x","clientID":"b","clientID":"a","client_id":"c","clientID":null,
            "consumerDataSet":{"groupName":"g","unitMode":true}}"#,
        &format!("\u{FEFF}{one}\0"),
    ];
    assert_same::<Heartbeat>(&loose.map(|text| (text, one)));
    assert_eq!(
        read::<ResetOffsets>(r#"{"offsetTable":{"{\"topic\":\"t\",\"queueId\":\"2\"}":"7"}}"#),
        read(r#"{"offsetTable":{{"topic":"t","queueId":2}:7}}"#)
    );
}

#[test]
fn a_reference_stands_for_the_object_that_it_names() {
    let heartbeat: Heartbeat = read(
        r#"{"consumerDataSet":[{"subscriptionDataSet":[{"topic":"s"},{"topic":"t"}]},
            {"subscriptionDataSet":[{"$ref":"$.consumerDataSet[0].subscriptionDataSet[1]"}]}]}"#,
    );
    assert_eq!(
        heartbeat.consumer_data_set[1].subscription_data_set[0].topic,
        "t"
    );
    assert_same::<TopicTable>(&[(
        r#"{"topicConfigTable":{"a-b":{"perm":2},"c":{"$ref":"$.topicConfigTable.a\\-b"},
            "d":{"$ref":"$.topicConfigTable.d"},"e":{"attributes":{"$ref":"$"}}}}"#,
        r#"{"topicConfigTable":{"a-b":{"perm":2},"c":{"perm":2},
            "d":{},"e":{"attributes":{"$ref":"$"}}}}"#,
    )]);
}

#[test]
fn what_has_no_meaning_is_refused_with_its_place() {
    let references = r#"{"$ref":"$.consumerDataSet[0]"},"#.repeat(2000);
    for (data, cause) in [
        (r#"{"consumeType":9}"#, "in consumeType: expected one of"),
        (r#"{"unitMode":"yes"}"#, "in unitMode: expected a boolean"),
        (
            r#"{"subscriptionDataSet":[{"subVersion":"18446744073709551615"}]}"#,
            "in subVersion: expected an integer",
        ),
        (&references, "too many references"),
        ("{},\0\0{}", "expected a value"),
    ] {
        let text = format!(r#"{{"consumerDataSet":[{data}]}}"#);
        let error = json::from_slice::<Heartbeat>(text.as_bytes()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
