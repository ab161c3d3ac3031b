//! Gives the engine's lifecycle and machines what the server gives them.

use std::rc::Rc;
use std::time::Duration;

use ullage_engine::deferred::{Deferred, LogAccess, LogReader};
use ullage_engine::disk::{self, Space};
use ullage_engine::lifecycle::{Driver, OffsetsWriter};
use ullage_engine::record::Draft;
use ullage_engine::retention::{Audience, Loss, Policy, Proposal, Reason, Survey};
use ullage_engine::*;

use crate::node::{Appending, Node, Reading};

pub(crate) const OFFSETS_FILE: &str = "offsets.json";

/// The log as one task reaches it.
pub(crate) struct Log {
    pub(crate) node: Rc<Node>,
    pub(crate) is_for_timers: bool,
}

impl Driver for Node {
    type AppendToken = Appending;
    type ReadToken = Reading;
    type Log = Log;

    fn now(&self) -> Now {
        self.world.now()
    }

    async fn sleep(&self, span: Duration) {
        self.pause(span).await;
    }

    /// Most work is done at once, and some after others have had their turns.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        if self.world.one_in(4) {
            self.pause(self.world.span(20)).await;
        }
        let outcome = work();
        self.apart(async |_| outcome).await
    }

    async fn on_segment_manager<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut SegmentManager) -> T + Send + 'static,
    ) -> T {
        self.call_segment_manager(call).await
    }

    async fn on_every_shard<T: Send + 'static>(
        &self,
        call: impl Fn(&mut Shard<Appending, Reading>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        self.call_shards(call).await
    }

    async fn on_machines<T: Send + 'static>(
        &self,
        shard: usize,
        work: impl AsyncFnOnce(&Deferred, &Log) -> T + Send + 'static,
    ) -> T {
        self.apart(async move |node| work(&node.machines[shard], &node.log()).await)
            .await
    }

    async fn take_machine_losses(&self) -> Vec<Loss> {
        let losses = self.machine_losses.take();
        self.apart(async |_| losses).await
    }

    async fn audience(&self) -> Audience {
        Audience {
            readers: self.readers.borrow().clone(),
            unacked: self.leases.borrow().all_unacked().into_iter().collect(),
            ..Audience::default()
        }
    }

    async fn take_offsets_changed(&self) -> bool {
        self.have_offsets_changed.take()
    }

    async fn snapshot_offsets(&self) -> OffsetsWriter {
        let readers = self.readers.borrow().clone();
        Box::new(move |volume| SavedFile::new(volume, OFFSETS_FILE).save_json(1, &readers))
    }

    async fn take_unsaved_leases(&self, all: bool) -> Vec<leases::SavedLeases> {
        let unsaved = self.leases.borrow_mut().take_unsaved(all, self.world.now());
        self.apart(async |_| unsaved).await
    }

    async fn forget_offsets(&self, topic: &str) {
        let readers = &mut *self.readers.borrow_mut();
        let groups = readers.get_mut(topic).unwrap();
        groups.values_mut().for_each(|offsets| offsets.clear());
        self.have_offsets_changed.set(true);
    }

    async fn survey(&self) -> disk::Result<Survey> {
        let mut survey = Survey {
            trash_bytes: self.reclaim.borrow().queued_bytes(),
            space: self.volume.space()?,
            files: self.catalog.files()?,
            starved: self.allocator.borrow().is_starved(),
            requested: false,
        };
        if self.is_cramped {
            let used_bytes = survey.log_bytes() + survey.trash_bytes;
            let room = (48 << 10) + 2 * u64::from(self.options.file_bytes);
            let free_bytes = room.saturating_sub(used_bytes);
            survey.space = Space {
                used_bytes,
                free_bytes: free_bytes.max(4096),
            };
        }
        Ok(survey)
    }

    fn before_retiring(&self, policy: &Policy, _: &Survey, proposal: &Proposal) {
        self.world.model().retiring(proposal, policy.rules());
    }
}

impl LogReader for Log {
    fn now(&self) -> Timestamp {
        self.node.world.now().wall
    }

    async fn read(&self, request: ReadRequest) -> Result<Found, ReadError> {
        if self.is_for_timers && request.list_only && !self.node.is_deposed() {
            self.node.world.model().timers_look();
        }
        self.node.fetch(request).await
    }
}

impl LogAccess for Log {
    async fn append(&self, draft: Draft) -> Result<Appended, AppendError> {
        if !self.node.is_deposed() {
            (draft.records()).for_each(|copy| self.node.world.model().copying(copy));
        }
        self.node.submit(draft, Origin::Broker).take().await
    }

    async fn sleep(&self, span: Duration) {
        self.node.pause(span).await;
    }

    fn destination(&self, topic: &str, queue_id: u32) -> Option<u32> {
        (!self.node.deleted_topics.borrow().contains(topic)).then_some(queue_id)
    }

    fn record_loss(&self, loss: Loss) {
        if loss.reason == Reason::Damaged {
            (self.node.world.model()).stepped_over(&loss.queue, loss.from..loss.to);
        }
        self.node.machine_losses.borrow_mut().push(loss);
    }
}
