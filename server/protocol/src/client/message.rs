//! A message that a client has received.

use std::net::SocketAddr;

use bytes::Bytes;
use ullage_record::{Record, properties};

use crate::{MessageId, WireError};

const COMPRESSED_FLAG: i32 = 0x1;

/// A stored message, as a broker serves it. Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Message {
    pub topic: String,
    pub queue_id: i32,
    pub queue_offset: u64,
    pub log_offset: u64,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_timestamp: i64,
    pub born_host: SocketAddr,
    pub store_timestamp: i64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub prepared_transaction_offset: i64,
    /// The body is as stored, so it may be [compressed](Self::is_compressed).
    pub body: Bytes,
    raw_properties: String,
}

impl Message {
    /// Decodes records laid end to end, as in the answer to a pull or a look-up.
    pub fn decode_all(records: &Bytes) -> Result<Vec<Self>, WireError> {
        let (mut messages, mut at) = (Vec::new(), 0);
        while at < records.len() {
            let record = Record::parse_served(&records[at..]).ok_or(WireError::Malformed {
                what: "message",
                at,
                problem: "the record's magic number or one of its lengths is wrong",
            })?;
            messages.push(Self::of(&record, records));
            at += record.bytes().len();
        }
        Ok(messages)
    }

    pub fn id(&self) -> MessageId {
        MessageId {
            host: self.store_host,
            log_offset: self.log_offset,
        }
    }

    /// Whether the producer compressed the body.
    pub fn is_compressed(&self) -> bool {
        self.sys_flag & COMPRESSED_FLAG != 0
    }

    /// Lists the names and values in their stored order.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
        let pairs = properties::pairs(self.raw_properties.as_bytes());
        pairs.map(move |(name, value)| (text(name), text(value)))
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        properties::get(self.raw_properties.as_bytes(), name)
    }

    pub fn tag(&self) -> Option<&str> {
        self.property(properties::TAGS)
    }

    fn of(record: &Record<'_>, records: &Bytes) -> Self {
        let message = record.message();
        Self {
            topic: message.topic.into(),
            queue_id: message.queue_id as i32,
            queue_offset: record.queue_offset().0,
            log_offset: record.log_offset().0,
            flag: message.flag,
            sys_flag: message.sys_flag,
            born_timestamp: message.born_at.0,
            born_host: message.born_host,
            store_timestamp: record.stored_at().0,
            store_host: message.store_host,
            reconsume_times: message.reconsume_times,
            prepared_transaction_offset: message.prepared_offset.0 as i64,
            body: records.slice_ref(message.body),
            raw_properties: text(record.properties()),
        }
    }
}

fn text(bytes: &[u8]) -> String {
    // The lossy conversion is several times slower on text that needs none.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into(), str::to_owned)
}
