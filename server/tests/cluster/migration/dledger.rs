//! A store that RocketMQ wrote first as usual, and then through DLedger.

use std::fs;
use std::path::Path;

use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::{Connection, Message, NewMessage, Request, Sent};
use ullage_protocol::request;
use ullage_testkit::{Broker, Need, Signal, Stock, needs};

use super::{filled, numbers};
use crate::kit::*;

const DLEDGER: [(&str, &str); 5] = [
    ("enableDLegerCommitLog", "true"),
    ("dLegerGroup", "broker-a"),
    ("dLegerPeers", "n0-127.0.0.1:40911"),
    ("dLegerSelfId", "n0"),
    ("messageDelayLevel", "1h"),
];

#[test]
fn what_dledger_has_committed_is_imported_with_its_ids_and_offsets() {
    if !needs(&[Need::Stock]) {
        return;
    }
    let (earlier, _) = block_on(filled());
    let mut stock = Stock::start_name_server(SCRATCH);
    let store = stock.directory().join("store");
    migrate("export", &earlier.store(), &store, &[]).exits(0);
    start_small(&mut stock, &store, &DLEDGER);
    let (sent, open) = stock.inside(|| block_on(write(&stock)));
    stock.stop_broker(Signal::TERM);
    let untouched = fingerprint(&store);

    let mut broker = small_broker().with("messageDelayLevel", "1s");
    migrate("import", &store, &broker.store(), &[])
        .exits(0)
        .says("Everything can be carried over")
        .says("1 delayed message, 1 timer and 1 half message");
    assert_eq!(fingerprint(&store), untouched);
    broker.cli("store verify store").exits(0);
    block_on(carry_on(&mut broker, &sent, &open));
    assert!(broker.terminate().status.success());
    broker.cli("store export store back").exits(0);

    // A follower that has not heard of the last commit has put that entry into no queue either.
    fs::remove_dir_all(store.join("consumequeue")).unwrap();
    take_last_commit_back(&store.join("dledger-n0/checkpoint"));
    let mut broker = small_broker();
    migrate("import", &store, &broker.store(), &[])
        .exits(0)
        .says("does not know them to be committed");
    broker.start();
    let all = block_on(async { read(&connect(&broker).await, TOPIC, 0).await });
    assert_eq!(names(&all), numbers(0..79, &[]));
}

/// Returns the answers to the messages from 40 on, and to a half message.
async fn write(stock: &Stock) -> (Vec<Sent>, Sent) {
    let client = Connection::connect(stock.address()).await.unwrap();
    eventually("DLedger to lead", async || {
        client.send(TOPIC, 1, &message("first")).await.is_ok()
    })
    .await;
    create_group(&client, GroupConfig::new(GROUP)).await;
    let open = send(&client, 1, half("open")).await;
    let crowded = NewMessage::new("crowded").property("filling", &"x".repeat(32_620));
    send(&client, 1, crowded).await;
    let batch = [message("batch-0"), message("batch-1")];
    client.send_batch(TOPIC, 1, &batch).await.unwrap();
    let stored = message_at(&client, TOPIC, 1, 1).await;
    let pairs = stored.properties();
    let stored: usize = pairs.map(|(name, it)| name.len() + it.len() + 2).sum();
    assert!(
        stored + 48 > i16::MAX as usize,
        "{stored} leave room to grow"
    );
    send(&client, 1, delayed("delayed", 1)).await;
    send(&client, 1, timer("tomorrow", now_ms() + 86_400_000)).await;
    let mut sent = Vec::new();
    for number in 40..80 {
        sent.push(send(&client, 0, large(&number.to_string())).await);
    }
    message_at(&client, TOPIC, 0, 79).await;
    client.commit_offset(GROUP, TOPIC, 0, 70).await.unwrap();
    (sent, open)
}

async fn carry_on(broker: &mut Broker, sent: &[Sent], open: &Sent) {
    broker.start();
    let client = connect(broker).await;
    let all = read(&client, TOPIC, 0).await;
    assert_eq!(names(&all), numbers(0..80, &[]));
    assert!(all.iter().map(|it| it.queue_offset).eq(0..80));
    assert_eq!(consume(&client, TOPIC, 0, 0).await, numbers(70..80, &[]));
    for (number, sent) in (40..).zip(sent) {
        let by_id = Request::new(request::VIEW_MESSAGE_BY_ID).field("offset", log_offset(sent));
        let found = client.call(by_id).await.unwrap().success();
        let found = found.map(|it| names(&Message::decode_all(&it.body).unwrap()));
        let begins_file = log_offset(sent) % FILE_BYTES == 48;
        assert_eq!(found.ok(), (!begins_file).then(|| vec![number.to_string()]));
    }
    read_with(&client, TOPIC, 1, &["delayed"]).await;
    ask(&client, verdict(open, COMMIT)).await;
    assert_eq!(
        bodies(&read_with(&client, TOPIC, 1, &["open"]).await),
        ["first", "crowded", "batch-0", "batch-1", "delayed", "open"]
    );
}

fn take_last_commit_back(checkpoint: &Path) {
    let text = fs::read_to_string(checkpoint).unwrap();
    let last = text.lines().find_map(|it| it.strip_prefix("endIndex="));
    let last: u64 = last.unwrap().parse().unwrap();
    let text = format!("endIndex={last}\ncommittedIndex={}\n", last - 1);
    fs::write(checkpoint, text).unwrap();
}
