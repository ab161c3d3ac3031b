//! What these tests share.

use std::process::Command;

use serde_json::Value;
use ullage_protocol::client::{Message, NewMessage};
use ullage_testkit::Broker;
pub(crate) use ullage_testkit::talk::*;

/// The ledger, as lines such as `billing orders 0 20..200 expired`, or for messages that never
/// arrived, `3 for orders in rmq_sys_wheel_timer 0 2..9 topic-deleted`.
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
        let whose = match loss.get("waited_in") {
            Some(waited_in) => format!("{} for {topic} in {waited_in}", loss["messages"]),
            None => format!("{group} {topic}"),
        };
        format!("{whose} {queue} {from}..{to} {reason}").replace('"', "")
    }))
}

/// A new message with all the properties of one that was delivered.
pub(crate) fn copy_of(message: &Message, body: &str) -> NewMessage {
    let properties = message.properties();
    properties.fold(NewMessage::new(body.to_owned()), |it, (name, value)| {
        it.property(name, value)
    })
}
