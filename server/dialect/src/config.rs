//! Topics and groups, as admin requests and the files under `config/` hold them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{MASTER_ID, PERM_READ, PERM_WRITE, RetryPolicyType, TopicFilterType};

/// The shape of `topics.json`.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicTable {
    pub data_version: DataVersion,
    pub topic_config_table: BTreeMap<String, TopicConfig>,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfig {
    pub topic_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    pub topic_filter_type: TopicFilterType,
    pub topic_sys_flag: i32,
    pub order: bool,
    pub attributes: BTreeMap<String, String>,
}

impl TopicConfig {
    /// A topic that can be read and written.
    pub fn new(name: impl Into<String>, queue_count: u32) -> Self {
        Self {
            topic_name: name.into(),
            read_queue_nums: queue_count,
            write_queue_nums: queue_count,
            perm: PERM_READ | PERM_WRITE,
            topic_filter_type: TopicFilterType::SingleTag,
            topic_sys_flag: 0,
            order: false,
            attributes: BTreeMap::new(),
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::new("", 16)
    }
}

/// The shape of `subscriptionGroup.json`.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupTable {
    pub data_version: DataVersion,
    pub subscription_group_table: BTreeMap<String, GroupConfig>,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupConfig {
    pub group_name: String,
    pub consume_enable: bool,
    pub consume_from_min_enable: bool,
    pub consume_broadcast_enable: bool,
    pub consume_message_orderly: bool,
    pub retry_queue_nums: u32,
    pub retry_max_times: i32,
    pub group_retry_policy: GroupRetryPolicy,
    pub broker_id: u64,
    pub which_broker_when_consume_slowly: u64,
    pub notify_consumer_ids_changed_enable: bool,
    pub consume_timeout_minute: i32,
    pub attributes: BTreeMap<String, String>,
}

impl GroupConfig {
    /// A group with RocketMQ's default settings.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            group_name: name.into(),
            consume_enable: true,
            consume_from_min_enable: true,
            consume_broadcast_enable: true,
            consume_message_orderly: false,
            retry_queue_nums: 1,
            retry_max_times: 16,
            group_retry_policy: GroupRetryPolicy::default(),
            broker_id: MASTER_ID,
            which_broker_when_consume_slowly: 1,
            notify_consumer_ids_changed_enable: true,
            consume_timeout_minute: 15,
            attributes: BTreeMap::new(),
        }
    }
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self::new("")
    }
}

/// How long a gRPC push consumer waits before each retry. All times are in milliseconds.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupRetryPolicy {
    /// If the policy of this kind is missing, RocketMQ's default steps apply.
    #[serde(rename = "type")]
    pub kind: RetryPolicyType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exponential_retry_policy: Option<ExponentialRetryPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customized_retry_policy: Option<CustomizedRetryPolicy>,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct ExponentialRetryPolicy {
    pub initial: u64,
    pub max: u64,
    pub multiplier: u64,
}

impl Default for ExponentialRetryPolicy {
    fn default() -> Self {
        Self {
            initial: 5000,
            max: 7_200_000,
            multiplier: 2,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct CustomizedRetryPolicy {
    pub next: Vec<u64>,
}

/// Which edition of a table this is.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataVersion {
    /// Go clients cannot read one beyond `i32`.
    pub counter: i64,
    pub timestamp: i64,
    pub state_version: i64,
}
