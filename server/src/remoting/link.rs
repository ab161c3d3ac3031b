//! A connection's socket, as the shard writes to it and the connection's task waits on it.

use std::cell::Cell;
use std::io::{self, IoSlice};

use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::broker::shard::Sink;
use crate::serving::tls::Session;

pub(super) struct Link {
    pub(super) socket: TcpStream,
    pub(super) tls: Option<Box<Session>>,
    /// This tells the connection's task that the socket is full, has drained or has failed.
    pub(super) changed: Notify,
    /// That task has stopped reading until more is sent.
    pub(super) is_paused: Cell<bool>,
    pub(super) is_evicted: Cell<bool>,
}

impl Sink for Link {
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match (&self.tls, slices) {
            // This call skips the file layer, which one with several slices passes through.
            (None, [bytes]) => self.socket.try_write(bytes),
            (None, _) => self.socket.try_write_vectored(slices),
            (Some(session), _) => session.write(&self.socket, slices),
        }
    }

    fn flush(&self) -> io::Result<()> {
        (self.tls.as_ref()).map_or(Ok(()), |session| session.flush(&self.socket))
    }

    fn note_flush(&self, has_changed: bool) {
        if has_changed || self.is_paused.get() {
            self.changed.notify_one();
        }
    }

    fn evict(&self) {
        self.is_evicted.set(true);
        self.changed.notify_one();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(session) = &self.tls {
            session.close(&self.socket);
        }
    }
}
