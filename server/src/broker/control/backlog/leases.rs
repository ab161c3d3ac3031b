//! Counts the backlog of a queue that a group pops: what is in flight, and what was never delivered.

use std::ops::Range;
use std::sync::Arc;

use ullage_engine::QueueOffset;

use super::Backlogs;
use super::count::{Count, Counter, Purpose};
use super::facts::{Facts, Queue};
use crate::broker::shard::Shards;

/// The messages of a range that a group has yet to handle.
pub(super) struct Owed {
    pub(super) in_flight: u64,
    pub(super) first_in_flight: Option<QueueOffset>,
    pub(super) undelivered: Count,
    /// So many were acknowledged or stepped over.
    pub(super) finished: u64,
}

impl Backlogs {
    /// In a queue that is pulled, all of them count as undelivered.
    pub(super) async fn owed(
        &self,
        (facts, queue): (&Facts, &Queue),
        range: Range<QueueOffset>,
        (counter, purpose): (&Counter<'_, Shards>, Purpose),
    ) -> Owed {
        let next = queue
            .pop
            .map_or(range.start, |it| it.next.min(range.end).max(range.start));
        let (in_flight, first_in_flight) = self.leases_in(facts, queue, range.start..next).await;
        Owed {
            in_flight,
            first_in_flight,
            undelivered: counter
                .count(facts, queue.id, next..range.end, purpose)
                .await,
            finished: (next - range.start).saturating_sub(in_flight),
        }
    }

    /// Counts the messages in flight, and returns the first. Only a range that cuts through them
    /// costs a call to the shard.
    pub(super) async fn leases_in(
        &self,
        facts: &Facts,
        queue: &Queue,
        range: Range<QueueOffset>,
    ) -> (u64, Option<QueueOffset>) {
        let Some(pop) = queue.pop.filter(|it| it.in_flight > 0 && !range.is_empty()) else {
            return (0, None);
        };
        if range.start <= pop.floor && pop.next <= range.end {
            return (pop.in_flight, Some(pop.floor));
        }
        let (group, key) = (Arc::clone(&facts.group), facts.key(queue));
        let unacked = self.shards.on_shard(self.shards.owner(&key), move |shard| {
            shard.offsets.leases.unacked(&group, &key)
        });
        let unacked = unacked.await.unwrap_or_default();
        let within = || {
            unacked
                .in_flight(range.start)
                .take_while(|it| *it < range.end)
        };
        (within().count() as u64, within().next())
    }
}
