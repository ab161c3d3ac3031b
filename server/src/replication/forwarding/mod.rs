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

use futures_util::FutureExt;
use tokio::io::{AsyncWriteExt, copy, split};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use ullage_protocol::Fields;
use ullage_protocol::client::Request;
use ullage_protocol::request::ULLAGE_FORWARD;

use super::link::dial;
use crate::dial::{Dialer, Duplex};
use crate::serving::accepted::Accepted;
use crate::serving::entrance::{Port, Side};
use crate::serving::guards::Guards;
use crate::serving::listener::{Capacity, Listener};
use relay::{LEADER_TIMEOUT, Relay};

const RETRY: Duration = Duration::from_millis(20);
/// A leader that has handed over has sent its last gRPC answers within this time.
const LAST_ANSWERS: Duration = Duration::from_secs(1);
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
    Here(Box<dyn Fn(Wire, Accepted) + Send + Sync>),
}

/// The protocol of a client's connection.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Wire {
    Remoting,
    Grpc(Side),
}

impl Wire {
    const FIELD: &str = "grpc";
    const OUTSIDE_FIELD: &str = "outside";

    /// Reads the request with which a follower begins to forward.
    pub(crate) fn of(fields: &Fields<'_>) -> Self {
        match [Self::FIELD, Self::OUTSIDE_FIELD].map(|it| fields.get(it) == Some("true")) {
            [true, true] => Self::Grpc(Side::Outside),
            [true, false] => Self::Grpc(Side::Inside),
            [false, _] => Self::Remoting,
        }
    }

    fn port(self) -> Port {
        match self {
            Self::Remoting => Port::Broker,
            Self::Grpc(side) => Port::Grpc(side),
        }
    }
}

impl Target {
    fn is_other_than(&self, address: &str) -> bool {
        !matches!(self, Self::Unknown) && self.address() != Some(address)
    }

    pub(crate) fn address(&self) -> Option<&str> {
        match self {
            Self::At(address) => Some(address),
            _ => None,
        }
    }
}

impl Forwarder {
    /// It never returns. The connections outlive it.
    pub(crate) async fn accept(self: Arc<Self>, wire: Wire, mut listener: Listener) {
        loop {
            let new = listener.accept().await;
            let forwarder = Arc::clone(&self);
            self.spawn(new.address, async move {
                match (forwarder.guards.entrance.open(new, wire.port()).await, wire) {
                    (None, _) => Ok(()),
                    (Some(accepted), Wire::Remoting) => forwarder.forward(accepted).await,
                    (Some(accepted), Wire::Grpc(_)) => forwarder.forward_grpc(accepted, wire).await,
                }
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
            let Ok(reached) =
                timeout(LEADER_TIMEOUT, self.reach_leader(Wire::Remoting, client)).await
            else {
                let why = "this replica does not lead, and cannot reach one that does; see `ullage cluster status`";
                return relay.refuse(why).await;
            };
            let Some((address, leader)) = reached else {
                // The borrow keeps this broker from giving up the lead meanwhile.
                if let Target::Here(take) = &*self.leader.borrow() {
                    let (stream, input) = relay.into_parts();
                    take(Wire::Remoting, stream.suspend(client, input)?);
                    return Ok(());
                }
                continue;
            };
            relay.carry(leader, || self.replaced(&address)).await?;
            tokio::time::sleep(RETRY).await;
        }
    }

    /// HTTP/2 has state that only its leader knows, so the connection ends with that leader, and the
    /// client makes a new one.
    async fn forward_grpc(&self, connection: Accepted, wire: Wire) -> anyhow::Result<()> {
        let (address, mut leader) = loop {
            let reaching = self.reach_leader(wire, connection.address);
            if let Some(reached) = timeout(LEADER_TIMEOUT, reaching).await? {
                break reached;
            }
            if let Target::Here(take) = &*self.leader.borrow() {
                take(wire, connection);
                return Ok(());
            }
        };
        let (mut from_client, mut to_client) = split(connection.resume().await?);
        let (mut from_leader, mut to_leader) = split(&mut leader);
        // Whichever side has gone, the leader may have last answers on their way.
        let asking = async {
            let _ = copy(&mut from_client, &mut to_leader).await;
            let _ = timeout(LAST_ANSWERS, to_leader.shutdown()).await;
            tokio::time::sleep(LAST_ANSWERS).await
        };
        tokio::select! {
            copied = copy(&mut from_leader, &mut to_client) => drop(copied?),
            () = asking => {}
            () = self.replaced(&address).then(|()| tokio::time::sleep(LAST_ANSWERS)) => {}
        }
        Ok(timeout(LAST_ANSWERS, to_client.shutdown()).await??)
    }

    async fn replaced(&self, address: &str) {
        drop(
            self.leader
                .subscribe()
                .wait_for(|now| now.is_other_than(address))
                .await,
        );
    }

    /// Returns `None` if this broker leads.
    async fn reach_leader(
        &self,
        wire: Wire,
        client: SocketAddr,
    ) -> Option<(String, Box<dyn Duplex>)> {
        let mut leader = self.leader.subscribe();
        loop {
            let address = match &*leader.borrow_and_update() {
                Target::Here(_) => return None,
                target => target.address().map(str::to_owned),
            };
            let request = Request::new(ULLAGE_FORWARD)
                .field("client", client.to_string())
                .field(Wire::FIELD, (wire != Wire::Remoting).to_string())
                .field(
                    Wire::OUTSIDE_FIELD,
                    (wire == Wire::Grpc(Side::Outside)).to_string(),
                );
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
