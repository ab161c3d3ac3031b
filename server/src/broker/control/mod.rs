//! The services of the main thread. Each owns its state and holds only the services that it calls,
//! which are all built before it. No borrow lives across a wait.

mod backlog;
mod driver;
mod first_offsets;
mod handle;
mod lifecycle;
mod lookups;
mod membership;
mod metering;
mod offsets;
mod overview;
mod pop_starts;
mod queues;
mod readers;
mod resets;
mod retention;
mod saved;
mod saved_locks;
mod settings;
mod topics;
mod users;

pub(crate) use handle::{BrokerHandle, Pace};
pub(crate) use lookups::KeyQuery;
pub(crate) use membership::Heartbeat;
pub(crate) use offsets::OffsetTable;
pub(crate) use overview::{Disk, Overview};
pub(crate) use resets::ResetRequest;
pub(crate) use saved::Saved;
pub(crate) use settings::ChangedSettings;

use std::rc::Rc;
use std::sync::Arc;

use ullage_engine::lifecycle::Rounds;
use ullage_engine::{Catalog, Report, Volume};

use super::groups::Groups;
use super::metadata::Metadata;
use super::routes::Routes;
use super::shard::ShardContext;
use crate::account::store::UserStore;
use backlog::Backlogs;
use driver::{Saver, StoreDriver};
use first_offsets::FirstOffsets;
use lookups::Lookups;
use membership::Membership;
use metering::Metering;
use overview::Observer;
use pop_starts::PopStarts;
use queues::Queues;
use readers::Readers;
use resets::Resets;
use retention::Retention;
use saved_locks::SavedLocks;
use settings::Configuration;
use topics::Topics;
use users::UserAdmin;

/// Front ends find the services here. No service knows it.
pub(crate) struct Broker {
    pub(crate) metadata: Rc<Metadata>,
    pub(crate) groups: Rc<Groups>,
    pub(crate) queues: Rc<Queues>,
    pub(crate) retention: Rc<Retention>,
    pub(crate) topics: Rc<Topics>,
    pub(crate) membership: Membership,
    pub(crate) resets: Rc<Resets>,
    pub(crate) lookups: Lookups,
    pub(crate) saved_locks: SavedLocks,
    pub(crate) configuration: Configuration,
    pub(crate) backlogs: Rc<Backlogs>,
    pub(crate) metering: Rc<Metering>,
    pub(crate) observer: Observer,
    pub(crate) users: UserAdmin,
    saver: Rc<Saver>,
    first_offsets: Rc<FirstOffsets>,
    pop_starts: PopStarts,
}

impl Broker {
    /// Builds the services from what the last run saved, hands the shards their part of it, and
    /// starts the store.
    pub(crate) async fn restore(
        context: &ShardContext,
        (volume, catalog, report): (&Volume, &Catalog, &Report),
        routes: &Routes,
        saved: Saved,
        changed: ChangedSettings,
        users: UserStore,
    ) -> anyhow::Result<Rc<Self>> {
        let ShardContext {
            settings,
            view,
            shards,
            ..
        } = context;
        let metadata = Rc::new(topics::start_metadata(context, volume, saved.metadata).await);
        let groups = Rc::new(Groups::load(
            volume,
            &context.access.filters,
            &settings.initial.features,
        )?);
        let queues = Rc::new(Queues {
            shards: shards.clone(),
            view: view.clone(),
            metadata: Rc::clone(&metadata),
        });
        queues.restore_offsets(saved.offsets).await;
        queues.restore_leases(&saved.engine.leases).await;
        let progress = Arc::new(saved.engine.progress);
        (shards.on_every_shard(move |it| it.restore_machines(&progress))).await;
        let first_offsets = Rc::new(FirstOffsets::new(&queues, shards, view, &context.recent));
        let driver = Rc::new(StoreDriver {
            shards: shards.clone(),
            housekeeping: context.housekeeping.clone(),
            reclaimer: context.reclaimer.clone(),
            gate: Arc::clone(&context.gate),
            volume: volume.clone(),
            catalog: catalog.clone(),
            readers: Readers {
                settings: Arc::clone(settings),
                queues: Rc::clone(&queues),
                groups: Rc::clone(&groups),
            },
        });
        let ledger = saved.engine.ledger;
        let saver = Rc::new(Saver::new(
            Rc::clone(&driver),
            volume,
            settings.options,
            ledger,
            saved.engine.lease_journal,
        ));
        let rules = settings.initial.retention.rules.clone();
        let rounds = Rounds::load(Rc::clone(&saver), catalog.clone(), rules)?;
        ullage_engine::lifecycle::start(&rounds, report).await?;
        let retention = Rc::new(Retention::new(settings, driver, &saver, rounds)?);
        let topics = Rc::new(Topics {
            settings: Arc::clone(settings),
            view: view.clone(),
            metadata: Rc::clone(&metadata),
            routes: routes.clone(),
            shards: shards.clone(),
            saver: Rc::clone(&saver),
        });
        let backlogs = Rc::new(Backlogs::new(context, &queues, &groups, &retention));
        let metering = Rc::new(Metering::new(&queues, shards, view));
        Ok(Rc::new(Self {
            membership: Membership {
                settings: Arc::clone(settings),
                view: view.clone(),
                metadata: Rc::clone(&metadata),
                groups: Rc::clone(&groups),
                topics: Rc::clone(&topics),
                queues: Rc::clone(&queues),
                shards: shards.clone(),
                first_offsets: Rc::clone(&first_offsets),
                saver: Rc::clone(&saver),
            },
            resets: Rc::new(Resets {
                view: view.clone(),
                groups: Rc::clone(&groups),
                queues: Rc::clone(&queues),
                shards: shards.clone(),
                saver: Rc::clone(&saver),
            }),
            pop_starts: PopStarts {
                queues: Rc::clone(&queues),
                first_offsets: Rc::clone(&first_offsets),
                saver: Rc::clone(&saver),
            },
            saved_locks: SavedLocks::restore(volume, &groups)?,
            users: UserAdmin::new(users),
            lookups: Lookups::new(shards, catalog),
            configuration: Configuration {
                changed,
                settings: Arc::clone(settings),
                routes: routes.clone(),
                retention: Rc::clone(&retention),
                topics: Rc::clone(&topics),
            },
            observer: Observer::new(context, &retention, &backlogs, &metering, &groups, &saver),
            metadata,
            groups,
            queues,
            retention,
            topics,
            backlogs,
            metering,
            saver,
            first_offsets,
        }))
    }
}
