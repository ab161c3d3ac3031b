//! How much has come in and gone out, and how fast. Only logic: the shards count, and the control
//! thread gathers.

mod latency;

use std::ops::AddAssign;

use ullage_protocol::response;

pub(super) use latency::Latency;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct Flow {
    pub(super) requests: u64,
    pub(super) messages: u64,
    /// Of whole records, as they are stored.
    pub(super) bytes: u64,
}

impl AddAssign for Flow {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.messages += more.messages;
        self.bytes += more.bytes;
    }
}

/// How sends have fared, whatever their topic.
#[derive(Clone, Copy, Default)]
pub(super) struct Sends {
    /// From the reading of a send to its acknowledgement.
    pub(super) latency: Latency,
    /// In the order of [`Self::REASONS`].
    pub(super) refused: [u64; Self::REASONS.len()],
}

impl Sends {
    pub(super) const REASONS: [&str; 4] = ["unavailable", "no-permission", "no-topic", "illegal"];

    pub(super) fn refuse(&mut self, code: i32) {
        let reason = match code {
            response::SERVICE_NOT_AVAILABLE | response::SYSTEM_ERROR => 0,
            response::NO_PERMISSION => 1,
            response::TOPIC_NOT_EXIST => 2,
            _ => 3,
        };
        self.refused[reason] += 1;
    }
}
