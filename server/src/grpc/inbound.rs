//! Reads a call's requests. A request that arrives in one piece is not copied, and a longer one gets
//! its memory before it is read. tonic's reader does neither.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper::body::{Body, Incoming};
use tokio::time::timeout;
use ullage_messaging::{Code, Method, Status};

use super::link::Link;
use super::status::{Outcome, bad_request, busy};
use crate::broker::budget::MemoryPermit;
use crate::broker::peer::{RequestCost, RequestPermit};

/// Each request follows a flag and its length.
pub(super) const PREFIX_BYTES: usize = 5;
/// This limit holds for every request but a send.
pub(super) const MAX_REQUEST_BYTES: usize = 256 << 10;
/// So many long requests may wait for memory. Each holds a stream's window meanwhile.
pub(super) const MAX_WAITING: usize = 48;
/// A request has this long to begin, to get its memory, and to arrive.
pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(5);
/// A long one has more time to arrive, at this rate.
const MIN_BYTES_PER_SECOND: usize = 256 << 10;
/// A request up to this length tries its connection's own room first.
const SHORT_BYTES: usize = 8 << 10;

pub(super) struct Inbound {
    link: Rc<Link>,
    body: Incoming,
    unread: Bytes,
}

/// A request's bytes, which count against the budget until this is dropped.
pub(super) struct Arrived {
    pub(super) bytes: Bytes,
    _room: (Option<RequestPermit>, Option<MemoryPermit>),
}

impl Inbound {
    pub(super) fn new(link: &Rc<Link>, body: Incoming) -> Self {
        Self {
            link: Rc::clone(link),
            body,
            unread: Bytes::new(),
        }
    }

    /// Reads the request of a method that has one.
    pub(super) async fn only(mut self, max_bytes: usize) -> Outcome<Arrived> {
        let length = timeout(STEP_TIMEOUT, self.next_length()).await;
        match length.map_err(|_| too_slow())?? {
            Some(length) => self.read(length, max_bytes).await,
            None => Err(bad_request("the call has no request")),
        }
    }

    /// Waits for a stream's next request, for as long as it takes.
    pub(super) async fn next<M: Method>(&mut self) -> Outcome<Option<M>> {
        match self.next_length().await? {
            Some(length) => self
                .read(length, MAX_REQUEST_BYTES)
                .await?
                .decode()
                .map(Some),
            None => Ok(None),
        }
    }

    async fn next_length(&mut self) -> Outcome<Option<usize>> {
        while self.unread.len() < PREFIX_BYTES {
            self.unread = match (self.data().await?, self.unread.is_empty()) {
                (Some(more), true) => more,
                (Some(more), false) => [&self.unread[..], &more].concat().into(),
                (None, true) => return Ok(None),
                (None, false) => return Err(cut_short()),
            };
        }
        if self.unread.get_u8() != 0 {
            return Err(bad_request(
                "the request is compressed; turn gRPC's own compression off",
            ));
        }
        Ok(Some(self.unread.get_u32() as usize))
    }

    async fn read(&mut self, length: usize, max_bytes: usize) -> Outcome<Arrived> {
        if length > max_bytes {
            let why = format!(
                "the request is {length} bytes long, over the limit of {max_bytes}; split it"
            );
            return Err(Status::new(Code::PayloadTooLarge, why));
        }
        match length <= self.unread.len() {
            true => Ok(Arrived {
                bytes: self.unread.split_to(length),
                _room: (None, None),
            }),
            // Boxed, this adds nothing to the size of every call's task.
            false => Box::pin(self.gather(length)).await,
        }
    }

    async fn gather(&mut self, length: usize) -> Outcome<Arrived> {
        let _room = self.reserve(length).await?;
        let mut bytes = Vec::with_capacity(length);
        let fill = async {
            loop {
                let wanted = (length - bytes.len()).min(self.unread.len());
                bytes.extend_from_slice(&self.unread.split_to(wanted));
                if bytes.len() == length {
                    return Outcome::Ok(());
                }
                let more = timeout(STEP_TIMEOUT, self.data()).await;
                self.unread = more.map_err(|_| too_slow())??.ok_or_else(cut_short)?;
            }
        };
        let limit = STEP_TIMEOUT + Duration::from_secs((length / MIN_BYTES_PER_SECOND) as u64);
        timeout(limit, fill).await.map_err(|_| too_slow())??;
        Ok(Arrived {
            bytes: bytes.into(),
            _room,
        })
    }

    async fn reserve(
        &self,
        bytes: usize,
    ) -> Outcome<(Option<RequestPermit>, Option<MemoryPermit>)> {
        let (front_end, peer) = (&self.link.front_end, &self.link.peer);
        let cost = RequestCost {
            bytes,
            is_copy: false,
            is_urgent: false,
        };
        if let Some(own) = (bytes <= SHORT_BYTES)
            .then(|| peer.try_admit(cost))
            .flatten()
        {
            return Ok((Some(own), None));
        }
        if let Some(shared) = front_end.arriving.try_take(bytes) {
            return Ok((None, Some(shared)));
        }
        let refusal = || busy("the broker has no memory for so long a request just now; try again");
        let _place = front_end.arrival_line.try_take(1).ok_or_else(refusal)?;
        let shared = timeout(STEP_TIMEOUT, front_end.arriving.take(bytes)).await;
        Ok((None, Some(shared.map_err(|_| refusal())?)))
    }

    async fn data(&mut self) -> Outcome<Option<Bytes>> {
        match poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await {
            Some(Ok(frame)) => Ok(frame.into_data().ok()),
            Some(Err(error)) => Err(bad_request(format!("the call has broken off: {error}"))),
            None => Ok(None),
        }
    }
}

impl Arrived {
    pub(super) fn decode<M: Method>(&self) -> Outcome<M> {
        M::decode(self.bytes.clone()).map_err(|error| malformed::<M>(&error))
    }
}

pub(super) fn malformed<M: Method>(error: &prost::DecodeError) -> Status {
    bad_request(format!("that is no {}: {error}", M::NAME))
}

fn cut_short() -> Status {
    bad_request("the call has ended in the middle of its request")
}

fn too_slow() -> Status {
    bad_request("the request took too long to arrive")
}
