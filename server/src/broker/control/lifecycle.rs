//! Starts the work that goes on for as long as the broker runs, and stops it cleanly.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use ullage_engine::Report;
use ullage_engine::retention::Reason;

use super::Broker;
use super::progress::SAVE_INTERVAL;
use crate::broker::budget::MAX_COPIES;
use crate::broker::groups::SUBSCRIPTIONS_FILE;
use crate::broker::recent::{RecentBoundary, RecentLog};
use crate::broker::routes::Routes;
use crate::broker::shard::{ControlCommand, Creation, Phase, Shard, ShardContext};
use crate::clock;
use crate::error::RequestError;

/// How long producers get to end their open transactions. The rest are checked after the next start.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1);
const COMMIT_POLL: Duration = Duration::from_millis(20);

const MAX_SAVE_PAUSE: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

impl Broker {
    /// Once this returns, clients may be let in.
    pub(crate) async fn start(
        self: &Rc<Self>,
        context: &ShardContext,
        report: &Report,
        commands: mpsc::UnboundedReceiver<ControlCommand>,
    ) -> anyhow::Result<()> {
        let recent = RecentLog::new(context.recent.limit_bytes, &self.readers.catalog.files()?);
        context.recent.follow(&recent);
        // Made now, while there is room, these files can be saved again on a full disk.
        for outcome in [self.offsets.save().await, self.deferred.save().await] {
            if let Err(error) = outcome {
                tracing::warn!("{error}");
            }
        }
        if !report.missing.is_empty() {
            self.readers
                .record_unread(&report.missing, Reason::Missing, None)
                .await?;
        }
        context
            .housekeeping
            .on_segment_manager(ullage_engine::SegmentManager::tick)
            .await;
        self.retention.check_space().await?;
        context
            .shards
            .on_every_shard(|shard| shard.start_machines())
            .await;

        let (boundary, interval) = (
            Arc::clone(&context.recent),
            context.settings.initial.offset_save_interval,
        );
        self.spawn(async move |it| it.serve_shards(commands, recent, &boundary).await);
        self.spawn(async |it| {
            keep_saving(
                SAVE_INTERVAL,
                "the progress of delayed messages",
                async || it.deferred.save().await,
            )
            .await
        });
        self.spawn(async move |it| {
            keep_saving(interval, "consumer offsets", async || {
                it.offsets.save().await
            })
            .await
        });
        self.spawn(async move |it| {
            keep_saving(interval, SUBSCRIPTIONS_FILE, async || {
                Ok(it.groups.remembered.save().await?)
            })
            .await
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
                ControlCommand::Lost(losses) => self.losses.record(losses),
                ControlCommand::DeferredLost => {
                    self.spawn(async |it| it.deferred.collect_losses().await)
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

    async fn keep_sweeping(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.groups.expire();
            self.first_offsets.expire(clock::steady());
        }
    }

    /// Takes no more work, finishes what was begun, and saves what is left.
    pub(crate) async fn stop(&self, context: &ShardContext, routes: &Routes) -> anyhow::Result<()> {
        let shards = &context.shards;
        let enter = |phase| shards.on_every_shard(move |shard| shard.phase = phase);
        enter(Phase::Draining).await;
        tokio::join!(routes.leave(), self.await_commits());
        enter(Phase::Halted).await;
        let _all_copied = context.budget.copy_places.take(MAX_COPIES).await;
        self.deferred.halt().await;

        join_all((0..shards.count()).map(|shard| shards.await_shard(shard, Shard::close))).await;
        let offsets = self.offsets.save().await;
        self.groups.stop().await;
        self.metadata.checkpoint().await;
        Ok(offsets.and(self.deferred.save().await)?)
    }

    async fn await_commits(&self) {
        let deadline = clock::steady() + COMMIT_TIMEOUT;
        loop {
            // Halves that were just acknowledged take a moment to be counted.
            tokio::time::sleep(COMMIT_POLL).await;
            let open = self.deferred.open_transactions().await;
            if open == 0 || clock::steady() >= deadline {
                return;
            }
        }
    }
}

async fn keep_saving(
    interval: Duration,
    what: &str,
    save: impl AsyncFn() -> Result<(), RequestError>,
) {
    let (mut was_failing, mut took) = (false, Duration::ZERO);
    loop {
        // A file that has grown large is saved less often, so that it does not take the disk over.
        tokio::time::sleep(interval.max((took * 10).min(MAX_SAVE_PAUSE))).await;
        let began = tokio::time::Instant::now();
        let failure = save().await.err();
        took = began.elapsed();
        if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
            tracing::error!("cannot save {what}: {error}; this will be tried again");
        }
        was_failing = failure.is_some();
    }
}
