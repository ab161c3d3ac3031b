//! Finds out whether a commit that was begun has made its copy, so that it never makes a second.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::table::{CopyTarget, Half};
use super::{COMMITTED, Transactions};
use crate::deferred::delivery;
use crate::deferred::{LogAccess, RetryableError, records};
use crate::record::Record;
use crate::{Filter, QueueKey, ReadRequest};

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Search {
    Found,
    #[default]
    Absent,
    /// There is no telling: it would have gone with the topic.
    TopicDeleted,
}

impl Transactions {
    /// Looks for the copies of unfinished commits while they can still be found. Call it before any
    /// file is retired, and save the progress if it returns true.
    pub async fn note_copies(&self, log: &impl LogAccess) -> Result<bool, RetryableError> {
        self.scan(log).await?;
        let ids = self.table.borrow().copying();
        for &id in &ids {
            self.unclaimed(id).await;
            self.with_half(id, async |half| {
                let bytes = delivery::fetch_one(log, &self.halves, half.current).await?;
                if let Some(record) = bytes.as_deref().and_then(Record::parse)
                    && let Some(mut target) = half.target
                {
                    target.seen = self.find_copy(log, half, &record, target).await?;

                    self.table
                        .borrow_mut()
                        .update(id, |half| half.target = Some(target));
                }
                Ok(())
            })
            .await?;
        }
        Ok(!ids.is_empty())
    }

    pub(super) async fn find_copy(
        &self,
        log: &impl LogAccess,
        half: &Half,
        record: &Record<'_>,
        target: CopyTarget,
    ) -> Result<Search, RetryableError> {
        let Some(message) = records::unwrap(record).filter(|_| target.seen == Search::Absent)
        else {
            return Ok(target.seen);
        };
        let first_at = half.log_offset;
        let is_copy = move |record: &Record<'_>| {
            let message = record.message();
            message.prepared_offset == first_at && message.sys_flag & COMMITTED != 0
        };
        let mut request = ReadRequest::new(
            QueueKey::new(message.topic, target.queue_id),
            target.from.max(half.searched),
            1,
        );
        request.filter = Filter::Content(Arc::new(is_copy));
        let floor = loop {
            let found = log.read(request.clone()).await?;
            if found.messages > 0 {
                return Ok(Search::Found);
            }
            let searched = found.next.min(found.bounds.end);
            self.table
                .borrow_mut()
                .update(half.id, |half| half.searched = searched);
            if found.next >= found.bounds.end {
                break found.bounds.floor;
            }
            request.from = found.next;
        };
        Ok(if floor > target.from {
            Search::TopicDeleted
        } else {
            Search::Absent
        })
    }
}
