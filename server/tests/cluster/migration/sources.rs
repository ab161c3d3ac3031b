//! The shapes that a RocketMQ store can have, and disks that are too small for it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use ullage_testkit::{Broker, Disk, Need, needs};

use super::{exported, filled, numbers};
use crate::kit::*;

/// Where a record from an IPv4 host has its store time.
const STORE_TIME_AT: u64 = 56;

fn log_name(number: u64) -> String {
    format!("{:020}", number * FILE_BYTES)
}

async fn assert_carries_on(mut broker: Broker, without: &[u32]) {
    broker.start();
    let client = connect(&broker).await;
    let all = read(&client, TOPIC, 0).await;
    assert_eq!(names(&all), numbers(0..40, without));
    assert_eq!(
        consume(&client, TOPIC, 0, 0).await,
        numbers(30..40, without)
    );
    assert_eq!(send(&client, 0, message("new")).await.queue_offset, 40);
}

#[tokio::test]
async fn queues_that_were_deleted_are_read_from_the_log_around_its_damage() {
    let (source, places) = filled().await;
    let stock = exported(&source);
    fs::remove_dir_all(stock.join("consumequeue")).unwrap();
    // A body, a queue offset that becomes 0, a magic number and a queue's number.
    for (message, byte) in [(2, 1000), (4, 27), (21, 5), (33, 15)] {
        flip(&stock, places[message] + byte);
    }
    let broker = small_broker();
    migrate("import", &stock, &broker.store(), &[])
        .exits(1)
        .says("in the source: 4 messages");
    assert_carries_on(broker, &[2, 4, 21, 33]).await;
}

#[tokio::test]
async fn a_log_may_be_in_several_directories_and_behind_symbolic_links() {
    let (source, _) = filled().await;
    let stock = exported(&source);
    let [log, second] = ["commitlog", "second"].map(|it| stock.join(it));
    fs::create_dir(&second).unwrap();
    fs::rename(log.join(log_name(1)), second.join(log_name(1))).unwrap();
    fs::rename(log.join(log_name(0)), stock.join("moved")).unwrap();
    std::os::unix::fs::symlink("../moved", log.join(log_name(0))).unwrap();

    let mut broker = small_broker();
    let store = broker.directory().join("新 store");
    let both = format!("{},{}", log.display(), second.display());
    let printed = migrate("import", &stock, &store, &["--src-commitlog", &both]).exits(0);
    let settings = printed
        .out
        .lines()
        .filter_map(|it| it.trim().split_once('='));
    for (key, value) in settings {
        assert!(value.is_ascii(), "RocketMQ would misread {value}");
        broker.set(key, value);
    }
    drop(source);
    assert_carries_on(broker, &[]).await;
}

#[tokio::test]
async fn no_message_stays_behind_without_a_word() {
    let (mut source, _) = filled().await;
    source.start();
    let client = connect(&source).await;
    for topic in ["unlisted", "unindexed"] {
        client.send(topic, 0, &message("one")).await.unwrap();
    }
    send(&client, 1, message("last")).await;
    source.terminate();
    let stock = exported(&source);
    let topics = stock.join("config/topics.json");
    let text = fs::read_to_string(&topics).unwrap();
    fs::write(&topics, text.replace("unlisted", "other")).unwrap();
    fs::remove_dir_all(stock.join("consumequeue/unindexed")).unwrap();
    let import = || migrate("import", &stock, &source.directory().join("new"), &[]);

    fs::create_dir(stock.join("dledger-n0")).unwrap();
    import().exits(2).says("DLedger's checkpoint");
    fs::remove_dir(stock.join("dledger-n0")).unwrap();

    let [offsets, away] = ["config/consumerOffset.json", "away"].map(|it| stock.join(it));
    fs::create_dir(stock.join("config/consumerOffsets")).unwrap();
    fs::rename(&offsets, &away).unwrap();
    import().exits(2).says("rocksDBConfigToJson");
    fs::rename(&away, &offsets).unwrap();

    import()
        .exits(0)
        .says("only in RocksDB")
        .says(r#"Topic "unlisted" and its 1 message"#)
        .says(r#"1 record of "unindexed""#);
}

#[tokio::test]
async fn a_disk_that_is_too_small_is_named_beforehand() {
    if !needs(&[Need::Root]) {
        return;
    }
    let (source, _) = filled().await;
    let (disk, config) = (
        Disk::ext4(SCRATCH, &[]),
        source.directory().join("new.conf"),
    );
    let stock = disk.root().join("stock");
    migrate("export", &source.store(), &stock, &[]).exits(0);
    let dry_run = |from: &Path, settings: &str| {
        fs::write(&config, settings).unwrap();
        let options = ["--dry-run", "-c", config.to_str().unwrap()];
        migrate("import", from, &disk.root().join("new"), &options).exits(0)
    };
    let is_silent = |settings| !dry_run(&stock, settings).out.contains("Disk space");
    assert!(is_silent(""));

    // The log has grown by 3 MiB in half an hour, and no one has read it.
    let first = stock.join("commitlog").join(log_name(0));
    let first = File::options().write(true).open(first).unwrap();
    let begun = now_ms() - 30 * 60_000;
    first
        .write_all_at(&begun.to_be_bytes(), STORE_TIME_AT)
        .unwrap();
    let offsets = r#"{"offsetTable":{"orders@a@broadcast":{0:1},"orders@billing":{0:2}}}"#;
    fs::write(stock.join("config/consumerOffset.json"), offsets).unwrap();
    dry_run(&stock, "")
        .says("too small for fileReservedTime")
        .says(r#"group "billing" on topic "orders" holds the oldest file"#)
        .says("Remove RocketMQ's store within");
    dry_run(&stock, "cleanFileForciblyEnable=true").says("read or not");
    assert!(is_silent("fileReservedTime=8"));

    disk.fill_to(92);
    dry_run(&stock, "fileReservedTime=1").says("sends are refused above 90%");
    disk.fill();
    dry_run(&exported(&source), "").says("The new store needs about");
}
