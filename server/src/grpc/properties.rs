//! Checks what a producer says of a message, and writes it as a record's properties.

use ullage_engine::deferred::records::{IS_HALF, PRODUCER_GROUP};
use ullage_engine::record::properties::{KEYS, TAGS, UNIQUE_KEY, push};
use ullage_messaging::{Code, Message, MessageType, Status, SystemProperties};

use super::status::{Outcome, bad_request};
use crate::error::quote;

pub(super) const MESSAGE_GROUP: &str = "__SHARDINGKEY";
pub(super) const DELIVERY_TIME: &str = "TIMER_DELIVER_MS";
pub(super) const BORN_HOST: &str = "__BORNHOST";
pub(super) const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
pub(super) const FIRST_CHECK: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
const MAX_FIRST_CHECK_SECONDS: i64 = 3600;

/// RocketMQ keeps these names for itself. Its brokers and clients act on them.
#[rustfmt::skip]
pub(super) fn is_reserved(name: &str) -> bool {
    name.starts_with("ULLAGE_") || matches!(
        name,
        "1ST_POP_TIME" | "ARRIVE_TIME" | "BORN_TIMESTAMP" | "BUYER_ID" | "CLUSTER"
        | "CONSUME_START_TIME" | "CORRECTION_FLAG" | "CORRELATION_ID" | "DELAY"
        | "DLQ_ORIGIN_MESSAGE_ID" | "DLQ_ORIGIN_TOPIC" | "DUP_INFO" | "EXTEND_UNIQ_INFO"
        | "INNER_MULTI_QUEUE_OFFSET" | "INSTANCE_ID" | "KEYS" | "MAX_OFFSET" | "MAX_RECONSUME_TIMES"
        | "MIN_OFFSET" | "MQ2_FLAG" | "MSG_REGION" | "MSG_TYPE" | "ORIGIN_MESSAGE_ID" | "PGROUP"
        | "POP_CK" | "POP_CK_OFFSET" | "PUSH_REPLY_TIME" | "REAL_QID" | "REAL_TOPIC"
        | "RECONSUME_TIME" | "REPLY_TO_CLIENT" | "RETRY_TOPIC" | "TAGS" | "TIMER_DELAY_LEVEL"
        | "TIMER_DELAY_MS" | "TIMER_DELAY_SEC" | "TIMER_DELIVER_MS" | "TIMER_DEL_UNIQKEY"
        | "TIMER_DEQUEUE_MS" | "TIMER_ENQUEUE_MS" | "TIMER_OUT_MS" | "TIMER_ROLL_TIMES" | "TRACE_ON"
        | "TRANSFER_FLAG" | "TRAN_MSG" | "TRAN_PREPARED_QUEUE_OFFSET" | "TTL" | "UNIQ_KEY" | "WAIT"
        | "__BORNHOST" | "__CRC32#" | "__transactionId__"
    )
}

/// As in RocketMQ, what a message asks for decides its type, whatever it is labelled.
pub(super) fn type_of(system: &SystemProperties) -> Outcome<MessageType> {
    let labelled = system.message_type();
    if matches!(labelled, MessageType::Lite | MessageType::Priority)
        || !system.lite_topic().is_empty()
    {
        let why = "Ullage has no lite topics and no priorities; send a normal message";
        return Err(Status::new(Code::NotImplemented, why));
    }
    match (
        labelled == MessageType::Transaction,
        system.delivery_timestamp.is_some(),
    ) {
        (true, true) => {
            let why = "a transactional message cannot be delayed; leave out its delivery time";
            Err(Status::new(Code::MessagePropertyConflictWithType, why))
        }
        (true, false) => Ok(MessageType::Transaction),
        (false, true) => Ok(MessageType::Delay),
        (false, false) if system.message_group().is_empty() => Ok(MessageType::Normal),
        (false, false) => Ok(MessageType::Fifo),
    }
}

pub(super) fn encode(
    topic: &str,
    message: &Message,
    system: &SystemProperties,
) -> Outcome<Vec<u8>> {
    let mut list = Vec::with_capacity(256);
    let mut add = |name: &str, value: &str, code| {
        if [name, value]
            .iter()
            .any(|it| memchr::memchr2(1, 2, it.as_bytes()).is_some())
        {
            let why = format!(
                "the property {} holds U+0001 or U+0002, which end a property; take them out",
                quote(name)
            );
            return Err(Status::new(code, why));
        }
        if !value.is_empty() {
            push(&mut list, name, value);
        }
        Ok(())
    };
    for (name, value) in &message.user_properties {
        if name.is_empty() || is_reserved(name) {
            let why = format!(
                "{} is empty, or one of RocketMQ's own properties; give yours another name",
                quote(name)
            );
            return Err(Status::new(Code::IllegalMessagePropertyKey, why));
        }
        add(name, value, Code::IllegalMessagePropertyKey)?;
    }
    if system.message_id.is_empty() {
        return Err(Status::new(Code::IllegalMessageId, "the message has no id"));
    }
    if system.tag().contains('|') {
        let why = "a tag cannot hold |, which separates the tags of a filter";
        return Err(Status::new(Code::IllegalMessageTag, why));
    }
    add(UNIQUE_KEY, &system.message_id, Code::IllegalMessageId)?;
    add(TAGS, system.tag(), Code::IllegalMessageTag)?;
    add(KEYS, &system.keys.join(" "), Code::IllegalMessageKey)?;
    add(
        MESSAGE_GROUP,
        system.message_group(),
        Code::IllegalMessageGroup,
    )?;
    add(BORN_HOST, &system.born_host, Code::BadRequest)?;
    add(TRACE_CONTEXT, system.trace_context(), Code::BadRequest)?;
    if let Some(time) = system.delivery_timestamp {
        push(&mut list, DELIVERY_TIME, time.to_millis().to_string());
    }
    if system.message_type() == MessageType::Transaction {
        push(&mut list, IS_HALF, "true");
        // A producer has no group, so any that sends to the topic may be asked.
        push(&mut list, PRODUCER_GROUP, topic);
        if let Some(wait) = system.orphaned_transaction_recovery_duration {
            if !(0..=MAX_FIRST_CHECK_SECONDS).contains(&wait.seconds) {
                return Err(bad_request(
                    "a transaction's first check must come within an hour",
                ));
            }
            push(&mut list, FIRST_CHECK, wait.seconds.to_string());
        }
    }
    Ok(list)
}
