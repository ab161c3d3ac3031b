//! The handle with which a producer cancels its timer, in RocketMQ's form.

use std::net::SocketAddr;

use base64::Engine;
use ullage_engine::deferred::records::{TIMER_CANCELS, Wait};
use ullage_engine::record::{Draft, Illegal, Message, properties};
use ullage_engine::{LogOffset, Timestamp};

pub(crate) struct RecallHandle {
    pub(crate) topic: String,
    pub(crate) broker_name: String,
    pub(crate) due: Timestamp,
    pub(crate) unique_key: String,
}

impl RecallHandle {
    const TEXT: base64::engine::GeneralPurpose = base64::engine::general_purpose::URL_SAFE;

    pub(crate) fn encode(&self) -> String {
        Self::TEXT.encode(format!(
            "v1 {} {} {} {}",
            self.topic, self.broker_name, self.due.0, self.unique_key
        ))
    }

    pub(crate) fn decode(text: &str) -> Option<Self> {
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

    /// Drafts the timer that cancels this one.
    pub(crate) fn cancellation(
        &self,
        now: Timestamp,
        born_host: SocketAddr,
        store_host: SocketAddr,
    ) -> Result<Draft, Illegal> {
        let message = Message {
            topic: &self.topic,
            queue_id: 0,
            flag: 0,
            sys_flag: 0,
            born_at: now,
            born_host,
            store_host,
            reconsume_times: 0,
            prepared_offset: LogOffset(0),
            body: b"0",
        };
        let (mut draft, mut list) = (Draft::default(), Vec::new());
        let target = format!("{}+{}", self.topic, self.unique_key);
        properties::push(&mut list, TIMER_CANCELS, target);
        Wait::Until(self.due).draft(&mut draft, &message, &[&list])?;
        Ok(draft)
    }
}
