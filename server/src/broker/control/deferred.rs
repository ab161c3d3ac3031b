//! Drives the delay levels, the timers and the transactions, and saves their progress.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_local;
use ullage_engine::deferred::records::{SCHEDULE_TOPIC, is_carried_forward};
use ullage_engine::deferred::{CheckRules, Deferred, LogReader, Progress, RetryableError, Rules};
use ullage_engine::{FileStart, QueueKey, QueueOffset, ReadError, Refusal, Timestamp, Volume};

use super::Control;
use crate::broker::node::{Node, blocking};
use crate::broker::refused::Refused;

/// A crash repeats the delayed deliveries of about this long.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Due times are on the wall clock, which may jump while a machine sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A record is given up after 20 failed reads, and a disk that is away for a moment must not cause that.
const READ_ERROR_PAUSE: Duration = Duration::from_secs(3);
/// However short the interval, the last check can be answered for this long. It is RocketMQ's
/// default for a first resolution.
const MIN_ANSWER_TIME: Duration = Duration::from_secs(6);
/// RocketMQ gives up on a half message when it would expire. A short retention must not hasten that.
const MIN_HALF_LIFETIME: Duration = Duration::from_secs(72 * 3600);
/// To win space, waiting messages are written again only up to this many times the bytes that are won.
const MAX_REWRITE_FACTOR: u64 = 8;
/// Finding that there is too little to win takes at most one part in this many of the time.
const SURVEY_REST_FACTOR: u32 = 100;

pub(super) struct Machines {
    pub(super) deferred: Deferred,
    volume: Volume,
    /// What the files hold.
    saved: Mutex<Option<Arc<Progress>>>,
    /// Carrying was found not to pay from this file on, which holds until this time.
    futile: Cell<Option<(FileStart, Duration)>>,
}

impl Machines {
    pub(super) async fn new(node: &Node, volume: &Volume, progress: Progress) -> Self {
        let (features, options) = (&node.settings.features, node.options);
        let rules = Rules {
            level_delays: features.level_delays.clone(),
            timers_in_memory: (options.shard_memory_bytes * options.shards / 1024).min(1 << 18),
            checks: CheckRules {
                immunity: features.transaction_immunity,
                interval: features.transaction_check_interval,
                answer_time: MIN_ANSWER_TIME
                    .max(features.transaction_immunity)
                    .max(features.transaction_check_interval),
                max_checks: features.transaction_max_checks,
                max_age: node
                    .settings
                    .retention
                    .rules
                    .reserved_time
                    .max(MIN_HALF_LIFETIME),
            },
        };
        let level_queues = node.gather(|shard| {
            let queues = shard
                .engine
                .all_bounds()
                .filter(|(queue, _)| *queue.topic == *SCHEDULE_TOPIC);
            queues.map(|(queue, _)| queue.id.min(1023) + 1).collect()
        });
        let level_queues = level_queues.await.into_iter().max().unwrap_or(0);
        Self {
            deferred: Deferred::new(rules, progress, level_queues),
            volume: volume.clone(),
            saved: Mutex::new(None),
            futile: Cell::default(),
        }
    }
}

impl Control {
    pub(super) fn start_machines(self: &Rc<Self>) {
        let [levels, timers, halves, recorder, saver] = std::array::from_fn(|_| Rc::clone(self));
        spawn_local(async move {
            let (node, machine) = (&*levels.node, &levels.machines.deferred.levels);
            let step = async || machine.step(node).await;
            levels
                .drive("delayed messages", &node.deferred.levels, step)
                .await;
        });
        spawn_local(async move {
            let (node, machine) = (&*timers.node, &timers.machines.deferred.timers);
            let step = async || machine.step(node).await;
            timers.drive("timers", &node.deferred.timers, step).await;
        });
        spawn_local(async move {
            let (node, machine) = (&*halves.node, &halves.machines.deferred.transactions);
            let step = async || {
                let has_producer = |group: &str| halves.producers.borrow().has_group(group);
                let outcome = machine
                    .step(node, has_producer, |check| halves.check_back(&check))
                    .await;
                node.deferred
                    .open_transactions
                    .store(machine.open_count(), Relaxed);
                outcome
            };
            halves
                .drive("transactions", &node.deferred.halves, step)
                .await;
        });
        spawn_local(async move {
            let signals = &recorder.node.deferred;
            loop {
                signals.lost.notified().await;
                recorder.losses.record(signals.take_losses());
            }
        });
        spawn_local(async move {
            super::keep_saving(
                SAVE_INTERVAL,
                "the progress of delayed messages",
                async || saver.save_progress().await,
            )
            .await;
        });
    }

    pub(super) async fn save_progress(&self) -> Result<(), Refused> {
        let mut saved = self.machines.saved.lock().await;
        let progress = Arc::new(self.machines.deferred.progress());
        if saved.as_ref() != Some(&progress) {
            let (volume, before, after) = (
                self.machines.volume.clone(),
                saved.take(),
                Arc::clone(&progress),
            );
            // What was given up is on record before the progress passes it.
            self.losses.record(self.node.deferred.take_losses());
            self.losses.save().await?;
            blocking(move || after.save(&volume, before.as_deref())).await?;
            *saved = Some(progress);
        }
        Ok(())
    }

    /// Whether retiring some files, from `first` on, would free enough to be worth carrying their
    /// waiting messages. If the log holds little else, they would only go round and round.
    pub(super) async fn is_worth_carrying(&self, first: FileStart) -> Result<bool, Refused> {
        let (node, began) = (&*self.node, self.node.clock.steady());
        if (self.machines.futile.get()).is_some_and(|(file, until)| file == first && began < until)
        {
            return Ok(false);
        }
        let catalog = node.catalog.clone();
        let mut files = blocking(move || catalog.files()).await?;
        files.retain(|file| file.newest.is_some());
        let (mut record_bytes, mut waiting_bytes, mut counted) = (0, 0, HashMap::new());
        for file in files
            .iter()
            .map(|it| it.start)
            .skip_while(|&it| it != first)
        {
            let catalog = node.catalog.clone();
            let listing = Arc::new(blocking(move || catalog.listings(&[file])).await?);
            let ranges = node.gather(move |shard| shard.engine.ranges_in(&listing));
            for (_, queue, range) in ranges.await {
                if is_carried_forward(&queue.topic) {
                    let from = counted
                        .insert(queue.clone(), range.end)
                        .unwrap_or(range.start);
                    let waiting =
                        self.machines
                            .deferred
                            .waiting_bytes(node, &queue, from..range.end);
                    waiting_bytes += waiting.await.map_err(Refused::unavailable)?;
                }
            }
            record_bytes += u64::from(node.catalog.record_bytes(file).unwrap_or(0));
            if record_bytes.saturating_sub(waiting_bytes) * MAX_REWRITE_FACTOR >= waiting_bytes {
                return Ok(true);
            }
        }
        let until = began + (node.clock.steady() - began) * SURVEY_REST_FACTOR;
        self.machines.futile.set(Some((first, until)));
        Ok(false)
    }

    /// Appends again what still waits in these files, oldest first, and returns how many of them may
    /// now be retired. It stops once it has written a file's worth: that space must be won back first.
    pub(super) async fn carry_forward(
        &self,
        files: &[FileStart],
        ranges: &[(FileStart, QueueKey, std::ops::Range<QueueOffset>)],
    ) -> Result<usize, Refused> {
        let mut by_file: HashMap<u64, Vec<_>> = HashMap::new();
        ranges.iter().for_each(|(file, queue, range)| {
            by_file.entry(file.0).or_default().push((queue, range))
        });
        let (mut cleared, mut bytes) = (0, 0);
        'files: for file in files {
            for (queue, range) in by_file.remove(&file.0).unwrap_or_default() {
                match self
                    .machines
                    .deferred
                    .carry_forward(&*self.node, queue, range.clone())
                    .await
                {
                    Ok(carried) => bytes += carried,
                    Err(_) if cleared > 0 => break 'files,
                    Err(error) => {
                        return Err(Refused::unavailable(error));
                    }
                }
            }
            cleared += 1;
            if bytes >= self.node.options.file_bytes.into() {
                break;
            }
        }
        self.save_progress().await?;
        Ok(cleared)
    }

    async fn drive(
        &self,
        name: &str,
        grew: &Notify,
        step: impl AsyncFn() -> Result<Option<Timestamp>, RetryableError>,
    ) {
        let mut was_failing = false;
        loop {
            let stop_waits = self.unfinished.read().await;
            let outcome = step().await;
            drop(stop_waits);
            match &outcome {
                Ok(None) => grew.notified().await,
                Ok(Some(due)) => match due.since(self.node.now()).min(MAX_SLEEP) {
                    Duration::ZERO => tokio::task::yield_now().await,
                    rest => drop(tokio::time::timeout(rest, grew.notified()).await),
                },
                Err(RetryableError::Append(Refusal::Closing)) => return,
                Err(error) => {
                    if !was_failing {
                        tracing::warn!("{name} are held up: {error}");
                    }
                    let is_unreadable = matches!(error, RetryableError::Read(ReadError::Disk(_)));
                    tokio::time::sleep(if is_unreadable {
                        READ_ERROR_PAUSE
                    } else {
                        RETRY_PAUSE
                    })
                    .await;
                }
            }
            was_failing = outcome.is_err();
        }
    }
}
