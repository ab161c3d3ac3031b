//! A topic's lifetime for its messages.

use ullage_protocol::client::{Connection, Pull, PullStatus};
use ullage_testkit::{broker, wait_until};

use crate::kit::*;

#[tokio::test]
async fn old_messages_are_stepped_over_and_recorded_until_the_lifetime_is_lifted() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        for body in ["a", "b", "c"] {
            send(&client, queue, message(body)).await;
        }
    }
    ask(&client, update_topic("+ttl.ms=1")).await;
    // A change that names no attribute keeps them, and so does a crash.
    ask(&client, update_topic("")).await;
    let client = crash(&mut broker, 3).await;
    for queue in QUEUES {
        let pulled = client
            .pull(&Pull::new(GROUP, TOPIC, queue, 1))
            .await
            .unwrap();
        assert_eq!(
            (pulled.status, pulled.next_offset),
            (PullStatus::NoMatch, 3)
        );
        assert_eq!(
            bodies(&read(&client, TOPIC, queue).await),
            ["a", "b", "c"],
            "tools still see them"
        );
    }
    let recorded = QUEUES.map(|queue| format!("billing orders {queue} 1..3 ttl-expired"));
    wait_until("the ledger", || losses(&broker) == recorded);

    ask(&client, update_topic("-ttl.ms")).await;
    assert_eq!(offsets_from_start(&client).await, [0, 1, 2]);
    ask(&client, update_topic(&format!("+ttl.ms={}", u64::MAX))).await;
    assert_eq!(offsets_from_start(&client).await, [0, 1, 2]);
}

#[tokio::test]
async fn a_pull_goes_from_the_stale_backlog_straight_to_what_is_fresh() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    ask(&client, update_topic("+ttl.ms=500")).await;
    send(&client, 0, message("stale")).await;
    pass(now_ms() + 500).await;
    // On a slow machine a fresh message may go stale too, before it is pulled.
    eventually("a fresh message", async || {
        let fresh = send(&client, 0, message("fresh")).await.queue_offset;
        let offsets = offsets_from_start(&client).await;
        assert!(!offsets.contains(&0));
        offsets.last() == Some(&fresh)
    })
    .await;
}

async fn offsets_from_start(client: &Connection) -> Vec<u64> {
    let pulled = client.pull(&Pull::new(GROUP, TOPIC, 0, 0)).await.unwrap();
    pulled
        .messages
        .iter()
        .map(|message| message.queue_offset)
        .collect()
}
