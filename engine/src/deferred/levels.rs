//! Delivers the messages of the delay levels. Each level's queue is in order of due time, so only its
//! head is watched.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::lock::Mutex;

use super::copy_batch::CopyBatch;
use super::delivery::{self, BATCH_MESSAGES};
use super::records::SCHEDULE_TOPIC;
use super::{LogAccess, RetryableError};
use crate::record::Record;
use crate::{Options, QueueKey, QueueOffset, ReadRequest, Timestamp};

/// Maps each level to its first message that has not been delivered.
pub(super) type LevelProgress = BTreeMap<u32, QueueOffset>;

pub struct Levels {
    /// The key is the id of the level's queue.
    levels: BTreeMap<u32, Mutex<Level>>,
    settled: RefCell<LevelProgress>,
}

struct Level {
    queue: QueueKey,
    /// Times are rounded down, so this has one more millisecond to make sure of the whole delay.
    delay: Duration,
    next: QueueOffset,
    /// This says when the message at `next` is due, if it is known to exist.
    head_due: Option<Timestamp>,
    /// Store times stay in the future after the clock has been set back. Messages below this
    /// offset are then due by this time, which is a whole delay after they were first seen.
    ceiling: Option<(QueueOffset, Timestamp)>,
    copies: CopyBatch,
}

impl Levels {
    /// Queues beyond the last level, from a longer list of an earlier run, get its delay.
    pub(super) fn new(
        delays: Vec<Duration>,
        queues: u32,
        progress: LevelProgress,
        owns: impl Fn(&QueueKey) -> bool,
        options: &Options,
    ) -> Self {
        let level = |id: u32| {
            Mutex::new(Level {
                queue: QueueKey::new(SCHEDULE_TOPIC, id),
                delay: delays
                    .get(id as usize)
                    .or(delays.last())
                    .copied()
                    .unwrap_or_default()
                    .saturating_add(Duration::from_millis(1)),
                next: progress.get(&(id + 1)).copied().unwrap_or_default(),
                head_due: None,
                ceiling: None,
                copies: CopyBatch::new(QueueKey::new(SCHEDULE_TOPIC, id), options),
            })
        };
        let ids = 0..queues.max(delays.len() as u32);
        let own = ids.filter(|&id| owns(&QueueKey::new(SCHEDULE_TOPIC, id)));
        Self {
            levels: own.map(|id| (id, level(id))).collect(),
            settled: progress.into(),
        }
    }

    /// Returns each level's first message that has not been delivered.
    pub fn progress(&self) -> LevelProgress {
        self.settled.borrow().clone()
    }

    /// Returns the first message of this queue that has not been delivered.
    pub(super) fn next_of(&self, id: u32) -> QueueOffset {
        self.settled
            .borrow()
            .get(&(id + 1))
            .copied()
            .unwrap_or_default()
    }

    /// Delivers a batch of what is due on each level, and says when to step again. Step also when
    /// the schedule topic grows.
    pub async fn step(&self, log: &impl LogAccess) -> Result<Option<Timestamp>, RetryableError> {
        let steps = self.levels.values().map(async |level| {
            let mut level = level.lock().await;
            let due = level.step(log).await?;
            self.settle(&level);
            Ok(due)
        });
        let dues: Result<Vec<_>, RetryableError> = join_all(steps).await.into_iter().collect();
        Ok(dues?.into_iter().flatten().min())
    }

    /// What is not due yet becomes a timer: at the back of its own queue it would be late.
    pub(super) async fn carry_forward(
        &self,
        log: &impl LogAccess,
        id: u32,
        end: QueueOffset,
    ) -> Result<u64, RetryableError> {
        let mut bytes = 0;
        while let Some(level) = self.levels.get(&id)
            && self.next_of(id) < end
        {
            let level = &mut *level.lock().await;
            level.copies.send(log).await?;
            level.list(log, 0).await?;
            if level.next < end {
                let found = delivery::fetch(log, &level.queue, level.next..end).await?;
                for record in Record::all(&found.records) {
                    let due = record.stored_at().min(log.now()) + level.delay;
                    (level.copies).add_as_timer(log, &record, due);
                }
                (level.next, level.head_due) = (found.next, None);
                bytes += level.copies.send(log).await?;
            }
            self.settle(level);
        }
        Ok(bytes)
    }

    fn settle(&self, level: &Level) {
        if level.next > QueueOffset(0) {
            self.settled
                .borrow_mut()
                .insert(level.queue.id + 1, level.next);
        }
    }
}

impl Level {
    async fn step(&mut self, log: &impl LogAccess) -> Result<Option<Timestamp>, RetryableError> {
        self.copies.send(log).await?;
        let now = log.now();
        if self
            .head_due
            .is_some_and(|due| now < due && due.since(now) <= self.delay + Duration::from_secs(1))
        {
            return Ok(self.head_due);
        }
        let dues = self.list(log, BATCH_MESSAGES as u32).await?;
        let now = log.now();
        self.head_due = dues.first().map(|&(_, due)| due);
        let Some(&(last, _)) = dues.iter().take_while(|(_, due)| *due <= now).last() else {
            return Ok(self.head_due);
        };
        let found = delivery::fetch(log, &self.queue, self.next..last + 1).await?;
        for record in Record::all(&found.records) {
            self.copies.release(log, &record, &[]);
        }
        self.next = found.next;
        self.copies.send(log).await?;
        Ok(Some(now))
    }

    /// Lists the next messages' offsets and due times, from the index alone.
    async fn list(
        &mut self,
        log: &impl LogAccess,
        count: u32,
    ) -> Result<Vec<(QueueOffset, Timestamp)>, RetryableError> {
        let found = log
            .read(ReadRequest::listing(self.queue.clone(), self.next, count))
            .await?;
        // What expired was carried forward first.
        self.next = self.next.max(found.bounds.start);
        let (now, first) = (log.now(), found.listed.first());
        // The clock may have been set back again.
        self.ceiling
            .take_if(|(_, latest)| *latest > now + self.delay);
        if first.is_some_and(|first| {
            first.time > now && self.ceiling.is_none_or(|(end, _)| end <= first.offset)
        }) {
            self.ceiling = Some((found.bounds.end, now + self.delay));
        }
        let due = |offset, stored_at: Timestamp| {
            let due = stored_at + self.delay;
            self.ceiling
                .filter(|&(end, _)| offset < end)
                .map_or(due, |(_, latest)| due.min(latest))
        };
        Ok(found
            .listed
            .iter()
            .map(|entry| (entry.offset, due(entry.offset, entry.time)))
            .collect())
    }
}
