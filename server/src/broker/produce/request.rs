//! A send. It borrows from what the front end has received, so that it costs no allocation.

use ullage_engine::Timestamp;

use crate::error::RequestError;

#[derive(Clone, Copy)]
pub(crate) struct SendRequest<'a> {
    pub(crate) topic: &'a str,
    /// A topic that this send creates takes after that one, and has at most so many queues.
    pub(crate) template_topic: &'a str,
    pub(crate) template_queues: i32,
    /// A negative id leaves the choice to the broker.
    pub(crate) queue_id: i32,
    pub(crate) flag: i32,
    pub(crate) sys_flag: i32,
    pub(crate) born_at: Timestamp,
    /// They are encoded as a record holds them.
    pub(crate) properties: &'a [u8],
    pub(crate) reconsume_times: i32,
    /// A consumer that sends a message back itself may give its limit of retries.
    pub(crate) max_reconsume_times: Option<i32>,
    pub(crate) body: &'a [u8],
}

/// The messages of a batch take the place of the request's body, and share its other fields.
pub(crate) type Batch<'a> = dyn Iterator<Item = Result<BatchEntry<'a>, RequestError>> + 'a;

pub(crate) struct BatchEntry<'a> {
    pub(crate) flag: i32,
    pub(crate) properties: &'a [u8],
    pub(crate) body: &'a [u8],
}
