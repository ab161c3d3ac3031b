//! At a limit a request is served, and one past it is refused with the cause. See `docs/durability.md`.

use ullage_protocol::batch::{self, BatchEntry};
use ullage_protocol::body::{ConsumerData, Heartbeat, Subscription};
use ullage_protocol::client::{ClientError, NewMessage, Pull, Request};
use ullage_protocol::response::*;
use ullage_protocol::{Form, FrameWriter, MAX_HEADER_BYTES, request};

use crate::kit::*;
use crate::wire::Wire;

#[tokio::test]
async fn messages_and_filters() {
    let broker = small_broker().started();
    let client = connect(&broker).await;
    let check = async |at: usize, request: &dyn Fn(usize) -> Request, code, phrase| {
        client.call(request(at)).await.unwrap().success().unwrap();
        assert_refused(&client.call(request(at + 1)).await.unwrap(), code, phrase);
    };
    let with = |name, value: String| {
        NewMessage::new("x")
            .property(name, &value)
            .request(TOPIC, 0)
    };
    let properties = |bytes: usize| with("p", "x".repeat(bytes - 3));
    check(31_743, &properties, MESSAGE_ILLEGAL, "limit of 31743").await;
    let timer = |seconds: usize| with("TIMER_DELAY_SEC", seconds.to_string());
    check(259_200, &timer, MESSAGE_ILLEGAL, "timerMaxDelaySec").await;

    let batch = |messages| {
        let mut body = Vec::new();
        let entry = BatchEntry {
            flag: 0,
            body: b"x",
            properties: &[],
        };
        batch::push(&mut body, entry).unwrap();
        let send = NewMessage::new(body.repeat(messages)).request(TOPIC, 0);
        send.field("m", true)
    };
    check(16_384, &batch, MESSAGE_ILLEGAL, "16384 messages").await;

    let pull = || Pull::new(GROUP, TOPIC, 0, 0).request();
    let tags = |count| {
        pull()
            .field("subscription", "a||".repeat(count))
            .field("maxMsgNums", 1)
    };
    client
        .send(TOPIC, 0, &NewMessage::new("x").tag("a"))
        .await
        .unwrap();
    let tagged = |count| tags(count).field("queueOffset", 16_385);
    check(1024, &tagged, SUBSCRIPTION_PARSE_FAILED, "1024 tags").await;
    let group = |bytes| pull().field("consumerGroup", "g".repeat(bytes));
    check(255, &group, INVALID_PARAMETER, "255").await;

    let mut greedy = Pull::new(GROUP, TOPIC, 0, 1);
    greedy.max_messages = 5000;
    assert_eq!(client.pull(&greedy).await.unwrap().messages.len(), 1024);
}

#[test]
fn a_header_that_is_too_long_or_has_too_many_fields_ends_its_connection() {
    let broker = small_broker().started();
    let is_answered = |form, fields: usize, value: &str| {
        let mut frame = Vec::new();
        let writer = FrameWriter::request(&mut frame, form, 12_345, 0, false);
        let writer = (0..fields).fold(writer, |writer, n| writer.field(&n.to_string(), value));
        writer.finish(&[]);
        let mut wire = Wire::connect(broker.address());
        wire.write(&frame).is_ok() && wire.next().is_some()
    };
    for form in [Form::Json, Form::Binary] {
        assert!(is_answered(form, 256, "x"));
        assert!(!is_answered(form, 257, "x"));
        assert!(is_answered(form, 1, &"x".repeat(MAX_HEADER_BYTES - 1024)));
        assert!(!is_answered(form, 1, &"x".repeat(MAX_HEADER_BYTES)));
    }
}

#[tokio::test]
async fn a_body_that_nests_too_deep_is_refused() {
    let broker = small_broker().started();
    let client = connect(&broker).await;
    let nested = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
        Request::new(request::HEART_BEAT).body(format!(r#"{{"clientID":"a","x":{open}{close}}}"#))
    };
    client.call(nested(32)).await.unwrap().success().unwrap();
    assert_refused(
        &client.call(nested(33)).await.unwrap(),
        INVALID_PARAMETER,
        "nested too deeply",
    );
}

#[tokio::test]
async fn queues_of_one_topic_and_of_all() {
    let broker = small_broker().started();
    let client = connect(&broker).await;
    assert_fails(client.create_topic("wide", 65_537).await, "at most 65536");
    for number in 0..15 {
        client
            .create_topic(&format!("wide{number}"), 65_536)
            .await
            .unwrap();
    }
    assert_fails(client.create_topic("wide", 65_536).await, "1048576 queues");
    assert_fails(client.create_topic(TOPIC, 65_536).await, "1048576 queues");
    client.create_topic("wide0", 65_536).await.unwrap();
    client.delete_topic("wide0").await.unwrap();
    client.create_topic("wide", 65_536).await.unwrap();
}

#[tokio::test]
async fn what_a_heartbeat_may_hold() {
    let broker = small_broker().started();
    let client = connect(&broker).await;
    let at_limit = heartbeat(GROUP, 16_384, "*");
    client.heartbeat(&at_limit).await.unwrap();
    let past = heartbeat("late", 16_385, "*");
    assert_fails(client.heartbeat(&past).await, "16384 subscriptions");
    let mut crowded = heartbeat("late", 0, "*");
    crowded.consumer_data_set = vec![crowded.consumer_data_set[0].clone(); 1025];
    assert_fails(client.heartbeat(&crowded).await, "1024 consumer groups");
    let mut wordy = heartbeat("late", 1, "*");
    wordy.client_id = "c".repeat(1025);
    assert_fails(client.heartbeat(&wordy).await, "1024");
    assert_fails(client.members("late").await, "no members");
}

fn heartbeat(group: &str, topics: usize, tags: &str) -> Heartbeat {
    let subscription = |number| Subscription {
        topic: format!("t{number}"),
        sub_string: tags.into(),
        ..Subscription::default()
    };
    Heartbeat {
        client_id: "client".into(),
        producer_data_set: Vec::new(),
        consumer_data_set: vec![ConsumerData {
            group_name: group.into(),
            subscription_data_set: (0..topics).map(subscription).collect(),
            ..ConsumerData::default()
        }],
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, ClientError>, phrase: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error.code().is_some() && error.to_string().contains(phrase),
        "{error}"
    );
}
