//! One term as the leader: starts the broker's threads and front ends, and stops them in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use ullage_engine::Store;
use ullage_engine::disk::Rings;
use ullage_engine::replication::{Feed, Identity, Quorum, ReplicaSet};

use super::host::Host;
use super::listen::Ports;
use super::{banner, own_name, reload};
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
use crate::process::tell_systemd;
use crate::replication::{Forwarder, Leader, Target, Term};

/// A follower that nothing waits for may fall so far behind before it has to be served from the disk.
const FOLLOWER_QUEUE_BYTES: usize = 32 << 20;
const SHORTAGE_POLL: Duration = Duration::from_millis(100);

/// A replica that has followed has its ports already, and keeps its clients when it follows again.
pub(super) type Standing<'a> = (&'a Ports, &'a Arc<Forwarder>);

pub(super) fn lead(
    host: &Host,
    quorum: Quorum,
    term: &Term,
    standing: Option<Standing<'_>>,
) -> anyhow::Result<()> {
    let (layout, placement, mut written) =
        (&host.layout, &host.layout.placement, host.written.clone());
    let settings = host.settings.reloaded(&written.borrow_and_update());
    let settings = settings.map_err(anyhow::Error::msg)?;
    let feed = Feed::new(quorum, FOLLOWER_QUEUE_BYTES);
    let volume = host.open_volume()?.with_feed(feed.clone());
    // Its sends would be deleted once it follows again.
    anyhow::ensure!(
        term.set.is_some() || !Identity::is_controlled(&volume)?,
        "this store is a replica under a controller, and another may lead; put enableControllerMode or \
         enableDLegerCommitLog back, or leave for good by removing {:?} and its .bak",
        settings.store_dir.join("config/replica.json")
    );
    let rings = Rings::start(
        &host.disk,
        &volume.note(),
        settings.io_backend,
        placement.shard_cpus.len(),
    )?;
    let reclaimer = Reclaimer::start(host.disk.clone(), rings.backend, settings.retention.paced)?;
    crate::migration::warn_of_unwritable_files(&settings.store_dir);
    let (changes, mut settings) = ChangedSettings::restore(&volume, settings)?;
    let options = layout.store_options(&settings)?;
    let saved = Saved::load(&volume)?;
    let users = host.open_users(&volume)?;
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
    let last_file = catalog.files()?.pop();
    let first_offset = last_file.map_or(0, |it| it.start.0 + u64::from(options.file_bytes));
    let ports = match standing {
        Some((ports, _)) => ports.share()?,
        None => Ports::bind(&mut settings, host)?,
    };

    if ports.lacks_grpc() {
        settings.forgo_grpc();
    }
    let settings = Arc::new(LiveSettings::new(settings, options));
    let (view, gate) = (
        MetadataView::new(&settings),
        Arc::new(SendGate {
            feed: feed.clone(),
            ..SendGate::default()
        }),
    );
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
        ready: Arc::default(),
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

    let mailboxes = context.shards.clone();
    let wake_shards =
        move || (0..mailboxes.count()).for_each(|shard| mailboxes.post(shard, Vec::new()));
    let leader = Leader::start(
        (&volume, options, &settings.initial),
        (term, first_offset),
        &host.peers,
        wake_shards,
    );

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("ullage-files")
        .max_blocking_threads(8)
        .build()
        .context("cannot start the runtime")?;
    let outcome = LocalSet::new().block_on(&runtime, async {
        let mut stop = host.stop()?;
        saved.warn_of_missing(&report);
        own_name::keep_resolving(settings).await;
        let routes = Routes::new(settings.initial.name_servers.outside.len());
        crate::remoting::start_registrar(settings, &context.view, &routes, &leader)?;
        let broker = Broker::restore(
            &context,
            (&volume, &catalog, &report),
            &routes,
            saved,
            changes,
            users,
        )
        .await?;
        broker.record_forced_failover(term.forced_epoch).await?;
        broker.start(&context, &catalog, commands).await?;
        let handle = BrokerHandle::new(&broker);
        let reloading = spawn_local(reload::keep_applying(written, handle.clone()));
        let serving = ports.serve(&context, (handle, &leader, &routes), &host.guards, &volume)?;
        let aim_forwarder = |target| drop(standing.map(|(_, it)| it.leader.send_replace(target)));
        let (front_end, grpc) = (Arc::clone(&serving.front_end), Arc::clone(&serving.grpc));
        aim_forwarder(Target::Here(Box::new(move |wire, connection| front_end.adopt(wire, connection))));
        routes.announce().await;
        match standing {
            Some(_) => tracing::info!("leading in epoch {}", term.epoch),
            None => {
                banner::print(&settings.initial, layout, Some(&report));
                tell_systemd(NotifyState::Ready);
            }
        }

        tokio::select! {
            _ = stop.wait_for(|&asked| asked) => {}
            () = leader.closed() => tracing::warn!("this replica no longer leads"),
            () = successor_named(term) => tracing::info!("handing the lead over, as an operator asks"),
        }
        reloading.abort();
        // Without anyone to forward them to, requests are better refused than left waiting.
        let has_heir = |set: ReplicaSet| set.in_sync.len() > 1 || set.epoch != term.epoch;
        let heir = standing.filter(|_| term.set.as_ref().is_some_and(|set| has_heir(set.newest())));
        aim_forwarder(Target::Unknown);
        let (front_end, _name_server) = serving.stop_accepting();
        grpc.stop().await;
        if heir.is_some() {
            front_end.pause().await;
        }
        let outcome = tokio::select! {
            outcome = broker.stop(&context, &routes, heir.is_some()) => outcome,
            never = give_up_on_missing_replicas(&leader) => match never {},
        };
        if let Some((_, forwarder)) = heir {
            front_end.hand_over(forwarder).await;
        }
        outcome
    });
    drop(runtime);
    if let Some(scrubber) = scrubber {
        scrubber.stop();
    }
    shard::stop(&context.shards, threads);
    housekeeping.stop();
    host.peers.block_on(leader.finish());
    outcome
}

async fn successor_named(term: &Term) {
    match &term.set {
        Some(set) => drop(
            set.subscribe()
                .wait_for(|set| set.successor.is_some())
                .await,
        ),
        None => std::future::pending().await,
    }
}

/// A stop waits for the appends under way, which would wait for a follower for ever.
async fn give_up_on_missing_replicas(leader: &Leader) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(SHORTAGE_POLL).await;
        if leader.feed().shortage().is_some() {
            leader.close();
        }
    }
}
