//! The front end for RocketMQ 5's gRPC service. A connection is served on one shard's thread, with a
//! task for each call.
//!
//! Each row uses only rows below it.
//!
//! | Files | Job |
//! |---|---|
//! | `connection`, `service` | HTTP/2, and the handler of each method |
//! | `routes`, `telemetry`, `send`, `receive`, `ack` | The handlers |
//! | `call`, `session`, `directory` | Who calls, who is online, and which other brokers there are |
//! | `unordered` | The warning of FIFO messages that lose their order |
//! | `properties`, `delivery` | From a message to a record, and back |
//! | `socket`, `inbound`, `answer`, `link`, `replies`, `status` | A call's bytes, their memory, and the core's answers |

mod ack;
mod answer;
mod call;
mod connection;
mod delivery;
mod directory;
mod inbound;
mod link;
mod properties;
mod receive;
mod replies;
mod routes;
mod send;
mod service;
mod session;
mod socket;
mod status;
mod telemetry;
mod unordered;

pub(crate) use directory::Directory;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::broker::budget::Pool;
use crate::broker::control::BrokerHandle;
use crate::broker::peer::Peer;
use crate::broker::routes::Routes;
use crate::broker::shard::{ShardCommand, ShardContext};
use crate::serving::accepted::Accepted;
use crate::serving::entrance::{Port, Side};
use crate::serving::guards::Guards;
use crate::serving::listener::Listener;
use replies::Replies;
use unordered::UnorderedGroups;

/// A stop waits this long for the calls that are under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// An open call holds about this much, besides its messages.
const CALL_BYTES: usize = 4 << 10;
const MIN_CALLS_OF_SHARD: usize = 8192;
const MAX_SESSIONS: usize = 65_536;
/// The main thread's pool has other work too.
const MAX_CONVERSIONS: usize = 2;

/// What all connections share.
pub(crate) struct FrontEnd {
    guards: Guards,
    context: ShardContext,
    broker: BrokerHandle,
    directory: Directory,
    routes: Routes,
    /// The main thread's runtime talks to other servers, and has the threads that may block.
    main: Handle,
    /// Each connection watches this for as long as it is served.
    is_stopping: watch::Sender<bool>,
    next_shard: AtomicUsize,
    /// By shard, the places for open calls.
    calls: Box<[Pool]>,
    sessions: Pool,
    /// The bytes of long requests that are still arriving, and the places in the line for them.
    arriving: Pool,
    arrival_line: Pool,
    conversions: Pool,
    unordered: UnorderedGroups,
}

impl FrontEnd {
    /// This must be called on the main thread.
    pub(crate) fn new(
        guards: Guards,
        context: ShardContext,
        broker: BrokerHandle,
        (directory, routes): (Directory, Routes),
    ) -> Arc<Self> {
        let (budget, shards) = (&context.budget, context.shards.count());
        let calls = (budget.crossing_sends_bytes / CALL_BYTES).max(MIN_CALLS_OF_SHARD);
        Arc::new(Self {
            guards,
            broker,
            directory,
            routes,
            main: Handle::current(),
            is_stopping: watch::Sender::new(false),
            next_shard: AtomicUsize::new(0),
            calls: (0..shards).map(|_| Pool::new(calls)).collect(),
            sessions: Pool::new(MAX_SESSIONS),
            arriving: Pool::new(budget.arriving_bytes * shards),
            arrival_line: Pool::new(inbound::MAX_WAITING),
            conversions: Pool::new(MAX_CONVERSIONS),
            unordered: UnorderedGroups::default(),
            context,
        })
    }

    /// Deals new connections out to the shards in turn. It never returns.
    pub(crate) async fn accept(self: Arc<Self>, mut listener: Listener, side: Side) {
        loop {
            self.serve(listener.accept().await, side, true);
        }
    }

    /// Serves a connection that came to a follower.
    pub(crate) fn adopt(self: &Arc<Self>, connection: Accepted, side: Side) {
        self.context.counters.connections.fetch_add(1, Relaxed);
        self.serve(connection, side, false);
    }

    /// The connection must have been counted. One that `is_new` has yet to pass the entrance.
    fn serve(self: &Arc<Self>, connection: Accepted, side: Side, is_new: bool) {
        let ShardContext { shards, budget, .. } = &self.context;
        let replies = Box::<Replies>::default();
        let mut peer = Peer::new(connection.address, shards.count(), replies, budget);
        // Sessions have peers too, so the ids would not spread the connections evenly.
        peer.home = self.next_shard.fetch_add(1, Relaxed) % shards.count();
        let (home, front_end) = (peer.home, Arc::clone(self));
        let serve = move |driver| {
            spawn_local(async move {
                let opened = match is_new {
                    true => front_end.open(connection, side).await,
                    false => Some(connection),
                };
                let Some(connection) = opened else {
                    front_end.context.counters.connections.fetch_sub(1, Relaxed);
                    return;
                };
                peer.address = connection.address;
                connection::serve(link::Link::new(front_end, driver, peer, side), connection).await
            });
        };
        shards.post(home, vec![ShardCommand::Attach(Box::new(serve))]);
    }

    async fn open(&self, new: Accepted, side: Side) -> Option<Accepted> {
        let mut is_stopping = self.is_stopping.subscribe();
        tokio::select! {
            opened = self.guards.entrance.open(new, Port::Grpc(side)) => opened,
            _ = is_stopping.wait_for(|&it| it) => None,
        }
    }

    /// Tells clients to make their next calls on a new connection, ends the calls that wait, and
    /// lets the others finish.
    pub(crate) async fn stop(&self) {
        self.is_stopping.send_replace(true);
        let _ = timeout(STOP_TIMEOUT, self.is_stopping.closed()).await;
    }

    /// Runs work that would hold a shard up.
    async fn convert<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let place = self.conversions.take(1).await;
        let outcome = self.main.spawn_blocking(move || (work(), place).0).await;
        match outcome {
            Ok(value) => value,
            // The main thread has stopped, and the shards are about to.
            Err(_) => std::future::pending().await,
        }
    }
}
