//! The threads that do what blocks. Each has one job, so that none waits behind another's.

mod freeing;
mod reclaimer;
mod scrubber;

pub(crate) use reclaimer::{Reclaimer, ReclaimerHandle};
pub(crate) use scrubber::Scrubber;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tokio::sync::oneshot;
use ullage_engine::{Allocation, Allocator, Job, SegmentEvent, SegmentJob, SegmentManager};

use super::gate::SendGate;
use crate::process::spawn;

/// How often the segment manager tries again what failed.
const TICK: Duration = Duration::from_secs(2);
/// It looks this often for the bytes that it has asked other replicas for.
const REPAIR_TICK: Duration = Duration::from_millis(100);

/// In both, `None` asks the thread to stop.
#[derive(Clone)]
pub(crate) struct Mailboxes {
    allocator: Sender<Option<Allocation>>,
    segment_manager: Sender<Option<SegmentWork>>,
}

enum SegmentWork {
    Job(SegmentJob),
    /// Returns what to do once the shards have been told of its effects.
    Call(SegmentCall),
}

type SegmentCall = Box<dyn FnOnce(&mut SegmentManager) -> Box<dyn FnOnce()> + Send>;

pub(crate) struct Housekeeping {
    pub(crate) mailboxes: Mailboxes,
    allocator: JoinHandle<()>,
    segment_manager: JoinHandle<bool>,
    reclaimer: Reclaimer,
}

impl Mailboxes {
    pub(crate) fn submit(&self, job: Job) {
        match job {
            Job::Allocate(allocation) => drop(self.allocator.send(Some(allocation))),
            Job::Segment(segment_job) => drop(
                self.segment_manager
                    .send(Some(SegmentWork::Job(segment_job))),
            ),
        }
    }

    pub(crate) async fn on_segment_manager<T: Send + 'static>(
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
    /// `post` takes events to one of so many `shards`.
    pub(crate) fn start(
        (mut allocator, segment_manager, reclaimer): (Allocator, SegmentManager, Reclaimer),
        gate: Arc<SendGate>,
        shards: usize,
        post: impl Fn(usize, Vec<SegmentEvent>) + Clone + Send + 'static,
    ) -> anyhow::Result<Self> {
        let ((allocate, allocations), (manage, work)) = (unbounded(), unbounded());
        let (answer, handle) = (post.clone(), reclaimer.handle());
        let allocator = spawn("ullage-allocate", move || {
            while let Ok(Some::<Allocation>(request)) = allocations.recv() {
                answer(request.shard(), vec![allocator.handle(request)]);
                gate.is_starved.store(allocator.is_starved(), Relaxed);
            }
        })?;
        let publish = move |segment_manager: &mut SegmentManager| {
            let output = segment_manager.take_output();
            if !output.events.is_empty() {
                (0..shards).for_each(|shard| post(shard, output.events.clone()));
            }
            (output.reclaim_jobs.into_iter()).for_each(|job| handle.push(job));
        };
        let segment_manager = spawn("ullage-segments", move || {
            manage_segments(segment_manager, &work, publish)
        })?;
        Ok(Self {
            mailboxes: Mailboxes {
                allocator: allocate,
                segment_manager: manage,
            },
            allocator,
            segment_manager,
            reclaimer,
        })
    }

    /// This is called once the shards have stopped, and so have handed over all their files.
    pub(crate) fn stop(self) {
        let _ = self.mailboxes.allocator.send(None);
        let _ = self.mailboxes.segment_manager.send(None);
        let _ = self.allocator.join();
        let finished = self.segment_manager.join().unwrap_or(false);
        self.reclaimer.stop();
        if !finished {
            tracing::warn!("not every file could be sealed; the next start will recover them");
        }
    }
}

/// Returns whether all was finished in the end. It does nothing before its first mail, which
/// lets the main thread record what recovery found missing first.
fn manage_segments(
    mut segment_manager: SegmentManager,
    inbox: &Receiver<Option<SegmentWork>>,
    publish: impl Fn(&mut SegmentManager),
) -> bool {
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
        let is_repairing = segment_manager.is_repairing();
        first = (inbox.recv_timeout(if is_repairing { REPAIR_TICK } else { TICK })).ok();
    }
}
