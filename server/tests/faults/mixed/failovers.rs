//! The same traffic and the same promises on replicas, each host in a network namespace of its own.

use std::fs;
use std::path::Path;

use ullage_testkit::{Broker, Client, Cluster, Host, NameServer, Need, lan, needs};

use super::cluster_nemesis::ClusterNemesis;
use super::history::Tally;
use super::traffic::{self, Traffic};
use super::{audit, binary, busy_broker, number, report};

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
/// A longer run takes new stores this often, so that its history and the ledger stay small.
const FAILOVERS_OF_STORE: u64 = 25;

/// Retention runs all the while, so only the ledger says what a group may have missed.
#[test]
fn two_replicas_under_three_controllers_keep_every_promise() {
    run("controller", 5, |binary, hosts, seed| {
        let name_servers = hosts[2..]
            .iter()
            .map(|host| NameServer::new(binary, SCRATCH).on(host));
        let brokers = hosts[..2].iter().map(|host| replica(binary, host, seed));
        (
            Cluster::controlled(brokers.collect(), name_servers.collect()),
            None,
        )
    });
}

/// A stock client takes part, which cannot read the ledger, so nothing is deleted.
#[test]
fn three_replicas_that_vote_keep_every_promise_to_a_stock_client_too() {
    if !needs(&[Need::Client(Client::Java5)]) {
        return;
    }
    run("dledger", 4, |binary, hosts, seed| {
        let name_server = NameServer::new(binary, SCRATCH).on(&hosts[3]);
        let brokers = hosts[..3].iter().map(|host| {
            let mut broker = replica(binary, host, seed);
            broker.unset("retentionBytes");
            broker
        });
        (
            Cluster::dledger(brokers.collect(), vec![name_server]),
            Some(Client::Java5),
        )
    });
}

fn replica(binary: &Path, host: &Host, seed: u64) -> Broker {
    let flush = if seed % 3 == 2 {
        "ASYNC_FLUSH"
    } else {
        "SYNC_FLUSH"
    };
    busy_broker(binary).with("flushDiskType", flush).on(host)
}

/// The brokers must take the first hosts, and the name servers the rest.
fn run(
    name: &str,
    hosts: u8,
    make: impl Fn(&Path, &[Host], u64) -> (Cluster, Option<Client>) + Sync,
) {
    if !needs(&[Need::Root, Need::Tool("nft")]) {
        return;
    }
    let (failovers, binary, mut tally) =
        (number("ULLAGE_FAULTS_FAILOVERS", 6), binary(), Tally::new());
    let stores = (0..failovers).step_by(FAILOVERS_OF_STORE as usize);
    for (seed, done) in (number("ULLAGE_FAULTS_SEED", 1)..).zip(stores) {
        let failovers = FAILOVERS_OF_STORE.min(failovers - done);
        println!("make failovers SEED={seed} FAILOVERS={failovers}");
        lan(hosts, |hosts| {
            let (cluster, stock) = make(&binary, &hosts, seed);
            run_store(
                cluster.started(),
                stock,
                (&hosts, seed, failovers),
                &mut tally,
            );
        });
    }
    report(name, &tally);
}

fn run_store(
    mut cluster: Cluster,
    stock: Option<Client>,
    (hosts, seed, failovers): (&[Host], u64, u64),
    tally: &mut Tally,
) {
    traffic::prepare(cluster.brokers[cluster.await_sync()].address());
    // The ledger knows a group by its saved offsets, and a switch saves them.
    cluster.cli("cluster switch").exits(0);
    cluster.await_sync();

    let end = cluster.brokers[0].directory().join("end");
    let stock = stock.map(|client| {
        let environment = [("UNTIL", end.to_str().unwrap())];
        let mut running = client.start(
            cluster.name_servers[0].address(),
            &["failovers"],
            SCRATCH,
            &environment,
        );
        running.reaches("sending");
        running
    });
    let traffic = Traffic::start(cluster.brokers.iter().map(Broker::address).collect(), seed);
    ClusterNemesis::new(&mut cluster, hosts, &traffic, seed).strike(failovers, tally);
    fs::write(end, "").unwrap();
    audit(&traffic, || &cluster.brokers[cluster.await_sync()], tally);
    // Without a stock client, retention may have taken every sealed file by now.
    let keeps_files = stock.is_some();
    stock.into_iter().for_each(|it| it.finish());
    let compared = cluster.assert_same_files();
    assert!(compared > 0 || !keeps_files);
    *tally
        .entry("sealed files that are the same on every replica")
        .or_default() += compared as u64;
}
