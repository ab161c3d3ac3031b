//! What these tests share.

use std::process::Command;

use serde_json::Value;
use ullage_testkit::Broker;
pub(crate) use ullage_testkit::talk::*;

/// The ledger, as lines such as `billing orders 0 20..200 expired`.
pub(crate) fn losses(broker: &Broker) -> Vec<String> {
    let output = Command::new(env!("CARGO_BIN_EXE_ullage"))
        .args(["retention", "losses", "--json"])
        .env("ULLAGE_ADMIN", broker.admin_address().to_string())
        .env_remove("ULLAGE_ADMIN_TOKEN")
        .output();
    let losses: Vec<Value> = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    Vec::from_iter(losses.iter().map(|loss| {
        let [group, topic, queue, from, to, reason] =
            ["group", "topic", "queue", "from", "to", "reason"].map(|name| &loss[name]);
        format!("{group} {topic} {queue} {from}..{to} {reason}").replace('"', "")
    }))
}
