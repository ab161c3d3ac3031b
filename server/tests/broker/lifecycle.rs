//! Starting: on what is taken, on what is not Ullage's, and on what has been wiped.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use ullage_protocol::client::{NewMessage, Pull, PullStatus};
use ullage_testkit::{broker, wait_until};

use crate::talk::*;

#[tokio::test]
async fn a_store_in_use_is_refused_and_its_owner_goes_on() {
    let owner = broker!().started();
    let client = with_topic(&owner).await;
    fill(&client, 0, 0..5).await;

    let exit = broker!()
        .with("storePathRootDir", owner.store().display())
        .start_fails();
    assert_says(&exit.output, &["in use", "storePathRootDir"]);
    fill(&client, 0, 5..10).await;
    assert_holds(&client, 0, 0..10).await;
}

#[test]
fn a_port_in_use_is_named_with_the_key_that_moves_it() {
    let (main, vip, name_server) = (broker!(), broker!(), broker!());
    let cases = [
        (main.address(), main, "change listenPort"),
        (vip.vip_address(), vip, "VIP"),
        (name_server.name_server(), name_server, "namesrvListenPort"),
    ];
    // Side by side, since each waits a while for its port to come free.
    std::thread::scope(|scope| {
        for (address, mut broker, key) in cases {
            scope.spawn(move || {
                let _taken = TcpListener::bind(address).unwrap();
                assert_says(&broker.start_fails().output, &[&address.to_string(), key]);
            });
        }
    });
}

#[test]
fn a_rocketmq_store_is_left_alone() {
    let mut broker = broker!();
    for name in [
        "commitlog/00000000000000000000",
        "consumequeue/orders/0/00000000000000000000",
        "config/topics.json",
        "config/consumerOffset.json",
        "config/consumerOffset.json.bak",
        "checkpoint",
        "lock",
    ] {
        let path = broker.store().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    let before = contents(&broker.store());
    let exit = broker.start_fails();
    assert_says(&exit.output, &["RocketMQ", "storePathRootDir"]);
    assert_eq!(contents(&broker.store()), before);
}

const QUEUE_INDEXES: &str = "consumequeue/";
const KEY_INDEXES: &str = "index/";
const LOG: &str = "commitlog/";
const OFFSETS: &str = "config/consumerOffset.json";

#[tokio::test]
async fn wiped_indexes_come_back() {
    wipe(&[QUEUE_INDEXES], &["rebuilding"]).await;
    wipe(&[KEY_INDEXES], &["rebuilding"]).await;
}

#[tokio::test]
async fn after_a_wiped_log_an_old_group_gets_every_new_message() {
    wipe(&[LOG], &["orders queue 0", "missing"]).await;
}

#[tokio::test]
async fn wiped_offsets_are_reported() {
    wipe(&[OFFSETS], &["consumerOffset.json and its backup"]).await;
}

#[tokio::test]
async fn all_of_them_can_be_wiped_together() {
    let said = ["consumerOffset.json", "orders queue 0", "missing"];
    wipe(&[QUEUE_INDEXES, KEY_INDEXES, LOG, OFFSETS], &said).await;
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
async fn sends_get_14_once_files_that_cannot_be_sealed_fill_the_memory() {
    let broker = broker!().with("memoryBudget", "8MiB").started();
    let client = with_topic(&broker).await;
    fs::remove_dir(broker.store().join("index")).unwrap();
    let batch = vec![NewMessage::new("x"); 5000];
    // Their indexes pile up in memory until the budget is spent.
    for sent in 0..20 {
        if let Err(error) = client.send_batch(TOPIC, 0, &batch).await {
            return assert_eq!(error.code(), Some(14), "batch {sent}: {error}");
        }
    }
    panic!("nothing was refused");
}

/// Removes the files with these prefixes from a store of 300 messages and a group at 210.
async fn wipe(prefixes: &[&str], said: &[&str]) {
    let mut broker = broker!().started();
    let client = with_topic(&broker).await;
    fill(&client, 0, 0..300).await;
    client.commit_offset(GROUP, TOPIC, 0, 210).await.unwrap();
    assert!(broker.terminate().status.success());

    let store = broker.store();
    let indexes = || [QUEUE_INDEXES, KEY_INDEXES].map(|name| contents(&store.join(name)));
    let indexes_before = indexes();
    for prefix in prefixes {
        let (directory, stem) = prefix.split_once('/').unwrap();
        let mut doomed = entries(store.join(directory));
        doomed.retain(|name, _| name.starts_with(stem));
        assert!(!doomed.is_empty());
        doomed.values().try_for_each(fs::remove_file).unwrap();
    }
    broker.start();
    for phrase in said {
        wait_until(phrase, || broker.output().contains(phrase));
    }

    let (has_log, has_offsets) = (!prefixes.contains(&LOG), !prefixes.contains(&OFFSETS));
    assert!(!has_log || indexes() == indexes_before);
    let client = connect(&broker).await;
    fill(&client, 0, 300..600).await;
    let expected = match has_offsets {
        true => Some(210),
        false => has_log.then_some(0),
    };
    assert_eq!(committed(&client, 0).await, expected);
    assert_holds(&client, 0, if has_log { 0..600 } else { 300..600 }).await;
    if !has_log {
        let pulled = client.pull(&Pull::new(GROUP, TOPIC, 0, 210)).await.unwrap();
        assert_eq!(pulled.status, PullStatus::OffsetMoved);
        assert_eq!(pulled.next_offset, 300);
    }
}

/// Everything under `path`. A directory has no bytes.
fn contents(path: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut all = BTreeMap::from([(path.to_owned(), fs::read(path).ok())]);
    if path.is_dir() {
        all.extend(entries(path).values().flat_map(|path| contents(path)));
    }
    all
}
