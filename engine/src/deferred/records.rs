//! Names RocketMQ's system topics, and drafts a message's way into one and out again.

use std::time::Duration;

use crate::record::{Draft, Illegal, MAX_TOPIC_BYTES, Message, Record, properties};
use crate::{QueueKey, QueueOffset, Timestamp};

/// Queue `n` holds delay level `n + 1`.
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
pub const TIMER_TOPIC: &str = "rmq_sys_wheel_timer";
pub const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
pub const OP_TOPIC: &str = "RMQ_SYS_TRANS_OP_HALF_TOPIC";
/// Half messages that never got a resolution end here.
pub const UNDECIDED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

/// This is the tag of a resolution record that finishes halves.
pub(super) const DONE_TAG: &str = "d";

pub const DELAY_LEVEL: &str = "DELAY";
/// This is when a timer is due, in milliseconds since 1970.
pub const TIMER_DUE: &str = "TIMER_OUT_MS";
/// These are the ways to ask for a timer, in the order in which they override each other.
pub const TIMER_REQUESTS: [&str; 3] = ["TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"];
/// A cancellation names its timer here, as `topic+unique key` or by the unique key alone.
pub const TIMER_CANCELS: &str = "TIMER_DEL_UNIQKEY";
pub const IS_HALF: &str = "TRAN_MSG";
pub const PRODUCER_GROUP: &str = "PGROUP";
pub const REAL_TOPIC: &str = "REAL_TOPIC";
const REAL_QUEUE: &str = "REAL_QID";
/// A half that was carried forward keeps its first queue offset, log offset and store time.
pub(crate) const HALF_ORIGIN: &str = "ULLAGE_HALF_ORIGIN";
/// A timer that stands for a delayed message keeps its level here. After an export, RocketMQ would act on
/// [`DELAY_LEVEL`] and delay it again.
const CARRIED_LEVEL: &str = "ULLAGE_DELAY";
/// Marks a cancellation that takes effect a [`SWEEP_SPAN`] before its reach begins. Those that
/// version 0.1.0 stored have none, and must keep the times that their indexes give them.
const EARLY_CANCEL: &str = "ULLAGE_EARLY";
/// A half message repeats its unique key here.
const TRANSACTION_ID: &str = "__transactionId__";
/// A longer unique key is not repeated, since the room for properties is limited.
const MAX_TRANSACTION_ID_BYTES: usize = 128;

/// A cancellation reaches a timer that is due within this time of it. RocketMQ's reaches those of
/// the same second.
pub(crate) const CANCEL_REACH: Duration = Duration::from_secs(2);
/// Overdue timers whose due times lie within this span may fire in the order of the log.
pub(super) const SWEEP_SPAN: Duration = Duration::from_secs(1);

/// This says where a message waits.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Wait {
    /// Levels count from 1.
    Level(u32),
    Until(Timestamp),
    Resolution,
}

impl Wait {
    /// A level above the last of `levels` is the last.
    pub fn level(level: i64, levels: usize) -> Self {
        Self::Level(level.clamp(1, levels as i64) as u32)
    }

    pub fn queue<'a>(self) -> (&'a str, u32) {
        match self {
            Self::Level(level) => (SCHEDULE_TOPIC, level - 1),
            Self::Until(_) => (TIMER_TOPIC, 0),
            Self::Resolution => (HALF_TOPIC, 0),
        }
    }

    /// Drafts the record in which `message` waits to go to its own topic and queue.
    pub fn draft(
        self,
        draft: &mut Draft,
        message: &Message<'_>,
        lists: &[&[u8]],
    ) -> Result<(), Illegal> {
        let mut replaced = Vec::with_capacity(8);
        replaced.extend([REAL_TOPIC, REAL_QUEUE, HALF_ORIGIN, CARRIED_LEVEL]);
        let mut added = Vec::with_capacity(properties::SPARE_BYTES);
        match self {
            Self::Level(level) => {
                replaced.push(DELAY_LEVEL);
                replaced.extend(TIMER_REQUESTS);
                properties::push(&mut added, DELAY_LEVEL, level.to_string());
            }
            Self::Until(due) => {
                replaced.extend([TIMER_DUE, EARLY_CANCEL]);
                properties::push(&mut added, TIMER_DUE, due.0.to_string());
                if (lists.iter()).any(|list| properties::get(list, TIMER_CANCELS).is_some()) {
                    properties::push(&mut added, EARLY_CANCEL, "1");
                }
            }
            Self::Resolution => {
                replaced.extend([DELAY_LEVEL, TRANSACTION_ID]);
                let mut lists = lists.iter().rev();
                let key = lists.find_map(|list| properties::get(list, properties::UNIQUE_KEY));
                if let Some(key) = key.filter(|key| key.len() <= MAX_TRANSACTION_ID_BYTES) {
                    properties::push(&mut added, TRANSACTION_ID, key);
                }
            }
        }
        let kept = (lists
            .iter()
            .map(|list| properties::without(list, &replaced)))
        .reduce(|all, more| [all, more].concat());
        self.draft_as_it_is(draft, message, [&kept.unwrap_or_default(), &added])
    }

    fn draft_as_it_is(
        self,
        draft: &mut Draft,
        message: &Message<'_>,
        [kept, added]: [&[u8]; 2],
    ) -> Result<(), Illegal> {
        let mut address = Vec::with_capacity(properties::SPARE_BYTES);
        properties::push(&mut address, REAL_TOPIC, message.topic);
        properties::push(&mut address, REAL_QUEUE, message.queue_id.to_string());
        let (topic, queue_id) = self.queue();
        draft.push(
            &Message {
                topic,
                queue_id,
                ..*message
            },
            &[kept, &address, added],
        )
    }
}

/// Says whether what is pending in this topic is carried forward, so that nothing is lost with its
/// files.
pub fn is_carried_forward(topic: &str) -> bool {
    [SCHEDULE_TOPIC, TIMER_TOPIC, HALF_TOPIC, OP_TOPIC].contains(&topic)
}

pub(crate) fn only_queue(topic: &str) -> QueueKey {
    QueueKey::new(topic, 0)
}

/// Returns the topic that a waiting record's message was sent to.
pub(super) fn real_topic<'a>(record: &Record<'a>) -> Option<&'a str> {
    let topic = record.property(REAL_TOPIC)?;
    Some(&topic[..topic.floor_char_boundary(MAX_TOPIC_BYTES)])
}

/// Returns a waiting record's message, addressed to its own topic and queue.
pub(crate) fn unwrap<'a>(record: &Record<'a>) -> Option<Message<'a>> {
    let (topic, queue_id) = (
        record.property(REAL_TOPIC)?,
        record.property(REAL_QUEUE)?.parse().ok()?,
    );
    Some(Message {
        topic,
        queue_id,
        ..record.message()
    })
}

/// Drafts the timer that takes the place of a delayed message, whose properties are `list`.
pub(super) fn level_as_timer(
    draft: &mut Draft,
    message: &Message<'_>,
    list: &[u8],
    due: Timestamp,
) -> Result<(), Illegal> {
    let replaced = [
        REAL_TOPIC,
        REAL_QUEUE,
        DELAY_LEVEL,
        TIMER_DUE,
        TIMER_CANCELS,
    ];
    let (kept, mut added) = (properties::without(list, &replaced), Vec::new());
    properties::push(&mut added, TIMER_DUE, due.0.to_string());
    if let Some(level) = properties::get(list, DELAY_LEVEL) {
        properties::push(&mut added, CARRIED_LEVEL, level);
    }
    Wait::Until(due).draft_as_it_is(draft, message, [&kept, &added])
}

/// Drafts `message` with the properties of the record in which it waited, and with `added` in
/// place of any of their names. As from RocketMQ, those that made it wait stay.
pub(super) fn release(
    draft: &mut Draft,
    message: &Message<'_>,
    record: &Record<'_>,
    added: &[(&str, i64)],
) -> Result<(), Illegal> {
    let mut list = Vec::with_capacity(record.properties().len() + properties::SPARE_BYTES);
    let mut carried_level = None;
    for (name, value) in properties::pairs(record.properties()) {
        let is = |other: &str| name == other.as_bytes();
        if is(CARRIED_LEVEL) {
            carried_level = Some(value);
        } else if !is(HALF_ORIGIN)
            && !is(properties::CHECKSUM)
            && !added.iter().any(|(name, _)| is(name))
        {
            properties::push(&mut list, name, value);
        }
    }
    for &(name, value) in added {
        properties::push(&mut list, name, itoa::Buffer::new().format(value));
    }
    if let Some(level) = carried_level {
        properties::push(&mut list, DELAY_LEVEL, level);
    }
    draft.push(message, &[&list]).or_else(|_| {
        // A record that RocketMQ stored may have no room to spare, and must still be delivered.
        let names = added.iter().map(|(name, _)| *name);
        let dropped = Vec::from_iter(names.chain([REAL_TOPIC, REAL_QUEUE, DELAY_LEVEL, IS_HALF]));
        draft.push(message, &[&properties::without(&list, &dropped)])
    })
}

pub(super) fn timer_due(record: &Record<'_>) -> Timestamp {
    let due = record.property(TIMER_DUE).and_then(|due| due.parse().ok());
    Timestamp(due.unwrap_or(0))
}

/// Returns when the timers must look at this record. A marked cancellation comes in an earlier sweep
/// than its target.
pub(crate) fn timer_time(record: &Record<'_>) -> Timestamp {
    let due = timer_due(record);
    match record.property(TIMER_CANCELS) {
        None => due,
        Some(_) if is_unmarked_cancellation(record) => due - CANCEL_REACH,
        Some(_) => due - (CANCEL_REACH + SWEEP_SPAN),
    }
}

/// Says whether this is a cancellation as version 0.1.0 stored them.
pub(super) fn is_unmarked_cancellation(record: &Record<'_>) -> bool {
    record.property(TIMER_CANCELS).is_some() && record.property(EARLY_CANCEL).is_none()
}

/// A cancellation knows its timer by this hash. It is saved, so it must never change.
pub(crate) fn timer_name(topic: &str, unique_key: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(format!("{topic}+{unique_key}").as_bytes())
}

/// Lists the halves that a record of the op topic finishes. RocketMQ 5 lists several in one.
pub(crate) fn halves_done_by<'a>(
    record: &Record<'a>,
) -> impl Iterator<Item = QueueOffset> + use<'a> {
    let is_done = record.property(properties::TAGS) == Some(DONE_TAG);
    let list = str::from_utf8(record.body()).ok().filter(|_| is_done);
    let numbers = list.unwrap_or_default().split(',');
    numbers.filter_map(|number| number.parse().ok().map(QueueOffset))
}

/// Returns the highest offset of a half that an intent or a done record names.
pub(crate) fn last_half_named_by(record: &Record<'_>) -> Option<QueueOffset> {
    if record.topic() != OP_TOPIC {
        return None;
    }
    halves_done_by(record).max().or_else(|| {
        let first = str::from_utf8(record.body()).ok()?.split(',').next()?;
        first.parse().ok().map(QueueOffset)
    })
}
