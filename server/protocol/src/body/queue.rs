use serde::{Deserialize, Serialize};

/// One queue of one topic on one broker.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueue {
    pub topic: String,
    pub broker_name: String,
    pub queue_id: i32,
}

/// For `#[serde(serialize_with)]` on a table whose keys are queues, written as objects.
pub(super) mod keyed {
    use std::collections::BTreeMap;

    use serde::{Serialize, Serializer};

    use super::MessageQueue;
    use crate::json;

    pub(in crate::body) fn serialize<V: Serialize, S: Serializer>(
        table: &BTreeMap<MessageQueue, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let members: Vec<_> = table
            .iter()
            .map(|(queue, value)| [json::to_vec(queue), json::to_vec(value)].join(&b':'))
            .collect();
        // `json::to_vec` copies a byte string to its output as it is.
        serializer.serialize_bytes(&[b"{", &members.join(&b',')[..], b"}"].concat())
    }
}
