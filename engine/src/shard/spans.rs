//! Knows which files hold one queue's messages.
//!
//! That is one run for each file that the queue has written to. Where queues times files outgrow
//! the budget, neighbouring runs are *folded* into one span, and a read looks in the directories
//! of the files in between.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use crate::index::Run;
use crate::{FileStart, QueueOffset};

/// They ascend in both file and offset, and never overlap. A gap between two is a hole.
#[derive(Default)]
pub(crate) struct Spans(VecDeque<Span>);

#[derive(Clone, Copy)]
pub(super) struct Span {
    /// In a fold, its `file` is the first and its `at` means nothing.
    pub(super) run: Run,
    last_file: FileStart,
    /// An earlier file's directory claims some of these offsets, so no fold may reach across.
    supersedes: bool,
}

impl Span {
    pub(super) fn is_fold(&self) -> bool {
        self.last_file != self.run.file
    }

    pub(super) fn files(&self) -> RangeInclusive<FileStart> {
        self.run.file..=self.last_file
    }

    fn absorb(&mut self, next: &Self) -> bool {
        let count = self.run.count.checked_add(next.run.count);
        let Some(count) = count.filter(|_| self.run.end() == next.run.first && !next.supersedes)
        else {
            return false;
        };
        (self.run.count, self.last_file) = (count, next.last_file);
        true
    }
}

impl Spans {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns from the first stored message to one past the last.
    pub(crate) fn stored(&self) -> Option<Range<QueueOffset>> {
        Some(self.0.front()?.run.first..self.0.back()?.run.end())
    }

    /// Returns the offsets between the first stored message and `end` that no file holds.
    pub(crate) fn holes(&self, end: QueueOffset) -> impl Iterator<Item = Range<QueueOffset>> {
        let ends = self.0.iter().map(|span| span.run.end());
        let starts = self
            .0
            .iter()
            .skip(1)
            .map(|span| span.run.first)
            .chain([end]);
        ends.zip(starts)
            .map(|(end, start)| end..start)
            .filter(|hole| !hole.is_empty())
    }

    /// Returns the span that holds `offset`, or else the first one after it.
    pub(super) fn at_or_after(&self, offset: QueueOffset) -> Option<Span> {
        self.0
            .get(self.0.partition_point(|span| span.run.end() <= offset))
            .copied()
    }

    /// Says whether this file's record of the offset is the one that counts.
    pub(crate) fn holds(&self, file: FileStart, offset: QueueOffset) -> bool {
        self.at_or_after(offset)
            .is_some_and(|span| span.run.first <= offset && span.files().contains(&file))
    }

    /// Returns how far a run of a file's directory holds for this queue; `None` if not at all.
    pub(super) fn live_end(&self, run: &Run) -> Option<QueueOffset> {
        let from = self.0.partition_point(|span| span.last_file < run.file);
        let of_file = self
            .0
            .range(from..)
            .take_while(|span| span.run.file <= run.file);
        let overlapping =
            of_file.filter(|span| span.run.first < run.end() && run.first < span.run.end());
        overlapping.last().map(|span| span.run.end().min(run.end()))
    }

    pub(super) fn last_run(&mut self) -> Option<&mut Run> {
        self.0
            .back_mut()
            .filter(|span| !span.is_fold())
            .map(|span| &mut span.run)
    }

    /// Where two files claim one offset the later file wins: the earlier write had failed.
    pub(super) fn insert(&mut self, mut run: Run) {
        let mut at = self.0.partition_point(|span| span.run.file <= run.file);
        if at > 0 && self.0[at - 1].is_fold() && self.0[at - 1].last_file >= run.file {
            return;
        }
        if let Some(later) = self
            .0
            .get_mut(at)
            .filter(|later| later.run.first < run.end())
        {
            later.supersedes = true;
            if !run.cut_at(later.run.first) {
                return;
            }
        }
        let supersedes = at > 0 && self.0[at - 1].run.end() > run.first;
        while at > 0 && !self.0[at - 1].run.cut_at(run.first) {
            at -= 1;
            self.0.remove(at);
        }
        self.0.insert(
            at,
            Span {
                run,
                last_file: run.file,
                supersedes,
            },
        );
    }

    pub(super) fn drop_before(&mut self, start: QueueOffset) {
        while self
            .0
            .pop_front_if(|span| span.run.end() <= start)
            .is_some()
        {}
    }

    /// Replaces the runs in one file, after it was sealed or its index rebuilt.
    pub(super) fn replace(&mut self, file: FileStart, runs: impl Iterator<Item = Run>) {
        let of_file = |span: &Span| span.files() == (file..=file);
        let from = self.0.partition_point(|span| span.run.file < file);
        let to = from
            + self
                .0
                .range(from..)
                .take_while(|span| of_file(span))
                .count();
        let supersedes = self.0.drain(from..to).any(|span| span.supersedes);
        runs.for_each(|run| self.insert(run));
        if let Some(first) = self.0.get_mut(from) {
            first.supersedes |= supersedes;
        }
    }

    /// Folds neighbours in pairs, among the files for which `is_sealed` holds.
    ///
    /// A file with a hole in it stays out: [`replace`](Self::replace) could not tell which of its
    /// runs a fold stands for.
    pub(crate) fn fold(&mut self, is_sealed: impl Fn(FileStart) -> bool) {
        let shares_file = |at: usize| {
            let pair = self.0.get(at.wrapping_sub(1)).zip(self.0.get(at));
            pair.is_some_and(|(before, span)| before.last_file == span.run.file)
        };
        let may_fold = |at: usize| {
            self.0
                .get(at)
                .is_some_and(|span| span.is_fold() || is_sealed(span.run.file))
                && !shares_file(at)
                && !shares_file(at + 1)
        };
        let (mut folded, mut at) = (VecDeque::with_capacity(self.0.len() / 2 + 1), 0);
        while let Some(mut span) = self.0.get(at).copied() {
            let is_pair = may_fold(at) && may_fold(at + 1) && span.absorb(&self.0[at + 1]);
            at += 1 + usize::from(is_pair);
            folded.push_back(span);
        }
        self.0 = folded;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebuilt_file_with_a_hole_keeps_both_of_its_runs_beside_folds() {
        let run = |file, offsets: Range<u64>| Run {
            file: FileStart(file),
            first: QueueOffset(offsets.start),
            count: (offsets.end - offsets.start) as u32,
            at: 0,
        };
        let with_hole = [run(2, 5..8), run(2, 11..16)];
        for (before, after) in [(0..2, 3..3), (2..2, 3..5), (0..2, 3..5)] {
            let mut spans = Spans::default();
            before.for_each(|file| spans.insert(run(file, file + 3..file + 4)));
            with_hole.into_iter().for_each(|run| spans.insert(run));
            after.for_each(|file| spans.insert(run(file, file + 13..file + 14)));
            let (stored, unfolded) = (spans.stored().unwrap(), spans.len());

            (0..3).for_each(|_| spans.fold(|_| true));
            assert!(spans.len() < unfolded);
            spans.replace(FileStart(2), with_hole.into_iter());

            assert_eq!(spans.stored(), Some(stored.clone()));
            let holes = Vec::from_iter(
                spans
                    .holes(stored.end)
                    .map(|hole| (hole.start.0, hole.end.0)),
            );
            assert_eq!(holes, [(8, 11)]);
        }
    }
}
