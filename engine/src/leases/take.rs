//! One pop's turn at one queue: what to read for it, and which of the records it is then lent.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::pages::{GONE, Lease, PAGE_OFFSETS};
use super::table::{Entry, deadline, millis};
use super::{Holder, LeaseError, LeaseTable, Receipt, Watcher};
use crate::record::{Record, add_reconsume_times};
use crate::retention::Reason;
use crate::{Bounds, Filter, Found, Now, QueueKey, QueueOffset, ReadRequest, Timestamp};

/// Retries are read together only from so many offsets, since the index between them is read too.
const RETRY_SPAN: u64 = 16 * PAGE_OFFSETS;
/// A message that could not be dead-lettered is tried again after this long.
const DEAD_LETTER_TIME: Duration = Duration::from_secs(30);

/// What a pop asks for.
#[derive(Clone)]
pub struct Terms {
    pub group: Arc<str>,
    pub pop_time: Timestamp,
    pub invisible: Duration,
    pub holder: Option<Holder>,
    /// A message is dead once it has been delivered so often.
    pub max_deliveries: u32,
    /// The queue gives nothing while any of its messages is out.
    pub is_ordered: bool,
    /// An ordered pop with the id of the one before it has lost that answer, and gets it again.
    pub attempt_id: Option<Box<str>>,
}

pub enum Step {
    Nothing,
    /// The pop asked for no message, and there are some.
    Available,
    /// Read this, and give the outcome to [`LeaseTable::end_take`].
    Read(Ticket, ReadRequest),
    /// Copy these to the dead letters, and then acknowledge them.
    DeadLetter(Vec<Receipt>),
}

/// The queue gives no other pop of the group anything until this is handed back.
pub struct Ticket {
    serial: u64,
    queue: QueueKey,
    /// These were lent before. Without them, new messages are read.
    again: Option<Vec<(QueueOffset, Lease)>>,
    is_repeat: bool,
}

#[derive(Debug, Default)]
pub struct Taken {
    /// These are as they are stored, but that their count of retries includes the earlier deliveries.
    pub records: Vec<u8>,
    pub offsets: Vec<QueueOffset>,
    /// So many of them were delivered before.
    pub retries: u64,
    /// The group will not get these.
    pub lost: Vec<(Range<QueueOffset>, Reason)>,
    /// So many were stepped over because of the filter.
    pub filtered: u64,
}

impl Ticket {
    pub fn queue(&self) -> &QueueKey {
        &self.queue
    }
}

impl LeaseTable {
    /// `request` has the pop's filter and limits, and is `from` the group's offset.
    pub fn begin_take(
        &mut self,
        terms: &Terms,
        (mut request, bounds): (ReadRequest, Bounds),
        watcher: Arc<dyn Watcher>,
        now: Now,
    ) -> Result<Step, LeaseError> {
        let (group, queue) = (&terms.group, request.queue.clone());
        self.open(group, &queue, request.from);
        self.last_ticket += 1;
        let (serial, has_room) = (self.last_ticket, self.has_room(group, &queue));
        let step = self.change(group, &queue, now, |entry| {
            (entry.watcher, entry.is_ordered) = (Some(watcher), terms.is_ordered);
            if entry.reading.is_some() {
                return Ok(Step::Nothing);
            }
            // Whoever removed those messages has recorded who lost them.
            entry.pages.forget_below(bounds.start);
            (entry.next, entry.end) = (entry.next.max(bounds.start), bounds.end);

            let is_ready = entry
                .ready_at(millis(now))
                .is_some_and(|at| at <= millis(now));
            let is_repeat = terms.is_ordered
                && !is_ready
                && terms.attempt_id.is_some()
                && terms.attempt_id == entry.attempt_id
                && entry.pages.messages() > 0;
            match (is_ready, request.max_messages) {
                (true, 0) => return Ok(Step::Available),
                (false, _) if !is_repeat => return Ok(Step::Nothing),
                _ => {}
            }
            let has_new = has_room && entry.next < entry.end;
            let is_turn_of_new = has_new && entry.was_retry && !terms.is_ordered;
            let by = if is_repeat { u64::MAX } else { millis(now) };
            let again = match is_turn_of_new {
                true => Vec::new(),
                false => entry.ended(by, request.max_messages as usize),
            };
            entry.was_retry = !again.is_empty();
            // A holder that has gone may have fetched a message and never begun it.
            let is_dead = |(_, it): &&(_, Lease)| {
                !is_repeat && it.holder != Some(GONE) && it.deliveries >= terms.max_deliveries
            };
            let dead = Vec::from_iter(again.iter().filter(is_dead).copied());
            if !dead.is_empty() {
                return Ok(Step::DeadLetter(entry.set_aside(dead, &queue, terms, now)));
            }
            match again.first() {
                Some(&(first, _)) => {
                    request.only = Some(again.iter().map(|it| it.0).collect());
                    (request.from, request.max_messages) = (first, again.len() as u32);
                    request.filter = Filter::All;
                }
                None if has_new => request.from = entry.next,
                None => return Err(LeaseError::Full),
            }
            entry.reading = Some(serial);
            let ticket = Ticket {
                serial,
                queue: queue.clone(),
                again: Some(again).filter(|it| !it.is_empty()),
                is_repeat,
            };
            Ok(Step::Read(ticket, request))
        });
        step.unwrap_or(Ok(Step::Nothing))
    }

    /// `found` is `None` if the read failed. `is_wanted` has the last word on a new message.
    pub fn end_take(
        &mut self,
        (terms, ticket): (&Terms, Ticket),
        found: Option<Found>,
        is_wanted: impl Fn(&Record<'_>) -> bool,
        now: Now,
    ) -> Taken {
        let taken = self.change(&terms.group, &ticket.queue, now, |entry| {
            // A reset during the read has replaced the entry.
            entry.reading.take_if(|serial| *serial == ticket.serial)?;
            // An earlier message may have been hidden again during the read, and must stay the first.
            let is_overtaking = match ticket.is_repeat {
                true => entry.attempt_id != terms.attempt_id,
                false => terms.is_ordered && entry.pages.running_until(millis(now)).is_some(),
            };
            let found = found.filter(|_| !is_overtaking)?;
            entry.end = entry.end.max(found.bounds.end);
            let lease = |deliveries| Lease {
                until: deadline(now, terms.invisible),
                pop_time: terms.pop_time,
                deliveries,
                holder: terms.holder,
            };
            let taken = match &ticket.again {
                None => entry.lend_new(found, lease(1), is_wanted),
                Some(again) => entry.lend_again(found, again, |before| {
                    lease(before.saturating_add((!ticket.is_repeat).into()).max(1))
                }),
            };
            if terms.is_ordered && !taken.offsets.is_empty() {
                entry.attempt_id.clone_from(&terms.attempt_id);
            }
            Some(taken)
        });
        taken.flatten().unwrap_or_default()
    }
}

impl Entry {
    /// Lists leases that end by a time, in the order of their offsets.
    fn ended(&self, by: u64, most: usize) -> Vec<(QueueOffset, Lease)> {
        let from = match self.is_ordered {
            true => self.pages.first(),
            false => {
                (self.pages.first_deadline()).and_then(|(at, from)| (at <= by).then_some(from))
            }
        };
        let leases = from.map(|from| self.pages.within(from..from + RETRY_SPAN));
        let ended = leases.into_iter().flatten().filter(|it| it.1.until <= by);
        ended.take(most).collect()
    }

    fn set_aside(
        &mut self,
        dead: Vec<(QueueOffset, Lease)>,
        queue: &QueueKey,
        terms: &Terms,
        now: Now,
    ) -> Vec<Receipt> {
        self.attempt_id = None;
        let each = dead.into_iter().map(|(offset, lease)| {
            let lease = Lease {
                until: deadline(now, DEAD_LETTER_TIME),
                pop_time: terms.pop_time,
                holder: None,
                ..lease
            };
            self.pages.set(offset, Some(lease));
            Receipt {
                queue: queue.clone(),
                offset,
                pop_time: terms.pop_time,
            }
        });
        each.collect()
    }

    fn lend_new(
        &mut self,
        found: Found,
        lease: Lease,
        is_wanted: impl Fn(&Record<'_>) -> bool,
    ) -> Taken {
        let passed = found.next - self.next.max(found.bounds.start);
        let lost = losses(&found).map(|(range, reason)| (range.clone(), reason));
        let mut taken = Taken {
            lost: lost.collect(),
            records: found.records,
            ..Taken::default()
        };
        taken.keep(|record| {
            let lease = Some(lease).filter(|_| is_wanted(record))?;
            self.pages.set(record.queue_offset(), Some(lease));
            Some(0)
        });
        let lost: u64 = taken.lost.iter().map(|(it, _)| it.end - it.start).sum();
        taken.filtered = passed.saturating_sub(lost + taken.offsets.len() as u64);
        self.next = self.next.max(found.next);
        taken
    }

    fn lend_again(
        &mut self,
        mut found: Found,
        again: &[(QueueOffset, Lease)],
        renewed: impl Fn(u32) -> Lease,
    ) -> Taken {
        let mut taken = Taken {
            records: std::mem::take(&mut found.records),
            ..Taken::default()
        };
        // One that was settled during the read is left as it is now.
        let mut unchanged = Vec::from_iter(again.iter().filter(|(offset, lease)| {
            *offset < found.next && self.pages.get(*offset) == Some(*lease)
        }));
        taken.keep(|record| {
            let at = unchanged
                .iter()
                .position(|it| it.0 == record.queue_offset())?;
            let (offset, before) = unchanged.remove(at);
            let lease = renewed(before.deliveries);
            self.pages.set(*offset, Some(lease));
            Some(lease.deliveries - 1)
        });
        for &(offset, _) in unchanged {
            self.pages.set(offset, None);
            let loss = losses(&found).find(|(range, _)| range.contains(&offset));
            taken.lost.extend(loss.map(|it| (offset..offset + 1, it.1)));
        }
        taken
    }
}

impl Taken {
    /// Keeps the records for which `retries` gives a count.
    fn keep(&mut self, mut retries: impl FnMut(&Record<'_>) -> Option<u32>) {
        let (mut at, mut kept) = (0, 0);
        while let Some(record) = Record::parse(&self.records[at..]) {
            let (size, offset) = (record.bytes().len(), record.queue_offset());
            if let Some(retries) = retries(&record) {
                if kept < at {
                    self.records.copy_within(at..at + size, kept);
                }
                if retries > 0 {
                    add_reconsume_times(&mut self.records[kept..kept + size], retries);
                    self.retries += 1;
                }
                self.offsets.push(offset);
                kept += size;
            }
            at += size;
        }
        self.records.truncate(kept);
    }
}

fn losses(found: &Found) -> impl Iterator<Item = (&Range<QueueOffset>, Reason)> {
    let holes = found.holes.iter().map(|hole| (hole, Reason::Damaged));
    let all = holes.chain([(&found.too_old, Reason::TtlExpired)]);
    all.filter(|(range, _)| !range.is_empty())
}
