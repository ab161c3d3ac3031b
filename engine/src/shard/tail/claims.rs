//! Knows which chunks of the tail hold records that some group has yet to read.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use crate::QueueOffset;
use crate::shard::queues::Queue;

/// Records of a queue that has no group are kept this long, for one that may be about to start.
const UNCLAIMED_LIFETIME: Duration = Duration::from_secs(600);
/// A chunk's further queues count as having no group. This keeps its claims to a 64th of its size.
const MAX_CLAIMS_OF_CHUNK: usize = 1024;
/// A later review looks at no more claims than this, and the next goes on from there.
const MAX_REVIEWED_CLAIMS: usize = 16_384;

/// Each chunk of the tail is in one of the two lists.
pub(super) struct Claims {
    awaited: BTreeMap<u64, Awaited>,
    /// Only queues with no group have anything unread in these. Each is here with its expiry.
    unclaimed: VecDeque<(u64, Duration)>,
    max_unclaimed: usize,
    next_to_review: u64,
}

#[derive(Default)]
struct Awaited {
    /// These are the slots of the queues that may be wanted here, each with its end in the chunk.
    ends: Vec<(u32, QueueOffset)>,
    has_unclaimed: bool,
}

impl Claims {
    pub(super) fn new(max_unclaimed: usize) -> Self {
        Self {
            awaited: BTreeMap::new(),
            unclaimed: VecDeque::new(),
            max_unclaimed,
            next_to_review: 0,
        }
    }

    /// Notes that the newest chunk has records of the queue, up to its next offset.
    pub(super) fn note(&mut self, chunk: u64, slot: usize, queue: &mut Queue) {
        let Awaited {
            ends,
            has_unclaimed,
        } = match self.awaited.last_entry().filter(|it| *it.key() == chunk) {
            Some(last) => last.into_mut(),
            None => self.awaited.entry(chunk).or_default(),
        };
        let is_full = ends.len() == MAX_CLAIMS_OF_CHUNK;
        let claim = (slot as u32, queue.next);
        match (ends.get_mut(queue.claim as usize)).filter(|it| it.0 == claim.0) {
            Some(known) => *known = claim,
            None if is_full => *has_unclaimed = true,
            None => {
                queue.claim = ends.len() as u32;
                ends.push(claim);
            }
        }
    }

    /// Moves the chunks that nobody wants any more to `unwanted`. It looks at all that are `new`, so
    /// that it keeps up with any writer.
    pub(super) fn review_all(
        &mut self,
        new: Range<u64>,
        now: Duration,
        wanted_from: impl FnMut(usize) -> Option<QueueOffset>,
        unwanted: &mut Vec<u64>,
    ) {
        self.review((new, usize::MAX), now, wanted_from, unwanted);
    }

    /// Does the same for some of the chunks before `end`, which take turns.
    pub(super) fn review_some(
        &mut self,
        end: u64,
        now: Duration,
        wanted_from: impl FnMut(usize) -> Option<QueueOffset>,
        unwanted: &mut Vec<u64>,
    ) {
        let some = (self.next_to_review..end, MAX_REVIEWED_CLAIMS);
        self.next_to_review = self.review(some, now, wanted_from, unwanted);
    }

    /// Returns the chunk in which it used up the claims that were `left`, or else zero.
    fn review(
        &mut self,
        (chunks, mut left): (Range<u64>, usize),
        now: Duration,
        mut wanted_from: impl FnMut(usize) -> Option<QueueOffset>,
        unwanted: &mut Vec<u64>,
    ) -> u64 {
        let mut stopped_at = 0;
        let settled = self.awaited.extract_if(chunks, |&chunk, awaited| {
            while let Some(&(slot, end)) = awaited.ends.last() {
                if left == 0 {
                    return false;
                }
                left -= 1;
                stopped_at = if left == 0 { chunk } else { 0 };
                match wanted_from(slot as usize) {
                    Some(wanted) if wanted < end => return false,
                    Some(_) => {}
                    None => awaited.has_unclaimed = true,
                }
                awaited.ends.pop();
            }
            true
        });
        for (chunk, awaited) in settled {
            match awaited.has_unclaimed {
                true => self.unclaimed.push_back((chunk, now + UNCLAIMED_LIFETIME)),
                false => unwanted.push(chunk),
            }
        }
        stopped_at
    }

    /// Forgets and returns the unclaimed chunks that have expired, or are too many.
    pub(super) fn drain_surplus(&mut self, now: Duration) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || {
            let is_over = self.unclaimed.len() > self.max_unclaimed;
            let oldest = (self.unclaimed).pop_front_if(|(_, expiry)| is_over || *expiry <= now);
            oldest.map(|(chunk, _)| chunk)
        })
    }

    pub(super) fn forget_before(&mut self, end: u64) {
        self.awaited = self.awaited.split_off(&end);
        self.unclaimed.retain(|&(chunk, _)| chunk >= end);
    }

    pub(super) fn has_awaited(&self, before: u64) -> bool {
        (self.awaited.first_key_value()).is_some_and(|(&chunk, _)| chunk < before)
    }

    pub(super) fn next_expiry(&self) -> Option<Duration> {
        self.unclaimed.front().map(|&(_, expiry)| expiry)
    }

    /// Forgets and returns the chunk that is least likely to be read.
    pub(super) fn evict(&mut self) -> Option<u64> {
        let unclaimed = self.unclaimed.pop_front().map(|(chunk, _)| chunk);
        unclaimed.or_else(|| Some(self.awaited.pop_first()?.0))
    }
}
