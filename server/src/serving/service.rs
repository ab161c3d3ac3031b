//! What a small server implements, so that it can share the name server's connection loop.

use std::net::SocketAddr;

use ullage_protocol::Header;

use super::answer::Answer;
use super::entrance::Side;
use super::guards::Guards;
use crate::error::RequestError;

/// It lives on one thread, whose tasks share it.
pub(crate) trait Service: 'static {
    fn guards(&self) -> &Guards;

    /// The request has passed access control. Its connection waits for the answer.
    async fn handle(&self, request: &Request<'_>) -> Outcome;

    fn disconnect(&self, _connection: u64) {}
}

pub(crate) struct Request<'a> {
    pub(crate) connection: u64,
    pub(crate) from: SocketAddr,
    pub(crate) side: Side,
    pub(crate) header: &'a Header<'a>,
    pub(crate) body: &'a [u8],
}

pub(crate) type Outcome = Result<Answer, RequestError>;
