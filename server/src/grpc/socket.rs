//! The socket as HTTP/2 sees it. Left alone, HTTP/2 makes two system calls for each long frame, and
//! reads for as long as there are bytes.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::serving::accepted::AcceptedStream;

/// After reading this much, a connection lets its calls and the other connections run.
const TURN_BYTES: usize = 128 << 10;
/// So much output gathers for one system call.
const GATHER_BYTES: usize = 64 << 10;
/// An emptied buffer that is larger than this is given up.
const KEPT_BYTES: usize = 4 << 10;

/// HTTP/2 has one clone. The connection's task has another, with which it sends what has gathered.
#[derive(Clone)]
pub(super) struct Socket(Rc<RefCell<State>>);

struct State {
    stream: AcceptedStream,
    read_bytes: usize,
    output: Vec<u8>,
    sent: usize,
}

impl Socket {
    pub(super) fn new(stream: AcceptedStream) -> Self {
        let state = State {
            stream,
            read_bytes: 0,
            output: Vec::new(),
            sent: 0,
        };
        Self(Rc::new(state.into()))
    }

    /// Call this each time that HTTP/2 has run.
    pub(super) fn poll_send(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.borrow_mut();
        let was_full = state.output.len() >= GATHER_BYTES;
        ready!(state.poll_drain(context))?;
        // HTTP/2 may be waiting for the room that this has made.
        if was_full {
            context.waker().wake_by_ref();
        }
        if state.output.capacity() > KEPT_BYTES {
            state.output = Vec::new();
        }
        Pin::new(&mut state.stream).poll_flush(context)
    }
}

impl State {
    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.output.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.output[self.sent..]))?
            {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                sent => self.sent += sent,
            }
        }
        self.output.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let state = &mut *self.0.borrow_mut();
        let (read_bytes, before) = (std::mem::take(&mut state.read_bytes), buffer.filled().len());
        if read_bytes >= TURN_BYTES {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(Pin::new(&mut state.stream).poll_read(context, buffer))?;
        state.read_bytes = read_bytes + buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.borrow_mut();
        if state.output.len() >= GATHER_BYTES {
            ready!(state.poll_drain(context))?;
        }
        let taken = bytes.len().min(GATHER_BYTES - state.output.len());
        state.output.extend_from_slice(&bytes[..taken]);
        Poll::Ready(Ok(taken))
    }

    /// HTTP/2 flushes after each long frame, so this is left to [`Socket::poll_send`].
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.0.borrow_mut().stream).poll_shutdown(context)
    }
}
