//! Says exactly what a POP group still needs of a queue, where one offset would say too much.

use std::ops::Range;

use super::pages::{PAGE_OFFSETS, offsets};
use crate::QueueOffset;
use crate::retention::Loss;

#[derive(Clone, Debug, Default)]
pub struct Unacked {
    /// No message from here on has been delivered.
    pub next: QueueOffset,
    /// These are the pages with leases, in their order, each with the bits of its messages.
    pub(super) masks: Vec<(u64, u64)>,
}

impl Unacked {
    /// Lists the messages that were delivered and not acknowledged, from an offset on.
    pub fn in_flight(&self, from: QueueOffset) -> impl Iterator<Item = QueueOffset> {
        let first = (self.masks).partition_point(|(number, _)| *number < from.0 / PAGE_OFFSETS);
        let all = (self.masks[first..].iter()).flat_map(|&(number, mask)| offsets(number, mask));
        all.skip_while(move |offset| *offset < from)
    }

    /// Leaves out of a loss what the group has acknowledged.
    pub fn trim(&self, loss: &Loss) -> Vec<Loss> {
        let lent = self.in_flight(loss.from).take_while(|it| *it < loss.to);
        let undelivered = loss.from.max(self.next)..loss.to;
        let mut ranges = Vec::<Range<QueueOffset>>::new();
        for range in lent.map(|it| it..it + 1).chain([undelivered]) {
            match ranges.last_mut() {
                _ if range.is_empty() => {}
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        let each = ranges.into_iter().map(|range| Loss {
            from: range.start,
            to: range.end,
            ..loss.clone()
        });
        each.collect()
    }
}
