//! Works out from RocketMQ's revive log which messages its POP groups have not acknowledged.
//!
//! Each pop writes a *checkpoint* and each ack a record, as timers for the revive topic. When they
//! fall due, RocketMQ reads them there, and copies what no ack matches to the group's retry topic.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;

use crate::deferred::records::{REAL_TOPIC, TIMER_TOPIC};
use crate::leases::{Delivery, Place};
use crate::record::Record;
use crate::{QueueKey, QueueOffset, Timestamp};

const TOPIC_PREFIX: &str = "rmq_sys_REVIVE_LOG_";

/// What a group has popped from a queue.
#[derive(Debug, Default)]
pub struct Popped {
    /// This is one past the last message that it was given.
    pub end: QueueOffset,
    pub unacked: BTreeMap<QueueOffset, Delivery>,
}

pub(super) struct ReviveLog<'a> {
    /// RocketMQ has dealt with each queue of the revive topic up to this offset, and with that one.
    done: &'a BTreeMap<QueueKey, QueueOffset>,
    /// A checkpoint is here from its timer until RocketMQ or the acks have finished with it.
    open: HashMap<(Place, u64, Timestamp), Checkpoint>,
    popped: BTreeMap<Place, Popped>,
    /// So many checkpoints could not be read.
    pub(super) unreadable: u64,
}

struct Checkpoint {
    unacked: Vec<QueueOffset>,
    hidden_until: Timestamp,
    /// Its timer has yet to fire, or it waits in the revive topic.
    is_waiting: bool,
    is_in_topic: bool,
}

/// The body of a checkpoint or of an ack.
#[derive(Deserialize)]
struct Body {
    #[serde(rename = "c", alias = "consumerGroup")]
    group: Arc<str>,
    #[serde(rename = "t", alias = "topic")]
    topic: Arc<str>,
    #[serde(rename = "q", alias = "queueId")]
    queue_id: u32,
    #[serde(rename = "so", alias = "startOffset")]
    start: u64,
    #[serde(rename = "pt", alias = "popTime")]
    pop_time: Timestamp,
    #[serde(default, rename = "it")]
    invisible_ms: i64,
    #[serde(default, rename = "n")]
    count: u8,
    /// These count from the start. Without them, the messages are neighbours.
    #[serde(default, rename = "d")]
    distances: Vec<u32>,
    /// A checkpoint may be written with the bits of those that were acknowledged already.
    #[serde(default, rename = "bm")]
    acked_bits: i32,
    #[serde(default, rename = "ao", alias = "ackOffset")]
    acked: Option<i64>,
    #[serde(default, rename = "aol", alias = "ackOffsetList")]
    batch: Vec<u64>,
}

/// Says whether the record is in the revive topic, or is a timer for it.
pub(super) fn is_revive(record: &Record<'_>) -> bool {
    match record.topic() {
        TIMER_TOPIC => (record.property(REAL_TOPIC)).is_some_and(|it| it.starts_with(TOPIC_PREFIX)),
        topic => topic.starts_with(TOPIC_PREFIX),
    }
}

impl<'a> ReviveLog<'a> {
    pub(super) fn new(done: &'a BTreeMap<QueueKey, QueueOffset>) -> Self {
        Self {
            done,
            open: HashMap::new(),
            popped: BTreeMap::new(),
            unreadable: 0,
        }
    }

    /// Takes each record for which [`is_revive`] holds, in order. `is_pending` is asked of timers.
    pub(super) fn see(&mut self, record: &Record<'_>, is_pending: impl FnOnce() -> bool) {
        let is_checkpoint = record.property("TAGS") == Some("ck");
        let Ok(body) = serde_json::from_slice::<Body>(record.body()) else {
            self.unreadable += u64::from(is_checkpoint);
            return;
        };
        let queue = QueueKey::new(Arc::clone(&body.topic), body.queue_id);
        let key = ((Arc::clone(&body.group), queue), body.start, body.pop_time);
        let checkpoint = match self.open.get_mut(&key) {
            Some(known) => known,
            None if !is_checkpoint => return,
            None => {
                let end = &mut self.popped.entry(key.0.clone()).or_default().end;
                *end = body.offsets().fold(*end, |end, it| end.max(it + 1));
                self.open.entry(key.clone()).or_insert(body.checkpoint())
            }
        };
        let mut is_revived = false;
        match (is_checkpoint, record.topic()) {
            (false, _) => checkpoint.unacked.retain(|it| !body.acks(*it)),
            (true, TIMER_TOPIC) => checkpoint.is_waiting |= is_pending(),
            (true, _) => {
                (checkpoint.is_waiting, checkpoint.is_in_topic) = (true, true);
                is_revived = self.done.get(&QueueKey::of(record)) >= Some(&record.queue_offset());
            }
        }
        if is_revived || checkpoint.is_in_topic && checkpoint.unacked.is_empty() {
            self.open.remove(&key);
        }
    }

    pub(super) fn finish(mut self) -> BTreeMap<Place, Popped> {
        let mut waiting = Vec::from_iter(self.open.into_iter().filter(|it| it.1.is_waiting));
        // Where two claim a message, the later has its receipt.
        waiting.sort_unstable_by_key(|((.., pop_time), _)| *pop_time);
        for ((place, _, pop_time), checkpoint) in waiting {
            let delivery = Delivery {
                pop_time,
                hidden_until: checkpoint.hidden_until,
                count: 1,
            };
            let each = checkpoint.unacked.into_iter().map(|it| (it, delivery));
            self.popped.entry(place).or_default().unacked.extend(each);
        }
        self.popped
    }
}

impl Body {
    fn offsets(&self) -> impl Iterator<Item = QueueOffset> {
        (0..self.count).map(|index| {
            let distance = self.distances.get(usize::from(index)).copied();
            QueueOffset(self.start.min(i64::MAX as u64))
                + u64::from(distance.unwrap_or(index.into()))
        })
    }

    fn checkpoint(&self) -> Checkpoint {
        let is_acked = |index| (self.acked_bits as u32).unbounded_shr(index) & 1 == 1;
        let unacked = (0..).zip(self.offsets()).filter(|it| !is_acked(it.0));
        Checkpoint {
            unacked: unacked.map(|it| it.1).collect(),
            hidden_until: Timestamp(self.pop_time.0.saturating_add(self.invisible_ms)),
            is_waiting: false,
            is_in_topic: false,
        }
    }

    fn acks(&self, offset: QueueOffset) -> bool {
        match self.batch.is_empty() {
            true => self.acked == Some(offset.0 as i64),
            false => self.batch.contains(&offset.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LogOffset;
    use crate::record::{Draft, Message, properties};

    const TOPIC: &str = "rmq_sys_REVIVE_LOG_c";

    /// A record is in the revive topic at an offset, or else a timer that is pending or not.
    type Where = Result<u64, bool>;

    fn unacked(records: &[(Where, &str, &str)]) -> Vec<u64> {
        let done = [(QueueKey::new(TOPIC, 0), QueueOffset(4))].into();
        let (mut log, host) = (ReviveLog::new(&done), ([127, 0, 0, 1], 1).into());
        for &(place, tag, members) in records {
            let body = format!(r#"{{"c":"g","t":"t","q":1,"so":10,"pt":5,{members}}}"#);
            let message = Message {
                topic: place.map_or(TIMER_TOPIC, |_| TOPIC),
                queue_id: 0,
                flag: 0,
                sys_flag: 0,
                born_at: Timestamp(1),
                born_host: host,
                store_host: host,
                reconsume_times: 0,
                prepared_offset: LogOffset(0),
                body: body.as_bytes(),
            };
            let mut list = Vec::new();
            properties::push(&mut list, "TAGS", tag);
            properties::push(&mut list, REAL_TOPIC, TOPIC);
            let mut draft = Draft::of(&message, &[&list]).unwrap();
            let bytes = draft.stamp(LogOffset(0), QueueOffset(place.unwrap_or(0)), Timestamp(1));
            let record = Record::parse(bytes).unwrap();
            assert!(is_revive(&record));
            log.see(&record, || place == Err(true));
        }
        let popped = log.finish().into_values();
        Vec::from_iter(popped.flat_map(|it| it.unacked.into_keys().map(|offset| offset.0)))
    }

    #[test]
    fn a_checkpoint_counts_until_rocketmq_has_revived_it_and_an_ack_from_the_start() {
        let pop = r#""it":1000,"n":4,"d":[0,2,3,7],"bm":2"#;
        let (ack, batch) = (r#""ao":10"#, r#""ao":-1,"aol":[10,17]"#);
        let (pending, fired) = ((Err(true), "ck", pop), (Err(false), "ck", pop));
        assert_eq!(unacked(&[pending]), [10, 13, 17]);
        assert_eq!(unacked(&[pending, (Err(true), "bAck", batch)]), [13]);
        assert_eq!(
            unacked(&[fired, (Err(true), "ack", ack), (Ok(5), "ck", pop)]),
            [13, 17]
        );
        assert_eq!(
            unacked(&[(Ok(5), "ck", r#""n":2"#), (Ok(6), "ack", ack)]),
            [11]
        );
        assert_eq!(unacked(&[pending, (Ok(4), "ck", pop)]), [0; 0]);
        assert_eq!(
            unacked(&[fired]),
            [0; 0],
            "it is from before an earlier move"
        );
    }
}
