//! How a group comes to keep order, and what the commands do for one whose members use gRPC.

use serde_json::Value;
use ullage_messaging::*;
use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::Request;
use ullage_protocol::request::GET_SUBSCRIPTIONGROUP_CONFIG;
use ullage_testkit::{Broker, broker};

use crate::kit::*;

const RETRY_TOPIC: &str = "%RETRY%billing";

async fn config(broker: &Broker) -> GroupConfig {
    let request = Request::new(GET_SUBSCRIPTIONGROUP_CONFIG).field("group", GROUP);
    let answer = talk::ask(&talk::connect(broker).await, request).await;
    answer.json().unwrap()
}

fn in_order(body: &str) -> Message {
    message_with(body, |it| it.message_group = Some("customer".into()))
}

fn one_at_a_time() -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        batch_size: 1,
        ..receiving()
    }
}

#[tokio::test]
async fn a_new_group_of_a_fifo_topic_keeps_order_whichever_call_comes_first() {
    let broker = broker!().started();
    let admin = talk::connect(&broker).await;
    talk::ask(&admin, talk::update_topic("+message.type=FIFO")).await;
    let (simple, push) = (
        connect(&broker, "simple").await,
        connect(&broker, "push").await,
    );
    let heartbeat = HeartbeatRequest {
        group: named(GROUP),
        client_type: ClientType::SimpleConsumer.into(),
    };
    assert_ok(&simple.call(heartbeat).await.unwrap().status);
    for body in ["1", "2"] {
        send(&simple, in_order(body)).await;
    }
    assert_eq!(bodies(&receive(&simple, one_at_a_time(), 1).await), ["1"]);
    assert_nothing(&simple, receiving()).await;
    assert!(config(&broker).await.consume_message_orderly);

    let (_stream, settings) = Telemetry::of_consumer(&push, ("audit", TOPIC))
        .await
        .unwrap();
    let Some(PubSub::Subscription(subscription)) = settings.pub_sub else {
        panic!("{settings:?}")
    };
    assert_eq!(subscription.fifo, Some(true));
    broker
        .cli("group update audit")
        .exits(0)
        .says("is now ordered");
}

#[tokio::test]
async fn a_group_that_loses_order_is_warned_of_once_with_a_cure_that_works() {
    let broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "client").await,
        talk::connect(&broker).await,
    );
    set_group(&admin, |it| it.consume_timeout_minute = 7).await;
    for body in ["1", "2", "3", "4"] {
        send(&client, in_order(body)).await;
    }
    ack(&client, &receive(&client, one_at_a_time(), 2).await).await;

    let cure = "group update billing --ordered true";
    broker.cli("group update billing --retries 3").exits(0);
    broker
        .cli(cure)
        .exits(0)
        .says("is now ordered, and retries 3 times");
    assert_eq!(config(&broker).await.consume_timeout_minute, 7);
    assert_eq!(bodies(&receive(&client, one_at_a_time(), 1).await), ["3"]);
    assert_nothing(&client, receiving()).await;
    broker
        .cli("group update a/b")
        .exits(1)
        .says("no name for a group");
    eventually("the warning", async || broker.output().contains(cure)).await;
    assert_eq!(broker.output().matches(cure).count(), 1);
}

#[tokio::test]
async fn a_letter_whose_topic_was_made_again_is_delivered_or_stays() {
    let broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "client").await,
        talk::with_topic(&broker).await,
    );
    let sent = talk::send(&admin, 0, talk::message("poison")).await;
    talk::ask(&admin, talk::send_back(talk::log_offset(&sent), -1)).await;
    broker.cli("topic delete orders --yes").exits(0);
    talk::with_topic(&broker).await;
    let resend = || broker.cli("dlq resend billing --yes");
    resend().exits(1).says("start its consumers first");

    assert_nothing(&client, receiving_from("other")).await;
    resend().exits(1).says("start one on \"orders\"");
    let _stream = Telemetry::of_consumer(&client, (GROUP, TOPIC))
        .await
        .unwrap();
    resend().exits(0).says("Resent 1");
    assert_eq!(bodies(&receive(&client, receiving(), 1).await), ["poison"]);
}

#[tokio::test]
async fn retries_that_remoting_left_are_shown_with_a_cure_that_works() {
    let broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "client").await,
        talk::with_topic(&broker).await,
    );
    admin.create_topic(RETRY_TOPIC, 1).await.unwrap();
    let left = talk::message("left").property("RETRY_TOPIC", TOPIC);
    for message in [left, talk::message("stray")] {
        admin.send(RETRY_TOPIC, 0, &message).await.unwrap();
    }
    let cure = "dlq resend billing --retries";
    let resend = || broker.cli(&format!("{cure} --yes"));
    resend().exits(1).says("all use gRPC");

    assert_nothing(&client, receiving()).await;
    let lag = broker.cli("lag billing").exits(2);
    lag.says("with 2 messages waiting").says(cure);
    let step = "consume %RETRY%billing --group billing --count 1 --json";
    resend().exits(1).says("stopped after 1 letter").says(step);
    broker.cli(step).exits(0).says("stray");
    resend().exits(0).says("Resent 0");
    let received = receive(&client, receiving(), 1).await;
    assert_eq!(bodies(&received), ["left"]);
    ack(&client, &received).await;
    broker.cli("lag billing").exits(0);
}

#[tokio::test]
async fn consume_leaves_a_groups_leases_alone() {
    let broker = broker!().started();
    let client = connect(&broker, "client").await;
    send(&client, message("lent")).await;
    let received = receive(&client, receiving(), 1).await;
    let consume = || broker.cli("consume orders --group billing");
    consume().exits(1).says("has 1 message in flight");
    ack(&client, &received).await;
    send(&client, message("next")).await;
    consume().exits(0).says("next");
}

#[tokio::test]
async fn lag_shows_a_consumer_that_waits_for_a_mistyped_topic() {
    let broker = broker!().started();
    let client = connect(&broker, "client").await;
    assert_nothing(&client, receiving_from("odrers")).await;
    let row: Value = broker.cli("lag billing --json").exits(1).json()[0].take();
    assert_eq!([&row["topic"], &row["verdict"]], ["odrers", "no-topic"]);
    broker
        .cli("lag")
        .says("waits for a topic that does not exist");
    broker.cli("topic create odrers").exits(0);
    broker.cli("lag billing").exits(0);
}
