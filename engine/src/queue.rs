//! Defines a queue's name, its owner and its extent.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::QueueOffset;
use crate::deferred::records::{HALF_TOPIC, OP_TOPIC};
use crate::record::Record;

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct QueueKey {
    pub topic: Arc<str>,
    #[serde(rename = "queue")]
    pub id: u32,
}

/// Finds a [`QueueKey`] in a map without allocating one.
#[derive(Clone, Copy, Hash)]
pub(crate) struct QueueRef<'a> {
    pub(crate) topic: &'a str,
    pub(crate) id: u32,
}

/// This says which offsets of a queue exist: `floor <= start <= end`, and none of them ever falls.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Bounds {
    /// The topic's present life began here. It is above zero once the topic was deleted and made again.
    pub floor: QueueOffset,
    /// This is the oldest message that has not expired.
    pub start: QueueOffset,
    /// This is one past the newest acknowledged message.
    pub end: QueueOffset,
}

/// Returns the shard that owns a queue. Nothing stored depends on it.
pub fn shard_of(topic: &str, queue_id: u32, shards: usize) -> usize {
    if shards == 1 {
        return 0;
    }
    // Then a resolution is never in an older file than its half message, and never expires first.
    let topic = if topic == OP_TOPIC { HALF_TOPIC } else { topic };
    (crc32fast::hash(topic.as_bytes()) as usize + queue_id as usize) % shards
}

impl QueueKey {
    pub fn new(topic: impl Into<Arc<str>>, id: u32) -> Self {
        Self {
            topic: topic.into(),
            id,
        }
    }

    pub(crate) fn of(record: &Record<'_>) -> Self {
        QueueRef::of(record).to_key()
    }

    pub fn shard(&self, shards: usize) -> usize {
        shard_of(&self.topic, self.id, shards)
    }

    pub(crate) fn borrowed(&self) -> QueueRef<'_> {
        QueueRef {
            topic: &self.topic,
            id: self.id,
        }
    }
}

impl<'a> QueueRef<'a> {
    pub(crate) fn of(record: &Record<'a>) -> Self {
        Self {
            topic: record.topic(),
            id: record.queue_id(),
        }
    }

    pub(crate) fn to_key(self) -> QueueKey {
        QueueKey::new(self.topic, self.id)
    }
}

impl Bounds {
    pub(crate) fn raise_to(&mut self, other: Self) {
        self.floor = self.floor.max(other.floor);
        self.start = self.start.max(other.start).max(self.floor);
        self.end = self.end.max(other.end).max(self.start);
    }
}

impl Hash for QueueKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.borrowed().hash(state);
    }
}

impl indexmap::Equivalent<QueueKey> for QueueRef<'_> {
    fn equivalent(&self, key: &QueueKey) -> bool {
        self.id == key.id && *self.topic == *key.topic
    }
}

impl fmt::Display for QueueKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} queue {}", self.topic.escape_debug(), self.id)
    }
}
