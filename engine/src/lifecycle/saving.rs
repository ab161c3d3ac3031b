//! Saves the ledger, the consumer offsets, the leases and the machines' progress. The ledger always goes first.

use std::cell::{Ref, RefCell};
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::lock::Mutex;

use super::{Driver, Losses};
use crate::deferred::Progress;
use crate::leases::LeaseJournal;
use crate::retention::{Ledger, Loss, Reason};
use crate::{Options, QueueKey, QueueOffset, Volume, disk};

/// A crash repeats the delayed deliveries of about this long.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// With the save itself, a crash repeats the acknowledged messages of less than a second.
const LEASE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_SAVE_PAUSE: Duration = Duration::from_secs(5);

/// No borrow lives across a wait, and each file has one save at a time.
pub struct Saver<D> {
    pub(super) driver: Rc<D>,
    pub(super) volume: Volume,
    pub(super) options: Options,
    losses: RefCell<Losses>,
    saving_ledger: Mutex<()>,
    /// This is held while losses are between a shard and the ledger, so that no save of progress or
    /// of floors misses them.
    pub(super) collecting: Mutex<()>,
    /// This says whether the file lacks changes that the shards have already reported.
    are_offsets_stale: Mutex<bool>,
    saved_progress: Mutex<Option<Arc<Progress>>>,
    lease_journal: Mutex<LeaseJournal>,
}

impl<D: Driver> Saver<D> {
    pub fn new(
        driver: Rc<D>,
        volume: &Volume,
        options: Options,
        ledger: Ledger,
        lease_journal: LeaseJournal,
    ) -> Self {
        Self {
            driver,
            volume: volume.clone(),
            options,
            losses: Losses::new(ledger).into(),
            saving_ledger: Mutex::new(()),
            collecting: Mutex::new(()),
            are_offsets_stale: Mutex::new(true),
            saved_progress: Mutex::new(None),
            lease_journal: Mutex::new(lease_journal),
        }
    }

    pub fn losses(&self) -> Ref<'_, Losses> {
        self.losses.borrow()
    }

    /// Adds to the ledger in memory. The next save of any kind makes that durable.
    pub fn record(&self, losses: Vec<Loss>) {
        if !losses.is_empty() {
            let now = self.driver.now().steady;
            self.losses.borrow_mut().record(losses, now);
        }
    }

    /// Moves what the machines have lost into the ledger.
    pub async fn collect_losses(&self) {
        let _collecting = self.collecting.lock().await;
        self.record(self.driver.take_machine_losses().await);
    }

    /// Returns the floors that deleted topics have left on the shards. Their losses are in the ledger.
    pub(super) async fn collect_floors(&self) -> Vec<(QueueKey, QueueOffset)> {
        let _collecting = self.collecting.lock().await;
        let floors = super::gather(&*self.driver, |shard| {
            let deleted = shard.all_bounds().filter(|(_, it)| it.floor.0 > 0);
            Vec::from_iter(deleted.map(|(queue, it)| (queue.clone(), it.floor)))
        });
        floors.await
    }

    /// Records, durably, who had not read these ranges.
    pub(super) async fn record_unread(
        &self,
        ranges: &[(QueueKey, Range<QueueOffset>)],
        reason: Reason,
        by: Option<Arc<str>>,
    ) -> disk::Result<()> {
        let (audience, now) = (self.driver.audience().await, self.driver.now().wall);
        let losses = ranges.iter();
        let losses = losses.flat_map(|(queue, range)| audience.unread(queue, range, reason, now));
        let mut losses = Vec::from_iter(losses);
        losses.iter_mut().for_each(|loss| loss.by.clone_from(&by));
        self.record(losses);
        self.save_ledger().await
    }

    /// Records where each queue ends on a replica that leads although it was behind, unless the
    /// force of that epoch is on record. Call it before anything is appended.
    pub async fn record_forced_failover(&self, epoch: u64) -> disk::Result<()> {
        if !self.losses.borrow_mut().ledger.note_forced_epoch(epoch) {
            return Ok(());
        }
        let now = self.driver.now().wall;
        let losses =
            super::gather(&*self.driver, move |shard| {
                let ends = shard
                    .all_bounds()
                    .map(|(queue, bounds)| (queue.clone(), bounds.end));
                Vec::from_iter(ends.map(|(queue, end)| {
                    Loss::new(None, queue, end..end, Reason::ForcedFailover, now)
                }))
            });
        self.record(losses.await);
        self.losses.borrow_mut().is_unsaved = true;
        self.save_ledger().await
    }

    pub(super) async fn save_ledger(&self) -> disk::Result<()> {
        (self.losses.borrow_mut()).warn_of_unlisted(self.driver.now().steady);
        let _saving = self.saving_ledger.lock().await;
        if !std::mem::take(&mut self.losses.borrow_mut().is_unsaved) {
            return Ok(());
        }
        let ledger = self.losses().ledger.contents();
        let outcome = self.write(move |volume| ledger.save(volume)).await;
        outcome.inspect_err(|_| self.losses.borrow_mut().is_unsaved = true)
    }

    /// Waits a while for the followers, and says whether a failover would keep all that was saved.
    pub async fn confirm(&self) -> bool {
        let sleep = |span| self.driver.sleep(span);
        self.volume.feed().confirm(sleep).await
    }

    pub async fn save_offsets(&self) -> disk::Result<()> {
        let mut is_stale = self.are_offsets_stale.lock().await;
        *is_stale |= self.driver.take_offsets_changed().await;
        if !*is_stale {
            self.save_ledger().await?;
            return self.save_leases().await;
        }
        let write_offsets = self.driver.snapshot_offsets().await;
        // An offset must not be saved past what was stepped over before the record of that is.
        self.save_ledger().await?;
        // Leases that a reset has ended would otherwise come back, and take the offset along.
        let leases = self.save_leases().await;
        self.write(write_offsets).await?;
        *is_stale = false;
        leases
    }

    async fn save_leases(&self) -> disk::Result<()> {
        let journal = &mut *self.lease_journal.lock().await;
        loop {
            let leases = self.driver.take_unsaved_leases(journal.needs_all()).await;
            if leases.is_empty() && !journal.is_stale() {
                return Ok(());
            }
            let (mut moved, volume) = (journal.take(), self.volume.clone());
            self.save_ledger().await?;
            let save = self.driver.blocking(move || {
                let is_saved = match moved.needs_all() {
                    true => moved.save_all(&volume, &leases).map(|()| true),
                    false => Ok(moved.append(&leases)),
                };
                (moved, is_saved)
            });
            let is_saved;
            (*journal, is_saved) = save.await;
            if is_saved? {
                return Ok(());
            }
        }
    }

    pub(super) async fn save_progress(&self) -> disk::Result<()> {
        let mut saved = self.saved_progress.lock().await;
        let part = |shard| (self.driver).on_machines(shard, async |it, _| it.progress());
        let parts = join_all((0..self.options.shards).map(part)).await;
        let progress = Arc::new(Progress::join(parts));
        if saved.as_ref() != Some(&progress) {
            let (before, after) = (saved.take(), Arc::clone(&progress));
            // What was lost is on record before the progress passes it.
            self.collect_losses().await;
            self.save_ledger().await?;
            self.write(move |volume| after.save(volume, before.as_deref()))
                .await?;
            *saved = Some(progress);
        }
        Ok(())
    }

    pub async fn keep_saving_offsets(&self, interval: Duration) {
        let save = async || self.save_offsets().await;
        self.keep_saving(interval, "consumer offsets", save).await;
    }

    pub async fn keep_saving_progress(&self) {
        let (what, save) = ("the progress of delayed messages", async || {
            self.save_progress().await
        });
        self.keep_saving(PROGRESS_INTERVAL, what, save).await;
    }

    /// A save costs what changed, so unlike the others it does not wait longer after a slow one.
    pub async fn keep_saving_leases(&self) {
        let (what, save) = ("the leases of POP groups", async || {
            self.save_leases().await
        });
        (self.keep_saving_within(LEASE_INTERVAL..=LEASE_INTERVAL, what, save)).await;
    }

    /// Calls `save` for ever, and logs when it begins to fail.
    pub async fn keep_saving(
        &self,
        interval: Duration,
        what: &str,
        save: impl AsyncFn() -> disk::Result<()>,
    ) {
        let pauses = interval..=interval.max(MAX_SAVE_PAUSE);
        self.keep_saving_within(pauses, what, save).await;
    }

    async fn keep_saving_within(
        &self,
        pauses: RangeInclusive<Duration>,
        what: &str,
        save: impl AsyncFn() -> disk::Result<()>,
    ) {
        let (mut was_failing, mut took) = (false, Duration::ZERO);
        loop {
            // A file that has grown large is saved less often, so that it does not take the disk over.
            let pause = (took * 10).clamp(*pauses.start(), *pauses.end());
            self.driver.sleep(pause).await;
            let began = self.driver.now().steady;
            let failure = save().await.err();
            took = self.driver.now().steady - began;
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                tracing::error!("cannot save {what}: {error}; this will be tried again");
            }
            was_failing = failure.is_some();
        }
    }

    pub(super) async fn write(
        &self,
        write: impl FnOnce(&Volume) -> disk::Result<()> + Send + 'static,
    ) -> disk::Result<()> {
        let volume = self.volume.clone();
        self.driver.blocking(move || write(&volume)).await
    }
}
