//! The consumer offsets of the queues that one shard owns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use ullage_engine::leases::{LeaseTable, Standing};
use ullage_engine::{AppendError, Bounds, Now, QueueKey, QueueOffset};

use super::cursor::Cursor;
use super::reset::{Reset, Step};
use crate::broker::peer::Peer;
use crate::error::RequestError;

const MAX_OFFSETS: usize = 1 << 20;
/// The cursors of groups that pull and have not committed. A pull that finds no room is not counted.
const MAX_UNCOMMITTED: usize = 1 << 18;
/// Such a cursor is dropped this long after the last pull of a client that has gone.
const UNCOMMITTED_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Offsets {
    /// It keeps its order, so that it can be read in pages.
    by_queue: IndexMap<QueueKey, BTreeMap<Arc<str>, Box<Cursor>>, foldhash::fast::RandomState>,
    /// The cursors with a commit, and those without.
    count: usize,
    uncommitted: usize,
    changed: bool,
    /// A POP group's offset follows these, and they end when anything else moves it.
    pub(crate) leases: LeaseTable,
    /// The broker is stopping, and would not save another commit.
    pub(crate) is_closed: bool,
}

/// Some cursors, and where the next page begins.
type Page = (Vec<(Arc<str>, QueueKey, Cursor)>, Option<usize>);

/// The next message that a group wants from a queue.
#[derive(Clone)]
pub(crate) struct Committed {
    pub(crate) group: Arc<str>,
    pub(crate) queue: QueueKey,
    pub(crate) offset: QueueOffset,
}

impl Offsets {
    pub(crate) fn committed(&self, group: &str, queue: &QueueKey) -> Option<QueueOffset> {
        self.cursor(group, queue)?.committed()
    }

    pub(crate) fn cursor(&self, group: &str, queue: &QueueKey) -> Option<&Cursor> {
        Some(self.by_queue.get(queue)?.get(group)?)
    }

    /// Returns the first offset that some group may still ask for, if the queue has a group.
    pub(crate) fn wanted_from(&self, queue: &QueueKey) -> Option<QueueOffset> {
        let cursors = self.by_queue.get(queue)?.values();
        cursors.map(|it| it.committed().unwrap_or(it.pulled)).min()
    }

    pub(crate) fn cursor_mut(&mut self, group: &str, queue: &QueueKey) -> Option<&mut Cursor> {
        Some(self.by_queue.get_mut(queue)?.get_mut(group)?)
    }

    /// Makes the cursor of a group that has not committed yet, if there is room.
    pub(crate) fn follow(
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

    /// Gives a group that is about to pop its offset, unless it has one.
    pub(crate) fn begin(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        offset: QueueOffset,
        now: Now,
    ) -> Result<(), RequestError> {
        match self.committed(group, queue) {
            Some(_) => Ok(()),
            None => self.set(group, queue, offset, beginning_at(offset), now.steady),
        }
    }

    /// Call this after each change of the group's leases.
    pub(crate) fn follow_leases(&mut self, group: &str, queue: &QueueKey) -> Option<&mut Cursor> {
        let standing = self.leases.standing(group, queue)?;
        let cursor = self.by_queue.get_mut(queue)?.get_mut(group)?;
        self.changed |= cursor.offset != standing.floor;
        (cursor.offset, cursor.pulled) = (standing.floor, standing.next);
        (cursor.pop, cursor.reset) = (Some(standing), None);
        Some(cursor)
    }

    pub(crate) fn note_send_back(&mut self, group: &str, queue: &QueueKey, is_dead: bool) {
        if let Some(cursor) = self.cursor_mut(group, queue) {
            cursor.traffic.sent_back += 1;
            cursor.traffic.dead_letters += u64::from(is_dead);
        }
    }

    /// Lists the cursors of one group or of all, from the queue numbered `from` on, until it has
    /// looked at `most`. A listing of all drops the abandoned ones on its way.
    pub(crate) fn page(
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
            (at, seen) = (at + 1, seen + 1);
            if let Some(wanted) = wanted {
                let found = groups.get_key_value(wanted);
                page.extend(
                    found.map(|(group, it)| (Arc::clone(group), queue.clone(), Cursor::clone(it))),
                );
                continue;
            }
            seen += groups.len();
            groups.retain(|group, cursor| {
                let is_abandoned = !cursor.is_committed
                    && cursor.live_puller().is_none()
                    && now > cursor.pulled_at + UNCOMMITTED_LIFETIME;
                if is_abandoned {
                    self.uncommitted -= 1;
                } else {
                    page.push((Arc::clone(group), queue.clone(), Cursor::clone(cursor)));
                }
                !is_abandoned
            });
        }
        (page, None)
    }

    /// A commit that arrived on the connection `peer`.
    pub(crate) fn commit(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        offset: QueueOffset,
        bounds: Bounds,
        peer: u64,
        now: Duration,
    ) -> Result<(), RequestError> {
        if let Some(cursor) = self.cursor_mut(group, queue)
            && let Some(reset) = cursor.reset
        {
            if !reset.is_confirmed_by(peer, offset, cursor.pulled) {
                return Ok(());
            }
            cursor.reset = None;
        }
        // A queue never ends below a saved offset, so a wild one must not be saved.
        self.set(group, queue, offset.min(bounds.end), bounds, now)
    }

    fn set(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        offset: QueueOffset,
        bounds: Bounds,
        now: Duration,
    ) -> Result<(), RequestError> {
        if self.is_closed {
            return Err(AppendError::Closing.into());
        }
        let groups = self.by_queue.get_mut(queue);
        let cursor = groups.and_then(|groups| groups.get_mut(group));
        if let Some(cursor) = cursor.filter(|cursor| cursor.is_committed) {
            let is_moved = cursor.offset != offset;
            self.changed |= is_moved;
            // A group that commits has gone over to pulls, also in a queue where nothing happens.
            if (cursor.pop.take_if(|it| is_moved || it.in_flight == 0)).is_some() {
                self.leases.remove(group, queue);
            }
            cursor.commit(offset, bounds, now);
            return Ok(());
        }
        if self.count >= MAX_OFFSETS {
            return Err(RequestError::failed(format!(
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

    /// Returns where the group was: at its offset, or where it had begun to pull.
    pub(crate) fn reset(
        &mut self,
        group: &Arc<str>,
        queue: &QueueKey,
        offset: QueueOffset,
        now: Duration,
    ) -> Result<Option<QueueOffset>, RequestError> {
        let (before, pop) = self
            .cursor(group, queue)
            .map(|it| (it.offset, it.pop))
            .unzip();
        self.set(group, queue, offset, beginning_at(offset), now)?;
        self.leases.remove(group, queue);
        // Tools must know that the group pops, also after a restart.
        if pop.flatten().is_some() {
            self.leases.open(group, queue, offset);
        }
        if let Some(cursor) = self.cursor_mut(group, queue) {
            // A pop has no offset of its own that it would have to be told to leave.
            cursor.pop = pop.flatten().map(|it| Standing {
                floor: offset,
                next: offset,
                in_flight: 0,
                deliveries_of_first: 0,
                ..it
            });
            let reader = cursor.live_puller().map(|it| it.id);
            cursor.reset = cursor.pop.is_none().then(|| Reset::new(offset, reader));
        }
        Ok(before)
    }

    /// Where a pull must go instead, if it has not followed a reset.
    pub(crate) fn redirect(
        &mut self,
        (group, queue): (&str, &QueueKey),
        peer: u64,
        (from, commit): (QueueOffset, Option<QueueOffset>),
        now: Duration,
    ) -> Option<QueueOffset> {
        let cursor = self.cursor_mut(group, queue)?;
        match (cursor.reset.as_mut()?).handle_pull(peer, from, commit, cursor.pulled, now) {
            Step::Redirect(target) => return Some(target),
            Step::Serve => {}
            Step::Abandon => cursor.reset = None,
        }
        None
    }

    /// The connection that reads a queue, if no pull has told it of a reset, with where it is to go.
    /// The caller must tell it.
    pub(crate) fn take_untold(
        &mut self,
        group: &str,
        queue: &QueueKey,
    ) -> Option<(Arc<Peer>, QueueOffset)> {
        let cursor = self.cursor_mut(group, queue)?;
        let reader = Arc::clone(cursor.live_puller()?);
        let is_untold = cursor.reset.as_mut()?.tell(reader.id);
        is_untold.then_some((reader, cursor.offset))
    }

    /// Adds saved offsets. The limit does not apply: with fewer shards than before, it would lose some.
    pub(crate) fn restore(&mut self, offsets: impl IntoIterator<Item = Committed>) {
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

    /// Call this after [`restore`](Self::restore). Leases are saved more often than offsets.
    pub(crate) fn restore_leases(&mut self, leases: LeaseTable) {
        self.leases = leases;
        for (group, queue) in self.leases.places() {
            if self.committed(&group, &queue).is_none() {
                self.restore([Committed {
                    group: Arc::clone(&group),
                    queue: queue.clone(),
                    offset: QueueOffset::default(),
                }]);
            }
            self.follow_leases(&group, &queue);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Committed> {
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

    pub(crate) fn remove(&mut self, unwanted: impl Fn(&str, &QueueKey) -> bool) {
        self.by_queue.retain(|queue, groups| {
            for (group, _) in groups.extract_if(.., |group, _| unwanted(group, queue)) {
                self.leases.remove(&group, queue);
            }
            !groups.is_empty()
        });
        let cursors = || self.by_queue.values().flat_map(BTreeMap::values);
        self.count = cursors().filter(|cursor| cursor.is_committed).count();
        self.uncommitted = cursors().count() - self.count;
        self.changed = true;
    }

    pub(crate) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }
}

/// With the queue taken to begin there, what lies before an offset does not count as consumed.
fn beginning_at(offset: QueueOffset) -> Bounds {
    Bounds {
        start: offset,
        end: offset,
        ..Bounds::default()
    }
}
