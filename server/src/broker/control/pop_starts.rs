//! Gives a POP group its first offsets in a topic, all at once and durably. Otherwise a crash, or a
//! queue whose turn comes late, could make it skip what was sent after it began.

use std::rc::Rc;
use std::sync::Arc;

use ullage_engine::{QueueKey, QueueOffset};

use super::driver::Saver;
use super::first_offsets::FirstOffsets;
use super::queues::Queues;
use crate::broker::shard::PopStart;
use crate::error::{ErrorKind, RequestError};
use crate::names;

pub(super) struct PopStarts {
    pub(super) queues: Rc<Queues>,
    pub(super) first_offsets: Rc<FirstOffsets>,
    pub(super) saver: Rc<Saver>,
}

impl PopStarts {
    /// Returns the queues that the group's pops take from.
    pub(super) async fn start(&self, start: &PopStart) -> Result<Vec<QueueKey>, RequestError> {
        let (PopStart { group, topic, .. }, queues) = (start, &self.queues);
        let ids = 0..queues.view.topic(topic)?.1.read_queue_nums;
        let own = ids.map(|id| QueueKey::new(Arc::clone(topic), id));
        // Such a name can be another group's too, so it counts only with the offset that an import gave it.
        let imported = names::pop_retry_topics(group, topic).map(|it| QueueKey::new(it, 0));
        let name = Arc::clone(group);
        let known = queues.at_queues(own.chain(imported), move |shard, queue| {
            shard.offsets.committed(&name, queue).is_some()
        });
        let mut known = known.await;
        known.retain(|queue, has_offset| *has_offset || queue.topic == *topic);

        // All are found before any is set, since a group with one offset reads its other queues whole.
        let mut firsts = Vec::new();
        for (queue, _) in known.iter().filter(|(_, has_offset)| !**has_offset) {
            firsts.push((queue.clone(), self.first_offset(start, queue).await?));
        }
        let is_new = !firsts.is_empty();
        for (queue, offset) in firsts {
            let (owner, group) = (queues.shards.owner(&queue), Arc::clone(group));
            let begin = queues.shards.on_shard(owner, move |shard| {
                shard.offsets.begin(&group, &queue, offset, shard.now())
            });
            begin.await?;
        }
        // A disk that is full or failing must not keep a consumer from reading.
        if is_new && let Err(error) = self.saver.save_offsets().await {
            tracing::warn!(
                "cannot save where group {group} begins: {error}; this will be tried again"
            );
        }
        Ok(known.into_keys().collect())
    }

    async fn first_offset(
        &self,
        start: &PopStart,
        queue: &QueueKey,
    ) -> Result<QueueOffset, RequestError> {
        match self.first_offsets.find(&start.group, queue).await {
            Err(error) if error.kind == ErrorKind::NotFound => {
                let bounds = self.queues.bounds(queue).await;
                Ok(match start.starts_at_end {
                    true => QueueOffset(bounds.end.0.saturating_sub(1)).max(bounds.start),
                    false => bounds.start,
                })
            }
            outcome => outcome,
        }
    }
}
