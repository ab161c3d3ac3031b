//! What a broker keeps for as long as its process runs, whether it leads or follows.

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use ullage_engine::disk::linux::LinuxDisk;

use super::{Layout, modes};
use crate::account::store::{Seeds, UserStore};
use crate::clock;
use crate::config::{InForce, Settings};
use crate::process::{raise_open_files_limit, spawn, tell_systemd};
use crate::serving::guards::{self, Guards};

pub(super) struct Host {
    pub(super) settings: Settings,
    /// This is what SIGHUP last read. Its live keys replace those of `settings`.
    pub(super) written: watch::Receiver<InForce>,
    pub(super) layout: Layout,
    pub(super) guards: Guards,
    pub(super) disk: Arc<LinuxDisk>,
    /// This thread talks to other replicas and to the controllers, and hears signals.
    pub(super) peers: Handle,
    seeds: Seeds,
    stop: OnceLock<watch::Receiver<bool>>,
    _log_lock: Box<dyn std::any::Any>,
}

impl Host {
    pub(super) fn prepare(
        mut settings: Settings,
        written: watch::Receiver<InForce>,
    ) -> anyhow::Result<Self> {
        let layout = Layout::plan(&mut settings)?;
        layout.store_options(&settings)?;
        // Threads inherit this; each shard then moves to its own CPU.
        ullage_tuning::pin_process(&layout.placement.housekeeping_cpus)
            .context("cannot set the CPU affinity")?;
        raise_open_files_limit();
        // The uptime counts from here.
        clock::steady();

        let guards = Guards::for_broker(&settings)?;
        let seeds = guards::seeds(&settings.security)?;
        let log_lock =
            ullage_engine::prepare_directories(&settings.store_dir, settings.log_dir.as_deref())?;
        let disk = Arc::new(LinuxDisk::lock(&settings.store_dir)?);
        let runtime = Builder::new_current_thread()
            .enable_all()
            .thread_name("ullage-catch-up")
            .build()?;
        let peers = runtime.handle().clone();
        spawn("ullage-peers", move || {
            runtime.block_on(std::future::pending::<()>())
        })?;
        Ok(Self {
            settings,
            written,
            layout,
            guards,
            disk,
            peers,
            seeds,
            stop: OnceLock::new(),
            _log_lock: Box::new(log_lock),
        })
    }

    pub(super) fn open_volume(&self) -> anyhow::Result<ullage_engine::Volume> {
        let volume = ullage_engine::Volume::open(self.disk.clone(), &self.settings.store_dir)?;
        modes::close_store(&self.settings.store_dir);
        Ok(volume)
    }

    /// A store's users must neither lock everyone out nor go unasked without a word.
    pub(super) fn open_users(&self, volume: &ullage_engine::Volume) -> anyhow::Result<UserStore> {
        let (security, users) = (&self.settings.security, &self.guards.users);
        let store = UserStore::open(volume, users, &self.seeds)?;
        if security.users.authenticates {
            store.check_way_in()?;
        } else if !security.has_acl() && !users.list().is_empty() {
            tracing::warn!(
                "the store has users, yet any client may do anything, and can get at their passwords; \
                 set authenticationEnabled=true and authorizationEnabled=true"
            );
        }
        Ok(store)
    }

    /// Returns whether a signal has asked for a stop. Until the first call, a signal ends the
    /// process at once, which is how a long recovery is broken off.
    pub(super) fn stop(&self) -> anyhow::Result<watch::Receiver<bool>> {
        if let Some(stop) = self.stop.get() {
            return Ok(stop.clone());
        }
        let (_within, (ask, stop)) = (self.peers.enter(), watch::channel(false));
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        self.peers.spawn(async move {
            tokio::select! {
                _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
                _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
            }
            tell_systemd(NotifyState::Stopping);
            ask.send_replace(true);
            interrupt.recv().await;
            // This is as safe as `kill -9`, and the way out when a disk hangs.
            eprintln!("not waiting any longer; the next start recovers the store if it must");
            std::process::exit(130)
        });
        Ok(self.stop.get_or_init(|| stop).clone())
    }
}
