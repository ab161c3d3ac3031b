//! Offsets by queue, as admin tools ask for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::queue::{MessageQueue, keyed};
use crate::{Language, json};

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicStats {
    #[serde(serialize_with = "keyed::serialize")]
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
    #[serde(serialize_with = "keyed::serialize")]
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
    /// Only Ullage gives this, and only for a group that pops. It is the group's offset, while
    /// `consumer_offset` then lies as far below `pull_offset` as there are messages in flight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pop_offset: Option<i64>,
}

/// A group's offsets after a reset. Go clients can read it only with this one member.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResetOffsets {
    #[serde(serialize_with = "keyed::serialize")]
    pub offset_table: BTreeMap<MessageQueue, i64>,
}

impl ResetOffsets {
    /// The body that tells a member. The C++ client reads only a list.
    pub fn to_vec_for(&self, member: Language) -> Vec<u8> {
        #[derive(Serialize)]
        struct Row<'a> {
            #[serde(flatten)]
            queue: &'a MessageQueue,
            offset: i64,
        }
        if member != Language::Cpp {
            return json::to_vec(self);
        }
        let rows = self.offset_table.iter();
        let rows = Vec::from_iter(rows.map(|(queue, &offset)| Row { queue, offset }));
        json::to_vec(&BTreeMap::from([("offsetTable", rows)]))
    }
}
