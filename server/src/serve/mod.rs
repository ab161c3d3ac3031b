//! `ullage serve`: starts the broker's threads and front ends, waits for a signal, and stops them.

mod banner;
mod layout;
mod listen;
mod medium;
mod modes;
mod name_server;

pub(crate) use layout::Layout;
pub(crate) use medium::refusal as medium_refusal;
pub(crate) use modes::create_privately;

use std::sync::Arc;

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::LocalSet;
use ullage_engine::disk::Rings;
use ullage_engine::disk::linux::LinuxDisk;
use ullage_engine::{Store, Volume};

use crate::broker::budget::Budget;
use crate::broker::consume::ReadAccess;
use crate::broker::control::{Broker, BrokerHandle, ChangedSettings, Saved};
use crate::broker::gate::SendGate;
use crate::broker::housekeeping::{Housekeeping, Reclaimer, Scrubber};
use crate::broker::metadata::MetadataView;
use crate::broker::recent::RecentBoundary;
use crate::broker::routes::Routes;
use crate::broker::settings::LiveSettings;
use crate::broker::shard::{self, ControlMailbox, ShardCommand, ShardContext, Shards};
use crate::clock;
use crate::config::Settings;
use crate::process::{raise_open_files_limit, tell_systemd};
use crate::serving::guards::Guards;
use listen::Listeners;

pub(crate) fn run(mut settings: Settings) -> anyhow::Result<()> {
    let layout = Layout::plan(&mut settings)?;
    let options = layout.store_options(&settings)?;
    let placement = &layout.placement;
    // Threads inherit this; each shard then moves to its own CPU.
    ullage_tuning::pin_process(&placement.housekeeping_cpus)
        .context("cannot set the CPU affinity")?;
    raise_open_files_limit();
    // The uptime counts from here.
    clock::steady();

    let guards = Guards::for_broker(&settings)?;
    let _log_lock =
        ullage_engine::prepare_directories(&settings.store_dir, settings.log_dir.as_deref())?;
    let disk = Arc::new(LinuxDisk::lock(&settings.store_dir)?);
    let volume = Volume::open(disk.clone(), &settings.store_dir)?;
    let rings = Rings::start(&disk, &volume.note(), settings.io_backend, options.shards)?;
    let paced = settings.retention.paced;
    let reclaimer = Reclaimer::start(disk, rings.backend, paced)?;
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
    } = saved.engine.open_store(&volume, options, committed)?;
    let listeners = Listeners::bind(&mut settings)?;

    let settings = Arc::new(LiveSettings::new(settings, options));
    let (view, gate) = (MetadataView::new(&settings), Arc::<SendGate>::default());
    let (shards, inboxes) = Shards::new(options.shards);
    let (control, commands) = mpsc::unbounded_channel();
    let (mailboxes, reclaimer_handle) = (shards.clone(), reclaimer.handle());
    let housekeeping = Housekeeping::start(
        (allocator, segment_manager, reclaimer),
        Arc::clone(&gate),
        options.shards,
        move |shard, events| {
            mailboxes.post(
                shard,
                Vec::from_iter(events.into_iter().map(ShardCommand::SegmentEvent)),
            );
        },
    )?;
    let recent_percent = u64::from(settings.initial.pulls.recent_percent);
    let context = ShardContext {
        access: ReadAccess {
            settings: Arc::clone(&settings),
            view: view.clone(),
            filters: Arc::default(),
        },
        settings,
        view,
        gate,
        shards,
        budget: Arc::new(Budget::new(&options)),
        recent: Arc::new(RecentBoundary::new(
            ullage_tuning::memory_bytes() / 100 * recent_percent,
        )),
        counters: Arc::default(),
        housekeeping: housekeeping.mailboxes.clone(),
        reclaimer: reclaimer_handle,
        control: ControlMailbox(control),
    };
    let settings = &context.settings;
    let scrubber = Scrubber::start(
        settings.initial.scrub_bytes_per_second,
        &volume,
        &catalog,
        &context.counters,
    )?;
    let parts = seeds
        .into_iter()
        .zip(rings.shards)
        .zip(inboxes)
        .zip(&placement.shard_cpus);
    let threads = parts
        .enumerate()
        .map(|(number, (((seed, ring), inbox), &cpu))| {
            shard::start(number, cpu, context.clone(), seed, ring, inbox)
        });
    let threads = threads.collect::<anyhow::Result<Vec<_>>>()?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("ullage-files")
        .max_blocking_threads(8)
        .build()
        .context("cannot start the runtime")?;
    let outcome = LocalSet::new().block_on(&runtime, async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        saved.warn_of_missing(&report);
        let routes = Routes::new(settings.initial.name_servers.outside.len());
        crate::remoting::start_registrar(settings, &context.view, &routes)?;
        let broker = Broker::restore(
            &context,
            (&volume, &catalog, &report),
            &routes,
            saved,
            changes,
        )
        .await?;
        broker.start(&context, &catalog, commands).await?;
        let (accepting, _name_server) =
            listeners.accept(&context, BrokerHandle::new(&broker), guards, &volume)?;
        routes.announce().await;
        banner::print(settings, &layout, &report);
        tell_systemd(NotifyState::Ready);
        tokio::select! {
            _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
            _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
        }
        tell_systemd(NotifyState::Stopping);
        drop(accepting);
        tokio::select! {
            outcome = broker.stop(&context, &routes) => outcome,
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
    shard::stop(&context.shards, threads);
    housekeeping.stop();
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
