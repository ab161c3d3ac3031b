//! Who is connected, what they subscribe to and which queues they hold.

use std::collections::BTreeMap;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use ullage_record::properties::tag_hash;

use super::{ConsumeFromWhere, ConsumeType, MessageModel, MessageQueue};

const TAG: &str = "TAG";

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    pub producer_data_set: Vec<ProducerData>,
    pub consumer_data_set: Vec<ConsumerData>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProducerData {
    pub group_name: String,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerData {
    pub group_name: String,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    /// Clients act on it; a broker only reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume_from_where: Option<ConsumeFromWhere>,
    pub subscription_data_set: Vec<Subscription>,
    pub unit_mode: bool,
}

/// What a group wants from a topic.
///
/// Clients also send the tags and their hashes. Java and Go hash differently, so both are
/// ignored on the way in and made from `sub_string` on the way out.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Subscription {
    pub topic: String,
    pub sub_string: String,
    pub sub_version: i64,
    /// `TAG` or `SQL92`. Go's empty one is read as `TAG`.
    #[serde(deserialize_with = "expression_type")]
    pub expression_type: String,
}

impl Subscription {
    fn tags(&self) -> Vec<&str> {
        if self.expression_type != TAG || self.sub_string == "*" {
            return Vec::new();
        }
        let tags = self.sub_string.split("||").map(str::trim);
        tags.filter(|tag| !tag.is_empty()).collect()
    }
}

impl Default for Subscription {
    fn default() -> Self {
        Self {
            topic: String::new(),
            sub_string: "*".into(),
            sub_version: 0,
            expression_type: TAG.into(),
        }
    }
}

impl Serialize for Subscription {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tags = self.tags();
        let codes: Vec<_> = tags.iter().copied().map(tag_hash).collect();
        let mut object = serializer.serialize_struct("Subscription", 6)?;
        object.serialize_field("topic", &self.topic)?;
        object.serialize_field("subString", &self.sub_string)?;
        object.serialize_field("subVersion", &self.sub_version)?;
        object.serialize_field("expressionType", &self.expression_type)?;
        object.serialize_field("tagsSet", &tags)?;
        object.serialize_field("codeSet", &codes)?;
        object.end()
    }
}

fn expression_type<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    Ok(if name.is_empty() { TAG.into() } else { name })
}

/// Asks whether the broker can evaluate a filter.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckFilter {
    pub client_id: String,
    pub group: String,
    pub subscription_data: Subscription,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerIdList {
    pub consumer_id_list: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupList {
    pub group_list: Vec<String>,
}

/// A group's live members.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerConnection {
    pub connection_set: Vec<ConnectionInfo>,
    /// Subscriptions by topic.
    pub subscription_table: BTreeMap<String, Subscription>,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consume_from_where: Option<ConsumeFromWhere>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConnectionInfo {
    pub client_id: String,
    pub client_addr: String,
    /// A [`Language::name`](crate::Language::name).
    pub language: String,
    pub version: i32,
    /// Only Ullage gives this, for a gRPC client.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_pops: bool,
}

/// Asks to lock queues, or to unlock them.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LockRequest {
    pub consumer_group: String,
    pub client_id: String,
    pub mq_set: Vec<MessageQueue>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LockResponse {
    #[serde(rename = "lockOKMQSet")]
    pub lock_ok_mq_set: Vec<MessageQueue>,
}
