//! The replicas of one broker, with their name servers.

use std::fs;
use std::net::SocketAddr;

use serde_json::Value;

use crate::{Broker, NameServer, Ran, run, wait_until};

/// Each constructor takes parts that have yet to be started, and tells them of each other.
pub struct Cluster {
    pub brokers: Vec<Broker>,
    pub name_servers: Vec<NameServer>,
}

impl Cluster {
    /// The first broker is a `SYNC_MASTER`, and the others are its slaves.
    pub fn fixed(mut brokers: Vec<Broker>, name_servers: Vec<NameServer>) -> Self {
        for (id, broker) in brokers.iter_mut().enumerate() {
            let role = if id == 0 { "SYNC_MASTER" } else { "SLAVE" };
            broker.set("brokerId", id).set("brokerRole", role);
        }
        Self::new(brokers, name_servers)
    }

    /// The name servers are the controllers.
    pub fn controlled(mut brokers: Vec<Broker>, name_servers: Vec<NameServer>) -> Self {
        let voters = Vec::from_iter(name_servers.iter().map(NameServer::voter_address));
        for broker in &mut brokers {
            broker.set("enableControllerMode", true);
            broker.set(
                "controllerAddr",
                join(voters.iter().map(SocketAddr::to_string)),
            );
        }
        let name_servers = name_servers.into_iter().enumerate().map(|(id, server)| {
            server
                .with("enableControllerInNamesrv", true)
                .with("controllerDLegerPeers", peers(&voters))
                .with("controllerDLegerSelfId", format!("n{id}"))
        });
        Self::new(brokers, name_servers.collect())
    }

    /// The brokers have DLedger's keys, and are their own controllers.
    pub fn dledger(mut brokers: Vec<Broker>, name_servers: Vec<NameServer>) -> Self {
        let voters = Vec::from_iter(brokers.iter().map(Broker::voter_address));
        for (id, broker) in brokers.iter_mut().enumerate() {
            broker
                .set("enableDLegerCommitLog", true)
                .set("dLegerPeers", peers(&voters))
                .set("dLegerSelfId", format!("n{id}"));
        }
        Self::new(brokers, name_servers)
    }

    fn new(brokers: Vec<Broker>, name_servers: Vec<NameServer>) -> Self {
        let mut cluster = Self {
            brokers,
            name_servers,
        };
        let addresses = cluster.name_server_list();
        for broker in &mut cluster.brokers {
            broker
                .set("brokerName", "broker-a")
                .set("namesrvAddr", &addresses)
                .set("namesrvListenPort", 0);
        }
        cluster
    }

    /// Starts all, and waits until every replica is in sync.
    #[track_caller]
    pub fn started(mut self) -> Self {
        for server in &mut self.name_servers {
            assert!(
                server.try_start(),
                "a name server ended before it was ready"
            );
        }
        self.brokers.iter_mut().for_each(Broker::start);
        self.await_sync();
        self
    }

    pub fn name_server_list(&self) -> String {
        join(self.name_servers.iter().map(|it| it.address().to_string()))
    }

    /// Waits until every replica is in sync, and returns the leader's number.
    #[track_caller]
    pub fn await_sync(&self) -> usize {
        self.await_leader("every replica to be in sync", |_, status| {
            let followers = status["followers"].as_array().unwrap().iter();
            followers.filter(|it| it["in_sync"] == true).count() + 1 == self.brokers.len()
        })
    }

    /// Waits until another replica than `old` leads, and returns its number. `old` is not asked.
    #[track_caller]
    pub fn await_successor(&self, old: usize) -> usize {
        self.await_among("another replica to lead", Some(old), |_, _| true)
    }

    /// Waits for a leader whose number and `/v1/replication` pass `wanted`.
    #[track_caller]
    pub fn await_leader(&self, what: &str, wanted: impl Fn(usize, &Value) -> bool) -> usize {
        self.await_among(what, None, wanted)
    }

    /// A leader that has been replaced may not know that yet, so the highest epoch counts.
    #[track_caller]
    fn await_among(
        &self,
        what: &str,
        skipped: Option<usize>,
        wanted: impl Fn(usize, &Value) -> bool,
    ) -> usize {
        let mut leader = None;
        wait_until(what, || {
            let asked = self
                .brokers
                .iter()
                .enumerate()
                .filter(|(at, _)| Some(*at) != skipped);
            let known = asked.filter_map(|(at, broker)| Some((at, broker.replication()?)));
            let newest =
                known.max_by_key(|(_, it)| (it["epoch"].as_u64(), it["is_leader"] == true));
            leader = newest.filter(|(at, it)| it["is_leader"] == true && wanted(*at, it));
            leader.is_some()
        });
        leader.unwrap().0
    }

    /// Runs `ullage` with these words, aimed at the name servers.
    #[track_caller]
    pub fn cli(&self, words: &str) -> Ran {
        run(self.brokers[0]
            .command(words)
            .env("NAMESRV_ADDR", self.name_server_list()))
    }

    /// Compares every log file that all replicas have sealed, byte for byte, and returns how many those are.
    #[track_caller]
    pub fn assert_same_files(&self) -> usize {
        let stores = Vec::from_iter(self.brokers.iter().map(Broker::store));
        let names = fs::read_dir(stores[0].join("commitlog")).unwrap();
        let compared = names.map(|it| it.unwrap().file_name()).filter_map(|name| {
            let is_sealed = || {
                stores
                    .iter()
                    .all(|it| it.join("consumequeue").join(&name).exists())
            };
            is_sealed().then_some(())?;
            let read = stores
                .iter()
                .map(|it| fs::read(it.join("commitlog").join(&name)).ok());
            // Retention may take a file meanwhile.
            let copies = read.collect::<Option<Vec<_>>>().filter(|_| is_sealed())?;
            for copy in &copies {
                let differs_at = || copy.iter().zip(&copies[0]).position(|(a, b)| a != b);
                assert!(*copy == copies[0], "{name:?} differs at {:?}", differs_at());
            }
            Some(())
        });
        compared.count()
    }
}

fn peers(voters: &[SocketAddr]) -> String {
    join((voters.iter().enumerate()).map(|(id, address)| format!("n{id}-{address}")))
}

fn join(parts: impl Iterator<Item = String>) -> String {
    Vec::from_iter(parts).join(";")
}
