//! A pull, as a front end hands it over.

use std::time::Duration;

use ullage_engine::QueueOffset;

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
