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
    /// They outlived their topic's lifetime, and the group stepped over them.
    TtlExpired,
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
    losses.retain(|loss| loss.from < loss.to);
    losses
}

impl Reason {
    pub const ALL: [Self; 7] = [
        Self::Expired,
        Self::DiskPressure,
        Self::RetentionBytes,
        Self::TopicDeleted,
        Self::TtlExpired,
        Self::Damaged,
        Self::Missing,
    ];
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
        let joins = other.from <= self.to
            && self.from <= other.to
            && self.subject() == other.subject()
            && other.time.since(self.time) <= MERGE_TIME;
        if joins {
            (self.from, self.to) = (self.from.min(other.from), self.to.max(other.to));
        }
        joins
    }

    /// The parts of it that none of `known` covers.
    fn without<'a>(&self, known: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let overlaps = |known: &&Self| known.from < self.to && self.from < known.to;
        let mut covered: Vec<_> = known.filter(overlaps).map(|it| (it.from, it.to)).collect();
        covered.sort();
        let (mut parts, mut from) = (Vec::new(), self.from);
        for (to, next) in covered.into_iter().chain([(self.to, self.to)]) {
            if from < to {
                parts.push(Self {
                    from,
                    to,
                    ..self.clone()
                });
            }
            from = from.max(next);
        }
        parts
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

    /// Returns what was not on record already. A range can be reported again, after a crash or by a
    /// repeated pull, and for another reason; offsets are never reused, so it never counts twice.
    pub fn record(&mut self, losses: Vec<Loss>) -> Vec<Loss> {
        let losses = Loss::merged(losses);
        // Both lists can be long, so the entries of each group and queue are found in one pass.
        let mut places: BTreeMap<_, Vec<usize>> = losses
            .iter()
            .map(|loss| ((loss.group.clone(), loss.queue.clone()), Vec::new()))
            .collect();
        for (at, entry) in self.entries.iter().enumerate() {
            if let Some(places) = places.get_mut(&(entry.group.clone(), entry.queue.clone())) {
                places.push(at);
            }
        }
        let mut news = Vec::new();
        for loss in losses {
            let places = places
                .entry((loss.group.clone(), loss.queue.clone()))
                .or_default();
            for part in loss.without(places.iter().map(|&at| &self.entries[at])) {
                if !places
                    .iter()
                    .rev()
                    .any(|&at| self.entries[at].absorb(&part))
                {
                    places.push(self.entries.len());
                    self.entries.push_back(part.clone());
                }
                news.push(part);
            }
        }
        let excess = self.entries.len().saturating_sub(MAX_ENTRIES);
        self.forgotten_messages += self
            .entries
            .drain(..excess)
            .map(|entry| entry.messages())
            .sum::<u64>();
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
            Reason::TtlExpired => "they outlived the topic's TTL",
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
