//! POP over remoting: leases, retries, dead letters, order, and what a crash keeps.

use std::fs;
use std::time::Duration;

use ullage_protocol::client::{Connection, Leased, NewMessage, Pop, Request};
use ullage_protocol::{request, response};
use ullage_testkit::{Broker, broker};

use crate::kit::*;

const LONG: Duration = Duration::from_secs(30);

fn any() -> Pop<'static> {
    Pop::new(GROUP, TOPIC)
}

fn waiting() -> Pop<'static> {
    Pop {
        wait: LONG,
        ..any()
    }
}

/// Each is its body, with a star for each retry.
fn seen(leased: &[Leased]) -> Vec<String> {
    let mut all = Vec::from_iter(leased.iter().map(|Leased { message, .. }| {
        let stars = "*".repeat(message.reconsume_times as usize);
        String::from_utf8_lossy(&message.body).into_owned() + &stars
    }));
    all.sort();
    all
}

async fn send_all(client: &Connection, queue: i32, bodies: &[&str]) {
    for body in bodies {
        send(client, queue, message(body)).await;
    }
}

async fn allow_retries(client: &Connection, count: u32) {
    let group = format!(r#"{{"groupName":"{GROUP}","retryMaxTimes":{count}}}"#);
    ask(
        client,
        Request::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).body(group),
    )
    .await;
}

async fn await_waiters(client: &Connection, count: u32) {
    let question = Request::new(request::POLLING_INFO)
        .field("consumerGroup", GROUP)
        .field("topic", TOPIC)
        .field("queueId", -1);
    eventually("the pops to wait", async || {
        let answer = ask(client, question.clone()).await;
        answer.header.fields.parse::<u32>("pollingNum").unwrap() == count
    })
    .await;
}

#[tokio::test]
async fn each_message_goes_to_one_waiting_pop_whichever_shard_has_it() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let mut consumers = Vec::new();
    for _ in 0..6 {
        let consumer = connect(&broker).await;
        let one = Pop {
            max_messages: 1,
            ..waiting()
        };
        consumers.push(tokio::spawn(
            async move { consumer.pop(&one).await.unwrap() },
        ));
    }
    await_waiters(&client, 6).await;
    let bodies = ["a", "b", "c", "d", "e", "f"];
    for (queue, half) in QUEUES.into_iter().zip(bodies.chunks(3)) {
        let batch = Vec::from_iter(half.iter().map(|body| message(body)));
        client.send_batch(TOPIC, queue, &batch).await.unwrap();
    }
    let leased = futures_util::future::try_join_all(consumers)
        .await
        .unwrap()
        .concat();
    assert_eq!(seen(&leased), bodies);
    assert_eq!(seen(&client.pop(&any()).await.unwrap()), NONE);
    for leased in &leased {
        client.ack(leased).await.unwrap();
    }
    for queue in QUEUES {
        assert_eq!(
            client.read_offset(GROUP, TOPIC, queue).await.unwrap(),
            Some(3)
        );
    }
}

#[tokio::test]
async fn a_failing_message_holds_up_no_other_and_ends_as_a_dead_letter() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    allow_retries(&client, 2).await;
    // It is long enough to need a permit, both for its delivery and for its copy.
    let poison = "p".repeat(300 << 10);
    send(&client, 0, NewMessage::new(poison.clone())).await;
    let mut receipts = Vec::new();
    for (attempt, next) in ["a", "b", "c"].into_iter().enumerate() {
        let failing = client.pop(&waiting()).await.unwrap();
        assert_eq!(seen(&failing), [poison.clone() + &"*".repeat(attempt)]);
        send_all(&client, 0, &[next]).await;
        let other = client.pop(&waiting()).await.unwrap();
        assert_eq!(seen(&other), [next]);
        client.ack(&other[0]).await.unwrap();
        pass(failing[0].pop_time).await;
        // A receipt of an earlier delivery does nothing.
        for stale in &receipts {
            client.ack(stale).await.unwrap();
            let refusal = client.hide(stale, LONG).await.unwrap_err();
            assert_eq!(refusal.code(), Some(response::NO_MESSAGE));
        }
        assert_eq!(client.read_offset(GROUP, TOPIC, 0).await.unwrap(), Some(0));
        client
            .hide(&failing[0], Duration::from_millis(20))
            .await
            .unwrap();
        receipts.extend(failing);
    }
    let (pop, watcher) = (waiting(), connect(&broker).await);
    let dead = tokio::select! {
        leased = client.pop(&pop) => panic!("{} more came", leased.unwrap().len()),
        dead = message_at(&watcher, DEAD_TOPIC, 0, 0) => dead,
    };
    assert_eq!((dead.body.len(), dead.reconsume_times), (poison.len(), 3));
    assert_eq!(dead.property("RETRY_TOPIC"), Some(TOPIC));
    eventually("the offset to pass it", async || {
        client.read_offset(GROUP, TOPIC, 0).await.unwrap() == Some(4)
    })
    .await;
}

#[tokio::test]
async fn an_ordered_queue_gives_nothing_while_a_message_is_out_unless_the_answer_was_lost() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    send_all(&client, 0, &["a", "b", "c"]).await;
    let ordered = Pop {
        is_ordered: true,
        max_messages: 2,
        ..any()
    };
    let attempt = async |id| {
        let answer = client
            .call(ordered.request().field("attemptId", id))
            .await
            .unwrap();
        answer
            .header
            .fields
            .get("msgOffsetInfo")
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        [attempt("1").await, attempt("2").await, attempt("1").await],
        ["0 0 0,1", "", "0 0 0,1"]
    );
    broker
        .cli(&format!("group reset {GROUP} {TOPIC} --to start --yes"))
        .exits(0);

    let first = client.pop(&ordered).await.unwrap();
    client.ack(&first[1]).await.unwrap();
    assert_eq!(seen(&client.pop(&ordered).await.unwrap()), NONE);
    client
        .hide(&first[0], Duration::from_millis(20))
        .await
        .unwrap();
    let ordered = Pop {
        wait: LONG,
        ..ordered
    };
    let again = client.pop(&ordered).await.unwrap();
    assert_eq!(seen(&again), ["a*"]);
    let (last, ()) = tokio::join!(client.pop(&ordered), async {
        await_waiters(&client, 1).await;
        client.ack(&again[0]).await.unwrap();
    });
    assert_eq!(seen(&last.unwrap()), ["c"]);
}

#[tokio::test]
async fn tags_are_compared_exactly_and_a_peek_or_a_notification_takes_nothing() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let with_code = |code, pop: Pop<'_>| {
        (Request::new(code)
            .field("consumerGroup", GROUP)
            .field("topic", TOPIC))
        .field("queueId", -1)
        .field("maxMsgNums", 32)
        .field("pollTime", pop.wait.as_millis() as u64)
    };
    let has_messages = async |pop| {
        let answer = ask(&client, with_code(request::NOTIFICATION, pop)).await;
        answer.header.fields.parse::<bool>("hasMsg").unwrap()
    };
    assert!(!has_messages(any()).await);
    // The two tags have the same hash.
    for tag in ["Aa", "BB"] {
        send(&client, 1, message(tag).tag(tag)).await;
    }
    assert!(has_messages(waiting()).await);
    let peeked = ask(&client, with_code(request::PEEK_MESSAGE, any())).await;
    let peeked = ullage_protocol::client::Message::decode_all(&peeked.body).unwrap();
    assert_eq!(bodies(&peeked), ["Aa", "BB"]);
    assert_eq!(
        seen(
            &client
                .pop(&Pop {
                    tags: "BB",
                    ..any()
                })
                .await
                .unwrap()
        ),
        ["BB"]
    );
    assert!(!has_messages(any()).await);
}

#[tokio::test]
async fn a_batch_of_acks_takes_the_bits_that_are_set() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    send_all(&client, 0, &["a", "b", "c"]).await;
    let leased = client.pop(&any()).await.unwrap();
    let batch = |bits| {
        let time = leased[0].pop_time;
        Request::new(request::BATCH_ACK_MESSAGE).body(format!(
            r#"{{"acks":[{{"c":"{GROUP}","t":"{TOPIC}","r":"0","so":0,"q":0,"rq":0,"pt":{time},"it":1,"b":"{bits}"}}]}}"#
        ))
    };
    assert_refused(&client, batch("?"), response::INVALID_PARAMETER, "Base64").await;
    ask(&client, batch("BQ==")).await;
    let mut are_out = Vec::new();
    for leased in &leased {
        are_out.push(client.hide(leased, LONG).await.is_ok());
    }
    assert_eq!(are_out, [false, true, false]);
    for (field, value, cause) in [
        ("maxMsgNums", "33", "1 to 32"),
        ("invisibleTime", "999999999999", "7 days"),
    ] {
        assert_refused(
            &client,
            any().request().field(field, value),
            response::INVALID_PARAMETER,
            cause,
        )
        .await;
    }
}

/// Waits until the saves that go on by themselves have covered all that was done so far.
async fn await_save(broker: &Broker, client: &Connection) {
    let group = format!("marker{}", now_ms());
    let marker = client
        .pop(&Pop::new(&group, TOPIC))
        .await
        .unwrap()
        .remove(0);
    let deliveries = || {
        let journals = ["0", "1"]
            .map(|it| fs::read(broker.store().join(format!("config/leases.{it}.journal"))));
        let bytes = journals.map(Result::unwrap_or_default).concat();
        String::from_utf8_lossy(&bytes).matches(&group).count()
    };
    // The second save begins once the first has ended.
    for saves in 1..=2 {
        eventually("a save", async || deliveries() >= saves).await;
        client.hide(&marker, LONG).await.unwrap();
    }
}

#[tokio::test]
async fn leases_and_acks_survive_a_kill_and_damage_to_them_costs_only_repeats() {
    let mut broker = broker!()
        .with("flushConsumerOffsetInterval", 3_600_000)
        .started();
    let client = with_topic(&broker).await;
    send_all(&client, 0, &["a", "b", "c"]).await;
    send_all(&client, 1, &["d", "e"]).await;
    let mut leased = client
        .pop(&Pop {
            invisible: 20 * LONG,
            ..any()
        })
        .await
        .unwrap();
    leased.sort_by_key(|it| it.message.body.clone());
    for acked in [1, 3] {
        client.ack(&leased[acked]).await.unwrap();
    }
    client.hide(&leased[2], Duration::ZERO).await.unwrap();
    await_save(&broker, &client).await;

    let client = crash(&mut broker, 3).await;
    assert_eq!(seen(&client.pop(&any()).await.unwrap()), ["c*"]);
    client.ack(&leased[4]).await.unwrap();
    assert_eq!(client.read_offset(GROUP, TOPIC, 1).await.unwrap(), Some(2));

    broker.terminate();
    let journal = broker.store().join("config/leases.0.journal");
    let mut bytes = fs::read(&journal).unwrap();
    bytes[530] ^= 1;
    fs::write(&journal, bytes).unwrap();
    broker.start();
    assert!(
        broker
            .output()
            .contains("POP groups get all messages again")
    );
    assert_eq!(
        seen(&connect(&broker).await.pop(&any()).await.unwrap()),
        ["a", "b", "c"]
    );
}

#[tokio::test]
async fn a_reset_ends_the_leases_and_the_ledger_has_only_what_was_not_acknowledged() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    send_all(&client, 0, &["a", "b", "c", "d", "e"]).await;
    let leased = client
        .pop(&Pop {
            max_messages: 3,
            ..any()
        })
        .await
        .unwrap();
    client.ack(&leased[1]).await.unwrap();
    client.hide(&leased[0], Duration::ZERO).await.unwrap();
    await_save(&broker, &client).await;
    broker
        .cli(&format!("group reset {GROUP} {TOPIC} --to end --yes"))
        .exits(0);

    let client = crash(&mut broker, 2).await;
    assert_eq!(seen(&client.pop(&any()).await.unwrap()), NONE);
    let mut losses = losses(&broker);
    losses.sort();
    assert_eq!(
        losses,
        ["billing orders 0 0..1 reset", "billing orders 0 2..5 reset"]
    );
}

#[tokio::test]
async fn a_pop_reads_no_retry_topic_of_a_group_with_a_name_like_its_own() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let theirs = format!("%RETRY%{GROUP}_{TOPIC}");
    client.create_topic(&theirs, 1).await.unwrap();
    client.send(&theirs, 0, &message("theirs")).await.unwrap();
    assert_eq!(seen(&client.pop(&any()).await.unwrap()), NONE);
}
