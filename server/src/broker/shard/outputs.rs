//! What is yet to be written to each of a shard's connections. Replies gather here, and go out in
//! one system call for each connection.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind, IoSlice};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::long_answers::LongAnswers;
use super::unsent::{MAX_SLICES, Unsent};
use crate::broker::budget::{MemoryPermit, Pool};
use crate::broker::peer::Peer;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Outputs {
    by_peer: HashMap<u64, Output, foldhash::fast::RandomState>,
    touched: Vec<u64>,
    /// The connections that may have long answers unsent, and when to look at them next.
    with_long_answers: BTreeSet<u64>,
    next_check: Option<Duration>,
}

/// The sending half of a front end's connection.
pub(crate) trait Sink {
    /// Neither this nor `flush` may wait. They fail with `WouldBlock` instead.
    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize>;

    fn flush(&self) -> io::Result<()>;

    /// Some bytes were offered. `has_changed` says that the sink has filled, drained or failed.
    fn note_flush(&self, has_changed: bool);

    /// The connection must be closed, since its unread answers held memory that others wait for.
    fn evict(&self);
}

struct Output {
    sink: Rc<dyn Sink>,
    peer: Arc<Peer>,
    unsent: Unsent,
    touched: bool,
    /// The socket took less than all at the last try.
    blocked: bool,
    /// What it has taken of the room for unread answers.
    counted_bytes: usize,
    long_answers: LongAnswers,
}

impl Outputs {
    pub(crate) fn open(&mut self, peer: &Arc<Peer>, sink: Rc<dyn Sink>) {
        let peer = Arc::clone(peer);
        self.by_peer.insert(
            peer.id,
            Output {
                sink,
                peer,
                unsent: Unsent::default(),
                touched: false,
                blocked: false,
                counted_bytes: 0,
                long_answers: LongAnswers::default(),
            },
        );
    }

    /// Returns what has not been sent.
    pub(crate) fn close(&mut self, peer: &Peer) -> Vec<u8> {
        let output = self.by_peer.remove(&peer.id);
        output
            .map(|mut it| std::mem::take(&mut it.unsent).into_bytes())
            .unwrap_or_default()
    }

    pub(crate) fn wake_connections(&self) {
        self.by_peer
            .values()
            .for_each(|output| output.sink.note_flush(true));
    }

    pub(crate) fn is_blocked(&self, peer: &Peer) -> bool {
        self.by_peer
            .get(&peer.id)
            .is_some_and(|output| output.blocked)
    }

    pub(crate) fn write(&mut self, peer: &Peer, write: impl FnOnce(&mut Vec<u8>)) {
        // A front end that does its own writing has no output here, and must still see its answers.
        let Some(bytes) = self.unsent_of(peer).map(Unsent::end) else {
            return write(&mut Vec::new());
        };
        let before = bytes.len();
        write(bytes);
        peer.unsent_bytes.fetch_add(bytes.len() - before, Relaxed);
    }

    /// Adds an answer that its sender has already counted.
    pub(super) fn write_counted(&mut self, peer: &Peer, answer: Vec<u8>) {
        if let Some(unsent) = self.unsent_of(peer) {
            unsent.push(answer);
        }
    }

    /// Keeps a permit until the answer that was written last has been sent.
    pub(super) fn keep_until_sent(&mut self, peer: &Peer, permit: MemoryPermit, now: Duration) {
        if let Some(output) = self.by_peer.get_mut(&peer.id) {
            output.long_answers.push(permit, output.unsent.len(), now);
            self.with_long_answers.insert(peer.id);
            self.next_check.get_or_insert(now + CHECK_INTERVAL);
        }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.next_check
    }

    pub(super) fn check_long_answers(&mut self, pool: &Pool, now: Duration) {
        if self.next_check.take_if(|due| *due <= now).is_none() {
            return;
        }
        self.with_long_answers.retain(|id| {
            let Some(output) = self.by_peer.get_mut(id) else {
                return false;
            };
            // The connection's task may be waiting for something else while its client reads.
            output.flush();
            if output.long_answers.is_overdue(now) && pool.is_used_up() {
                output.sink.evict();
                output.peer.closed.store(true, Relaxed);
                self.by_peer.remove(id);
                return false;
            }
            !output.long_answers.is_empty()
        });
        self.next_check = (!self.with_long_answers.is_empty()).then(|| now + CHECK_INTERVAL);
    }

    /// Includes the connection in the next flush.
    pub(crate) fn touch(&mut self, peer: &Peer) {
        self.unsent_of(peer);
    }

    fn unsent_of(&mut self, peer: &Peer) -> Option<&mut Unsent> {
        let output = self.by_peer.get_mut(&peer.id)?;
        if !std::mem::replace(&mut output.touched, true) {
            self.touched.push(peer.id);
        }
        Some(&mut output.unsent)
    }

    pub(super) fn flush(&mut self) {
        for id in self.touched.drain(..) {
            if let Some(output) = self.by_peer.get_mut(&id) {
                output.flush();
            }
        }
    }
}

impl Output {
    fn flush(&mut self) {
        let was_blocked = self.blocked;
        let (unsent_before, outcome) = (self.unsent.len(), self.write());
        let is_full = |error: &io::Error| error.kind() == ErrorKind::WouldBlock;
        (self.touched, self.blocked) = (false, outcome.as_ref().is_err_and(is_full));
        if outcome.is_err() && !self.blocked {
            // No one is left to read it, and the requests that did arrive must still be handled.
            self.peer.closed.store(true, Relaxed);
            let unsent = std::mem::take(&mut self.unsent).len();
            self.peer.unsent_bytes.fetch_sub(unsent, Relaxed);
        }
        (self.long_answers).note_sent(unsent_before - self.unsent.len());
        self.count(self.unsent.held_bytes());
        self.sink
            .note_flush(self.blocked != was_blocked || self.peer.is_closed());
    }

    /// Succeeds once the socket has everything.
    fn write(&mut self) -> io::Result<()> {
        while self.unsent.len() > 0 {
            let slices = &mut [IoSlice::new(&[]); MAX_SLICES];
            let sent = self.sink.write(self.unsent.fill(slices))?;
            self.unsent.advance(sent);
            self.peer.unsent_bytes.fetch_sub(sent, Relaxed);
        }
        self.sink.flush()
    }

    fn count(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.counted_bytes, bytes);
        if before != bytes {
            self.peer
                .budget
                .unread_bytes_left
                .fetch_add(before as isize - bytes as isize, Relaxed);
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.count(0);
    }
}
