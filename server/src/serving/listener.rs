//! Binds a port, and accepts as many connections as the process has room for.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket};

use super::accepted::Accepted;

/// A killed broker's ports stay bound until the kernel has torn it down.
const BIND_TIMEOUT: Duration = Duration::from_secs(2);
const BACKLOG: u32 = 4096;
const MAX_CONNECTIONS: usize = 65_536;
/// These are kept from clients, for housekeeping. The admin API may take half.
const SPARE_DESCRIPTORS: u64 = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Listener {
    listener: TcpListener,
    capacity: Capacity,
    warned_at: Option<Instant>,
}

/// What all listeners of a process have in common.
#[derive(Clone, Default)]
pub(crate) struct Capacity {
    /// Whoever ends a connection takes it off this count.
    pub(crate) connections: Arc<AtomicUsize>,
    /// So many descriptors are kept for the store.
    pub(crate) store_descriptors: u64,
}

/// `key` is the setting that moves this address.
pub(crate) fn bind(address: SocketAddr, key: &str) -> io::Result<TcpSocket> {
    let deadline = Instant::now() + BIND_TIMEOUT;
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

/// Returns a socket that listens for as long as it is kept, whoever accepts from it meanwhile.
pub(crate) fn listen(socket: TcpSocket) -> io::Result<std::net::TcpListener> {
    socket.listen(BACKLOG)?.into_std()
}

impl Listener {
    pub(crate) fn sharing(socket: &std::net::TcpListener, capacity: Capacity) -> io::Result<Self> {
        Ok(Self {
            listener: TcpListener::from_std(socket.try_clone()?)?,
            capacity,
            warned_at: None,
        })
    }

    pub(crate) fn new(socket: TcpSocket, capacity: Capacity) -> io::Result<Self> {
        Ok(Self {
            listener: socket.listen(BACKLOG)?,
            capacity,
            warned_at: None,
        })
    }

    /// Waits for the next connection that there is room for, and counts it.
    pub(crate) async fn accept(&mut self) -> Accepted {
        loop {
            let admitted = self.listener.accept().await.and_then(|(socket, from)| {
                self.capacity.check(&socket)?;
                socket.set_nodelay(true)?;
                let from = SocketAddr::new(from.ip().to_canonical(), from.port());
                Ok(Accepted::new(socket.into_std()?, from))
            });
            let error = match admitted {
                Ok(connection) => {
                    self.capacity.connections.fetch_add(1, Relaxed);
                    return connection;
                }
                Err(error) => error,
            };
            if (self.warned_at).is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                tracing::warn!("refusing connections: {error}");
                self.warned_at = Some(Instant::now());
            }
            // Without a descriptor the connection stays queued, and accepting again would spin.
            if error.raw_os_error().is_some() {
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

impl Capacity {
    fn check(&self, socket: &impl AsRawFd) -> io::Result<()> {
        let spare = SPARE_DESCRIPTORS + self.store_descriptors;
        // The kernel gives out the lowest free number, so a high one means that few are left.
        let is_near = |&limit: &u64| socket.as_raw_fd() as u64 + spare.min(limit / 2) >= limit;
        if let Some(limit) = getrlimit(Resource::Nofile).current.filter(is_near) {
            return Err(io::Error::other(format!(
                "the limit of {limit} open files is near; raise LimitNOFILE"
            )));
        }
        if self.connections.load(Relaxed) >= MAX_CONNECTIONS {
            return Err(io::Error::other(format!(
                "there are {MAX_CONNECTIONS}, which is the limit"
            )));
        }
        Ok(())
    }
}
