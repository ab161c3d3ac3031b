//! Delay levels and timers.

use std::collections::BTreeSet;
use std::fs;

use futures_util::future::join_all;
use ullage_testkit::{broker, wait_until};

use crate::kit::*;

#[tokio::test]
async fn nothing_is_early_and_the_message_arrives_as_it_was_sent() {
    let broker = broker!().with("messageDelayLevel", "0s 1s").started();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        let start = now_ms();
        let waits = [
            delayed("level", 2),
            delayed("beyond-the-last-level", 99),
            message("seconds").property("TIMER_DELAY_SEC", "1"),
            message("millis").property("TIMER_DELAY_MS", "1000"),
            timer("moment", start + 1000),
            // A level overrides a timer.
            delayed("both", 2).property("TIMER_DELAY_MS", "1"),
        ];
        for message in waits {
            send(
                &client,
                queue,
                message.tag("paid").property("start", &start.to_string()),
            )
            .await;
        }
    }
    for queue in QUEUES {
        let wanted = [
            "level",
            "beyond-the-last-level",
            "seconds",
            "millis",
            "moment",
            "both",
        ];
        let messages = read_with(&client, TOPIC, queue, &wanted).await;
        assert_eq!(messages.len(), wanted.len());
        for (message, body) in messages.iter().zip(bodies(&messages)) {
            let start: i64 = message.property("start").unwrap().parse().unwrap();
            assert!(message.store_timestamp >= start + 1000, "{body} is early");
            assert_eq!(
                (message.tag(), message.property("UNIQ_KEY")),
                (Some("paid"), Some(body))
            );
            let level = ["level", "beyond-the-last-level", "both"]
                .contains(&body)
                .then_some("2");
            assert_eq!(
                ["DELAY", "REAL_TOPIC", "REAL_QID"].map(|name| message.property(name)),
                [level, Some(TOPIC), Some(&queue.to_string())]
            );
        }
    }
}

#[tokio::test]
async fn timers_fire_by_due_time_and_one_that_is_past_is_a_plain_message() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    send(&client, 0, timer("tomorrow", now_ms() + 86_400_000)).await;
    send(&client, 0, timer("past", i64::MIN)).await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["past"]);
    send(&client, 0, timer("soon", now_ms() + 100)).await;
    assert_eq!(
        bodies(&read_with(&client, TOPIC, 0, &["soon"]).await),
        ["past", "soon"]
    );
}

#[tokio::test]
async fn an_overdue_wave_fires_once_and_a_cancellation_still_reaches_two_seconds() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    let due = now_ms() + 5000;
    send(&client, 0, timer("cancelled", due)).await;
    // These fill several batches, and are due in no order.
    let wave = Vec::from_iter((0..3000).map(|nth| timer(&format!("{nth}"), due + nth * 7 % 900)));
    for sent in join_all(wave.iter().map(|timer| client.send(TOPIC, 0, timer))).await {
        sent.unwrap();
    }
    let cancellation = timer("-", due + 2000).property("TIMER_DEL_UNIQKEY", "cancelled");
    send(&client, 0, cancellation).await;
    send(&client, 0, timer("last", due + 2000)).await;
    assert!(broker.terminate().status.success());
    pass(due + 1000).await;

    // This stop is likely to come in the middle of the wave.
    broker.start();
    assert!(broker.terminate().status.success());
    broker.start();
    let messages = read_with(&connect(&broker).await, TOPIC, 0, &["last"]).await;
    let mut fired = bodies(&messages);
    assert_eq!(fired.pop(), Some("last"));
    let mut numbers = Vec::from_iter(fired.iter().map(|body| body.parse::<u32>().ok()));
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter((0..3000).map(Some)));
}

#[tokio::test]
async fn delays_timers_and_cancellations_outlive_kill_9() {
    let mut broker = broker!().with("messageDelayLevel", "3s").started();
    let client = with_topic(&broker).await;
    let due = now_ms() + 3000;
    for queue in QUEUES {
        let [recalled, cancelled] = ["recalled", "cancelled"].map(|name| format!("{name}-{queue}"));
        let recall = send_recallable(&client, queue, timer(&recalled, due)).await;
        ask(&client, recall).await;
        send(&client, queue, timer(&cancelled, due)).await;
        send(
            &client,
            queue,
            timer("cancellation", due).property("TIMER_DEL_UNIQKEY", &cancelled),
        )
        .await;
        send(&client, queue, delayed("level", 1)).await;
        send(&client, queue, timer("timer", due + 1)).await;
    }
    crash(&mut broker, 3).await;
    // A cancellation is taken up three seconds ahead, so by now only the saved progress may know of it.
    pass(due - 900).await;
    let client = crash(&mut broker, 4).await;
    for queue in QUEUES {
        let messages = read_with(&client, TOPIC, queue, &["level", "timer"]).await;
        assert_eq!(
            BTreeSet::from_iter(bodies(&messages)),
            ["level", "timer"].into()
        );
        assert!(
            messages
                .iter()
                .all(|message| message.store_timestamp >= due)
        );
    }
}

#[tokio::test]
async fn a_clean_stop_repeats_nothing_and_a_wiped_progress_file_is_reported() {
    let mut broker = broker!().with("messageDelayLevel", "0s").started();
    let mut client = with_topic(&broker).await;
    for (name, shards) in [("first", 3), ("second", 2)] {
        send(&client, 0, delayed(name, 1)).await;
        send(&client, 1, message(name).property("TIMER_DELAY_MS", "1")).await;
        for queue in QUEUES {
            read_with(&client, TOPIC, queue, &[name]).await;
        }
        broker.set("shards", shards).restart();
        client = connect(&broker).await;
    }
    for queue in QUEUES {
        assert_eq!(
            bodies(&read(&client, TOPIC, queue).await),
            ["first", "second"]
        );
    }

    assert!(broker.terminate().status.success());
    let file = broker.store().join("config/delayOffset.json");
    let saved: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert_eq!(saved["offsetTable"], serde_json::json!({"1": 2}));
    fs::remove_file(&file).unwrap();
    fs::remove_file(file.with_extension("json.bak")).unwrap();
    broker.start();
    wait_until("a warning", || {
        broker
            .output()
            .contains("delayOffset.json and its backup are missing")
    });
    let client = connect(&broker).await;
    send(&client, 0, delayed("third", 1)).await;
    let messages = read_with(&client, TOPIC, 0, &["third"]).await;
    assert_eq!(
        bodies(&messages),
        ["first", "second", "first", "second", "third"]
    );
}

#[tokio::test]
async fn after_everything_is_wiped_new_delayed_messages_arrive() {
    for keeps_progress in [true, false] {
        let mut broker = broker!().with("messageDelayLevel", "0s").started();
        let client = with_topic(&broker).await;
        send(&client, 0, delayed("old", 1)).await;
        read_with(&client, TOPIC, 0, &["old"]).await;
        assert!(broker.terminate().status.success());
        for directory in ["commitlog", "consumequeue", "index", "config"] {
            for entry in fs::read_dir(broker.store().join(directory)).unwrap() {
                let entry = entry.unwrap();
                let name = entry.file_name().into_string().unwrap();
                let is_progress =
                    name.starts_with("delayOffset") || name.starts_with("consumerOffset");
                if directory != "config" || is_progress && !keeps_progress {
                    fs::remove_file(entry.path()).unwrap();
                }
            }
        }
        broker.start();
        let client = connect(&broker).await;
        send(&client, 0, delayed("new", 1)).await;
        assert_eq!(
            bodies(&read_with(&client, TOPIC, 0, &["new"]).await),
            ["new"]
        );
    }
}

#[tokio::test]
async fn a_deleted_topic_or_queue_holds_up_neither_a_level_nor_the_timers() {
    let mut broker = broker!().with("messageDelayLevel", "1h").started();
    let client = with_topic(&broker).await;
    client.create_topic("doomed", 1).await.unwrap();
    let due = now_ms() + 2000;
    for message in [delayed("level", 1), timer("timer", due)] {
        client.send("doomed", 0, &message).await.unwrap();
        send(&client, 1, message).await;
    }
    client.delete_topic("doomed").await.unwrap();
    client.create_topic(TOPIC, 1).await.unwrap();
    broker.set("messageDelayLevel", "0s").restart();

    read_with(&connect(&broker).await, TOPIC, 0, &["level", "timer"]).await;
    for topic in ["SCHEDULE_TOPIC_XXXX", "rmq_sys_wheel_timer"] {
        let loss = format!("1 for doomed in {topic} 0 0..1 topic-deleted");
        wait_until(&loss, || losses(&broker).contains(&loss));
    }
}

#[tokio::test]
async fn the_timers_of_a_deleted_topic_are_one_entry_under_its_name() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    client.create_topic("doomed", 1).await.unwrap();
    let due = now_ms() + 4000;
    let topics = ["doomed", TOPIC].into_iter().cycle().take(80);
    let message = timer("timer", due);
    for sent in join_all(topics.map(|topic| client.send(topic, 0, &message))).await {
        sent.unwrap();
    }
    client.delete_topic("doomed").await.unwrap();
    message_at(&client, TOPIC, 0, 39).await;
    assert!(broker.terminate().status.success());
    assert!(broker.output().matches("the topic was deleted").count() <= 16);
    broker.start();
    assert_eq!(
        losses(&broker),
        ["40 for doomed in rmq_sys_wheel_timer 0 0..79 topic-deleted"]
    );
}

#[tokio::test]
async fn a_delivered_timer_that_is_sent_again_waits_as_it_is_told() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    send(
        &client,
        0,
        message("first").property("TIMER_DELAY_SEC", "1"),
    )
    .await;
    let fired = message_at(&client, TOPIC, 0, 0).await;
    let again = |body: &str| copy_of(&fired, body);
    let start = now_ms();
    let copies = [
        again("the same").property("TIMER_DELAY_SEC", "1"),
        again("seconds").property("TIMER_DELAY_SEC", "2"),
        again("millis").property("TIMER_DELAY_MS", "2000"),
        again("moment").property("TIMER_DELIVER_MS", &(start + 2000).to_string()),
    ];
    for copy in copies {
        send(&client, 1, copy).await;
    }
    let wanted = ["the same", "seconds", "millis", "moment"];
    for message in read_with(&client, TOPIC, 1, &wanted).await {
        let wait = if message.body == "the same" {
            1000
        } else {
            2000
        };
        assert!(
            message.store_timestamp >= start + wait,
            "{message:?} is early"
        );
    }

    // Neither a consumer's own retry nor a batch takes up the old request.
    let hour = || again("at once").property("TIMER_DELAY_SEC", "3600");
    ask(&client, hour().request(RETRY_TOPIC, 0).field("j", 1)).await;
    assert_eq!(bodies(&read(&client, RETRY_TOPIC, 0).await), ["at once"]);
    client.send_batch(TOPIC, 0, &[hour()]).await.unwrap();
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["first", "at once"]);
}
