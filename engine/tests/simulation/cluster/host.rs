//! One machine of a cluster: what outlives its processes, and how those are started and ended.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use ullage_engine::inspection::{Pace, Scrub};
use ullage_engine::replication::ReplicaId;
use ullage_engine::{Catalog, Timestamp, Volume};

use super::Cluster;
use super::network::Connection;
use super::process::Process;
use crate::world::World;

pub(super) struct Host {
    pub(super) number: usize,
    world: RefCell<Rc<World>>,
    /// This is the replica whose store is on the disk.
    pub(super) id: Cell<Option<ReplicaId>>,
    pub(super) boots: Cell<u64>,
    /// The controller has heard of this boot.
    pub(super) joined_boot: Cell<u64>,
    /// Under `ASYNC_FLUSH`, a power cut here may take only what became known after this time.
    pub(super) synced_until: Cell<Duration>,
    pub(super) paused_until: Cell<Duration>,
    pub(super) is_told_to_stop: Cell<bool>,
    pub(super) is_listening: Cell<bool>,
    pub(super) callers: RefCell<VecDeque<Caller>>,
    /// The process dies within one of its disk's next operations, or else at this time.
    doom: Cell<Option<(Death, Duration)>>,
    starts_at: Cell<Duration>,
    /// These are of the role that the process has.
    store: RefCell<Option<(Volume, Catalog)>>,
    process: RefCell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
}

/// This is a follower's connection, with its hello.
pub(super) struct Caller {
    pub(super) connection: Connection,
    pub(super) host: usize,
    pub(super) id: ReplicaId,
    pub(super) epoch: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Death {
    Kill,
    PowerCut,
}

impl Host {
    pub(super) fn new(number: usize, world: &World) -> Self {
        Self {
            number,
            world: Rc::new(world.new_host()).into(),
            id: None.into(),
            boots: 0.into(),
            joined_boot: 0.into(),
            synced_until: Cell::default(),
            paused_until: Cell::default(),
            is_told_to_stop: false.into(),
            is_listening: false.into(),
            callers: RefCell::default(),
            doom: None.into(),
            starts_at: Cell::default(),
            store: None.into(),
            process: None.into(),
        }
    }

    pub(super) fn world(&self) -> Rc<World> {
        Rc::clone(&self.world.borrow())
    }

    pub(super) fn run(&self, cluster: &Rc<Cluster>) {
        let (schedule, world) = (&cluster.schedule, self.world());
        world.end_stall_by(schedule.now());
        if let Some((death, deadline)) = self.doom.get()
            && (!world.disk.has_power() || schedule.is_due(deadline))
        {
            self.die(cluster, death);
        }
        if schedule.now() < self.paused_until.get() {
            return schedule.wake_at(self.paused_until.get());
        }
        if !self.is_listening.get() {
            self.callers.take();
        }
        let mut process = self.process.borrow_mut();
        if process.is_none() && schedule.is_due(self.starts_at.get()) {
            cluster.network.is_dark[self.number].set(false);
            *process = Some(Box::pin(Process::run(Rc::clone(cluster), self.number)));
        }
        let context = &mut Context::from_waker(Waker::noop());
        let has_ended = (process.as_mut()).is_some_and(|it| it.as_mut().poll(context).is_ready());
        drop(process);
        if has_ended || !world.disk.has_power() {
            self.die(cluster, self.doom.get().map_or(Death::Kill, |it| it.0));
        }
    }

    pub(super) fn offer_to_scrub(&self, volume: &Volume, catalog: &Catalog) {
        self.store.replace(Some((volume.clone(), catalog.clone())));
    }

    /// Reads all sealed files. To the scrub, each millisecond is a fortnight.
    pub(super) fn scrub(&self, now: Duration) {
        if let Some((volume, catalog)) = self.store.borrow().clone() {
            let (mut scrub, pace) = (Scrub::new(volume, catalog), Arc::new(|_| true) as Pace);
            let now = Timestamp(0) + now * 14 * 24 * 3_600_000;
            while scrub.check_next(now, &pace) {}
        }
    }

    pub(super) fn doom(&self, death: Death) {
        let world = self.world();
        let (operations, millis) = world.pick(&[(1, 0), (20, 20), (20, 50), (200, 300)]);
        world.disk.cut_power_after(world.below(operations));
        let deadline = world.now().steady + world.span(millis);
        self.doom.set(Some((death, deadline)));
    }

    pub(super) fn is_doomed(&self) -> bool {
        self.doom.get().is_some()
    }

    pub(super) fn die(&self, cluster: &Cluster, death: Death) {
        let world = self.world();
        let is_dark = &cluster.network.is_dark[self.number];
        is_dark.update(|is_dark| is_dark || death == Death::PowerCut);
        self.end_process();
        if death == Death::PowerCut {
            world.disk.power_cycle();
            self.boots.update(|count| count + 1);
            world.model().tally.power_cuts += 1;
        } else {
            world.disk.survive_kill();
            world.model().tally.kills += 1;
        }
        let down_time = world.span(if world.one_in(16) { 4000 } else { 30 });
        self.starts_at.set(world.now().steady + down_time);
        cluster.schedule.stir();
    }

    pub(super) fn replace_disk(&self, cluster: &Cluster) {
        self.die(cluster, Death::PowerCut);
        self.world.replace(cluster.world.new_host().into());
        self.id.set(None);
    }

    pub(super) fn end_process(&self) {
        drop((self.process.take(), self.callers.take(), self.store.take()));
        self.doom.set(None);
        self.paused_until.take();
        self.is_listening.set(false);
    }
}
