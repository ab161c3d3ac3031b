//! Holds the queues that one shard owns: their bounds, and which files hold their messages.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::spans::Spans;
use crate::index::{Index, Run, Segment};
use crate::queue::QueueRef;
use crate::{Bounds, FileStart, QueueKey, QueueOffset};

/// A deleted topic's queues stay, to remember their floors, so this counts them too.
pub(super) const MAX_QUEUES: usize = 1 << 20;

/// A queue is never removed, so its slot stays valid for the whole run.
#[derive(Default)]
pub(crate) struct Queues(IndexMap<QueueKey, Queue, foldhash::fast::RandomState>);

#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) bounds: Bounds,
    /// This is the next offset to give out. It is ahead of the end while writes are on their way.
    pub(super) next: QueueOffset,
    /// This says whether the bounds changed since the segment manager last heard of them.
    pub(super) unreported: bool,
    /// This says whether it grew in the write that is being acknowledged.
    pub(super) unannounced: bool,
    /// This is where the tail last noted the queue, among the claims on a chunk.
    pub(super) claim: u32,
    pub(crate) spans: Spans,
}

impl Queues {
    pub(crate) fn get(&self, queue: QueueRef<'_>) -> Option<&Queue> {
        self.0.get(&queue)
    }

    pub(crate) fn entry(&mut self, key: QueueKey) -> &mut Queue {
        self.0.entry(key).or_default()
    }

    /// Returns the queue's slot, made if need be; `None` if the table is full.
    pub(super) fn slot(&mut self, queue: QueueRef<'_>) -> Option<usize> {
        self.0.get_index_of(&queue).or_else(|| {
            let has_room = self.0.len() < MAX_QUEUES;
            has_room.then(|| self.0.insert_full(queue.to_key(), Queue::default()).0)
        })
    }

    pub(super) fn at(&mut self, slot: usize) -> (&QueueKey, &mut Queue) {
        self.0
            .get_index_mut(slot)
            .expect("queues are never removed")
    }

    /// Folds spans until they fit their budget, or no more can be folded.
    pub(crate) fn fold_within(
        &mut self,
        max_spans: usize,
        segments: &BTreeMap<FileStart, Segment>,
    ) {
        let is_sealed = |file| {
            segments
                .get(&file)
                .is_some_and(|segment| matches!(segment.index, Index::Stored(_)))
        };
        let mut before = usize::MAX;
        loop {
            let spans = self.0.values().map(|queue| queue.spans.len()).sum();
            if spans <= max_spans || spans >= std::mem::replace(&mut before, spans) {
                return;
            }
            self.0
                .values_mut()
                .for_each(|queue| queue.spans.fold(is_sealed));
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&QueueKey, &Queue)> {
        self.0.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (&QueueKey, &mut Queue)> {
        self.0.iter_mut()
    }
}

impl Queue {
    pub(crate) fn raise_to(&mut self, bounds: Bounds) {
        self.bounds.raise_to(bounds);
        self.next = self.next.max(self.bounds.end);
        self.spans.drop_before(self.bounds.start);
    }

    pub(crate) fn insert(&mut self, run: Run) {
        if run.end() > self.bounds.start {
            self.spans.insert(run);
        }
    }
}
