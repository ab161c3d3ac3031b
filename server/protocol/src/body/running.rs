//! What a consumer says of itself when it is asked.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::MessageQueue;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunningInfo {
    /// Its settings.
    properties: BTreeMap<String, String>,
    /// The queues that it has, on all brokers.
    pub mq_table: BTreeMap<MessageQueue, QueueState>,
    /// The key is a topic.
    pub status_table: BTreeMap<String, ConsumeStatus>,
}

impl RunningInfo {
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueState {
    /// Pulled and not finished.
    pub cached_msg_count: u32,
    pub cached_msg_min_offset: i64,
    /// What an orderly handler has now. These are not among the cached ones.
    pub transaction_msg_count: u32,
    pub transaction_msg_min_offset: i64,
    /// This time is on the client's clock.
    pub last_consume_timestamp: i64,
    /// It is giving the queue up. Java spells it with one p.
    #[serde(alias = "droped")]
    pub dropped: bool,
}

/// Averages over the last minute, which a client renews every ten seconds.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConsumeStatus {
    #[serde(rename = "consumeRT")]
    pub handler_millis: f64,
    #[serde(rename = "consumeOKTPS")]
    pub ok_per_second: f64,
    #[serde(rename = "consumeFailedTPS")]
    pub failed_per_second: f64,
}
