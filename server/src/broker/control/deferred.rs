//! The main thread's share in delayed messages: it starts and halts the shards' machines, saves
//! their progress, and has them clear the files that are to be retired.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use ullage_engine::deferred::Progress;
use ullage_engine::deferred::records::{HALF_TOPIC, is_carried_forward};
use ullage_engine::{FileStart, QueueKey, QueueOffset, Volume};

use super::losses::Losses;
use crate::broker::deferred::Machines;
use crate::broker::node::{Node, blocking};
use crate::broker::peer::Peer;
use crate::broker::refused::Refused;
use crate::broker::shard::{Shard, ShardLog};

/// A crash repeats the delayed deliveries of about this long.
pub(super) const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// To win space, waiting messages are written again only up to this many times the bytes that are won.
const MAX_REWRITE_FACTOR: u64 = 8;
/// Finding that there is too little to win takes at most one part in this many of the time.
const SURVEY_REST_FACTOR: u32 = 100;

pub(super) struct DeferredMessages {
    node: Arc<Node>,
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
    pub(super) async fn restore(node: &Arc<Node>, volume: &Volume, progress: Progress) -> Self {
        let progress = Arc::new(progress);
        node.on_every_shard(move |shard| shard.restore_machines(&progress))
            .await;
        Self {
            node: Arc::clone(node),
            volume: volume.clone(),
            saved: Mutex::new(None),
            collecting: Mutex::new(()),
            futile: Cell::default(),
        }
    }

    /// `pick` finds the producer that a group's next check goes to. It is called on a shard.
    pub(super) async fn start(
        &self,
        pick: impl AsyncFn(Arc<str>) -> Option<Arc<Peer>> + Clone + Send + 'static,
    ) {
        let start = move |shard: &mut Shard| shard.start_machines(pick.clone());
        self.node.on_every_shard(start).await;
    }

    /// Waits for the deliveries under way, and lets no other begin.
    pub(super) async fn halt(&self) {
        let halt = |shard| self.run_on(shard, async |machines, _| machines.halt().await);
        join_all((0..self.node.options.shards).map(halt)).await;
    }

    pub(super) async fn open_transactions(&self) -> usize {
        let count = self.run_on(self.halves_shard(), async |machines, _| {
            machines.deferred.transactions.open_count()
        });
        count.await
    }

    pub(super) async fn keep_collecting_losses(&self, ledger: &Losses) {
        loop {
            self.node.deferred_lost.notified().await;
            self.collect_losses(ledger).await;
        }
    }

    async fn collect_losses(&self, ledger: &Losses) {
        let _collecting = self.collecting.lock().await;
        ledger.record(self.node.gather(Shard::take_deferred_losses).await);
    }

    pub(super) async fn save(&self, ledger: &Losses) -> Result<(), Refused> {
        let mut saved = self.saved.lock().await;
        let parts = self
            .node
            .on_every_shard(|shard| shard.deferred_progress())
            .await;
        let progress = Arc::new(Progress::join(parts));
        if saved.as_ref() != Some(&progress) {
            let (volume, before, after) =
                (self.volume.clone(), saved.take(), Arc::clone(&progress));
            // What was lost is on record before the progress passes it.
            self.collect_losses(ledger).await;
            ledger.save().await?;
            blocking(move || after.save(&volume, before.as_deref())).await?;
            *saved = Some(progress);
        }
        Ok(())
    }

    /// Finds and saves whether unfinished commits have their copies, which a retirement may delete.
    pub(super) async fn note_copies(&self, ledger: &Losses) -> Result<(), Refused> {
        let noted = self.run_on(self.halves_shard(), async |machines, log| {
            machines.deferred.transactions.note_copies(log).await
        });
        if noted.await.map_err(Refused::unavailable)? {
            self.save(ledger).await?;
        }
        Ok(())
    }

    /// Whether retiring some files, from `first` on, would free enough to be worth carrying their
    /// waiting messages. If the log holds little else, they would only go round and round.
    pub(super) async fn is_worth_carrying(&self, first: FileStart) -> Result<bool, Refused> {
        let (node, began) = (&*self.node, self.node.clock.steady());
        if (self.futile.get()).is_some_and(|(file, until)| file == first && began < until) {
            return Ok(false);
        }
        let catalog = node.catalog.clone();
        let mut files = blocking(move || catalog.files()).await?;
        files.retain(|file| file.newest.is_some());
        let (mut record_bytes, mut waiting_bytes, mut counted) = (0, 0, HashMap::new());
        for file in files
            .iter()
            .map(|it| it.start)
            .skip_while(|&it| it != first)
        {
            let catalog = node.catalog.clone();
            let listing = Arc::new(blocking(move || catalog.listings(&[file])).await?);
            let ranges = node.gather(move |shard| shard.engine.ranges_in(&listing));
            for (_, queue, range) in ranges.await {
                if is_carried_forward(&queue.topic) {
                    let from = counted
                        .insert(queue.clone(), range.end)
                        .unwrap_or(range.start);
                    let waiting = self.run_on(node.owner(&queue), async move |machines, log| {
                        machines
                            .deferred
                            .waiting_bytes(log, &queue, from..range.end)
                            .await
                    });
                    waiting_bytes += waiting.await.map_err(Refused::unavailable)?;
                }
            }
            record_bytes += u64::from(node.catalog.record_bytes(file).unwrap_or(0));
            if record_bytes.saturating_sub(waiting_bytes) * MAX_REWRITE_FACTOR >= waiting_bytes {
                return Ok(true);
            }
        }
        let until = began + (node.clock.steady() - began) * SURVEY_REST_FACTOR;
        self.futile.set(Some((first, until)));
        Ok(false)
    }

    /// Appends again what still waits in these files, oldest first, and returns how many of them may
    /// now be retired. It stops once it has written a file's worth: that space must be won back first.
    pub(super) async fn carry_forward(
        &self,
        files: &[FileStart],
        ranges: &[(FileStart, QueueKey, Range<QueueOffset>)],
        ledger: &Losses,
    ) -> Result<usize, Refused> {
        let mut by_file: HashMap<u64, Vec<_>> = HashMap::new();
        ranges.iter().for_each(|(file, queue, range)| {
            by_file.entry(file.0).or_default().push((queue, range))
        });
        let (mut cleared, mut bytes) = (0, 0);
        'files: for file in files {
            for (queue, range) in by_file.remove(&file.0).unwrap_or_default() {
                let (queue, range) = (queue.clone(), range.clone());
                let carried = self.run_on(self.node.owner(&queue), async move |machines, log| {
                    machines.deferred.carry_forward(log, &queue, range).await
                });
                match carried.await {
                    Ok(carried) => bytes += carried,
                    Err(_) if cleared > 0 => break 'files,
                    Err(error) => return Err(Refused::unavailable(error)),
                }
            }
            cleared += 1;
            if bytes >= self.node.options.file_bytes.into() {
                break;
            }
        }
        self.save(ledger).await?;
        Ok(cleared)
    }

    fn halves_shard(&self) -> usize {
        self.node.owner(&QueueKey::new(HALF_TOPIC, 0))
    }

    async fn run_on<T: Send + 'static>(
        &self,
        shard: usize,
        work: impl AsyncFnOnce(&Machines, &ShardLog) -> T + Send + 'static,
    ) -> T {
        let outcome = self.node.await_shard(shard, |shard, reply| {
            shard.spawn(async |machines, log| drop(reply.send(work(machines, log).await)));
        });
        outcome.await
    }
}
