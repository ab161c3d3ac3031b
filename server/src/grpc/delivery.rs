//! Turns a stored record into a message for a client. SDKs differ in the codecs that they know, so
//! the body is decompressed here.

use std::fmt::Write;

use bytes::Bytes;
use md5::{Digest as _, Md5};
use ullage_engine::deferred::records::{DELAY_LEVEL, IS_HALF, TIMER_DUE};
use ullage_engine::record::properties::{self, KEYS, TAGS, UNIQUE_KEY};
use ullage_engine::record::{MessageId, Record};
use ullage_messaging::{
    DeadLetterQueue, Digest, DigestType, Encoding, Message, MessageType, Resource,
    SystemProperties, Timestamp,
};

use super::link::Link;
use super::properties::{
    BORN_HOST, DELIVERY_TIME, FIRST_CHECK, MESSAGE_GROUP, TRACE_CONTEXT, is_reserved,
};
use crate::broker::budget::MemoryPermit;
use crate::compression::{decompress, is_compressed};
use crate::names::DEAD_LETTER_PREFIX;

/// A shard converts a body up to this length by itself, in well under a millisecond.
pub(super) const SHORT_BODY_BYTES: usize = 64 << 10;

/// `record` must be a whole one. The permit is for a body that has grown long.
pub(super) async fn message(link: &Link, record: Bytes) -> (Message, Option<MemoryPermit>) {
    if let Some(message) = short_message(&record) {
        return (message, None);
    }
    let context = link.context();
    let limit = context.settings.initial.max_message_bytes as usize;
    let permit = match is_compressed(parse(&record).message().sys_flag) {
        true => Some(context.budget.long_answers.take(limit).await),
        false => None,
    };
    let convert = move || {
        // Some SDKs can read what is too long for the broker. The others report it as corrupt.
        let as_stored = || {
            convert(
                &record,
                (record.slice_ref(parse(&record).body()), Encoding::Gzip),
            )
        };
        (
            plain_message(&record, limit).unwrap_or_else(as_stored),
            permit,
        )
    };
    link.front_end.convert(convert).await
}

/// Returns `None` if the body is long, or cannot be decompressed.
fn short_message(record: &Bytes) -> Option<Message> {
    (parse(record).body().len() <= SHORT_BODY_BYTES)
        .then(|| plain_message(record, SHORT_BODY_BYTES))?
}

fn plain_message(bytes: &Bytes, max_bytes: usize) -> Option<Message> {
    let stored = parse(bytes).message();
    let body = match is_compressed(stored.sys_flag) {
        true => decompress(stored.sys_flag, stored.body, max_bytes)
            .ok()?
            .into(),
        false => bytes.slice_ref(stored.body),
    };
    Some(convert(bytes, (body, Encoding::Identity)))
}

fn parse(record: &[u8]) -> Record<'_> {
    Record::parse(record).expect("the core serves whole records")
}

fn convert(record: &[u8], (body, encoding): (Bytes, Encoding)) -> Message {
    let record = parse(record);
    let stored = record.message();
    let mut system = SystemProperties {
        body_digest: Some(digest(&body)),
        body_encoding: encoding.into(),
        born_timestamp: Some(Timestamp::from_millis(stored.born_at.0)),
        store_timestamp: Some(Timestamp::from_millis(record.stored_at().0)),
        store_host: stored.store_host.to_string(),
        queue_id: record.queue_id() as i32,
        queue_offset: Some(record.queue_offset().0 as i64),
        delivery_attempt: Some(stored.reconsume_times.saturating_add(1)),
        ..SystemProperties::default()
    };
    let mut message = Message {
        topic: Some(Resource::named(record.topic())),
        body,
        ..Message::default()
    };
    let (mut is_half, mut has_level) = (false, false);
    for (name, value) in properties::pairs(record.properties()) {
        let (name, value) = (
            String::from_utf8_lossy(name),
            String::from_utf8_lossy(value),
        );
        match &*name {
            UNIQUE_KEY => system.message_id = value.into(),
            TAGS => system.tag = Some(value.into()),
            KEYS => {
                system.keys = value
                    .split(' ')
                    .filter(|it| !it.is_empty())
                    .map(String::from)
                    .collect()
            }
            MESSAGE_GROUP => system.message_group = Some(value.into()),
            BORN_HOST => system.born_host = value.into(),
            TRACE_CONTEXT => system.trace_context = Some(value.into()),
            DELIVERY_TIME => {
                system.delivery_timestamp = value.parse().ok().map(Timestamp::from_millis)
            }
            TIMER_DUE if system.delivery_timestamp.is_none() => {
                system.delivery_timestamp = value.parse().ok().map(Timestamp::from_millis)
            }
            IS_HALF => is_half = value == "true",
            DELAY_LEVEL => has_level = value.parse().is_ok_and(|level: i32| level > 0),
            FIRST_CHECK => {}
            name if is_reserved(name) => {}
            _ => drop(message.user_properties.insert(name.into(), value.into())),
        }
    }
    system.set_message_type(match () {
        () if is_half || record.is_committed() => MessageType::Transaction,
        () if has_level || system.delivery_timestamp.is_some() => MessageType::Delay,
        () if system.message_group.is_some() => MessageType::Fifo,
        () => MessageType::Normal,
    });
    if system.message_id.is_empty() {
        let (host, log_offset) = (stored.store_host, record.log_offset().0);
        MessageId { host, log_offset }.write_to(&mut system.message_id);
    }
    if system.born_host.is_empty() {
        system.born_host = stored.born_host.to_string();
    }
    if record.topic().starts_with(DEAD_LETTER_PREFIX) {
        system.dead_letter_queue = record.property("RETRY_TOPIC").map(|topic| DeadLetterQueue {
            topic: topic.to_owned(),
            message_id: system.message_id.clone(),
        });
    }
    Message {
        system_properties: Some(system),
        ..message
    }
}

/// SDKs agree on how to write an MD5, and not on a CRC32.
fn digest(body: &[u8]) -> Digest {
    let mut checksum = String::with_capacity(32);
    let _ = write!(
        checksum,
        "{:032X}",
        u128::from_be_bytes(Md5::digest(body).into())
    );
    Digest {
        r#type: DigestType::Md5.into(),
        checksum,
    }
}
