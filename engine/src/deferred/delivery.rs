//! Reads waiting records and records the loss of each bad one, so that none holds up the rest.

use std::ops::Range;

use super::{LogAccess, RetryableError, records};
use crate::record::{Message, Record};
use crate::retention::{Loss, Reason, Undelivered};
use crate::{Found, QueueKey, QueueOffset, ReadError, ReadRequest};

/// One step of a machine moves this much at most.
pub(super) const BATCH_MESSAGES: usize = 2048;
pub(super) const BATCH_BYTES: usize = 1 << 20;
/// One read of an index lists this many.
pub(super) const LISTED_AT_ONCE: u32 = 4096;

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
