//! Checks a producer's message, decides whether it must wait, and drafts its records.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ullage_engine::Timestamp;
use ullage_engine::deferred::Transactions;
use ullage_engine::deferred::records::{self, TIMER_REQUESTS, Wait};
use ullage_engine::record::{Draft, MAX_PROPERTIES_BYTES, MAX_TOPIC_BYTES, Message, properties};

use super::request::Batch;
use crate::broker::settings::LiveSettings;
use crate::error::{RequestError, quote};

/// Room is left for what the broker adds on the way: a retry's topic and origin, a delay's
/// destination, the checksum. Whatever is accepted can then finish its journey.
const JOURNEY_BYTES: usize = 1024;
const MAX_CLIENT_PROPERTIES_BYTES: usize = MAX_PROPERTIES_BYTES - JOURNEY_BYTES;
/// The answer lists an id for each, in a header of at most 1 MiB.
const MAX_BATCH_MESSAGES: usize = 16_384;

/// The bits of `sysFlag` that say whether a transaction is prepared, committed or rolled back.
pub(crate) const TRANSACTION_BITS: i32 = 0xC;

pub(crate) struct MessageValidator<'a> {
    pub(crate) settings: &'a LiveSettings,
    pub(crate) open_transactions: &'a AtomicUsize,
    pub(crate) now: Timestamp,
}

/// The properties that can make a message wait.
#[derive(Default)]
struct DeliveryOptions<'a> {
    is_half: bool,
    level: Option<&'a [u8]>,
    timers: [Option<&'a [u8]>; 3],
    /// It has been through the timers, and is being sent again.
    has_fired: bool,
    /// The timer that it cancels: a unique key, perhaps after a topic and a `+`.
    cancels: Option<&'a [u8]>,
}

impl<'a> DeliveryOptions<'a> {
    /// Most messages are told apart by the first letters of their properties' names.
    fn may_be_in(list: &[u8]) -> bool {
        let starts = memchr::memchr_iter(properties::SEPARATOR, list).map(|at| at + 1);
        starts
            .chain([0])
            .any(|at| matches!(list[at..], [b'D', ..] | [b'T', b'I' | b'R', ..]))
    }

    fn of(lists: [&'a [u8]; 2]) -> Self {
        let mut options = Self::default();
        for (name, value) in lists.into_iter().flat_map(properties::pairs) {
            match str::from_utf8(name).unwrap_or_default() {
                records::IS_HALF => options.is_half = value.eq_ignore_ascii_case(b"true"),
                records::DELAY_LEVEL => options.level = Some(value),
                records::TIMER_DUE => options.has_fired = true,
                records::TIMER_CANCELS => options.cancels = Some(value),
                name => {
                    if let Some(at) = TIMER_REQUESTS.iter().position(|timer| *timer == name) {
                        options.timers[at] = Some(value);
                    }
                }
            }
        }
        options
    }
}

impl MessageValidator<'_> {
    /// Returns where the message waits, if it does. `may_wait` is false for a dead letter.
    pub(crate) fn draft_one(
        &self,
        draft: &mut Draft,
        message: &Message<'_>,
        list: &[u8],
        may_wait: bool,
    ) -> Result<Option<Wait>, RequestError> {
        self.check(message, [list, &[]])?;
        if !may_wait {
            // RocketMQ marks it so, and it does not wait if it is sent again.
            let mut list = properties::without(list, &[records::DELAY_LEVEL]);
            properties::push(&mut list, records::DELAY_LEVEL, "-1");
            draft.push(message, &[&list, &self.settings.added_properties])?;
            return Ok(None);
        }
        let wait = self.wait_for(message, [list, &[]])?;
        let lists = [list, &self.settings.added_properties];
        match wait {
            None => draft.push(message, &lists)?,
            Some(wait) => wait.draft(draft, message, &lists)?,
        }
        Ok(wait)
    }

    /// Returns the size of each record that has another after it.
    pub(crate) fn draft_batch(
        &self,
        draft: &mut Draft,
        whole: &Message<'_>,
        shared: &[u8],
        entries: &mut Batch<'_>,
    ) -> Result<Box<[u32]>, RequestError> {
        let (mut sizes, limit) = (Vec::new(), self.settings.options.max_draft_bytes());
        for entry in entries {
            let (entry, before) = (entry?, draft.size());
            let message = Message {
                flag: entry.flag,
                body: entry.body,
                ..*whole
            };
            // The header's properties describe the batch, and must not hide the message's own.
            let lists = [shared, entry.properties];
            let checked = self.check(&message, lists);
            let refuse = |why: &dyn std::fmt::Display| {
                RequestError::illegal(format!("message {} of the batch: {why}", sizes.len() + 1))
            };
            let waits = checked.and_then(|()| {
                let wait = self.wait_for(&message, lists)?;
                Ok(wait.is_some() && !was_delivered(entry.properties))
            });
            if waits.map_err(|error| refuse(&error))? {
                return Err(refuse(
                    &"a batch can be neither delayed nor transactional; send it by itself",
                ));
            }
            draft.push(
                &message,
                &[shared, entry.properties, &self.settings.added_properties],
            )?;
            sizes.push((draft.size() - before) as u32);
            if draft.size() > limit || sizes.len() > MAX_BATCH_MESSAGES {
                return Err(RequestError::illegal(format!(
                    "a batch may hold {MAX_BATCH_MESSAGES} messages, of {limit} bytes in all as stored; \
                     split it, or raise maxMessageSize"
                )));
            }
        }
        sizes
            .pop()
            .ok_or_else(|| RequestError::illegal("the batch is empty"))?;
        Ok(sizes.into())
    }

    fn check(&self, message: &Message<'_>, lists: [&[u8]; 2]) -> Result<(), RequestError> {
        let properties_bytes = lists[0].len() + lists[1].len();
        let (body_bytes, settings) = (message.body.len(), &self.settings.initial);
        if !(1..=settings.max_message_bytes as usize).contains(&body_bytes) {
            return Err(RequestError::illegal(format!(
                "the body is {body_bytes} bytes long, and must be from 1 to maxMessageSize, which is {}",
                settings.max_message_bytes
            )));
        }
        // A retry that a client sends itself brings what the broker added before.
        let mut limit = MAX_CLIENT_PROPERTIES_BYTES;
        if message.topic.starts_with('%') {
            // Its last destination gives way to the next, and so takes no further room.
            let replaced = properties::get(lists[0], records::REAL_TOPIC).map_or(0, str::len);
            limit += JOURNEY_BYTES / 2 + replaced.min(MAX_TOPIC_BYTES);
        }
        if properties_bytes > limit {
            return Err(RequestError::illegal(format!(
                "the properties are {properties_bytes} bytes long, over the limit of {limit}; \
                 move large values into the body"
            )));
        }
        if body_bytes + properties_bytes + 2 * JOURNEY_BYTES > settings.file_bytes as usize {
            return Err(RequestError::illegal(format!(
                "a message of {body_bytes} bytes does not fit a log file; raise mappedFileSizeCommitLog"
            )));
        }
        Ok(())
    }

    fn wait_for(
        &self,
        message: &Message<'_>,
        lists: [&[u8]; 2],
    ) -> Result<Option<Wait>, RequestError> {
        if !lists.into_iter().any(DeliveryOptions::may_be_in) {
            return Ok(None);
        }
        let options = DeliveryOptions::of(lists);
        // The sender's rights were checked for the message's own topic alone.
        if let Some(target) = options
            .cancels
            .filter(|_| self.settings.initial.security.has_acl())
            && let Some(plus) = memchr::memchr(b'+', target)
            && target[..plus] != *message.topic.as_bytes()
        {
            let remark = "send a cancellation to the topic of the timer that it cancels";
            return Err(RequestError::forbidden(remark));
        }
        let level = options
            .level
            .map(|level| number(records::DELAY_LEVEL, level))
            .transpose()?
            .filter(|&level| level > 0);
        // A consumer that sends a message back itself copies its properties, this one included.
        if options.is_half && !(message.reconsume_times > 0 && level.is_some()) {
            return self.admit_half(lists).map(|()| Some(Wait::Resolution));
        }
        if let Some(level) = level {
            if options.cancels.is_some() {
                return Err(RequestError::illegal(
                    "a cancellation takes a due time, and no delay level",
                ));
            }
            let levels = self.settings.initial.features.level_delays.len();
            return Ok(Some(Wait::level(level, levels)));
        }
        // A retry brings the request of the timer that it once was.
        let is_spent = options.has_fired && message.reconsume_times > 0;
        let due = self
            .due(&options)?
            .filter(|&due| due > self.now && !is_spent);
        if options.cancels.is_some() && due.is_none() {
            return Err(RequestError::illegal(
                "a cancellation needs the due time of its timer, and that must lie ahead",
            ));
        }
        Ok(due.map(Wait::Until))
    }

    fn due(&self, options: &DeliveryOptions<'_>) -> Result<Option<Timestamp>, RequestError> {
        let units = [Some(1000), Some(1), None];
        let [seconds, millis, time] = std::array::from_fn(|at| {
            let value = options.timers[at]?;
            Some(self.due_by(TIMER_REQUESTS[at], value, units[at]))
        });
        if !options.has_fired {
            return seconds.or(millis).or(time).transpose();
        }
        // It still has its last request, which must not bring the new one forward. A time that
        // lies ahead is new.
        let time = time.transpose()?.filter(|&time| time > self.now);
        Ok(time.or(seconds.transpose()?.max(millis.transpose()?)))
    }

    /// `unit` is a delay's, in milliseconds. Without one, the value is a time.
    fn due_by(
        &self,
        name: &str,
        value: &[u8],
        unit: Option<u64>,
    ) -> Result<Timestamp, RequestError> {
        let value = number(name, value)?;
        let due = match unit {
            None => Timestamp(value),
            Some(_) if value <= 0 => self.now,
            // `now` is rounded down, so one more millisecond makes sure of the whole delay.
            Some(unit) => {
                self.now
                    + Duration::from_millis((value as u64).saturating_mul(unit).saturating_add(1))
            }
        };
        let limit = self.settings.initial.features.max_timer_delay;
        if due.since(self.now) > limit + Duration::from_millis(1) {
            return Err(RequestError::illegal(format!(
                "{name} is more than timerMaxDelaySec ahead, which is {}",
                limit.as_secs()
            )));
        }
        Ok(due)
    }

    fn admit_half(&self, lists: [&[u8]; 2]) -> Result<(), RequestError> {
        if self.settings.initial.features.reject_transactions {
            return Err(RequestError::forbidden(
                "transactions are off: rejectTransactionMessage=true",
            ));
        }
        if lists
            .iter()
            .all(|list| properties::get(list, records::PRODUCER_GROUP).is_none())
        {
            return Err(RequestError::illegal(
                "a transactional message needs the property PGROUP, its producer group",
            ));
        }
        if self.open_transactions.load(Relaxed) >= Transactions::MAX_OPEN {
            return Err(RequestError::unavailable(format!(
                "{} transactions are open, which is the limit; end them, or bring their producers back",
                Transactions::MAX_OPEN
            )));
        }
        Ok(())
    }
}

/// A message that has waited keeps the properties that made it wait. In a batch they ask for nothing.
fn was_delivered(list: &[u8]) -> bool {
    let marks = [records::REAL_TOPIC, records::TIMER_DUE];
    marks
        .iter()
        .any(|mark| properties::get(list, mark).is_some())
}

fn number(name: &str, value: &[u8]) -> Result<i64, RequestError> {
    let text = String::from_utf8_lossy(value);
    text.parse().map_err(|_| {
        RequestError::illegal(format!(
            "the property {name} is {}; give a whole number",
            quote(&text)
        ))
    })
}
