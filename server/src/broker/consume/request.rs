//! A pull and a pop, as a front end hands them over.

use std::time::Duration;

use ullage_engine::QueueOffset;
use ullage_engine::leases::Holder;

use super::access::Claim;

pub(crate) struct PullRequest<'a> {
    pub(crate) group: &'a str,
    pub(crate) topic: &'a str,
    pub(crate) queue_id: i32,
    /// Without one, the client is told where the queue starts.
    pub(crate) from: Option<QueueOffset>,
    pub(crate) max_messages: u32,
    pub(crate) filter: PullFilter<'a>,
    /// The group's offset is moved here first.
    pub(crate) commit: Option<QueueOffset>,
    /// It may wait for a message for this long.
    pub(crate) wait: Duration,
}

pub(crate) enum PullFilter<'a> {
    Given {
        kind: &'a str,
        expression: &'a str,
    },
    /// The filter is that of the client's heartbeats.
    Subscribed(Claim),
}

#[derive(Clone, Copy)]
pub(crate) struct PopRequest<'a> {
    pub(crate) group: &'a str,
    pub(crate) topic: &'a str,
    /// Without one, it takes from all of the topic's queues.
    pub(crate) queue: Option<u32>,
    pub(crate) max_messages: u32,
    /// These are the filter's kind and its expression.
    pub(crate) filter: (&'a str, &'a str),
    /// The messages come again after this long. It is not used with a holder.
    pub(crate) invisible: Duration,
    /// The messages stay hidden until this client is released, for three hours at most.
    pub(crate) holder: Option<Holder>,
    pub(crate) wait: Duration,
    pub(crate) is_ordered: bool,
    pub(crate) attempt_id: Option<&'a str>,
    /// A new group begins at the last message of a queue that has old ones.
    pub(crate) starts_at_end: bool,
}
