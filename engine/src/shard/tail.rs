//! Holds the newest bytes of one shard's log, in a circle. The writer takes what it has yet to write
//! from here, and consumers that keep up never touch the disk.

use std::collections::VecDeque;
use std::ops::Range;

use crate::FileStart;
use crate::disk::BLOCK_BYTES;

/// Positions count all the bytes that this shard has appended in this run.
pub(super) struct Tail {
    /// The kernel supplies its pages only as they are first written.
    circle: Vec<u8>,
    end: u64,
    /// What lies before this was given up.
    released: u64,
    /// This is the position of each file's first byte, for the files that still have bytes here.
    files: VecDeque<(FileStart, u64)>,
}

impl Tail {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            circle: vec![0; capacity],
            end: 0,
            released: 0,
            files: VecDeque::new(),
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.circle.len()
    }

    pub(super) fn begin_file(&mut self, file: FileStart) {
        while self
            .files
            .get(1)
            .is_some_and(|&(_, base)| base <= self.start())
        {
            self.files.pop_front();
        }
        self.files.push_back((file, self.end));
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let (first, second) = self.split(self.end, bytes.len());
        let (before_wrap, after_wrap) = bytes.split_at(first.len());
        self.circle[first].copy_from_slice(before_wrap);
        self.circle[second].copy_from_slice(after_wrap);
        self.end += bytes.len() as u64;
    }

    /// Returns bytes of a file, in two pieces, if they are still here.
    pub(super) fn get(&self, file: FileStart, position: u32, len: usize) -> Option<[&[u8]; 2]> {
        let &(_, base) = self.files.iter().rev().find(|&&(start, _)| start == file)?;
        let from = base + u64::from(position);
        let (first, second) = self.split(from, len);
        (from >= self.start() && from + len as u64 <= self.end)
            .then(|| [&self.circle[first], &self.circle[second]])
    }

    /// Gives its memory back, but for the last block, which the next write may begin with.
    pub(super) fn release(&mut self) {
        let from = self
            .end
            .saturating_sub(BLOCK_BYTES as u64)
            .max(self.start());
        let (first, second) = self.split(from, (self.end - from) as usize);
        let kept = [&self.circle[first], &self.circle[second]].concat();
        (self.circle, self.end, self.released) = (vec![0; self.capacity()], from, from);
        self.push(&kept);
    }

    fn start(&self) -> u64 {
        self.end
            .saturating_sub(self.capacity() as u64)
            .max(self.released)
    }

    fn split(&self, from: u64, len: usize) -> (Range<usize>, Range<usize>) {
        let at = (from % self.capacity() as u64) as usize;
        let before_wrap = len.min(self.capacity() - at);
        (at..at + before_wrap, 0..len - before_wrap)
    }
}
