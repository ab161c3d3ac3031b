//! The running broker: starts its threads, waits for a signal, and stops them in order.
//!
//! | Thread | Module | Owns |
//! |---|---|---|
//! | one for each shard | `shard` | some connections, and some queues with their consumer offsets |
//! | the main one | `control` | topics, groups and members |
//! | the name server | `crate::namesrv` | its own connections, and other brokers' routes |
//! | the registrar | `registrar` | connections to outside name servers |
//! | handshakes | `tls` | TLS connections, until they are set up |
//! | allocator, segment manager, reclaimer, scrub | `housekeeping` | all that blocks |

mod audit;
mod banner;
mod budget;
mod clock;
pub(crate) mod control;
mod deferred;
mod groups;
mod housekeeping;
mod http;
mod layout;
mod listen;
mod medium;
pub(crate) mod metadata;
mod modes;
mod name_server;
mod node;
mod peer;
mod recent;
mod registrar;
pub(crate) mod shard;
mod subscription;
mod traffic;
mod unseen;
mod validator;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;
use ullage_engine::disk::Rings;
use ullage_engine::disk::linux::LinuxDisk;
use ullage_engine::{Store, Volume};

use crate::config::Settings;
use crate::serving::process::{raise_open_files_limit, tell_systemd};
use crate::serving::{acl, guards, tls};
use crate::{names, refused};
use clock::Clock;
use control::{ChangedSettings, Control, Saved};
use guards::Guards;
pub(crate) use guards::check as check_guards;
use housekeeping::{Housekeeping, Scrubber};
pub(crate) use layout::Layout;
use listen::Listeners;
pub(crate) use medium::refusal as medium_refusal;
pub(crate) use modes::create_privately;
use node::Node;

pub(crate) fn serve(mut settings: Settings) -> anyhow::Result<()> {
    let layout = Layout::plan(&mut settings)?;
    let options = layout.store_options(&settings)?;
    let placement = &layout.placement;
    // Threads inherit this; each shard then moves to its own CPU.
    ullage_tuning::pin_process(&placement.housekeeping_cpus)
        .context("cannot set the CPU affinity")?;
    raise_open_files_limit();
    let clock = Clock::start();

    let guards = Guards::for_broker(&settings)?;
    let _log_lock =
        ullage_engine::prepare_directories(&settings.store_dir, settings.log_dir.as_deref())?;
    let disk = Arc::new(LinuxDisk::lock(&settings.store_dir)?);
    let volume = Volume::open(disk.clone(), &settings.store_dir)?;
    let rings = Rings::start(&disk, &volume.note(), settings.io_backend, options.shards)?;
    let paced = settings.retention.paced;
    let reclaimer = housekeeping::Reclaimer::start(disk, rings.backend, paced, clock)?;
    modes::close_store(&settings.store_dir);
    crate::migration::warn_of_unwritable_files(&settings.store_dir);
    let (changes, mut settings) = ChangedSettings::restore(&volume, settings)?;
    let options = layout.store_options(&settings)?;
    let saved = Saved::load(&volume)?;
    let committed = saved
        .offsets
        .iter()
        .map(|committed| (committed.queue.clone(), committed.offset));
    let Store {
        shards: seeds,
        allocator,
        segment_manager,
        catalog,
        report,
    } = Store::open(&volume, options, committed.chain(saved.progress.offsets()))?;
    let listeners = Listeners::bind(&mut settings)?;

    let store_host = store_host(&settings);
    let (node, inboxes) = Node::new(
        settings,
        guards,
        options,
        store_host,
        clock,
        catalog,
        reclaimer.handle(),
    );
    let housekeeping = Housekeeping::start(
        &node,
        allocator,
        segment_manager,
        inboxes.housekeeping,
        reclaimer,
    )?;
    let scrubber = Scrubber::start(&node, &volume)?;
    let parts = seeds
        .into_iter()
        .zip(rings.shards)
        .zip(inboxes.shards)
        .zip(&placement.shard_cpus);
    let shards = parts
        .enumerate()
        .map(|(number, (((seed, ring), inbox), &cpu))| {
            shard::start(number, cpu, &node, seed, ring, inbox)
        });
    let shards = shards.collect::<anyhow::Result<Vec<_>>>()?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("ullage-files")
        .max_blocking_threads(8)
        .build()
        .context("cannot start the runtime")?;
    let outcome = LocalSet::new().block_on(&runtime, async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let control =
            Control::start(&node, &volume, saved, changes, &report, inboxes.control).await?;
        let (accepting, _name_server) = listeners.accept(&node, &volume)?;
        control.registrar.announce().await;
        banner::print(&node, placement, &report);
        tell_systemd(NotifyState::Ready);
        tokio::select! {
            _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
            _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
        }
        tell_systemd(NotifyState::Stopping);
        drop(accepting);
        tokio::select! {
            outcome = control.stop() => outcome,
            _ = interrupt.recv() => {
                // As safe as `kill -9`, and the way out when a disk hangs.
                eprintln!("not waiting for the disk; the next start will recover the store");
                std::process::exit(130)
            }
        }
    });
    drop(runtime);
    if let Some(scrubber) = scrubber {
        scrubber.stop();
    }
    shard::stop(&node, shards);
    housekeeping.stop(&node);
    outcome?;
    tracing::info!("stopped");
    Ok(())
}

/// Reads what a start reads from `config/`, and drops it.
pub(crate) fn load_saved_files(volume: &Volume) -> anyhow::Result<()> {
    Saved::load(volume)?;
    ChangedSettings::saved(volume)?;
    name_server::load(volume)?;
    Ok(())
}

/// The settings with what `updateBrokerConfig` has left in the store. A broker may be running.
pub(crate) fn with_saved_changes(volume: &Volume, settings: &Settings) -> anyhow::Result<Settings> {
    ChangedSettings::preview(volume, settings)
}

/// The address inside message ids, to which clients send look-ups.
fn store_host(settings: &Settings) -> SocketAddr {
    let host = settings.advertised_host.trim_matches(['[', ']']);
    let resolved = (host, settings.listen_port)
        .to_socket_addrs()
        .into_iter()
        .flatten();
    resolved.min_by_key(SocketAddr::is_ipv6).unwrap_or_else(|| {
        let bound = Some(settings.bind_address).filter(|ip| !ip.is_unspecified());
        let ip = bound.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        tracing::warn!("brokerIP1 {host:?} does not resolve here, so message ids will name {ip}");
        SocketAddr::new(ip, settings.listen_port)
    })
}
