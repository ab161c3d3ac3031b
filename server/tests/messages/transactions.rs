//! Half messages, their verdicts and the checks that ask for them.

use ullage_protocol::client::Sent;
use ullage_protocol::request::CHECK_TRANSACTION_STATE;
use ullage_protocol::response::SYSTEM_ERROR;
use ullage_testkit::{Broker, broker, wait_until};

use crate::kit::*;

const GIVEN_UP: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

fn with_quick_checks() -> Broker {
    broker!()
        .with("transactionTimeOut", 0)
        .with("transactionCheckInterval", 50)
}

#[tokio::test]
async fn the_first_verdict_is_final_and_ends_the_checks() {
    let mut broker = with_quick_checks()
        .with("transactionCheckMax", 100_000)
        .started();
    let mut client = with_topic(&broker).await;
    let mut halves = Vec::new();
    for queue in QUEUES {
        for (body, first) in [("committed", COMMIT), ("rolled-back", ROLLBACK)] {
            let sent = send(&client, queue, half(body)).await;
            assert_eq!(
                read(&client, TOPIC, queue).await.len(),
                usize::from(first == ROLLBACK),
                "a half is held back"
            );
            ask(&client, verdict(&sent, first)).await;
            halves.push(sent);
        }
    }
    send(&client, 0, half("open")).await;

    for restart in ["none", "kill -9", "clean"] {
        match restart {
            "kill -9" => client = crash(&mut broker, 3).await,
            "clean" => {
                broker.set("shards", 2).restart();
                client = connect(&broker).await;
            }
            _ => {}
        }
        for sent in &halves {
            for second in [COMMIT, ROLLBACK] {
                assert_refused(
                    &client,
                    verdict(sent, second),
                    SYSTEM_ERROR,
                    "first is final",
                )
                .await;
            }
        }
        // The decided ones are older, so their checks would come among these.
        join_as_producer(&client).await;
        for _ in 0..3 {
            assert_eq!(next_check(&client).await.body, "open", "restart: {restart}");
        }
        for queue in QUEUES {
            assert_eq!(
                bodies(&read(&client, TOPIC, queue).await),
                ["committed"],
                "restart: {restart}"
            );
        }
    }
}

#[tokio::test]
async fn verdicts_that_race_with_kill_9_deliver_each_message_once() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    let (names, mut halves) = (
        Vec::from_iter((0..40).map(|number| format!("{number:02}"))),
        Vec::new(),
    );
    for name in &names {
        halves.push(send(&client, 1, half(name)).await);
    }
    for (number, sent) in halves.iter().enumerate() {
        client.call_one_way(verdict(sent, COMMIT)).await.unwrap();
        if number == 20 {
            message_at(&client, TOPIC, 1, 0).await;
        }
    }
    let client = crash(&mut broker, 3).await;
    for sent in &halves {
        client.call(verdict(sent, COMMIT)).await.unwrap();
    }
    let names = Vec::from_iter(names.iter().map(String::as_str));
    read_with(&client, TOPIC, 1, &names).await;
    // The stop finishes any write that is under way, so a repeat would show.
    broker.restart();
    let messages = read(&connect(&broker).await, TOPIC, 1).await;
    let mut delivered = bodies(&messages);
    delivered.sort_unstable();
    assert_eq!(delivered, names);
}

#[tokio::test]
async fn a_check_after_kill_9_names_the_half_and_its_answer_commits_it() {
    let mut broker = with_quick_checks()
        .with("transactionCheckMax", 100_000)
        .started();
    let sent = send(&with_topic(&broker).await, 1, half("forgotten")).await;
    let client = crash(&mut broker, 3).await;
    join_as_producer(&client).await;
    let fields = next_request(&client, CHECK_TRANSACTION_STATE)
        .await
        .header
        .fields;
    let named = Sent {
        message_id: fields.parse("offsetMsgId").unwrap(),
        queue_offset: fields.parse("tranStateTableOffset").unwrap(),
        queue_id: 1,
    };
    assert_eq!(
        (&named, fields.get("transactionId")),
        (&sent, Some("forgotten"))
    );
    ask(&client, verdict(&named, 0)).await;
    assert_eq!(
        bodies(&read(&client, TOPIC, 1).await),
        NONE,
        "unknown is no verdict"
    );
    ask(&client, verdict(&named, COMMIT)).await;
    assert_eq!(bodies(&read(&client, TOPIC, 1).await), ["forgotten"]);
}

#[tokio::test]
async fn checks_begin_after_the_immunity_and_only_those_that_are_sent_count() {
    let broker = with_quick_checks().with("transactionCheckMax", 3).started();
    let client = with_topic(&broker).await;
    let start = now_ms();
    let orphan = send(&client, 0, half("orphan")).await;
    send(
        &client,
        0,
        half("immune").property("CHECK_IMMUNITY_TIME_IN_SECONDS", "2"),
    )
    .await;
    // Many intervals go by with no producer to ask.
    pass(now_ms() + 500).await;
    assert_eq!(bodies(&read(&client, GIVEN_UP, 0).await), NONE);

    join_as_producer(&client).await;
    let mut checks = Vec::new();
    for _ in 0..6 {
        let check = next_check(&client).await;
        assert!(
            check.body == "orphan" || now_ms() >= start + 2000,
            "a check is early"
        );
        assert_eq!(check.topic, TOPIC);
        checks.push(format!(
            "{} {}",
            str::from_utf8(&check.body).unwrap(),
            check.property("TRANSACTION_CHECK_TIMES").unwrap()
        ));
    }
    checks.sort();
    assert_eq!(
        checks,
        [
            "immune 1", "immune 2", "immune 3", "orphan 1", "orphan 2", "orphan 3"
        ]
    );

    let given_up = read_with(&client, GIVEN_UP, 0, &["orphan", "immune"]).await;
    assert_eq!(
        (given_up.len(), given_up[0].property("REAL_TOPIC")),
        (2, Some(TOPIC))
    );
    let entry = ["2 for orders in RMQ_SYS_TRANS_HALF_TOPIC 0 0..2 undecided"];
    wait_until("the ledger", || losses(&broker) == entry);
    assert_refused(
        &client,
        verdict(&orphan, COMMIT),
        SYSTEM_ERROR,
        "first is final",
    )
    .await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), NONE);
    send(&client, 0, half("next")).await;
    assert_eq!(
        next_check(&client).await.body,
        "next",
        "there is no fourth check"
    );
}

#[tokio::test]
async fn the_last_check_can_be_answered_however_short_the_interval() {
    let broker = with_quick_checks().with("transactionCheckMax", 2).started();
    let client = with_topic(&broker).await;
    join_as_producer(&client).await;
    let sent = send(&client, 0, half("slow")).await;
    for _ in 0..2 {
        next_check(&client).await;
    }
    pass(now_ms() + 500).await;
    ask(&client, verdict(&sent, COMMIT)).await;
    let delivered = read(&client, TOPIC, 0).await;
    assert_eq!(bodies(&delivered), ["slow"]);
    assert_eq!(delivered[0].property("TRANSACTION_CHECK_TIMES"), Some("2"));
}

#[tokio::test]
async fn a_last_check_whose_answer_a_restart_cut_off_is_repeated() {
    let mut broker = with_quick_checks().with("transactionCheckMax", 1).started();
    let client = with_topic(&broker).await;
    join_as_producer(&client).await;
    let sent = send(&client, 0, half("cut-off")).await;
    next_check(&client).await;
    broker.restart();
    let client = connect(&broker).await;
    join_as_producer(&client).await;
    assert_eq!(next_check(&client).await.body, "cut-off");
    ask(&client, verdict(&sent, COMMIT)).await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["cut-off"]);
}

#[tokio::test]
async fn a_verdict_must_name_its_own_half_and_one_for_a_deleted_topic_blocks_nothing() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let doomed = client.send("doomed", 0, &half("doomed")).await.unwrap();
    let sent = send(&client, 0, half("mine")).await;
    client.delete_topic("doomed").await.unwrap();
    ask(&client, verdict(&doomed, COMMIT)).await;
    for (field, value) in [
        ("producerGroup", "others"),
        ("commitLogOffset", "1"),
        ("tranStateTableOffset", "99"),
    ] {
        assert_refused(
            &client,
            verdict(&sent, ROLLBACK).field(field, value),
            SYSTEM_ERROR,
            "no half message",
        )
        .await;
    }
    ask(&client, verdict(&sent, COMMIT)).await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["mine"]);
    assert_eq!(
        losses(&broker),
        ["1 for doomed in RMQ_SYS_TRANS_HALF_TOPIC 0 0..1 topic-deleted"]
    );
}
