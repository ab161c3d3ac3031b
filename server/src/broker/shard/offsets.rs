//! The consumer offsets of the queues that one shard owns, and the requests about offsets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use ullage_engine::{Bounds, QueueKey, QueueOffset, Refusal};
use ullage_protocol::request::{GET_MAX_OFFSET, GET_MIN_OFFSET, QUERY_CONSUMER_OFFSET};
use ullage_protocol::{Header, response};

use super::{Cursor, Mail, Shard};
use crate::broker::peer::{Answer, Hold, Ticket};
use crate::broker::refused::Refused;

const MAX_OFFSETS: usize = 1 << 20;
/// The cursors of groups that pull and have not committed. A pull that finds no room is not counted.
const MAX_UNCOMMITTED: usize = 1 << 18;
/// Such a cursor is dropped this long after the last pull of a client that has gone.
const UNCOMMITTED_LIFETIME: Duration = Duration::from_secs(3600);
/// A consumer that is told of a reset stops, and is back within about 30 seconds. One that keeps its
/// own offsets may never follow.
const RESET_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::broker) struct Offsets {
    /// It keeps its order, so that it can be read in pages.
    by_queue: IndexMap<QueueKey, BTreeMap<Arc<str>, Box<Cursor>>, foldhash::fast::RandomState>,
    /// Resets that the group has yet to follow, each with when the wait for that ends.
    resets: HashMap<(Arc<str>, QueueKey), Option<Duration>, foldhash::fast::RandomState>,
    /// The cursors with a commit, and those without.
    count: usize,
    uncommitted: usize,
    changed: bool,
    /// The broker is stopping, and would not save another commit.
    pub(super) is_closed: bool,
}

/// Some cursors, and where the next page begins.
type Page = (Vec<(Arc<str>, QueueKey, Cursor)>, Option<usize>);

/// The next message that a group wants from a queue.
#[derive(Clone)]
pub(in crate::broker) struct Committed {
    pub(in crate::broker) group: Arc<str>,
    pub(in crate::broker) queue: QueueKey,
    pub(in crate::broker) offset: QueueOffset,
}

impl Offsets {
    fn get(&self, group: &str, queue: &QueueKey) -> Option<QueueOffset> {
        self.cursor(group, queue)?.committed()
    }

    pub(in crate::broker) fn cursor(&self, group: &str, queue: &QueueKey) -> Option<&Cursor> {
        Some(self.by_queue.get(queue)?.get(group)?)
    }

    pub(super) fn cursor_mut(&mut self, group: &str, queue: &QueueKey) -> Option<&mut Cursor> {
        Some(self.by_queue.get_mut(queue)?.get_mut(group)?)
    }

    /// Makes the cursor of a group that has not committed yet, if there is room.
    pub(super) fn follow(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        from: QueueOffset,
        now: Duration,
    ) -> Option<&mut Cursor> {
        if self.uncommitted >= MAX_UNCOMMITTED {
            return None;
        }
        let groups = self.by_queue.entry(queue.clone()).or_default();
        Some(groups.entry(Arc::clone(group)).or_insert_with(|| {
            self.uncommitted += 1;
            Cursor::new(from, false, now)
        }))
    }

    pub(in crate::broker) fn note_send_back(
        &mut self,
        group: &str,
        queue: &QueueKey,
        is_dead: bool,
    ) {
        if let Some(cursor) = self.cursor_mut(group, queue) {
            cursor.traffic.sent_back += 1;
            cursor.traffic.dead_letters += u64::from(is_dead);
        }
    }

    /// Lists the cursors of one group or of all, from the queue numbered `from` on, until it has
    /// looked at `most`. It drops the abandoned ones on its way.
    pub(in crate::broker) fn page(
        &mut self,
        from: usize,
        most: usize,
        wanted: Option<&str>,
        now: Duration,
    ) -> Page {
        let (mut page, mut seen, mut at) = (Vec::new(), 0, from);
        while let Some((queue, groups)) = self.by_queue.get_index_mut(at) {
            if seen >= most {
                return (page, Some(at));
            }
            (at, seen) = (at + 1, seen + 1 + groups.len());
            groups.retain(|group, cursor| {
                let is_abandoned = !cursor.is_committed
                    && cursor.live_puller().is_none()
                    && now > cursor.pulled_at + UNCOMMITTED_LIFETIME;
                if is_abandoned {
                    self.uncommitted -= 1;
                } else if wanted.is_none_or(|wanted| *wanted == **group) {
                    page.push((Arc::clone(group), queue.clone(), Cursor::clone(cursor)));
                }
                !is_abandoned
            });
        }
        (page, None)
    }

    pub(super) fn commit(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        offset: QueueOffset,
        bounds: Bounds,
        now: Duration,
    ) -> Result<(), Refused> {
        // A queue never ends below a saved offset, so a wild one must not be saved.
        let offset = offset.min(bounds.end);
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
        let groups = self.by_queue.get_mut(queue);
        let cursor = groups.and_then(|groups| groups.get_mut(group));
        if let Some(cursor) = cursor.filter(|cursor| cursor.is_committed) {
            self.changed |= cursor.offset != offset;
            cursor.commit(offset, bounds, now);
            return Ok(());
        }
        if self.count >= MAX_OFFSETS {
            return Err(Refused::failed(format!(
                "a shard keeps {MAX_OFFSETS} consumer offsets at most; delete unused groups"
            )));
        }
        let groups = self.by_queue.entry(queue.clone()).or_default();
        let cursor = groups
            .entry(Arc::clone(group))
            .and_modify(|_| self.uncommitted -= 1);
        cursor
            .or_insert_with(|| Cursor::new(offset, true, now))
            .commit(offset, bounds, now);
        self.count += 1;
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
                .insert(group, Cursor::new(offset, true, Duration::ZERO));
            self.count += 1;
        }
    }

    pub(in crate::broker) fn iter(&self) -> impl Iterator<Item = Committed> {
        self.by_queue.iter().flat_map(|(queue, groups)| {
            groups.iter().filter_map(|(group, cursor)| {
                Some(Committed {
                    offset: cursor.committed()?,
                    group: Arc::clone(group),
                    queue: queue.clone(),
                })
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
        let cursors = || self.by_queue.values().flat_map(BTreeMap::values);
        self.count = cursors().filter(|cursor| cursor.is_committed).count();
        self.uncommitted = cursors().count() - self.count;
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
        // With the queue taken to begin there, what a reset skips does not count as consumed.
        let bounds = Bounds {
            start: offset,
            end: offset,
            ..Bounds::default()
        };
        self.offsets
            .commit(group, queue, offset, bounds, self.now.steady)?;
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
                let now = self.now.steady;
                self.at_owner(queue, ticket, hold, move |offsets, queue, bounds| {
                    offsets
                        .commit(&group, queue, offset, bounds, now)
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
