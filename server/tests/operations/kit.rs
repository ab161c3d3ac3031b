//! What these tests share.

use serde_json::Value;
use ullage_protocol::client::Connection;
pub(crate) use ullage_testkit::talk::*;
use ullage_testkit::{Broker, broker};

pub(crate) const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring");
pub(crate) const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Untroubled by how full this machine's disk is.
pub(crate) fn small_broker() -> Broker {
    broker!()
        .with("mappedFileSizeCommitLog", 1 << 20)
        .with("diskMinFreeBytes", "1MiB")
}

/// Sends messages to a queue, of which every tenth has the tag `paid`.
pub(crate) async fn send_mixed(client: &Connection, queue: i32, count: usize) {
    let tag = |number: usize| if number % 10 == 9 { "paid" } else { "other" };
    let all = Vec::from_iter((0..count).map(|number| message("m").tag(tag(number))));
    for batch in all.chunks(1000) {
        client.send_batch(TOPIC, queue, batch).await.unwrap();
    }
}

/// The status and the body of an answer from the admin port.
pub(crate) fn get(broker: &Broker, path: &str) -> (u16, String) {
    broker.get(path).expect("the admin port does not answer")
}

/// The summary, the evidence and the remedy of a row of `ullage lag --json`.
#[track_caller]
pub(crate) fn assert_tells(row: &Value, parts: &[&str]) {
    let text =
        format!("{} {} {}", row["summary"], row["evidence"], row["remedy"]).replace("\\\"", "");
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {row:#}");
    }
}
