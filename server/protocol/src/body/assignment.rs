//! How a consumer asks a broker which queues are its own.

use serde::{Deserialize, Serialize};

use super::{MessageModel, MessageQueue, RequestMode};

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AssignmentRequest {
    pub topic: String,
    pub consumer_group: String,
    pub client_id: String,
    pub strategy_name: String,
    pub message_model: MessageModel,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignments {
    /// With `None`, the consumer keeps what it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_queue_assignments: Option<Vec<Assignment>>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignment {
    /// Queue −1 stands for all of that broker's.
    pub message_queue: MessageQueue,
    pub mode: RequestMode,
}
