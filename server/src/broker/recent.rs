//! Which messages are recent: those that less than so many bytes of the log have followed.
//!
//! RocketMQ takes them to be in the page cache, and treats them differently in ways that
//! applications rely on. It subtracts log offsets. Here those leap from one shard's file to the
//! next, so the bytes are counted instead, and the boundary is a store time.

use std::collections::VecDeque;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use ullage_engine::{LogFile, Timestamp};

/// The boundary is exact to about one part in this many of the recent bytes.
const STEPS: u64 = 256;
/// A file of an earlier run is taken to have been filled evenly, in this many parts.
const PARTS_OF_FILE: u32 = 8;

/// The main thread publishes the boundary here.
pub(crate) struct RecentBoundary {
    pub(crate) limit_bytes: u64,
    after: AtomicI64,
}

impl RecentBoundary {
    pub(crate) fn new(limit_bytes: u64) -> Self {
        let after = AtomicI64::new(i64::MIN);
        Self { limit_bytes, after }
    }

    /// Messages that were stored after this are recent.
    pub(crate) fn get(&self) -> Timestamp {
        Timestamp(self.after.load(Relaxed))
    }

    pub(crate) fn follow(&self, log: &RecentLog) {
        self.after.store(log.boundary.0, Relaxed);
    }
}

pub(crate) struct RecentLog {
    limit_bytes: u64,
    /// Oldest first: by when each piece of the recent log had been written, and its size.
    pieces: VecDeque<(Timestamp, u64)>,
    bytes: u64,
    boundary: Timestamp,
}

impl RecentLog {
    pub(crate) fn new(limit_bytes: u64, files: &[LogFile]) -> Self {
        let mut recent = Self {
            limit_bytes,
            pieces: VecDeque::new(),
            bytes: 0,
            boundary: Timestamp(if limit_bytes == 0 { i64::MAX } else { i64::MIN }),
        };
        let mut pieces = Vec::new();
        for file in files {
            if let Some((oldest, newest)) = file.oldest.zip(file.newest) {
                let time = |part| oldest + newest.since(oldest) * part / PARTS_OF_FILE;
                let bytes = file.bytes / u64::from(PARTS_OF_FILE);
                pieces.extend((1..=PARTS_OF_FILE).map(|part| (time(part), bytes)));
            }
        }
        pieces.sort();
        for (time, bytes) in pieces {
            recent.note_written(bytes, time);
        }
        recent
    }

    /// How much a shard writes before it says so, which bounds the number of pieces.
    pub(crate) fn step_bytes(limit_bytes: u64, shards: usize) -> u64 {
        (limit_bytes / STEPS / shards as u64).max(64 << 10)
    }

    pub(crate) fn note_written(&mut self, bytes: u64, now: Timestamp) {
        if self.limit_bytes == 0 {
            return;
        }
        // A clock that was ahead must not make later messages look old.
        let ahead = self.pieces.iter_mut().rev();
        for (time, _) in ahead.take_while(|(time, _)| *time > now) {
            *time = now;
        }
        self.boundary = self.boundary.min(now);
        self.pieces.push_back((now, bytes));
        self.bytes += bytes;
        let is_old = |total: u64, bytes: u64| total - bytes >= self.limit_bytes;
        while let Some((time, bytes)) = self.pieces.pop_front_if(|it| is_old(self.bytes, it.1)) {
            (self.boundary, self.bytes) = (time, self.bytes - bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_recent_until_the_limit_has_been_written_after_it() {
        let mut recent = RecentLog::new(100, &[]);
        for second in 1..=10 {
            recent.note_written(10, Timestamp(second));
        }
        assert!(recent.boundary < Timestamp(1));
        recent.note_written(10, Timestamp(11));
        assert_eq!(recent.boundary, Timestamp(1));
        recent.note_written(100, Timestamp(12));
        assert_eq!(recent.boundary, Timestamp(11));
    }

    #[test]
    fn a_clock_that_was_ahead_makes_nothing_old() {
        let mut recent = RecentLog::new(100, &[]);
        recent.note_written(10, Timestamp(1_000_000));
        recent.note_written(50, Timestamp(5));
        recent.note_written(50, Timestamp(6));
        assert_eq!(recent.boundary, Timestamp(5));
    }
}
