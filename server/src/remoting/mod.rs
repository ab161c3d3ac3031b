//! The front end for RocketMQ's remoting protocol. It parses requests into the core's types, and
//! encodes what the core answers.
//!
//! Sends, pulls, pops, offsets, transactions and retries stay on the shards, in `dispatch`. All other
//! requests go to the main thread, in `control`.

mod client;
mod connection;
mod control;
mod dispatch;
mod link;
mod pop;
mod registrar;

pub(crate) use registrar::start as start_registrar;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_local;
use ullage_protocol::Header;

use crate::audit::Requester;
use crate::broker::control::BrokerHandle;
use crate::broker::peer::Peer;
use crate::broker::shard::{Shard, ShardCommand, ShardContext};
use crate::grpc;
use crate::namesrv::RouteLookup;
use crate::replication::{Forwarder, Leader, Wire};
use crate::serving::accepted::Accepted;
use crate::serving::guards::Guards;
use crate::serving::listener::Listener;
use client::RemotingClient;

const PORT_NAME: &str = "the broker port";

/// What all connections share.
pub(crate) struct FrontEnd {
    guards: Guards,
    context: ShardContext,
    broker: BrokerHandle,
    leader: Arc<Leader>,
    routes: RouteLookup,
    /// Followers forward its clients through the broker port too.
    grpc: Arc<grpc::FrontEnd>,
    /// No further request is read once this is set.
    is_paused: AtomicBool,
    /// Each paused connection waits here to learn who takes it.
    heir: watch::Sender<Option<Arc<Forwarder>>>,
    /// Each of these is for a long answer that waits for its permit.
    waiting_answers: Semaphore,
}

impl FrontEnd {
    pub(crate) fn new(
        guards: Guards,
        context: ShardContext,
        broker: BrokerHandle,
        leader: Arc<Leader>,
        routes: RouteLookup,
        grpc: Arc<grpc::FrontEnd>,
    ) -> Arc<Self> {
        Arc::new(Self {
            guards,
            context,
            broker,
            leader,
            routes,
            grpc,
            is_paused: AtomicBool::new(false),
            heir: watch::Sender::new(None),
            waiting_answers: Semaphore::new(control::MAX_WAITING_ANSWERS),
        })
    }

    /// Deals new connections out to the shards in turn. It never returns.
    pub(crate) async fn accept(self: Arc<Self>, mut listener: Listener) {
        loop {
            self.serve(listener.accept().await, true);
        }
    }

    /// Serves a connection that has been in use elsewhere.
    pub(crate) fn adopt(self: &Arc<Self>, wire: Wire, connection: Accepted) {
        if let Wire::Grpc(side) = wire {
            return self.grpc.adopt(connection, side);
        }
        self.context.counters.connections.fetch_add(1, Relaxed);
        self.serve(connection, false);
    }

    /// The connection must have been counted. One that `is_new` has yet to pass the entrance.
    fn serve(self: &Arc<Self>, connection: Accepted, is_new: bool) {
        let ShardContext {
            shards,
            settings,
            budget,
            ..
        } = &self.context;
        let client = Box::new(RemotingClient::new(settings, shards));
        let peer = Peer::new(connection.address, shards.count(), client, budget);
        let (home, front_end) = (peer.home, Arc::clone(self));
        let serve = move |driver| {
            drop(spawn_local(connection::serve(
                front_end,
                driver,
                (connection, is_new),
                peer,
            )))
        };
        shards.post(home, vec![ShardCommand::Attach(Box::new(serve))]);
    }

    /// Stops reading requests, so that none is refused while this broker stops leading.
    pub(crate) async fn pause(&self) {
        self.is_paused.store(true, Relaxed);
        (self.context.shards)
            .on_every_shard(|shard| shard.outputs.wake_connections())
            .await;
    }

    /// Gives the paused connections away, each with its unread requests and its unsent answers.
    pub(crate) async fn hand_over(&self, heir: &Arc<Forwarder>) {
        self.context
            .shards
            .on_every_shard(Shard::dismiss_pulls)
            .await;
        // Those answers may have to cross to another shard.
        self.context
            .shards
            .on_every_shard(Shard::post_outboxes)
            .await;
        self.context.shards.on_every_shard(|_| ()).await;
        self.heir.send_replace(Some(Arc::clone(heir)));
        self.heir.closed().await;
    }

    fn requester(&self, peer: &Peer, header: &Header<'_>, body: &[u8]) -> Requester {
        let describe = || (self.guards).requester((peer.address, PORT_NAME), header, body);
        match RemotingClient::of(peer).filter(|_| self.guards.acl.is_none()) {
            Some(client) => client.anonymous.get_or_init(describe).clone(),
            None => describe(),
        }
    }
}
