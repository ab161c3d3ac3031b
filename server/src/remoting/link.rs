//! A connection's socket, as the shard writes to it and the connection's task waits on it.

use std::cell::Cell;
use std::io;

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
    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match &self.tls {
            None => self.socket.try_write(bytes),
            Some(session) => session.write(&self.socket, bytes),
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
