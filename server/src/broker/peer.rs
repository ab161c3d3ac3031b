//! A client's connection as every thread knows it, and the way back to one of its requests.

use std::any::Any;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::future::LocalBoxFuture;

use super::budget::{Budget, MemoryPermit, Pool};
use super::filter::Filters;
use super::response::{ConsumerStatus, Notice, RequestId, Response};
use crate::account::{Account, log_refusal};
use crate::error::{ErrorKind, RequestError};

/// This is room for a waiting pull on each of 30,000 queues.
const PULLS_BYTES: usize = 24 << 20;
/// This much of each lane needs nothing of the budget, so that other clients' floods cannot close it.
const RESERVED_BYTES: usize = 16 << 10;
/// A request holds about this much besides its own bytes.
const BOOKKEEPING_BYTES: usize = 384;
/// A peer with this much that it has not read is not read from, and is sent no more messages.
const MAX_UNSENT_BYTES: usize = 4 << 20;
/// This limit holds instead while all peers together have left more unread than the budget allows.
const MAX_UNSENT_BYTES_IN_A_CROWD: usize = 16 << 10;

pub(crate) struct Peer {
    /// No id is used twice in a run.
    pub(crate) id: u64,
    pub(crate) address: SocketAddr,
    /// This shard owns the socket.
    pub(crate) home: usize,
    pub(crate) protocol: Box<dyn Protocol>,
    /// By group, this is what its own heartbeats subscribe to. The main thread alone replaces it.
    pub(crate) filters: ArcSwap<HashMap<Arc<str>, Arc<Filters>, foldhash::fast::RandomState>>,
    /// This account signed its last heartbeat. A client that needs no account has none.
    pub(crate) account: ArcSwapOption<Account>,
    pub(crate) closed: AtomicBool,
    /// A refusal has been logged.
    pub(crate) was_refused: AtomicBool,
    pub(crate) unsent_bytes: AtomicUsize,
    pub(crate) budget: Arc<Budget>,
    pulls: Pool,
    urgent_lane: Lane,
    lane: Lane,
}

/// One connection's room for one class of requests.
struct Lane {
    reserved: Pool,
    /// The connection may have this much of the pool that all share.
    allowance: Pool,
    shared: Pool,
}

/// A front end gives one to each of its peers. The core counts the bytes and never looks into them.
pub(crate) trait Protocol: Any + Send + Sync {
    fn encode_response(&self, request: RequestId, response: Response<'_>, out: &mut Vec<u8>);

    fn encode_notice(&self, notice: Notice<'_>, out: &mut Vec<u8>);

    /// Asks a member of a group, by its client id. The answer is `None` if it cannot or does not say.
    fn ask_status<'a>(
        &self,
        peer: &'a Arc<Peer>,
        member: (&'a str, &'a str),
    ) -> LocalBoxFuture<'a, Option<ConsumerStatus>>;
}

/// The right to answer one request.
pub(crate) struct ReplyTo {
    pub(crate) peer: Arc<Peer>,
    pub(crate) request: RequestId,
    pub(crate) kind: RequestKind,
    pub(crate) one_way: bool,
    /// The application may never learn of a refusal.
    pub(crate) is_unheard: bool,
}

/// Refusals are counted by these.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum RequestKind {
    Send,
    EndTransaction,
    CommitOffset,
    SendBack,
    Heartbeat,
    Other,
}

/// What a request needs before it is taken on.
#[derive(Clone, Copy)]
pub(crate) struct RequestCost {
    pub(crate) bytes: usize,
    /// It appends a record, so a stop must wait for it.
    pub(crate) is_copy: bool,
    /// It keeps a client in its group or its queues, so it must not wait behind slow work.
    pub(crate) is_urgent: bool,
}

/// A request has its room until this is dropped.
pub(crate) struct RequestPermit {
    _own: MemoryPermit,
    _shared: Option<MemoryPermit>,
    _place: Option<MemoryPermit>,
}

impl Peer {
    pub(crate) fn new(
        address: SocketAddr,
        shards: usize,
        protocol: Box<dyn Protocol>,
        budget: &Arc<Budget>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let lane = |shared: &Pool| Lane {
            reserved: Pool::new(RESERVED_BYTES),
            allowance: Pool::new(shared.capacity() / 2),
            shared: shared.clone(),
        };
        Self {
            id,
            address,
            home: id as usize % shards,
            protocol,
            filters: ArcSwap::default(),
            account: ArcSwapOption::empty(),
            closed: AtomicBool::new(false),
            was_refused: AtomicBool::new(false),
            unsent_bytes: AtomicUsize::new(0),
            budget: Arc::clone(budget),
            pulls: Pool::new(PULLS_BYTES),
            urgent_lane: lane(&budget.urgent_requests),
            lane: lane(&budget.requests),
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub(crate) fn is_behind(&self) -> bool {
        let unsent_bytes = self.unsent_bytes.load(Relaxed);
        unsent_bytes >= MAX_UNSENT_BYTES_IN_A_CROWD
            && (unsent_bytes >= MAX_UNSENT_BYTES || self.budget.unread_bytes_left.load(Relaxed) < 0)
    }

    pub(crate) fn is_listening(&self) -> bool {
        !self.is_behind() && !self.is_closed()
    }

    /// A flood of pulls is refused: they may wait for a minute, and the connection must not.
    pub(crate) fn admit_pull(&self, bytes: usize) -> Result<MemoryPermit, RequestError> {
        self.pulls
            .try_take(bytes + BOOKKEEPING_BYTES)
            .ok_or_else(|| {
                let message =
                    "this connection has too many requests outstanding; wait for their answers";
                RequestError::new(ErrorKind::Busy, message)
            })
    }

    fn lane_of(&self, cost: RequestCost) -> &Lane {
        match cost.is_urgent {
            true => &self.urgent_lane,
            false => &self.lane,
        }
    }

    pub(crate) fn try_admit(&self, cost: RequestCost) -> Option<RequestPermit> {
        let (bytes, lane) = (cost.bytes + BOOKKEEPING_BYTES, self.lane_of(cost));
        let reserved = (bytes <= RESERVED_BYTES).then(|| lane.reserved.try_take(bytes));
        let (_own, _shared) = match reserved.flatten() {
            Some(reserved) => (reserved, None),
            None => (
                lane.allowance.try_take(bytes)?,
                Some(lane.shared.try_take(bytes)?),
            ),
        };
        let _place = match cost.is_copy {
            true => Some(self.budget.copy_places.try_take(1)?),
            false => None,
        };
        Some(RequestPermit {
            _own,
            _shared,
            _place,
        })
    }

    /// Connections that wait for room get it in turn.
    pub(crate) async fn admit(&self, cost: RequestCost) -> RequestPermit {
        let (bytes, lane) = (cost.bytes + BOOKKEEPING_BYTES, self.lane_of(cost));
        let budgeted = async {
            let own = lane.allowance.take(bytes).await;
            (own, Some(lane.shared.take(bytes).await))
        };
        let (_own, _shared) = tokio::select! {
            reserved = lane.reserved.take(bytes), if bytes <= RESERVED_BYTES => (reserved, None),
            permits = budgeted => permits,
        };
        let _place = match cost.is_copy {
            true => Some(self.budget.copy_places.take(1).await),
            false => None,
        };
        RequestPermit {
            _own,
            _shared,
            _place,
        }
    }
}

impl ReplyTo {
    pub(crate) fn encode(&self, response: Response<'_>, out: &mut Vec<u8>) {
        self.peer
            .protocol
            .encode_response(self.request, response, out);
    }

    /// Checks a right that the front end could not. A sender that needs no account has none.
    pub(crate) fn check_access(
        &self,
        account: Option<&Account>,
        check: impl FnOnce(&Account) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        let (peer, code) = (&self.peer, self.request.code);
        let outcome = account.map_or(Ok(()), check);
        outcome.inspect_err(|error| log_refusal(peer.address, &peer.was_refused, code, error))
    }
}
