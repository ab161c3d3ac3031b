//! Finds messages by log offset and by key. Indexes only propose: each record is checked itself.
//!
//! Look-ups read on the blocking pool, so that they take no room in the shards' caches.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio::sync::Semaphore;
use ullage_engine::deferred::LogReader;
use ullage_engine::record::{Record, properties};
use ullage_engine::{Catalog, LogOffset, QueueKey, ReadRequest, Timestamp};

use crate::broker::budget::LONG_ANSWER_BYTES;
use crate::broker::shard::Shards;
use crate::error::{ErrorKind, RequestError, quote};
use crate::process::blocking;

const READS_AT_ONCE: usize = 4;
const MAX_MESSAGES: usize = 1024;
const MAX_BYTES: usize = 15 << 20;
const CANDIDATES_AT_ONCE: usize = 256;
/// A key that so many records have outside the time range is refused, not half answered.
const MAX_CANDIDATES: usize = 1 << 17;

pub(crate) struct KeyQuery {
    pub(crate) topic: Arc<str>,
    pub(crate) key: Arc<str>,
    pub(crate) times: RangeInclusive<Timestamp>,
    pub(crate) max_messages: usize,
}

pub(crate) struct Lookups {
    shards: Shards,
    catalog: Catalog,
    /// Reads take turns, which leaves threads of the pool for saving files.
    reads: Semaphore,
    /// One search at a time may gather a long answer.
    long_search: tokio::sync::Mutex<()>,
}

impl Lookups {
    pub(super) fn new(shards: &Shards, catalog: &Catalog) -> Self {
        Self {
            shards: shards.clone(),
            catalog: catalog.clone(),
            reads: Semaphore::new(READS_AT_ONCE),
            long_search: tokio::sync::Mutex::new(()),
        }
    }

    /// Returns the message that begins at `offset`.
    pub(crate) async fn record_at(&self, offset: LogOffset) -> Result<Vec<u8>, RequestError> {
        let bytes = self.find_record(offset).await?;
        bytes.ok_or_else(|| RequestError::no_message(offset))
    }

    pub(crate) async fn find_record(
        &self,
        offset: LogOffset,
    ) -> Result<Option<Vec<u8>>, RequestError> {
        let _turn = self.reads.acquire().await;
        let catalog = self.catalog.clone();
        let bytes = blocking(move || catalog.read_record(offset))
            .await
            .map_err(RequestError::unavailable)?;
        let Some(claim) = bytes.as_deref().and_then(Record::parse) else {
            return Ok(None);
        };
        // A body can imitate a record, so the queue that it names must agree.
        let queue = QueueKey::new(claim.topic(), claim.queue_id());
        let found = self
            .shards
            .read(ReadRequest::listing(queue, claim.queue_offset(), 1))
            .await
            .map_err(RequestError::unavailable)?;
        let is_listed = found
            .listed
            .first()
            .is_some_and(|entry| entry.log_offset == offset);
        Ok(bytes.filter(|_| is_listed))
    }

    /// Returns the records that have the key, newest first, and where the newest is.
    pub(crate) async fn by_key(
        &self,
        query: KeyQuery,
    ) -> Result<(Vec<u8>, LogOffset), RequestError> {
        let KeyQuery {
            topic,
            key,
            times,
            max_messages,
        } = query;
        let (wanted, mut turn) = (max_messages.min(MAX_MESSAGES), None);
        let (mut body, mut count, mut newest, mut before) =
            (Vec::new(), 0, None, LogOffset(u64::MAX));
        'search: for page in 0.. {
            let candidates = self.candidates(&topic, &key, &times, before).await?;
            if page * CANDIDATES_AT_ONCE >= MAX_CANDIDATES {
                return Err(RequestError::failed(
                    "too many messages have that key; give a time range that ends later",
                ));
            }
            for &offset in &candidates {
                let mut bytes = self.find_record(offset).await?;
                if turn.is_none()
                    && body.len() + bytes.as_ref().map_or(0, Vec::len) > LONG_ANSWER_BYTES
                {
                    // Held during the wait, the record would be memory that nothing bounds.
                    drop(bytes);
                    turn = Some(self.long_search.lock().await);
                    bytes = self.find_record(offset).await?;
                }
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
        let newest = newest.ok_or_else(|| RequestError::new(ErrorKind::NotFound, remark()))?;
        Ok((body, newest))
    }

    /// Lists the last records below `before` that may have the key, last first.
    async fn candidates(
        &self,
        topic: &Arc<str>,
        key: &Arc<str>,
        times: &RangeInclusive<Timestamp>,
        before: LogOffset,
    ) -> Result<Vec<LogOffset>, RequestError> {
        let _turn = self.reads.acquire().await;
        // Shards first: an index leaves their memory only once the catalog has it.
        let (name, word) = (Arc::clone(topic), Arc::clone(key));
        let mut offsets = self
            .shards
            .gather(move |shard| {
                shard
                    .engine
                    .find_key(&name, &word, before, CANDIDATES_AT_ONCE)
            })
            .await;
        let (catalog, topic, key, times) = (
            self.catalog.clone(),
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
