//! `ullage cluster` against real replicas.

use std::fs;

use ullage_testkit::{Cluster, Signal, wait_until};

use super::{brokers, name_server, pair, with_leader};
use crate::kit::*;

#[tokio::test]
async fn a_replica_that_is_gone_is_removed_and_may_join_again() {
    let (mut cluster, leader, client) = pair().await;
    let gone = cluster.brokers[1 - leader].address().to_string();
    cluster.brokers[1 - leader].kill();
    send(&client, 0, message("alone")).await;
    let listed = cluster.cli("cluster status").exits(0);
    listed.says("follower no unknown");
    let refused = cluster.cli("cluster switch").exits(1);
    refused.says("no follower of broker-a is in sync");

    cluster.cli(&format!("cluster remove {gone}")).exits(0);
    let status = cluster.cli("cluster status").exits(0).out;
    assert!(!status.contains(&gone), "{status}");
    wait_until("the leader to forget it", || {
        let status = cluster.brokers[leader].replication().unwrap();
        !status.to_string().contains(&gone)
    });
    cluster.brokers[1 - leader].start();
    assert_eq!(cluster.await_sync(), leader);
}

#[tokio::test]
async fn after_the_controller_has_lost_its_state_an_operator_chooses_the_leader() {
    let (mut cluster, leader, client) = pair().await;
    send(&client, 0, message("before")).await;
    let server = &mut cluster.name_servers[0];
    server.stop(Signal::KILL);
    fs::remove_dir_all(server.directory().join("namesrv/controller")).unwrap();
    assert!(server.try_start());
    wait_until("the advice", || {
        (cluster.cli("cluster status").out).contains("has lost its state")
    });
    send(&client, 0, message("meanwhile")).await;

    cluster.brokers.iter_mut().for_each(|it| it.kill());
    cluster.brokers.iter_mut().for_each(|it| it.start());
    wait_until("the replicas to ask for a choice", || {
        (cluster.brokers.iter()).all(|it| it.output().contains("have lost their state"))
    });
    let address = cluster.brokers[leader].address();
    let forced = cluster.cli(&format!("cluster switch --to {address} --force"));
    forced.exits(0).says("will be lost");
    assert_eq!(cluster.await_sync(), leader);
    let client = connect(&cluster.brokers[leader]).await;
    assert_eq!(
        bodies(&read(&client, TOPIC, 0).await),
        ["before", "meanwhile"]
    );
}

#[tokio::test]
async fn brokers_that_vote_are_found_through_a_name_server_that_does_not() {
    let (mut cluster, old, _client) =
        with_leader(Cluster::dledger(brokers(3), name_server())).await;
    let new = (old + 1) % 3;
    let address = cluster.brokers[new].address();
    cluster
        .cli(&format!("cluster switch --to {address}"))
        .exits(0);
    assert_eq!(cluster.await_sync(), new);
    let status = cluster.cli("cluster status").exits(0);
    status.says(&format!("epoch 2, led by {address}"));

    (0..3)
        .filter(|&at| at != new)
        .for_each(|at| cluster.brokers[at].kill());
    let status = cluster.cli("cluster status").exits(1).says("no majority");
    status.says(&format!("epoch unknown, led by {address}"));
}

#[tokio::test]
async fn fixed_roles_are_shown_and_cannot_be_switched() {
    let (cluster, _, _client) = with_leader(Cluster::fixed(brokers(2), name_server())).await;
    let [master, slave] = [0, 1].map(|at| cluster.brokers[at].address());
    (cluster.cli("cluster status").exits(0))
        .says(&format!("fixed roles, led by {master}"))
        .says(&slave.to_string())
        .says("follower yes");
    cluster.cli("cluster switch").exits(1).says("broker.conf");
}
