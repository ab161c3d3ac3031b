//! A clean stop: takes no more work, finishes what was begun, and saves what is left.

use std::time::Duration;

use futures_util::future::join_all;

use super::Control;
use crate::broker::node::MAX_COPIES;
use crate::broker::shard::{Phase, Shard};

/// How long producers get to end their open transactions. The rest are checked after the next start.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1);
const COMMIT_POLL: Duration = Duration::from_millis(20);

impl Control {
    pub(in crate::broker) async fn stop(&self) -> anyhow::Result<()> {
        self.enter(Phase::Draining).await;
        tokio::join!(self.registrar.leave(), self.await_commits());
        self.enter(Phase::Halted).await;
        let _all_copied = self.node.copy_room.acquire_many(MAX_COPIES).await;
        self.deferred.halt().await;

        let shards = 0..self.node.options.shards;
        join_all(shards.map(|shard| self.node.await_shard(shard, Shard::close))).await;
        let offsets = self.save_offsets().await;
        self.clients.stop().await;
        self.metadata.checkpoint().await;
        Ok(offsets.and(self.deferred.save(&self.losses).await)?)
    }

    async fn enter(&self, phase: Phase) {
        self.node
            .on_every_shard(move |shard| shard.phase = phase)
            .await;
    }

    async fn await_commits(&self) {
        let deadline = self.node.clock.steady() + COMMIT_TIMEOUT;
        loop {
            // Halves that were just acknowledged take a moment to be counted.
            tokio::time::sleep(COMMIT_POLL).await;
            let open = self.deferred.open_transactions().await;
            if open == 0 || self.node.clock.steady() >= deadline {
                return;
            }
        }
    }
}
