//! Finds who still needs a file, so that it must not be deleted before it expires.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Loss, Readers, Reason, unread};
use crate::deferred::records::{HALF_TOPIC, OP_TOPIC, is_carried_forward};
use crate::leases::{Place, Unacked};
use crate::{FileStart, LogFile, QueueKey, QueueOffset, Timestamp};

/// Finding that a file was read takes its index, so that is believed for a while. It is checked
/// again before the file is deleted.
const READ_LIFETIME: Duration = Duration::from_secs(60);

/// These are the offsets that each queue would lose with each file.
pub type Ranges = Vec<(FileStart, QueueKey, Range<QueueOffset>)>;

/// This is what retention asks of the running broker.
#[expect(async_fn_in_trait, reason = "it is used on one thread")]
pub trait LogContents {
    type Error;

    /// Joins what [`Shard::ranges_in`](crate::Shard::ranges_in) says on every shard.
    async fn ranges(&self, files: &[FileStart]) -> Result<Ranges, Self::Error>;

    async fn audience(&self) -> Audience;
}

/// This says who reads what, at one moment.
#[derive(Default)]
pub struct Audience {
    pub readers: Readers,
    /// A POP group has acknowledged some of what follows its offset, and this says what it has not.
    pub unacked: BTreeMap<Place, Unacked>,
    /// This names, by topic, a group that broadcasts it. Its members keep their offsets to themselves.
    pub broadcasts: BTreeMap<Arc<str>, Arc<str>>,
    /// These are topics such as the traces, which are worth keeping only for a group that reads them.
    pub disposable: Vec<Arc<str>>,
    /// This says where each queue begins.
    pub starts: HashMap<QueueKey, QueueOffset>,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Holder {
    Group { group: Arc<str>, topic: Arc<str> },
    Broadcast { group: Arc<str>, topic: Arc<str> },
    NoGroup { topic: Arc<str> },
}

/// This is what is known of each file, so that a round need not read every index again.
#[derive(Default)]
pub struct Holds(RefCell<BTreeMap<FileStart, Finding>>);

#[derive(Clone)]
enum Finding {
    /// It is held for as long as someone needs this queue's messages below this offset.
    Held(QueueKey, QueueOffset),
    /// `has_only_resolutions` is set if it has resolutions, and none of the half messages.
    Read {
        at: Duration,
        has_only_resolutions: bool,
    },
}

/// These are the questions of one round or one forecast.
pub struct Inquiry<'a, C> {
    pub(super) contents: &'a C,
    holds: &'a Holds,
    audience: Option<Audience>,
    now: Duration,
}

impl Audience {
    /// Returns what each group loses when a range goes.
    pub fn unread(
        &self,
        queue: &QueueKey,
        range: &Range<QueueOffset>,
        reason: Reason,
        time: Timestamp,
    ) -> Vec<Loss> {
        let losses = unread(&self.readers, queue, range, reason, time).into_iter();
        let trimmed = losses.flat_map(|loss| {
            let place = loss.group.clone().map(|group| (group, queue.clone()));
            match place.and_then(|it| self.unacked.get(&it)) {
                Some(unacked) => unacked.trim(&loss),
                None => vec![loss],
            }
        });
        trimmed.collect()
    }

    pub(super) fn is_disposable(&self, topic: &Arc<str>) -> bool {
        self.disposable.contains(topic) && !self.readers.contains_key(topic)
    }

    /// Returns who needs a message of the queue below `end`: the one that is furthest behind.
    pub(super) fn holder(&self, queue: &QueueKey, end: QueueOffset) -> Option<Holder> {
        let topic = Arc::clone(&queue.topic);
        if is_carried_forward(&topic) {
            return None;
        }
        if let Some(group) = self.broadcasts.get(&topic).cloned() {
            return Some(Holder::Broadcast { group, topic });
        }
        let Some(groups) = self.readers.get(&topic) else {
            return (!self.is_disposable(&topic)).then_some(Holder::NoGroup { topic });
        };
        let places = groups
            .iter()
            .map(|(group, offsets)| (offsets.get(&queue.id).copied().unwrap_or_default(), group));
        let (_, group) = places.min().filter(|&(offset, _)| offset < end)?;
        let group = Arc::clone(group);
        Some(Holder::Group { group, topic })
    }
}

impl Holds {
    /// Forgets the files that are gone.
    pub fn keep_only(&self, files: &[LogFile]) {
        let is_listed =
            |start: &FileStart| files.binary_search_by_key(start, |it| it.start).is_ok();
        self.0.borrow_mut().retain(|start, _| is_listed(start));
    }

    /// `now` is on the steady clock.
    pub fn inquire<'a, C>(&'a self, contents: &'a C, now: Duration) -> Inquiry<'a, C> {
        Inquiry {
            contents,
            holds: self,
            audience: None,
            now,
        }
    }
}

impl<C: LogContents> Inquiry<'_, C> {
    pub(super) async fn holder(&mut self, file: FileStart) -> Result<Option<Holder>, C::Error> {
        let audience = match &mut self.audience {
            Some(audience) => audience,
            none => none.insert(self.contents.audience().await),
        };
        let known = self.holds.0.borrow().get(&file).cloned();
        match known {
            Some(Finding::Read { at, .. }) if self.now < at + READ_LIFETIME => return Ok(None),
            Some(Finding::Held(queue, end)) if audience.starts.get(&queue) < Some(&end) => {
                if let Some(holder) = audience.holder(&queue, end) {
                    return Ok(Some(holder));
                }
            }
            _ => {}
        }
        let ranges = self.contents.ranges(&[file]).await?;
        let held = ranges.iter().filter_map(|(_, queue, range)| {
            Some((audience.holder(queue, range.end)?, queue, range))
        });
        let has = |topic: &str| ranges.iter().any(|(_, queue, _)| *queue.topic == *topic);
        let (holder, finding) = match held.max_by_key(|(.., range)| range.end - range.start) {
            Some((holder, queue, range)) => (Some(holder), Finding::Held(queue.clone(), range.end)),
            None => {
                let finding = Finding::Read {
                    at: self.now,
                    has_only_resolutions: has(OP_TOPIC) && !has(HALF_TOPIC),
                };
                (None, finding)
            }
        };
        self.holds.0.borrow_mut().insert(file, finding);
        Ok(holder)
    }

    /// Says whether a file that was found to be read may be deleted while an older one stays. A half
    /// message must not outlive its resolution, and one goes with any later half message.
    pub(super) fn may_go_out_of_turn(&self, file: FileStart) -> bool {
        matches!(
            self.holds.0.borrow().get(&file),
            Some(Finding::Read {
                has_only_resolutions: false,
                ..
            })
        )
    }

    pub(super) fn note_held(&self, file: FileStart, queue: &QueueKey, end: QueueOffset) {
        let finding = Finding::Held(queue.clone(), end);
        self.holds.0.borrow_mut().insert(file, finding);
    }
}

/// The text includes the cure.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group { group, topic } => {
                let (group, topic) = (group.escape_debug(), topic.escape_debug());
                write!(
                    f,
                    "group {group} has not read topic {topic}; let it catch up, skip the messages \
                     with `ullage group reset`, or run `ullage group delete {group}`"
                )
            }
            Self::Broadcast { group, topic } => write!(
                f,
                "group {} broadcasts topic {}, so what it has read is not known; lower \
                 fileReservedTime, or delete it with `ullage group delete`",
                group.escape_debug(),
                topic.escape_debug()
            ),
            Self::NoGroup { topic } => write!(
                f,
                "no group reads topic {}; consume its messages, or delete the topic",
                topic.escape_debug()
            ),
        }
    }
}
