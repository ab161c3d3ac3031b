//! What a pull is answered, and when.

use std::time::{Duration, Instant};

use ullage_protocol::client::{Connection, Message, NewMessage, Pull, Request, Response};
use ullage_protocol::response::*;
use ullage_protocol::{Form, request};
use ullage_testkit::{Broker, broker};

use crate::talk::*;
use crate::wire::Wire;

const LONG: Duration = Duration::from_secs(50);

#[tokio::test]
async fn the_offset_decides_the_code_and_where_to_go_on() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        let at = |offset| answer(&client, pull(queue, offset).request());
        assert_eq!(at(0).await, (PULL_NOT_FOUND, 0, vec![]));
        assert_eq!(at(5).await, (PULL_OFFSET_MOVED, 0, vec![]));
        fill(&client, queue, 0..40).await;
        assert_eq!(at(0).await, (SUCCESS, 32, Vec::from_iter(0..32)));
        assert_eq!(at(38).await, (SUCCESS, 40, vec![38, 39]));
        assert_eq!(at(40).await, (PULL_NOT_FOUND, 40, vec![]));
        assert_eq!(at(41).await, (PULL_OFFSET_MOVED, 40, vec![]));
        for (offset, next) in [(-1, 0), (i64::MIN, 0), (i64::MAX, 40)] {
            let wild = waiting(queue, 0, LONG)
                .request()
                .field("queueOffset", offset);
            let expected = (PULL_OFFSET_MOVED, next, vec![]);
            assert_eq!(answer(&client, wild).await, expected);
        }
    }
}

#[tokio::test]
async fn a_pull_that_cannot_be_served_says_why() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    for (field, value, code) in [
        ("topic", "absent", TOPIC_NOT_EXIST),
        ("queueId", "2", INVALID_PARAMETER),
        ("queueId", "-1", INVALID_PARAMETER),
        ("maxMsgNums", "many", INVALID_PARAMETER),
        ("consumerGroup", "a@b", INVALID_PARAMETER),
        ("subscription", "||", SUBSCRIPTION_PARSE_FAILED),
        ("sysFlag", "0", SUBSCRIPTION_NOT_EXIST),
    ] {
        let request = pull(0, 0).request().field(field, value);
        assert_eq!(code_of(&client, request).await, code, "{field}={value}");
    }
}

#[tokio::test]
async fn the_transfer_limits_hold_once_they_are_set() {
    let mut broker = broker!().started();
    fill(&with_topic(&broker).await, 0, 0..60).await;
    for (key, value, messages) in [
        ("shards", 2, 50),
        ("maxTransferCountOnMessageInMemory", 32, 32),
        ("accessMessageInMemoryMaxRatio", 0, 32),
        ("maxTransferCountOnMessageInDisk", 8, 8),
        ("accessMessageInMemoryMaxRatio", 40, 32),
        ("maxTransferBytesOnMessageInMemory", 1, 1),
    ] {
        broker.set(key, value).restart();
        let request = pull(0, 0).request().field("maxMsgNums", 50);
        let expected = (SUCCESS, messages, Vec::from_iter(0..messages));
        assert_eq!(
            answer(&connect(&broker).await, request).await,
            expected,
            "{key}"
        );
    }
}

#[tokio::test]
async fn a_tag_filter_steps_over_the_rest_in_memory_and_on_disk() {
    let mut broker = broker!().started();
    let tagged = ["new", "paid", "new", "sent", "new"].map(|tag| NewMessage::new("x").tag(tag));
    let client = with_topic(&broker).await;
    client.send_batch(TOPIC, 0, &tagged).await.unwrap();
    for _ in 0..2 {
        let client = connect(&broker).await;
        let with = |tags| answer(&client, Pull { tags, ..pull(0, 0) }.request());
        assert_eq!(with("paid || sent").await, (SUCCESS, 5, vec![1, 3]));
        assert_eq!(with("lost").await, (PULL_RETRY_IMMEDIATELY, 5, vec![]));
        broker.restart();
    }
}

#[tokio::test]
async fn without_a_filter_of_its_own_a_pull_takes_the_heartbeats() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let tagged = ["new", "paid"].map(|tag| NewMessage::new("x").tag(tag));
    client.send_batch(TOPIC, 0, &tagged).await.unwrap();
    let beat = heartbeat("a", GROUP, TOPIC, "paid", 5);
    client.heartbeat(&beat).await.unwrap();

    let bare = pull(0, 0).request().field("sysFlag", 0);
    let newer = bare.clone().field("subVersion", 6);
    assert_eq!(answer(&client, bare).await, (SUCCESS, 2, vec![1]));
    assert_eq!(code_of(&client, newer).await, SUBSCRIPTION_NOT_LATEST);
}

#[tokio::test]
async fn a_waiting_pull_wakes_for_a_message_that_it_wants() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        let mut picky = waiting(queue, 0, LONG);
        picky.tags = "paid";
        let mut wire = park(&broker, queue, &picky.request());
        // If only timeouts woke pulls, this one would be answered first.
        let mut sooner = waiting(queue, 0, LONG / 2);
        sooner.tags = "never";
        wire.ask(&sooner.request(), 2).unwrap();
        for tag in ["new", "paid"] {
            let message = NewMessage::new("x").tag(tag);
            client.send(TOPIC, queue, &message).await.unwrap();
        }
        assert_eq!(summary(wire.next().unwrap()), (SUCCESS, 2, vec![1]));
    }
}

#[tokio::test]
async fn answers_that_do_not_fit_between_shards_at_once_all_come() {
    let broker = (broker!().with("shards", 2).with("memoryBudget", "64MiB")).started();
    let client = with_topic(&broker).await;
    let request = waiting(0, 0, LONG).request();
    let wires = [(); 32].map(|()| park(&broker, 0, &request));
    let message = NewMessage::new("x".repeat(400 << 10));
    client.send(TOPIC, 0, &message).await.unwrap();
    for mut wire in wires {
        assert_eq!(summary(wire.next().unwrap()), (SUCCESS, 1, vec![0]));
    }
}

#[tokio::test]
async fn a_backlog_is_read_from_memory_unless_the_budget_forbids() {
    const MESSAGES: u64 = 48;
    for (budget, is_kept) in [(None, true), (Some("64MiB"), false)] {
        let mut broker = broker!().with("shards", 1);
        if let Some(budget) = budget {
            broker.set("memoryBudget", budget);
        }
        let broker = broker.started();
        let client = with_topic(&broker).await;
        client.commit_offset(GROUP, TOPIC, 0, 0).await.unwrap();
        let long = NewMessage::new(vec![1; 1 << 20]);
        for _ in 0..MESSAGES {
            client.send(TOPIC, 0, &long).await.unwrap();
        }
        let read_bytes = || {
            let io = std::fs::read_to_string(format!("/proc/{}/io", broker.pid())).unwrap();
            let line = io.lines().find_map(|it| it.strip_prefix("read_bytes: "));
            line.unwrap().parse::<u64>().unwrap()
        };
        let before = read_bytes();
        for offset in 0..MESSAGES {
            let outcome = answer(&client, pull(0, offset).request()).await;
            assert_eq!(outcome, (SUCCESS, offset + 1, vec![offset]));
        }
        assert_eq!(read_bytes() - before < 8 << 20, is_kept);
    }
}

#[tokio::test]
async fn a_client_that_leaves_long_messages_unread_gives_way_to_one_that_waits() {
    const MESSAGES: u64 = 8;
    let broker = broker!().with("memoryBudget", "16MiB").started();
    let client = with_topic(&broker).await;
    let long = NewMessage::new(vec![1; 4 << 20]);
    for _ in 0..MESSAGES {
        client.send(TOPIC, 0, &long).await.unwrap();
    }
    // These are more than the kernel takes off the broker's hands.
    let mut idle = Wire::connect(broker.address());
    for offset in 0..MESSAGES {
        idle.ask(&pull(0, offset).request(), 0).unwrap();
    }
    ullage_testkit::talk::eventually("the idle client to be closed", async || {
        let request = pull(0, 0).request().timeout(LONG);
        assert_eq!(answer(&client, request).await, (SUCCESS, 1, vec![0]));
        broker.output().contains("does not read its long messages")
    })
    .await;
}

#[tokio::test]
async fn a_waiting_pull_ends_at_its_own_timeout() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let short = Duration::from_millis(150);
    for queue in QUEUES {
        let _patient = park(&broker, queue, &waiting(queue, 0, LONG).request());
        let start = Instant::now();
        let outcome = answer(&client, waiting(queue, 0, short).request()).await;
        assert_eq!(outcome, (PULL_NOT_FOUND, 0, vec![]));
        assert!(start.elapsed() >= short);
    }
}

#[tokio::test]
async fn a_pull_commits_when_it_arrives_and_not_again_when_it_wakes() {
    const COMMIT_WAIT_AND_FILTER: i32 = 7;
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    for queue in QUEUES {
        fill(&client, queue, 0..10).await;
        let unflagged = pull(queue, 0).request().field("commitOffset", 3);
        assert_eq!(code_of(&client, unflagged).await, SUCCESS);
        assert_eq!(committed(&client, queue).await, Some(0));

        let request = (waiting(queue, 10, LONG).request())
            .field("sysFlag", COMMIT_WAIT_AND_FILTER)
            .field("commitOffset", 4);
        let mut wire = park(&broker, queue, &request);
        assert_eq!(committed(&client, queue).await, Some(4));
        client.commit_offset(GROUP, TOPIC, queue, 9).await.unwrap();
        fill(&client, queue, 10..11).await;
        assert_eq!(summary(wire.next().unwrap()), (SUCCESS, 11, vec![10]));
        assert_eq!(committed(&client, queue).await, Some(9));
    }
}

#[tokio::test]
async fn the_waiting_pulls_of_a_closed_connection_make_room() {
    let broker = broker!().with("shards", 1).started();
    let client = with_topic(&broker).await;
    // A shard lets 100,000 wait.
    let mut pull = Pull::new(GROUP, TOPIC, 0, 0);
    pull.wait = Duration::from_secs(60);
    let frame = pull.request().encode(Form::Binary, 1, false).unwrap();
    for _ in 0..4 {
        let mut wire = Wire::connect(broker.address());
        wire.write(&frame.repeat(25_000)).unwrap();
        wire.call(&about_queue(request::GET_MAX_OFFSET, 0)).unwrap();
    }
    pull.wait = Duration::from_millis(50);
    let start = Instant::now();
    while code_of(&client, pull.request()).await != PULL_NOT_FOUND {
        assert!(
            start.elapsed() < Duration::from_secs(30),
            "only their timeouts would make room"
        );
    }
}

fn pull(queue: i32, offset: u64) -> Pull<'static> {
    Pull::new(GROUP, TOPIC, queue, offset)
}

fn waiting(queue: i32, offset: u64, wait: Duration) -> Pull<'static> {
    Pull {
        wait,
        ..pull(queue, offset)
    }
}

/// Returns once the pull is waiting: a later request for its queue has overtaken it.
fn park(broker: &Broker, queue: i32, pull: &Request) -> Wire {
    let mut wire = Wire::connect(broker.address());
    wire.ask(pull, 1).unwrap();
    let later = about_queue(request::GET_MAX_OFFSET, queue);
    assert_eq!(wire.call(&later).unwrap().header.opaque, 0);
    wire
}

async fn answer(client: &Connection, pull: Request) -> (i32, u64, Vec<u64>) {
    summary(client.call(pull).await.unwrap())
}

/// The code, the next offset and the messages' offsets.
fn summary(Response { header, body }: Response) -> (i32, u64, Vec<u64>) {
    // Java clients fail on an answer that lacks one of these, whatever its code.
    let [next, ..] = [
        "nextBeginOffset",
        "minOffset",
        "maxOffset",
        "suggestWhichBrokerId",
    ]
    .map(|name| header.fields.parse(name).unwrap());
    let messages = Message::decode_all(&body).unwrap();
    let offsets = messages.iter().map(|message| message.queue_offset);
    (header.code, next, offsets.collect())
}
