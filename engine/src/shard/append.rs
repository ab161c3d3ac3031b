//! Defines what an append is asked and what it answers.

use std::sync::Arc;

use super::queues::MAX_QUEUES;
use crate::disk::DiskError;
use crate::replication::Shortage;
use crate::{LogOffset, QueueOffset};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Origin {
    Producer,
    /// This producer would not notice a refusal. Its message waits for the disk however long that
    /// takes, so the caller must bound how many it has given.
    OneWay,
    /// The broker moves on a message that was already accepted. It may use the reserve, and is answered
    /// only once it is durable, whatever the flush mode.
    Broker,
}

/// This says where a draft's first record went. The others follow it directly.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Appended {
    pub log_offset: LogOffset,
    pub queue_offset: QueueOffset,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error(
        "the message is {size} bytes as stored, and must be from 1 to {limit}; \
         split it, or raise maxMessageSize and mappedFileSizeCommitLog"
    )]
    Size { size: usize, limit: usize },
    #[error(
        "the disk is not keeping up: {} MiB are waiting to be written; \
         send again shortly, or raise memoryBudget",
        .backlog_bytes >> 20
    )]
    Stalled { backlog_bytes: usize },
    #[error(
        "the log has no file to write to: its disk hangs, or earlier files cannot be sealed; see the broker's log"
    )]
    NoFile,
    #[error("a shard has had {MAX_QUEUES} queues, which is the limit; use fewer topics")]
    TooManyQueues,
    #[error("the broker is stopping; send to another, or again once it is back")]
    Closing,
    /// The message was not acknowledged, though it may be kept once the replicas are back.
    #[error(transparent)]
    Replication(Shortage),
    /// The message was not acknowledged, though a failed write may have stored it.
    #[error(transparent)]
    Disk(Arc<DiskError>),
}
