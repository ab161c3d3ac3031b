//! Offsets by queue, as admin tools ask for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::queue::{MessageQueue, keyed};

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicStats {
    #[serde(with = "keyed")]
    pub offset_table: BTreeMap<MessageQueue, QueueStats>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStats {
    pub min_offset: i64,
    pub max_offset: i64,
    pub last_update_timestamp: i64,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumeStats {
    pub consume_tps: f64,
    #[serde(with = "keyed")]
    pub offset_table: BTreeMap<MessageQueue, QueueProgress>,
}

/// How far a group has come in one queue.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueProgress {
    pub broker_offset: i64,
    pub consumer_offset: i64,
    pub pull_offset: i64,
    /// When the last consumed message was stored.
    pub last_timestamp: i64,
}

/// A group's offsets after a reset. Go clients can read it only with this one member.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResetOffsets {
    #[serde(with = "keyed")]
    pub offset_table: BTreeMap<MessageQueue, i64>,
}
