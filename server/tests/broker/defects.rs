//! Each of these fails today.

use std::time::{Duration, Instant};
use std::{fs, thread};

use ullage_protocol::client::{Connection, NewMessage, Pull, Request};
use ullage_protocol::{Form, request, response};
use ullage_testkit::{Broker, Signal, broker};

use crate::talk::*;
use crate::wire::Wire;

#[tokio::test]
async fn a_commit_acknowledged_during_a_clean_stop_is_kept() {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    for start in (0..50_000).step_by(10_000) {
        fill(&client, 0, start..start + 10_000).await;
    }
    let (mut wire, mut acknowledged) = (Wire::connect(broker.address()), 0);
    while let Some(answer) = wire.call(&commit(0, acknowledged + 1))
        && answer.header.code == response::SUCCESS
    {
        acknowledged += 1;
        if acknowledged == 100 {
            broker.signal(Signal::TERM);
        }
    }
    assert!(broker.wait().status.success());
    broker.start();
    let kept = committed(&connect(&broker).await, 0).await.unwrap();
    assert!(kept >= acknowledged, "{kept} kept of {acknowledged}");
}

#[tokio::test]
async fn slow_long_frames_do_not_hold_up_another_clients_send() {
    let broker = broker!().with("shards", 1).started();
    let client = with_topic(&broker).await;
    // Eight producers on a slow link, each with a legal message.
    let send = NewMessage::new(vec![1; (4 << 20) - 1024]).request(TOPIC, 0);
    let frame = send.encode(Form::Json, 0, false).unwrap();
    for _ in 0..8 {
        let (mut wire, frame) = (Wire::connect(broker.address()), frame.clone());
        wire.write(&frame[..100 << 10]).unwrap();
        thread::spawn(move || {
            for piece in frame[100 << 10..].chunks(1024).take(20) {
                thread::sleep(Duration::from_secs(1));
                let _ = wire.write(piece);
            }
        });
    }
    thread::sleep(Duration::from_millis(300));
    let send = NewMessage::new(vec![1; 512 << 10]).request(TOPIC, 0);
    let send = send.timeout(Duration::from_secs(15));
    assert_eq!(code_of(&client, send).await, response::SUCCESS);
}

#[tokio::test]
async fn the_waiting_pulls_of_a_closed_connection_make_room() {
    let broker = broker!().with("shards", 1).started();
    let client = with_topic(&broker).await;
    let mut pull = Pull::new(GROUP, TOPIC, 0, 0);
    pull.wait = Duration::from_secs(60);
    let frame = pull.request().encode(Form::Binary, 1, false).unwrap();
    for _ in 0..4 {
        let mut wire = Wire::connect(broker.address());
        wire.write(&frame.repeat(25_000)).unwrap();
        wire.call(&about_queue(request::GET_MAX_OFFSET, 0)).unwrap();
    }
    thread::sleep(Duration::from_millis(500));
    pull.wait = Duration::from_millis(50);
    let code = code_of(&client, pull.request()).await;
    assert_eq!(code, response::PULL_NOT_FOUND);
}

#[tokio::test]
async fn unread_admin_answers_are_bounded() {
    let broker = broker!().with("memoryBudget", "32MiB").started();
    let stats = Request::new(request::GET_TOPIC_STATS_INFO).field("topic", "BenchmarkTest");
    let frame = stats.encode(Form::Binary, 0, false).unwrap();
    let mut wire = Wire::connect(broker.address());
    wire.write(&frame.repeat(800)).unwrap();
    wire.next().unwrap();
    let peak = peak_mib(&broker);
    assert!(peak < 64, "{peak} MiB for {} bytes", frame.len() * 800);
}

#[tokio::test]
async fn unread_pull_answers_keep_to_the_budget() {
    let broker = broker!().with("memoryBudget", "32MiB").started();
    let client = with_topic(&broker).await;
    let message = NewMessage::new(vec![1; 200 << 10]);
    client.send(TOPIC, 0, &message).await.unwrap();
    let pull = Pull::new(GROUP, TOPIC, 0, 0).request();
    let frame = pull.encode(Form::Binary, 0, false).unwrap();
    let deaf = Vec::from_iter((0..50).map(|_| {
        let mut wire = Wire::connect(broker.address());
        wire.write(&frame.repeat(100)).unwrap();
        wire.next().unwrap();
        wire
    }));
    let peak = peak_mib(&broker);
    assert!(peak < 96, "{peak} MiB for {} connections", deaf.len());
}

#[tokio::test]
async fn the_backup_of_the_topics_does_not_hide_acknowledged_messages() {
    let mut broker = broker!().started();
    fill(&with_topic(&broker).await, 0, 0..5).await;
    assert!(broker.terminate().status.success());
    fs::write(broker.store().join("config/topics.json"), "{").unwrap();
    broker.start();
    let names = Connection::connect(broker.name_server()).await.unwrap();
    names.route(TOPIC).await.unwrap();
}

#[tokio::test]
async fn a_missing_log_file_is_reported_at_start() {
    let mut broker = broker!().started();
    for start in [0, 10, 20] {
        fill(&with_topic(&broker).await, 0, start..start + 10).await;
        broker.restart();
    }
    broker.terminate();
    let files = entries(broker.store().join("commitlog"));
    let files = Vec::from_iter(files.values());
    fs::remove_file(files[1]).unwrap();
    fs::write(files[2], "").unwrap();
    broker.start();
    assert_says(&broker.terminate().output, &["missing"]);
}

#[tokio::test]
async fn sends_are_answered_while_files_cannot_be_sealed() {
    let broker = broker!().with("memoryBudget", "8MiB").started();
    let client = with_topic(&broker).await;
    fs::remove_dir(broker.store().join("index")).unwrap();
    let batch = vec![NewMessage::new("x"); 5000];
    for sent in 0..20 {
        let start = Instant::now();
        if let Err(error) = client.send_batch(TOPIC, 0, &batch).await {
            let (code, took) = (error.code(), start.elapsed());
            assert_eq!(code, Some(14), "batch {sent}, after {took:?}: {error}");
        }
    }
}

#[tokio::test]
async fn a_half_message_is_refused_or_held_back() {
    let broker = broker!().started();
    let client = with_topic(&broker).await;
    let half = NewMessage::new("x").property("TRAN_MSG", "true");
    code_of(&client, half.request(TOPIC, 0).field("f", 4)).await;
    assert_eq!(read_all(&client, 0).await.len(), 0);
}

#[tokio::test]
async fn a_refused_send_makes_no_topic() {
    let broker = broker!().started();
    let send = NewMessage::new("x").request(TOPIC, 7);
    assert_ne!(code_of(&connect(&broker).await, send).await, 0);
    let names = Connection::connect(broker.name_server()).await.unwrap();
    assert!(names.route(TOPIC).await.is_err());
}

fn peak_mib(broker: &Broker) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM"));
    let kib = line.unwrap().split_whitespace().nth(1).unwrap();
    kib.parse::<u64>().unwrap() >> 10
}
