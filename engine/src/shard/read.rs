//! Defines what a read is asked and what it answers.

use std::ops::Range;
use std::sync::Arc;

use crate::disk::DiskError;
use crate::index::Entry;
use crate::record::Record;
use crate::{Bounds, FileStart, LogOffset, QueueKey, QueueOffset, Timestamp};

#[derive(Clone)]
pub struct ReadRequest {
    pub queue: QueueKey,
    /// An offset below the queue's start reads from the start.
    pub from: QueueOffset,
    /// Messages stored before this are stepped over.
    pub not_before: Option<Timestamp>,
    /// Store times after this are known to be wrong, and do not end the search for `not_before`.
    pub now: Option<Timestamp>,
    /// With zero, the read only finds where it would begin.
    pub max_messages: u32,
    /// This does not apply to the first message.
    pub max_bytes: usize,
    /// A first message that is longer than this is not read, and its length is reported.
    pub max_first_bytes: usize,
    pub filter: Filter,
    /// If set, only these offsets are read, and nothing is loaded beyond them. They must ascend.
    pub only: Option<Vec<QueueOffset>>,
    /// Lists the messages from the index, and reads no record.
    pub list_only: bool,
}

#[derive(Clone, Default)]
pub enum Filter {
    #[default]
    All,
    /// This is decided from the index, without reading the records.
    TagHashes(Arc<[i32]>),
    Content(Arc<dyn Fn(&Record<'_>) -> bool + Send + Sync>),
}

#[derive(Debug, Default)]
pub struct Found {
    /// These are stored records, verbatim, end to end.
    pub records: Vec<u8>,
    pub listed: Vec<Listed>,
    pub messages: u32,
    /// The next read goes on here, past all that was returned or stepped over.
    pub next: QueueOffset,
    pub bounds: Bounds,
    /// This is the length of the message at `next`, if the read stopped there for `max_first_bytes`.
    pub too_long: Option<u32>,
    /// These were stepped over for being stored before `not_before`.
    pub too_old: Range<QueueOffset>,
    /// These were stepped over because their records are damaged or gone.
    pub holes: Vec<Range<QueueOffset>>,
}

/// This is what the index knows of a message.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub offset: QueueOffset,
    pub log_offset: LogOffset,
    /// This is the store time; in the timer topic, the due time.
    pub time: Timestamp,
    pub size: u32,
    pub tag_hash: i32,
}

/// Nothing was stepped over; the same read may succeed later.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("too many reads are waiting for the disk; try again shortly")]
    Busy,
    #[error("the index of log file {0} is damaged and is being rebuilt; try again shortly")]
    Rebuilding(FileStart),
    #[error(
        "a record in log file {0} is damaged and is being fetched from another replica; try again shortly"
    )]
    Repairing(FileStart),
    #[error(transparent)]
    Disk(Arc<DiskError>),
}

impl ReadRequest {
    /// Asks for up to `max_messages` of any kind, in about 256 KiB, which is RocketMQ's limit for a
    /// pull.
    pub fn new(queue: QueueKey, from: QueueOffset, max_messages: u32) -> Self {
        Self {
            queue,
            from,
            not_before: None,
            now: None,
            max_messages,
            max_bytes: 256 << 10,
            max_first_bytes: usize::MAX,
            filter: Filter::All,
            only: None,
            list_only: false,
        }
    }

    pub fn listing(queue: QueueKey, from: QueueOffset, max_messages: u32) -> Self {
        Self {
            list_only: true,
            ..Self::new(queue, from, max_messages)
        }
    }

    /// Says whether the message may be wanted, as far as the index tells.
    pub(super) fn admits(&self, offset: QueueOffset, entry: Entry) -> bool {
        let only = self.only.as_ref();
        self.filter.admits_tag(entry.tag_hash)
            && only.is_none_or(|only| only.binary_search(&offset).is_ok())
    }
}

impl Filter {
    pub(super) fn admits_tag(&self, hash: i32) -> bool {
        match self {
            Self::TagHashes(hashes) => hashes.contains(&hash),
            Self::All | Self::Content(_) => true,
        }
    }

    pub(super) fn admits_record(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Content(test) => Record::parse(bytes).is_some_and(|record| test(&record)),
            Self::All | Self::TagHashes(_) => true,
        }
    }
}

impl Found {
    pub(super) fn add_hole(&mut self, hole: Range<QueueOffset>) {
        match self.holes.last_mut() {
            _ if hole.is_empty() => {}
            Some(last) if last.end == hole.start => last.end = hole.end,
            _ => self.holes.push(hole),
        }
    }
}
