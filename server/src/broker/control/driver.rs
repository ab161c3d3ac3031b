//! Lets the engine's lifecycle reach the threads, the consumers and the disk of this broker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ullage_dialect::json;
use ullage_engine::deferred::Deferred;
use ullage_engine::disk::{self, DiskError, Space};
use ullage_engine::leases::SavedLeases;
use ullage_engine::lifecycle::{self, Driver, OffsetsWriter};
use ullage_engine::retention::{Audience, Loss, Policy, Proposal, Survey};
use ullage_engine::{Catalog, Now, SavedFile, SegmentManager, Volume};

use super::offsets::OffsetTable;
use super::readers::Readers;
use crate::broker::gate::SendGate;
use crate::broker::housekeeping::{Mailboxes, ReclaimerHandle};
use crate::broker::shard::{Appending, Reading, Shard, ShardLog, Shards};
use crate::{clock, process};

pub(super) type Saver = lifecycle::Saver<StoreDriver>;

pub(crate) struct StoreDriver {
    pub(super) shards: Shards,
    pub(super) housekeeping: Mailboxes,
    pub(super) reclaimer: ReclaimerHandle,
    pub(super) gate: Arc<SendGate>,
    pub(super) volume: Volume,
    pub(super) catalog: Catalog,
    pub(super) readers: Readers,
}

impl StoreDriver {
    pub(super) fn steer_reclaimer(&self, policy: &Policy, space: Space) {
        let starved = self.gate.is_starved.load(Relaxed);
        (self.reclaimer).set_urgency(policy.urgency(space, starved, clock::now()));
    }
}

impl Driver for StoreDriver {
    type AppendToken = Appending;
    type ReadToken = Reading;
    type Log = ShardLog;

    fn now(&self) -> Now {
        clock::now()
    }

    async fn sleep(&self, span: Duration) {
        clock::sleep(span).await;
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        process::blocking(work).await
    }

    async fn on_segment_manager<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut SegmentManager) -> T + Send + 'static,
    ) -> T {
        self.housekeeping.on_segment_manager(call).await
    }

    async fn on_every_shard<T: Send + 'static>(
        &self,
        call: impl Fn(&mut ullage_engine::Shard<Appending, Reading>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        (self.shards.on_every_shard(move |it| call(&mut it.engine))).await
    }

    async fn on_machines<T: Send + 'static>(
        &self,
        shard: usize,
        work: impl AsyncFnOnce(&Deferred, &ShardLog) -> T + Send + 'static,
    ) -> T {
        let outcome = self.shards.await_shard(shard, |shard, reply| {
            shard.spawn(async |machines, log| drop(reply.send(work(machines, log).await)));
        });
        outcome.await
    }

    async fn take_machine_losses(&self) -> Vec<Loss> {
        self.shards.gather(Shard::take_deferred_losses).await
    }

    async fn audience(&self) -> Audience {
        self.readers.audience().await
    }

    async fn take_offsets_changed(&self) -> bool {
        let answers = self.shards.on_every_shard(|it| it.offsets.take_changed());
        answers.await.contains(&true)
    }

    async fn snapshot_offsets(&self) -> OffsetsWriter {
        let offsets = self.readers.queues.committed(|_| true).await;
        Box::new(|volume| {
            SavedFile::new(volume, OffsetTable::FILE).save(&json::to_vec(&OffsetTable::of(offsets)))
        })
    }

    async fn take_unsaved_leases(&self, all: bool) -> Vec<SavedLeases> {
        let take = move |it: &mut Shard| it.offsets.leases.take_unsaved(all, clock::now());
        self.shards.gather(take).await
    }

    async fn forget_offsets(&self, topic: &str) {
        let name = Arc::<str>::from(topic);
        let forget = move |it: &mut Shard| it.offsets.remove(|_, queue| queue.topic == name);
        self.shards.on_every_shard(forget).await;
    }

    async fn survey(&self) -> disk::Result<Survey> {
        let (volume, catalog) = (self.volume.clone(), self.catalog.clone());
        // Read in this order, a writer and the reclaimer both make the store's share look larger,
        // and never that of other programs.
        let trash_bytes = self.reclaimer.backlog().await.bytes;
        let measure = move || Ok::<_, DiskError>((volume.space()?, catalog.files()?));
        let (space, files) = process::blocking(measure).await?;
        Ok(Survey {
            space,
            files,
            trash_bytes,
            starved: self.gate.is_starved.load(Relaxed),
            requested: false,
        })
    }

    fn before_retiring(&self, policy: &Policy, survey: &Survey, _: &Proposal) {
        self.steer_reclaimer(policy, survey.space);
    }
}
