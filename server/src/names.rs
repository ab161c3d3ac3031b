//! Which names topics and groups may have, and the names that RocketMQ reserves.

use ullage_engine::deferred::records;
use ullage_engine::record::MAX_TOPIC_BYTES;

use crate::error::{RequestError, quote};

/// Clients borrow its route to reach a broker that will create their topic.
pub(crate) const TEMPLATE_TOPIC: &str = "TBW102";
pub(crate) const RETRY_PREFIX: &str = "%RETRY%";
pub(crate) const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
pub(crate) const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// Commands read as this group, and its offset says which dead letters have been resent.
pub(crate) const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

/// Only the broker writes to these.
const INTERNAL_TOPICS: [&str; 7] = [
    records::SCHEDULE_TOPIC,
    records::TIMER_TOPIC,
    records::HALF_TOPIC,
    records::OP_TOPIC,
    records::UNDECIDED_TOPIC,
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

/// The groups of RocketMQ's own tools, which exist even where groups are not created on demand.
const TOOL_GROUPS: [&str; 3] = [TOOLS_GROUP, "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP"];

pub(crate) const MAX_QUEUES_OF_TOPIC: u32 = 65_536;
pub(crate) const MAX_GROUP_BYTES: usize = 255;
const MAX_CLIENT_ID_BYTES: usize = 1024;

pub(crate) fn is_internal_topic(topic: &str) -> bool {
    INTERNAL_TOPICS.contains(&topic)
}

pub(crate) fn is_tool_group(group: &str) -> bool {
    TOOL_GROUPS.contains(&group)
}

pub(crate) fn check_topic(topic: &str) -> Result<(), String> {
    // Only a POP retry topic has a `+`, which keeps its name from being any other's.
    match topic.starts_with(RETRY_PREFIX) && topic.contains('+') {
        true => check("topic", &topic.replacen('+', "_", 1), MAX_TOPIC_BYTES),
        false => check("topic", topic, MAX_TOPIC_BYTES),
    }
}

pub(crate) fn check_group(group: &str) -> Result<(), RequestError> {
    check("group", group, MAX_GROUP_BYTES).map_err(RequestError::invalid)
}

/// Java 4 and Go clients cannot read a record whose topic is longer than 127 bytes.
pub(crate) fn retry_topic(group: &str) -> Result<String, RequestError> {
    check(
        "group that retries messages",
        group,
        MAX_TOPIC_BYTES - RETRY_PREFIX.len(),
    )
    .map_err(RequestError::invalid)?;
    Ok([RETRY_PREFIX, group].concat())
}

/// RocketMQ keeps a POP group's retries under one of these names. Ullage reads imported ones, and
/// `ullage dlq resend` writes to the second.
pub(crate) fn pop_retry_topics(group: &str, topic: &str) -> [String; 2] {
    ['_', '+'].map(|separator| format!("{RETRY_PREFIX}{group}{separator}{topic}"))
}

/// Returns the topic whose retries `retry_topic` holds, if that is one of the group's for POP.
pub(crate) fn popped_topic<'a>(group: &str, retry_topic: &'a str) -> Option<&'a str> {
    let rest = retry_topic
        .strip_prefix(RETRY_PREFIX)?
        .strip_prefix(group)?;
    rest.strip_prefix(['_', '+'])
}

pub(crate) fn reply_topic(cluster: &str) -> String {
    format!("{cluster}_REPLY_TOPIC")
}

pub(crate) fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

pub(crate) fn check_client_id(id: &str) -> Result<(), RequestError> {
    if id.len() > MAX_CLIENT_ID_BYTES {
        return Err(RequestError::invalid(format!(
            "a client id may be {MAX_CLIENT_ID_BYTES} bytes long"
        )));
    }
    Ok(())
}

fn check(kind: &str, name: &str, max_bytes: usize) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    if (1..=max_bytes).contains(&name.len()) && name.bytes().all(is_legal) {
        return Ok(());
    }
    Err(format!(
        "{} ({} bytes) is no name for a {kind}; use 1 to {max_bytes} of A-Z a-z 0-9 % | _ -",
        quote(name),
        name.len()
    ))
}
