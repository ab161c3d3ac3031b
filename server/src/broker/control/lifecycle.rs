//! Starts the work that goes on for as long as the broker runs, and stops it cleanly.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use ullage_engine::lifecycle::{self, Service};
use ullage_engine::{Catalog, QueueKey};

use super::Broker;
use crate::broker::budget::{MAX_COPIES, MemoryPermit};
use crate::broker::groups::SUBSCRIPTIONS_FILE;
use crate::broker::recent::{RecentBoundary, RecentLog};
use crate::broker::routes::Routes;
use crate::broker::shard::{ControlCommand, Creation, Phase, PopStart, Shard, ShardContext};
use crate::clock;
use crate::error::RequestError;

/// A failover repeats what consumers have handled in about this long.
const REPLICATED_SAVE_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

impl Broker {
    /// Once this returns, clients may be let in.
    pub(crate) async fn start(
        self: &Rc<Self>,
        context: &ShardContext,
        catalog: &Catalog,
        commands: mpsc::UnboundedReceiver<ControlCommand>,
    ) -> anyhow::Result<()> {
        let recent = RecentLog::new(context.recent.limit_bytes, &catalog.files()?);
        context.recent.follow(&recent);
        self.retention.check_space().await?;
        context
            .shards
            .on_every_shard(|shard| shard.start_machines())
            .await;

        let (boundary, interval) = (
            Arc::clone(&context.recent),
            match context.gate.feed.waits() {
                true => context
                    .settings
                    .initial
                    .offset_save_interval
                    .min(REPLICATED_SAVE_INTERVAL),
                false => context.settings.initial.offset_save_interval,
            },
        );
        self.spawn(async move |it| it.serve_shards(commands, recent, &boundary).await);
        self.spawn(async |it| it.saver.keep_saving_progress().await);
        self.spawn(async |it| it.saver.keep_saving_leases().await);
        self.spawn(async move |it| it.saver.keep_saving_offsets(interval).await);
        self.spawn(async move |it| {
            let save = async || it.groups.remembered.save().await;
            (it.saver.keep_saving(interval, SUBSCRIPTIONS_FILE, save)).await
        });
        self.spawn(async |it| it.metadata.keep_checkpointing().await);
        self.spawn(async |it| it.retention.watch_disk().await);
        self.spawn(async |it| it.retention.keep_retiring().await);
        self.spawn(async |it| it.membership.keep_telling().await);
        self.spawn(async |it| it.backlogs.keep_sampling().await);
        self.spawn(async |it| it.metering.keep_metering().await);
        self.spawn(async |it| it.keep_sweeping().await);
        Ok(())
    }

    /// Call this before [`start`](Self::start).
    pub(crate) async fn record_forced_failover(&self, epoch: u64) -> anyhow::Result<()> {
        Ok(self.saver.record_forced_failover(epoch).await?)
    }

    fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(Rc<Self>) + 'static) {
        spawn_local(work(Rc::clone(self)));
    }

    async fn serve_shards(
        self: &Rc<Self>,
        mut commands: mpsc::UnboundedReceiver<ControlCommand>,
        mut recent: RecentLog,
        boundary: &RecentBoundary,
    ) {
        while let Some(command) = commands.recv().await {
            match command {
                ControlCommand::Lost(losses) => self.saver.record(losses),
                ControlCommand::DeferredLost => {
                    self.spawn(async |it| it.saver.collect_losses().await)
                }
                ControlCommand::Wrote(bytes, time) => {
                    recent.note_written(bytes, time);
                    boundary.follow(&recent);
                }
                ControlCommand::Create(creation, reply) => {
                    self.spawn(async |it| drop(reply.send(it.create(creation).await)))
                }
                ControlCommand::FirstOffset(group, queue, reply) => {
                    self.spawn(async move |it| {
                        drop(reply.send(it.first_offsets.find(&group, &queue).await))
                    });
                }
                ControlCommand::StartPopping(start, reply) => {
                    self.spawn(async |it| drop(reply.send(it.start_popping(start).await)))
                }
                ControlCommand::PickProducer(group, reply) => {
                    let mut producers = self.groups.producers.borrow_mut();
                    let _ = reply.send(Ok(producers.pick(&group).map(|it| Arc::clone(&it.peer))));
                }
            }
        }
    }

    async fn create(&self, Creation { topic, group, by }: Creation) -> Result<(), RequestError> {
        if let Some(group) = group {
            self.membership.ensure_group(&group, &by).await?;
        }
        self.topics.ensure(topic, &by).await
    }

    async fn start_popping(&self, start: PopStart) -> Result<Vec<QueueKey>, RequestError> {
        self.membership
            .ensure_group(&start.group, &start.by)
            .await?;
        self.pop_starts.start(&start).await
    }

    async fn keep_sweeping(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.groups.expire();
            if let Err(error) = self.saved_locks.save().await {
                tracing::warn!("{error}; this will be tried again");
            }
            self.first_offsets.expire(clock::steady());
        }
    }

    pub(crate) async fn stop(
        &self,
        context: &ShardContext,
        routes: &Routes,
        has_heir: bool,
    ) -> anyhow::Result<()> {
        let stopping = Stopping {
            broker: self,
            context,
            routes,
            has_heir,
            copy_places: Cell::default(),
        };
        Ok(lifecycle::stop(&self.saver, &stopping).await?)
    }
}

struct Stopping<'a> {
    broker: &'a Broker,
    context: &'a ShardContext,
    routes: &'a Routes,
    has_heir: bool,
    /// All of them are held to the end, so that no further resolution or send-back begins.
    copy_places: Cell<Option<MemoryPermit>>,
}

impl Stopping<'_> {
    async fn enter(&self, phase: Phase) {
        (self
            .context
            .shards
            .on_every_shard(move |it| it.phase = phase))
        .await;
    }
}

impl Service for Stopping<'_> {
    fn has_heir(&self) -> bool {
        self.has_heir
    }

    async fn drain(&self) {
        self.enter(Phase::Draining).await;
    }

    async fn unregister(&self) {
        self.routes.leave().await;
    }

    async fn halt(&self) {
        self.enter(Phase::Halted).await;
        let places = self.context.budget.copy_places.take(MAX_COPIES);
        self.copy_places.set(Some(places.await));
    }

    async fn close_shards(&self) {
        let shards = &self.context.shards;
        join_all((0..shards.count()).map(|shard| shards.await_shard(shard, Shard::close))).await;
    }

    async fn save_metadata(&self) {
        self.broker.groups.stop().await;
        self.broker.metadata.checkpoint().await;
    }
}
