//! The faults of a cluster. Each comes while every replica is in sync and sends are acknowledged.

use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use ullage_testkit::{Cluster, Host, Signal, wait_until};

use super::history::Tally;
use super::traffic::Traffic;

type Fault = fn(&mut ClusterNemesis<'_>, usize);

/// These are dealt in a shuffled order, and each is given the leader's number.
const DECK: [(&str, Fault); 11] = [
    ("leaders killed", |it, leader| {
        it.cluster.brokers[leader].kill();
        it.await_failover(leader);
        it.start(leader);
    }),
    ("leaders killed, and started at once", |it, leader| {
        it.cluster.brokers[leader].kill();
        it.start(leader);
    }),
    ("leaders killed, with their disks emptied", |it, leader| {
        it.cluster.brokers[leader].kill();
        it.await_failover(leader);
        it.empty(leader);
        it.start(leader);
    }),
    ("leaders paused", |it, leader| {
        it.cluster.brokers[leader].signal(Signal::STOP);
        it.await_failover(leader);
        it.cluster.brokers[leader].signal(Signal::CONT);
    }),
    (
        "leaders cut off from all but their clients",
        |it, leader| {
            for other in it.others(leader, it.hosts.len()) {
                it.hosts[leader].ignore(other);
                other.ignore(&it.hosts[leader]);
            }
            it.await_failover(leader);
        },
    ),
    (
        "leaders that their followers could not hear",
        |it, leader| {
            for follower in it.others(leader, it.cluster.brokers.len()) {
                follower.ignore(&it.hosts[leader]);
            }
            it.rest(2000..3500);
        },
    ),
    (
        "leaders that heard nobody but their clients",
        |it, leader| {
            for other in it.others(leader, it.hosts.len()) {
                it.hosts[leader].ignore(other);
            }
            it.await_failover(leader);
        },
    ),
    ("followers killed, and then their leaders", |it, leader| {
        let follower = (leader + 1) % it.cluster.brokers.len();
        it.cluster.brokers[follower].kill();
        it.rest(0..300);
        it.start(follower);
        it.rest(0..100);
        it.cluster.brokers[leader].kill();
        it.start(leader);
    }),
    ("name servers killed with the leader", |it, leader| {
        let server = it.rng.usize(..it.cluster.name_servers.len());
        it.cluster.name_servers[server].stop(Signal::KILL);
        it.cluster.brokers[leader].kill();
        it.await_failover(leader);
        assert!(it.cluster.name_servers[server].try_start());
        it.start(leader);
    }),
    ("whole clusters killed", |it, _| {
        it.cluster
            .brokers
            .iter_mut()
            .for_each(|broker| broker.kill());
        for server in &mut it.cluster.name_servers {
            server.stop(Signal::KILL);
        }
        let mut order = Vec::from_iter(0..it.cluster.brokers.len());
        it.rng.shuffle(&mut order);
        order.into_iter().for_each(|at| it.start(at));
        assert!(
            it.cluster
                .name_servers
                .iter_mut()
                .all(|server| server.try_start())
        );
    }),
    (
        "leaders stopped, and killed on their way out",
        |it, leader| {
            it.cluster.brokers[leader].signal(Signal::TERM);
            it.rest(0..200);
            if it.cluster.brokers[leader].is_running() {
                it.cluster.brokers[leader].kill();
            }
            it.start(leader);
        },
    ),
];

pub(super) struct ClusterNemesis<'a> {
    cluster: &'a mut Cluster,
    hosts: &'a [Host],
    traffic: &'a Traffic,
    rng: Rng,
}

impl<'a> ClusterNemesis<'a> {
    pub(super) fn new(
        cluster: &'a mut Cluster,
        hosts: &'a [Host],
        traffic: &'a Traffic,
        seed: u64,
    ) -> Self {
        let rng = Rng::with_seed(!seed);
        Self {
            cluster,
            hosts,
            traffic,
            rng,
        }
    }

    /// Goes on until the lead has passed to another replica so many times.
    pub(super) fn strike(mut self, mut failovers: u64, tally: &mut Tally) {
        let (mut deck, mut leader) = (Vec::new(), self.await_health());
        while failovers > 0 {
            if deck.is_empty() {
                deck.extend(DECK);
                self.rng.shuffle(&mut deck);
            }
            let (name, fault) = deck.pop().unwrap();
            println!("{} {name}: replica {leader}", jiff::Timestamp::now());
            fault(&mut self, leader);
            self.hosts.iter().for_each(Host::heal);
            *tally.entry(name).or_default() += 1;
            if std::mem::replace(&mut leader, self.await_health()) != leader {
                *tally.entry("failovers").or_default() += 1;
                failovers -= 1;
            }
        }
    }

    fn await_health(&mut self) -> usize {
        self.cluster.await_sync();
        let wanted = self.traffic.history().acknowledged + 200;
        wait_until("sends to be acknowledged", || {
            assert!(
                self.cluster.brokers.iter_mut().all(|it| it.is_running()),
                "a broker ended by itself"
            );
            let history = self.traffic.history();
            history.assert_no_breach();
            history.acknowledged >= wanted
        });
        self.rest(0..300);
        self.cluster.await_sync()
    }

    /// The old leader is kept away for a moment more, so that the new one writes past it.
    fn await_failover(&mut self, old: usize) {
        self.cluster.await_successor(old);
        self.rest(0..500);
    }

    /// Returns the first `count` hosts, without one.
    fn others(&self, one: usize, count: usize) -> Vec<&'a Host> {
        Vec::from_iter((0..count).filter(|&at| at != one).map(|at| &self.hosts[at]))
    }

    fn start(&mut self, at: usize) {
        let shards = self.rng.u32(1..=3);
        self.cluster.brokers[at].set("shards", shards).start();
    }

    /// A voter's own files stay, since one that has lost them must be replaced by an operator.
    fn empty(&mut self, at: usize) {
        for entry in fs::read_dir(self.cluster.brokers[at].store()).unwrap() {
            let path = entry.unwrap().path();
            match path.is_dir() {
                true if path.ends_with("controller") => {}
                true => fs::remove_dir_all(path).unwrap(),
                false => fs::remove_file(path).unwrap(),
            }
        }
    }

    fn rest(&mut self, millis: std::ops::Range<u64>) {
        thread::sleep(Duration::from_millis(self.rng.u64(millis)));
    }
}
