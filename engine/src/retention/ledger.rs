//! `config/losses.json`: every range of messages that left before a group had read it.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{QueueKey, QueueOffset, SavedError, SavedFile, Timestamp, Volume, disk};

const NAME: &str = "losses.json";
const VERSION: u32 = 1;
const MAX_ENTRIES: usize = 50_000;
/// Ranges that touch are one entry if they were lost within this time.
const MERGE_TIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Expired,
    DiskPressure,
    RetentionBytes,
    TopicDeleted,
    /// The records are damaged, or were lost with the power under `ASYNC_FLUSH`.
    Damaged,
    /// Their log files were not there at start.
    Missing,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Loss {
    /// `None` for messages that went early from a topic that no group reads.
    pub group: Option<Arc<str>>,
    #[serde(flatten)]
    pub queue: QueueKey,
    pub from: QueueOffset,
    /// One past the last.
    pub to: QueueOffset,
    pub reason: Reason,
    pub time: Timestamp,
}

/// When it is full, the oldest entries give way and are only counted.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    forgotten_messages: u64,
    entries: VecDeque<Loss>,
}

/// By topic, the groups that read it, each with its offsets by queue.
pub type Readers = BTreeMap<Arc<str>, BTreeMap<Arc<str>, BTreeMap<u32, QueueOffset>>>;

/// What each group loses when a range goes. A group with no offset in the queue loses all of it.
pub fn unread(
    readers: &Readers,
    queue: &QueueKey,
    range: &Range<QueueOffset>,
    reason: Reason,
    time: Timestamp,
) -> Vec<Loss> {
    let loss = |group, from| Loss {
        group,
        queue: queue.clone(),
        from,
        to: range.end,
        reason,
        time,
    };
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
    losses.retain(|loss| loss.messages() > 0);
    losses
}

impl Loss {
    pub fn messages(&self) -> u64 {
        self.to - self.from
    }

    /// Joins the ranges that touch, where they are of one group, queue and reason.
    pub fn merged(mut losses: Vec<Self>) -> Vec<Self> {
        losses.sort_by(|a, b| (a.subject(), a.from).cmp(&(b.subject(), b.from)));
        losses.dedup_by(|next, kept| kept.absorb(next));
        losses
    }

    fn subject(&self) -> (&Option<Arc<str>>, &QueueKey, Reason) {
        (&self.group, &self.queue, self.reason)
    }

    fn absorb(&mut self, other: &Self) -> bool {
        let touches =
            other.from <= self.to && self.from <= other.to && self.subject() == other.subject();
        // A range that is reported again, after a crash or by a repeated pull, never counts twice.
        let overlaps = other.from < self.to && self.from < other.to;
        let joins = touches && (overlaps || other.time.since(self.time) <= MERGE_TIME);
        if joins {
            (self.from, self.to) = (self.from.min(other.from), self.to.max(other.to));
        }
        joins
    }
}

impl Ledger {
    pub fn load(volume: &Volume) -> Result<Self, SavedError> {
        Ok(SavedFile::new(volume, NAME)
            .load_json(VERSION)?
            .unwrap_or_default())
    }

    pub fn save(&self, volume: &Volume) -> disk::Result<()> {
        SavedFile::new(volume, NAME).save_json(VERSION, self)
    }

    /// Oldest first.
    pub fn entries(&self) -> impl Iterator<Item = &Loss> {
        self.entries.iter()
    }

    /// The messages in entries that have given way to newer ones.
    pub fn forgotten_messages(&self) -> u64 {
        self.forgotten_messages
    }

    /// Returns the losses that began an entry, or that were not in one already.
    pub fn record(&mut self, losses: Vec<Loss>) -> Vec<Loss> {
        let mut losses = Loss::merged(losses);
        let mut news = Vec::new();
        // Both lists can be long, so each entry looks for its subject among the sorted losses.
        let mut absorbed = vec![false; losses.len()];
        for entry in self.entries.iter_mut().rev() {
            let first = losses.partition_point(|loss| loss.subject() < entry.subject());
            let count = losses[first..]
                .iter()
                .take_while(|loss| loss.subject() == entry.subject())
                .count();
            for (loss, absorbed) in losses[first..][..count].iter().zip(&mut absorbed[first..]) {
                let known = entry.messages();
                if !*absorbed && entry.absorb(loss) {
                    *absorbed = true;
                    news.extend((entry.messages() > known).then(|| loss.clone()));
                }
            }
        }
        let mut absorbed = absorbed.into_iter();
        losses.retain(|_| absorbed.next() == Some(false));
        self.entries.extend(losses.iter().cloned());
        let excess = self.entries.len().saturating_sub(MAX_ENTRIES);
        self.forgotten_messages += self
            .entries
            .drain(..excess)
            .map(|entry| entry.messages())
            .sum::<u64>();
        news.extend(losses);
        news
    }
}

/// Its name in JSON.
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
        let why = match self.reason {
            Reason::Expired => "their file outlived fileReservedTime",
            Reason::DiskPressure => "the disk was too full to keep their file",
            Reason::RetentionBytes => "the log outgrew retentionBytes",
            Reason::TopicDeleted => "the topic was deleted",
            Reason::Damaged => "their records are damaged or gone",
            Reason::Missing => "their log files are missing",
        };
        write!(
            f,
            " {} unread messages of {}, from {} up to {}: {why}",
            self.messages(),
            self.queue,
            self.from,
            self.to
        )
    }
}
