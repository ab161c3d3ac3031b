//! Load loses nothing: not one-way requests, not a deleted topic's record, not a stop's last commits.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use ullage_protocol::Form;
use ullage_protocol::client::{Connection, NewMessage, Pull, PullStatus, Request};
use ullage_protocol::response::SERVICE_NOT_AVAILABLE;
use ullage_testkit::talk::*;
use ullage_testkit::{Broker, Disk, Need, Signal, broker, needs};

fn one_way(request: &Request) -> Vec<u8> {
    request.encode(Form::Binary, 0, true).unwrap()
}

async fn await_end(client: &Connection, end: u64) {
    eventually(&format!("{end} messages"), async || {
        client.max_offset(TOPIC, 0).await.unwrap() == end
    })
    .await;
}

/// With little memory, on a disk that the test can stall. `None` without root.
fn small_broker() -> Option<(Broker, Disk)> {
    let disk = needs(&[Need::Root]).then(|| Disk::ext4(env!("CARGO_TARGET_TMPDIR"), &["-m0"]))?;
    let broker = (broker!().with("storePathRootDir", disk.root().join("store").display()))
        .with("mappedFileSizeCommitLog", "4MiB")
        .with("memoryBudget", "8MiB")
        .with("maxMessageSize", "64KiB")
        .with("transactionTimeOut", 3_600_000);
    Some((broker.started(), disk))
}

/// Writes the frames while the disk stands still, and hangs up at once after the last.
fn flood(broker: &Broker, disk: &Disk, mut frames: &[u8]) {
    const STALL: Duration = Duration::from_millis(500);
    let (frozen, mut socket) = (disk.freeze(), TcpStream::connect(broker.address()).unwrap());
    socket.set_write_timeout(Some(STALL)).unwrap();
    while let Ok(written @ 1..) = socket.write(frames) {
        frames = &frames[written..];
    }
    drop(frozen);
    socket.set_write_timeout(Some(STALL * 120)).unwrap();
    socket.write_all(frames).unwrap();
}

#[tokio::test]
async fn a_flood_of_one_way_commits_is_slowed_and_none_is_dropped() {
    const COMMITS: u64 = 800;
    let Some(parts) = small_broker() else { return };
    let (broker, disk) = &parts;
    let client = with_topic(broker).await;
    let mut commits = Vec::new();
    for sent in join_all((0..COMMITS).map(|_| send(&client, 0, half("h")))).await {
        // Together they are twice what a connection may have outstanding.
        commits.extend(one_way(&verdict(&sent, COMMIT).body(vec![0; 64 << 10])));
    }
    flood(broker, disk, &commits);
    await_end(&client, COMMITS).await;
}

#[tokio::test]
async fn one_way_sends_wait_for_a_disk_that_stalls() {
    const SENDS: usize = 12_000;
    let Some(parts) = small_broker() else { return };
    let (broker, disk) = &parts;
    let client = with_topic(broker).await;
    let frames = one_way(&NewMessage::new(vec![1; 1024]).request(TOPIC, 0)).repeat(SENDS);
    // Connections are dealt out in turn, so one of these is on the queue's shard and one is not.
    for floods in 1..=2 {
        flood(broker, disk, &frames);
        await_end(&client, floods * SENDS as u64).await;
    }
}

#[tokio::test]
async fn each_message_of_a_topic_that_is_deleted_under_load_is_read_or_in_the_ledger() {
    let broker = (broker!()
        .with("shards", 4)
        .with("autoCreateTopicEnable", false))
    .started();
    let (operator, consumer) = (with_topic(&broker).await, connect(&broker).await);
    let producer = connect(&broker).await;
    consumer.heartbeat(&member("a", GROUP, "*")).await.unwrap();
    let is_running = Cell::new(true);
    let (acknowledged, read) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeSet::new()));
    let produce = async |queue: i32| {
        while is_running.get() {
            if let Ok(sent) = producer.send(TOPIC, queue, &message("m")).await {
                acknowledged.borrow_mut().insert((queue, sent.queue_offset));
            }
        }
    };
    // As clients do, it commits the offset that code 21 names.
    let consume = async |queue: i32| {
        let mut pull = Pull::new(GROUP, TOPIC, queue, 0);
        pull.max_messages = 1;
        while is_running.get() {
            if let Ok(pulled) = consumer.pull(&pull).await {
                let offsets = pulled.messages.iter().map(|it| (queue, it.queue_offset));
                read.borrow_mut().extend(offsets);
                pull.offset = pulled.next_offset;
                if pulled.status != PullStatus::NothingNew {
                    let _ = consumer
                        .commit_offset(GROUP, TOPIC, queue, pull.offset)
                        .await;
                }
            }
        }
    };
    let delete = async {
        for _ in 0..40 {
            let before = acknowledged.borrow().len();
            eventually("more sends", async || {
                acknowledged.borrow().len() > before + 50
            })
            .await;
            operator.delete_topic(TOPIC).await.unwrap();
            operator.create_topic(TOPIC, 2).await.unwrap();
        }
        is_running.set(false);
    };
    let producers = join_all((0..32).map(|number| produce(number % 2)));
    tokio::join!(producers, join_all(QUEUES.map(&consume)), delete);
    operator.delete_topic(TOPIC).await.unwrap();

    let mut missing = &acknowledged.into_inner() - &read.into_inner();
    let losses = broker.cli("retention losses --json").json();
    for loss in losses.as_array().unwrap() {
        let [queue, from, to] = ["queue", "from", "to"].map(|it| Value::as_u64(&loss[it]).unwrap());
        missing.retain(|&(id, offset)| id as u64 != queue || !(from..to).contains(&offset));
    }
    assert_eq!(missing, BTreeSet::new());
}

#[tokio::test]
async fn a_stop_refuses_new_halves_and_takes_the_commits_of_earlier_ones() {
    let mut broker = broker!().with("transactionTimeOut", 3_600_000).started();
    let client = with_topic(&broker).await;
    let open = send(&client, 0, half("open")).await;
    broker.signal(Signal::TERM);
    let refusal = loop {
        if let Err(refusal) = client.send(TOPIC, 1, &half("late")).await {
            break refusal;
        }
    };
    assert_eq!(refusal.code(), Some(SERVICE_NOT_AVAILABLE), "{refusal}");
    client.call_one_way(verdict(&open, COMMIT)).await.unwrap();
    assert!(broker.wait().status.success());
    broker.start();
    assert_eq!(
        bodies(&read(&connect(&broker).await, TOPIC, 0).await),
        ["open"]
    );
}
