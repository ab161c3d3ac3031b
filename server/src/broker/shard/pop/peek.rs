//! Shows a POP group's next new messages, and hides none.

use std::sync::Arc;

use ullage_engine::deferred::LogReader;
use ullage_engine::record::Record;
use ullage_engine::{QueueKey, ReadRequest};

use super::{Batch, MAX_POP_MESSAGES, Popped, Pops};
use crate::broker::budget::LONG_ANSWER_BYTES;
use crate::broker::consume::PopRequest;
use crate::error::RequestError;

impl Pops {
    pub(crate) async fn peek(&self, request: PopRequest<'_>) -> Result<Popped, RequestError> {
        let (readable, context) = (self.check(&request)?, &self.log.context);
        let longest = context.settings.options.max_message_bytes as usize;
        let mut permit = (context.budget.long_answers)
            .take(longest + LONG_ANSWER_BYTES)
            .await;
        let mut wanted = request.max_messages.clamp(1, MAX_POP_MESSAGES);
        let (mut peeked, mut bytes) = (Popped::default(), 0);
        for id in request
            .queue
            .map_or(0..readable.config.read_queue_nums, |id| id..id + 1)
        {
            let queue = QueueKey::new(Arc::clone(&readable.topic), id);
            let (group, key) = (Arc::clone(&readable.group), queue.clone());
            let next = self
                .log
                .call(context.shards.owner(&queue), move |shard, reply| {
                    let cursor = shard.offsets.cursor(&group, &key);
                    let _ = reply.send(cursor.map(|it| it.pop.map_or(it.offset, |it| it.next)));
                });
            let read = ReadRequest {
                max_bytes: LONG_ANSWER_BYTES - bytes,
                ..ReadRequest::new(queue.clone(), next.await.unwrap_or_default(), wanted)
            };
            let found = self.log.read(read).await?;
            (wanted, bytes) = (wanted - found.messages, bytes + found.records.len());
            peeked.rest += found.bounds.end - found.next;
            if found.messages > 0 {
                peeked.batches.push(Batch {
                    queue,
                    offsets: Record::all(&found.records)
                        .map(|it| it.queue_offset())
                        .collect(),
                    records: found.records,
                });
            }
            if wanted == 0 || bytes >= LONG_ANSWER_BYTES {
                break;
            }
        }
        permit.shrink_to(bytes);
        peeked.permit = Some(permit);
        Ok(peeked)
    }
}
