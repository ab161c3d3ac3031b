//! Runs transactions: half messages wait for a resolution, and the first resolution is final.
//!
//! A commit writes three records, each durable before the next: an *intent*, which says where the
//! copy will be, then the copy, then RocketMQ's *done* record. After a crash, an intent without its
//! done record is finished by looking for the copy first, so it is delivered exactly once.

mod checks;
mod copies;
mod notes;
mod table;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::lock::Mutex;

pub use checks::CheckBack;
pub(super) use table::TransactionProgress;

use super::delivery;
use super::records::{self, HALF_ORIGIN, HALF_TOPIC, UNDECIDED_TOPIC};
use super::{LogAccess, RetryableError};
use crate::record::{Draft, Message, Record, properties};
use crate::retention::Reason;
use crate::{AppendError, LogOffset, QueueKey, QueueOffset, ReadRequest};
use copies::Search;
use notes::{Lost, Note, Replay};
use table::{CopyTarget, Half, Outcome, Table};

/// This is the bits of `sysFlag` on a committed message.
const COMMITTED: i32 = 8;
/// This property counts a half's checks.
const CHECK_COUNT: &str = "TRANSACTION_CHECK_TIMES";
/// So many halves are read at once, each of which may be as long as a message can be.
const HALVES_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct CheckRules {
    /// A half waits this long for its first check, unless it names its own time.
    pub immunity: Duration,
    pub interval: Duration,
    /// A half is not dead-lettered within this time of a check.
    pub answer_time: Duration,
    /// It is dead-lettered after this many checks, or at this age.
    pub max_checks: u32,
    pub max_age: Duration,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Resolution {
    Commit,
    Rollback,
}

#[derive(Debug, thiserror::Error)]
pub enum ResolutionError {
    #[error("no half message of that group is at those offsets; use those of the send's answer")]
    Unknown,
    #[error("that transaction already has its resolution, and the first is final")]
    Decided,
    #[error(transparent)]
    Retryable(#[from] RetryableError),
}

pub struct Transactions {
    rules: CheckRules,
    halves: QueueKey,
    table: RefCell<Table>,
    /// The task that reads new halves locks this. Until the table has recovered, it holds the last
    /// run's resolutions.
    scanning: Mutex<Option<Replay>>,
    /// These are tasks that wait for another to let go of a half.
    waiting: RefCell<Vec<Waker>>,
}

impl Transactions {
    /// New halves are refused while this many are open.
    pub const MAX_OPEN: usize = 200_000;

    pub(super) fn new(rules: CheckRules, mut progress: TransactionProgress) -> Self {
        progress.leave_a_check(rules.max_checks);
        Self {
            rules,
            halves: records::only_queue(HALF_TOPIC),
            scanning: Mutex::new(Some(Replay::new(progress.next_note))),
            table: Table::new(progress).into(),
            waiting: RefCell::default(),
        }
    }

    pub(super) fn progress(&self) -> TransactionProgress {
        self.table.borrow().progress()
    }

    pub fn open_count(&self) -> usize {
        self.table.borrow().len()
    }

    /// Returns where the open halves are now.
    pub(super) fn open_offsets(&self) -> BTreeSet<QueueOffset> {
        self.table.borrow().current_offsets().collect()
    }

    /// Resolves the half that was first stored at these offsets, and carries that out. After
    /// a [`RetryableError`] in carrying it out it still stands, and [`step`](Self::step) finishes it.
    pub async fn decide(
        &self,
        log: &impl LogAccess,
        group: &str,
        (id, log_offset): (QueueOffset, LogOffset),
        resolution: Resolution,
    ) -> Result<(), ResolutionError> {
        self.scan_to(log, Some(id)).await?;
        {
            let mut table = self.table.borrow_mut();
            let absent = if table.has_seen(id) {
                ResolutionError::Decided
            } else {
                ResolutionError::Unknown
            };
            let half = table.get(id).ok_or(absent)?;
            if half.log_offset != log_offset || *half.group != *group {
                return Err(ResolutionError::Unknown);
            }
            if half.outcome.is_some() {
                return Err(ResolutionError::Decided);
            }
            table.set_outcome(
                id,
                if resolution == Resolution::Commit {
                    Outcome::Commit
                } else {
                    Outcome::Rollback
                },
            );
        }
        self.unclaimed(id).await;
        Ok(self.settle(log, id).await?)
    }

    /// Reads the record of the open half that was first at this offset, wherever it is now.
    pub async fn record_of(
        &self,
        log: &impl LogAccess,
        id: QueueOffset,
    ) -> Result<Option<Vec<u8>>, RetryableError> {
        self.scan_to(log, Some(id)).await?;
        let Some(current) = self.table.borrow().get(id).map(|half| half.current) else {
            return Ok(None);
        };
        delivery::fetch_one(log, &self.halves, current).await
    }

    /// Takes in new halves. The first time, it also reads the resolutions that the progress lacks.
    async fn scan(&self, log: &impl LogAccess) -> Result<(), RetryableError> {
        self.scan_to(log, None).await
    }

    /// Scans, unless the `wanted` half has been taken in.
    async fn scan_to(
        &self,
        log: &impl LogAccess,
        wanted: Option<QueueOffset>,
    ) -> Result<(), RetryableError> {
        let is_seen = || wanted.is_some_and(|id| self.table.borrow().has_seen(id));
        if is_seen() {
            return Ok(());
        }
        let mut replay = self.scanning.lock().await;
        // One scan serves all the tasks that waited behind it.
        if is_seen() {
            return Ok(());
        }
        if let Some(replay) = &mut *replay {
            replay.catch_up(log).await?;
        }
        let bounds = log
            .read(ReadRequest::listing(self.halves.clone(), QueueOffset(0), 0))
            .await?
            .bounds;
        loop {
            let from = self.table.borrow().next_half().max(bounds.start);
            if from >= bounds.end {
                break;
            }
            let found = delivery::fetch(log, &self.halves, from..bounds.end).await?;
            let halves =
                Record::all(&found.records).map(|record| Half::of(&record, &self.rules, log.now()));
            self.table
                .borrow_mut()
                .add(halves, found.next, replay.as_ref());
        }
        if let Some(replay) = replay.take() {
            self.table.borrow_mut().recover(&replay);
        }
        Ok(())
    }

    /// Carries out a half's outcome, unless another task is at it.
    async fn settle(&self, log: &impl LogAccess, id: QueueOffset) -> Result<(), RetryableError> {
        self.with_half(id, async |half| {
            let lost = match half.outcome {
                None => return Ok(()),
                Some(Outcome::Rollback) => None,
                Some(Outcome::Commit | Outcome::DeadLetter) => self.deliver(log, half).await?,
            };
            let note = Note::Done(half.current, lost.as_ref());
            let done = log.append(note.draft(log.now())).await?;
            if let Some(lost) = lost {
                lost.record(log, half.current);
            }
            self.table.borrow_mut().remove(id, done.queue_offset);
            Ok(())
        })
        .await
    }

    async fn with_half(
        &self,
        id: QueueOffset,
        work: impl AsyncFnOnce(&Half) -> Result<(), RetryableError>,
    ) -> Result<(), RetryableError> {
        let Some(half) = self.table.borrow_mut().claim(id) else {
            return Ok(());
        };
        let outcome = work(&half).await;
        self.table.borrow_mut().release(id);
        self.waiting.take().into_iter().for_each(Waker::wake);
        outcome
    }

    async fn unclaimed(&self, id: QueueOffset) {
        std::future::poll_fn(|context| {
            if !self.table.borrow().is_claimed(id) {
                return Poll::Ready(());
            }
            self.waiting.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// Appends the message to its topic, or to that of the undecided.
    async fn deliver(
        &self,
        log: &impl LogAccess,
        half: &Half,
    ) -> Result<Option<Lost>, RetryableError> {
        let bytes = delivery::fetch_one(log, &self.halves, half.current).await?;
        let record = bytes.as_deref().and_then(Record::parse);
        let reason = match &record {
            Some(record) => self.append_copy(log, half, record).await?,
            None => Some(Reason::Damaged),
        };
        let topic = record.as_ref().and_then(records::real_topic);
        Ok(reason.map(|reason| Lost {
            reason,
            topic: topic.map(str::to_owned),
        }))
    }

    /// Returns why no group will see the message, if none will.
    async fn append_copy(
        &self,
        log: &impl LogAccess,
        half: &Half,
        record: &Record<'_>,
    ) -> Result<Option<Reason>, RetryableError> {
        let is_dead_lettered = half.outcome == Some(Outcome::DeadLetter);
        let message = if is_dead_lettered {
            Message {
                topic: UNDECIDED_TOPIC,
                ..record.message()
            }
        } else {
            let mut message = match delivery::addressed(log, record) {
                Ok(message) => message,
                Err(reason) => return Ok(Some(reason)),
            };
            if let Some(target) = half.target {
                match self.find_copy(log, half, record, target).await? {
                    Search::Found => return Ok(None),
                    Search::TopicDeleted => return Ok(Some(Reason::TopicDeleted)),
                    Search::Absent => message.queue_id = target.queue_id,
                }
            }
            let queue = QueueKey::new(message.topic, message.queue_id);
            let from = log
                .read(ReadRequest::listing(queue, QueueOffset(0), 0))
                .await?
                .bounds
                .end;
            // Under `ASYNC_FLUSH` a power cut can take the queue's end back below an earlier intent.
            if half.target.is_none_or(|earlier| from < earlier.from) {
                let target = CopyTarget {
                    queue_id: message.queue_id,
                    from,
                    seen: Search::Absent,
                };
                log.append(Note::Intent(half.id, target).draft(log.now()))
                    .await?;
                self.table
                    .borrow_mut()
                    .update(half.id, |half| half.target = Some(target));
            }
            // The topic may have been deleted during those waits.
            if log.destination(message.topic, message.queue_id).is_none() {
                return Ok(Some(Reason::TopicDeleted));
            }
            (message.sys_flag, message.prepared_offset) =
                (message.sys_flag | COMMITTED, half.log_offset);
            message
        };
        let count = (half.checks > 0).then_some((CHECK_COUNT, half.checks.into()));
        let mut draft = Draft::default();
        if records::release(&mut draft, &message, record, count.as_slice()).is_err() {
            return Ok(Some(Reason::Damaged));
        }
        match log.append(draft).await {
            Err(AppendError::Size { .. }) => Ok(Some(Reason::Damaged)),
            outcome => Ok(outcome.map(|_| is_dead_lettered.then_some(Reason::Undecided))?),
        }
    }

    /// Settles what has an outcome, and appends the rest again under their first offsets.
    pub(super) async fn carry_forward(
        &self,
        log: &impl LogAccess,
        queue: &QueueKey,
        range: Range<QueueOffset>,
    ) -> Result<u64, RetryableError> {
        // Resolution records need no copy: once they have been read, the progress stands for them.
        self.scan(log).await?;
        let bytes = std::cell::Cell::new(0);
        let ids = if *queue == self.halves {
            self.table.borrow().stored_below(range.end)
        } else {
            Vec::new()
        };
        for ids in ids.chunks(HALVES_AT_ONCE) {
            let carries = ids.iter().map(async |&id| {
                self.settle(log, id).await?;
                self.with_half(id, async |half| {
                    bytes.set(bytes.get() + self.carry(log, half).await?);
                    Ok(())
                })
                .await
            });
            join_all(carries)
                .await
                .into_iter()
                .collect::<Result<(), _>>()?;
        }
        // Another task was settling one of them, and may yet fail.
        if *queue == self.halves && !self.table.borrow().stored_below(range.end).is_empty() {
            return Err(crate::ReadError::Busy.into());
        }
        Ok(bytes.get())
    }

    async fn carry(&self, log: &impl LogAccess, half: &Half) -> Result<u64, RetryableError> {
        let bytes = delivery::fetch_one(log, &self.halves, half.current).await?;
        let record = bytes.as_deref().and_then(Record::parse);
        let draft = record.as_ref().and_then(|record| {
            let mut properties = properties::without(record.properties(), &[HALF_ORIGIN]);
            properties::push(&mut properties, HALF_ORIGIN, half.origin());
            Draft::of(&record.message(), &[&properties]).ok()
        });
        let Some(draft) = draft else {
            self.drop_damaged(log, half, record);
            return Ok(0);
        };
        let size = draft.size() as u64;
        let current = match log.append(draft).await {
            Err(AppendError::Size { .. }) => {
                self.drop_damaged(log, half, record);
                return Ok(0);
            }
            outcome => outcome?.queue_offset,
        };
        self.table
            .borrow_mut()
            .update(half.id, |half| half.current = current);
        Ok(size)
    }

    /// Closes a half whose record is gone, or can have no copy.
    fn drop_damaged(&self, log: &impl LogAccess, half: &Half, record: Option<Record<'_>>) {
        let topic = record.as_ref().and_then(records::real_topic);
        delivery::lose_one(
            log,
            (self.halves.clone(), half.current),
            topic,
            Reason::Damaged,
        );
        self.table.borrow_mut().forget(half.id);
    }
}
