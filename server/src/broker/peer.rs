//! A connection as other threads know it, and the way back to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use arc_swap::ArcSwapOption;
use ullage_protocol::{Form, FrameWriter, Header, response};

use super::acl::Account;
use super::refused::Refused;

/// A peer with this much that it has not read is not read from, and is sent no more messages.
const MAX_UNSENT_BYTES: usize = 4 << 20;
/// The same, while all peers together have left more unread than the budget allows.
const MAX_UNSENT_BYTES_IN_A_CROWD: usize = 16 << 10;

/// What is left of the budget for answers that their sockets would not take. It may be overdrawn.
pub(super) type UnreadRoom = Arc<AtomicIsize>;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Service {
    Broker,
    NameServer,
}

pub(super) struct Peer {
    /// Never used twice in a run.
    pub(super) id: u64,
    pub(super) address: SocketAddr,
    pub(super) service: Service,
    /// The shard that owns the socket.
    pub(super) home: usize,
    pub(super) unsent_bytes: AtomicUsize,
    /// What its requests hold while they are with another thread, or wait for messages.
    pub(super) held_bytes: AtomicUsize,
    pub(super) closed: AtomicBool,
    pub(super) unread_room: UnreadRoom,
    /// Requests with long answers take turns, so that each sees what the last left unread.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Who signed its last heartbeat, unless it needs no account.
    pub(super) account: ArcSwapOption<Account>,
    /// Whether access control has logged a refusal.
    pub(super) was_refused: AtomicBool,
}

/// The right to answer one request.
pub(super) struct Ticket {
    pub(super) peer: Arc<Peer>,
    opaque: i32,
    form: Form,
    pub(super) one_way: bool,
}

/// Counts against a peer's allowance until it is dropped.
pub(super) struct Hold {
    peer: Arc<Peer>,
    bytes: usize,
}

impl Peer {
    pub(super) fn new(
        id: u64,
        address: SocketAddr,
        service: Service,
        home: usize,
        unread_room: UnreadRoom,
    ) -> Self {
        Self {
            id,
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            service,
            home,
            unsent_bytes: AtomicUsize::new(0),
            held_bytes: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            unread_room,
            turn: tokio::sync::Mutex::new(()),
            account: ArcSwapOption::empty(),
            was_refused: AtomicBool::new(false),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub(super) fn is_behind(&self) -> bool {
        let unsent_bytes = self.unsent_bytes.load(Relaxed);
        unsent_bytes >= MAX_UNSENT_BYTES_IN_A_CROWD
            && (unsent_bytes >= MAX_UNSENT_BYTES || self.unread_room.load(Relaxed) < 0)
    }

    /// Takes room for a request of this length, so that a flood costs only its sender.
    pub(super) fn hold(self: &Arc<Self>, request_bytes: usize) -> Result<Hold, Refused> {
        /// Room for a waiting pull on each of 30,000 queues.
        const ALLOWANCE_BYTES: usize = 24 << 20;
        const BOOKKEEPING_BYTES: usize = 384;
        let hold = Hold {
            peer: Arc::clone(self),
            bytes: request_bytes + BOOKKEEPING_BYTES,
        };
        if self.held_bytes.fetch_add(hold.bytes, Relaxed) + hold.bytes > ALLOWANCE_BYTES {
            let remark =
                "this connection has too many requests outstanding; wait for their answers";
            return Err(Refused::new(response::SYSTEM_BUSY, remark));
        }
        Ok(hold)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.peer.held_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl Ticket {
    pub(super) fn new(peer: &Arc<Peer>, form: Form, header: &Header<'_>) -> Self {
        Self {
            peer: Arc::clone(peer),
            opaque: header.opaque,
            form,
            one_way: header.is_one_way(),
        }
    }

    pub(super) fn silenced(self) -> Self {
        Self {
            one_way: true,
            ..self
        }
    }

    /// Begins the answer, in the form of the request.
    pub(super) fn respond<'a>(
        &self,
        out: &'a mut Vec<u8>,
        code: i32,
        remark: Option<&str>,
    ) -> FrameWriter<'a> {
        FrameWriter::response(out, self.form, code, self.opaque, remark)
    }
}

/// An answer that is off the hot paths, and so may allocate.
#[derive(Default)]
pub(super) struct Answer {
    code: i32,
    remark: Option<String>,
    fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Answer {
    pub(super) fn success() -> Self {
        Self::default()
    }

    pub(super) fn json(body: &impl serde::Serialize) -> Self {
        Self::body(ullage_protocol::json::to_vec(body))
    }

    pub(super) fn body(body: Vec<u8>) -> Self {
        if body.len() > ullage_protocol::MAX_FRAME_BYTES - (64 << 10) {
            return Refused::failed(
                "the answer would pass the 16 MiB that a frame holds; ask for less",
            )
            .into();
        }
        Self {
            body,
            ..Self::default()
        }
    }

    pub(super) fn field(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }

    pub(super) fn write(&self, ticket: &Ticket, out: &mut Vec<u8>) {
        let frame = ticket.respond(out, self.code, self.remark.as_deref());
        let frame = self
            .fields
            .iter()
            .fold(frame, |frame, (name, value)| frame.field(name, value));
        frame.finish(&self.body);
    }
}

impl From<Refused> for Answer {
    fn from(Refused { code, remark }: Refused) -> Self {
        Self {
            code,
            remark: Some(remark),
            ..Self::default()
        }
    }
}
