//! The order of steps that keeps the store's promises across threads: at a start, in each save, in
//! a round of retention, at a topic's deletion and at a stop.
//!
//! The server and the simulation both run this code, on one thread, each through its own [`Driver`].
//! One rule shapes all of it: a loss is durable in the ledger before anything that hides it is.

mod carry;
mod clock;
mod contents;
mod delete_topic;
mod losses;
mod retire;
mod saving;
mod start;
mod stop;

use std::time::Duration;

pub use delete_topic::drop_messages;
pub use losses::Losses;
pub use retire::Rounds;
pub use saving::Saver;
pub use start::{SavedState, start};
pub use stop::{Service, stop};

use crate::deferred::{Deferred, LogAccess, RetryableError};
use crate::disk::{self, DiskError};
use crate::leases::SavedLeases;
use crate::retention::{Audience, Loss, Policy, Proposal, Survey};
use crate::{Now, ReadError, SegmentManager, Shard, Volume};

/// Writes the consumer offsets as they were at one moment. It blocks.
pub type OffsetsWriter = Box<dyn FnOnce(&Volume) -> disk::Result<()> + Send>;

/// All that these steps need of a broker: its threads, its consumers and its disk.
#[expect(async_fn_in_trait, reason = "it is used on one thread")]
pub trait Driver {
    type AppendToken: 'static;
    type ReadToken: 'static;
    type Log: LogAccess;

    fn now(&self) -> Now;

    /// With a span of zero, it lets the other tasks run.
    async fn sleep(&self, span: Duration);

    /// Runs `work` on a thread that may block.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T;

    /// Returns once the shards have been sent the call's effects.
    async fn on_segment_manager<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut SegmentManager) -> T + Send + 'static,
    ) -> T;

    /// The answers come in the order of the shards.
    async fn on_every_shard<T: Send + 'static>(
        &self,
        call: impl Fn(&mut Shard<Self::AppendToken, Self::ReadToken>) -> T + Clone + Send + 'static,
    ) -> Vec<T>;

    /// Runs `work` as a task beside one shard's machines.
    async fn on_machines<T: Send + 'static>(
        &self,
        shard: usize,
        work: impl AsyncFnOnce(&Deferred, &Self::Log) -> T + Send + 'static,
    ) -> T;

    /// Takes what the machines have given to [`LogAccess::record_loss`].
    async fn take_machine_losses(&self) -> Vec<Loss>;

    /// Says who reads what. It may leave out the queues' starts.
    async fn audience(&self) -> Audience;

    /// Says whether a consumer offset has changed since the last call.
    async fn take_offsets_changed(&self) -> bool;

    async fn snapshot_offsets(&self) -> OffsetsWriter;

    /// Joins what [`LeaseTable::take_unsaved`](crate::leases::LeaseTable::take_unsaved) says on every shard.
    async fn take_unsaved_leases(&self, all: bool) -> Vec<SavedLeases>;

    /// The leases go with them.
    async fn forget_offsets(&self, topic: &str);

    /// Measures the disk, the log and the trash.
    async fn survey(&self) -> disk::Result<Survey>;

    /// Is called just before files go to the reclaimer, whose pace can then be set.
    fn before_retiring(&self, policy: &Policy, survey: &Survey, proposal: &Proposal);
}

#[derive(Debug, thiserror::Error)]
pub enum LifecycleError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Machine(#[from] RetryableError),
}

/// Returns the items that all shards list, together.
async fn gather<D: Driver, T: Send + 'static>(
    driver: &D,
    list: impl Fn(&mut Shard<D::AppendToken, D::ReadToken>) -> Vec<T> + Clone + Send + 'static,
) -> Vec<T> {
    let lists = driver.on_every_shard(list).await;
    lists.into_iter().flatten().collect()
}
