//! Keeps the leases in two journals that take turns. Each begins with all leases and goes on with
//! the pages that changed, and the older one is emptied only once the newer is whole.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Place;
use super::pages::{GONE, GRACE_TIME, Lease};
use super::table::{deadline, millis};
use crate::housekeeping::Need;
use crate::inspection::{Damage, Part};
use crate::{
    Journal, JournalError, Now, QueueKey, QueueOffset, SavedError, Timestamp, Volume, disk,
};

pub const LEASE_FILES: [&str; 2] = ["leases.0.journal", "leases.1.journal"];
const VERSION: u32 = 1;
/// A journal may grow by its first size and this much, so beginning anew costs less than the changes did.
const MIN_GROWTH_BYTES: u64 = 1 << 20;

/// Everything here blocks.
#[derive(Default)]
pub struct LeaseJournal {
    /// This counts the fresh beginnings. With zero, nothing was ever saved.
    generation: u64,
    /// There is none at a start or after a failure, when the file lacks something.
    open: Option<Journal>,
    max_bytes: u64,
    /// Changes were taken from the shards and not saved.
    has_gap: bool,
}

/// This is what changed in one place.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SavedLeases {
    pub group: Arc<str>,
    #[serde(flatten)]
    pub queue: QueueKey,
    /// Without this, the group no longer has leases here, and its offset says where it stands.
    pub(super) next: Option<QueueOffset>,
    /// It has no other pages than these.
    #[serde(rename = "whole")]
    pub(super) is_whole: bool,
    pub(super) pages: Vec<(u64, Vec<SavedLease>)>,
}

/// These are the bits of its offsets, its pop time, its deliveries, and unless it has a holder, when
/// it ends and how long that was off. The last keeps a clock that was set back from prolonging it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct SavedLease(u64, Timestamp, u32, Option<(Timestamp, u64)>);

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Line<T> {
    Begin { version: u32, generation: u64 },
    Change(T),
}

impl LeaseJournal {
    /// Damage costs no message: each group goes back to its offset, which is its oldest lease.
    pub fn load(volume: &Volume) -> Result<(Self, Vec<SavedLeases>), SavedError> {
        let (mut generation, mut lines) = (0, Vec::new());
        for name in LEASE_FILES {
            let read = match Journal::read_plainly::<Line<SavedLeases>>(volume, name) {
                Ok(read) => read.unwrap_or_default(),
                Err(JournalError::Saved(error)) => return Err(error),
                Err(JournalError::Disk(error)) => return Err(error.into()),
                Err(JournalError::Damaged { path, byte, why }) => {
                    let problem = format!(
                        "{why}; POP groups get all messages again from their oldest unacknowledged \
                         one on"
                    );
                    let damage = Damage {
                        byte: Some(byte),
                        ..Damage::in_file(Part::Config, &path, problem)
                    };
                    if let Some(findings) = volume.findings() {
                        findings.lock().push(damage);
                        return Ok(Default::default());
                    }
                    tracing::warn!("{damage}");
                    // The other may be from before a reset, so it goes first.
                    for name in LEASE_FILES.iter().filter(|it| **it != name).chain([&name]) {
                        Journal::create(volume, name)?;
                    }
                    return Ok(Default::default());
                }
            };
            match read.first() {
                Some(&Line::Begin { version, .. }) if version > VERSION => {
                    let path = volume.root().join("config").join(name);
                    return Err(SavedError::Newer { path, version });
                }
                Some(&Line::Begin { generation: it, .. }) if it > generation => {
                    (generation, lines) = (it, read);
                }
                _ => {}
            }
        }
        let journal = Self {
            generation,
            ..Self::default()
        };
        Ok((journal, replay(lines)))
    }

    /// Says whether the next save must begin a fresh journal, and cannot append the changes.
    pub fn needs_all(&self) -> bool {
        (self.open.as_ref()).is_none_or(|it| it.bytes() > self.max_bytes)
    }

    /// Says whether even a save of no leases is due. A store without POP never has the files.
    pub fn is_stale(&self) -> bool {
        self.has_gap || self.needs_all() && self.generation > 0
    }

    /// Takes the journal away for a save. What stays has a gap, in case that never returns.
    pub fn take(&mut self) -> Self {
        let stand_in = Self {
            generation: self.generation,
            has_gap: true,
            ..Self::default()
        };
        std::mem::replace(self, stand_in)
    }

    /// Says whether they were saved. If not, [`save_all`](Self::save_all) must follow.
    pub fn append(&mut self, changes: &[SavedLeases]) -> bool {
        let lines = Vec::from_iter(changes.iter().map(Line::Change));
        let journal = self.open.take();
        // A failure that lasts shows in the save that follows.
        self.open = journal.and_then(|it| it.append(&lines, u64::MAX).ok()?);
        self.open.is_some()
    }

    pub fn save_all(&mut self, volume: &Volume, all: &[SavedLeases]) -> disk::Result<()> {
        (self.open, self.has_gap) = (None, true);
        let (version, generation) = (VERSION, self.generation + 1);
        let mut lines = vec![Line::Begin {
            version,
            generation,
        }];
        lines.extend(all.iter().map(Line::Change));
        let name = LEASE_FILES[generation as usize % LEASE_FILES.len()];
        self.open = volume.with_reserve(Need::Vital, || {
            Journal::create(volume, name)?.append(&lines, u64::MAX)
        })?;
        self.max_bytes = MIN_GROWTH_BYTES + 2 * self.open.as_ref().map_or(0, Journal::bytes);
        (self.generation, self.has_gap) = (generation, false);
        Ok(())
    }
}

fn replay(lines: Vec<Line<SavedLeases>>) -> Vec<SavedLeases> {
    let mut places = BTreeMap::<Place, (QueueOffset, BTreeMap<u64, Vec<SavedLease>>)>::new();
    for line in lines {
        let Line::Change(change) = line else {
            continue;
        };
        let place = (change.group, change.queue);
        let earlier = places.remove(&place).filter(|_| !change.is_whole);
        if let Some(next) = change.next {
            let mut pages = earlier.unwrap_or_default().1;
            for (number, leases) in change.pages {
                match leases.is_empty() {
                    true => pages.remove(&number),
                    false => pages.insert(number, leases),
                };
            }
            places.insert(place, (next, pages));
        }
    }
    let each = places
        .into_iter()
        .map(|((group, queue), (next, pages))| SavedLeases {
            next: Some(next),
            pages: pages.into_iter().collect(),
            ..SavedLeases::removal(group, queue)
        });
    each.collect()
}

impl SavedLeases {
    pub(super) fn removal(group: Arc<str>, queue: QueueKey) -> Self {
        Self {
            group,
            queue,
            next: None,
            is_whole: true,
            pages: Vec::new(),
        }
    }

    /// No message from here on has been delivered.
    pub fn next(&self) -> QueueOffset {
        self.next.unwrap_or_default()
    }
}

impl SavedLease {
    pub(super) fn new(&(mask, lease): &(u64, Lease), now: Now) -> Self {
        let left = lease.until.saturating_sub(millis(now));
        let end = (now.wall + Duration::from_millis(left), left);
        let end = lease.holder.is_none().then_some(end);
        Self(mask, lease.pop_time, lease.deliveries, end)
    }

    pub(super) fn restore(self, now: Now) -> (u64, Lease) {
        let Self(mask, pop_time, deliveries, end) = self;
        let left = end.map_or(GRACE_TIME, |(at, most)| {
            at.since(now.wall).min(Duration::from_millis(most))
        });
        let lease = Lease {
            until: deadline(now, left),
            pop_time,
            deliveries,
            holder: end.is_none().then_some(GONE),
        };
        (mask, lease)
    }
}
