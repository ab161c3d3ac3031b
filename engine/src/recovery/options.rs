//! Says how a store is run, and how a shard divides its memory.

use std::time::Duration;

use crate::disk::BLOCK_BYTES;
use crate::record::{MARKER_BYTES, MAX_PROPERTIES_BYTES};
use crate::retention::Limits;
use crate::shard::MAX_READ_DESCRIPTORS;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub shards: usize,
    /// This is the length of every log file: a multiple of 4096, below 2 GiB.
    pub file_bytes: u32,
    /// This says whether an append is acknowledged only once it is durable.
    pub sync_flush: bool,
    /// This is the longest body.
    pub max_message_bytes: u32,
    /// This is one shard's part of the memory budget. The store takes three quarters of it, and leaves
    /// the rest for connections and queues.
    pub shard_memory_bytes: usize,
    /// A shard may also keep so much of older records, for groups that are behind. The kernel can
    /// take that memory back.
    pub shard_backlog_memory_bytes: usize,
    /// A file is sealed once it has been open this long, so that a quiet broker's messages expire.
    pub max_open_time: Duration,
    pub limits: Limits,
}

impl Options {
    /// Returns the longest record, or batch of records, that is stored.
    pub fn max_draft_bytes(&self) -> usize {
        self.max_message_bytes as usize + 2 * MAX_PROPERTIES_BYTES
    }

    /// Returns the descriptors that the shards need: for reading, and a few each for the files that are
    /// being finished, filled and prepared.
    pub fn max_open_files(&self) -> usize {
        self.shards * (MAX_READ_DESCRIPTORS + 4)
    }

    /// The tail pins the newest records, written or not.
    pub(crate) fn tail_bytes(&self) -> usize {
        (self.shard_memory_bytes / 8).max(self.max_draft_bytes()) + BLOCK_BYTES
    }

    /// Returns how much may wait for the disk before sends are refused.
    pub(crate) fn backlog_bytes(&self) -> usize {
        self.tail_bytes() - BLOCK_BYTES
    }

    /// A longer draft is refused, since it could never be placed.
    pub(crate) fn max_append_bytes(&self) -> usize {
        (self.backlog_bytes()).min((self.file_bytes - MARKER_BYTES) as usize)
    }

    /// The cache holds what was read from the disk.
    pub(crate) fn cache_bytes(&self) -> usize {
        self.shard_memory_bytes / 8
    }

    /// Returns how many spans its queues may have, at 40 bytes each and as much again for room to grow.
    pub(crate) fn max_spans(&self) -> usize {
        self.shard_memory_bytes / 32 / 80
    }

    /// This is for one file's index. A shard holds two: the open file's, and the one being sealed.
    pub(crate) fn index_bytes(&self) -> usize {
        self.shard_memory_bytes / 16 * 3
    }
}
