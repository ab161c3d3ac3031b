//! Appends the copies of waiting records. Those for one queue share a draft, since an append costs
//! more than a short record does.

use std::collections::VecDeque;

use futures_util::future::join_all;
use indexmap::IndexMap;

use super::delivery::{self, lose_one};
use super::records::{self, TIMER_TOPIC};
use super::{LogAccess, RetryableError};
use crate::queue::QueueRef;
use crate::record::{Draft, Illegal, Record};
use crate::retention::Reason;
use crate::{AppendError, Options, QueueKey, QueueOffset, Timestamp};

/// A shared draft has at most one in so many of the bytes that an append may have. It then finds room
/// beside the producers, and only a single copy can be refused as too long.
const SHARE_OF_LIMIT: usize = 4;

pub(super) struct CopyBatch {
    source: QueueKey,
    max_shared_bytes: usize,
    /// The log has yet to take these. A machine's progress counts only while there are none.
    unsent: IndexMap<QueueKey, VecDeque<Copies>, foldhash::fast::RandomState>,
}

struct Copies {
    draft: Draft,
    sources: Vec<QueueOffset>,
}

impl CopyBatch {
    /// The records that are copied wait in `source`.
    pub(super) fn new(source: QueueKey, options: &Options) -> Self {
        Self {
            source,
            max_shared_bytes: options.max_append_bytes() / SHARE_OF_LIMIT,
            unsent: IndexMap::default(),
        }
    }

    /// Adds the copy that goes to the message's own topic, with the `added` properties.
    pub(super) fn release(
        &mut self,
        log: &impl LogAccess,
        source: &Record<'_>,
        added: &[(&str, i64)],
    ) {
        let outcome = delivery::addressed(log, source).and_then(|message| {
            self.add(source, (message.topic, message.queue_id), |draft| {
                records::release(draft, &message, source, added)
            })
        });
        self.lose_unless_added(log, source, outcome);
    }

    /// Adds the timer that takes the place of a delayed message.
    pub(super) fn add_as_timer(
        &mut self,
        log: &impl LogAccess,
        source: &Record<'_>,
        due: Timestamp,
    ) {
        let outcome = delivery::addressed(log, source).and_then(|message| {
            self.add(source, (TIMER_TOPIC, 0), |draft| {
                records::level_as_timer(draft, &message, source.properties(), due)
            })
        });
        self.lose_unless_added(log, source, outcome);
    }

    /// Adds a copy that waits as the record does.
    pub(super) fn add_again(&mut self, log: &impl LogAccess, source: &Record<'_>) {
        let outcome = self.add(source, (source.topic(), source.queue_id()), |draft| {
            draft.push(&source.message(), &[source.properties()])
        });
        self.lose_unless_added(log, source, outcome);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Keeps what the log refuses for now, and returns how many bytes it took. A queue has one draft
    /// on its way at a time, so that none overtakes one that is refused.
    pub(super) async fn send(&mut self, log: &impl LogAccess) -> Result<u64, RetryableError> {
        let (source, mut bytes) = (&self.source, 0);
        let lose = |copies: &Copies, topic: Option<&str>, reason| {
            for &offset in &copies.sources {
                lose_one(log, (source.clone(), offset), topic, reason);
            }
        };
        while !self.unsent.is_empty() {
            // A topic may have been deleted since its copies were drafted.
            self.unsent.retain(|queue, line| {
                let is_gone = log.destination(&queue.topic, queue.id).is_none();
                for copies in line.iter().filter(|_| is_gone) {
                    lose(copies, Some(&queue.topic), Reason::TopicDeleted);
                }
                !is_gone
            });
            let firsts = self.unsent.values().map(|line| line[0].draft.clone());
            let outcomes = join_all(firsts.map(|draft| log.append(draft))).await;
            let mut error = None;
            for (line, outcome) in self.unsent.values_mut().zip(outcomes) {
                match outcome {
                    Ok(_) => bytes += line[0].draft.size() as u64,
                    Err(refusal @ AppendError::Size { .. }) => {
                        tracing::error!("a waiting message is dropped: {refusal}");
                        let copy = line[0].draft.records().next();
                        let topic = copy.and_then(|copy| records::real_topic(&copy));
                        lose(&line[0], topic, Reason::Damaged);
                    }
                    Err(refusal) => {
                        error = Some(refusal);
                        continue;
                    }
                }
                line.pop_front();
            }
            self.unsent.retain(|_, line| !line.is_empty());
            error.map_or(Ok(()), Err)?;
        }
        Ok(bytes)
    }

    /// `push` adds the copy to a draft, or leaves that as it was.
    fn add(
        &mut self,
        source: &Record<'_>,
        (topic, id): (&str, u32),
        push: impl FnOnce(&mut Draft) -> Result<(), Illegal>,
    ) -> Result<(), Reason> {
        let (queue, offset) = (QueueRef { topic, id }, source.queue_offset());
        let last = self.unsent.get_mut(&queue).and_then(VecDeque::back_mut);
        match last.filter(|it| it.draft.size() + source.bytes().len() <= self.max_shared_bytes) {
            Some(last) => {
                push(&mut last.draft).map_err(|_| Reason::Damaged)?;
                last.sources.push(offset);
            }
            None => {
                let (mut draft, sources) = (Draft::default(), vec![offset]);
                push(&mut draft).map_err(|_| Reason::Damaged)?;
                let line = self.unsent.entry(queue.to_key()).or_default();
                line.push_back(Copies { draft, sources });
            }
        }
        Ok(())
    }

    fn lose_unless_added(
        &self,
        log: &impl LogAccess,
        source: &Record<'_>,
        outcome: Result<(), Reason>,
    ) {
        if let Err(reason) = outcome {
            let place = (self.source.clone(), source.queue_offset());
            lose_one(log, place, records::real_topic(source), reason);
        }
    }
}
