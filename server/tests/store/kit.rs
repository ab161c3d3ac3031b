//! A broker with small files, ways to harm them, and `ullage store`.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use ullage_protocol::MessageId;
use ullage_protocol::client::{Connection, Message, NewMessage, Pull, PullStatus};
use ullage_testkit::{Broker, broker};

pub(crate) const TOPIC: &str = "orders";
pub(crate) const GROUP: &str = "billing";
pub(crate) const FILE_BYTES: u64 = 1 << 20;

/// How full this machine's disk is does not matter to it.
pub(crate) fn small_broker() -> Broker {
    broker!()
        .with("mappedFileSizeCommitLog", FILE_BYTES)
        .with("diskMinFreeBytes", "1MiB")
}

pub(crate) async fn connect(broker: &Broker) -> Connection {
    Connection::connect(broker.address()).await.unwrap()
}

/// Sends 64 KiB messages to queue 1, of which a file takes 15, and returns their log offsets.
pub(crate) async fn fill(broker: &Broker, offsets: Range<u64>) -> Vec<u64> {
    let (client, mut places) = (connect(broker).await, Vec::new());
    for offset in offsets {
        let message = NewMessage::new(vec![b'x'; 64 << 10]).property("KEYS", &format!("k{offset}"));
        let sent = client.send(TOPIC, 1, &message).await.unwrap();
        assert_eq!(sent.queue_offset, offset);
        places.push(sent.message_id.parse::<MessageId>().unwrap().log_offset);
    }
    places
}

/// A broker that has stopped cleanly with 40 messages in three files.
pub(crate) async fn filled() -> (Broker, Vec<u64>) {
    let mut broker = small_broker().with("scrubBytesPerSecond", 0).started();
    let places = fill(&broker, 0..40).await;
    assert!(broker.terminate().status.success());
    (broker, places)
}

pub(crate) async fn read_all(client: &Connection, topic: &str, queue: i32) -> Vec<Message> {
    let start = client.min_offset(topic, queue).await.unwrap();
    let (mut pull, mut messages) = (Pull::new(GROUP, topic, queue, start), Vec::new());
    loop {
        let pulled = client.pull(&pull).await.unwrap();
        if pulled.status == PullStatus::NothingNew {
            return messages;
        }
        assert!(pulled.next_offset > pull.offset, "{:?}", pulled.status);
        messages.extend(pulled.messages);
        pull.offset = pulled.next_offset;
    }
}

/// The name, within the store, of the file that holds a log offset or indexes it.
pub(crate) fn name(directory: &str, place: u64) -> String {
    format!("{directory}/{:020}", place - place % FILE_BYTES)
}

pub(crate) fn overwrite(broker: &Broker, name: &str, at: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(broker.store().join(name));
    let file = file.unwrap();
    file.write_all_at(bytes, at).unwrap();
    file.sync_all().unwrap();
}

pub(crate) fn flip(broker: &Broker, name: &str, at: u64) {
    let byte = fs::read(broker.store().join(name)).unwrap()[at as usize];
    overwrite(broker, name, at, &[byte ^ 4]);
}

/// Flips a bit of the log.
pub(crate) fn flip_at(broker: &Broker, place: u64) {
    flip(broker, &name("commitlog", place), place % FILE_BYTES);
}

/// The exit code, stdout and stderr of `ullage store ACTION DIRECTORY OPTIONS`.
pub(crate) fn run(action: &str, directory: &Path, options: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ullage"));
    command.args(["store", action]).arg(directory);
    let output = command.args(options.split_whitespace()).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

#[track_caller]
pub(crate) fn verify(broker: &Broker) -> Value {
    let (code, out, err) = run("verify", &broker.store(), "--json");
    let report: Value = serde_json::from_str(&out).expect(&err);
    assert_eq!(code, i32::from(report["findings"] != 0), "{out}");
    report
}

/// The findings, as lines such as `log commitlog/00… 4096 orders 1 7..8`.
#[track_caller]
pub(crate) fn damage(broker: &Broker) -> Vec<String> {
    let line = |it: &Value| {
        let [part, file, byte, topic, queue, from, to] =
            ["part", "file", "byte", "topic", "queue", "from", "to"].map(|name| &it[name]);
        let line = format!("{part} {file} {byte} {topic} {queue} {from}..{to}");
        line.replace('"', "")
            .replace(" null..null", "")
            .replace(" null", "")
    };
    let report = verify(broker);
    Vec::from_iter(report["damage"].as_array().unwrap().iter().map(line))
}

/// The line of [`damage`] for a message that [`fill`] sent.
pub(crate) fn lost(places: &[u64], offset: usize) -> String {
    let (place, next) = (places[offset], offset + 1);
    let (file, byte) = (name("commitlog", place), place % FILE_BYTES);
    format!("log {file} {byte} orders 1 {offset}..{next}")
}

#[track_caller]
pub(crate) fn dump(broker: &Broker, options: &str) -> Vec<Value> {
    let (code, out, err) = run("dump", &broker.store(), &format!("{options} --json"));
    assert_eq!(code, 0, "{err}");
    Vec::from_iter(out.lines().map(|line| serde_json::from_str(line).unwrap()))
}

/// Every name under a directory, with its length and the time of its last change.
pub(crate) fn listing(directory: &Path) -> Vec<(PathBuf, u64, std::time::SystemTime)> {
    let stat = fs::metadata(directory).unwrap();
    let mut all = vec![(directory.to_owned(), stat.len(), stat.modified().unwrap())];
    for entry in fs::read_dir(directory).into_iter().flatten() {
        all.extend(listing(&entry.unwrap().path()));
    }
    all.sort();
    all
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
