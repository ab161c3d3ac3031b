//! A clean stop: takes no more work, finishes what was begun, and saves what is left.

use std::time::Duration;

use futures_util::future::{join, join_all};

use super::{Driver, Saver};
use crate::deferred::records::HALF_TOPIC;
use crate::{disk, shard_of};

/// Producers get this long to end their open transactions. The rest are checked after the next start.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1);
const COMMIT_POLL: Duration = Duration::from_millis(20);

/// The steps of a stop that concern a broker's clients, in the order in which they are taken.
#[expect(async_fn_in_trait, reason = "it is used on one thread")]
pub trait Service {
    /// Says whether another broker gets the requests that end open transactions.
    fn has_heir(&self) -> bool;

    /// Refuses new sends, and still takes the requests that finish earlier ones.
    async fn drain(&self);

    /// Has the routes lead clients elsewhere.
    async fn unregister(&self);

    /// Refuses all that would append, and waits for the resolutions and send-backs under way.
    async fn halt(&self);

    /// Closes each shard, to consumer offsets too, and waits until its last write has ended.
    async fn close_shards(&self);

    /// Saves what the broker keeps outside the engine.
    async fn save_metadata(&self);
}

/// Afterwards the segment manager needs one more tick, which seals the last files.
pub async fn stop<D: Driver>(saver: &Saver<D>, service: &impl Service) -> disk::Result<()> {
    service.drain().await;
    match service.has_heir() {
        true => service.unregister().await,
        false => drop(join(service.unregister(), await_commits(saver)).await),
    }
    service.halt().await;
    let halt = |shard| (saver.driver).on_machines(shard, async |it, _| it.halt().await);
    join_all((0..saver.options.shards).map(halt)).await;
    service.close_shards().await;
    let offsets = saver.save_offsets().await;
    service.save_metadata().await;
    offsets.and(saver.save_progress().await)
}

async fn await_commits<D: Driver>(saver: &Saver<D>) {
    let (driver, shard) = (&saver.driver, shard_of(HALF_TOPIC, 0, saver.options.shards));
    let deadline = driver.now().steady + COMMIT_TIMEOUT;
    loop {
        // Halves that were just acknowledged take a moment to be counted.
        driver.sleep(COMMIT_POLL).await;
        let open = driver.on_machines(shard, async |it, _| it.transactions.open_count());
        if open.await == 0 || driver.now().steady >= deadline {
            return;
        }
    }
}
