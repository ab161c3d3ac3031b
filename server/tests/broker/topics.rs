//! Topics coming and going, and their routes.

use std::fs;
use std::net::IpAddr;

use ullage_protocol::client::{Connection, Message, NewMessage, Pull, PullStatus, Request};
use ullage_protocol::{MessageId, request, response};
use ullage_testkit::{broker, wait_until};

use crate::talk::*;

#[tokio::test]
async fn sends_that_create_a_topic_keep_their_order_and_it_outlives_kill_9() {
    let mut broker = broker!().started();
    let client = connect(&broker).await;
    let messages = Vec::from_iter((0..20).map(|n: u64| NewMessage::new(n.to_string())));
    let sends = messages.iter().map(|it| client.send(TOPIC, 1, it));
    futures_util::future::try_join_all(sends).await.unwrap();
    broker.kill();

    broker.set("autoCreateTopicEnable", false).start();
    let client = connect(&broker).await;
    assert_holds(&client, 1, 0..20).await;
    let names = Connection::connect(broker.name_server()).await.unwrap();
    let queues = &names.route(TOPIC).await.unwrap().queue_datas[0];
    assert_eq!((queues.write_queue_nums, queues.perm), (4, 6));
    let to_another = code_of(&client, messages[0].request("another", 0)).await;
    assert_eq!(to_another, response::TOPIC_NOT_EXIST);
    assert!(names.route("TBW102").await.is_err());
}

#[tokio::test]
async fn a_deleted_topic_comes_back_empty_and_goes_on_from_its_old_offsets() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        fill(&client, queue, 0..10).await;
        client.commit_offset(GROUP, TOPIC, queue, 5).await.unwrap();
    }
    client.delete_topic(TOPIC).await.unwrap();
    broker.kill();

    broker.set("shards", 3).start();
    let names = Connection::connect(broker.name_server()).await.unwrap();
    let refusal = names.route(TOPIC).await.unwrap_err();
    assert_eq!(refusal.code(), Some(response::TOPIC_NOT_EXIST));
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        assert_holds(&client, queue, 10..10).await;
        fill(&client, queue, 10..15).await;
    }
    broker.kill();

    broker.start();
    let client = connect(&broker).await;
    for queue in QUEUES {
        assert_holds(&client, queue, 10..15).await;
        assert_eq!(committed(&client, queue).await, Some(10));
        let old = Pull::new(GROUP, TOPIC, queue, 5);
        let old = client.pull(&old).await.unwrap();
        assert_eq!((old.status, old.next_offset), (PullStatus::OffsetMoved, 10));
    }
}

/// The broker is bound to 127.0.0.1 throughout, as it would be behind a NAT.
#[tokio::test]
async fn routes_carry_broker_ip1_as_it_was_written() {
    let mut broker = broker!();
    for (sent, host) in (0..).zip(["127.0.0.2", "localhost", "::1", "0.0.0.0"]) {
        broker.set("brokerIP1", host).start();
        let client = with_topic(&broker).await;
        let names = Connection::connect(broker.name_server()).await.unwrap();
        let ask = Request::new(request::GET_ROUTEINFO_BY_TOPIC).field("topic", TOPIC);
        let route = names.call(ask).await.unwrap().body;
        let (route, port) = (str::from_utf8(&route).unwrap(), broker.address().port());
        assert_says(route, &[&format!(r#"{{"0":"{host}:{port}"}}"#)]);
        assert!(!route.contains(char::is_whitespace), "Go cannot read it");

        let stored = client.send(TOPIC, 0, &NewMessage::new("x")).await.unwrap();
        let id: MessageId = stored.message_id.parse().unwrap();
        let ip: IpAddr = host.parse().unwrap_or(broker.address().ip());
        assert_eq!(id.host, (ip, port).into());
        assert_eq!(read_all(&client, 0).await[sent].id(), id);
        let view = Request::new(request::VIEW_MESSAGE_BY_ID).field("offset", id.log_offset);
        let viewed = client.call(view).await.unwrap().success().unwrap().body;
        assert_eq!(Message::decode_all(&viewed).unwrap()[0].id(), id);
        if ip.is_unspecified() {
            wait_until("a warning", || broker.output().contains("brokerIP1"));
        }
        broker.kill();
    }
}

#[tokio::test]
async fn lost_settings_do_not_hide_acknowledged_messages() {
    let mut broker = broker!().started();
    fill(&with_topic(&broker).await, 0, 0..5).await;
    assert!(broker.terminate().status.success());
    for name in ["config/topics.json", "config/topics.json.bak"] {
        fs::remove_file(broker.store().join(name)).unwrap();
    }
    broker.start();
    assert_holds(&connect(&broker).await, 0, 0..5).await;
}

#[tokio::test]
async fn a_refused_send_makes_no_topic() {
    let broker = broker!().started();
    let send = NewMessage::new("x").request(TOPIC, 7);
    assert_ne!(code_of(&connect(&broker).await, send).await, 0);
    let names = Connection::connect(broker.name_server()).await.unwrap();
    assert!(names.route(TOPIC).await.is_err());
}
