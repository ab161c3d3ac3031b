//! Decides how long a message that a consumer sent back waits, and drafts its copy. It does no I/O.

use std::net::SocketAddr;

use ullage_engine::LogOffset;
use ullage_engine::deferred::records::{DELAY_LEVEL, Wait};
use ullage_engine::record::MessageId;
use ullage_engine::record::{Draft, Illegal, Message, Record, properties};

const RETRY_TOPIC: &str = "RETRY_TOPIC";
const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";
/// RocketMQ turns this off in each retry. It has no effect here.
const WAITS_FOR_DISK: &str = "WAIT";
/// With no level asked for, the first retry waits at this one, and each later one a level longer.
const FIRST_RETRY_LEVEL: i64 = 3;

/// A consumer has failed the message at `offset`.
pub(crate) struct SendBack {
    pub(crate) group: String,
    pub(crate) offset: LogOffset,
    /// Zero leaves the level to the broker, and less asks for a dead letter.
    pub(crate) level: i64,
    /// How many retries the consumer allows, in place of its group's limit.
    pub(crate) limit: Option<i32>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Retry {
    After(Wait),
    DeadLetter,
}

impl SendBack {
    /// `retries` is how many the message has had, and `levels` is how many delay levels there are.
    pub(crate) fn decide(&self, retries: i32, group_limit: i32, levels: usize) -> Retry {
        match self.level {
            _ if retries >= self.limit.unwrap_or(group_limit) => Retry::DeadLetter,
            ..0 => Retry::DeadLetter,
            0 => Retry::After(Wait::level(FIRST_RETRY_LEVEL + i64::from(retries), levels)),
            level => Retry::After(Wait::level(level, levels)),
        }
    }
}

impl Retry {
    /// Drafts the copy of `record` for a retry or dead-letter topic of so many queues.
    pub(crate) fn draft(
        self,
        record: &Record<'_>,
        (topic, queues): (&str, u32),
        store_host: SocketAddr,
    ) -> Result<Draft, Illegal> {
        let given = record.message();
        let mut list = properties::without(record.properties(), &[DELAY_LEVEL, WAITS_FOR_DISK]);
        properties::push(&mut list, WAITS_FOR_DISK, "false");
        if record.property(RETRY_TOPIC).is_none() {
            properties::push(&mut list, RETRY_TOPIC, given.topic);
        }
        if record.property(ORIGIN_ID).is_none() {
            let id = MessageId {
                host: given.store_host,
                log_offset: record.log_offset().0,
            };
            properties::push(&mut list, ORIGIN_ID, id.to_string());
        }
        let spread = given.queue_id.wrapping_add(record.queue_offset().0 as u32);
        let message = Message {
            topic,
            queue_id: spread % queues.max(1),
            store_host,
            reconsume_times: given.reconsume_times.saturating_add(1),
            prepared_offset: LogOffset(0),
            ..given
        };
        let mut draft = Draft::default();
        match self {
            Self::After(wait) => wait.draft(&mut draft, &message, &[&list])?,
            Self::DeadLetter => {
                properties::push(&mut list, DELAY_LEVEL, "0");
                draft.push(&message, &[&list])?;
            }
        }
        Ok(draft)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(level: i64, limit: Option<i32>, retries: i32) -> Retry {
        let send_back = SendBack {
            group: "billing".into(),
            offset: LogOffset(0),
            level,
            limit,
        };
        send_back.decide(retries, 16, 18)
    }

    #[test]
    fn retries_climb_from_the_third_level_to_the_last_unless_the_consumer_names_one() {
        for (level, retries, expected) in
            [(0, 0, 3), (0, 1, 4), (0, 50, 18), (2, 9, 2), (99, 0, 18)]
        {
            let retry = decide(level, Some(100), retries);
            assert_eq!(retry, Retry::After(Wait::Level(expected)));
        }
    }

    #[test]
    fn a_message_is_dead_at_the_consumers_limit_or_else_the_groups_or_when_asked() {
        for (level, limit, retries) in [(0, Some(2), 2), (5, None, 16), (-1, None, 0)] {
            assert_eq!(decide(level, limit, retries), Retry::DeadLetter);
        }
        assert_ne!(decide(0, None, 15), Retry::DeadLetter);
    }
}
