//! Look-ups by id, key and time return what was asked for, and nothing like it.

use ullage_protocol::client::{Connection, Message, NewMessage, Request};
use ullage_protocol::request::{QUERY_MESSAGE, SEARCH_OFFSET_BY_TIMESTAMP, VIEW_MESSAGE_BY_ID};
use ullage_protocol::response::{QUERY_NOT_FOUND, SYSTEM_ERROR};
use ullage_testkit::broker;

use crate::kit::*;

#[tokio::test]
async fn keys_are_exact_in_open_files_and_in_sealed_ones() {
    let mut broker = broker!().started();
    let mut client = with_topic(&broker).await;
    // The index hashes topic and key as one text, with CRC-32. To it these three are the same.
    send(&client, 0, message("first").property("KEYS", "x plumless")).await;
    send(
        &client,
        0,
        message("same-hash").property("KEYS", "buckeroo"),
    )
    .await;
    client
        .send(
            "order",
            0,
            &message("other-topic").property("KEYS", "splumless"),
        )
        .await
        .unwrap();
    pass(now_ms()).await;
    let between = now_ms();
    send(
        &client,
        1,
        message("second").property("KEYS", "plumless plumless"),
    )
    .await;

    for shards in [3, 2, 0] {
        assert_eq!(found(&client, query("plumless")).await, ["first", "second"]);
        assert_eq!(found(&client, query("buckeroo")).await, ["same-hash"]);
        assert_eq!(
            found(&client, query("plumless").field("maxNum", 1))
                .await
                .len(),
            1
        );
        assert_eq!(
            found(&client, query("plumless").field("beginTimestamp", between)).await,
            ["second"]
        );
        assert_eq!(
            found(
                &client,
                query("plumless").field("endTimestamp", between - 1)
            )
            .await,
            ["first"]
        );
        assert_eq!(
            found(&client, query("second").field("_UNIQUE_KEY_QUERY", true)).await,
            ["second"]
        );
        assert_refused(&client, query("plum"), QUERY_NOT_FOUND, "\"plum\"").await;
        for (queue, offset) in [(0, 2), (1, 0)] {
            let search = Request::new(SEARCH_OFFSET_BY_TIMESTAMP)
                .field("topic", TOPIC)
                .field("queueId", queue)
                .field("timestamp", between);
            assert_eq!(
                ask(&client, search)
                    .await
                    .header
                    .fields
                    .parse::<u64>("offset")
                    .unwrap(),
                offset
            );
        }
        if shards > 0 {
            client = crash(&mut broker, shards).await;
        }
    }
    client.delete_topic(TOPIC).await.unwrap();
    assert_refused(&client, query("plumless"), QUERY_NOT_FOUND, "no message").await;
}

#[tokio::test]
async fn a_body_that_imitates_a_record_is_no_message() {
    let mut broker = broker!().started();
    let mut client = with_topic(&broker).await;
    let genuine = log_offset(&send(&client, 0, message("genuine")).await);
    let mut imitation = ask(&client, view(genuine)).await.body.to_vec();

    // The next record of this queue follows at once, and its body lies where the first one's did.
    let body_at = imitation
        .windows(7)
        .position(|bytes| bytes == b"genuine")
        .unwrap();
    let place = genuine + (imitation.len() + body_at) as u64;
    move_record(&mut imitation, place);
    let carrier = send(&client, 0, NewMessage::new(imitation)).await;
    assert_eq!(log_offset(&carrier) + body_at as u64, place);

    for shards in [3, 0] {
        assert_eq!(found(&client, view(genuine)).await, ["genuine"]);
        for offset in [place, genuine + 1, u64::MAX] {
            assert_refused(&client, view(offset), SYSTEM_ERROR, "no message begins").await;
            assert_refused(
                &client,
                send_back(offset, 0),
                SYSTEM_ERROR,
                "no message begins",
            )
            .await;
        }
        if shards > 0 {
            client = crash(&mut broker, shards).await;
        }
    }
}

/// Gives a record another log offset, and the checksum to match.
fn move_record(record: &mut [u8], log_offset: u64) {
    let seal = |record: &mut [u8]| {
        let (covered, property) = record.split_at_mut(record.len() - 20);
        let mut crc = flate2::Crc::new();
        crc.update(covered);
        let digits = format!("{:010}", crc.sum() & 0x7FFF_FFFF);
        property[9..19].copy_from_slice(&Vec::from_iter(digits.bytes().rev()));
    };
    let stored = record.to_vec();
    seal(record);
    assert_eq!(record, stored, "this is how the broker seals a record");
    record[28..36].copy_from_slice(&log_offset.to_be_bytes());
    seal(record);
}

fn view(log_offset: u64) -> Request {
    Request::new(VIEW_MESSAGE_BY_ID).field("offset", log_offset)
}

fn query(key: &str) -> Request {
    Request::new(QUERY_MESSAGE)
        .field("topic", TOPIC)
        .field("key", key)
        .field("maxNum", 32)
        .field("beginTimestamp", 0)
        .field("endTimestamp", i64::MAX)
}

/// The bodies, sorted.
async fn found(client: &Connection, request: Request) -> Vec<String> {
    let messages = Message::decode_all(&ask(client, request).await.body).unwrap();
    let mut bodies = Vec::from_iter(bodies(&messages).into_iter().map(String::from));
    bodies.sort();
    bodies
}
