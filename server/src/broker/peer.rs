//! A connection as other threads know it, and the way back to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use ullage_protocol::{Form, FrameWriter, Header, Language, request, response};

use super::acl::Account;
use super::node::Table;
use super::refused::Refused;
use super::subscription::Filters;
pub(super) use crate::serving::answer::Answer;

/// What a connection's pulls may hold, and its other requests too. It is room for a waiting pull on
/// each of 30,000 queues, or for the longest frame.
const ALLOWANCE_BYTES: usize = 24 << 20;
/// What a request holds besides its frame.
const BOOKKEEPING_BYTES: usize = 384;
/// A peer with this much that it has not read is not read from, and is sent no more messages.
const MAX_UNSENT_BYTES: usize = 4 << 20;
/// The same, while all peers together have left more unread than the budget allows.
const MAX_UNSENT_BYTES_IN_A_CROWD: usize = 16 << 10;

/// What is left of the budget for answers that their sockets would not take. It may be overdrawn.
pub(super) type UnreadRoom = Arc<AtomicIsize>;

pub(super) struct Peer {
    /// Never used twice in a run.
    pub(super) id: u64,
    pub(super) address: SocketAddr,
    /// The shard that owns the socket.
    pub(super) home: usize,
    pub(super) unsent_bytes: AtomicUsize,
    /// In bytes, for pulls while they wait for messages, and for requests that another thread has.
    pull_room: Arc<Semaphore>,
    request_room: Arc<Semaphore>,
    /// By group, what its own heartbeats subscribe to. The control thread alone replaces it.
    pub(super) filters: ArcSwap<Table<Filters>>,
    pub(super) closed: AtomicBool,
    pub(super) unread_room: UnreadRoom,
    /// Requests with long answers take turns, so that each sees what the last left unread.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Who signed its last heartbeat, unless it needs no account.
    pub(super) account: ArcSwapOption<Account>,
    /// Whether a refusal has been logged.
    pub(super) was_refused: AtomicBool,
}

/// The right to answer one request.
pub(super) struct Ticket {
    pub(super) peer: Arc<Peer>,
    opaque: i32,
    form: Form,
    pub(super) code: i32,
    pub(super) one_way: bool,
    /// Whether the application may never learn of a refusal.
    pub(super) is_unheard: bool,
}

/// Room that a request needs before it is taken on.
pub(super) struct Room {
    allowance: Arc<Semaphore>,
    bytes: u32,
    /// It also needs one of these places, which all connections share.
    places: Option<Arc<Semaphore>>,
}

/// Room that a request has, until this is dropped.
pub(super) struct Hold {
    _bytes: OwnedSemaphorePermit,
    _place: Option<OwnedSemaphorePermit>,
}

impl Peer {
    pub(super) fn new(id: u64, address: SocketAddr, home: usize, unread_room: UnreadRoom) -> Self {
        Self {
            id,
            address,
            home,
            unsent_bytes: AtomicUsize::new(0),
            pull_room: Arc::new(Semaphore::new(ALLOWANCE_BYTES)),
            request_room: Arc::new(Semaphore::new(ALLOWANCE_BYTES)),
            filters: ArcSwap::default(),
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

    /// A flood of pulls is refused: they may wait for a minute, and the connection must not.
    pub(super) fn hold_pull(&self, frame_bytes: usize) -> Result<Hold, Refused> {
        let room = Room::new(&self.pull_room, frame_bytes, None);
        room.try_take().ok_or_else(|| {
            let remark =
                "this connection has too many requests outstanding; wait for their answers";
            Refused::new(response::SYSTEM_BUSY, remark)
        })
    }

    pub(super) fn request_room(&self, frame_bytes: usize, places: Option<&Arc<Semaphore>>) -> Room {
        Room::new(&self.request_room, frame_bytes, places)
    }
}

impl Room {
    fn new(
        allowance: &Arc<Semaphore>,
        frame_bytes: usize,
        places: Option<&Arc<Semaphore>>,
    ) -> Self {
        Self {
            allowance: Arc::clone(allowance),
            bytes: (frame_bytes + BOOKKEEPING_BYTES) as u32,
            places: places.cloned(),
        }
    }

    pub(super) fn try_take(self) -> Option<Hold> {
        Some(Hold {
            _bytes: self.allowance.try_acquire_many_owned(self.bytes).ok()?,
            _place: (self.places.map(Semaphore::try_acquire_owned).transpose()).ok()?,
        })
    }

    /// Connections that wait for a place get one in turn.
    pub(super) async fn take(self) -> Hold {
        const OPEN: &str = "these semaphores are never closed";
        Hold {
            _bytes: (self.allowance.acquire_many_owned(self.bytes).await).expect(OPEN),
            _place: match self.places {
                Some(places) => Some(places.acquire_owned().await.expect(OPEN)),
                None => None,
            },
        }
    }
}

impl Ticket {
    pub(super) fn new(peer: &Arc<Peer>, form: Form, header: &Header<'_>) -> Self {
        // Go clients never mark a request as one-way, and throw these answers away.
        let is_one_way_in_go = matches!(
            header.code,
            request::SEND_MESSAGE
                | request::SEND_BATCH_MESSAGE
                | request::UPDATE_CONSUMER_OFFSET
                | request::END_TRANSACTION
                | request::CONSUMER_SEND_MSG_BACK
        );
        Self {
            peer: Arc::clone(peer),
            opaque: header.opaque,
            form,
            code: header.code,
            one_way: header.is_one_way(),
            is_unheard: header.is_one_way()
                || header.code == request::HEART_BEAT
                || header.language == Language::Go && is_one_way_in_go,
        }
    }

    pub(super) fn silenced(self) -> Self {
        Self {
            one_way: true,
            is_unheard: true,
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

impl Answer {
    pub(super) fn write(&self, ticket: &Ticket, out: &mut Vec<u8>) {
        self.encode(ticket.form, ticket.opaque, out);
    }
}
