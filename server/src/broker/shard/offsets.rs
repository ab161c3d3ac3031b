//! The consumer offsets of the queues that one shard owns, and the requests about offsets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ullage_engine::{Bounds, QueueKey, QueueOffset, Refusal};
use ullage_protocol::request::{GET_MAX_OFFSET, GET_MIN_OFFSET, QUERY_CONSUMER_OFFSET};
use ullage_protocol::{Header, response};

use super::{Mail, Shard};
use crate::broker::peer::{Answer, Hold, Ticket};
use crate::broker::refused::Refused;

const MAX_OFFSETS: usize = 1 << 20;
/// A consumer that is told of a reset stops, and is back within about 30 seconds. One that keeps its
/// own offsets may never follow.
const RESET_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::broker) struct Offsets {
    by_queue: HashMap<QueueKey, BTreeMap<Arc<str>, QueueOffset>, foldhash::fast::RandomState>,
    /// Resets that the group has yet to follow, each with when the wait for that ends.
    resets: HashMap<(Arc<str>, QueueKey), Option<Duration>, foldhash::fast::RandomState>,
    count: usize,
    changed: bool,
    /// The broker is stopping, and would not save another commit.
    pub(super) is_closed: bool,
}

/// The next message that a group wants from a queue.
#[derive(Clone)]
pub(in crate::broker) struct Committed {
    pub(in crate::broker) group: Arc<str>,
    pub(in crate::broker) queue: QueueKey,
    pub(in crate::broker) offset: QueueOffset,
}

impl Offsets {
    pub(in crate::broker) fn get(&self, group: &str, queue: &QueueKey) -> Option<QueueOffset> {
        self.by_queue.get(queue)?.get(group).copied()
    }

    pub(in crate::broker) fn commit(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        offset: QueueOffset,
    ) -> Result<(), Refused> {
        if self.is_closed {
            return Err(Refusal::Closing.into());
        }
        // Until the group follows a reset, its commits are of where it was before.
        if !self.resets.is_empty()
            && self
                .resets
                .contains_key(&(Arc::clone(group), queue.clone()))
        {
            return Ok(());
        }
        if let Some(stored) = self
            .by_queue
            .get_mut(queue)
            .and_then(|groups| groups.get_mut(group))
        {
            self.changed |= std::mem::replace(stored, offset) != offset;
            return Ok(());
        }
        if self.count >= MAX_OFFSETS {
            return Err(Refused::failed(format!(
                "a shard keeps {MAX_OFFSETS} consumer offsets at most; delete unused groups"
            )));
        }
        self.restore([Committed {
            group: Arc::clone(group),
            queue: queue.clone(),
            offset,
        }]);
        self.changed = true;
        Ok(())
    }

    /// Where a pull must go instead, if it has not followed a reset.
    pub(super) fn redirect(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        asked: i64,
        now: Duration,
    ) -> Option<QueueOffset> {
        if self.resets.is_empty() {
            return None;
        }
        let key = (Arc::clone(group), queue.clone());
        let patience = *self
            .resets
            .get_mut(&key)?
            .get_or_insert(now + RESET_PATIENCE);
        let target = self
            .get(group, queue)
            .filter(|target| target.0 as i64 != asked && now < patience);
        if target.is_none() {
            self.resets.remove(&key);
        }
        target
    }

    /// Adds saved offsets. The limit does not apply: with fewer shards than before, it would lose some.
    pub(in crate::broker) fn restore(&mut self, offsets: impl IntoIterator<Item = Committed>) {
        for Committed {
            group,
            queue,
            offset,
        } in offsets
        {
            self.by_queue
                .entry(queue)
                .or_default()
                .insert(group, offset);
            self.count += 1;
        }
    }

    pub(in crate::broker) fn iter(&self) -> impl Iterator<Item = Committed> {
        self.by_queue.iter().flat_map(|(queue, groups)| {
            groups.iter().map(|(group, &offset)| Committed {
                group: Arc::clone(group),
                queue: queue.clone(),
                offset,
            })
        })
    }

    pub(in crate::broker) fn remove(&mut self, unwanted: impl Fn(&str, &QueueKey) -> bool) {
        self.by_queue.retain(|queue, groups| {
            groups.retain(|group, _| !unwanted(group, queue));
            !groups.is_empty()
        });
        self.resets
            .retain(|(group, queue), _| !unwanted(group, queue));
        self.count = self.by_queue.values().map(BTreeMap::len).sum();
        self.changed = true;
    }

    pub(in crate::broker) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }
}

impl Shard {
    pub(in crate::broker) fn reset_offset(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        offset: QueueOffset,
    ) -> Result<(), Refused> {
        let key = (Arc::clone(group), queue.clone());
        self.offsets.resets.remove(&key);
        self.offsets.commit(group, queue, offset)?;
        self.offsets.resets.insert(key, None);
        self.wake_pulls(queue);
        Ok(())
    }

    pub(super) fn offset_request(
        &mut self,
        ticket: Ticket,
        hold: Hold,
        header: &Header<'_>,
    ) -> Result<(), Refused> {
        let fields = &header.fields;
        let (topic, id) = (fields.text("topic")?, fields.parse("queueId")?);
        let group = || {
            self.node
                .group(fields.text("consumerGroup")?)
                .map(|(group, _)| group)
        };
        // RocketMQ answers questions about a queue that does not exist as it does for an empty one.
        let asked = || QueueKey::new(topic, id as u32);
        let with_offset = |offset: QueueOffset| Ok(Answer::success().field("offset", offset));
        match header.code {
            GET_MAX_OFFSET => self.at_owner(asked(), ticket, hold, move |_, _, bounds| {
                with_offset(bounds.end)
            }),
            GET_MIN_OFFSET => self.at_owner(asked(), ticket, hold, move |_, _, bounds| {
                with_offset(bounds.start)
            }),
            QUERY_CONSUMER_OFFSET => {
                let group = fields.text("consumerGroup")?.to_owned();
                let may_guess = fields.optional("setZeroIfNotFound")?.unwrap_or(true);
                self.at_owner(asked(), ticket, hold, move |offsets, queue, bounds| {
                    // A new group reads a young topic from its start, whatever it was told to do.
                    // Applications depend on that.
                    let young = (may_guess && bounds.start == bounds.floor).then_some(bounds.start);
                    let not_found = || {
                        Refused::new(
                            response::QUERY_NOT_FOUND,
                            "the group has no offset in this queue",
                        )
                    };
                    with_offset(offsets.get(&group, queue).or(young).ok_or_else(not_found)?)
                });
            }
            _ => {
                let (group, (queue, _)) = (group()?, self.node.queue(topic, id)?);
                let offset = QueueOffset(fields.parse("commitOffset")?);
                self.at_owner(queue, ticket, hold, move |offsets, queue, bounds| {
                    // A queue never ends below a saved offset, so a wild one must not be saved.
                    offsets
                        .commit(&group, queue, offset.min(bounds.end))
                        .map(|()| Answer::success())
                });
            }
        }
        Ok(())
    }

    fn at_owner(
        &mut self,
        queue: QueueKey,
        ticket: Ticket,
        hold: Hold,
        answer: impl FnOnce(&mut Offsets, &QueueKey, Bounds) -> Result<Answer, Refused> + Send + 'static,
    ) {
        let owner = self.node.owner(&queue);
        let call = move |shard: &mut Self| {
            let outcome = answer(
                &mut shard.offsets,
                &queue,
                shard.engine.bounds(&queue.topic, queue.id),
            );
            shard.answer(&ticket, outcome);
            drop(hold);
        };
        self.route(owner, Mail::Call(Box::new(call)));
    }
}
