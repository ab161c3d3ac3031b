//! What waits in the broker outlives the file that it was stored in.

use std::collections::BTreeSet;

use ullage_protocol::client::{Connection, NewMessage, Request};
use ullage_protocol::request::{DELETE_EXPIRED_COMMITLOG, VIEW_MESSAGE_BY_ID};
use ullage_protocol::response::SYSTEM_ERROR;
use ullage_testkit::{Broker, broker, wait_until};

use crate::kit::*;

const WAIT_MS: i64 = 5000;

#[tokio::test]
async fn pending_messages_outlive_a_file_that_expires() {
    outlive(small_broker(), async |broker| {
        broker.set("fileReservedTime", 0).restart();
        ask(
            &connect(broker).await,
            Request::new(DELETE_EXPIRED_COMMITLOG),
        )
        .await;
        broker.unset("fileReservedTime");
    })
    .await;
}

#[tokio::test]
async fn pending_messages_outlive_a_file_that_is_forced_out() {
    outlive(
        small_broker().with("retentionBytes", "6MiB"),
        async |broker| {
            let (client, filler) = (connect(broker).await, NewMessage::new(vec![7; 120 << 10]));
            for number in 0..100 {
                client.send("filler", number % 2, &filler).await.unwrap();
            }
        },
    )
    .await;
}

#[tokio::test]
async fn a_new_group_starts_at_zero_only_until_the_first_file_has_expired() {
    let mut broker = small_broker().started();
    let client = with_topic(&broker).await;
    send(&client, 0, message("old")).await;
    assert_eq!(client.read_offset(GROUP, TOPIC, 0).await.unwrap(), Some(0));
    broker.set("fileReservedTime", 0).restart();
    let client = connect(&broker).await;
    ask(&client, Request::new(DELETE_EXPIRED_COMMITLOG)).await;
    send(&client, 0, message("new")).await;
    assert_eq!(client.read_offset(GROUP, TOPIC, 0).await.unwrap(), None);
}

#[tokio::test]
async fn timers_that_fill_the_log_are_written_again_only_when_that_frees_space() {
    const TIMERS: &str = "rmq_sys_wheel_timer";
    let broker = small_broker().with("retentionBytes", "4MiB").started();
    let (client, large) = (
        with_topic(&broker).await,
        NewMessage::new(vec![7; 120 << 10]),
    );
    let tomorrow = large.clone().property("TIMER_DELAY_SEC", "86400");
    for _ in 0..48 {
        send(&client, 0, tomorrow.clone()).await;
    }
    let is_at_rest = || {
        broker
            .cli("retention status")
            .out
            .contains("would free too little")
    };
    wait_until("the obstacle", is_at_rest);
    assert_eq!(client.max_offset(TIMERS, 0).await.unwrap(), 48);

    // What comes after them is still deleted, and then they rest again.
    for _ in 0..24 {
        send(&client, 0, large.clone()).await;
    }
    eventually("the plain messages to go", async || {
        client.min_offset(TOPIC, 0).await.unwrap() >= 8
    })
    .await;
    wait_until("the obstacle", is_at_rest);
    eventually("each timer to be there once", async || {
        let start = client.min_offset(TIMERS, 0).await.unwrap();
        client.max_offset(TIMERS, 0).await.unwrap() == start + 48
    })
    .await;
}

/// How full this machine's disk is does not matter to it.
fn small_broker() -> Broker {
    broker!()
        .with("mappedFileSizeCommitLog", "1MiB")
        .with("maxMessageSize", "128KiB")
        .with("diskMinFreeBytes", "1MiB")
        .with("cleanResourceInterval", 50)
        .with("messageDelayLevel", format!("{}s", WAIT_MS / 1000))
}

async fn outlive(broker: Broker, retire: impl AsyncFnOnce(&mut Broker)) {
    let mut broker = broker.started();
    let client = with_topic(&broker).await;
    let due = now_ms() + WAIT_MS;
    let recall = send_recallable(&client, 0, timer("recalled", due)).await;
    ask(&client, recall).await;
    let waiting = [
        send(&client, 0, delayed("level", 1)).await,
        send(&client, 0, timer("timer", due + 1)).await,
        send(&client, 1, half("committed")).await,
        send(&client, 1, half("rolled-back")).await,
    ];
    let decided = send(&client, 1, half("decided")).await;
    ask(&client, verdict(&decided, ROLLBACK)).await;
    let failed = client.send("other", 0, &message("retry")).await.unwrap();
    ask(&client, send_back(log_offset(&failed), 0)).await;

    // Each run writes files of its own, so these are sealed on every shard.
    broker.restart();
    retire(&mut broker).await;
    let client = connect(&broker).await;
    for sent in &waiting {
        eventually("the first file to go", async || {
            is_gone(&client, log_offset(sent)).await
        })
        .await;
    }
    let client = crash(broker.unset("retentionBytes"), 3).await;

    // The producer knows only the offsets that its sends were answered with.
    let [.., committed, rolled_back] = &waiting;
    ask(&client, verdict(rolled_back, ROLLBACK)).await;
    ask(&client, verdict(committed, COMMIT)).await;
    for sent in [committed, rolled_back, &decided] {
        assert_refused(
            &client,
            verdict(sent, COMMIT),
            SYSTEM_ERROR,
            "first is final",
        )
        .await;
    }
    assert_eq!(bodies(&read(&client, TOPIC, 1).await), ["committed"]);

    let mut messages = read_with(&client, TOPIC, 0, &["level", "timer"]).await;
    messages.extend(read_with(&client, RETRY_TOPIC, 0, &["retry"]).await);
    assert_eq!(
        BTreeSet::from_iter(bodies(&messages)),
        ["level", "retry", "timer"].into()
    );
    assert!(
        messages
            .iter()
            .all(|message| message.store_timestamp >= due)
    );
    for message in messages {
        let level = (message.body != "timer").then_some("1");
        assert_eq!(message.property("DELAY"), level);
        assert!(
            message
                .properties()
                .all(|(name, _)| !name.starts_with("ULLAGE"))
        );
    }
}

async fn is_gone(client: &Connection, log_offset: u64) -> bool {
    let view = Request::new(VIEW_MESSAGE_BY_ID).field("offset", log_offset);
    client.call(view).await.unwrap().header.code == SYSTEM_ERROR
}
