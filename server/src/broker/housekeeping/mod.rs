//! The threads that do what blocks. Each has one job, so that none waits behind another's.

mod freeing;
mod reclaimer;
mod scrubber;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tokio::sync::oneshot;
use ullage_engine::{Allocation, Allocator, Job, SegmentJob, SegmentManager};

pub(super) use reclaimer::{Reclaimer, ReclaimerHandle};
pub(super) use scrubber::Scrubber;

use super::node::Node;
use super::shard::Mail;
use crate::serving::process::spawn;

/// How often the segment manager tries again what failed.
const TICK: Duration = Duration::from_secs(2);

/// In both, `None` asks the thread to stop.
pub(super) struct Mailboxes {
    allocator: Sender<Option<Allocation>>,
    segment_manager: Sender<Option<SegmentWork>>,
}

pub(super) struct Inboxes {
    allocator: Receiver<Option<Allocation>>,
    segment_manager: Receiver<Option<SegmentWork>>,
}

enum SegmentWork {
    Job(SegmentJob),
    /// Returns what to do once the shards have been told of its effects.
    Call(SegmentCall),
}

type SegmentCall = Box<dyn FnOnce(&mut SegmentManager) -> Box<dyn FnOnce()> + Send>;

pub(super) struct Housekeeping {
    allocator: JoinHandle<()>,
    segment_manager: JoinHandle<bool>,
    reclaimer: Reclaimer,
}

pub(super) fn mailboxes() -> (Mailboxes, Inboxes) {
    let (allocator, segment_manager) = (unbounded(), unbounded());
    (
        Mailboxes {
            allocator: allocator.0,
            segment_manager: segment_manager.0,
        },
        Inboxes {
            allocator: allocator.1,
            segment_manager: segment_manager.1,
        },
    )
}

impl Mailboxes {
    pub(super) fn submit(&self, job: Job) {
        match job {
            Job::Allocate(allocation) => drop(self.allocator.send(Some(allocation))),
            Job::Segment(segment_job) => drop(
                self.segment_manager
                    .send(Some(SegmentWork::Job(segment_job))),
            ),
        }
    }

    pub(super) async fn on_segment_manager<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut SegmentManager) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        let call: SegmentCall = Box::new(|segment_manager| {
            let outcome = call(segment_manager);
            Box::new(|| drop(reply.send(outcome)))
        });
        let _ = self.segment_manager.send(Some(SegmentWork::Call(call)));
        answer
            .await
            .expect("the segment manager outlives all who call it")
    }
}

impl Housekeeping {
    pub(super) fn start(
        node: &Arc<Node>,
        mut allocator: Allocator,
        segment_manager: SegmentManager,
        inboxes: Inboxes,
        reclaimer: Reclaimer,
    ) -> anyhow::Result<Self> {
        let (allocator_node, segment_manager_node) = (Arc::clone(node), Arc::clone(node));
        let allocator = spawn("ullage-allocate", move || {
            while let Ok(Some(request)) = inboxes.allocator.recv() {
                let shard = request.shard();
                allocator_node.post(shard, vec![Mail::SegmentEvent(allocator.handle(request))]);
                allocator_node
                    .starved
                    .store(allocator.is_starved(), std::sync::atomic::Ordering::Relaxed);
            }
        })?;
        let segment_manager = spawn("ullage-keeper", move || {
            keep(
                segment_manager,
                &inboxes.segment_manager,
                &segment_manager_node,
            )
        })?;
        Ok(Self {
            allocator,
            segment_manager,
            reclaimer,
        })
    }

    /// To be called once the shards have stopped, and so have handed over all their files.
    pub(super) fn stop(self, node: &Node) {
        let _ = node.housekeeping.allocator.send(None);
        let _ = node.housekeeping.segment_manager.send(None);
        let _ = self.allocator.join();
        let finished = self.segment_manager.join().unwrap_or(false);
        self.reclaimer.stop();
        if !finished {
            tracing::warn!("not every file could be sealed; the next start will recover them");
        }
    }
}

/// Returns whether all was finished in the end. It does nothing before its first mail, which
/// lets the control thread record what recovery found missing first.
fn keep(
    mut segment_manager: SegmentManager,
    inbox: &Receiver<Option<SegmentWork>>,
    node: &Node,
) -> bool {
    let publish = |segment_manager: &mut SegmentManager| {
        let output = segment_manager.take_output();
        for shard in (0..node.options.shards).filter(|_| !output.events.is_empty()) {
            node.post(
                shard,
                output
                    .events
                    .iter()
                    .cloned()
                    .map(Mail::SegmentEvent)
                    .collect(),
            );
        }
        output
            .reclaim_jobs
            .into_iter()
            .for_each(|reclaim_job| node.reclaimer.push(reclaim_job));
    };
    let mut first = inbox.recv().ok();
    loop {
        // Jobs that came together are saved together.
        for work in first.into_iter().chain(inbox.try_iter()) {
            match work {
                Some(SegmentWork::Job(segment_job)) => segment_manager.handle(segment_job),
                Some(SegmentWork::Call(call)) => {
                    let reply = call(&mut segment_manager);
                    publish(&mut segment_manager);
                    reply();
                }
                None => return segment_manager.tick(),
            }
        }
        segment_manager.tick();
        publish(&mut segment_manager);
        first = inbox.recv_timeout(TICK).ok();
    }
}
