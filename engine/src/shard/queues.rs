//! The queues that one shard owns: their bounds, and which files hold their messages.

use std::collections::VecDeque;
use std::ops::Range;

use indexmap::IndexMap;

use crate::index::Run;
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
    /// The next offset to give out. It is ahead of the end while writes are on their way.
    pub(super) next: QueueOffset,
    /// Whether the bounds changed since the keeper last heard of them.
    pub(super) unreported: bool,
    /// Whether it grew in the write that is being acknowledged.
    pub(super) unannounced: bool,
    /// Ascending in both file and offset, and never overlapping. A gap between two is a hole.
    runs: VecDeque<Run>,
}

impl Queues {
    pub(crate) fn get(&self, queue: QueueRef<'_>) -> Option<&Queue> {
        self.0.get(&queue)
    }

    pub(crate) fn entry(&mut self, key: QueueKey) -> &mut Queue {
        self.0.entry(key).or_default()
    }

    /// The queue's slot, made if need be; `None` if the table is full.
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
        while self
            .runs
            .pop_front_if(|run| run.end() <= self.bounds.start)
            .is_some()
        {}
    }

    /// From the first stored message to one past the last.
    pub(crate) fn stored(&self) -> Option<Range<QueueOffset>> {
        Some(self.runs.front()?.first..self.runs.back()?.end())
    }

    /// The offsets between the queue's start and end that no file holds.
    pub(crate) fn holes(&self) -> impl Iterator<Item = Range<QueueOffset>> {
        let ends = self.runs.iter().map(Run::end);
        let starts = self
            .runs
            .iter()
            .skip(1)
            .map(|run| run.first)
            .chain([self.bounds.end]);
        ends.zip(starts)
            .map(|(end, start)| end..start)
            .filter(|hole| !hole.is_empty())
    }

    /// The run that holds `offset`, or else the first one after it.
    pub(super) fn run_from(&self, offset: QueueOffset) -> Option<Run> {
        self.runs
            .get(self.runs.partition_point(|run| run.end() <= offset))
            .copied()
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter()
    }

    pub(super) fn last_run(&mut self) -> Option<&mut Run> {
        self.runs.back_mut()
    }

    /// Where two files claim one offset the later file wins: the earlier write had failed.
    pub(crate) fn insert(&mut self, mut run: Run) {
        let mut at = self.runs.partition_point(|other| other.file <= run.file);
        let limit = self.runs.get(at).map_or(run.end(), |later| later.first);
        if !run.cut_at(limit) || run.end() <= self.bounds.start {
            return;
        }
        while at > 0 && !self.runs[at - 1].cut_at(run.first) {
            at -= 1;
            self.runs.remove(at);
        }
        self.runs.insert(at, run);
    }

    /// Forgets the runs in one file, and returns the end of the last.
    pub(super) fn remove_file(&mut self, file: FileStart) -> Option<QueueOffset> {
        let from = self.runs.partition_point(|run| run.file < file);
        let to = self.runs.partition_point(|run| run.file <= file);
        self.runs.drain(from..to).next_back().map(|run| run.end())
    }
}
