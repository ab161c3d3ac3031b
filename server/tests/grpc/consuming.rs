//! Receives, and what follows them.

use std::io::Write;
use std::time::Duration;

use md5::{Digest as _, Md5};
use ullage_messaging::*;
use ullage_protocol::client::NewMessage;
use ullage_testkit::broker;

use crate::kit::*;

fn pushing() -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        auto_renew: true,
        invisible_duration: None,
        ..receiving()
    }
}

#[tokio::test]
async fn a_consumer_that_starts_before_its_topic_gets_the_first_message_whole() {
    let broker = broker!().started();
    let (consumer, admin) = (
        connect(&broker, "consumer").await,
        talk::connect(&broker).await,
    );
    let mut sent = message_with("first", |it| {
        (it.tag, it.keys, it.born_host) = (
            Some("paid".into()),
            vec!["k1".into(), "k2".into()],
            "shop".into(),
        );
        it.trace_context = Some("00-1-2-01".into());
    });
    sent.user_properties.insert("region".into(), "süd".into());
    let (received, ()) = tokio::join!(receive(&consumer, receiving(), 1), async {
        eventually("the consumer to wait", async || {
            members(&admin).await == ["consumer"]
        })
        .await;
        send(&connect(&broker, "producer").await, sent.clone()).await;
    });
    let (got, wanted) = (system(&received[0]), system(&sent));
    assert_eq!(
        (&received[0].user_properties, &received[0].body),
        (&sent.user_properties, &sent.body)
    );
    assert_eq!(
        (&got.tag, &got.keys, &got.born_host),
        (&wanted.tag, &wanted.keys, &wanted.born_host)
    );
    assert_eq!(
        (&got.message_id, &got.trace_context),
        (&wanted.message_id, &wanted.trace_context)
    );
    assert_eq!(
        (got.delivery_attempt(), got.body_encoding()),
        (1, Encoding::Identity)
    );
    assert_eq!(
        got.body_digest.as_ref().unwrap().checksum,
        "8B04D5E3775D298E78455EFC5CA404D5"
    );
    ack(&consumer, &received).await;
    assert_nothing(&consumer, receiving()).await;
}

#[tokio::test]
async fn a_body_that_remoting_compressed_arrives_plain_unless_it_is_too_long() {
    let broker = broker!().with("maxMessageSize", 1 << 20).started();
    let (client, admin) = (
        connect(&broker, "consumer").await,
        talk::with_topic(&broker).await,
    );
    let lengths = [100, 1 << 20, 500_000, (1 << 20) + 1];
    for length in lengths {
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        zlib.write_all(&vec![b'x'; length]).unwrap();
        // A later field takes the place of an earlier one, and this is `sysFlag`.
        talk::ask(
            &admin,
            NewMessage::new(zlib.finish().unwrap())
                .request(TOPIC, 0)
                .field("f", 0x301),
        )
        .await;
    }
    let received = receive(&client, receiving(), 4).await;
    for (message, length) in received.iter().zip(lengths) {
        let is_plain = length <= 1 << 20;
        assert_eq!(message.body == vec![b'x'; length], is_plain);
        assert_eq!(
            system(message).body_encoding() == Encoding::Identity,
            is_plain
        );
        let digest = String::from_iter(
            Md5::digest(&message.body)
                .iter()
                .map(|it| format!("{it:02X}")),
        );
        assert_eq!(
            system(message).body_digest.as_ref().unwrap().checksum,
            digest
        );
    }
}

#[tokio::test]
async fn filters_are_exact() {
    let broker = broker!().with("enablePropertyFilter", true).started();
    let client = connect(&broker, "client").await;
    // These two have the same hash.
    for tag in ["Aa", "BB"] {
        send(&client, message_with(tag, |it| it.tag = Some(tag.into()))).await;
    }
    for (group, kind, expression, wanted) in [
        ("g1", FilterType::Tag, "BB", "BB"),
        ("g2", FilterType::Sql, "TAGS = 'Aa'", "Aa"),
    ] {
        let filter_expression = Some(FilterExpression {
            r#type: kind.into(),
            expression: expression.into(),
        });
        let (client, request) = (
            connect(&broker, group).await,
            ReceiveMessageRequest {
                group: named(group),
                filter_expression,
                ..receiving()
            },
        );
        assert_eq!(
            bodies(&receive(&client, request.clone(), 1).await),
            [wanted]
        );
        assert_nothing(&client, request).await;
    }
    let filter_expression = Some(FilterExpression {
        r#type: FilterType::Sql.into(),
        expression: "a >".into(),
    });
    let refused = try_receive(
        &client,
        ReceiveMessageRequest {
            filter_expression,
            ..receiving()
        },
    )
    .await;
    assert_status(&refused.0, Code::IllegalFilterExpression, "");
}

#[tokio::test]
async fn a_failed_message_comes_again_until_it_is_a_dead_letter() {
    let broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "client").await,
        talk::connect(&broker).await,
    );
    set_group(&admin, |it| it.retry_max_times = 1).await;
    let (_telemetry, settings) = Telemetry::of_consumer(&client, (GROUP, TOPIC))
        .await
        .unwrap();
    assert_eq!(settings.backoff_policy.unwrap().max_attempts, 2);
    send(&client, message("poison")).await;
    for attempt in 1..=2 {
        let received = receive(&client, pushing(), 1).await.remove(0);
        assert_eq!(system(&received).delivery_attempt(), attempt);
        let changed = client
            .call(hiding(&received, Duration::from_millis(10)))
            .await
            .unwrap();
        assert_ok(&changed.status);
    }
    let dead = tokio::select! {
        dead = receive(&client, receiving_from(DEAD_TOPIC), 1) => dead.into_iter().next().unwrap(),
        again = receive(&client, pushing(), 1) => panic!("{again:?}"),
    };
    assert_eq!(
        system(&dead).dead_letter_queue,
        Some(DeadLetterQueue {
            topic: TOPIC.into(),
            message_id: "poison".into()
        })
    );
    assert!(dead.user_properties.is_empty(), "{dead:?}");

    // This lets the client cancel its other receive, which would take the letter.
    route(&client, TOPIC).await;
    broker.cli("dlq resend billing --yes").exits(0);
    let resent = receive(&client, pushing(), 1).await;
    let first = (&resent[0].topic, system(&resent[0]).delivery_attempt());
    assert_eq!(first, (&named(TOPIC), 1));
    assert!(resent[0].user_properties.is_empty(), "{resent:?}");
    ack(&client, &resent).await;
    let lag = broker.cli("lag billing --topic %RETRY%billing+orders --json");
    let row = lag.exits(0).json()[0].take();
    assert_eq!([&row["members"], &row["backlog"]], [1, 0]);
}

#[tokio::test]
async fn each_handle_of_an_ack_gets_its_own_status() {
    let broker = broker!().started();
    let client = connect(&broker, "client").await;
    send(&client, message("one")).await;
    let received = receive(&client, receiving(), 1).await;
    let handle = system(&received[0]).receipt_handle();
    let (stale, far) = (
        format!("{handle}1"),
        format!("0-{}-{}-1", u32::MAX, u64::MAX),
    );
    let answer = client
        .call(acking([
            "", "9-0-0-0", "1-0-0-0", "0-0-0", &stale, &far, handle,
        ]))
        .await
        .unwrap();
    assert_status(&answer.status, Code::MultipleResults, "");
    let (good, forged) = answer.entries.split_last().unwrap();
    assert_ok(&good.status);
    forged
        .iter()
        .for_each(|it| assert_status(&it.status, Code::InvalidReceiptHandle, ""));
    let endless = client
        .call(hiding(&received[0], Duration::MAX))
        .await
        .unwrap();
    assert_status(&endless.status, Code::IllegalInvisibleTime, "12 hours");
}

#[tokio::test]
async fn a_push_consumers_messages_return_when_it_leaves_and_not_its_neighbours() {
    let broker = broker!().started();
    let (first, admin) = (
        connect(&broker, "first").await,
        talk::connect(&broker).await,
    );
    let mut second = first.clone();
    second.metadata.insert(CLIENT_ID, "second".parse().unwrap());
    for (client, body) in [(&first, "a"), (&second, "b")] {
        send(client, message(body)).await;
        assert_eq!(bodies(&receive(client, pushing(), 1).await), [body]);
    }
    assert_eq!(members(&admin).await, ["first", "second"]);
    assert_ok(
        &first
            .call(NotifyClientTerminationRequest::default())
            .await
            .unwrap()
            .status,
    );
    let other = connect(&broker, "other").await;
    assert_eq!(bodies(&receive(&other, receiving(), 1).await), ["a"]);
    assert_nothing(&other, receiving()).await;
    drop((first, second));
    assert_eq!(bodies(&receive(&other, receiving(), 1).await), ["b"]);
    eventually("the others to leave", async || {
        members(&admin).await == ["other"]
    })
    .await;
}

#[tokio::test]
async fn a_fifo_group_gets_the_next_message_once_the_last_is_forwarded_to_dead_letters() {
    let broker = broker!().started();
    let (client, admin) = (
        connect(&broker, "client").await,
        talk::with_topic(&broker).await,
    );
    let assigned = async || {
        let request = QueryAssignmentRequest {
            topic: named(TOPIC),
            group: named(GROUP),
            endpoints: own_endpoints(),
        };
        let assignments = client.call(request).await.unwrap().assignments;
        Vec::from_iter(
            assignments
                .into_iter()
                .map(|it| it.message_queue.unwrap().id),
        )
    };
    assert_eq!(assigned().await, [-1]);
    set_group(&admin, |it| it.consume_message_orderly = true).await;
    assert_eq!(assigned().await, [0, 1]);
    for body in ["1", "2"] {
        send(
            &client,
            message_with(body, |it| it.message_group = Some("customer".into())),
        )
        .await;
    }
    let first = receive(
        &client,
        ReceiveMessageRequest {
            batch_size: 1,
            ..pushing()
        },
        1,
    )
    .await
    .remove(0);
    assert_eq!(system(&first).message_type(), MessageType::Fifo);
    assert_nothing(&client, pushing()).await;
    let forward = ForwardMessageToDeadLetterQueueRequest {
        group: named(GROUP),
        topic: named(TOPIC),
        receipt_handle: system(&first).receipt_handle().into(),
        ..Default::default()
    };
    assert_ok(&client.call(forward).await.unwrap().status);
    assert_eq!(bodies(&receive(&client, pushing(), 1).await), ["2"]);
    assert_eq!(
        talk::bodies(&talk::read(&admin, DEAD_TOPIC, 0).await),
        ["1"]
    );
}

#[tokio::test]
async fn a_wait_ends_by_the_calls_deadline() {
    let broker = broker!().started();
    let mut client = connect(&broker, "client").await;
    client
        .metadata
        .insert("grpc-timeout", "200m".parse().unwrap());
    let answer = tokio::time::timeout(MINUTE / 2, try_receive(&client, receiving()))
        .await
        .unwrap();
    assert_status(&answer.0, Code::MessageNotFound, "");
}
