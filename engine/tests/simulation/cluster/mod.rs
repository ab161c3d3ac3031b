//! One seed's history of two or three replicas, which fail over again and again.
//!
//! Each leader is the lone simulation's broker, with the same clients, and the same model judges
//! them all. The model forgives more only in one case: under `ASYNC_FLUSH`, the power cut of the
//! last replica in sync may take what that one had no time to sync.

mod controller;
mod copies;
mod damage;
mod faults;
mod host;
mod leader;
mod network;
mod process;
mod schedule;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use ullage_engine::replication::SetCommand;

use crate::Tally;
use crate::world::World;
use controller::Controller;
use faults::Fault;
use host::Host;
use network::Network;
use schedule::Schedule;

const FAULTS: usize = 60;
/// Once the faults have ended, a leader serves with all replicas in sync within this time.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(30);
/// The last leader has this long to bring every message to its end.
const ENDING_TIMEOUT: Duration = Duration::from_secs(500);

struct Cluster {
    /// It has no disk in use, and gives the cluster its choices, its clock and its model.
    world: Rc<World>,
    schedule: Rc<Schedule>,
    network: Rc<Network>,
    controller: Controller,
    hosts: Vec<Host>,
    min_copies: usize,
    last_leader: Cell<Option<usize>>,
    excused_losses: Cell<u64>,
    /// Leaders get no more clients, and finish what there is.
    is_ending: Cell<bool>,
    has_ended: Cell<bool>,
}

pub(crate) fn play(seed: u64) -> Tally {
    let cluster = Rc::new(Cluster::new(seed));
    let world = &cluster.world;
    let mut faults = Vec::from(Fault::OPTIONAL);
    faults.retain(|_| world.one_in(2));
    faults.extend(vec![Fault::Kill; world.pick(&[2, 20, 60])]);
    cluster.controller.is_unreliable.set(world.one_in(2));
    for _ in 0..FAULTS {
        // Most faults meet a cluster that can fail over, and the others pile up.
        if !world.one_in(4) {
            let is_ready = |it: &Cluster| it.is_serving() && it.in_sync().count() > 1;
            if !cluster.run_until(Duration::from_secs(5), is_ready) {
                cluster.calm_down();
            }
        }
        let span = world.span(world.pick(&[10, 30, 30, 100, 100, 600]));
        cluster.keep_sending_for(span);
        cluster.run_until(span, |_| false);
        if world.one_in(4) {
            cluster.compare(copies::compare_sealed_files);
        }
        if world.one_in(80) {
            cluster.damage_and_await_repair();
        }
        cluster.inflict(world.pick(&faults));
    }
    cluster.finish();
    cluster.hosts.iter().for_each(Host::end_process);
    let tally = world.model().tally;
    Tally { seeds: 1, ..tally }
}

impl Cluster {
    fn new(seed: u64) -> Self {
        let world = Rc::new(World::new(seed));
        let schedule = Rc::new(Schedule::new(&world));
        let host = |number| Host::new(number, &world);
        Self {
            network: Network::new(&world, &schedule).into(),
            controller: Controller::new(),
            hosts: (0..world.pick(&[2, 3])).map(host).collect(),
            min_copies: world.pick(&[1, 2]),
            last_leader: None.into(),
            excused_losses: 0.into(),
            is_ending: false.into(),
            has_ended: false.into(),
            schedule,
            world,
        }
    }

    /// Says whether the goal was reached in time.
    fn run_until(self: &Rc<Self>, limit: Duration, is_reached: impl Fn(&Self) -> bool) -> bool {
        let deadline = self.schedule.now() + limit;
        while !is_reached(self) {
            if self.schedule.is_due(deadline) {
                return false;
            }
            self.schedule.end_round();
            self.controller.serve(self);
            self.rescue();
            for host in &self.hosts {
                // Some hosts get ahead of the others.
                match self.world.one_in(8) {
                    true => self.schedule.stir(),
                    false => host.run(self),
                }
            }
        }
        true
    }

    fn finish(self: &Rc<Self>) {
        self.calm_down();
        self.controller.is_unreliable.set(false);
        self.world.model().clock.catch_up();
        let is_well =
            |it: &Self| it.is_serving() && it.are_all_in_sync() && it.controller.is_idle();
        let has_recovered = self.run_until(RECOVERY_TIMEOUT, is_well);
        assert!(has_recovered, "no recovery: {:?}", self.controller.set());
        self.is_ending.set(true);
        self.inflict(Fault::Stop);
        let has_ended = self.run_until(ENDING_TIMEOUT, |it| it.has_ended.get());
        assert!(has_ended, "no progress: {:?}", self.controller.set());
    }

    /// The last leader calls this once it has stopped.
    fn end(&self) {
        self.compare(copies::compare_stores);
        self.has_ended.set(true);
    }

    fn compare(&self, compare: fn(&World, &World)) {
        for (one, other) in self.in_sync().zip(self.in_sync().skip(1)) {
            compare(&one.world(), &other.world());
        }
    }

    fn in_sync(&self) -> impl Iterator<Item = &Host> {
        let is_in_sync = |id| self.controller.set().in_sync.contains(&id);
        (self.hosts.iter()).filter(move |it| it.id.get().is_some_and(is_in_sync))
    }

    fn are_all_in_sync(&self) -> bool {
        self.in_sync().count() == self.hosts.len()
    }

    fn leader(&self) -> Option<&Host> {
        let id = self.controller.set().leader?;
        self.hosts.iter().find(|it| it.id.get() == Some(id))
    }

    fn is_serving(&self) -> bool {
        let is_calm = |it: &Host| !it.is_doomed() && it.paused_until.get() <= self.schedule.now();
        let is_leading = |it: &Host| it.is_listening.get() && !it.is_told_to_stop.get();
        self.leader().is_some_and(is_leading) && self.hosts.iter().all(is_calm)
    }

    fn keep_sending_for(&self, span: Duration) {
        let from = self.schedule.now() + span + Duration::from_millis(100);
        self.world.model().lull_from = Some(from);
    }

    fn note_leader(&self, host: &Host) {
        self.keep_sending_for(Duration::ZERO);
        let last = self.last_leader.replace(Some(host.number));
        self.world.model().tally.failovers += u64::from(last.is_some_and(|it| it != host.number));
    }

    /// Excuses a power cut if it is first heard of while no other replica is in sync.
    fn before_command(&self, host: usize, command: &SetCommand) {
        let host = &self.hosts[host];
        if let SetCommand::Join {
            id,
            boot: Some(boot),
            ..
        } = command
            && let boot = boot.parse().unwrap()
            && boot > host.joined_boot.get()
        {
            host.joined_boot.set(boot);
            if self.controller.set().in_sync.iter().eq([id]) {
                self.excuse_loss(host);
            }
        }
    }

    fn excuse_loss(&self, host: &Host) {
        (self.world.model()).last_copy_lost_power(host.synced_until.get());
        self.excused_losses.update(|count| count + 1);
        self.schedule.stir();
    }
}
