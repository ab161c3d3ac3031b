//! Drives [`Reclaim`] on a thread of its own, and tells it how appends are faring.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use tokio::sync::oneshot;
use ullage_engine::ReclaimJob;
use ullage_engine::disk::{Backend, Disk};
use ullage_engine::retention::{Load, Reclaim, Step, Urgency};

use super::freeing::{Freeing, Outcome};
use crate::clock;

pub(crate) struct Reclaimer {
    handle: ReclaimerHandle,
    thread: JoinHandle<()>,
}

#[derive(Clone)]
pub(crate) struct ReclaimerHandle {
    orders: Sender<Order>,
    writes: Arc<Writes>,
}

/// What is yet to be freed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub(crate) bytes: u64,
    pub(crate) files: usize,
}

enum Order {
    Job(ReclaimJob),
    Urgency(Urgency),
    Report(oneshot::Sender<Backlog>),
    Stop,
}

/// Updated by all shards, once for each write. A lost update only blurs an estimate.
#[derive(Default)]
struct Writes {
    bytes: AtomicU64,
    slowest_micros: AtomicU64,
    usual_micros: AtomicU64,
}

impl Reclaimer {
    pub(crate) fn start(
        disk: Arc<dyn Disk>,
        backend: Backend,
        paced: bool,
    ) -> anyhow::Result<Self> {
        let (orders, inbox) = unbounded();
        let handle = ReclaimerHandle {
            orders,
            writes: Arc::default(),
        };
        let writes = Arc::clone(&handle.writes);
        let thread = super::spawn("ullage-reclaim", move || {
            let freeing = Freeing::new(disk, backend);
            run(Reclaim::new(paced), &freeing, &inbox, &writes);
        })?;
        Ok(Self { handle, thread })
    }

    pub(crate) fn handle(&self) -> ReclaimerHandle {
        self.handle.clone()
    }

    /// Finishes the step in flight. The next start picks up the rest.
    pub(crate) fn stop(self) {
        let _ = self.handle.orders.send(Order::Stop);
        let _ = self.thread.join();
    }
}

impl ReclaimerHandle {
    pub(crate) fn push(&self, job: ReclaimJob) {
        let _ = self.orders.send(Order::Job(job));
    }

    pub(crate) fn set_urgency(&self, urgency: Urgency) {
        let _ = self.orders.send(Order::Urgency(urgency));
    }

    /// It includes all that has been retired, and waits for the step in flight at most.
    pub(crate) async fn backlog(&self) -> Backlog {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(Order::Report(reply));
        answer.await.unwrap_or_default()
    }

    /// All that has been appended in this run.
    pub(crate) fn written_bytes(&self) -> u64 {
        self.writes.bytes.load(Relaxed)
    }

    pub(crate) fn note_write(&self, bytes: u32, took: Duration) {
        let (
            Writes {
                bytes: total,
                slowest_micros,
                usual_micros,
            },
            micros,
        ) = (&*self.writes, took.as_micros() as u64);
        total.fetch_add(bytes.into(), Relaxed);
        slowest_micros.fetch_max(micros, Relaxed);
        // This settles on the median, which the writes that a deletion delays cannot move.
        let usual = usual_micros.load(Relaxed);
        let step = usual / 64 + 1;
        usual_micros.store(
            if micros > usual {
                usual + step
            } else {
                usual.saturating_sub(step)
            },
            Relaxed,
        );
    }
}

fn run(mut reclaim: Reclaim, freeing: &Freeing, inbox: &Receiver<Order>, writes: &Writes) {
    let mut urgency = Urgency::default();
    let mut ingest = Ingest::default();
    let mut failing = HashSet::new();
    loop {
        let load = Load {
            slowest_write: Duration::from_micros(writes.slowest_micros.load(Relaxed)),
            usual_write: Duration::from_micros(writes.usual_micros.load(Relaxed)),
            ingest_bytes_per_second: ingest.rate(writes.bytes.load(Relaxed), clock::steady()),
        };
        let first = match reclaim.poll(urgency, load, clock::steady()) {
            Ok(step) => {
                writes.slowest_micros.store(0, Relaxed);
                perform(&mut reclaim, freeing, &step, &mut failing);
                None
            }
            Err(None) => Some(inbox.recv().unwrap_or(Order::Stop)),
            Err(Some(due)) => match inbox.recv_timeout(due.saturating_sub(clock::steady())) {
                Err(RecvTimeoutError::Timeout) => None,
                order => Some(order.unwrap_or(Order::Stop)),
            },
        };
        for order in first.into_iter().chain(inbox.try_iter()) {
            match order {
                Order::Job(job) => reclaim.push(job),
                Order::Urgency(new) => urgency = new,
                Order::Report(reply) => {
                    let _ = reply.send(Backlog {
                        bytes: reclaim.queued_bytes(),
                        files: reclaim.queued_files(),
                    });
                }
                Order::Stop => return,
            }
        }
    }
}

#[derive(Default)]
struct Ingest {
    sampled: (u64, Duration),
    bytes_per_second: u64,
}

impl Ingest {
    fn rate(&mut self, bytes: u64, now: Duration) -> u64 {
        let (earlier_bytes, earlier) = self.sampled;
        if now - earlier >= Duration::from_millis(100) {
            self.bytes_per_second =
                ((bytes - earlier_bytes) as f64 / (now - earlier).as_secs_f64()) as u64;
            self.sampled = (bytes, now);
        }
        self.bytes_per_second
    }
}

/// `failing` holds the files whose trouble has been logged.
fn perform(reclaim: &mut Reclaim, freeing: &Freeing, step: &Step, failing: &mut HashSet<PathBuf>) {
    let (Step::PunchAndSync(path, _) | Step::Unlink(path)) = step;
    match freeing.perform(step) {
        Ok(Outcome::Done) => {
            failing.remove(path);
            reclaim.handle_done(clock::steady());
        }
        Ok(Outcome::Unpunchable) => reclaim.handle_unpunchable(),
        Err(error) => {
            if failing.insert(path.clone()) {
                tracing::warn!("cannot free {path:?}, and will try again: {error}");
            }
            reclaim.handle_failed(clock::steady());
        }
    }
}
