//! Decides in which order overdue timers are read. It does no I/O.
//!
//! Timers lie in the log as they arrived, so reading them by due time costs a request to the disk
//! for each. Where more are overdue than one batch holds, a sweep takes those of one second in the
//! order of the log.

use std::collections::{BTreeMap, VecDeque};

use super::delivery::BATCH_BYTES;
use super::records::SWEEP_SPAN;
use crate::{QueueOffset, Timestamp};

/// Reading across a gap of this length costs less than another request to the disk.
const MAX_GAP_BYTES: u64 = 8 << 10;

/// This is a timer's due time and offset.
pub(super) type Key = (Timestamp, QueueOffset);

/// These are all waiting timers below the offset `below` and up to the key `last`.
pub(super) struct Sweep {
    batches: VecDeque<Batch>,
    below: QueueOffset,
    last: Key,
}

/// These are as many timers as one step may move, with their sizes. They ascend by offset.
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
        let next = self.peek().and_then(|next| next.keys().next());
        let below = next.map_or(self.below, |(_, offset)| offset);
        Some((batch, (below, self.last)))
    }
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

    /// Groups the offsets that are close enough for one read. The timers between two of them are
    /// assumed to be as long as the first.
    pub(super) fn runs(&self) -> impl Iterator<Item = Vec<QueueOffset>> {
        let runs = self.0.chunk_by(|&((_, one), size), &((_, next), _)| {
            (next - one - 1).saturating_mul(size.into()) <= MAX_GAP_BYTES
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
    fn timers_that_lie_far_apart_are_read_separately() {
        let timers = [0, 1, 10, 20].map(|offset| ((Timestamp(0), QueueOffset(offset)), 1024));
        let batch = Batch::take(&mut timers.into_iter(), 10);
        let runs = Vec::from_iter(batch.runs().map(|run| run.len()));
        assert_eq!(runs, [3, 1]);
    }
}
