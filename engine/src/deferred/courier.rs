//! Reads waiting records and appends their copies, so that no bad one holds up the rest.

use std::ops::Range;

use futures_util::future::join_all;

use super::{Port, Setback, records};
use crate::record::{Draft, Message, Record};
use crate::retention::{Loss, Reason};
use crate::{Found, QueueKey, QueueOffset, ReadRequest, Refusal};

/// One step of a machine moves this much at most.
pub(super) const BATCH_MESSAGES: usize = 512;
pub(super) const BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Courier {
    /// Copies that the log has yet to take. A machine's progress counts only while there are none.
    unsent: Vec<(Draft, QueueKey, QueueOffset)>,
}

impl Courier {
    pub(super) fn add(&mut self, source: &Record<'_>, copy: Option<Draft>) {
        self.unsent
            .extend(copy.map(|copy| (copy, source.queue().to_key(), source.queue_offset())));
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Keeps what the log refuses for now, and returns how many bytes it took.
    pub(super) async fn send(&mut self, port: &impl Port) -> Result<u64, Setback> {
        let outcomes = join_all(
            self.unsent
                .iter()
                .map(|(draft, ..)| port.append(draft.clone())),
        )
        .await;
        let (mut bytes, mut setback) = (0, None);
        for ((draft, queue, offset), outcome) in
            std::mem::take(&mut self.unsent).into_iter().zip(outcomes)
        {
            match outcome {
                Ok(_) => bytes += draft.size() as u64,
                Err(refusal @ Refusal::Size { .. }) => {
                    tracing::error!("a waiting message is dropped: {refusal}");
                    lose(port, &queue, offset..offset + 1);
                }
                Err(refusal) => {
                    setback = Some(refusal);
                    self.unsent.push((draft, queue, offset));
                }
            }
        }
        setback.map_or(Ok(bytes), |refusal| Err(refusal.into()))
    }
}

/// Reads from `offsets`, as many as fit a batch. What is damaged or gone goes in the ledger.
pub(super) async fn fetch(
    port: &impl Port,
    queue: &QueueKey,
    offsets: Range<QueueOffset>,
) -> Result<Found, Setback> {
    let count = (offsets.end - offsets.start).min(BATCH_MESSAGES as u64) as u32;
    let request = ReadRequest::new(queue.clone(), offsets.start, count);
    let mut found = port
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
        lose(port, queue, expected..record.queue_offset());
        expected = record.queue_offset() + 1;
        bytes += record.bytes().len();
    }
    lose(port, queue, expected..found.next);
    found.records.truncate(bytes);
    Ok(found)
}

/// `None` if it is damaged or gone.
pub(super) async fn fetch_one(
    port: &impl Port,
    queue: &QueueKey,
    offset: QueueOffset,
) -> Result<Option<Vec<u8>>, Setback> {
    let records = fetch(port, queue, offset..offset + 1).await?.records;
    Ok((!records.is_empty()).then_some(records))
}

pub(super) fn lose(port: &impl Port, queue: &QueueKey, range: Range<QueueOffset>) {
    if !range.is_empty() {
        let (queue, from, to) = (queue.clone(), range.start, range.end);
        port.record_loss(Loss {
            group: None,
            queue,
            from,
            to,
            reason: Reason::Damaged,
            time: port.now(),
            by: None,
            undelivered: None,
        });
    }
}

/// A waiting record's message, addressed to where it goes now. With nowhere to go, it is recorded as lost.
pub(super) fn addressed<'a>(port: &impl Port, record: &Record<'a>) -> Option<Message<'a>> {
    let message = records::unwrap(record);
    let queue_id = message.and_then(|message| port.destination(message.topic, message.queue_id));
    if queue_id.is_none() {
        let (queue, from) = (record.queue().to_key(), record.queue_offset());
        let reason = if message.is_some() {
            Reason::TopicDeleted
        } else {
            Reason::Damaged
        };
        port.record_loss(Loss {
            group: None,
            queue,
            from,
            to: from + 1,
            reason,
            time: port.now(),
            by: None,
            undelivered: None,
        });
    }
    Some(Message {
        queue_id: queue_id?,
        ..message?
    })
}

/// A copy is never longer than its record but for the topic, for which intake leaves room.
pub(super) fn delivery(port: &impl Port, record: &Record<'_>) -> Option<Draft> {
    drafted(
        port,
        record,
        Draft::of(
            &addressed(port, record)?,
            &[&records::delivered_properties(record)],
        ),
    )
}

/// A copy that has no form as a record is recorded as lost.
pub(super) fn drafted<E>(
    port: &impl Port,
    record: &Record<'_>,
    draft: Result<Draft, E>,
) -> Option<Draft> {
    let offset = record.queue_offset();
    draft
        .inspect_err(|_| lose(port, &record.queue().to_key(), offset..offset + 1))
        .ok()
}
