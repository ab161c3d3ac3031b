//! Decides in which order overdue timers are read. It does no I/O.
//!
//! Timers lie in the log as they arrived, so reading them by due time costs a request to the disk
//! for each. Where more are overdue than one batch holds, a sweep takes those of one second in the
//! order of the log. If it would read much of what the rest of that second must read again, it waits
//! for most of the rest, and is planned anew once all are due, so that only its first stretch is read twice.

use std::collections::{BTreeMap, VecDeque};

use super::delivery::BATCH_BYTES;
use super::records::SWEEP_SPAN;
use crate::disk::BLOCK_BYTES;
use crate::{QueueOffset, Timestamp};

/// Reading across a gap of this length costs less than another request to the disk.
const MAX_GAP_BYTES: u64 = 8 << 10;
/// A read loads its records piece by piece, so a longer run is split and its parts load side by side.
const MAX_RUN_OFFSETS: u64 = 1024;
/// No timer waits for a wave to save less reading than this.
const MIN_SAVED_BYTES: u64 = 32 << 20;
/// While fewer than one in so many of a wave's timers are due, they are cheap to read by themselves.
const SPARSE: usize = 16;
/// The last of so many parts of a wave is not waited for, since that would make the first too late.
const WAVE_PARTS: usize = 4;

/// This is a timer's due time and offset.
pub(super) type Key = (Timestamp, QueueOffset);

/// These are all waiting timers below the offset `below` and up to the key `last`.
pub(super) struct Sweep {
    batches: VecDeque<Batch>,
    below: QueueOffset,
    last: Key,
}

/// These are the timers of one span, which lie in the log in mixed order.
#[derive(Clone, Copy)]
pub(super) struct Wave {
    pub(super) mostly_due: Timestamp,
    pub(super) all_due: Timestamp,
}

/// These are as many timers as one step may move, with their sizes. They ascend by offset.
#[derive(Clone)]
pub(super) struct Batch(Vec<(Key, u32)>);

impl Sweep {
    /// `soonest` holds the first timers to fire among the offsets below `below`. Returns `None` if
    /// none of them is due. Timers below `sweep_from` keep the order of their due times.
    pub(super) fn plan(
        soonest: &BTreeMap<Key, u32>,
        sweep_from: QueueOffset,
        below: QueueOffset,
        now: Timestamp,
        batch_messages: usize,
    ) -> Option<Self> {
        let timers = soonest.iter().map(|(&key, &size)| (key, size));
        let due = timers.take_while(|&((due, _), _)| due <= now);
        let span_end = due.clone().next()?.0.0 + SWEEP_SPAN;
        let first = Batch::take(&mut due.clone(), batch_messages);
        let mut in_span = Vec::from_iter(due.take_while(|&((due, _), _)| due < span_end));
        let keeps_order = in_span.iter().any(|&((_, offset), _)| offset < sweep_from);
        let batches: VecDeque<_> = if keeps_order || in_span.len() <= first.len() {
            [first].into()
        } else {
            in_span.sort_unstable_by_key(|&((_, offset), _)| offset);
            let mut rest = in_span.into_iter();
            let batches = std::iter::repeat_with(|| Batch::take(&mut rest, batch_messages));
            batches.take_while(|batch| batch.len() > 0).collect()
        };
        let last = batches.iter().flat_map(Batch::keys).max()?;
        Some(Self {
            batches,
            below,
            last,
        })
    }

    pub(super) fn peek(&self) -> Option<&Batch> {
        self.batches.front()
    }

    /// Takes the next batch. Once it has fired, so have all timers below the offset and up to the
    /// key that come with it.
    pub(super) fn pop(&mut self) -> Option<(Batch, (QueueOffset, Key))> {
        let batch = self.batches.pop_front()?;
        Some((batch, (self.taken_below(), self.last)))
    }

    /// Removes the timers of the batches that were taken. That costs less here, in the order of
    /// their keys, than batch by batch.
    pub(super) fn end(self, soonest: &mut BTreeMap<Key, u32>) {
        let below = self.taken_below();
        (soonest.extract_if(..=self.last, |&(_, offset), _| offset < below)).for_each(drop);
    }

    fn taken_below(&self) -> QueueOffset {
        let next = self.peek().and_then(|next| next.keys().next());
        next.map_or(self.below, |(_, offset)| offset)
    }
}

/// Returns the timers of the next sweep's span, if most are not due yet and one sweep in place of two
/// saves a third of a pass over their records.
pub(super) fn coming_wave(
    soonest: &BTreeMap<Key, u32>,
    sweep_from: QueueOffset,
    now: Timestamp,
) -> Option<Wave> {
    let span_end = soonest.first_key_value()?.0.0 + SWEEP_SPAN;
    let timers = soonest.iter().map(|(&key, &size)| (key, size));
    let in_span = timers.take_while(|&((due, _), _)| due < span_end);
    let overdue = in_span.clone().take_while(|&((due, _), _)| due <= now);
    let most_saved = overdue
        .clone()
        .map(|(_, size)| u64::from(size) + MAX_GAP_BYTES);
    if most_saved.sum::<u64>() < MIN_SAVED_BYTES {
        return None;
    }
    let most = overdue.count() * SPARSE;
    let mut wave = Vec::from_iter(in_span.take(most));
    let mostly_due = wave.get(wave.len() - wave.len().div_ceil(WAVE_PARTS))?.0.0;
    let all_due = wave.last()?.0.0;
    if mostly_due <= now || wave.len() == most {
        return None;
    }
    wave.sort_unstable_by_key(|&((_, offset), _)| offset);
    let part = |is_due| read_bytes(wave.iter().filter(|((due, _), _)| (*due <= now) == is_due));
    let whole = read_bytes(wave.iter());
    let saved = (part(true) + part(false)).saturating_sub(whole);
    let may_sweep = wave[0].0.1 >= sweep_from;
    (may_sweep && saved >= MIN_SAVED_BYTES.max(whole / 3)).then_some(Wave {
        mostly_due,
        all_due,
    })
}

/// Estimates what is read for timers that ascend by offset.
fn read_bytes<'a>(timers: impl Iterator<Item = &'a (Key, u32)> + Clone) -> u64 {
    let each = (timers.clone().zip(timers.skip(1)))
        .map(|(one, next)| u64::from(one.1) + short_gap(one, next).unwrap_or(BLOCK_BYTES as u64));
    each.sum()
}

/// Returns the bytes between two timers, if they are close enough for one read. The timers between
/// them are assumed to be as long as the first.
fn short_gap(&((_, one), size): &(Key, u32), &((_, next), _): &(Key, u32)) -> Option<u64> {
    Some((next - one - 1).saturating_mul(size.into())).filter(|&gap| gap <= MAX_GAP_BYTES)
}

impl Batch {
    pub(super) fn take(timers: &mut impl Iterator<Item = (Key, u32)>, most: usize) -> Self {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while taken.len() < most
            && bytes < BATCH_BYTES
            && let Some((key, size)) = timers.next()
        {
            bytes += size as usize;
            taken.push((key, size));
        }
        taken.sort_unstable_by_key(|&((_, offset), _)| offset);
        Self(taken)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.iter().map(|&(key, _)| key)
    }

    /// Groups the offsets that are close enough for one read.
    pub(super) fn runs(&self) -> impl Iterator<Item = Vec<QueueOffset>> {
        let stretch = |&((_, offset), _): &(Key, u32)| offset.0 / MAX_RUN_OFFSETS;
        let runs = (self.0).chunk_by(move |one, next| {
            short_gap(one, next).is_some() && stretch(one) == stretch(next)
        });
        runs.map(|run| run.iter().map(|&((_, offset), _)| offset).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plans a sweep in batches of two, and returns their offsets, each with the offset that it
    /// finishes.
    fn batches(dues: &[i64], now: i64) -> Vec<(Vec<u64>, u64)> {
        let timers = dues.iter().zip(0..);
        let soonest = timers.map(|(&due, offset)| ((Timestamp(due), QueueOffset(offset)), 100));
        let end = QueueOffset(dues.len() as u64);
        let mut sweep = Sweep::plan(&soonest.collect(), QueueOffset(0), end, Timestamp(now), 2);
        std::iter::from_fn(|| sweep.as_mut()?.pop())
            .map(|(batch, (below, _))| (batch.keys().map(|key| key.1.0).collect(), below.0))
            .collect()
    }

    #[test]
    fn a_wave_is_taken_in_the_order_of_the_log_and_only_as_far_as_it_is_due() {
        assert_eq!(batches(&[50, 40], 39), []);
        assert_eq!(
            batches(&[50, 40, 61, 20, 30, 10], 60),
            [(vec![0, 1], 3), (vec![3, 4], 5), (vec![5], 6)]
        );
    }

    #[test]
    fn a_sweep_spans_more_than_a_second_only_if_it_is_one_batch() {
        assert_eq!(
            batches(&[1000, 999, 1, 0], 5000),
            [(vec![1, 2], 3), (vec![3], 4)]
        );
        assert_eq!(batches(&[4000, 2000, 0], 5000), [(vec![1, 2], 3)]);
    }

    #[test]
    fn a_sweep_that_ends_early_leaves_the_timers_that_it_has_not_taken() {
        let timers = [50, 40, 61, 20, 30, 10].into_iter().zip(0..);
        let key = |(due, offset)| (Timestamp(due), QueueOffset(offset));
        let mut soonest = BTreeMap::from_iter(timers.map(|it| (key(it), 100)));
        let (from, below) = (QueueOffset(0), QueueOffset(6));
        let mut sweep = Sweep::plan(&soonest, from, below, Timestamp(60), 2).unwrap();
        sweep.pop().and(sweep.pop()).unwrap();

        sweep.end(&mut soonest);

        assert!(soonest.into_keys().eq([(10, 5), (61, 2)].map(key)));
    }

    #[test]
    fn only_a_large_wave_in_mixed_order_is_waited_for() {
        let end = |count: u64, due: fn(u64) -> u64, now| {
            let key = |offset| (Timestamp(due(offset) as i64), QueueOffset(offset));
            let soonest = (0..count).map(|offset| (key(offset), 2048)).collect();
            let wave = coming_wave(&soonest, QueueOffset(0), Timestamp(now));
            wave.map(|it| (it.mostly_due.0, it.all_due.0))
        };
        let mixed: fn(u64) -> u64 = |offset| offset * 383 % 1000;
        assert_eq!(end(40_000, mixed, 400), Some((750, 999)));
        assert_eq!(end(40_000, mixed, 20), None);
        assert_eq!(end(40_000, mixed, 750), None);
        assert_eq!(end(4000, mixed, 400), None);
        assert_eq!(end(40_000, |offset| offset / 40, 400), None);
    }

    #[test]
    fn timers_that_lie_far_apart_are_read_separately() {
        let timers = [0, 1, 10, 20].map(|offset| ((Timestamp(0), QueueOffset(offset)), 1024));
        let batch = Batch::take(&mut timers.into_iter(), 10);
        let runs = Vec::from_iter(batch.runs().map(|run| run.len()));
        assert_eq!(runs, [3, 1]);
    }
}
