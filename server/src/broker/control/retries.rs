//! A consumer sends a message back, and a producer recalls its timer.

use std::time::Duration;

use ullage_engine::deferred::LogAccess;
use ullage_engine::deferred::records::{self, Wait};
use ullage_engine::record::{Draft, Message, Record, properties};
use ullage_engine::{LogOffset, QueueKey};
use ullage_protocol::body::{PERM_WRITE, TopicConfig};
use ullage_protocol::{Fields, MessageId, response};

use super::Control;
use super::requests::Outcome;
use crate::broker::audit::Requester;
use crate::broker::names;
use crate::broker::peer::{Answer, Peer};
use crate::broker::recall::RecallHandle;
use crate::broker::refused::Refused;
use crate::broker::validator::MessageValidator;

const RETRY_TOPIC: &str = "RETRY_TOPIC";
const ORIGIN_ID: &str = "ORIGIN_MESSAGE_ID";
/// RocketMQ turns this off in each retry. It has no effect here.
const WAITS_FOR_DISK: &str = "WAIT";
/// With no level asked for, the first retry waits at this one, and each later one a level longer.
const FIRST_RETRY_LEVEL: i64 = 3;
/// Go clients take any answer for success, and lose the retry. They do notice a time-out, after
/// 3 seconds, so a refusal is not sent before that.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(100);

impl Control {
    pub(super) async fn send_back(&self, fields: &Fields<'_>, by: &Requester) -> Outcome {
        let (group, offset) = (fields.text("group")?, LogOffset(fields.parse("offset")?));
        let (level, limit) = (
            fields.parse("delayLevel")?,
            fields.optional("maxReconsumeTimes")?,
        );
        let deadline = self.node.clock.steady() + PATIENCE;
        loop {
            match self.retry(group, offset, level, limit, by).await {
                Err(Refused {
                    code: response::SERVICE_NOT_AVAILABLE | response::NO_PERMISSION,
                    ..
                }) if self.node.clock.steady() < deadline => {
                    tokio::time::sleep(PAUSE).await;
                }
                outcome => return outcome.map(|()| Answer::success()),
            }
        }
    }

    async fn retry(
        &self,
        group: &str,
        offset: LogOffset,
        level: i64,
        limit: Option<i32>,
        by: &Requester,
    ) -> Result<(), Refused> {
        let retry_topic = names::retry_topic(group)?;
        let config = self.ensure_group(group, by).await?;
        if config.retry_queue_nums == 0 {
            // That is how a group turns retries off.
            return Ok(());
        }
        if let Ok((_, topic)) = self.node.topic(&retry_topic)
            && topic.perm & PERM_WRITE == 0
        {
            return Err(Refused::no_writing(&retry_topic));
        }
        let bytes = self.record_at(offset).await?;
        let record = Record::parse(&bytes).expect("it was verified");
        let given = record.message();
        let mut list =
            properties::without(record.properties(), &[records::DELAY_LEVEL, WAITS_FOR_DISK]);
        properties::push(&mut list, WAITS_FOR_DISK, "false");
        let id = MessageId {
            host: given.store_host,
            log_offset: offset.0,
        }
        .to_string();
        for (name, value) in [(RETRY_TOPIC, given.topic), (ORIGIN_ID, &id)] {
            if record.property(name).is_none() {
                properties::push(&mut list, name, value);
            }
        }

        let is_dead = level < 0 || given.reconsume_times >= limit.unwrap_or(config.retry_max_times);
        let (topic, queues) = if is_dead {
            (names::dead_letter_topic(group), 1)
        } else {
            (retry_topic, config.retry_queue_nums)
        };
        self.ensure_topic(TopicConfig::new(&topic, queues), by)
            .await?;
        let spread = given.queue_id.wrapping_add(record.queue_offset().0 as u32);
        let message = Message {
            topic: &topic,
            queue_id: self.node.destination(&topic, spread).unwrap_or(0),
            store_host: self.node.store_host,
            reconsume_times: given.reconsume_times.saturating_add(1),
            prepared_offset: LogOffset(0),
            ..given
        };
        let mut draft = Draft::default();
        if is_dead {
            properties::push(&mut list, records::DELAY_LEVEL, "0");
            draft.push(&message, &[&list])?;
        } else {
            let level = if level == 0 {
                FIRST_RETRY_LEVEL + i64::from(given.reconsume_times)
            } else {
                level
            };
            MessageValidator {
                node: &self.node,
                now: self.node.now(),
            }
            .level(level)
            .draft(&mut draft, &message, &[&list])?;
        }
        let bytes = draft.size();
        self.node.append(draft).await?;
        self.count_sent_back(&topic, bytes);
        let (group, queue) = (group.to_owned(), QueueKey::new(given.topic, given.queue_id));
        let owner = self.node.owner(&queue);
        self.node
            .on_shard(owner, move |shard| {
                shard.offsets.note_send_back(&group, &queue, is_dead)
            })
            .await;
        Ok(())
    }

    pub(super) async fn recall(&self, fields: &Fields<'_>, peer: &Peer) -> Outcome {
        let settings = &self.node.settings;
        if !settings.features.recall {
            return Err(Refused::new(
                response::NO_PERMISSION,
                "recalls are off: recallMessageEnable=false",
            ));
        }
        let (topic, _) = self.node.topic(fields.text("topic")?)?;
        let refuse = |remark| Refused::new(response::ILLEGAL_OPERATION, remark);
        let handle = RecallHandle::decode(fields.text("recallHandle")?)
            .filter(|handle| *handle.topic == *topic && handle.broker_name == settings.broker_name)
            .ok_or_else(|| {
                refuse(
                    "that is no handle of this topic and broker; use the one in the send's answer",
                )
            })?;
        let now = self.node.now();
        if handle.due <= now
            || handle.due.since(now) > settings.features.max_timer_delay + Duration::from_secs(1)
        {
            return Err(refuse(
                "that timer's due time has passed, so it cannot be recalled",
            ));
        }
        let message = Message {
            topic: &topic,
            queue_id: 0,
            flag: 0,
            sys_flag: 0,
            born_at: now,
            born_host: peer.address,
            store_host: self.node.store_host,
            reconsume_times: 0,
            prepared_offset: LogOffset(0),
            body: b"0",
        };
        let (mut draft, mut list) = (Draft::default(), Vec::new());
        properties::push(
            &mut list,
            records::TIMER_CANCELS,
            format!("{topic}+{}", handle.unique_key),
        );
        Wait::Until(handle.due).draft(&mut draft, &message, &[&list])?;
        self.node.append(draft).await?;
        Ok(Answer::success().field("msgId", handle.unique_key))
    }
}
