//! The threads that do what blocks. Each has one job, so that none waits behind another's.

mod freeing;
mod reclaimer;
mod scrubber;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tokio::sync::oneshot;
use ullage_engine::{Allocation, Allocator, Job, Keeper, Upkeep};

pub(super) use reclaimer::{Reclaimer, ReclaimerHandle};
pub(super) use scrubber::Scrubber;

use super::node::Node;
use super::shard::Mail;
use crate::serving::process::spawn;

/// How often the keeper tries again what failed.
const TICK: Duration = Duration::from_secs(2);

/// In both, `None` asks the thread to stop.
pub(super) struct Mailboxes {
    allocator: Sender<Option<Allocation>>,
    keeper: Sender<Option<KeeperWork>>,
}

pub(super) struct Inboxes {
    allocator: Receiver<Option<Allocation>>,
    keeper: Receiver<Option<KeeperWork>>,
}

enum KeeperWork {
    Upkeep(Upkeep),
    /// Returns what to do once the shards have been told of its effects.
    Call(KeeperCall),
}

type KeeperCall = Box<dyn FnOnce(&mut Keeper) -> Box<dyn FnOnce()> + Send>;

pub(super) struct Housekeeping {
    allocator: JoinHandle<()>,
    keeper: JoinHandle<bool>,
    reclaimer: Reclaimer,
}

pub(super) fn mailboxes() -> (Mailboxes, Inboxes) {
    let (allocator, keeper) = (unbounded(), unbounded());
    (
        Mailboxes {
            allocator: allocator.0,
            keeper: keeper.0,
        },
        Inboxes {
            allocator: allocator.1,
            keeper: keeper.1,
        },
    )
}

impl Mailboxes {
    pub(super) fn submit(&self, job: Job) {
        match job {
            Job::Allocate(allocation) => drop(self.allocator.send(Some(allocation))),
            Job::Upkeep(upkeep) => drop(self.keeper.send(Some(KeeperWork::Upkeep(upkeep)))),
        }
    }

    pub(super) async fn on_keeper<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Keeper) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        let call: KeeperCall = Box::new(|keeper| {
            let outcome = call(keeper);
            Box::new(|| drop(reply.send(outcome)))
        });
        let _ = self.keeper.send(Some(KeeperWork::Call(call)));
        answer.await.expect("the keeper outlives all who call it")
    }
}

impl Housekeeping {
    pub(super) fn start(
        node: &Arc<Node>,
        mut allocator: Allocator,
        keeper: Keeper,
        inboxes: Inboxes,
        reclaimer: Reclaimer,
    ) -> anyhow::Result<Self> {
        let (allocator_node, keeper_node) = (Arc::clone(node), Arc::clone(node));
        let allocator = spawn("ullage-allocate", move || {
            while let Ok(Some(request)) = inboxes.allocator.recv() {
                let shard = request.shard();
                allocator_node.post(shard, vec![Mail::Notice(allocator.handle(request))]);
                allocator_node
                    .starved
                    .store(allocator.is_starved(), std::sync::atomic::Ordering::Relaxed);
            }
        })?;
        let keeper = spawn("ullage-keeper", move || {
            keep(keeper, &inboxes.keeper, &keeper_node)
        })?;
        Ok(Self {
            allocator,
            keeper,
            reclaimer,
        })
    }

    /// To be called once the shards have stopped, and so have handed over all their files.
    pub(super) fn stop(self, node: &Node) {
        let _ = node.housekeeping.allocator.send(None);
        let _ = node.housekeeping.keeper.send(None);
        let _ = self.allocator.join();
        let finished = self.keeper.join().unwrap_or(false);
        self.reclaimer.stop();
        if !finished {
            tracing::warn!("not every file could be sealed; the next start will recover them");
        }
    }
}

/// Returns whether all was finished in the end. It does nothing before its first mail, which
/// lets the control thread record what recovery found missing first.
fn keep(mut keeper: Keeper, inbox: &Receiver<Option<KeeperWork>>, node: &Node) -> bool {
    let publish = |keeper: &mut Keeper| {
        let output = keeper.take_output();
        for shard in (0..node.options.shards).filter(|_| !output.notices.is_empty()) {
            node.post(
                shard,
                output.notices.iter().cloned().map(Mail::Notice).collect(),
            );
        }
        output
            .chores
            .into_iter()
            .for_each(|chore| node.reclaimer.push(chore));
    };
    let mut first = inbox.recv().ok();
    loop {
        // Jobs that came together are saved together.
        for work in first.into_iter().chain(inbox.try_iter()) {
            match work {
                Some(KeeperWork::Upkeep(upkeep)) => keeper.handle(upkeep),
                Some(KeeperWork::Call(call)) => {
                    let reply = call(&mut keeper);
                    publish(&mut keeper);
                    reply();
                }
                None => return keeper.tick(),
            }
        }
        keeper.tick();
        publish(&mut keeper);
        first = inbox.recv_timeout(TICK).ok();
    }
}
