//! Steps one shard's delay levels, timers and transactions, each when it is due or its topic grows.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Notify, RwLock};
use ullage_engine::deferred::records::{HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use ullage_engine::deferred::{CheckBack, CheckRules, Deferred, LogAccess, RetryableError, Rules};
use ullage_engine::{Options, ReadError, Refusal, Timestamp};

use crate::config::Settings;

/// Due times are on the wall clock, which may jump while a machine sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A disk that fails reads is not asked again at once.
const READ_ERROR_PAUSE: Duration = Duration::from_secs(3);
/// However short the interval, the last check can be answered for this long. It is RocketMQ's
/// default wait for a first resolution.
const MIN_ANSWER_TIME: Duration = Duration::from_secs(6);
/// RocketMQ gives up on a half message when it would expire. A short retention must not hasten that.
const MIN_HALF_LIFETIME: Duration = Duration::from_secs(72 * 3600);

/// They live on the shard that owns their queues.
pub(crate) struct Machines {
    pub(crate) deferred: Deferred,
    levels_grew: Notify,
    timers_grew: Notify,
    halves_grew: Notify,
    /// Each step under way holds this. A stop waits for them, so that it repeats no delivery.
    steps: RwLock<()>,
    is_halted: Cell<bool>,
}

pub(crate) fn rules(settings: &Settings, options: &Options) -> Rules {
    let features = &settings.features;
    let (immunity, interval) = (
        features.transaction_immunity,
        features.transaction_check_interval,
    );
    Rules {
        level_delays: features.level_delays.clone(),
        timers_in_memory: (options.shard_memory_bytes * options.shards / 1024).min(1 << 18),
        checks: CheckRules {
            immunity,
            interval,
            answer_time: MIN_ANSWER_TIME.max(immunity).max(interval),
            max_checks: features.transaction_max_checks,
            max_age: MIN_HALF_LIFETIME.max(settings.retention.rules.reserved_time),
        },
    }
}

impl Machines {
    pub(crate) fn new(deferred: Deferred) -> Self {
        Self {
            deferred,
            levels_grew: Notify::new(),
            timers_grew: Notify::new(),
            halves_grew: Notify::new(),
            steps: RwLock::new(()),
            is_halted: Cell::new(false),
        }
    }

    pub(crate) fn note_growth(&self, topic: &str) {
        match topic {
            SCHEDULE_TOPIC => self.levels_grew.notify_one(),
            TIMER_TOPIC => self.timers_grew.notify_one(),
            HALF_TOPIC => self.halves_grew.notify_one(),
            _ => {}
        }
    }

    pub(crate) async fn run_levels(&self, log: &impl LogAccess) {
        let step = async || self.deferred.levels.step(log).await;
        self.run("delayed messages", &self.levels_grew, log, step)
            .await;
    }

    pub(crate) async fn run_timers(&self, log: &impl LogAccess) {
        let step = async || self.deferred.timers.step(log).await;
        self.run("timers", &self.timers_grew, log, step).await;
    }

    /// Keeps `open_count` up to date for the other threads.
    pub(crate) async fn run_transactions<P>(
        &self,
        log: &impl LogAccess,
        open_count: &AtomicUsize,
        pick: impl AsyncFn(Arc<str>) -> Option<P>,
        ask: impl Fn(P, CheckBack<'_>) -> bool,
    ) {
        let transactions = &self.deferred.transactions;
        let step = async || {
            let outcome = transactions.step(log, &pick, &ask).await;
            open_count.store(transactions.open_count(), Relaxed);
            outcome
        };
        self.run("transactions", &self.halves_grew, log, step).await;
    }

    /// Waits for the steps under way, and lets no other begin.
    pub(crate) async fn halt(&self) {
        self.is_halted.set(true);
        drop(self.steps.write().await);
    }

    async fn run(
        &self,
        name: &str,
        grew: &Notify,
        log: &impl LogAccess,
        step: impl AsyncFn() -> Result<Option<Timestamp>, RetryableError>,
    ) {
        let mut was_failing = false;
        loop {
            let under_way = self.steps.read().await;
            if self.is_halted.get() {
                return;
            }
            let outcome = step().await;
            drop(under_way);
            match &outcome {
                Ok(None) => grew.notified().await,
                Ok(Some(due)) => match due.since(log.now()).min(MAX_SLEEP) {
                    Duration::ZERO => tokio::task::yield_now().await,
                    rest => drop(tokio::time::timeout(rest, grew.notified()).await),
                },
                Err(RetryableError::Append(Refusal::Closing)) => return,
                Err(error) => {
                    if !was_failing {
                        tracing::warn!("{name} are held up: {error}");
                    }
                    let pause = match error {
                        RetryableError::Read(ReadError::Disk(_)) => READ_ERROR_PAUSE,
                        _ => RETRY_PAUSE,
                    };
                    tokio::time::sleep(pause).await;
                }
            }
            was_failing = outcome.is_err();
        }
    }
}
