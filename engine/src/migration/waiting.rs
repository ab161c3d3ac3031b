//! Works out from a log's records which timers and half messages still wait.
//!
//! RocketMQ appends a half again at each check, and a distant timer every two days. The copies and
//! the delivered message share an *identity*, by which each is counted once.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::PathBuf;

use xxhash_rust::xxh3::Xxh3;

use super::{failed, open_source};
use crate::deferred::records::{self, CANCEL_REACH, REAL_TOPIC, TIMER_CANCELS, TIMER_DUE};
use crate::record::{Draft, Record, properties};
use crate::{FileStart, LogOffset, QueueOffset, Timestamp, disk};

/// RocketMQ rounds a due time down to this, and fires at the end of it.
pub(super) const TIMER_SLOT_MS: i64 = 1000;
const ROLLS: &str = "TIMER_ROLL_TIMES";
/// A timer that an import or an export appended names the log offset that it replaces.
const REPLACES: &str = "ULLAGE_REPLACES";
/// One of these is on each copy that RocketMQ makes of a half.
const HALF_COPY_MARKS: [&str; 2] = ["TRANSACTION_CHECK_TIMES", "TRAN_PREPARED_QUEUE_OFFSET"];

#[derive(Default)]
pub(super) struct Waiting {
    timers: WaiterTable,
    /// Cancellations are kept under their target's name, with the time when they are due.
    cancellations: HashMap<u64, Timestamp>,
    halves: WaiterTable,
}

/// A message that waits, by its latest copy.
#[derive(Clone)]
pub(super) struct Waiter {
    pub(super) offset: QueueOffset,
    /// The offsets of its first copy, by which its producer knows it.
    pub(super) first: (QueueOffset, LogOffset),
    pub(super) due: Timestamp,
    at: LogOffset,
    size: u32,
    identity: u128,
    name: u64,
    earlier: Vec<QueueOffset>,
}

#[derive(Default)]
struct WaiterTable {
    /// The key is the offset of a waiter's first copy.
    waiters: BTreeMap<QueueOffset, Waiter>,
    by_identity: HashMap<u128, QueueOffset>,
    by_copy: HashMap<QueueOffset, QueueOffset>,
    by_place: BTreeMap<LogOffset, QueueOffset>,
}

impl Waiting {
    /// Takes each message of the log, in order. `is_pending` is asked of timers and halves.
    pub(super) fn see(&mut self, record: &Record<'_>, is_pending: impl FnOnce() -> bool) {
        // The log of a store that has moved before still has the timers that were handed over.
        if record.topic() == records::TIMER_TOPIC
            && let Some(place) = record.property(REPLACES).and_then(|it| it.parse().ok())
            && let Some(&first) = self.timers.by_place.get(&LogOffset(place))
            && self
                .timers
                .waiters
                .get(&first)
                .is_some_and(|it| it.identity == identity(record))
        {
            self.timers.remove(first);
        }
        match record.topic() {
            records::TIMER_TOPIC => match (record.property(TIMER_CANCELS), is_pending()) {
                (Some(target), true) => {
                    let name = target.split_once('+').unwrap_or((topic_of(record), target));
                    self.cancellations
                        .insert(records::timer_name(name.0, name.1), due_of(record));
                }
                (None, true) => self.timers.add(record, record.property(ROLLS).is_some()),
                (_, false) => {}
            },
            records::HALF_TOPIC if is_pending() => {
                let is_copy = HALF_COPY_MARKS
                    .iter()
                    .any(|it| record.property(it).is_some());
                self.halves.add(record, is_copy);
            }
            records::HALF_TOPIC | records::SCHEDULE_TOPIC => {}
            records::OP_TOPIC => {
                records::halves_done_by(record).for_each(|half| self.halves.remove(half));
            }
            records::UNDECIDED_TOPIC => self.halves.remove_like(record),
            _ if record.is_committed() => self.halves.remove_like(record),
            _ if !self.timers.waiters.is_empty() && record.property(TIMER_DUE).is_some() => {
                self.timers.remove_like(record);
            }
            _ => {}
        }
    }

    pub(super) fn timers(&self) -> impl Iterator<Item = &Waiter> {
        self.timers.waiters.values().filter(|timer| {
            let is_near =
                |due: &Timestamp| due.0.abs_diff(timer.due.0) <= CANCEL_REACH.as_millis() as u64;
            !self.cancellations.get(&timer.name).is_some_and(is_near)
        })
    }

    pub(super) fn halves(&self) -> impl Iterator<Item = &Waiter> {
        self.halves.waiters.values()
    }
}

impl WaiterTable {
    fn add(&mut self, record: &Record<'_>, is_copy: bool) {
        let (offset, identity) = (record.queue_offset(), identity(record));
        let key = record.property(properties::UNIQUE_KEY).unwrap_or_default();
        let mut waiter = Waiter {
            offset,
            first: (offset, record.log_offset()),
            due: due_of(record),
            at: record.log_offset(),
            size: record.bytes().len() as u32,
            identity,
            name: records::timer_name(topic_of(record), key),
            earlier: Vec::new(),
        };
        let original = self.by_identity.get(&identity).filter(|_| is_copy);
        if let Some(original) = original.and_then(|first| self.waiters.remove(first)) {
            self.by_place.remove(&original.at);
            (waiter.first, waiter.earlier) = (original.first, original.earlier);
            waiter.earlier.push(original.offset);
            self.by_copy.insert(offset, waiter.first.0);
        }
        self.by_identity.insert(identity, waiter.first.0);
        self.by_place.insert(waiter.at, waiter.first.0);
        self.waiters.insert(waiter.first.0, waiter);
    }

    fn remove(&mut self, any_copy: QueueOffset) {
        let first = self.by_copy.get(&any_copy).copied().unwrap_or(any_copy);
        if let Some(waiter) = self.waiters.remove(&first) {
            self.by_identity.remove(&waiter.identity);
            self.by_place.remove(&waiter.at);
            for copy in waiter.earlier.iter().chain([&waiter.offset]) {
                self.by_copy.remove(copy);
            }
        }
    }

    fn remove_like(&mut self, outcome: &Record<'_>) {
        if let Some(&first) = self.by_identity.get(&identity(outcome)) {
            self.remove(first);
        }
    }
}

impl Waiter {
    /// Reads its record. `path_of` finds a file of the log.
    pub(super) fn read(
        &self,
        path_of: impl FnOnce(FileStart) -> PathBuf,
        file_bytes: u32,
    ) -> disk::Result<Vec<u8>> {
        let position = self.at.0 % u64::from(file_bytes);
        let path = path_of(FileStart(self.at.0 - position));
        let mut bytes = vec![0; self.size as usize];
        let file = open_source(&path)?;
        if file.stat()?.len < position + u64::from(self.size) {
            return Err(failed("read", &path)(ErrorKind::UnexpectedEof.into()));
        }
        file.read_at(&mut bytes, position)?;
        Ok(bytes)
    }
}

/// Copies a waiting record for the broker that takes it over, unless the copy would be too long.
pub(super) fn handed_over(bytes: &[u8], due: Option<Timestamp>) -> Option<Draft> {
    let record = Record::parse(bytes)?;
    let dropped = [
        records::HALF_ORIGIN,
        REPLACES,
        ROLLS,
        HALF_COPY_MARKS[1],
        due.map_or("", |_| TIMER_DUE),
    ];
    let mut kept = properties::without(record.properties(), &dropped);
    if let Some(due) = due {
        properties::push(&mut kept, TIMER_DUE, due.0.to_string());
        properties::push(&mut kept, REPLACES, record.log_offset().0.to_string());
    }
    Draft::of(&record.message(), &[&kept]).ok()
}

pub(super) fn due_of(record: &Record<'_>) -> Timestamp {
    let due = record.property(TIMER_DUE).and_then(|due| due.parse().ok());
    Timestamp(due.unwrap_or(0))
}

fn topic_of<'a>(record: &Record<'a>) -> &'a str {
    record.property(REAL_TOPIC).unwrap_or(record.topic())
}

/// An application may send one message object twice, so its unique key is not enough.
fn identity(record: &Record<'_>) -> u128 {
    let mut hasher = Xxh3::new();
    let key = record.property(properties::UNIQUE_KEY).unwrap_or_default();
    hasher.update(&records::timer_name(topic_of(record), key).to_le_bytes());
    hasher.update(&record.message().born_at.0.to_le_bytes());
    hasher.update(record.body());
    hasher.digest128()
}
