//! What a consumer does with a message that it was lent: acknowledges it, or hides it for longer.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use ullage_engine::AppendError;
use ullage_engine::leases::{Holder, Receipt, Settlement};

use super::{Pops, check_invisible};
use crate::broker::peer::{ReplyTo, RequestPermit};
use crate::broker::response::Response;
use crate::broker::shard::{Shard, ShardCommand};
use crate::error::{ErrorKind, RequestError};

impl Shard {
    /// Acknowledges one message, with no task. One that comes too late succeeds and does nothing.
    pub(crate) fn ack(
        &mut self,
        (reply, permit): (ReplyTo, RequestPermit),
        group: Arc<str>,
        receipt: Receipt,
    ) {
        let owner = self.context.shards.owner(&receipt.queue);
        let ack = move |shard: &mut Self| {
            let outcome = match shard.settle_lease(&group, &receipt, Settlement::Ack) {
                Err(error) if error.kind != ErrorKind::StaleReceipt => Err(error),
                _ => Ok(Response::Done),
            };
            shard.answer(&reply, outcome);
            drop(permit);
        };
        self.route(owner, ShardCommand::Call(Box::new(ack)));
    }

    pub(super) fn settle_lease(
        &mut self,
        group: &Arc<str>,
        receipt: &Receipt,
        settlement: Settlement,
    ) -> Result<(), RequestError> {
        if self.offsets.is_closed {
            return Err(AppendError::Closing.into());
        }
        if let Settlement::HideFor(span) = settlement {
            check_invisible(span)?;
        }
        let has_changed = (self.offsets.leases).settle(group, receipt, settlement, self.now)?;
        if has_changed && let Some(cursor) = self.offsets.follow_leases(group, &receipt.queue) {
            cursor.note_passed((settlement == Settlement::Ack).into(), self.now.steady);
        }
        Ok(())
    }
}

impl Pops {
    /// The outcomes are in the order of the receipts. A stale one has [`ErrorKind::StaleReceipt`].
    pub(crate) async fn settle(
        &self,
        group: &Arc<str>,
        receipts: Vec<(Receipt, Settlement)>,
    ) -> Vec<Result<(), RequestError>> {
        let mut by_shard = BTreeMap::<usize, Vec<_>>::new();
        for (at, (receipt, settlement)) in receipts.into_iter().enumerate() {
            let owner = self.log.context.shards.owner(&receipt.queue);
            by_shard
                .entry(owner)
                .or_default()
                .push((at, receipt, settlement));
        }
        let calls = by_shard.into_iter().map(|(owner, receipts)| {
            let group = Arc::clone(group);
            self.log.call(owner, move |shard, reply| {
                let each = receipts.into_iter();
                let each = each.map(|(at, it, how)| (at, shard.settle_lease(&group, &it, how)));
                let _ = reply.send(Vec::from_iter(each));
            })
        });
        let mut outcomes = Vec::from_iter(join_all(calls).await.into_iter().flatten());
        outcomes.sort_unstable_by_key(|(at, _)| *at);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// What this holder still has comes back in a second.
    pub(crate) fn release(&self, group: &Arc<str>, holder: Holder) {
        for number in 0..self.log.context.shards.count() {
            let group = Arc::clone(group);
            self.log.post(number, move |shard| {
                shard.offsets.leases.release(&group, holder, shard.now);
            });
        }
    }
}
