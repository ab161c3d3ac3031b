//! Writes and reads the records of the op topic.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use super::copies::Search;
use super::table::CopyTarget;
use crate::deferred::delivery;
use crate::deferred::records::{self, DONE_TAG, OP_TOPIC};
use crate::deferred::{LogAccess, RetryableError};
use crate::record::{Draft, Message, Record, properties};
use crate::retention::Reason;
use crate::{LogOffset, QueueOffset, ReadRequest, Timestamp};

const INTENT_TAG: &str = "c";
const LOST: &str = "ULLAGE_LOST";
const LOST_TOPIC: &str = "ULLAGE_LOST_TOPIC";

pub(super) enum Note<'a> {
    /// The half at this offset is finished with. RocketMQ reads and writes the same.
    /// If its message was lost the note says why, for a ledger that was not saved in time.
    Done(QueueOffset, Option<&'a Lost>),
    /// The half that was first at this offset is committed.
    Intent(QueueOffset, CopyTarget),
}

/// This says why no group will see a half's message.
pub(super) struct Lost {
    pub(super) reason: Reason,
    /// This is the topic that it was sent to, if its record could be read.
    pub(super) topic: Option<String>,
}

/// This says what the op topic says from some offset on.
#[derive(Default)]
pub(super) struct Replay {
    /// These are runs of finished halves, from start to end. Most are finished, so the runs are few.
    done: BTreeMap<QueueOffset, QueueOffset>,
    pub(super) intents: BTreeMap<QueueOffset, CopyTarget>,
    pub(super) end: QueueOffset,
}

impl Note<'_> {
    pub(super) fn draft(&self, now: Timestamp) -> Draft {
        let (tag, body) = match self {
            Self::Done(half, _) => (DONE_TAG, half.to_string()),
            Self::Intent(half, CopyTarget { queue_id, from, .. }) => {
                (INTENT_TAG, format!("{half},{queue_id},{from}"))
            }
        };
        let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let message = Message {
            topic: OP_TOPIC,
            queue_id: 0,
            flag: 0,
            sys_flag: 0,
            born_at: now,
            born_host: nowhere,
            store_host: nowhere,
            reconsume_times: 0,
            prepared_offset: LogOffset(0),
            body: body.as_bytes(),
        };
        let mut list = Vec::new();
        properties::push(&mut list, properties::TAGS, tag);
        if let Self::Done(_, Some(lost)) = self {
            properties::push(&mut list, LOST, lost.reason.to_string());
            if let Some(topic) = &lost.topic {
                properties::push(&mut list, LOST_TOPIC, topic);
            }
        }
        Draft::of(&message, &[&list]).expect("a note is short")
    }
}

impl Lost {
    fn in_note(note: &Record<'_>) -> Option<Self> {
        let given = note.property(LOST)?;
        Some(Self {
            reason: Reason::ALL.into_iter().find(|it| it.to_string() == given)?,
            topic: note.property(LOST_TOPIC).map(str::to_owned),
        })
    }

    pub(super) fn record(&self, log: &impl LogAccess, half: QueueOffset) {
        let place = (records::only_queue(records::HALF_TOPIC), half);
        delivery::lose_one(log, place, self.topic.as_deref(), self.reason);
    }
}

impl Replay {
    pub(super) fn new(from: QueueOffset) -> Self {
        Self {
            end: from,
            ..Self::default()
        }
    }

    /// Reads to the topic's end. After a retryable error it goes on from where it was.
    pub(super) async fn catch_up(&mut self, log: &impl LogAccess) -> Result<(), RetryableError> {
        loop {
            let request = ReadRequest::new(records::only_queue(OP_TOPIC), self.end, 1024);
            let found = log.read(request).await?;
            Record::all(&found.records).for_each(|record| self.add(log, &record));
            self.end = found.next;
            if found.next >= found.bounds.end {
                return Ok(());
            }
        }
    }

    pub(super) fn is_done(&self, half: QueueOffset) -> bool {
        self.done
            .range(..=half)
            .next_back()
            .is_some_and(|(_, &end)| half < end)
    }

    fn add(&mut self, log: &impl LogAccess, record: &Record<'_>) {
        let text = str::from_utf8(record.body()).unwrap_or_default();
        let numbers: Vec<u64> = text
            .split(',')
            .filter_map(|number| number.parse().ok())
            .collect();
        if let (Some(lost), &[half]) = (Lost::in_note(record), &numbers[..]) {
            lost.record(log, QueueOffset(half));
        }
        match (record.property(properties::TAGS), &numbers[..]) {
            (Some(INTENT_TAG), &[half, queue_id, from]) => {
                self.intents.insert(
                    QueueOffset(half),
                    CopyTarget {
                        queue_id: queue_id as u32,
                        from: QueueOffset(from),
                        seen: Search::Absent,
                    },
                );
            }
            _ => records::halves_done_by(record).for_each(|half| self.add_done(half)),
        }
    }

    fn add_done(&mut self, half: QueueOffset) {
        self.intents.remove(&half);
        if !self.is_done(half) {
            let end = self.done.remove(&(half + 1)).unwrap_or(half + 1);
            let before = self
                .done
                .range(..half)
                .next_back()
                .filter(|&(_, &end)| end == half);
            self.done
                .insert(before.map_or(half, |(&start, _)| start), end);
        }
    }
}
