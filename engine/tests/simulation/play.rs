//! One seed's history: brokers start, work and die, and the last is left to finish everything.

use std::cell::Cell;
use std::rc::Rc;

use ullage_engine::disk::sim::Lie;
use ullage_engine::replication::Feed;
use ullage_engine::{SegmentManager, lifecycle};

use crate::Tally;
use crate::broker::Broker;
use crate::memory::freed_by_dropping;
use crate::tasks::Task;
use crate::world::World;

const LIVES: usize = 40;
/// Whatever has to happen does so within this many steps. Giving up on a bad block of resolutions
/// takes the longest.
const MAX_STEPS: u64 = 5_000_000;
/// What a shard holds however small its budget: the ring's buffer, and a backlog of the longest
/// record three times over, in the tail, waiting for a file and in the tokens.
const SHARD_FLOOR_BYTES: usize = 288 << 10;
/// The machines, the ledger, and the clients with their reads in flight.
const OTHER_BYTES: usize = 512 << 10;

struct Life {
    world: Rc<World>,
    broker: Rc<Broker>,
    tasks: Vec<Task>,
}

pub(crate) fn play(seed: u64, lie: Option<Lie>) -> Tally {
    let world = Rc::new(World::new(seed));
    lie.into_iter().for_each(|lie| world.disk.tell(lie));
    for _ in 0..LIVES {
        let dies_starting = world.one_in(4);
        if dies_starting {
            world
                .disk
                .cut_power_after(world.below(world.pick(&[60, 400])));
        }
        let mut is_stopped = false;
        if let Some(mut life) = Life::open(&world) {
            is_stopped = life.start() && life.work();
            life.end();
        } else if !world.disk.has_power() {
            world.model().tally.crashes_in_recovery += 1;
        }
        go_down(&world, is_stopped);
    }
    world.calm_down();
    world.model().clock.catch_up();
    let mut life = Life::open(&world).unwrap();
    assert!(life.start(), "a broker cannot start on a healthy disk");
    life.finish();
    life.end();
    let tally = world.model().tally;
    Tally { seeds: 1, ..tally }
}

fn go_down(world: &World, is_stopped: bool) {
    world.model().syncs_stopped();
    if world.one_in(3) {
        world.disk.survive_kill();
        world.model().tally.kills += u64::from(!is_stopped);
    } else {
        world.disk.power_cycle();
        world.model().power_lost();
        world.model().tally.power_cuts += u64::from(!is_stopped);
    }
    world.note_bad_blocks();
    world.pass_time(world.now().steady + world.span(world.pick(&[100, 3000])));
    if !world.one_in(3) {
        world.calm_down();
    }
    if world.one_in(3) {
        world.make_trouble();
    }
}

impl Life {
    fn open(world: &Rc<World>) -> Option<Self> {
        match Broker::open(world, Feed::default()) {
            Ok(broker) => {
                world.model().all_synced();
                Some(Self {
                    world: Rc::clone(world),
                    broker: broker.into(),
                    tasks: Vec::new(),
                })
            }
            Err(_) if world.is_failing() => None,
            Err(error) => panic!("a broker cannot start on a healthy disk: {error}"),
        }
    }

    fn step(&mut self) {
        self.broker.node.step(&mut self.tasks);
        self.world.model().tally.steps += 1;
    }

    /// Runs everything until `work` is done, or the broker is dead.
    fn complete<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(Rc<Broker>) -> T + 'static,
    ) -> Option<T> {
        let outcome = Rc::new(Cell::new(None));
        let (reply, broker) = (Rc::clone(&outcome), Rc::clone(&self.broker));
        self.tasks.push(Task::new(
            async move { reply.set(Some(work(broker).await)) },
        ));
        for _ in 0..MAX_STEPS {
            self.step();
            match outcome.take() {
                _ if !self.world.disk.has_power() => return None,
                None => {}
                done => return done,
            }
        }
        panic!("the broker makes no progress at {:?}", self.world.now());
    }

    fn start(&mut self) -> bool {
        self.complete(async |it| lifecycle::start(&it.retention, &it.report).await.is_ok())
            == Some(true)
    }

    /// Says whether the broker was stopped in good order.
    fn work(&mut self) -> bool {
        let world = Rc::clone(&self.world);
        // An audit mends indexes and fills caches, so some brokers go without.
        if !world.is_failing()
            && world.one_in(4)
            && self.complete(async |broker| broker.audit().await).is_none()
        {
            return false;
        }
        let make_room = async |broker: Rc<Broker>| {
            broker.catch_up().await;
            let _ = broker.saver.save_offsets().await;
            let _ = broker.retention.retire(false).await;
        };
        let is_short = self.broker.node.is_cramped && !world.model().is_forced;
        if is_short && !world.is_failing() && self.complete(make_room).is_none() {
            return false;
        }
        self.broker.start_machines();
        self.broker.start_clients();
        let steps = world.below(world.pick(&[50, 100, 100, 200, 200, 300, 400, 1500]));
        for _ in 0..steps {
            if !world.disk.has_power() {
                return false;
            }
            if world.one_in(250) {
                world.make_trouble();
            }
            self.step();
        }
        if world.one_in(10) {
            return self.complete(stop).is_some();
        }
        // The end comes between two steps, or between two operations within one.
        world
            .disk
            .cut_power_after(world.below(world.pick(&[1, 20, 100])));
        for _ in 0..200 {
            if world.disk.has_power() {
                self.step();
            }
        }
        false
    }

    /// On a healthy disk, every message that was accepted comes to its end.
    fn finish(&mut self) {
        self.complete(async |broker| broker.audit().await);
        self.broker.start_machines();
        self.complete(async |broker| broker.await_all_outcomes().await);
    }

    fn end(self) {
        let options = self.broker.node.options;
        self.broker.node.abandon_tasks();
        let held = freed_by_dropping(self);
        let budget =
            options.shards * (options.shard_memory_bytes + SHARD_FLOOR_BYTES) + OTHER_BYTES;
        let least = options.shards * options.max_draft_bytes();
        assert!(
            (least..budget).contains(&held),
            "the broker held {held} bytes of {budget}"
        );
    }
}

async fn stop(broker: Rc<Broker>) {
    let node = &broker.node;
    if lifecycle::stop(&broker.saver, &*broker).await.is_ok() {
        broker.note_clean_stop();
    }
    if node.call_segment_manager(SegmentManager::tick).await {
        node.world.model().all_synced();
    }
}
