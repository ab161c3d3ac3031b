//! Steps each of a shard's machines when it is due or its topic grows, until they are halted.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::lock::Mutex;

use super::records::{HALF_TOPIC, SCHEDULE_TOPIC, TIMER_TOPIC};
use super::{CheckBack, Deferred, LogAccess, RetryableError};
use crate::signal::Signal;
use crate::{AppendError, ReadError, Timestamp};

/// Due times are on the wall clock, which may jump while a machine sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A disk that fails reads is not asked again at once.
const READ_ERROR_PAUSE: Duration = Duration::from_secs(3);

/// Decides when one machine takes its steps.
#[derive(Default)]
pub(super) struct Schedule {
    grew: Signal,
    /// A step holds this. A stop waits for it, so that the next start repeats no delivery.
    in_step: Mutex<()>,
    is_halted: Cell<bool>,
}

impl Deferred {
    pub fn note_growth(&self, topic: &str) {
        let [levels, timers, transactions] = &self.schedules;
        match topic {
            SCHEDULE_TOPIC => levels.grew.raise(),
            TIMER_TOPIC => timers.grew.raise(),
            HALF_TOPIC => transactions.grew.raise(),
            _ => {}
        }
    }

    pub async fn run_levels(&self, log: &impl LogAccess) {
        let [schedule, ..] = &self.schedules;
        let step = async || self.levels.step(log).await;
        schedule.run("delayed messages", log, step).await;
    }

    /// Only the shard of the timer topic calls this.
    pub async fn run_timers(&self, log: &impl LogAccess) {
        let [_, schedule, _] = &self.schedules;
        let step = async || self.timers.step(log).await;
        schedule.run("timers", log, step).await;
    }

    /// Only the shard of the half messages calls this. `pick` finds the producer that a group's next
    /// check goes to, `ask` sends it, and `report` hears after each step how many halves are open.
    pub async fn run_transactions<P>(
        &self,
        log: &impl LogAccess,
        pick: impl AsyncFn(Arc<str>) -> Option<P>,
        ask: impl Fn(P, CheckBack<'_>) -> bool,
        report: impl Fn(usize),
    ) {
        let [.., schedule] = &self.schedules;
        let step = async || {
            let outcome = self.transactions.step(log, &pick, &ask).await;
            report(self.transactions.open_count());
            outcome
        };
        schedule.run("transactions", log, step).await;
    }

    /// Waits for the steps under way, and lets no other begin.
    pub(crate) async fn halt(&self) {
        (self.schedules.iter()).for_each(|schedule| schedule.is_halted.set(true));
        for schedule in &self.schedules {
            drop(schedule.in_step.lock().await);
        }
    }
}

impl Schedule {
    async fn run(
        &self,
        name: &str,
        log: &impl LogAccess,
        step: impl AsyncFn() -> Result<Option<Timestamp>, RetryableError>,
    ) {
        let mut was_failing = false;
        while !self.is_halted.get() {
            let in_step = self.in_step.lock().await;
            let outcome = step().await;
            drop(in_step);
            match &outcome {
                Ok(None) => self.grew.wait().await,
                Ok(Some(due)) => match due.since(log.now()).min(MAX_SLEEP) {
                    Duration::ZERO => log.sleep(Duration::ZERO).await,
                    rest => self.grew.wait_at_most(log.sleep(rest)).await,
                },
                Err(RetryableError::Append(AppendError::Closing)) => return,
                Err(error) => {
                    if !was_failing {
                        tracing::warn!("{name} are held up: {error}");
                    }
                    let pause = match error {
                        RetryableError::Read(ReadError::Disk(_)) => READ_ERROR_PAUSE,
                        _ => RETRY_PAUSE,
                    };
                    log.sleep(pause).await;
                }
            }
            was_failing = outcome.is_err();
        }
    }
}
