//! What the core says to clients, and hears from them, in no protocol's terms.

use std::sync::Arc;

use ullage_engine::deferred::CheckBack;
use ullage_engine::{Bounds, QueueKey, QueueOffset, Timestamp};

use crate::error::RequestError;

/// Tells a front end which request a response belongs to. Only that front end knows the numbers.
#[derive(Clone, Copy)]
pub(crate) struct RequestId {
    pub(crate) serial: i32,
    /// The log names a request by this.
    pub(crate) code: i32,
    pub(crate) encoding: u8,
}

pub(crate) enum Response<'a> {
    Done,
    Failed(RequestError),
    Sent(Sent<'a>),
    Pulled(Pulled),
    Offset(QueueOffset),
    /// A group that pops has this offset, and so many messages in flight.
    PopOffset(QueueOffset, u64),
    Recalled {
        unique_key: String,
    },
}

pub(crate) struct Sent<'a> {
    /// A batch's ids have commas between them.
    pub(crate) message_ids: &'a str,
    pub(crate) queue_id: u32,
    pub(crate) queue_offset: QueueOffset,
    pub(crate) transaction_id: Option<&'a str>,
    pub(crate) recall_handle: Option<&'a str>,
}

pub(crate) struct Pulled {
    pub(crate) status: PullStatus,
    pub(crate) next: QueueOffset,
    pub(crate) bounds: Bounds,
    /// The core sends so many bytes of records, as they are stored, after what the front end encodes.
    pub(crate) record_bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum PullStatus {
    Found,
    NothingNew,
    /// There is nothing to give this time, but there may be more from `next` on.
    PullAgain,
    /// The queue does not have the offset, or the group was reset.
    OffsetMoved,
}

/// The broker sends these unasked, and gets no answer.
pub(crate) enum Notice<'a> {
    MembersChanged {
        group: &'a str,
    },
    /// The offsets are all of one topic, and there is one at least.
    OffsetsReset {
        group: &'a str,
        offsets: &'a [(QueueKey, QueueOffset)],
    },
    CheckTransaction(&'a CheckBack<'a>),
}

/// What a consumer says of itself when it is asked.
pub(crate) struct ConsumerStatus {
    pub(crate) threads: Option<u32>,
    /// Its handler is given at most so many messages in one call.
    pub(crate) largest_batch: u32,
    pub(crate) is_orderly: bool,
    pub(crate) topics: Vec<TopicStatus>,
    /// It has these queues, on this broker and on others.
    pub(crate) queues: Vec<QueueStatus>,
}

pub(crate) struct TopicStatus {
    pub(crate) topic: Arc<str>,
    pub(crate) call_seconds: f64,
    pub(crate) ok_per_second: f64,
    pub(crate) failed_per_second: f64,
}

pub(crate) struct QueueStatus {
    pub(crate) broker_name: String,
    pub(crate) queue: QueueKey,
    /// It has pulled so many messages and not finished them.
    pub(crate) held: u64,
    pub(crate) first_held: Option<QueueOffset>,
    pub(crate) is_in_orderly_call: bool,
    /// This is on the client's clock.
    pub(crate) last_call: Timestamp,
}
