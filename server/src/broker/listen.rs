//! Binds the ports, and deals new connections out to the shards in turn.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use super::node::Node;
use super::peer::{Peer, Service};
use super::shard::Mail;
use crate::config::Settings;

/// A killed broker's ports stay bound until the kernel has torn it down.
const BIND_PATIENCE: Duration = Duration::from_secs(2);
const BACKLOG: u32 = 4096;
const MAX_CONNECTIONS: usize = 65_536;
/// Kept from clients, beside those of the shards, for housekeeping. The admin API may take half.
const SPARE_DESCRIPTORS: u64 = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Listeners {
    remoting: Vec<(TcpSocket, Service)>,
    admin: TcpSocket,
}

impl Listeners {
    /// Gives the embedded name server up if its port is taken and `namesrvAddr` names any.
    pub(super) fn bind(settings: &mut Settings) -> anyhow::Result<Self> {
        let (address, port) = (settings.bind_address, settings.listen_port);
        let bind_port = |port, key| bind(SocketAddr::new(address, port), key);
        let mut remoting = vec![
            (bind_port(port, "listenPort")?, Service::Broker),
            (
                bind_port(port - 2, "listenPort, which is 2 above this VIP port")?,
                Service::Broker,
            ),
        ];
        let admin = bind(settings.admin_address, "adminListenAddress")?;
        // Last, when what holds the port cannot be this broker's own last run.
        if settings.name_servers.runs_embedded {
            match bind_port(settings.namesrv_port, "namesrvListenPort") {
                Ok(socket) => remoting.push((socket, Service::NameServer)),
                Err(error)
                    if error.kind() == ErrorKind::AddrInUse
                        && settings.name_servers.forgo_embedded() =>
                {
                    tracing::warn!(
                        "port {} is taken, so there is no embedded name server; set namesrvListenPort=0 if that is meant",
                        settings.namesrv_port
                    );
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self { remoting, admin })
    }

    /// Accepts until the returned tasks are dropped.
    pub(super) fn accept(self, node: &Arc<Node>) -> io::Result<JoinSet<()>> {
        let (mut tasks, accepted) = (JoinSet::new(), Rc::new(Cell::new([0; 2])));
        for (socket, service) in self.remoting {
            tasks.spawn_local(accept(
                socket.listen(BACKLOG)?,
                service,
                Arc::clone(node),
                Rc::clone(&accepted),
            ));
        }
        tasks.spawn_local(super::http::serve(self.admin, node)?);
        Ok(tasks)
    }
}

/// `key` is the setting that moves this address.
fn bind(address: SocketAddr, key: &str) -> io::Result<TcpSocket> {
    let deadline = Instant::now() + BIND_PATIENCE;
    loop {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        };
        match socket.and_then(|socket| {
            socket
                .set_reuseaddr(true)
                .and(socket.bind(address))
                .map(|()| socket)
        }) {
            Ok(socket) => return Ok(socket),
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(error) => {
                let cure = match error.kind() {
                    ErrorKind::AddrInUse => format!("stop what listens there, or change {key}"),
                    _ => format!("check that the address is this host's, and {key}"),
                };
                let message = format!("cannot listen on {address}: {error}; {cure}");
                return Err(io::Error::new(error.kind(), message));
            }
        }
    }
}

/// `accepted` counts each service's connections apart, so that each is spread evenly.
async fn accept(
    listener: TcpListener,
    service: Service,
    node: Arc<Node>,
    accepted: Rc<Cell<[u64; 2]>>,
) {
    let mut warned: Option<Instant> = None;
    loop {
        let admitted = listener.accept().await.and_then(|(socket, address)| {
            check_room(&node, &socket)?;
            socket.set_nodelay(true)?;
            Ok((socket.into_std()?, address))
        });
        match admitted {
            Ok((socket, address)) => {
                let mut counts = accepted.get();
                counts[service as usize] += 1;
                accepted.set(counts);
                let home = counts[service as usize] as usize % node.options.shards;
                let peer = Peer::new(
                    counts.iter().sum(),
                    address,
                    service,
                    home,
                    Arc::clone(&node.unread_room),
                );
                node.connections.fetch_add(1, Relaxed);
                node.post(home, vec![Mail::Connection(socket, peer)]);
            }
            Err(error) => {
                if warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                    tracing::warn!("refusing connections: {error}");
                    warned = Some(Instant::now());
                }
                // Without a descriptor the connection stays queued, and accepting again would spin.
                if error.raw_os_error().is_some() {
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

fn check_room(node: &Node, socket: &impl std::os::fd::AsRawFd) -> io::Result<()> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let spare = SPARE_DESCRIPTORS + node.options.max_open_files() as u64;
    // The kernel gives out the lowest free number, so a high one means that few are left.
    if let Some(limit) =
        limit.filter(|&limit| socket.as_raw_fd() as u64 + spare.min(limit / 2) >= limit)
    {
        return Err(io::Error::other(format!(
            "the limit of {limit} open files is near; raise LimitNOFILE"
        )));
    }
    if node.connections.load(Relaxed) >= MAX_CONNECTIONS {
        return Err(io::Error::other(format!(
            "there are {MAX_CONNECTIONS}, which is the limit"
        )));
    }
    Ok(())
}
