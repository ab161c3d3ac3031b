//! Imports and exports that meet damage, interruptions and wrong directories. RocketMQ's stores
//! are exports here, so most of these need no JVM.

mod dledger;
mod keys;
mod leases;
mod live;
mod sources;
mod users;

use std::fs;
use std::path::PathBuf;

use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request;
use ullage_testkit::{Broker, Disk, Need, Stock, needs};

use crate::kit::*;

/// A stopped broker with 40 messages in queue 0, of which a group has read 30, and their log offsets.
async fn filled() -> (Broker, Vec<u64>) {
    let mut broker = small_broker().with("shards", 1).started();
    let places = fill(&mut broker).await;
    (broker, places)
}

async fn fill(broker: &mut Broker) -> Vec<u64> {
    let (client, mut places) = (with_topic(broker).await, Vec::new());
    for number in 0..40 {
        places.push(log_offset(
            &send(&client, 0, large(&number.to_string())).await,
        ));
    }
    create_group(&client, GroupConfig::new(GROUP)).await;
    client.commit_offset(GROUP, TOPIC, 0, 30).await.unwrap();
    assert!(broker.terminate().status.success());
    places
}

fn exported(broker: &Broker) -> PathBuf {
    let stock = broker.directory().join("stock");
    migrate("export", &broker.store(), &stock, &[]).exits(0);
    fs::remove_file(stock.join("abort")).unwrap();
    stock
}

fn numbers(range: std::ops::Range<u32>, without: &[u32]) -> Vec<String> {
    Vec::from_iter(
        range
            .filter(|it| !without.contains(it))
            .map(|it| it.to_string()),
    )
}

#[tokio::test]
async fn damage_in_rocketmqs_log_costs_only_the_messages_that_it_hit() {
    let (source, places) = filled().await;
    let stock = exported(&source);
    // A body, a queue offset and a magic number. Only the first has a checksum in RocketMQ.
    for (message, byte) in [(3, 1000), (20, 27), (21, 5)] {
        flip(&stock, places[message] + byte);
    }
    let mut broker = small_broker();
    migrate("import", &stock, &broker.store(), &[])
        .exits(1)
        .says("in the source: 3 messages");
    for rebuilt in [false, true] {
        if rebuilt {
            broker.kill();
            fs::remove_dir_all(broker.store().join("consumequeue")).unwrap();
        }
        broker.start();
        let client = connect(&broker).await;
        assert_eq!(
            names(&read(&client, TOPIC, 0).await),
            numbers(0..40, &[3, 20, 21])
        );
        assert_eq!(client.max_offset(TOPIC, 0).await.unwrap(), 40);
    }
}

#[test]
fn rocketmq_serves_an_export_with_damage_and_deleted_topics() {
    if !needs(&[Need::Stock]) {
        return;
    }
    let (mut broker, places) = block_on(filled());
    broker.set("shards", 2).start();
    block_on(async {
        let client = connect(&broker).await;
        let mut last = 0;
        for number in 0..3 {
            last = log_offset(&send(&client, 1, large(&number.to_string())).await);
        }
        client.send("empty", 0, &message("deleted")).await.unwrap();
        client.delete_topic("empty").await.unwrap();
        client.create_topic("empty", 1).await.unwrap();
        assert!(broker.terminate().status.success());
        flip(&broker.store(), last + 1000);
    });
    flip(&broker.store(), places[20] + 1000);
    let mut stock = Stock::start_name_server(SCRATCH);
    let store = stock.directory().join("store");
    migrate("export", &broker.store(), &store, &[])
        .exits(1)
        .says("in the source: 2 messages")
        .says("Messages of orders queue 0 have new offsets");

    start_small(&mut stock, &store, &[]);
    let check = async || {
        let client = Connection::connect(stock.address()).await.unwrap();
        let all = read(&client, TOPIC, 0).await;
        assert_eq!(names(&all), numbers(0..40, &[20]));
        assert!(all.iter().map(|it| it.queue_offset).eq(0..39));
        assert_eq!(consume(&client, TOPIC, 0, 0).await, numbers(30..40, &[]));
        assert_eq!(names(&read(&client, TOPIC, 1).await), numbers(0..2, &[]));
        client.send("empty", 0, &message("new")).await.unwrap();
        assert_eq!(
            names(&read_with(&client, "empty", 0, &["new"]).await),
            ["new"]
        );
    };
    stock.inside(|| block_on(check()));
}

#[tokio::test]
async fn an_import_that_runs_out_of_room_keeps_brokers_out_and_can_be_run_again() {
    if !needs(&[Need::Root]) {
        return;
    }
    let (source, _) = filled().await;
    let (stock, disk) = (exported(&source), Disk::ext4(SCRATCH, &[]));
    let (store, room) = (disk.root().join("store"), disk.root().join("room"));
    fs::write(&room, vec![1; FILE_BYTES as usize * 3 / 2]).unwrap();
    disk.fill();
    fs::remove_file(room).unwrap();

    migrate("import", &stock, &store, &[])
        .exits(2)
        .says("free some space");
    let mut broker = small_broker().with("storePathRootDir", store.display());
    assert!(broker.start_fails().output.contains("did not finish"));
    disk.clear();
    migrate("import", &stock, &store, &[])
        .exits(0)
        .says("0 linked and 3 copied");
    broker.start();
    assert_eq!(
        consume(&connect(&broker).await, TOPIC, 0, 0).await,
        numbers(30..40, &[])
    );
}

#[tokio::test]
async fn the_log_can_have_a_directory_of_its_own_on_both_sides() {
    let (source, _) = filled().await;
    let mut broker = small_broker().with("storePathCommitLog", "log");
    let [stock, stock_log, log] =
        ["stock", "stock-log", "log"].map(|it| broker.directory().join(it));
    let [stock_log, log] = [&stock_log, &log].map(|it| it.to_str().unwrap());
    migrate(
        "export",
        &source.store(),
        &stock,
        &["--dst-commitlog", stock_log],
    )
    .exits(0);
    fs::remove_file(stock.join("commitlog")).unwrap();
    migrate("import", &stock, &broker.store(), &[])
        .exits(2)
        .says("--src-commitlog");
    let logs = ["--src-commitlog", stock_log, "--dst-commitlog", log];
    migrate("import", &stock, &broker.store(), &logs).exits(0);

    broker.start();
    let client = connect(&broker).await;
    assert_eq!(consume(&client, TOPIC, 0, 0).await, numbers(30..40, &[]));
    send(&client, 0, message("new")).await;
    let files = || {
        fs::read_dir(log)
            .unwrap()
            .flatten()
            .filter(|it| it.file_name().len() == 20)
            .count()
    };
    assert_eq!(files(), 4);
    broker.set("fileReservedTime", 0).restart();
    broker.cli("retention run --yes").exits(0);
    assert_eq!(files(), 0);
}

#[tokio::test]
async fn a_log_elsewhere_is_neither_shared_nor_given_up_while_its_disk_is_away() {
    let mut broker = small_broker().with("storePathCommitLog", "log").started();
    send(&with_topic(&broker).await, 0, message("kept")).await;
    let [log, away] = ["log", "away"].map(|it| broker.directory().join(it));
    let mut second = small_broker().with("storePathCommitLog", log.display());
    assert!(second.start_fails().output.contains("another store's"));
    // As in a copy of the store's directory.
    fs::create_dir_all(second.store()).unwrap();
    std::os::unix::fs::symlink(&log, second.store().join("commitlog")).unwrap();
    assert!(
        second
            .start_fails()
            .output
            .contains("in use by another broker")
    );

    assert!(broker.terminate().status.success());
    fs::rename(&log, &away).unwrap();
    fs::create_dir(&log).unwrap();
    assert!(broker.start_fails().output.contains("mount its disk"));
    fs::rename(&away, &log).unwrap();
    broker.start();
    assert_eq!(
        names(&read(&connect(&broker).await, TOPIC, 0).await),
        ["kept"]
    );

    assert!(broker.terminate().status.success());
    fs::rename(&log, &away).unwrap();
    fs::create_dir(&log).unwrap();
    fs::write(log.join("ULLAGE"), "").unwrap();
    broker.start();
    let next = send(&connect(&broker).await, 0, message("next")).await;
    assert_eq!(next.queue_offset, 1);
}

#[tokio::test]
async fn what_waits_is_there_once_however_often_the_store_moves() {
    let mut broker = small_broker().started();
    let client = with_topic(&broker).await;
    for name in ["one", "one", "two"] {
        send(&client, 0, timer(name, now_ms() + 3_600_000)).await;
    }
    send(&client, 0, half("open")).await;
    for _ in 0..3 {
        assert!(broker.terminate().status.success());
        let (stock, mut next) = (broker.directory().join("stock"), small_broker());
        let waiting = "3 timers and 1 half message";
        migrate("export", &broker.store(), &stock, &[])
            .exits(0)
            .says(waiting);
        let printed = migrate("import", &stock, &next.store(), &[])
            .exits(0)
            .says(waiting)
            .out;
        for (key, value) in printed
            .lines()
            .filter_map(|line| line.trim().split_once('='))
        {
            next.set(key, value);
        }
        assert!(printed.contains("storePathCommitLog="));
        broker = next.started();
    }
}

#[tokio::test]
async fn an_export_names_the_settings_that_only_the_store_has() {
    let mut broker = small_broker().started();
    let update =
        Request::new(request::UPDATE_BROKER_CONFIG).body("fileReservedTime=720".to_owned());
    ask(&connect(&broker).await, update).await;
    assert!(broker.terminate().status.success());
    broker
        .cli("store export store stock")
        .exits(0)
        .says("fileReservedTime=720");
}

#[tokio::test]
async fn what_cannot_come_along_is_listed_first_and_no_directory_in_use_is_written_to() {
    let (source, _) = filled().await;
    let (stock, new) = (exported(&source), source.directory().join("new"));
    let long = format!("%RETRY%{}", "g".repeat(150));
    let topics = format!(
        r#"{{"topicConfigTable":{{"orders":{{"topicName":"orders","attributes":{{"cleanup.policy":"COMPACTION"}}}},"{long}":{{}}}}}}"#
    );
    fs::write(stock.join("config/topics.json"), topics).unwrap();
    migrate("import", &stock, &new, &["--dry-run"])
        .exits(0)
        .says("Compaction of topic \"orders\"")
        .says("is no name for a topic");
    assert!(!new.exists());

    let before = fingerprint(source.directory());
    for (action, from, to, cause) in [
        ("import", &stock, &source.store(), "is not empty"),
        ("import", &stock, &stock.join("inner"), "inside the source"),
        ("import", &source.store(), &new, "an Ullage store already"),
        ("import", &new, &new, "not a RocketMQ store"),
        ("export", &stock, &new, "not an Ullage store"),
        ("export", &source.store(), &stock, "is not empty"),
    ] {
        migrate(action, from, to, &[]).exits(2).says(cause);
    }
    assert_eq!(fingerprint(source.directory()), before);
}
