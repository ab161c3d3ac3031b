//! Waves of timers: what they cost, and those that an earlier version stored.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use ullage_engine::deferred::records::{TIMER_TOPIC, Wait};
use ullage_engine::deferred::{CheckRules, Deferred, LogAccess, LogReader, Progress, Rules};
use ullage_engine::record::{Draft, properties};
use ullage_engine::retention::Loss;
use ullage_engine::*;

use crate::rig::*;

/// Every call runs the store until it is answered. It refuses the appends that the list marks.
struct Log(RefCell<Rig>, RefCell<VecDeque<bool>>);

impl Log {
    fn new(options: Options) -> Self {
        Self(Rig::new(options).into(), RefCell::default())
    }

    fn machines(&self, timers_in_memory: usize) -> Deferred {
        let rules = Rules {
            level_delays: Vec::new(),
            timers_in_memory,
            checks: CheckRules {
                immunity: Duration::MAX,
                interval: Duration::MAX,
                answer_time: Duration::MAX,
                max_checks: 0,
                max_age: Duration::MAX,
            },
        };
        Deferred::new(rules, &Progress::default(), &self.0.borrow().shards[0])
    }
}

impl LogReader for Log {
    fn now(&self) -> Timestamp {
        self.0.borrow().now.wall
    }

    async fn read(&self, request: ReadRequest) -> Result<Found, ReadError> {
        self.0.borrow_mut().read(request)
    }
}

impl LogAccess for Log {
    async fn append(&self, mut draft: Draft) -> Result<Appended, AppendError> {
        if self.1.borrow_mut().pop_front() == Some(true) {
            return Err(AppendError::Stalled { backlog_bytes: 1 });
        }
        let rig = &mut *self.0.borrow_mut();
        rig.shards[0].append(&mut draft, Origin::Broker, 0, rig.now);
        rig.outcome()
    }

    async fn sleep(&self, span: Duration) {
        self.0.borrow_mut().wait(span);
    }

    fn destination(&self, _: &str, queue_id: u32) -> Option<u32> {
        Some(queue_id)
    }

    fn record_loss(&self, loss: Loss) {
        panic!("{loss}");
    }
}

async fn fire_a_wave_with_an_old_cancellation(is_carried: bool) -> Vec<u64> {
    let (log, timers) = (Log::new(options(1)), QueueKey::new(TIMER_TOPIC, 0));
    let due = log.now() + Duration::from_secs(60);
    for number in 0..4 {
        let (mut draft, mut key) = (Draft::default(), Vec::new());
        properties::push(&mut key, properties::UNIQUE_KEY, number.to_string());
        let (queue, body) = (queue(0), body(number, 8));
        let drafted = Wait::Until(due).draft(&mut draft, &message(&queue, &body), &[&key]);
        drafted.unwrap();
        log.append(draft).await.unwrap();
    }
    // It is looked at two seconds before it is due, which is half a second before its target.
    let late = due + Duration::from_millis(1500);
    let list = format!(
        "TIMER_OUT_MS\x01{}\x02TIMER_DEL_UNIQKEY\x01orders+0\x02",
        late.0
    );
    let cancellation = Draft::of(&message(&timers, b"-"), &[list.as_bytes()]);
    log.append(cancellation.unwrap()).await.unwrap();

    let deferred = log.machines(8);
    deferred.timers.step(&log).await.unwrap();
    if is_carried {
        let all = QueueOffset(0)..QueueOffset(5);
        deferred.carry_forward(&log, &timers, all).await.unwrap();
    }
    log.sleep(Duration::from_secs(70)).await;
    while deferred.timers.step(&log).await.unwrap().is_some() {}
    log.0.into_inner().numbers(&queue(0))
}

#[test]
fn a_cancellation_of_the_first_release_holds_in_an_overdue_wave() {
    for is_carried in [false, true] {
        let delivered = fire_a_wave_with_an_old_cancellation(is_carried).now_or_never();
        assert_eq!(delivered.unwrap(), [1, 2, 3], "carried: {is_carried}");
    }
}

/// Returns the bytes that are read for each byte of the timers. Firing them takes 0.8 s of the rig's time.
async fn fire_a_wave_in_mixed_order() -> f64 {
    const TIMERS: u64 = 28_000;
    let log = Log::new(Options {
        file_bytes: 16 << 20,
        shard_memory_bytes: 16 << 20,
        ..options(1)
    });
    // Timers that are there before the first step count as an earlier version's, and keep their order.
    let deferred = log.machines(1 << 20);
    deferred.timers.step(&log).await.unwrap();
    let (due, mut stored) = (log.now() + Duration::from_secs(60), 0);
    let mut random = fastrand::Rng::with_seed(1);
    for first in (0..TIMERS).step_by(8) {
        let mut draft = Draft::default();
        for number in first..first + 8 {
            let wait = Wait::Until(due + Duration::from_millis(random.u64(..1000)));
            let (queue, body) = (queue(0), body(number, 1600));
            wait.draft(&mut draft, &message(&queue, &body), &[])
                .unwrap();
        }
        stored += draft.size();
        log.append(draft).await.unwrap();
    }
    let before = log.0.borrow().disk.bytes_read();
    let fired = || log.0.borrow().shards[0].bounds("orders", 0).end.0;
    // A real disk falls behind a wave by itself.
    log.sleep(due.since(log.now()) + Duration::from_millis(450))
        .await;
    let mut counted = 0;
    while let Some(next) = deferred.timers.step(&log).await.unwrap() {
        let work = Duration::from_millis(800 * (fired() - counted) / TIMERS);
        counted = fired();
        log.sleep(work.max(next.since(log.now()))).await;
    }
    let read = log.0.borrow().disk.bytes_read() - before;
    let mut numbers = log.0.into_inner().numbers(&queue(0));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..TIMERS));
    read as f64 / stored as f64
}

#[test]
fn most_of_a_wave_is_read_only_once() {
    let ratio = fire_a_wave_in_mixed_order().now_or_never().unwrap();
    assert!(ratio < 1.45, "{ratio}");
}

async fn fire_through_refusals() -> Vec<u64> {
    let log = Log::new(options(1));
    let due = log.now() + Duration::from_secs(60);
    for number in 0..200 {
        let (mut draft, queue, body) = (Draft::default(), queue(0), body(number, 1024));
        let drafted = Wait::Until(due).draft(&mut draft, &message(&queue, &body), &[]);
        drafted.unwrap();
        log.append(draft).await.unwrap();
    }
    let deferred = log.machines(1024);
    log.sleep(Duration::from_secs(70)).await;
    log.1.replace([false, true, false, true, true].into());
    while !matches!(deferred.timers.step(&log).await, Ok(None)) {}
    assert!(log.1.borrow().is_empty());
    log.0.into_inner().numbers(&queue(0))
}

#[test]
fn no_copy_overtakes_one_that_the_log_has_refused() {
    let delivered = fire_through_refusals().now_or_never().unwrap();
    assert_eq!(delivered, Vec::from_iter(0..200));
}
