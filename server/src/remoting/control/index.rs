//! `mqadmin queryCq`: what the index has of a queue's messages.

use serde_json::json;
use ullage_engine::{Listed, QueueKey, QueueOffset};
use ullage_protocol::Fields;

use super::clients::wire_subscription;
use super::{Handler, Outcome};
use crate::account::rights::{GET, GET_TOPIC};
use crate::error::{RequestError, quote};
use crate::serving::answer::Answer;

const MAX_ENTRIES: u64 = 10_000;

impl Handler<'_> {
    /// An offset outside the queue gets its bounds and no entries.
    pub(super) async fn index_entries(&self, fields: &Fields<'_>) -> Outcome {
        let (topic, group) = (fields.text("topic")?, fields.get("consumerGroup"));
        self.check_access(|account| match group {
            Some(group) => account.check(|it| it.check_both(group, topic, GET)),
            None => account.check_topic(topic, GET_TOPIC),
        })?;
        let (queues, id) = (&self.broker.queues, fields.parse("queueId")?);
        let (from, count): (_, u64) = (QueueOffset(fields.parse("index")?), fields.parse("count")?);
        if id >= queues.queue_count(topic)? {
            return Err(RequestError::invalid(format!(
                "topic {topic} has no queue {id}; `mqadmin topicStatus` lists its queues"
            )));
        }
        if count > MAX_ENTRIES {
            return Err(RequestError::invalid(format!(
                "the count is {count}; ask for at most {MAX_ENTRIES} entries at a time"
            )));
        }
        let queue = QueueKey::new(topic, id);
        let bounds = queues.bounds(&queue).await;
        let listed = match (bounds.start..bounds.end).contains(&from) {
            true => (queues.list(&queue, from..QueueOffset(from.0 + count))).await?,
            false => Vec::new(),
        };
        let describe = |(entry, shown): (&Listed, u64)| {
            // The tool numbers the entries by counting, which goes wrong after a lost message.
            let note = (entry.offset.0 != shown).then(|| format!("offset {}", entry.offset));
            json!({
                "physicOffset": entry.log_offset.0,
                "physicSize": entry.size,
                "tagsCode": entry.tag_hash,
                "msg": note,
            })
        };
        let members = self.broker.groups.members();
        let subscription = group.and_then(|it| members.group(it)?.subscriptions.get(topic));
        let absent = group.filter(|_| subscription.is_none());
        Ok(Answer::json(&json!({
            "minQueueIndex": bounds.start.0,
            "maxQueueIndex": bounds.end.0,
            "queueData": Vec::from_iter(listed.iter().zip(from.0..bounds.end.0).map(describe)),
            "subscriptionData": subscription.map(|it| wire_subscription(topic, it)),
            "filterData": absent.map(|it| format!("no member of {} reads {topic}", quote(it))),
        })))
    }
}
