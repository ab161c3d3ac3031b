//! The driver: pins the thread, and waits for the ring, the mailbox and the clock.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, mpsc};
use tokio::task::LocalSet;
use ullage_engine::ShardSeed;
use ullage_engine::disk::ShardRing;

use super::context::ShardContext;
use super::mailbox::{Inbox, Shards};
use super::{Shard, ShardCommand};
use crate::clock;
use crate::process::spawn;

/// While requests keep coming, a write begins after this much of them. Each write costs the core a
/// flush and its interrupts, so shorter ones slow a busy shard, and longer ones leave the disk idle.
const STRIDE_BYTES: usize = 256 << 10;

/// What the tasks of one shard's thread share. No borrow lives across a wait.
pub(crate) struct ShardDriver {
    pub(crate) shard: RefCell<Shard>,
    alarm: Cell<Option<Duration>>,
    alarm_moved: Notify,
    /// So much of all connections' input was handled since the shard last settled.
    input_bytes: Cell<usize>,
}

impl ShardDriver {
    pub(crate) fn settle(&self) {
        self.input_bytes.set(0);
        let mut shard = self.shard.borrow_mut();
        shard.settle();
        if self.is_before_alarm(shard.deadline()) {
            self.alarm_moved.notify_one();
        }
    }

    /// Settles once the tasks that are ready have run, so that their requests make one batch.
    pub(crate) fn settle_soon(&self) {
        self.alarm_moved.notify_one();
    }

    /// Lets a write end and the next begin, in the middle of a long stretch of work.
    pub(crate) fn note_input(&self, bytes: usize) {
        self.input_bytes.update(|total| total + bytes);
        if self.input_bytes.get() >= STRIDE_BYTES {
            self.shard.borrow_mut().io_worker_yield.yield_core();
            self.settle();
        }
    }

    fn is_before_alarm(&self, deadline: Option<Duration>) -> bool {
        deadline.is_some_and(|deadline| self.alarm.get().is_none_or(|alarm| deadline < alarm))
    }
}

pub(crate) fn start(
    number: usize,
    cpu: usize,
    context: ShardContext,
    seed: ShardSeed,
    ring: ShardRing,
    inbox: Inbox,
) -> anyhow::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()?;
    let completions = {
        let _within = runtime.enter();
        watch(ring.readiness()?).context("cannot wait for disk I/O")?
    };
    spawn(&format!("ullage-shard-{number}"), move || {
        let ring = ring.attach();
        if let Err(error) = ullage_tuning::pin_current_thread(&[cpu]) {
            tracing::warn!("cannot pin shard {number} to CPU {cpu}: {error}");
        }
        let engine = ullage_engine::Shard::new(seed, ring);
        let driver = Rc::new(ShardDriver {
            shard: RefCell::new(Shard::new(number, context, engine)),
            alarm: Cell::new(None),
            alarm_moved: Notify::new(),
            input_bytes: Cell::new(0),
        });
        LocalSet::new().block_on(&runtime, run(driver, completions, inbox.0));
    })
}

#[expect(unsafe_code)]
fn watch(descriptor: OwnedFd) -> std::io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: The descriptor must stay open and the same while it is watched. The `AsyncFd` owns
    // it, and nothing here takes it out or replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

pub(crate) fn stop(shards: &Shards, threads: Vec<JoinHandle<()>>) {
    (0..threads.len()).for_each(|shard| shards.post(shard, vec![ShardCommand::Stop]));
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

async fn run(
    driver: Rc<ShardDriver>,
    completions: AsyncFd<OwnedFd>,
    mut inbox: mpsc::UnboundedReceiver<Vec<ShardCommand>>,
) {
    const BATCHES_AT_ONCE: usize = 64;
    let mut alarm = std::pin::pin!(clock::sleep_until(None));
    let mut batches = Vec::new();
    loop {
        tokio::select! {
            ready = completions.readable() => ready.into_iter().for_each(|mut ready| ready.clear_ready()),
            _ = inbox.recv_many(&mut batches, BATCHES_AT_ONCE) => {}
            () = &mut alarm => {
                driver.alarm.set(None);
                alarm.set(clock::sleep_until(None));
            }
            () = driver.alarm_moved.notified() => {}
        }
        let deadline = {
            let mut shard = driver.shard.borrow_mut();
            shard.now = clock::now();
            for command in batches.drain(..).flatten() {
                match command {
                    ShardCommand::Stop => return shard.settle(),
                    ShardCommand::Attach(attach) => attach(Rc::clone(&driver)),
                    command => shard.handle(command),
                }
            }
            driver.input_bytes.set(0);
            shard.settle();
            shard.deadline()
        };
        // An alarm that rings early costs less than moving it each time.
        if driver.is_before_alarm(deadline) {
            driver.alarm.set(deadline);
            alarm.set(clock::sleep_until(deadline));
        }
        // Other shards can keep the mailbox full, and this shard's own sockets need their turn.
        if !inbox.is_empty() {
            tokio::task::yield_now().await;
        }
    }
}
