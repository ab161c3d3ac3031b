//! Has the machines clear the files that are to be retired of what still waits in them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Driver, LifecycleError, Rounds, gather};
use crate::deferred::records::{HALF_TOPIC, is_carried_forward};
use crate::retention::{Decision, Obstacle, Proposal, Ranges, Reason};
use crate::{FileStart, shard_of};

/// To win space, waiting messages are written again only up to this many times the bytes that are won.
const MAX_REWRITE_FACTOR: u64 = 8;
/// Finding that there is too little to win takes at most one part in this many of the time.
const SURVEY_REST_FACTOR: u32 = 100;

impl<D: Driver> Rounds<D> {
    /// Carries pending messages out of the files, and cuts the decision to those that are clear.
    pub(super) async fn carry_pending(&self, plan: Proposal) -> Result<Decision, LifecycleError> {
        let (mut decision, mut ranges) = (plan.decision, plan.ranges);
        ranges.retain(|(_, queue, _)| is_carried_forward(&queue.topic));
        if ranges.is_empty() {
            return Ok(decision);
        }
        if let Some(first) = decision.retire.first()
            && first.reason != Reason::Expired
            && !self.is_worth_carrying(first.file.start).await?
        {
            let why = "the log holds little else, so that would free too little";
            decision.retire.clear();
            (decision.obstacle).get_or_insert(Obstacle::Pending(why.to_owned()));
            return Ok(decision);
        }
        let files = decision.files();
        let cleared = self.carry_forward(&files, ranges).await;
        let cleared = cleared.unwrap_or_else(|error| {
            decision.obstacle = Some(Obstacle::Pending(error.to_string()));
            0
        });
        decision.retire.truncate(cleared);
        if (1..files.len()).contains(&cleared) {
            self.is_unfinished.set(true);
            self.hurry();
        }
        Ok(decision)
    }

    /// Finds and saves whether unfinished commits have their copies, which a retirement may delete.
    pub(super) async fn note_copies(&self) -> Result<(), LifecycleError> {
        let shard = shard_of(HALF_TOPIC, 0, self.saver.options.shards);
        let noted = (self.saver.driver).on_machines(shard, async |machines, log| {
            machines.transactions.note_copies(log).await
        });
        if noted.await? {
            self.saver.save_progress().await?;
        }
        Ok(())
    }

    /// Says whether retiring some files, from `first` on, would free enough to be worth carrying
    /// their waiting messages. If the log holds little else, they would only go round and round.
    async fn is_worth_carrying(&self, first: FileStart) -> Result<bool, LifecycleError> {
        let driver = &*self.saver.driver;
        let began = driver.now().steady;
        if (self.futile.get()).is_some_and(|(file, until)| file == first && began < until) {
            return Ok(false);
        }
        let catalog = self.catalog.clone();
        let files = driver.blocking(move || catalog.files()).await?;
        let sealed = files.iter().filter(|file| file.newest.is_some());
        let (mut record_bytes, mut waiting_bytes, mut counted) = (0, 0, HashMap::new());
        for file in sealed.map(|it| it.start).skip_while(|&it| it != first) {
            let catalog = self.catalog.clone();
            let listing = Arc::new(driver.blocking(move || catalog.listings(&[file])).await?);
            let mut ranges = gather(driver, move |shard| shard.ranges_in(&listing)).await;
            ranges.retain(|(_, queue, _)| is_carried_forward(&queue.topic));
            for (_, queue, range) in ranges {
                let from = counted.insert(queue.clone(), range.end);
                let range = from.unwrap_or(range.start)..range.end;
                let shard = queue.shard(self.saver.options.shards);
                let waiting = driver.on_machines(shard, async move |machines, log| {
                    machines.waiting_bytes(log, &queue, range).await
                });
                waiting_bytes += waiting.await?;
            }
            record_bytes += u64::from(self.catalog.record_bytes(file).unwrap_or(0));
            if record_bytes.saturating_sub(waiting_bytes) * MAX_REWRITE_FACTOR >= waiting_bytes {
                return Ok(true);
            }
        }
        let until = began + (driver.now().steady - began) * SURVEY_REST_FACTOR;
        self.futile.set(Some((first, until)));
        Ok(false)
    }

    /// Appends again what still waits in these files, oldest first, and returns how many of them may
    /// now be retired. It stops once it has written a file's worth: that space must be won back first.
    async fn carry_forward(
        &self,
        files: &[FileStart],
        ranges: Ranges,
    ) -> Result<usize, LifecycleError> {
        let (saver, mut by_file) = (&self.saver, BTreeMap::<_, Vec<_>>::new());
        for (file, queue, range) in ranges {
            by_file.entry(file).or_default().push((queue, range));
        }
        let (mut cleared, mut bytes) = (0, 0);
        'files: for file in files {
            for (queue, range) in by_file.remove(file).unwrap_or_default() {
                let shard = queue.shard(saver.options.shards);
                let carried = saver.driver.on_machines(shard, async move |machines, log| {
                    machines.carry_forward(log, &queue, range).await
                });
                match carried.await {
                    Err(_) if cleared > 0 => break 'files,
                    carried => bytes += carried?,
                }
            }
            cleared += 1;
            if bytes >= saver.options.file_bytes.into() {
                break;
            }
        }
        saver.save_progress().await?;
        Ok(cleared)
    }
}
