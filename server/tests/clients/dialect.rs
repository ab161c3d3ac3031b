//! Requests as clients in other languages than Java write them.

use ullage_protocol::body::{ConsumeFromWhere, ConsumeType, ConsumerConnection, MessageModel};
use ullage_protocol::client::Request;
use ullage_protocol::request;
use ullage_testkit::talk::*;
use ullage_testkit::{Client, Need, broker, needs};

#[tokio::test]
async fn a_heartbeat_may_have_ordinals_for_names_and_text_for_numbers() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let heartbeat = r#"{"clientID":"cpp","consumerDataSet":[{"groupName":"billing",
        "consumeType":1,"messageModel":0,"consumeFromWhere":4,"subscriptionDataSet":[
        {"topic":"orders","subString":"paid","subVersion":"1700000000000"}]}]}"#;
    ask(&client, Request::new(request::HEART_BEAT).body(heartbeat)).await;

    let members = Request::new(request::GET_CONSUMER_CONNECTION_LIST).field("consumerGroup", GROUP);
    let group: ConsumerConnection = ask(&client, members).await.json().unwrap();
    assert_eq!(group.consume_type, ConsumeType::Push);
    assert_eq!(group.message_model, MessageModel::Broadcasting);
    assert_eq!(
        group.consume_from_where,
        Some(ConsumeFromWhere::FirstOffset)
    );
    assert_eq!(group.subscription_table[TOPIC].sub_string, "paid");
}

#[tokio::test]
async fn a_header_may_leave_out_what_rocketmq_does_without() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let fields = [
        ("topic", TOPIC),
        ("queueId", "0"),
        ("sysFlag", "0"),
        ("bornTimestamp", "1"),
        ("flag", "0"),
        ("maxReconsumeTimes", ""),
    ];
    let send = Request::new(request::SEND_MESSAGE).body("bare");
    let send = (fields.iter()).fold(send, |send, (name, value)| send.field(name, value));
    ask(&client, send).await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["bare"]);
    ask(&client, update_topic("").field("order", "0")).await;
}

/// It is not among the scenarios for both brokers, because RocketMQ fails it.
#[test]
fn a_batch_of_the_cpp_client_arrives_as_its_messages() {
    if needs(&[Need::Client(Client::Python)]) {
        let broker = broker!().started();
        Client::Python.run(broker.name_server(), &["batch"], crate::SCRATCH);
    }
}

#[test]
fn a_reset_is_told_to_the_cpp_client_in_the_form_that_it_reads() {
    if needs(&[Need::Client(Client::Python)]) {
        let broker = broker!().started();
        let scenario = ["reset-broadcast"];
        let mut client = Client::Python.start(broker.name_server(), &scenario, crate::SCRATCH, &[]);
        client.reaches("joined");
        broker
            .cli("group reset billing orders --to start --yes")
            .exits(0);
        client.finish();
    }
}
