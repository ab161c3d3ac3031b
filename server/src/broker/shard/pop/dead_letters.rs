//! Moves a message that a POP group has failed for good to its dead letters. The copy is durable
//! before the lease ends.

use std::sync::Arc;

use futures_util::future::join_all;
use ullage_engine::ReadRequest;
use ullage_engine::deferred::{LogAccess, LogReader};
use ullage_engine::leases::{Receipt, Settlement};
use ullage_engine::record::{Record, add_reconsume_times};
use ullage_engine::retention::Reason;

use super::Pops;
use crate::audit::Requester;
use crate::broker::deferred::Retry;
use crate::broker::shard::send_back::ensure_topic;
use crate::error::{ErrorKind, RequestError};
use crate::names;

impl Pops {
    pub(crate) async fn dead_letter(
        &self,
        group: &Arc<str>,
        receipt: Receipt,
        by: &Requester,
    ) -> Result<(), RequestError> {
        let (log, context) = (&self.log, &self.log.context);
        let owner = context.shards.owner(&receipt.queue);
        let _place = context.budget.copy_places.take(1).await;
        let (name, key) = (Arc::clone(group), receipt.clone());
        let deliveries = log.call(owner, move |shard, reply| {
            let _ = reply.send(shard.offsets.leases.deliveries(&name, &key));
        });
        let retries = deliveries.await?.saturating_sub(1);

        let read = log.read_one(|max_first_bytes| {
            log.read(ReadRequest {
                only: Some(vec![receipt.offset]),
                max_first_bytes,
                ..ReadRequest::new(receipt.queue.clone(), receipt.offset, 1)
            })
        });
        let (mut found, _room) = read.await.map_err(RequestError::unavailable)?;
        add_reconsume_times(&mut found.records, retries);
        let copy = match Record::parse(&found.records) {
            Some(record) => {
                let topic = names::dead_letter_topic(group);
                let target = ensure_topic(log, group, (&topic, 1), by).await?;
                let place = (&*topic, target.read_queue_nums);
                let draft =
                    Retry::DeadLetter.draft(&record, place, context.settings.store_host())?;
                let bytes = draft.size();
                log.append(draft).await?;
                Some((target, bytes))
            }
            None => None,
        };
        let group = Arc::clone(group);
        let end = log.call(owner, move |shard, reply| {
            match copy {
                Some((target, bytes)) => {
                    shard.inflow.count_copy(&target, bytes, shard.now.steady);
                    shard.offsets.note_send_back(&group, &receipt.queue, true);
                }
                // An expired message is in the ledger already.
                None => shard.note_losses(&group, &receipt.queue, &found.holes, Reason::Damaged),
            }
            let _ = reply.send(shard.settle_lease(&group, &receipt, Settlement::Ack));
        });
        end.await
    }

    /// The leases of those that fail stay, so each is tried again.
    pub(super) async fn dead_letter_all(
        &self,
        group: &Arc<str>,
        receipts: Vec<Receipt>,
        by: &Requester,
    ) {
        let each = receipts
            .into_iter()
            .map(|it| self.dead_letter(group, it, by));
        let mut failures = join_all(each).await.into_iter().filter_map(Result::err);
        if let Some(error) = failures.find(|it| it.kind != ErrorKind::StaleReceipt) {
            tracing::warn!(
                "cannot dead-letter a message of group {group}: {error}; this will be tried again"
            );
        }
    }
}
