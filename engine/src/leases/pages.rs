//! The messages of one queue that one group has been lent, in pages of 64 offsets. Those of a page
//! that were lent together share an entry, so a million in flight take a few megabytes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::Holder;
use crate::{QueueOffset, Timestamp};

pub(super) const PAGE_OFFSETS: u64 = 64;
/// Memory is counted for the worst case, in which each message has an entry to itself.
const MESSAGE_BYTES: u64 = size_of::<(u64, Lease)>() as u64;
const PAGE_BYTES: u64 = 128;
/// This stands for a holder whose connection has ended, or that an earlier run knew.
pub(super) const GONE: Holder = Holder::MAX;
/// Such a holder may be back and still at work. It has this long for each acknowledgement.
pub(super) const GRACE_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Lease {
    /// This is in milliseconds on the steady clock.
    pub(super) until: u64,
    pub(super) pop_time: Timestamp,
    pub(super) deliveries: u32,
    pub(super) holder: Option<Holder>,
}

/// Each lease comes with the bits of the offsets that it covers.
pub(super) type Page = Vec<(u64, Lease)>;

#[derive(Default)]
pub(super) struct Pages {
    pages: BTreeMap<u64, Page>,
    /// This has each page once, under the earliest end of its leases.
    deadlines: BTreeSet<(u64, u64)>,
    messages: u64,
    /// These pages have changed since they were last saved. Some are gone.
    unsaved: BTreeSet<u64>,
    /// The journal has no page from this one on, so one that comes and goes needs no record.
    first_never_saved: u64,
}

impl Pages {
    pub(super) fn messages(&self) -> u64 {
        self.messages
    }

    pub(super) fn reserved_bytes(&self) -> u64 {
        self.messages * MESSAGE_BYTES + self.pages.len() as u64 * PAGE_BYTES
    }

    pub(super) fn first(&self) -> Option<QueueOffset> {
        let (&number, page) = self.pages.first_key_value()?;
        offsets(number, mask_of(page)).next()
    }

    pub(super) fn get(&self, offset: QueueOffset) -> Option<Lease> {
        let (number, bit) = locate(offset);
        let mut leases = self.pages.get(&number)?.iter();
        leases.find(|(mask, _)| mask & bit != 0).map(|it| it.1)
    }

    /// With `None`, the message is done with.
    pub(super) fn set(&mut self, offset: QueueOffset, lease: Option<Lease>) {
        let (number, bit) = locate(offset);
        self.change(number, |page| {
            page.iter_mut().for_each(|(mask, _)| *mask &= !bit);
            match (page.iter_mut().find(|it| Some(it.1) == lease), lease) {
                (Some((mask, _)), _) => *mask |= bit,
                (None, Some(lease)) => {
                    page.retain(|(mask, _)| *mask != 0);
                    page.reserve_exact(1);
                    page.push((bit, lease));
                }
                (None, None) => {}
            }
        });
    }

    /// Lists the leases of a range of offsets, in their order.
    pub(super) fn within(
        &self,
        range: Range<QueueOffset>,
    ) -> impl Iterator<Item = (QueueOffset, Lease)> {
        let pages = self.pages.range(locate(range.start).0..);
        (pages.flat_map(|(&number, page)| offsets(number, mask_of(page))))
            .skip_while(move |offset| *offset < range.start)
            .take_while(move |offset| *offset < range.end)
            .filter_map(|offset| Some((offset, self.get(offset)?)))
    }

    /// Returns when the first lease ends, and where its page begins.
    pub(super) fn first_deadline(&self) -> Option<(u64, QueueOffset)> {
        let &(until, number) = self.deadlines.first()?;
        Some((until, QueueOffset(number * PAGE_OFFSETS)))
    }

    /// Returns the end of some lease that has not ended by `now`.
    pub(super) fn running_until(&self, now: u64) -> Option<u64> {
        let pages = self.deadlines.iter().rev();
        let leases = pages.flat_map(|(_, number)| &self.pages[number]);
        leases.map(|it| it.1.until).find(|&until| until > now)
    }

    /// Passes the leases of a holder to [`GONE`], and gives them new ends.
    pub(super) fn orphan(&mut self, holder: Holder, until: impl Fn(u64) -> u64) {
        let is_held = |it: &(u64, Lease)| it.1.holder == Some(holder);
        let held = (self.pages.iter()).filter(|(_, page)| page.iter().any(is_held));
        for number in Vec::from_iter(held.map(|(&number, _)| number)) {
            self.change(number, |page| {
                for (_, lease) in page.iter_mut().filter(|it| is_held(it)) {
                    (lease.holder, lease.until) = (Some(GONE), until(lease.until));
                }
            });
        }
    }

    pub(super) fn forget_below(&mut self, start: QueueOffset) {
        let (last, bit) = locate(start);
        while let Some(first) = self.first().filter(|&first| first < start) {
            let number = locate(first).0;
            let kept = if number < last { 0 } else { !(bit - 1) };
            self.change(number, |page| page.iter_mut().for_each(|it| it.0 &= kept));
        }
    }

    pub(super) fn masks(&self) -> impl Iterator<Item = (u64, u64)> {
        (self.pages.iter()).map(|(&number, page)| (number, mask_of(page)))
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub(super) fn restore(&mut self, number: u64, saved: Page) {
        self.change(number, |page| *page = saved);
    }

    /// Returns the pages that changed since the last call, or `all`. One that is gone is empty.
    pub(super) fn take_unsaved(
        &mut self,
        all: bool,
    ) -> impl Iterator<Item = (u64, &[(u64, Lease)])> {
        let mut numbers = std::mem::take(&mut self.unsaved);
        if all {
            numbers = self.pages.keys().copied().collect();
        }
        self.first_never_saved = self.pages.last_key_value().map_or(0, |it| it.0 + 1);
        let pages = &self.pages;
        (numbers.into_iter()).map(|number| (number, pages.get(&number).map_or(&[][..], |it| it)))
    }

    fn change(&mut self, number: u64, change: impl FnOnce(&mut Page)) {
        let page = self.pages.entry(number).or_default();
        let summary = |page: &Page| {
            let deadline = page.iter().map(|it| it.1.until).min();
            (deadline, u64::from(mask_of(page).count_ones()))
        };
        let (old_deadline, old_count) = summary(page);
        change(page);
        page.retain(|(mask, _)| *mask != 0);
        if page.len() < page.capacity() / 2 {
            page.shrink_to_fit();
        }
        let (deadline, count) = summary(page);
        self.messages = self.messages + count - old_count;
        if deadline != old_deadline {
            if let Some(old) = old_deadline {
                self.deadlines.remove(&(old, number));
            }
            self.deadlines.extend(deadline.map(|it| (it, number)));
        }
        if count == 0 {
            self.pages.remove(&number);
        }
        match count == 0 && number >= self.first_never_saved {
            true => self.unsaved.remove(&number),
            false => self.unsaved.insert(number),
        };
    }
}

/// Returns an offset's page, and its bit there.
fn locate(offset: QueueOffset) -> (u64, u64) {
    (offset.0 / PAGE_OFFSETS, 1 << (offset.0 % PAGE_OFFSETS))
}

fn mask_of(page: &Page) -> u64 {
    page.iter().fold(0, |all, (mask, _)| all | mask)
}

pub(super) fn offsets(number: u64, mut mask: u64) -> impl Iterator<Item = QueueOffset> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros())?;
        mask &= mask - 1;
        Some(QueueOffset(number * PAGE_OFFSETS + u64::from(bit)))
    })
}
