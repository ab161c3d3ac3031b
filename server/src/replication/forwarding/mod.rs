//! Passes the connections of clients that come to a follower on to the leader.
//!
//! Clients ask for routes only every 30 seconds, so for that long this hides a change of leader.

mod inflow;
mod last_heartbeat;
mod relay;
mod unanswered;

pub(crate) use inflow::Room;
pub(crate) use last_heartbeat::LastHeartbeat;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use ullage_protocol::client::Request;
use ullage_protocol::request::ULLAGE_FORWARD;

use super::link::dial;
use crate::dial::{Dialer, Duplex};
use crate::serving::accepted::Accepted;
use crate::serving::guards::Guards;
use crate::serving::listener::{Capacity, Listener};
use relay::{LEADER_TIMEOUT, Relay};

const RETRY: Duration = Duration::from_millis(20);
const IDLE_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Forwarder {
    pub(crate) guards: Guards,
    pub(crate) dialer: Dialer,
    pub(crate) capacity: Capacity,
    pub(crate) room: Room,
    pub(crate) peers: Handle,
    pub(crate) leader: watch::Sender<Target>,
}

/// Where the leader is taken to be.
pub(crate) enum Target {
    Unknown,
    At(String),
    /// This broker leads, and takes a connection back with this.
    Here(Box<dyn Fn(Accepted) + Send + Sync>),
}

impl Target {
    pub(crate) fn address(&self) -> Option<&str> {
        match self {
            Self::At(address) => Some(address),
            _ => None,
        }
    }
}

impl Forwarder {
    /// It never returns. The connections outlive it.
    pub(crate) async fn accept(self: Arc<Self>, mut listener: Listener) {
        loop {
            let (socket, address) = listener.accept().await;
            let forwarder = Arc::clone(&self);
            self.spawn(address, async move {
                let (socket, tls) = timeout(IDLE_LIMIT, forwarder.guards.welcome(socket)).await??;
                let accepted = Accepted {
                    tls,
                    ..Accepted::new(socket.into_std()?, address)
                };
                forwarder.forward(accepted).await
            });
        }
    }

    /// Takes over a connection of this broker as it stops leading.
    pub(crate) fn adopt(self: &Arc<Self>, connection: Accepted) {
        let forwarder = Arc::clone(self);
        self.capacity.connections.fetch_add(1, Relaxed);
        self.spawn(connection.address, async move {
            forwarder.forward(connection).await
        });
    }

    pub(crate) fn has_clients(&self) -> bool {
        self.capacity.connections.load(Relaxed) > 0
    }

    fn spawn(
        &self,
        address: SocketAddr,
        work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        let connections = Arc::clone(&self.capacity.connections);
        self.peers.spawn(async move {
            if let Err(error) = work.await {
                tracing::debug!("the forwarded connection from {address} ended: {error:#}");
            }
            connections.fetch_sub(1, Relaxed);
        });
    }

    async fn forward(&self, connection: Accepted) -> anyhow::Result<()> {
        let client = connection.address;
        let mut relay = Relay::new(timeout(IDLE_LIMIT, connection.resume()).await??, &self.room);
        loop {
            // Passed on, a replica's request would make this one look like the leader.
            if timeout(IDLE_LIMIT, relay.await_request()).await?? {
                return relay.refuse("this replica does not lead").await;
            }
            let Ok(reached) = timeout(LEADER_TIMEOUT, self.reach_leader(client)).await else {
                let why = "this replica does not lead, and cannot reach one that does; see `ullage cluster status`";
                return relay.refuse(why).await;
            };
            let Some((address, leader)) = reached else {
                // The borrow keeps this broker from giving up the lead meanwhile.
                if let Target::Here(take) = &*self.leader.borrow() {
                    let (stream, input) = relay.into_parts();
                    take(stream.suspend(client, input)?);
                    return Ok(());
                }
                continue;
            };
            let is_other =
                |now: &Target| !matches!(now, Target::Unknown) && now.address() != Some(&address);
            let is_replaced = || async { drop(self.leader.subscribe().wait_for(is_other).await) };
            relay.carry(leader, is_replaced).await?;
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns `None` if this broker leads.
    async fn reach_leader(&self, client: SocketAddr) -> Option<(String, Box<dyn Duplex>)> {
        let mut leader = self.leader.subscribe();
        loop {
            let address = match &*leader.borrow_and_update() {
                Target::Here(_) => return None,
                target => target.address().map(str::to_owned),
            };
            let request = Request::new(ULLAGE_FORWARD).field("client", client.to_string());
            if let Some(address) = address {
                let outcome = tokio::select! {
                    outcome = dial(&self.dialer, &address, request) => outcome,
                    _ = leader.changed() => continue,
                };
                if let Ok(stream) = outcome {
                    return Some((address, stream));
                }
            }
            let _ = timeout(RETRY, leader.changed()).await;
        }
    }
}
