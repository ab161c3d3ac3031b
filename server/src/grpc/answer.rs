//! A call's answer, as HTTP/2 takes it. Its memory is counted until the socket has it.

use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut};
use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::body::{Body, Frame};

use super::inbound::PREFIX_BYTES;
use super::link::{Link, OpenCall, UnsentAnswer};
use crate::broker::budget::MemoryPermit;

pub(super) struct Answer {
    parts: Parts,
    /// The call stays open for as long as its answer is being written.
    pub(super) call: Option<OpenCall>,
}

enum Parts {
    One(Option<Chunk>),
    /// An error ends the call with that status of gRPC's own.
    Many(LocalBoxStream<'static, tonic::Result<Chunk>>),
    Failed(Box<tonic::Status>),
    Ended,
}

/// Some whole messages of an answer.
pub(super) struct Chunk {
    bytes: Vec<u8>,
    sent: usize,
    _unsent: UnsentAnswer,
    pub(super) permit: Option<MemoryPermit>,
    /// This is called once the last byte has left, and dropped without a call if it never does.
    pub(super) on_sent: Option<Box<dyn FnOnce()>>,
}

/// Adds a message to the bytes of a chunk.
pub(super) fn push(bytes: &mut Vec<u8>, message: &impl prost::Message) {
    let length = message.encoded_len();
    bytes.reserve(PREFIX_BYTES + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode_raw(bytes);
}

impl Chunk {
    pub(super) fn new(link: &Rc<Link>, bytes: Vec<u8>) -> Self {
        Self {
            _unsent: link.count_answer(bytes.len()),
            bytes,
            sent: 0,
            permit: None,
            on_sent: None,
        }
    }

    pub(super) fn of(link: &Rc<Link>, message: &impl prost::Message) -> Self {
        let mut bytes = Vec::new();
        push(&mut bytes, message);
        Self::new(link, bytes)
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.sent
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    fn advance(&mut self, count: usize) {
        self.sent += count;
        if let Some(on_sent) = self.on_sent.take_if(|_| self.sent == self.bytes.len()) {
            on_sent();
        }
    }
}

impl Answer {
    pub(super) fn one(chunk: Chunk) -> Self {
        Self {
            parts: Parts::One(Some(chunk)),
            call: None,
        }
    }

    pub(super) fn many(
        chunks: impl futures_util::Stream<Item = tonic::Result<Chunk>> + 'static,
    ) -> Self {
        Self {
            parts: Parts::Many(chunks.boxed_local()),
            call: None,
        }
    }

    /// This is only headers, which need no window, so it is gone at once.
    pub(super) fn failure(status: tonic::Status) -> Self {
        Self {
            parts: Parts::Failed(Box::new(status)),
            call: None,
        }
    }

    pub(super) fn into_response(self) -> http::Response<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        if let Parts::Failed(status) = &self.parts {
            let _ = status.add_header(&mut headers);
        }
        let mut response = http::Response::new(self);
        *response.headers_mut() = headers;
        response
    }
}

impl Body for Answer {
    type Data = Chunk;
    type Error = Infallible;

    fn is_end_stream(&self) -> bool {
        matches!(self.parts, Parts::Failed(_) | Parts::Ended)
    }

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Infallible>>> {
        let next = match &mut self.parts {
            Parts::One(chunk) => chunk.take().map(Ok),
            Parts::Many(chunks) => ready!(chunks.poll_next_unpin(context)),
            Parts::Failed(_) | Parts::Ended => return Poll::Ready(None),
        };
        let mut trailers = HeaderMap::new();
        match next {
            Some(Ok(chunk)) => return Poll::Ready(Some(Ok(Frame::data(chunk)))),
            Some(Err(status)) => drop(status.add_header(&mut trailers)),
            None => {
                drop(trailers.insert(tonic::Status::GRPC_STATUS, HeaderValue::from_static("0")))
            }
        }
        self.parts = Parts::Ended;
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}
