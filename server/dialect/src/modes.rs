//! Whether a group pulls or pops a topic, where the broker shares out the queues.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The variants are in Java's order.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RequestMode {
    #[default]
    Pull,
    Pop,
}

/// What `mqadmin setConsumeMode` sets.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModeConfig {
    pub topic: String,
    pub consumer_group: String,
    pub mode: RequestMode,
    /// A member also pops the queues of so many others. With zero or less, it pops all.
    pub pop_share_queue_num: i32,
}

/// The shape of `messageRequestMode.json`.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModeTable {
    /// By topic, and then by group.
    pub message_request_mode_map: BTreeMap<String, BTreeMap<String, ModeConfig>>,
}
