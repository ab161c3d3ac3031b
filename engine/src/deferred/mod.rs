//! Moves on the messages that wait inside the broker: for a delay level, for a timer or for a
//! resolution.
//!
//! They are ordinary records in RocketMQ's system topics. Three machines read those topics and
//! append each message to its real queue when its time comes. [`Progress`] is saved only after the
//! copies are durable, so a crash may repeat a delayed delivery and never loses one. A commit is
//! never repeated.
//!
//! The machines are `async` only to read from top to bottom: they need no runtime, and reach the
//! log and the clock through a [`LogAccess`].

mod copy_batch;
mod delivery;
mod handover;
mod levels;
mod progress;
pub mod records;
mod schedule;
mod sweep;
mod timers;
mod transactions;

use std::ops::Range;
use std::time::Duration;

pub use levels::Levels;
pub use progress::Progress;
pub use timers::Timers;
pub use transactions::{CheckBack, CheckRules, Resolution, ResolutionError, Transactions};

use crate::record::Draft;
use crate::retention::Loss;
use crate::{
    AppendError, Appended, Found, Listed, QueueKey, QueueOffset, ReadError, ReadRequest, Shard,
    Timestamp,
};
use schedule::Schedule;

/// Reads the log as a whole, whichever shard owns a queue.
pub trait LogReader {
    fn now(&self) -> Timestamp;
    fn read(&self, request: ReadRequest) -> impl Future<Output = Result<Found, ReadError>>;
}

/// This is all that the machines need of the broker.
pub trait LogAccess: LogReader {
    /// Appends as [`Origin::Broker`](crate::Origin::Broker). Appends that are first polled in some
    /// order are stored in that order.
    fn append(&self, draft: Draft) -> impl Future<Output = Result<Appended, AppendError>>;
    /// With a span of zero, it lets the other tasks run.
    fn sleep(&self, span: Duration) -> impl Future<Output = ()>;
    /// Returns the queue that a message for this one goes to now, or `None` if its topic is gone.
    fn destination(&self, topic: &str, queue_id: u32) -> Option<u32>;
    fn record_loss(&self, loss: Loss);
}

/// A step that fails this way has lost nothing, and is to be tried again shortly.
#[derive(Debug, thiserror::Error)]
pub enum RetryableError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Append(#[from] AppendError),
}

/// These are one shard's machines.
pub struct Deferred {
    pub levels: Levels,
    pub timers: Timers,
    pub transactions: Transactions,
    /// There is one for each machine, in that order.
    schedules: [Schedule; 3],
}

#[derive(Clone)]
pub struct Rules {
    /// This is each level's delay, from level 1.
    pub level_delays: Vec<Duration>,
    /// This many of the next timers are held in memory, at about 40 bytes each.
    pub timers_in_memory: usize,
    pub checks: CheckRules,
}

impl Deferred {
    /// Makes the machines of one shard's queues. Those of other shards' queues must not be run.
    pub fn new<A, R>(rules: Rules, progress: &Progress, shard: &Shard<A, R>) -> Self {
        let queues = shard.all_bounds().map(|(queue, _)| queue);
        let levels = queues.filter(|queue| *queue.topic == *records::SCHEDULE_TOPIC);
        let level_queues = levels
            .map(|it| it.id.min(progress::MAX_LEVELS - 1) + 1)
            .max();
        let owns = |queue: &QueueKey| shard.owns(queue);
        let own = progress.part(owns);
        Self {
            levels: Levels::new(
                rules.level_delays,
                level_queues.unwrap_or(0),
                own.levels,
                owns,
                shard.options(),
            ),
            timers: Timers::new(rules.timers_in_memory, own.timers, shard.options()),
            transactions: Transactions::new(rules.checks, own.transactions),
            schedules: Default::default(),
        }
    }

    /// Returns what may be saved now, once it is [joined](Progress::join) with that of the other shards.
    pub(crate) fn progress(&self) -> Progress {
        Progress {
            levels: self.levels.progress(),
            timers: self.timers.progress(),
            transactions: self.transactions.progress(),
        }
    }

    /// Counts the bytes that [`carry_forward`](Self::carry_forward) would write. It reads indexes only.
    pub(crate) async fn waiting_bytes(
        &self,
        log: &impl LogAccess,
        queue: &QueueKey,
        range: Range<QueueOffset>,
    ) -> Result<u64, RetryableError> {
        let is_waiting: Box<dyn Fn(&Listed) -> bool> = match &*queue.topic {
            records::SCHEDULE_TOPIC => Box::new(|it| it.offset >= self.levels.next_of(queue.id)),
            records::TIMER_TOPIC => Box::new(|it| self.timers.is_waiting(it)),
            records::HALF_TOPIC => {
                let open = self.transactions.open_offsets();
                Box::new(move |it| open.contains(&it.offset))
            }
            _ => return Ok(0),
        };
        let (mut from, mut bytes) = (range.start, 0);
        while from < range.end {
            let found = delivery::list(log, queue, from).await?;
            let listed = found.listed.iter();
            let waiting = listed.filter(|it| it.offset < range.end && is_waiting(it));
            bytes += waiting.map(|it| u64::from(it.size)).sum::<u64>();
            if found.next >= found.bounds.end {
                break;
            }
            from = found.next;
        }
        Ok(bytes)
    }

    /// Appends again whatever still waits in a range that is about to be retired, and returns how
    /// many bytes that took. Save the progress before retiring it.
    pub async fn carry_forward(
        &self,
        log: &impl LogAccess,
        queue: &QueueKey,
        range: Range<QueueOffset>,
    ) -> Result<u64, RetryableError> {
        match &*queue.topic {
            records::SCHEDULE_TOPIC => self.levels.carry_forward(log, queue.id, range.end).await,
            records::TIMER_TOPIC => self.timers.carry_forward(log, range.end).await,
            records::HALF_TOPIC | records::OP_TOPIC => {
                self.transactions.carry_forward(log, queue, range).await
            }
            _ => Ok(0),
        }
    }
}
