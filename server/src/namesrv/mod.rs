//! The name server: the routes of the brokers that register with it, and a key-value store.
//!
//! It has a thread, a listener and connections of its own, so a route never waits for a broker's
//! work. It runs alone, or inside a broker of which it knows only [`LocalBroker`].

mod key_values;
mod kv_file;
mod lookup;
mod registrations;
mod requests;
mod routes;
mod server;
mod settings;

use std::io::{self, Write};
use std::rc::Rc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_local;

pub(crate) use key_values::{KeyValueTable, KeyValues};
pub(crate) use lookup::{Queries, RouteLookup};
pub(crate) use server::{LocalBroker, NameServer};
pub(crate) use settings::ORDER_KEY;

use crate::config::{InForce, NameServerSettings};
use crate::controller::start_voter;
use crate::dial::Dialer;
use crate::process::{raise_open_files_limit, tell_systemd};
use crate::serving::entrance::{Port, Side};
use crate::serving::guards::Guards;
use crate::serving::listener::{Capacity, bind};
use crate::serving::thread::{ServerThread, block_on, listen};

const THREAD: &str = "ullage-namesrv";
const EXPIRY_INTERVAL: Duration = Duration::from_secs(5);

/// Runs a name server by itself, until SIGTERM or SIGINT. SIGHUP changes what is `written`.
pub(crate) fn run_alone(
    settings: &NameServerSettings,
    written: watch::Receiver<InForce>,
) -> anyhow::Result<()> {
    raise_open_files_limit();
    let guards = Guards::for_name_server(&settings.security, settings.address.port())?;
    let mut sockets = vec![(
        bind(settings.address, "listenPort")?,
        Port::NameServer(Side::Inside),
    )];
    if let Some(port) = settings.outside_port {
        let socket = bind((settings.address.ip(), port).into(), "outsideListenPort")?;
        sockets.push((socket, Port::NameServer(Side::Outside)));
    }
    let mut server = NameServer::new(guards.clone(), kv_file::open(&settings.kv_file)?);
    let voter = settings.voter.as_ref().map(|voter| {
        server.controllers = Vec::from_iter(voter.peers.iter().map(|peer| peer.address.clone()));
        start_voter(voter, guards, Dialer::new(&settings.security.outbound)?)
    });
    let voter = voter.transpose()?;
    block_on(THREAD, async {
        server.adopt_settings(settings.in_force.texts()).await;
        let server = Rc::new(server);
        spawn_local(keep_adopting(Rc::clone(&server), written));
        serve(server, sockets, Capacity::default())?;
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
    drop(voter);
    tracing::info!("stopped");
    Ok(())
}

/// A name server on a thread of its own. Dropping this stops it.
pub(crate) struct Embedded {
    _thread: ServerThread,
}

impl Embedded {
    /// Returns once the server listens.
    pub(crate) fn start(
        server: NameServer,
        sockets: Vec<(TcpSocket, Port)>,
        capacity: Capacity,
        queries: Queries,
    ) -> anyhow::Result<Self> {
        let _thread = ServerThread::start(THREAD, async move |lifetime| {
            let server = Rc::new(server);
            spawn_local(queries.answer(Rc::clone(&server)));
            serve(server, sockets, capacity)?;
            lifetime.wait().await;
            Ok(())
        })?;
        Ok(Self { _thread })
    }
}

fn serve(
    server: Rc<NameServer>,
    sockets: Vec<(TcpSocket, Port)>,
    capacity: Capacity,
) -> anyhow::Result<()> {
    spawn_local(expire_silent_brokers(Rc::clone(&server)));
    listen(server, sockets, capacity)
}

async fn keep_adopting(server: Rc<NameServer>, mut written: watch::Receiver<InForce>) {
    while written.changed().await.is_ok() {
        let texts = written.borrow_and_update().texts();
        server.adopt_settings(texts).await;
    }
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
        voter,
        ..
    } = settings;
    let is_local = address.ip().to_canonical().is_loopback();
    if !is_local && !security.keeps_strangers_out() {
        tracing::warn!(
            "listening on {} with no ACL: any client that gets in can change routes, and so have \
             messages sent to it; set authenticationEnabled=true, or bindAddress=127.0.0.1",
            address.ip()
        );
    }
    let reach = match is_local {
        true => "this host only; set bindAddress to serve other machines",
        false => "other machines too",
    };
    let mut lines = vec![
        format!("Ullage {}", env!("CARGO_PKG_VERSION")),
        format!("name server  {address}"),
        format!("reach        {reach}"),
        format!("security     {security}"),
        format!("values       {kv_file:?}"),
    ];
    if let Some(port) = settings.outside_port {
        lines.push(format!("outside      routes at port {port}"));
    }
    if let Some(voter) = voter {
        let (name, count, address) = (&voter.own.name, voter.peers.len(), voter.listen_address);
        lines.push(format!(
            "voter        {name} of {count}, at {address}, in {:?}",
            voter.directory
        ));
    }
    lines.push("ready\n".to_owned());
    // A closed stdout is no reason to stop serving.
    let _ = io::stdout().write_all(lines.join("\n").as_bytes());
}
