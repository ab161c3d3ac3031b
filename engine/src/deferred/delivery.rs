//! Reads waiting records and appends their copies, so that no bad one holds up the rest.

use std::ops::Range;

use futures_util::future::join_all;

use super::{LogAccess, RetryableError, records};
use crate::record::{Draft, Message, Record};
use crate::retention::{Loss, Reason, Undelivered};
use crate::{AppendError, Found, QueueKey, QueueOffset, ReadError, ReadRequest};

/// One step of a machine moves this much at most.
pub(super) const BATCH_MESSAGES: usize = 1024;
pub(super) const BATCH_BYTES: usize = 1 << 20;
/// One read of an index lists this many.
pub(super) const LISTED_AT_ONCE: u32 = 4096;

#[derive(Default)]
pub(super) struct CopyBatch {
    /// These are copies that the log has yet to take. A machine's progress counts only while there are
    /// none.
    unsent: Vec<(Draft, QueueKey, QueueOffset)>,
}

impl CopyBatch {
    /// Without a copy, the message is recorded as lost.
    pub(super) fn add(
        &mut self,
        log: &impl LogAccess,
        source: &Record<'_>,
        copy: Result<Draft, Reason>,
    ) {
        // A batch comes from one queue as a rule, and a clone of its key allocates nothing.
        let last = self.unsent.last().map(|(_, queue, _)| queue);
        let same = last.filter(|it| (&*it.topic, it.id) == (source.topic(), source.queue_id()));
        let queue = same.map_or_else(|| QueueKey::of(source), QueueKey::clone);
        let offset = source.queue_offset();
        match copy {
            Ok(copy) => self.unsent.push((copy, queue, offset)),
            Err(reason) => lose_one(log, (queue, offset), records::real_topic(source), reason),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Keeps what the log refuses for now, and returns how many bytes it took.
    pub(super) async fn send(&mut self, log: &impl LogAccess) -> Result<u64, RetryableError> {
        // A topic may have been deleted since its copy was drafted.
        self.unsent.retain(|(draft, queue, offset)| {
            let copy = draft.records().next();
            let gone = copy.filter(|it| log.destination(it.topic(), it.queue_id()).is_none());
            if let Some(copy) = &gone {
                let place = (queue.clone(), *offset);
                lose_one(log, place, Some(copy.topic()), Reason::TopicDeleted);
            }
            gone.is_none()
        });
        let outcomes = join_all(
            self.unsent
                .iter()
                .map(|(draft, ..)| log.append(draft.clone())),
        )
        .await;
        let (mut bytes, mut error) = (0, None);
        for ((draft, queue, offset), outcome) in
            std::mem::take(&mut self.unsent).into_iter().zip(outcomes)
        {
            match outcome {
                Ok(_) => bytes += draft.size() as u64,
                Err(refusal @ AppendError::Size { .. }) => {
                    tracing::error!("a waiting message is dropped: {refusal}");
                    let copy = draft.records().next();
                    let topic = copy.and_then(|copy| records::real_topic(&copy));
                    lose_one(log, (queue, offset), topic, Reason::Damaged);
                }
                Err(refusal) => {
                    error = Some(refusal);
                    self.unsent.push((draft, queue, offset));
                }
            }
        }
        error.map_or(Ok(bytes), |refusal| Err(refusal.into()))
    }
}

/// Lists a queue's next messages, from the index alone.
pub(super) async fn list(
    log: &impl LogAccess,
    queue: &QueueKey,
    from: QueueOffset,
) -> Result<Found, ReadError> {
    log.read(ReadRequest::listing(queue.clone(), from, LISTED_AT_ONCE))
        .await
}

/// Reads from `offsets`, as many as fit a batch. What is damaged or gone goes in the ledger.
pub(super) async fn fetch(
    log: &impl LogAccess,
    queue: &QueueKey,
    offsets: Range<QueueOffset>,
) -> Result<Found, RetryableError> {
    let count = (offsets.end - offsets.start).min(BATCH_MESSAGES as u64) as u32;
    let request = ReadRequest::new(queue.clone(), offsets.start, count);
    let mut found = log
        .read(ReadRequest {
            max_bytes: BATCH_BYTES,
            ..request
        })
        .await?;
    // A read makes up for holes with records from further on.
    found.next = found.next.clamp(offsets.start + 1, offsets.end);
    let (mut expected, mut bytes) = (offsets.start, 0);
    for record in
        Record::all(&found.records).take_while(|record| record.queue_offset() < found.next)
    {
        lose(log, queue, expected..record.queue_offset());
        expected = record.queue_offset() + 1;
        bytes += record.bytes().len();
    }
    lose(log, queue, expected..found.next);
    found.records.truncate(bytes);
    Ok(found)
}

/// Reads the records at these ascending offsets, and leaves out those that are damaged or gone.
pub(super) async fn fetch_only(
    log: &impl LogAccess,
    queue: &QueueKey,
    mut offsets: Vec<QueueOffset>,
) -> Result<Vec<Vec<u8>>, RetryableError> {
    let mut pieces = Vec::new();
    while let Some(&first) = offsets.first() {
        let request = ReadRequest {
            max_bytes: BATCH_BYTES,
            only: Some(offsets.clone()),
            ..ReadRequest::new(queue.clone(), first, offsets.len() as u32)
        };
        let found = log.read(request).await?;
        offsets.retain(|&offset| offset > first && offset >= found.next);
        pieces.push(found.records);
    }
    Ok(pieces)
}

/// Returns `None` if the record is damaged or gone.
pub(super) async fn fetch_one(
    log: &impl LogAccess,
    queue: &QueueKey,
    offset: QueueOffset,
) -> Result<Option<Vec<u8>>, RetryableError> {
    let records = fetch(log, queue, offset..offset + 1).await?.records;
    Ok((!records.is_empty()).then_some(records))
}

/// Records offsets whose records cannot be read, so that their topics are not known.
pub(super) fn lose(log: &impl LogAccess, queue: &QueueKey, range: Range<QueueOffset>) {
    if !range.is_empty() {
        log.record_loss(Loss::new(
            None,
            queue.clone(),
            range,
            Reason::Damaged,
            log.now(),
        ));
    }
}

/// Records the message that waited at this place, under the topic that it was sent to.
pub(super) fn lose_one(
    log: &impl LogAccess,
    (queue, offset): (QueueKey, QueueOffset),
    topic: Option<&str>,
    reason: Reason,
) {
    log.record_loss(Loss {
        undelivered: topic.map(|topic| Undelivered {
            topic: topic.into(),
            messages: 1,
        }),
        ..Loss::new(None, queue, offset..offset + 1, reason, log.now())
    });
}

/// Returns a waiting record's message, addressed to where it goes now, or why it has nowhere to go.
pub(super) fn addressed<'a>(
    log: &impl LogAccess,
    record: &Record<'a>,
) -> Result<Message<'a>, Reason> {
    let message = records::unwrap(record).ok_or(Reason::Damaged)?;
    let queue_id = log.destination(message.topic, message.queue_id);
    Ok(Message {
        queue_id: queue_id.ok_or(Reason::TopicDeleted)?,
        ..message
    })
}

/// Drafts the copy that goes to the message's own topic, with the `added` properties.
pub(super) fn copy_of(
    log: &impl LogAccess,
    record: &Record<'_>,
    added: &[(&str, String)],
) -> Result<Draft, Reason> {
    records::released(&addressed(log, record)?, record, added).map_err(|_| Reason::Damaged)
}
