//! Defines a loss: messages that left before a group had read them, or before they were delivered.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{QueueKey, QueueOffset, Timestamp};

/// Losses are joined only if they happened within this time.
const MERGE_TIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Expired,
    DiskPressure,
    RetentionBytes,
    TopicDeleted,
    /// They outlived their topic's lifetime, and the group stepped over them.
    TtlExpired,
    /// The records are damaged, or were lost with the power under `ASYNC_FLUSH`.
    Damaged,
    /// Their log files were not there at start.
    Missing,
    /// An operator moved the group's offset past them.
    Reset,
    GroupDeleted,
    /// They are half messages that were neither committed nor rolled back.
    Undecided,
    /// An operator made a replica lead that was behind. What it lacks begins at `from`, and nobody
    /// knows where that ended, so the range is empty.
    ForcedFailover,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Loss {
    /// It is `None` for messages that no group was reading, or that had yet to be delivered.
    pub group: Option<Arc<str>>,
    #[serde(flatten)]
    pub queue: QueueKey,
    pub from: QueueOffset,
    /// This is one past the last.
    pub to: QueueOffset,
    pub reason: Reason,
    pub time: Timestamp,
    /// This says who asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Arc<str>>,
    /// This is set if `queue` is a system queue in which the messages waited for delivery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undelivered: Option<Undelivered>,
}

/// Messages wait among those of other topics, so these are only some of a loss's offsets.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Undelivered {
    /// This is the topic that they were sent to.
    pub topic: Arc<str>,
    pub messages: u64,
}

/// This is what two losses must share to be joined.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Subject {
    group: Option<Arc<str>>,
    queue: QueueKey,
    topic: Arc<str>,
    reason: Reason,
    by: Option<Arc<str>>,
}

/// This lists, by topic, the groups that read it, each with its offsets by queue.
pub type Readers = BTreeMap<Arc<str>, BTreeMap<Arc<str>, BTreeMap<u32, QueueOffset>>>;

/// Returns what each group loses when a range goes. A group with no offset in the queue loses all of
/// it.
pub fn unread(
    readers: &Readers,
    queue: &QueueKey,
    range: &Range<QueueOffset>,
    reason: Reason,
    time: Timestamp,
) -> Vec<Loss> {
    let loss = |group, from| Loss::new(group, queue.clone(), from..range.end, reason, time);
    let mut losses = match readers.get(&queue.topic) {
        Some(groups) => {
            let offset = |offsets: &BTreeMap<_, QueueOffset>| {
                offsets.get(&queue.id).copied().unwrap_or_default()
            };
            let each = groups.iter().map(|(group, offsets)| {
                loss(Some(Arc::clone(group)), offset(offsets).max(range.start))
            });
            each.collect()
        }
        None if matches!(reason, Reason::Expired | Reason::TopicDeleted) => Vec::new(),
        None => vec![loss(None, range.start)],
    };
    losses.retain(|loss| loss.from < loss.to);
    losses
}

impl Reason {
    pub const ALL: [Self; 11] = [
        Self::Expired,
        Self::DiskPressure,
        Self::RetentionBytes,
        Self::TopicDeleted,
        Self::TtlExpired,
        Self::Damaged,
        Self::Missing,
        Self::Reset,
        Self::GroupDeleted,
        Self::Undecided,
        Self::ForcedFailover,
    ];

    /// Says whether someone asked for such a loss, by a command or by a topic's lifetime.
    pub fn is_intended(self) -> bool {
        matches!(
            self,
            Self::TopicDeleted
                | Self::TtlExpired
                | Self::Reset
                | Self::GroupDeleted
                | Self::ForcedFailover
        )
    }
}

impl Loss {
    pub fn new(
        group: Option<Arc<str>>,
        queue: QueueKey,
        offsets: Range<QueueOffset>,
        reason: Reason,
        time: Timestamp,
    ) -> Self {
        Self {
            group,
            queue,
            from: offsets.start,
            to: offsets.end,
            reason,
            time,
            by: None,
            undelivered: None,
        }
    }

    pub fn messages(&self) -> u64 {
        let undelivered = self.undelivered.as_ref();
        undelivered.map_or(self.to - self.from, |it| it.messages)
    }

    /// Returns the topic that the messages were sent to.
    pub fn topic(&self) -> &Arc<str> {
        let undelivered = self.undelivered.as_ref();
        undelivered.map_or(&self.queue.topic, |it| &it.topic)
    }

    /// Joins those that can be one entry of the ledger.
    pub fn merged(mut losses: Vec<Self>) -> Vec<Self> {
        losses.sort_by_cached_key(|loss| (loss.subject(), loss.from));
        losses.dedup_by(|next, kept| kept.absorb(next));
        losses
    }

    /// Says whether each of its offsets is lost for good, so that a second report of one is no news. A
    /// group can be moved back over what it skipped, and then lose it again.
    pub(super) fn is_final(&self) -> bool {
        self.undelivered.is_none()
            && !matches!(
                self.reason,
                Reason::Reset | Reason::GroupDeleted | Reason::ForcedFailover
            )
    }

    pub(super) fn subject(&self) -> Subject {
        Subject {
            group: self.group.clone(),
            queue: self.queue.clone(),
            topic: Arc::clone(self.topic()),
            reason: self.reason,
            by: self.by.clone(),
        }
    }

    /// Takes in `other` if the two can be one entry, and says whether it did.
    pub(super) fn absorb(&mut self, other: &Self) -> bool {
        let is_near = if self.is_final() {
            other.from <= self.to && self.from <= other.to
        } else {
            self.undelivered.is_some() || other.from == self.to
        };
        let joins = is_near
            && other.time.since(self.time) <= MERGE_TIME
            && self.subject() == other.subject();
        if joins {
            (self.from, self.to) = (self.from.min(other.from), self.to.max(other.to));
            if let Some(Undelivered { messages, .. }) = &mut self.undelivered {
                // A crash can have a message reported again.
                *messages = (*messages + other.messages()).min(self.to - self.from);
            }
        }
        joins
    }
}

/// Shows its name in JSON.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.group {
            Some(group) => write!(f, "group {} lost", group.escape_debug())?,
            None => write!(f, "no group will see")?,
        }
        match self.reason {
            Reason::ForcedFailover => write!(f, " any ")?,
            _ => write!(f, " {} ", self.messages())?,
        }
        match &self.undelivered {
            Some(Undelivered { topic, .. }) => {
                write!(f, "messages for {} that waited in", topic.escape_debug())?;
            }
            None => write!(f, "unread messages of")?,
        }
        let why = match self.reason {
            Reason::Expired => "their file outlived fileReservedTime",
            Reason::DiskPressure => "the disk was too full to keep their file",
            Reason::RetentionBytes => "the log outgrew retentionBytes",
            Reason::TopicDeleted => "the topic was deleted",
            Reason::TtlExpired => "they outlived the topic's TTL",
            Reason::Damaged => "their records are damaged or gone",
            Reason::Missing => "their log files are missing",
            Reason::Reset => "its offset was reset past them",
            Reason::GroupDeleted => "the group was deleted",
            Reason::ForcedFailover => {
                let (queue, from) = (&self.queue, self.from);
                return write!(
                    f,
                    " {queue} from {from} on: a replica that was behind was made to lead"
                );
            }
            Reason::Undecided => {
                "they were neither committed nor rolled back, and are in TRANS_CHECK_MAX_TIME_TOPIC"
            }
        };
        let (queue, from, to) = (&self.queue, self.from, self.to);
        write!(f, " {queue}, from {from} up to {to}: {why}")?;
        match &self.by {
            Some(by) => write!(f, ", by {}", by.escape_debug()),
            None => Ok(()),
        }
    }
}
