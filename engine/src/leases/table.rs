//! The leases of all groups in the queues of one shard, and when each queue has something to give.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::journal::{SavedLease, SavedLeases};
use super::pages::{GONE, GRACE_TIME, Lease, Pages};
use super::{Holder, LeaseError, Place, Receipt, Settlement, Unacked};
use crate::{Now, QueueKey, QueueOffset};

/// This is room for three million messages in the worst case, and they usually take a tenth of it.
const MAX_RESERVED_BYTES: u64 = 128 << 20;
/// Past half of that, only a queue with fewer messages out gives more, so one group stops no other.
const MODEST_MESSAGES: u64 = 4096;
/// A consumer that has lost its connection may be about to acknowledge on a new one.
const RELEASE_DELAY: Duration = Duration::from_secs(1);

/// This is told when a queue has something for a group. It may be told again, and in vain.
pub trait Watcher: Send + Sync {
    fn wake(&self, queue: &QueueKey);
}

#[derive(Default)]
pub struct LeaseTable {
    by_queue: HashMap<QueueKey, BTreeMap<Arc<str>, Box<Entry>>, foldhash::fast::RandomState>,
    /// An entry is here once at most, under the time at which it may have something again.
    alarms: BTreeSet<(u64, Place)>,
    /// These have changed, or were removed, since the last save.
    unsaved: Vec<Place>,
    reserved_bytes: u64,
    pub(super) last_ticket: u64,
}

#[derive(Default)]
pub(super) struct Entry {
    /// No message from here on has been delivered.
    pub(super) next: QueueOffset,
    pub(super) pages: Pages,
    /// This is the queue's end, as it was last seen.
    pub(super) end: QueueOffset,
    pub(super) is_ordered: bool,
    /// The ordered pop that has the queue gave this id.
    pub(super) attempt_id: Option<Box<str>>,
    /// A read under this ticket has not ended.
    pub(super) reading: Option<u64>,
    /// Retries and new messages take turns, so that neither holds up the other.
    pub(super) was_retry: bool,
    pub(super) watcher: Option<Arc<dyn Watcher>>,
    alarm: Option<u64>,
    is_unsaved: bool,
    /// The journal has this entry, and not an earlier one of the same place.
    was_saved: bool,
}

/// Where a group stands in a queue.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Standing {
    /// All before this is acknowledged. It is the group's offset.
    pub floor: QueueOffset,
    /// No message from here on has been delivered.
    pub next: QueueOffset,
    /// So many between the two are not acknowledged.
    pub in_flight: u64,
    /// The one at the floor has been delivered so often.
    pub deliveries_of_first: u32,
    pub is_ordered: bool,
}

impl LeaseTable {
    pub fn standing(&self, group: &str, queue: &QueueKey) -> Option<Standing> {
        let entry = self.entry(group, queue)?;
        let first = entry.pages.first();
        let lease = first.and_then(|it| entry.pages.get(it));
        Some(Standing {
            floor: first.unwrap_or(entry.next),
            next: entry.next,
            in_flight: entry.pages.messages(),
            deliveries_of_first: lease.map_or(0, |it| it.deliveries),
            is_ordered: entry.is_ordered,
        })
    }

    pub fn unacked(&self, group: &str, queue: &QueueKey) -> Option<Unacked> {
        self.entry(group, queue).map(Entry::unacked)
    }

    /// Lists the places where an offset alone does not say what is left.
    pub fn all_unacked(&self) -> Vec<(Place, Unacked)> {
        let lent = self.entries().filter(|(_, it)| it.pages.messages() > 0);
        lent.map(|(place, it)| (place, it.unacked())).collect()
    }

    /// Returns how often the message has been delivered, if the receipt holds.
    pub fn deliveries(&self, group: &str, receipt: &Receipt) -> Result<u32, LeaseError> {
        let entry = self.entry(group, &receipt.queue);
        let lease = entry.and_then(|it| it.pages.get(receipt.offset));
        let lease = lease.filter(|it| it.pop_time == receipt.pop_time);
        lease.map(|it| it.deliveries).ok_or(LeaseError::Stale)
    }

    /// Says whether anything changed. An acknowledgement may be repeated.
    pub fn settle(
        &mut self,
        group: &Arc<str>,
        receipt: &Receipt,
        settlement: Settlement,
        now: Now,
    ) -> Result<bool, LeaseError> {
        let Receipt { queue, offset, .. } = receipt;
        let outcome = self.change(group, queue, now, |entry| {
            let lease = match entry.pages.get(*offset) {
                Some(lease) if lease.pop_time == receipt.pop_time => lease,
                None if settlement == Settlement::Ack && *offset < entry.next => return Ok(false),
                _ => return Err(LeaseError::Stale),
            };
            // The others that it had fetched wait for this one. Not every ack needs to move them.
            if lease.holder == Some(GONE)
                && settlement != Settlement::GiveBack
                && (millis(now)..deadline(now, GRACE_TIME)).contains(&lease.until)
            {
                let later = deadline(now, GRACE_TIME + GRACE_TIME / 8);
                (entry.pages).orphan(GONE, |end| if end > millis(now) { later } else { end });
            }
            let hidden = |span, deliveries| Lease {
                until: deadline(now, span),
                deliveries,
                holder: None,
                ..lease
            };
            let lease = match settlement {
                Settlement::Ack => None,
                Settlement::HideFor(span) => Some(hidden(span, lease.deliveries)),
                Settlement::GiveBack => {
                    Some(hidden(Duration::ZERO, lease.deliveries.saturating_sub(1)))
                }
            };
            entry.pages.set(*offset, lease);
            entry.attempt_id = None;
            Ok(true)
        });
        outcome.unwrap_or(Err(LeaseError::Stale))
    }

    /// Brings back what a holder that has gone had of these queues.
    pub fn release(&mut self, group: &Arc<str>, holder: Holder, now: Now) {
        let queues = self
            .by_queue
            .iter()
            .filter(|(_, groups)| groups.get(group).is_some_and(|it| it.pages.messages() > 0));
        for queue in Vec::from_iter(queues.map(|(queue, _)| queue.clone())) {
            let until = deadline(now, RELEASE_DELAY);
            self.change(group, &queue, now, |it| {
                it.pages.orphan(holder, |end| end.min(until))
            });
        }
    }

    /// `end` is asked for only if a group pops the queue.
    pub fn note_growth(&mut self, queue: &QueueKey, end: impl Fn() -> QueueOffset, now: Now) {
        for (group, entry) in self.by_queue.get_mut(queue).into_iter().flatten() {
            entry.end = end();
            entry.review(group, queue, &mut self.alarms, millis(now));
        }
    }

    /// Call this at the [`deadline`](Self::deadline).
    pub fn tick(&mut self, now: Now) {
        let now = millis(now);
        while self.alarms.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, (group, queue))) = self.alarms.pop_first()
        {
            let groups = self.by_queue.get_mut(&queue);
            if let Some(entry) = groups.and_then(|it| it.get_mut(&group)) {
                entry.alarm = None;
                entry.review(&group, &queue, &mut self.alarms, now);
            }
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        (self.alarms.first()).map(|(at, _)| Duration::from_millis(*at))
    }

    /// Call this when the group's offset is moved or deleted. All its receipts there become stale.
    pub fn remove(&mut self, group: &Arc<str>, queue: &QueueKey) {
        let Some(groups) = self.by_queue.get_mut(queue) else {
            return;
        };
        let Some(entry) = groups.remove(group) else {
            return;
        };
        if groups.is_empty() {
            self.by_queue.remove(queue);
        }
        let place = (Arc::clone(group), queue.clone());
        self.reserved_bytes -= entry.pages.reserved_bytes();
        if let Some(at) = entry.alarm {
            self.alarms.remove(&(at, place.clone()));
        }
        if !entry.is_unsaved {
            self.unsaved.push(place);
        }
        entry.watcher.inspect(|it| it.wake(queue));
    }

    pub fn places(&self) -> Vec<Place> {
        self.entries().map(|(place, _)| place).collect()
    }

    /// Builds a table from its shard's part of what [`LeaseJournal::load`](super::LeaseJournal::load) returned.
    pub fn restore<'a>(saved: impl IntoIterator<Item = &'a SavedLeases>, now: Now) -> Self {
        let mut table = Self::default();
        for saved in saved {
            table.open(&saved.group, &saved.queue, saved.next());
            table.change(&saved.group, &saved.queue, now, |entry| {
                for (number, leases) in &saved.pages {
                    let page = leases.iter().map(|it| it.restore(now));
                    entry.pages.restore(*number, page.collect());
                }
            });
        }
        table
    }

    /// Returns what the journal lacks, or `all` that there is.
    pub fn take_unsaved(&mut self, all: bool, now: Now) -> Vec<SavedLeases> {
        let mut places = std::mem::take(&mut self.unsaved);
        if all {
            places = self.places();
        }
        places.sort_unstable();
        places.dedup();
        let each = places.into_iter().map(|(group, queue)| {
            let groups = self.by_queue.get_mut(&queue);
            let entry = groups.and_then(|it| it.get_mut(&group));
            let mut saved = SavedLeases::removal(group, queue);
            if let Some(entry) = entry {
                entry.is_unsaved = false;
                saved.next = Some(entry.next);
                saved.is_whole = !std::mem::replace(&mut entry.was_saved, true) || all;
                let pages = entry
                    .pages
                    .take_unsaved(saved.is_whole)
                    .map(|(number, page)| {
                        let leases = page.iter().map(|it| SavedLease::new(it, now));
                        (number, leases.collect())
                    });
                saved.pages = pages.collect();
            }
            saved
        });
        each.collect()
    }

    /// Makes the place one that is popped, from `next` on, unless it is one.
    pub fn open(&mut self, group: &Arc<str>, queue: &QueueKey, next: QueueOffset) {
        if self.entry(group, queue).is_none() {
            let groups = self.by_queue.entry(queue.clone()).or_default();
            let entry = Entry {
                next,
                ..Entry::default()
            };
            groups.insert(Arc::clone(group), Box::new(entry));
        }
    }

    /// Says whether the place may be lent messages that it has not had before.
    pub(super) fn has_room(&self, group: &str, queue: &QueueKey) -> bool {
        let entry = self.entry(group, queue);
        match entry.is_none_or(|it| it.pages.messages() < MODEST_MESSAGES) {
            true => self.reserved_bytes < MAX_RESERVED_BYTES,
            false => self.reserved_bytes < MAX_RESERVED_BYTES / 2,
        }
    }

    /// Every change of an entry goes through here, which keeps the counts and tells its watcher.
    pub(super) fn change<T>(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        now: Now,
        change: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let entry = self.by_queue.get_mut(queue)?.get_mut(group)?;
        let (bytes, next) = (entry.pages.reserved_bytes(), entry.next);
        let outcome = change(entry);
        self.reserved_bytes = self.reserved_bytes + entry.pages.reserved_bytes() - bytes;
        if !entry.is_unsaved && (entry.next != next || entry.pages.has_unsaved()) {
            entry.is_unsaved = true;
            self.unsaved.push((Arc::clone(group), queue.clone()));
        }
        entry.review(group, queue, &mut self.alarms, millis(now));
        Some(outcome)
    }

    fn entry(&self, group: &str, queue: &QueueKey) -> Option<&Entry> {
        Some(self.by_queue.get(queue)?.get(group)?)
    }

    fn entries(&self) -> impl Iterator<Item = (Place, &Entry)> {
        self.by_queue.iter().flat_map(|(queue, groups)| {
            let each = groups.iter();
            each.map(|(group, entry)| ((Arc::clone(group), queue.clone()), &**entry))
        })
    }
}

impl Entry {
    fn unacked(&self) -> Unacked {
        Unacked {
            next: self.next,
            masks: self.pages.masks().collect(),
        }
    }

    /// Returns the earliest time at which it can have something, as far as is known now.
    pub(super) fn ready_at(&self, now: u64) -> Option<u64> {
        let blocked_until = self.is_ordered.then(|| self.pages.running_until(now));
        (blocked_until.flatten())
            .or((self.next < self.end).then_some(now))
            .or_else(|| self.pages.first_deadline().map(|it| it.0))
    }

    fn review(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        alarms: &mut BTreeSet<(u64, Place)>,
        now: u64,
    ) {
        let Some(watcher) = self.watcher.as_ref().filter(|_| self.reading.is_none()) else {
            return;
        };
        match self.ready_at(now) {
            Some(at) if at <= now => watcher.wake(queue),
            // An alarm that rings early costs less than moving it each time.
            Some(at) if self.alarm.is_none_or(|alarm| at < alarm) => {
                let place = (Arc::clone(group), queue.clone());
                if let Some(old) = self.alarm.replace(at) {
                    alarms.remove(&(old, place.clone()));
                }
                alarms.insert((at, place));
            }
            _ => {}
        }
    }
}

pub(super) fn millis(now: Now) -> u64 {
    deadline(now, Duration::ZERO)
}

/// A lease is rounded up, so that it never ends early. One of no length has ended already.
pub(super) fn deadline(now: Now, span: Duration) -> u64 {
    let at = match span.is_zero() {
        true => now.steady.as_millis(),
        false => (now.steady.saturating_add(span).as_nanos()).div_ceil(1_000_000),
    };
    at.try_into().unwrap_or(u64::MAX)
}
