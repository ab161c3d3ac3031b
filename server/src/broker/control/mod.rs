//! The services of the main thread. Each owns its state and holds only the services that it calls,
//! which are all built before it. No borrow lives across a wait.

mod backlog;
mod first_offsets;
mod handle;
mod lifecycle;
mod lookups;
mod losses;
mod membership;
mod metering;
mod offsets;
mod overview;
mod progress;
mod queues;
mod readers;
mod resets;
mod retention;
mod saved;
mod settings;
mod topics;

pub(crate) use handle::BrokerHandle;
pub(crate) use lookups::KeyQuery;
pub(crate) use membership::Heartbeat;
pub(crate) use offsets::OffsetTable;
pub(crate) use overview::{Disk, Overview};
pub(crate) use resets::ResetRequest;
pub(crate) use saved::Saved;
pub(crate) use settings::ChangedSettings;

use std::rc::Rc;
use std::sync::Arc;

use ullage_engine::{Catalog, Volume};

use super::groups::Groups;
use super::metadata::Metadata;
use super::routes::Routes;
use super::shard::ShardContext;
use backlog::Backlogs;
use first_offsets::FirstOffsets;
use lookups::Lookups;
use losses::Losses;
use membership::Membership;
use metering::Metering;
use offsets::ConsumerOffsets;
use overview::Observer;
use progress::DeferredMessages;
use queues::Queues;
use readers::Readers;
use resets::Resets;
use retention::Retention;
use settings::Configuration;
use topics::Topics;

/// Front ends find the services here. No service knows it.
pub(crate) struct Broker {
    pub(crate) metadata: Rc<Metadata>,
    pub(crate) groups: Rc<Groups>,
    pub(crate) queues: Rc<Queues>,
    pub(crate) deferred: Rc<DeferredMessages>,
    pub(crate) retention: Rc<Retention>,
    pub(crate) topics: Rc<Topics>,
    pub(crate) membership: Membership,
    pub(crate) resets: Rc<Resets>,
    pub(crate) lookups: Lookups,
    pub(crate) configuration: Configuration,
    pub(crate) backlogs: Rc<Backlogs>,
    pub(crate) metering: Rc<Metering>,
    pub(crate) observer: Observer,
    losses: Rc<Losses>,
    offsets: Rc<ConsumerOffsets>,
    readers: Rc<Readers>,
    first_offsets: Rc<FirstOffsets>,
}

impl Broker {
    /// Builds the services from what the last run saved, and hands the shards their part of it.
    pub(crate) async fn restore(
        context: &ShardContext,
        (volume, catalog): (&Volume, &Catalog),
        routes: &Routes,
        saved: Saved,
        changed: ChangedSettings,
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
        let losses = Rc::new(Losses::new(volume, saved.ledger));
        let queues = Rc::new(Queues {
            shards: shards.clone(),
            view: view.clone(),
            metadata: Rc::clone(&metadata),
        });
        let offsets = Rc::new(ConsumerOffsets::new(volume, &queues, &losses));
        offsets.restore(saved.offsets).await;
        let first_offsets = Rc::new(FirstOffsets::new(&queues, shards, view, &context.recent));
        let readers = Rc::new(Readers {
            settings: Arc::clone(settings),
            shards: shards.clone(),
            catalog: catalog.clone(),
            queues: Rc::clone(&queues),
            groups: Rc::clone(&groups),
            losses: Rc::clone(&losses),
        });
        let deferred = Rc::new(
            DeferredMessages::restore(context, (volume, catalog), &losses, saved.progress).await,
        );
        let retention = Rc::new(Retention::new(context, volume, &readers, &deferred).await?);
        let topics = Rc::new(Topics {
            settings: Arc::clone(settings),
            view: view.clone(),
            metadata: Rc::clone(&metadata),
            routes: routes.clone(),
            shards: shards.clone(),
            housekeeping: context.housekeeping.clone(),
            readers: Rc::clone(&readers),
            offsets: Rc::clone(&offsets),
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
                offsets: Rc::clone(&offsets),
                first_offsets: Rc::clone(&first_offsets),
                losses: Rc::clone(&losses),
            },
            resets: Rc::new(Resets {
                view: view.clone(),
                groups: Rc::clone(&groups),
                queues: Rc::clone(&queues),
                shards: shards.clone(),
                offsets: Rc::clone(&offsets),
                losses: Rc::clone(&losses),
            }),
            lookups: Lookups::new(shards, catalog),
            configuration: Configuration {
                changed,
                settings: Arc::clone(settings),
                routes: routes.clone(),
                retention: Rc::clone(&retention),
                topics: Rc::clone(&topics),
            },
            observer: Observer::new(context, &retention, &backlogs, &metering, &groups, &losses),
            metadata,
            groups,
            queues,
            deferred,
            retention,
            topics,
            backlogs,
            metering,
            losses,
            offsets,
            readers,
            first_offsets,
        }))
    }
}
