//! Messages that are sent back, until they are dead letters.

use futures_util::future::join_all;
use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::{NewMessage, Request};
use ullage_protocol::{json, request, response};
use ullage_testkit::broker;

use crate::kit::*;

#[tokio::test]
async fn retries_climb_the_levels_across_kill_9_and_end_as_one_dead_letter() {
    let mut broker = broker!().with("messageDelayLevel", "1h 1h 1s 2s").started();
    let mut client = with_topic(&broker).await;
    let sent = send(&client, 1, message("stubborn").property("KEYS", "k1 k2")).await;
    let mut failed_at = log_offset(&sent);
    for (attempt, shards) in [(1, 3), (2, 2)] {
        let start = now_ms();
        ask(
            &client,
            send_back(failed_at, 0).field("maxReconsumeTimes", 2),
        )
        .await;
        client = crash(&mut broker, shards).await;
        // The crash may have repeated the delivery before it.
        let mut retry = None;
        eventually("the retry", async || {
            retry = read(&client, RETRY_TOPIC, 0)
                .await
                .into_iter()
                .find(|it| it.reconsume_times == attempt);
            retry.is_some()
        })
        .await;
        let retry = retry.unwrap();
        assert!(
            retry.store_timestamp >= start + 1000 * i64::from(attempt),
            "retry {attempt} is early"
        );
        failed_at = retry.log_offset;
    }
    ask(
        &client,
        send_back(failed_at, 0).field("maxReconsumeTimes", 2),
    )
    .await;

    let client = crash(&mut broker, 4).await;
    let letters = read(&client, DEAD_TOPIC, 0).await;
    assert_eq!(bodies(&letters), ["stubborn"]);
    let properties =
        ["KEYS", "RETRY_TOPIC", "ORIGIN_MESSAGE_ID"].map(|name| letters[0].property(name).unwrap());
    assert_eq!(properties, ["k1 k2", TOPIC, &sent.message_id]);
    assert_eq!(letters[0].reconsume_times, 3);
}

#[tokio::test]
async fn the_groups_limit_holds_unless_the_consumer_gives_its_own() {
    let broker = broker!().with("messageDelayLevel", "0s").started();
    let client = with_topic(&broker).await;
    let config = GroupConfig {
        retry_max_times: 0,
        ..GroupConfig::new(GROUP)
    };
    ask(
        &client,
        Request::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(json::to_vec(&config)),
    )
    .await;
    let mut offsets = Vec::new();
    for body in ["by-the-group", "retried", "at-once"] {
        offsets.push(log_offset(&send(&client, 0, message(body)).await));
    }
    ask(&client, send_back(offsets[0], 0)).await;
    ask(
        &client,
        send_back(offsets[1], 0).field("maxReconsumeTimes", 1),
    )
    .await;
    ask(
        &client,
        send_back(offsets[2], -1).field("maxReconsumeTimes", 1),
    )
    .await;
    assert_eq!(
        bodies(&read(&client, DEAD_TOPIC, 0).await),
        ["by-the-group", "at-once"]
    );
    assert_eq!(
        bodies(&read_with(&client, RETRY_TOPIC, 0, &["retried"]).await),
        ["retried"]
    );
}

#[tokio::test]
async fn any_connection_sends_back_short_and_long_messages_from_memory_and_from_the_disk() {
    let mut broker = broker!().with("shards", 3).started();
    let client = with_topic(&broker).await;
    let (mut offsets, mut expected) = (Vec::new(), Vec::new());
    let sizes = [1, 5000, 70_000, 200_000];
    for (queue, size) in QUEUES
        .into_iter()
        .flat_map(|queue| sizes.map(|size| (queue, size)))
    {
        let sent = send(&client, queue, NewMessage::new(vec![b'x'; size])).await;
        offsets.push(log_offset(&sent));
        expected.extend([size; 6]);
    }
    for _ in ["in memory", "on the disk"] {
        // Connections are dealt out to the shards in turn.
        for _ in 0..3 {
            let client = connect(&broker).await;
            join_all(offsets.iter().map(|&it| ask(&client, send_back(it, -1)))).await;
        }
        crash(&mut broker, 3).await;
    }
    let letters = read(&connect(&broker).await, DEAD_TOPIC, 0).await;
    let mut stored = Vec::from_iter(letters.iter().map(|letter| letter.body.len()));
    stored.sort();
    expected.sort();
    assert_eq!(stored, expected);
}

/// Orderly consumers dead-letter this way.
#[tokio::test]
async fn a_retry_that_the_consumer_sends_itself_is_dead_at_its_limit() {
    let broker = broker!().with("messageDelayLevel", "0s 1h").started();
    let client = connect(&broker).await;
    for (body, level, attempts) in [("alive", 1, 1), ("dead", 2, 2)] {
        ask(
            &client,
            delayed(body, level)
                .request(RETRY_TOPIC, 0)
                .field("j", attempts)
                .field("l", 2),
        )
        .await;
    }
    assert_eq!(bodies(&read(&client, DEAD_TOPIC, 0).await), ["dead"]);
    assert_eq!(
        bodies(&read_with(&client, RETRY_TOPIC, 0, &["alive"]).await),
        ["alive"]
    );
}

#[tokio::test]
async fn a_message_at_the_properties_limit_finishes_every_journey() {
    const LIMIT: usize = 31_743;
    let broker = broker!().with("messageDelayLevel", "0s").started();
    let client = connect(&broker).await;
    let (topic, group) = ("t".repeat(127), "g".repeat(120));
    let (retry_topic, dead_topic) = (format!("%RETRY%{group}"), format!("%DLQ%{group}"));
    let ways: [&[(&str, &str)]; 3] = [
        &[("DELAY", "1")],
        &[("TIMER_DELAY_MS", "1")],
        &[("TRAN_MSG", "true"), ("PGROUP", PRODUCERS)],
    ];
    for (offset, way) in (0..).zip(ways) {
        let taken: usize = way
            .iter()
            .map(|(name, value)| name.len() + value.len() + 2)
            .sum();
        let padding = "p".repeat(LIMIT - taken - "pad".len() - 2);
        let padded = |padding: &str| {
            way.iter()
                .fold(NewMessage::new("full"), |it, (name, value)| {
                    it.property(name, value)
                })
                .property("pad", padding)
        };
        let too_long = padded(&format!("{padding}p")).request(&topic, 0);
        assert_refused(
            &client,
            too_long,
            response::MESSAGE_ILLEGAL,
            "limit of 31743",
        )
        .await;

        let sent = client.send(&topic, 0, &padded(&padding)).await.unwrap();
        if way[0].0 == "TRAN_MSG" {
            ask(&client, verdict(&sent, COMMIT)).await;
        }
        let mut copy = message_at(&client, &topic, 0, offset).await;
        for next in [&retry_topic, &dead_topic] {
            ask(
                &client,
                send_back(copy.log_offset, 0)
                    .field("group", &group)
                    .field("maxReconsumeTimes", 1),
            )
            .await;
            copy = message_at(&client, next, 0, offset).await;
        }
        assert!(
            copy.property("pad") == Some(&padding) && copy.property("RETRY_TOPIC") == Some(&topic)
        );

        // A consumer that sends it back itself brings all that was added on the way.
        let own = copy
            .properties()
            .fold(NewMessage::new("full"), |it, (name, value)| {
                it.property(name, value)
            });
        ask(
            &client,
            own.property("DELAY", "1")
                .request(RETRY_TOPIC, 0)
                .field("j", 1),
        )
        .await;
        assert!(
            message_at(&client, RETRY_TOPIC, 0, offset)
                .await
                .property("pad")
                == Some(&padding)
        );
    }
}
