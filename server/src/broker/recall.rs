//! The handle with which a producer cancels its timer, in RocketMQ's form.

use base64::Engine;
use ullage_engine::Timestamp;

pub(super) struct RecallHandle {
    pub(super) topic: String,
    pub(super) broker_name: String,
    pub(super) due: Timestamp,
    pub(super) unique_key: String,
}

impl RecallHandle {
    const TEXT: base64::engine::GeneralPurpose = base64::engine::general_purpose::URL_SAFE;

    pub(super) fn encode(&self) -> String {
        Self::TEXT.encode(format!(
            "v1 {} {} {} {}",
            self.topic, self.broker_name, self.due.0, self.unique_key
        ))
    }

    pub(super) fn decode(text: &str) -> Option<Self> {
        let text = String::from_utf8(Self::TEXT.decode(text).ok()?).ok()?;
        let ["v1", topic, broker_name, due, unique_key] =
            text.splitn(5, ' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            topic: topic.into(),
            broker_name: broker_name.into(),
            due: Timestamp(due.parse().ok()?),
            unique_key: unique_key.into(),
        })
    }
}
