//! How much one pull may be given, under RocketMQ's `maxTransfer*` keys.

use ullage_engine::record::Record;
use ullage_engine::{Found, ReadRequest, Timestamp};

use crate::config::Pulls;

const MAX_MESSAGES: u32 = 1024;
/// RocketMQ's default for recent messages.
const DEFAULT_BYTES: u32 = 256 << 10;
/// An answer must fit a frame.
const MAX_BYTES: u32 = 15 << 20;

pub(crate) struct TransferLimits {
    recent: Limit,
    old: Limit,
}

#[derive(Clone, Copy, Eq, PartialEq)]
struct Limit {
    messages: u32,
    bytes: usize,
}

impl TransferLimits {
    /// A limit on recent messages holds for old ones too, unless those have their own.
    pub(crate) fn new(pulls: &Pulls) -> Self {
        let limit = |messages: Option<u32>, bytes: Option<u32>| Limit {
            messages: messages.unwrap_or(MAX_MESSAGES).min(MAX_MESSAGES),
            bytes: bytes.unwrap_or(DEFAULT_BYTES).min(MAX_BYTES) as usize,
        };
        Self {
            recent: limit(pulls.max_count_in_memory, pulls.max_bytes_in_memory),
            old: limit(
                pulls.max_count_on_disk.or(pulls.max_count_in_memory),
                pulls.max_bytes_on_disk.or(pulls.max_bytes_in_memory),
            ),
        }
    }

    /// Applies the larger limits, since the messages' age is not known before they are read.
    pub(crate) fn bound(&self, request: &mut ReadRequest) {
        let most = self.recent.messages.max(self.old.messages);
        request.max_messages = request.max_messages.min(most);
        request.max_bytes = self.recent.bytes.max(self.old.bytes);
    }

    /// Leaves for the next pull what is past the limits for messages of this age.
    pub(crate) fn cut(&self, found: &mut Found, recent_after: Timestamp) {
        if self.recent == self.old {
            return;
        }
        let mut records = Record::all(&found.records);
        let Some(first) = records.next() else {
            return;
        };
        let limit = match first.stored_at() > recent_after {
            true => self.recent,
            false => self.old,
        };
        let (mut messages, mut bytes) = (1, first.bytes().len());
        let excess = records.find(|record| {
            let fits = messages < limit.messages && bytes + record.bytes().len() <= limit.bytes;
            if fits {
                (messages, bytes) = (messages + 1, bytes + record.bytes().len());
            }
            !fits
        });
        let next = excess.map(|record| record.queue_offset());
        drop(records);
        if let Some(next) = next {
            found.records.truncate(bytes);
            found.holes.retain(|hole| hole.end <= next);
            (found.messages, found.next) = (messages, next);
        }
    }
}
