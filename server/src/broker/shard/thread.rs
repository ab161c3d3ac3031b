//! The driver: pins the thread, and waits for the ring, the mailbox and the clock.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::task::LocalSet;
use ullage_engine::ShardSeed;
use ullage_engine::disk::ShardRing;

use super::{Mail, Shard, connection};
use crate::broker::node::Node;
use crate::serving::process::spawn;

/// What the tasks of one shard's thread share. No borrow lives across a wait.
pub(super) struct Local {
    pub(super) shard: RefCell<Shard>,
    /// Lent to whichever connection is reading, so that an idle one holds no buffer.
    pub(super) read_buffer: Cell<Vec<u8>>,
    /// What long frames that are still arriving hold, and may hold before they take turns.
    pub(super) long_frame_bytes: Cell<usize>,
    pub(super) long_frame_room: usize,
    pub(super) long_frame_turn: Mutex<()>,
    alarm: Cell<Option<Duration>>,
    alarm_moved: Notify,
}

impl Local {
    pub(super) fn settle(&self) {
        let mut shard = self.shard.borrow_mut();
        shard.settle();
        if self.is_before_alarm(shard.deadline()) {
            self.alarm_moved.notify_one();
        }
    }

    /// Lets a write end and the next begin, in the middle of a long stretch of work.
    pub(super) fn poll_io(&self) {
        self.shard.borrow_mut().io_worker_yield.yield_core();
        self.settle();
    }

    fn is_before_alarm(&self, deadline: Option<Duration>) -> bool {
        deadline.is_some_and(|deadline| self.alarm.get().is_none_or(|alarm| deadline < alarm))
    }
}

pub(in crate::broker) fn start(
    number: usize,
    cpu: usize,
    node: &Arc<Node>,
    seed: ShardSeed,
    ring: ShardRing,
    inbox: mpsc::UnboundedReceiver<Vec<Mail>>,
) -> anyhow::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .build()?;
    let completions = {
        let _within = runtime.enter();
        watch(ring.readiness()?).context("cannot wait for disk I/O")?
    };
    let node = Arc::clone(node);
    spawn(&format!("ullage-shard-{number}"), move || {
        let ring = ring.attach();
        if let Err(error) = ullage_tuning::pin_current_thread(&[cpu]) {
            tracing::warn!("cannot pin shard {number} to CPU {cpu}: {error}");
        }
        let long_frame_room = node.options.shard_memory_bytes / 8;
        let engine = ullage_engine::Shard::new(seed, ring);
        let local = Rc::new(Local {
            shard: RefCell::new(Shard::new(number, node, engine)),
            read_buffer: Cell::default(),
            long_frame_bytes: Cell::new(0),
            long_frame_room,
            long_frame_turn: Mutex::new(()),
            alarm: Cell::new(None),
            alarm_moved: Notify::new(),
        });
        LocalSet::new().block_on(&runtime, run(local, completions, inbox));
    })
}

#[expect(unsafe_code)]
fn watch(descriptor: OwnedFd) -> std::io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: The descriptor must stay open and the same while it is watched. The `AsyncFd` owns
    // it, and nothing here takes it out or replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

pub(in crate::broker) fn stop(node: &Node, threads: Vec<JoinHandle<()>>) {
    (0..threads.len()).for_each(|shard| node.post(shard, vec![Mail::Stop]));
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

async fn run(
    local: Rc<Local>,
    completions: AsyncFd<OwnedFd>,
    mut inbox: mpsc::UnboundedReceiver<Vec<Mail>>,
) {
    const BATCHES_AT_ONCE: usize = 64;
    let clock = local.shard.borrow().node.clock;
    let mut alarm = std::pin::pin!(clock.sleep_until(None));
    let mut batches = Vec::new();
    loop {
        tokio::select! {
            ready = completions.readable() => ready.into_iter().for_each(|mut ready| ready.clear_ready()),
            _ = inbox.recv_many(&mut batches, BATCHES_AT_ONCE) => {}
            () = &mut alarm => {
                local.alarm.set(None);
                alarm.set(clock.sleep_until(None));
            }
            () = local.alarm_moved.notified() => {}
        }
        let deadline = {
            let mut shard = local.shard.borrow_mut();
            shard.now = clock.now();
            for mail in batches.drain(..).flatten() {
                match mail {
                    Mail::Stop => return shard.settle(),
                    Mail::Connection(socket, peer) => {
                        tokio::task::spawn_local(connection::serve(
                            Rc::clone(&local),
                            socket,
                            Arc::new(peer),
                        ));
                    }
                    mail => shard.handle(mail),
                }
            }
            shard.settle();
            shard.deadline()
        };
        // An alarm that rings early costs less than moving it each time.
        if local.is_before_alarm(deadline) {
            local.alarm.set(deadline);
            alarm.set(clock.sleep_until(deadline));
        }
        // Other shards can keep the mailbox full, and this shard's own sockets need their turn.
        if !inbox.is_empty() {
            tokio::task::yield_now().await;
        }
    }
}
