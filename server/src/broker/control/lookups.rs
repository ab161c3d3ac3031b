//! Finds messages by log offset and by key. Indexes only propose: each record is checked itself.
//!
//! Look-ups read on the blocking pool, so that they take no room in the shards' caches.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ullage_engine::deferred::LogReader;
use ullage_engine::record::{Record, properties};
use ullage_engine::{LogOffset, QueueKey, ReadRequest, Timestamp};
use ullage_protocol::{Fields, response};

use super::Control;
use super::requests::Outcome;
use crate::broker::node::blocking;
use crate::broker::peer::Answer;
use crate::broker::refused::{Refused, quote};

const MAX_MESSAGES: i32 = 1024;
const MAX_BYTES: usize = 15 << 20;
const CANDIDATES_AT_ONCE: usize = 256;
/// A key that so many records have outside the time range is refused, not half answered.
const MAX_CANDIDATES: usize = 1 << 17;

impl Control {
    /// The message that begins at `offset`.
    pub(super) async fn record_at(&self, offset: LogOffset) -> Result<Vec<u8>, Refused> {
        let bytes = self.find_record(offset).await?;
        bytes.ok_or_else(|| Refused::no_message(offset))
    }

    async fn find_record(&self, offset: LogOffset) -> Result<Option<Vec<u8>>, Refused> {
        let _turn = self.lookups.acquire().await;
        let catalog = self.node.catalog.clone();
        let bytes = blocking(move || catalog.read_record(offset))
            .await
            .map_err(Refused::unavailable)?;
        let Some(claim) = bytes.as_deref().and_then(Record::parse) else {
            return Ok(None);
        };
        // A body can imitate a record, so the queue that it names must agree.
        let queue = QueueKey::new(claim.topic(), claim.queue_id());
        let found = self
            .node
            .read(ReadRequest::listing(queue, claim.queue_offset(), 1))
            .await
            .map_err(Refused::unavailable)?;
        let is_listed = found
            .listed
            .first()
            .is_some_and(|entry| entry.log_offset == offset);
        Ok(bytes.filter(|_| is_listed))
    }

    pub(super) async fn query_by_key(&self, fields: &Fields<'_>) -> Outcome {
        let (topic, key): (Arc<str>, Arc<str>) =
            (fields.text("topic")?.into(), fields.text("key")?.into());
        let times =
            Timestamp(fields.parse("beginTimestamp")?)..=Timestamp(fields.parse("endTimestamp")?);
        let is_unique_key = fields.get("_UNIQUE_KEY_QUERY") == Some("true");
        // Clients ask for one message by unique key, and want the first of its copies.
        let wanted = fields
            .parse::<i32>("maxNum")?
            .clamp(if is_unique_key { 32 } else { 1 }, MAX_MESSAGES);

        let (mut body, mut count, mut newest, mut before) =
            (Vec::new(), 0, None, LogOffset(u64::MAX));
        'search: for page in 0.. {
            let candidates = self.candidates(&topic, &key, &times, before).await?;
            if page * CANDIDATES_AT_ONCE >= MAX_CANDIDATES {
                return Err(Refused::failed(
                    "too many messages have that key; give a time range that ends later",
                ));
            }
            for &offset in &candidates {
                let bytes = self.find_record(offset).await?;
                let record = bytes.as_deref().and_then(Record::parse);
                let Some(record) = record.filter(|it| {
                    *it.topic() == *topic && times.contains(&it.stored_at()) && has_key(it, &key)
                }) else {
                    continue;
                };
                if count > 0 && body.len() + record.bytes().len() > MAX_BYTES {
                    break 'search;
                }
                body.extend_from_slice(record.bytes());
                newest.get_or_insert(offset);
                count += 1;
                if count == wanted {
                    break 'search;
                }
            }
            match candidates.last() {
                Some(&last) if candidates.len() == CANDIDATES_AT_ONCE => before = last,
                _ => break,
            }
        }
        let remark = || {
            format!(
                "no message of {} has the key {} in that time range",
                quote(&topic),
                quote(&key)
            )
        };
        let newest = newest.ok_or_else(|| Refused::new(response::QUERY_NOT_FOUND, remark()))?;
        // Messages are indexed as they are acknowledged, so the index is never behind.
        Ok(Answer::body(body)
            .field("indexLastUpdateTimestamp", self.node.now().0)
            .field("indexLastUpdatePhyoffset", newest.0))
    }

    /// The last records below `before` that may have the key, last first.
    async fn candidates(
        &self,
        topic: &Arc<str>,
        key: &Arc<str>,
        times: &RangeInclusive<Timestamp>,
        before: LogOffset,
    ) -> Result<Vec<LogOffset>, Refused> {
        let _turn = self.lookups.acquire().await;
        // Shards first: an index leaves their memory only once the catalog has it.
        let (name, word) = (Arc::clone(topic), Arc::clone(key));
        let mut offsets = self
            .node
            .gather(move |shard| {
                shard
                    .engine
                    .find_key(&name, &word, before, CANDIDATES_AT_ONCE)
            })
            .await;
        let (catalog, topic, key, times) = (
            self.node.catalog.clone(),
            Arc::clone(topic),
            Arc::clone(key),
            times.clone(),
        );
        offsets.extend(
            blocking(move || catalog.find_key(&topic, &key, &times, before, CANDIDATES_AT_ONCE))
                .await?,
        );
        offsets.sort_by(|a, b| b.cmp(a));
        offsets.dedup();
        offsets.truncate(CANDIDATES_AT_ONCE);
        Ok(offsets)
    }
}

fn has_key(record: &Record<'_>, key: &str) -> bool {
    let mut keys = properties::pairs(record.properties())
        .flat_map(|(name, value)| properties::keys_in(name, value));
    keys.any(|word| word == key.as_bytes())
}
