//! Drives [`Reclaim`] on a tokio-uring runtime of its own, and tells it how appends are faring.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::fs::FallocateFlags;
use tokio::sync::{mpsc, oneshot};
use ullage_engine::Chore;
use ullage_engine::disk::linux::{confine_ring_workers, create_ring_with};
use ullage_engine::disk::retry_delay;
use ullage_engine::retention::{Load, Reclaim, Step, Urgency};

use crate::broker::clock::Clock;

pub(in crate::broker) struct Reclaimer {
    handle: ReclaimerHandle,
    thread: JoinHandle<()>,
}

#[derive(Clone)]
pub(in crate::broker) struct ReclaimerHandle {
    orders: mpsc::UnboundedSender<Order>,
    writes: Arc<Writes>,
}

/// What is yet to be freed.
#[derive(Clone, Copy, Default)]
pub(in crate::broker) struct Backlog {
    pub(in crate::broker) bytes: u64,
    pub(in crate::broker) files: usize,
}

enum Order {
    Chore(Chore),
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
    pub(in crate::broker) fn start(paced: bool, clock: Clock) -> anyhow::Result<Self> {
        let (orders, inbox) = mpsc::unbounded_channel();

        let handle = ReclaimerHandle {
            orders,
            writes: Arc::default(),
        };
        let (writes, (started, outcome)) =
            (Arc::clone(&handle.writes), crossbeam_channel::bounded(1));
        let thread = super::spawn("ullage-reclaim", move || {
            match create_ring_with(|| tokio_uring::Runtime::new(tokio_uring::builder().entries(4)))
            {
                Err(error) => drop(started.send(Err(error))),
                Ok(runtime) => {
                    let _ = started.send(Ok(()));
                    confine_ring_workers();
                    runtime.block_on(run(Reclaim::new(paced), inbox, &writes, clock));
                }
            }
        })?;
        outcome.recv()??;
        Ok(Self { handle, thread })
    }

    pub(in crate::broker) fn handle(&self) -> ReclaimerHandle {
        self.handle.clone()
    }

    /// Finishes the step in flight. The next start picks up the rest.
    pub(super) fn stop(self) {
        let _ = self.handle.orders.send(Order::Stop);
        let _ = self.thread.join();
    }
}

impl ReclaimerHandle {
    pub(super) fn push(&self, chore: Chore) {
        let _ = self.orders.send(Order::Chore(chore));
    }

    pub(in crate::broker) fn set_urgency(&self, urgency: Urgency) {
        let _ = self.orders.send(Order::Urgency(urgency));
    }

    /// It includes all that has been retired, and waits for the step in flight at most.
    pub(in crate::broker) async fn backlog(&self) -> Backlog {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(Order::Report(reply));
        answer.await.unwrap_or_default()
    }

    /// All that has been appended in this run.
    pub(in crate::broker) fn written_bytes(&self) -> u64 {
        self.writes.bytes.load(Relaxed)
    }

    pub(in crate::broker) fn note_write(&self, bytes: u32, took: Duration) {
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

async fn run(
    mut reclaim: Reclaim,
    mut inbox: mpsc::UnboundedReceiver<Order>,
    writes: &Writes,
    clock: Clock,
) {
    let mut urgency = Urgency::default();
    let mut ingest = Ingest::default();
    let mut failing = HashSet::new();
    loop {
        let load = Load {
            slowest_write: Duration::from_micros(writes.slowest_micros.load(Relaxed)),
            usual_write: Duration::from_micros(writes.usual_micros.load(Relaxed)),
            ingest_bytes_per_second: ingest.rate(writes.bytes.load(Relaxed), clock.steady()),
        };
        let first = match reclaim.poll(urgency, load, clock.steady()) {
            Ok(step) => {
                writes.slowest_micros.store(0, Relaxed);
                perform(&mut reclaim, step, &mut failing, clock).await;
                None
            }
            Err(due) => tokio::select! {
                order = inbox.recv() => Some(order.unwrap_or(Order::Stop)),
                () = clock.sleep_until(due) => None,
            },
        };
        for order in first
            .into_iter()
            .chain(std::iter::from_fn(|| inbox.try_recv().ok()))
        {
            match order {
                Order::Chore(chore) => reclaim.push(chore),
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
async fn perform(reclaim: &mut Reclaim, step: Step, failing: &mut HashSet<PathBuf>, clock: Clock) {
    let (path, outcome) = match &step {
        Step::PunchAndSync(path, range) => (
            path,
            retrying(async || punch_and_sync(path, range).await).await,
        ),
        Step::Unlink(path) => {
            match retrying(async || tokio_uring::fs::remove_file(path).await).await {
                Err(error) if error.kind() != ErrorKind::NotFound => (path, Err(error)),
                _ => (path, Ok(true)),
            }
        }
    };
    match outcome {
        Ok(true) => {
            failing.remove(path);
            reclaim.handle_done(clock.steady());
        }
        Ok(false) => reclaim.handle_unpunchable(),
        Err(error) if matches!(step, Step::PunchAndSync(..)) && only_unlink_can_work(&error) => {
            reclaim.handle_unpunchable();
        }
        Err(error) => {
            if failing.insert(path.clone()) {
                tracing::warn!("cannot free {path:?}: {error}; this will be tried again");
            }
            reclaim.handle_failed(clock.steady());
        }
    }
}

/// Runs a step again while the kernel only puts it off, a bounded number of times.
async fn retrying<T>(mut step: impl AsyncFnMut() -> io::Result<T>) -> io::Result<T> {
    let mut retries = 0;
    loop {
        let outcome = step().await;
        match outcome
            .as_ref()
            .err()
            .and_then(|it| retry_delay(it, retries))
        {
            Some(delay) => tokio::time::sleep(delay).await,
            None => return outcome,
        }
        retries += 1;
    }
}

/// Punching can itself need a block, a writable file and a file system that has holes.
fn only_unlink_can_work(error: &io::Error) -> bool {
    use ErrorKind::{NotFound, PermissionDenied, QuotaExceeded, StorageFull, Unsupported};
    matches!(
        error.kind(),
        NotFound | StorageFull | QuotaExceeded | PermissionDenied | Unsupported
    )
}

/// Returns false, having done nothing, if the file has another name or is a link to one.
async fn punch_and_sync(path: &Path, range: &Range<u64>) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    let metadata = path.symlink_metadata()?;
    if !metadata.is_file() || metadata.nlink() > 1 {
        return Ok(false);
    }
    let file = tokio_uring::fs::OpenOptions::new()
        .write(true)
        .open(path)
        .await?;
    let mode = (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE).bits() as i32;
    let outcome = match file
        .fallocate(range.start, range.end - range.start, mode)
        .await
    {
        Ok(()) => file.sync_all().await,
        failed => failed,
    };
    outcome.and(file.close().await).map(|()| true)
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[tokio::test]
    async fn a_step_that_is_put_off_is_repeated_a_few_times_and_one_that_fails_is_not() {
        for (errors, expected) in [
            (vec![Errno::AGAIN, Errno::INTR, Errno::CANCELED], (true, 4)),
            (vec![Errno::INTR, Errno::IO], (false, 2)),
            (vec![Errno::AGAIN; 100], (false, 11)),
        ] {
            let mut tries = 0;
            let step = async || {
                tries += 1;
                errors.get(tries - 1).map_or(Ok(()), |&it| Err(it.into()))
            };
            let outcome = retrying(step).await;
            assert_eq!((outcome.is_ok(), tries), expected);
        }
    }
}
