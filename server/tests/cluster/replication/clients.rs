//! What clients notice of a planned change of leader: nothing.

use std::{fs, thread};

use futures_util::future::join_all;
use ullage_testkit::{Client, Need, needs};

use super::pair;
use crate::kit::*;

#[tokio::test]
async fn a_connection_to_any_replica_outlasts_switches_and_its_sends_keep_their_order() {
    let (cluster, leader, direct) = pair().await;
    let forwarded = connect(&cluster.brokers[1 - leader]).await;
    for (client, id) in [(&direct, "direct"), (&forwarded, "forwarded")] {
        client.heartbeat(&member(id, GROUP, "*")).await.unwrap();
    }
    let switching = thread::spawn(move || {
        for _ in 0..4 {
            cluster.cli("cluster switch").exits(0);
            cluster.await_sync();
        }
        cluster
    });
    let mut count = 0;
    while !switching.is_finished() {
        let each = (0..8).flat_map(|_| [(&direct, 0), (&forwarded, 1)]);
        let sent = join_all(each.map(|(client, queue)| send(client, queue, message("m")))).await;
        let offsets = Vec::from_iter(sent.iter().map(|it| it.queue_offset));
        assert_eq!(
            offsets,
            Vec::from_iter((count..count + 8).flat_map(|it| [it, it]))
        );
        count += 8;
    }
    // The first connection is back with the leader that it began with, and needs no other replica.
    let mut cluster = switching.join().unwrap();
    eventually("both members to be known", async || {
        direct
            .members(GROUP)
            .await
            .is_ok_and(|it| it == ["direct", "forwarded"])
    })
    .await;
    cluster.brokers[1 - leader].kill();
    assert_eq!(read(&direct, TOPIC, 1).await.len() as u64, count);
}

/// The clients keep their own pace of asking for routes, so the old leader lingers for half a minute.
#[tokio::test]
async fn a_switch_and_a_rolling_restart_fail_no_send_of_java_or_go() {
    let clients = [Client::Java5, Client::Go];
    if !needs(&clients.map(Need::Client)) {
        return;
    }
    let (mut cluster, first, client) = pair().await;
    drop(client);
    let (name_server, end) = (
        cluster.name_servers[0].address(),
        cluster.brokers[0].directory().join("end"),
    );
    let environment = [("UNTIL", end.to_str().unwrap())];
    let mut running = clients.map(|it| it.start(name_server, &["switches"], SCRATCH, &environment));
    running.iter_mut().for_each(|it| it.reaches("sending"));

    for leader in [1 - first, first] {
        cluster.cli("cluster switch").exits(0);
        assert_eq!(cluster.await_sync(), leader);
    }
    for (restarted, leader) in [(1 - first, first), (first, 1 - first)] {
        cluster.brokers[restarted].restart();
        assert_eq!(cluster.await_sync(), leader);
    }
    fs::write(end, "").unwrap();
    running.into_iter().for_each(|it| it.finish());
}
