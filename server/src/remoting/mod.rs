//! The front end for RocketMQ's remoting protocol. It parses requests into the core's types, and
//! encodes what the core answers.
//!
//! Sends, pulls, offsets, transactions and retries stay on the shards, in `dispatch`. All other
//! requests go to the main thread, in `control`.

mod client;
mod connection;
mod control;
mod dispatch;
mod link;
mod registrar;

pub(crate) use registrar::start as start_registrar;

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use ullage_protocol::Header;

use crate::audit::Requester;
use crate::broker::control::BrokerHandle;
use crate::broker::peer::Peer;
use crate::broker::shard::{ShardCommand, ShardContext};
use crate::serving::guards::Guards;
use crate::serving::listener::Listener;
use client::RemotingClient;

const PORT_NAME: &str = "the broker port";

/// What all connections share.
pub(crate) struct FrontEnd {
    guards: Guards,
    context: ShardContext,
    broker: BrokerHandle,
    /// Each of these is for a long answer that waits for its permit.
    waiting_answers: Semaphore,
}

impl FrontEnd {
    pub(crate) fn new(guards: Guards, context: ShardContext, broker: BrokerHandle) -> Arc<Self> {
        Arc::new(Self {
            guards,
            context,
            broker,
            waiting_answers: Semaphore::new(control::MAX_WAITING_ANSWERS),
        })
    }

    /// Deals new connections out to the shards in turn. It never returns.
    pub(crate) async fn accept(self: Arc<Self>, mut listener: Listener) {
        let ShardContext {
            shards,
            settings,
            budget,
            ..
        } = &self.context;
        loop {
            let (socket, address) = listener.accept().await;
            let client = Box::new(RemotingClient::new(settings, shards));
            let peer = Arc::new(Peer::new(address, shards.count(), client, budget));
            let (home, front_end) = (peer.home, Arc::clone(&self));
            let serve = |driver| {
                drop(spawn_local(connection::serve(
                    front_end, driver, socket, peer,
                )))
            };
            shards.post(home, vec![ShardCommand::Attach(Box::new(serve))]);
        }
    }

    fn requester(&self, peer: &Peer, header: &Header<'_>, body: &[u8]) -> Requester {
        self.guards
            .requester((peer.address, PORT_NAME), header, body)
    }
}
