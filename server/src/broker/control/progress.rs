//! The main thread's share in delayed messages: it starts and halts the shards' machines, saves
//! their progress, and has them clear the files that are to be retired.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use ullage_engine::deferred::Progress;
use ullage_engine::deferred::records::{HALF_TOPIC, is_carried_forward};
use ullage_engine::{Catalog, FileStart, QueueKey, QueueOffset, Volume};

use super::losses::Losses;
use crate::broker::deferred::Machines;
use crate::broker::shard::{Shard, ShardContext, ShardLog, Shards};
use crate::clock;
use crate::error::RequestError;
use crate::process::blocking;

/// A crash repeats the delayed deliveries of about this long.
pub(crate) const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// To win space, waiting messages are written again only up to this many times the bytes that are won.
const MAX_REWRITE_FACTOR: u64 = 8;
/// Finding that there is too little to win takes at most one part in this many of the time.
const SURVEY_REST_FACTOR: u32 = 100;

pub(crate) struct DeferredMessages {
    shards: Shards,
    catalog: Catalog,
    file_bytes: u32,
    losses: Rc<Losses>,
    volume: Volume,
    /// This is what the files hold.
    saved: Mutex<Option<Arc<Progress>>>,
    /// This is held while losses are between a shard and the ledger, so that no save misses them.
    collecting: Mutex<()>,
    /// Carrying was found not to pay from this file on, which holds until this time.
    futile: Cell<Option<(FileStart, Duration)>>,
}

impl DeferredMessages {
    /// Hands each shard its part of the saved progress.
    pub(crate) async fn restore(
        context: &ShardContext,
        (volume, catalog): (&Volume, &Catalog),
        losses: &Rc<Losses>,
        progress: Progress,
    ) -> Self {
        let (shards, progress) = (context.shards.clone(), Arc::new(progress));
        shards
            .on_every_shard(move |shard| shard.restore_machines(&progress))
            .await;
        Self {
            shards,
            catalog: catalog.clone(),
            file_bytes: context.settings.options.file_bytes,
            losses: Rc::clone(losses),
            volume: volume.clone(),
            saved: Mutex::new(None),
            collecting: Mutex::new(()),
            futile: Cell::default(),
        }
    }

    /// Waits for the deliveries under way, and lets no other begin.
    pub(crate) async fn halt(&self) {
        let halt = |shard| self.run_on(shard, async |machines, _| machines.halt().await);
        join_all((0..self.shards.count()).map(halt)).await;
    }

    /// Lists each delay level, with the next offset that it will deliver.
    pub(crate) async fn level_progress(&self) -> Vec<(u32, QueueOffset)> {
        self.shards.gather(|shard| shard.level_progress()).await
    }

    pub(crate) async fn open_transactions(&self) -> usize {
        let count = self.run_on(self.halves_shard(), async |machines, _| {
            machines.deferred.transactions.open_count()
        });
        count.await
    }

    pub(crate) async fn collect_losses(&self) {
        let _collecting = self.collecting.lock().await;
        self.losses
            .record(self.shards.gather(Shard::take_deferred_losses).await);
    }

    pub(crate) async fn save(&self) -> Result<(), RequestError> {
        let mut saved = self.saved.lock().await;
        let parts = self
            .shards
            .on_every_shard(|shard| shard.deferred_progress())
            .await;
        let progress = Arc::new(Progress::join(parts));
        if saved.as_ref() != Some(&progress) {
            let (volume, before, after) =
                (self.volume.clone(), saved.take(), Arc::clone(&progress));
            // What was lost is on record before the progress passes it.
            self.collect_losses().await;
            self.losses.save().await?;
            blocking(move || after.save(&volume, before.as_deref())).await?;
            *saved = Some(progress);
        }
        Ok(())
    }

    /// Finds and saves whether unfinished commits have their copies, which a retirement may delete.
    pub(crate) async fn note_copies(&self) -> Result<(), RequestError> {
        let noted = self.run_on(self.halves_shard(), async |machines, log| {
            machines.deferred.transactions.note_copies(log).await
        });
        if noted.await.map_err(RequestError::unavailable)? {
            self.save().await?;
        }
        Ok(())
    }

    /// Whether retiring some files, from `first` on, would free enough to be worth carrying their
    /// waiting messages. If the log holds little else, they would only go round and round.
    pub(crate) async fn is_worth_carrying(&self, first: FileStart) -> Result<bool, RequestError> {
        let began = clock::steady();
        if (self.futile.get()).is_some_and(|(file, until)| file == first && began < until) {
            return Ok(false);
        }
        let catalog = self.catalog.clone();
        let mut files = blocking(move || catalog.files()).await?;
        files.retain(|file| file.newest.is_some());
        let (mut record_bytes, mut waiting_bytes, mut counted) = (0, 0, HashMap::new());
        for file in files
            .iter()
            .map(|it| it.start)
            .skip_while(|&it| it != first)
        {
            let catalog = self.catalog.clone();
            let listing = Arc::new(blocking(move || catalog.listings(&[file])).await?);
            let ranges = self
                .shards
                .gather(move |shard| shard.engine.ranges_in(&listing));
            for (_, queue, range) in ranges.await {
                if is_carried_forward(&queue.topic) {
                    let from = counted
                        .insert(queue.clone(), range.end)
                        .unwrap_or(range.start);
                    let waiting =
                        self.run_on(self.shards.owner(&queue), async move |machines, log| {
                            machines
                                .deferred
                                .waiting_bytes(log, &queue, from..range.end)
                                .await
                        });
                    waiting_bytes += waiting.await.map_err(RequestError::unavailable)?;
                }
            }
            record_bytes += u64::from(self.catalog.record_bytes(file).unwrap_or(0));
            if record_bytes.saturating_sub(waiting_bytes) * MAX_REWRITE_FACTOR >= waiting_bytes {
                return Ok(true);
            }
        }
        let until = began + (clock::steady() - began) * SURVEY_REST_FACTOR;
        self.futile.set(Some((first, until)));
        Ok(false)
    }

    /// Appends again what still waits in these files, oldest first, and returns how many of them may
    /// now be retired. It stops once it has written a file's worth: that space must be won back first.
    pub(crate) async fn carry_forward(
        &self,
        files: &[FileStart],
        ranges: &[(FileStart, QueueKey, Range<QueueOffset>)],
    ) -> Result<usize, RequestError> {
        let mut by_file: HashMap<u64, Vec<_>> = HashMap::new();
        ranges.iter().for_each(|(file, queue, range)| {
            by_file.entry(file.0).or_default().push((queue, range))
        });
        let (mut cleared, mut bytes) = (0, 0);
        'files: for file in files {
            for (queue, range) in by_file.remove(&file.0).unwrap_or_default() {
                let (queue, range) = (queue.clone(), range.clone());
                let carried = self.run_on(self.shards.owner(&queue), async move |machines, log| {
                    machines.deferred.carry_forward(log, &queue, range).await
                });
                match carried.await {
                    Ok(carried) => bytes += carried,
                    Err(_) if cleared > 0 => break 'files,
                    Err(error) => return Err(RequestError::unavailable(error)),
                }
            }
            cleared += 1;
            if bytes >= self.file_bytes.into() {
                break;
            }
        }
        self.save().await?;
        Ok(cleared)
    }

    fn halves_shard(&self) -> usize {
        self.shards.owner(&QueueKey::new(HALF_TOPIC, 0))
    }

    async fn run_on<T: Send + 'static>(
        &self,
        shard: usize,
        work: impl AsyncFnOnce(&Machines, &ShardLog) -> T + Send + 'static,
    ) -> T {
        let outcome = self.shards.await_shard(shard, |shard, reply| {
            shard.spawn(async |machines, log| drop(reply.send(work(machines, log).await)));
        });
        outcome.await
    }
}
