//! Appends the copies of waiting records. Those for one queue share a draft, since an append costs
//! more than a short record does.

use futures_util::future::join_all;
use indexmap::IndexMap;

use super::delivery::lose_one;
use super::{LogAccess, RetryableError, records};
use crate::queue::QueueRef;
use crate::record::{Draft, Record};
use crate::retention::Reason;
use crate::{AppendError, QueueKey, QueueOffset};

/// Any log file has room for a draft of this size, so only a single copy can be refused as too long.
const MAX_SHARED_BYTES: usize = 15 << 10;

pub(super) struct CopyBatch {
    source: QueueKey,
    /// The log has yet to take these. A machine's progress counts only while there are none.
    unsent: Vec<Copies>,
    /// For each queue, this says which of them has its last copy.
    last: IndexMap<QueueKey, usize, foldhash::fast::RandomState>,
}

struct Copies {
    draft: Draft,
    sources: Vec<QueueOffset>,
}

impl CopyBatch {
    /// The records that are copied wait in `source`.
    pub(super) fn new(source: QueueKey) -> Self {
        Self {
            source,
            unsent: Vec::new(),
            last: IndexMap::default(),
        }
    }

    /// Without a copy, the message is recorded as lost.
    pub(super) fn add(
        &mut self,
        log: &impl LogAccess,
        source: &Record<'_>,
        copy: Result<Draft, Reason>,
    ) {
        let offset = source.queue_offset();
        let draft = match copy {
            Ok(draft) => draft,
            Err(reason) => return self.lose(log, &[offset], records::real_topic(source), reason),
        };
        let record = draft.records().next().expect("a copy has a record");
        let queue = QueueRef::of(&record);
        match self.last.get(&queue).map(|&at| &mut self.unsent[at]) {
            Some(last) if last.draft.size() + draft.size() <= MAX_SHARED_BYTES => {
                last.draft.extend(&draft);
                last.sources.push(offset);
            }
            _ => {
                self.last.insert(queue.to_key(), self.unsent.len());
                let sources = vec![offset];
                self.unsent.push(Copies { draft, sources });
            }
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Keeps what the log refuses for now, and returns how many bytes it took.
    pub(super) async fn send(&mut self, log: &impl LogAccess) -> Result<u64, RetryableError> {
        self.last.clear();
        let mut unsent = std::mem::take(&mut self.unsent);
        // A topic may have been deleted since its copies were drafted.
        unsent.retain(|Copies { draft, sources }| {
            let copy = draft.records().next();
            let gone = copy.filter(|it| log.destination(it.topic(), it.queue_id()).is_none());
            if let Some(copy) = &gone {
                self.lose(log, sources, Some(copy.topic()), Reason::TopicDeleted);
            }
            gone.is_none()
        });
        self.unsent = unsent;
        let outcomes = join_all(self.unsent.iter().map(|it| log.append(it.draft.clone()))).await;
        let (mut bytes, mut error) = (0, None);
        for (copies, outcome) in std::mem::take(&mut self.unsent).into_iter().zip(outcomes) {
            match outcome {
                Ok(_) => bytes += copies.draft.size() as u64,
                Err(refusal @ AppendError::Size { .. }) => {
                    tracing::error!("a waiting message is dropped: {refusal}");
                    let copy = copies.draft.records().next();
                    let topic = copy.and_then(|copy| records::real_topic(&copy));
                    self.lose(log, &copies.sources, topic, Reason::Damaged);
                }
                Err(refusal) => {
                    error = Some(refusal);
                    self.unsent.push(copies);
                }
            }
        }
        error.map_or(Ok(bytes), |refusal| Err(refusal.into()))
    }

    fn lose(
        &self,
        log: &impl LogAccess,
        offsets: &[QueueOffset],
        topic: Option<&str>,
        reason: Reason,
    ) {
        for &offset in offsets {
            lose_one(log, (self.source.clone(), offset), topic, reason);
        }
    }
}
