//! The name server: the routes of the brokers that register with it, and a key-value store.
//!
//! It has a thread, a listener and connections of its own, so a route never waits for a broker's
//! work. It runs alone, or inside a broker of which it knows only [`LocalBroker`].

mod connection;
mod key_values;
mod kv_file;
mod registrations;
mod requests;
mod routes;
mod server;

use std::io::{self, Write};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};

pub(crate) use key_values::{KeyValueTable, KeyValues};
pub(crate) use server::{LocalBroker, NameServer};

use crate::config::NameServerSettings;
use crate::process::{raise_open_files_limit, spawn, tell_systemd};
use crate::serving::guards::Guards;
use crate::serving::listener::{Capacity, Listener, bind};
use connection::FrameRoom;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);

/// Runs a name server by itself, until SIGTERM or SIGINT.
pub(crate) fn run_alone(settings: &NameServerSettings) -> anyhow::Result<()> {
    raise_open_files_limit();
    let guards = Guards::for_name_server(&settings.security)?;
    let socket = bind(settings.address, "listenPort")?;
    let mut server = NameServer::new(guards, kv_file::open(&settings.kv_file)?);
    server.gives_order = settings.gives_order;
    run(server, socket, Capacity::default(), async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        print_banner(settings);
        tell_systemd(NotifyState::Ready);
        tokio::select! {
            _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
            _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
        }
        tell_systemd(NotifyState::Stopping);
        Ok(())
    })?;
    tracing::info!("stopped");
    Ok(())
}

/// A name server on a thread of its own. Dropping this stops it.
pub(crate) struct Embedded(Option<(oneshot::Sender<()>, JoinHandle<anyhow::Result<()>>)>);

impl Embedded {
    /// Returns once the server listens.
    pub(crate) fn start(
        server: NameServer,
        socket: TcpSocket,
        capacity: Capacity,
    ) -> anyhow::Result<Self> {
        let ((listening, is_listening), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let until = async move {
            listening.send(())?;
            let _ = stopped.await;
            Ok(())
        };
        let thread = spawn("ullage-namesrv", || run(server, socket, capacity, until))?;
        match is_listening.recv() {
            Ok(()) => Ok(Self(Some((stop, thread)))),
            Err(_) => (thread.join().expect("a panic aborts the process")).map(|()| Self(None)),
        }
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Serves on this thread for as long as `until` runs, which begins once the socket listens. A save
/// that is under way then is finished.
fn run(
    server: NameServer,
    socket: TcpSocket,
    capacity: Capacity,
    until: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("ullage-ns-files")
        .build()
        .context("cannot start the name server's runtime")?;
    let (server, room) = (Rc::new(server), Rc::new(FrameRoom::default()));
    LocalSet::new().block_on(&runtime, async {
        let mut listener = Listener::new(socket, capacity.clone())?;
        spawn_local(expire_silent_brokers(Rc::clone(&server)));
        spawn_local(async move {
            for id in 0.. {
                let accepted = listener.accept().await;
                let (server, room) = (Rc::clone(&server), Rc::clone(&room));
                let connections = Arc::clone(&capacity.connections);
                spawn_local(async move {
                    connection::serve(&server, &room, id, accepted).await;
                    connections.fetch_sub(1, Relaxed);
                });
            }
        });
        until.await
    })
}

async fn expire_silent_brokers(server: Rc<NameServer>) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        server.routes.borrow_mut().expire(server.now());
    }
}

fn print_banner(settings: &NameServerSettings) {
    let NameServerSettings {
        address,
        kv_file,
        security,
        ..
    } = settings;
    let is_local = address.ip().to_canonical().is_loopback();
    if !is_local && !security.keeps_strangers_out() {
        tracing::warn!(
            "listening on {} with no ACL: any client that gets in can change routes, and so have \
             messages sent to it; set aclEnable=true, or bindAddress=127.0.0.1",
            address.ip()
        );
    }
    let reach = match is_local {
        true => "this host only; set bindAddress to serve other machines",
        false => "other machines too",
    };
    let lines = [
        format!("Ullage {}", env!("CARGO_PKG_VERSION")),
        format!("name server  {address}"),
        format!("reach        {reach}"),
        format!("security     {security}"),
        format!("values       {kv_file:?}"),
        "ready\n".to_owned(),
    ];
    // A closed stdout is no reason to stop serving.
    let _ = io::stdout().write_all(lines.join("\n").as_bytes());
}
