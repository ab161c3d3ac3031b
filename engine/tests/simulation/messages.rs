//! The queues in play, and messages whose every byte follows from their number.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use ullage_engine::deferred::records::{self, UNDECIDED_TOPIC, Wait};
use ullage_engine::record::{Draft, Message, Record, properties};
use ullage_engine::{LogOffset, QueueKey, Timestamp};

/// The first keeps up, and the second hardly reads.
pub(crate) const GROUPS: [&str; 2] = ["eager", "idle"];
pub(crate) const PRODUCERS: &str = "producers";
pub(crate) const DELETED_TOPIC: &str = "scratch";
pub(crate) const QUEUES: [(&str, u32); 4] = [
    ("orders", 0),
    ("orders", 1),
    ("orders", 2),
    (DELETED_TOPIC, 0),
];
pub(crate) const LEVEL_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(4)];

pub(crate) type Number = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Plain,
    Waiting(Wait),
    Cancel(Number, Timestamp),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Letter {
    pub(crate) kind: Kind,
    pub(crate) queue: (&'static str, u32),
    pub(crate) len: usize,
}

/// Those that the groups read.
pub(crate) fn read_queues() -> impl Iterator<Item = QueueKey> {
    let all = QUEUES.into_iter().chain([(UNDECIDED_TOPIC, 0)]);
    all.map(|(topic, id)| QueueKey::new(topic, id))
}

pub(crate) fn waiting_queues() -> impl Iterator<Item = QueueKey> {
    let waits = [
        Wait::Level(1),
        Wait::Level(2),
        Wait::Until(Timestamp(0)),
        Wait::Resolution,
    ];
    let all = waits
        .map(Wait::queue)
        .into_iter()
        .chain([(records::OP_TOPIC, 0)]);
    all.map(|(topic, id)| QueueKey::new(topic, id))
}

/// `None` for the broker's notes of resolutions.
pub(crate) fn number(record: &Record<'_>) -> Option<Number> {
    let is_note = record.topic() == records::OP_TOPIC;
    (!is_note).then(|| Number::from_be_bytes(*record.body().first_chunk().unwrap()))
}

impl Letter {
    /// Some are zeros, which is what a torn write leaves too.
    pub(crate) fn body(&self, number: Number) -> Vec<u8> {
        let mut body = vec![number as u8 % 16 * 17; 8 + self.len];
        body[..8].copy_from_slice(&number.to_be_bytes());
        body
    }

    pub(crate) fn add_to(&self, draft: &mut Draft, number: Number) {
        let (body, host) = (
            self.body(number),
            SocketAddr::from((Ipv4Addr::LOCALHOST, 1)),
        );
        let message = Message {
            topic: self.queue.0,
            queue_id: self.queue.1,
            flag: 0,
            sys_flag: 0,
            born_at: Timestamp(1),
            born_host: host,
            store_host: host,
            reconsume_times: 0,
            prepared_offset: LogOffset(0),
            body: &body,
        };
        let mut list = Vec::new();
        properties::push(&mut list, properties::UNIQUE_KEY, number.to_string());
        match self.kind {
            Kind::Plain => draft.push(&message, &[&list]),
            Kind::Waiting(wait) => {
                properties::push(&mut list, records::PRODUCER_GROUP, PRODUCERS);
                wait.draft(draft, &message, &[&list])
            }
            Kind::Cancel(target, due) => {
                properties::push(
                    &mut list,
                    records::TIMER_CANCELS,
                    format!("{}+{target}", self.queue.0),
                );
                Wait::Until(due).draft(draft, &message, &[&list])
            }
        }
        .unwrap();
    }
}
