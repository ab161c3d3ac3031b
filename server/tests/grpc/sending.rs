//! Routes, settings and each kind of send.

use std::io::Write;

use ullage_messaging::*;
use ullage_testkit::broker;

use crate::kit::*;

#[tokio::test]
async fn a_topic_has_a_route_before_its_first_send_creates_it() {
    let broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "producer").await,
        talk::connect(&broker).await,
    );
    let before = route(&client, TOPIC).await;
    assert_ok(&before.status);
    let queue = &before.message_queues[0];
    assert_eq!(queue.broker.as_ref().unwrap().endpoints, own_endpoints());
    assert_eq!(
        (queue.permission(), &queue.accept_message_types[..]),
        (Permission::ReadWrite, &[1, 2, 3, 4][..])
    );
    assert!(!broker.cli("topic list").exits(0).out.contains(TOPIC));

    send(&client, message("first")).await;
    assert_eq!(route(&client, TOPIC).await, before);
    assert!(
        broker
            .output()
            .contains("on the gRPC port created topic \"orders\"")
    );

    talk::ask(&admin, talk::update_topic("+message.type=FIFO")).await;
    assert_eq!(
        route(&client, TOPIC).await.message_queues[0].accept_message_types,
        [MessageType::Fifo as i32]
    );
    let refused = try_send(&client, [message("normal")]).await;
    assert_status(
        &refused.status,
        Code::MessagePropertyConflictWithType,
        "message.type",
    );
}

#[tokio::test]
async fn nothing_is_created_if_the_settings_say_so() {
    let broker = broker!()
        .with("autoCreateTopicEnable", false)
        .with("autoCreateSubscriptionGroup", false)
        .started();
    let client = connect(&broker, "client").await;
    assert_status(
        &route(&client, TOPIC).await.status,
        Code::TopicNotFound,
        "ullage topic create",
    );
    assert_status(
        &try_send(&client, [message("a")]).await.status,
        Code::TopicNotFound,
        TOPIC,
    );
    talk::with_topic(&broker).await;
    assert_status(
        &try_receive(&client, receiving()).await.0,
        Code::ConsumerGroupNotFound,
        "ullage group update",
    );
}

#[tokio::test]
async fn remoting_reads_every_field_and_a_gzip_body() {
    let broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "producer").await,
        talk::connect(&broker).await,
    );
    admin.create_topic(TOPIC, 1).await.unwrap();
    let mut full = message_with("full", |it| {
        (it.tag, it.keys) = (Some("paid".into()), vec!["k1".into(), "k2".into()]);
        (it.message_group, it.born_timestamp) =
            (Some("customer".into()), Some(Timestamp::from_millis(1234)));
    });
    full.user_properties.insert("region".into(), "süd".into());
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"packed").unwrap();
    let packed = Message {
        body: gzip.finish().unwrap().into(),
        ..message_with("id", |it| it.set_body_encoding(Encoding::Gzip))
    };
    assert_eq!(send(&client, full).await.message_id, "full");
    assert_eq!(send(&client, packed).await.offset, 1);
    let batch = try_send(&client, [message("a"), message("b")])
        .await
        .entries;
    assert_eq!(
        Vec::from_iter(batch.iter().map(|it| (&*it.message_id, it.offset))),
        [("a", 2), ("b", 3)]
    );

    let stored = talk::read(&admin, TOPIC, 0).await;
    assert_eq!(talk::bodies(&stored), ["full", "packed", "a", "b"]);
    assert!(!stored[1].is_compressed() && stored[0].born_timestamp == 1234);
    let values = ["UNIQ_KEY", "TAGS", "KEYS", "__SHARDINGKEY", "region"]
        .map(|it| stored[0].property(it).unwrap());
    assert_eq!(values, ["full", "paid", "k1 k2", "customer", "süd"]);
}

#[tokio::test]
async fn a_message_group_goes_to_the_queue_that_rocketmq_picks() {
    let broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "producer").await,
        talk::connect(&broker).await,
    );
    // These are the results of Guava's `Hashing.consistentHash(group.hashCode(), 8)`.
    for (group, queue) in [
        ("alice", 6),
        ("bob", 1),
        ("customer-1234567", 6),
        ("größe", 4),
        ("zzzzzzzzzz", 2),
    ] {
        send(
            &client,
            message_with(group, |it| it.message_group = Some(group.into())),
        )
        .await;
        assert!(talk::bodies(&talk::read(&admin, TOPIC, queue).await).contains(&group));
    }
}

#[tokio::test]
async fn a_delayed_message_comes_at_its_time_unless_it_is_recalled() {
    let broker = broker!().started();
    let client = connect(&broker, "client").await;
    let at = |body, due| {
        message_with(body, |it| {
            it.delivery_timestamp = Some(Timestamp::from_millis(due))
        })
    };
    let recall_handle = send(&client, at("recalled", now_ms() + 600_000))
        .await
        .recall_handle;
    let recalled = client
        .call(RecallMessageRequest {
            topic: named(TOPIC),
            recall_handle,
        })
        .await
        .unwrap();
    assert_ok(&recalled.status);
    assert_eq!(recalled.message_id, "recalled");
    let forged = RecallMessageRequest {
        topic: named(TOPIC),
        recall_handle: "forged".into(),
    };
    assert_status(
        &client.call(forged).await.unwrap().status,
        Code::BadRequest,
        "no handle",
    );

    let due = now_ms() + 500;
    send(&client, at("due", due)).await;
    let received = receive(&client, receiving(), 1).await;
    assert!(now_ms() >= due);
    assert_eq!(
        system(&received[0]).delivery_timestamp,
        Some(Timestamp::from_millis(due))
    );
    assert_eq!(
        (bodies(&received)[0], system(&received[0]).message_type()),
        ("due", MessageType::Delay)
    );
}

fn half(body: &str) -> Message {
    message_with(body, |it| it.set_message_type(MessageType::Transaction))
}

async fn end(client: &Client, id: &str, resolution: TransactionResolution) -> Option<Status> {
    let request = EndTransactionRequest {
        topic: named(TOPIC),
        transaction_id: id.into(),
        resolution: resolution.into(),
        ..Default::default()
    };
    client.call(request).await.unwrap().status
}

#[tokio::test]
async fn a_transaction_can_be_ended_after_a_crash() {
    let mut broker = broker!().started();
    let client = connect(&broker, "producer").await;
    let (kept, dropped) = (
        send(&client, half("kept")).await,
        send(&client, half("dropped")).await,
    );
    talk::crash(&mut broker, 3).await;
    let client = connect(&broker, "producer").await;
    assert_ok(
        &end(
            &client,
            &dropped.transaction_id,
            TransactionResolution::Rollback,
        )
        .await,
    );
    assert_ok(&end(&client, &kept.transaction_id, TransactionResolution::Commit).await);
    assert_status(
        &end(&client, "kept", TransactionResolution::Commit).await,
        Code::InvalidTransactionId,
        "kept",
    );
    let forged = end(&client, "1-1", TransactionResolution::Commit).await;
    assert_status(&forged, Code::InternalServerError, "is ignored");
    assert_eq!(bodies(&receive(&client, receiving(), 1).await), ["kept"]);
    assert_nothing(&client, receiving()).await;
}

#[tokio::test]
async fn a_producer_is_asked_about_a_topic_that_its_settings_did_not_name() {
    let broker = broker!()
        .with("transactionTimeOut", 100)
        .with("transactionCheckInterval", 1000)
        .started();
    let client = connect(&broker, "producer").await;
    let (mut telemetry, settings) = Telemetry::of_producer(&client, &[]).await.unwrap();
    let Some(PubSub::Publishing(publishing)) = settings.pub_sub else {
        panic!("{settings:?}")
    };
    assert_eq!(publishing.max_body_size, 4 << 20);
    assert!(matches!(
        settings.backoff_policy.unwrap().strategy,
        Some(Strategy::ExponentialBackoff(_))
    ));

    send(&client, half("open")).await;
    let Command::RecoverOrphanedTransactionCommand(check) = telemetry.next().await.unwrap() else {
        panic!("no check")
    };
    let asked = check.message.unwrap();
    assert_eq!(
        (&asked.topic, &*system(&asked).message_id),
        (&named(TOPIC), "open")
    );
    assert_ok(
        &end(
            &client,
            &check.transaction_id,
            TransactionResolution::Commit,
        )
        .await,
    );
    assert_eq!(bodies(&receive(&client, receiving(), 1).await), ["open"]);
}
