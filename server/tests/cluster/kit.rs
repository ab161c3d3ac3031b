//! What these tests share.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::{Connection, Message, NewMessage, Request};
use ullage_protocol::{json, request};
pub(crate) use ullage_testkit::talk::*;
use ullage_testkit::{Broker, Ran, Stock, broker, run};

pub(crate) const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
pub(crate) const FILE_BYTES: u64 = 1 << 20;

/// With small files, and untroubled by how full this machine's disk is.
pub(crate) fn small_broker() -> Broker {
    broker!()
        .with("mappedFileSizeCommitLog", FILE_BYTES)
        .with("diskMinFreeBytes", "1MiB")
}

/// The same for RocketMQ, which also gets a small key index.
pub(crate) fn start_small(stock: &mut Stock, store: &Path, extra: &[(&str, &str)]) {
    let small = [
        ("storePathRootDir", store.to_str().unwrap()),
        ("mappedFileSizeCommitLog", "1048576"),
        ("maxHashSlotNum", "1000"),
        ("maxIndexNum", "10000"),
        ("diskMaxUsedSpaceRatio", "95"),
    ];
    stock.start_broker(&[&small, extra].concat());
}

/// `ullage store ACTION FROM TO OPTIONS`.
#[track_caller]
pub(crate) fn migrate(action: &str, from: &Path, to: &Path, options: &[&str]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ullage"));
    run(command
        .args(["store", action])
        .args([from, to])
        .args(options))
}

pub(crate) async fn create_group(client: &Connection, group: GroupConfig) {
    let request = Request::new(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
    ask(client, request.body(json::to_vec(&group))).await;
}

/// Fifteen of these fill a file.
pub(crate) fn large(name: &str) -> NewMessage {
    let body = format!("{name}{}", " ".repeat(64 << 10));
    NewMessage::new(body)
        .property("UNIQ_KEY", name)
        .property("KEYS", name)
}

pub(crate) fn names(messages: &[Message]) -> Vec<String> {
    Vec::from_iter(bodies(messages).iter().map(|it| it.trim_end().to_owned()))
}

/// What [`GROUP`] has not read of a queue. It commits all but the last `leave` of them.
pub(crate) async fn consume(
    client: &Connection,
    topic: &str,
    queue: i32,
    leave: usize,
) -> Vec<String> {
    let from = client.read_offset(GROUP, topic, queue).await.unwrap();
    let mut messages = read(client, topic, queue).await;
    messages.retain(|message| message.queue_offset >= from.unwrap_or(0));
    messages.truncate(messages.len() - leave);
    if let Some(last) = messages.last() {
        let committed = client.commit_offset(GROUP, topic, queue, last.queue_offset + 1);
        committed.await.unwrap();
    }
    names(&messages)
}

/// Every file under a directory, with its length and the time of its last change.
pub(crate) fn fingerprint(path: &Path) -> Vec<(PathBuf, u64, std::time::SystemTime)> {
    let stat = fs::metadata(path).unwrap();
    let mut all = vec![(path.to_owned(), stat.len(), stat.modified().unwrap())];
    for entry in fs::read_dir(path).into_iter().flatten() {
        all.extend(fingerprint(&entry.unwrap().path()));
    }
    all.sort();
    all
}

/// Flips a bit of the log.
pub(crate) fn flip(store: &Path, log_offset: u64) {
    let name = log_offset - log_offset % FILE_BYTES;
    let path = store.join(format!("commitlog/{name:020}"));
    let mut bytes = fs::read(&path).unwrap();
    bytes[(log_offset - name) as usize] ^= 4;
    // Not in place, since another store may have a link to it.
    fs::remove_file(&path).unwrap();
    fs::write(path, bytes).unwrap();
}
