//! A start: loads what the last run saved, recovers the store, and records what it has lost.

use super::{Driver, Rounds};
use crate::deferred::Progress;
use crate::leases::{LeaseJournal, SavedLeases};
use crate::retention::{Ledger, Reason};
use crate::{OpenError, Options, QueueKey, QueueOffset, Report, SavedError, SegmentManager};
use crate::{Store, Volume, disk};

pub struct SavedState {
    pub progress: Progress,
    /// These are the names of the progress's files that were not found.
    pub missing_progress: Vec<&'static str>,
    pub ledger: Ledger,
    pub lease_journal: LeaseJournal,
    /// Where a group has leases, they say where it stands, and not its saved offset.
    pub leases: Vec<SavedLeases>,
}

impl SavedState {
    pub fn load(volume: &Volume) -> Result<Self, SavedError> {
        let (progress, missing_progress) = Progress::load(volume)?;
        let (lease_journal, leases) = LeaseJournal::load(volume)?;
        Ok(Self {
            lease_journal,
            leases,
            progress,
            missing_progress,
            ledger: Ledger::load(volume)?,
        })
    }

    /// Recovers the store so that no offset which a consumer or a machine has passed is given out again.
    pub fn open_store(
        &self,
        volume: &Volume,
        options: Options,
        consumer_offsets: impl IntoIterator<Item = (QueueKey, QueueOffset)>,
    ) -> Result<Store, OpenError> {
        let passed = consumer_offsets.into_iter().chain(self.progress.offsets());
        let lent = self.leases.iter().map(|it| (it.queue.clone(), it.next()));
        Store::open(volume, options, passed.chain(lent))
    }
}

/// Call this once the shards have their consumer offsets and their machines. Until it returns, no
/// request may be served and no machine run, and the segment manager must be given nothing to do.
pub async fn start<D: Driver>(rounds: &Rounds<D>, report: &Report) -> disk::Result<()> {
    let saver = &*rounds.saver;
    rounds.observe_start().await?;
    // Made now, while there is room, these files can be saved again on a full disk.
    for outcome in [saver.save_offsets().await, saver.save_progress().await] {
        if let Err(error) = outcome {
            tracing::warn!("{error}");
        }
    }
    if !report.missing.is_empty() {
        (saver.record_unread(&report.missing, Reason::Missing, None)).await?;
    }
    // The first checkpoint forgets what was missing, so it comes after the record of that.
    saver.driver.on_segment_manager(SegmentManager::tick).await;
    Ok(())
}
