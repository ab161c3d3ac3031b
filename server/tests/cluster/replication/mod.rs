//! Replicas of one broker, as real processes.

mod clients;
mod failover;
mod fixed;
mod guards;
mod repair;
mod steering;
mod watching;

use ullage_protocol::client::Connection;
use ullage_testkit::{Broker, Cluster, NameServer};

use crate::kit::*;

fn brokers(count: usize) -> Vec<Broker> {
    Vec::from_iter((0..count).map(|at| small_broker().with("shards", at + 1)))
}

fn name_server() -> Vec<NameServer> {
    vec![NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH)]
}

/// Two replicas under one controller, with [`TOPIC`]. Returns the leader's number too.
async fn pair() -> (Cluster, usize, Connection) {
    with_leader(Cluster::controlled(brokers(2), name_server())).await
}

async fn with_leader(cluster: Cluster) -> (Cluster, usize, Connection) {
    let cluster = cluster.started();
    let leader = cluster.await_sync();
    let client = with_topic(&cluster.brokers[leader]).await;
    (cluster, leader, client)
}
