//! A flipped bit on one replica costs nothing.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ullage_protocol::client::{Connection, Pull};
use ullage_testkit::{Broker, Cluster, wait_until};

use super::{brokers, name_server, with_leader};
use crate::kit::*;

const MESSAGES: usize = 35;

fn first_file(broker: &Broker) -> PathBuf {
    broker.store().join(format!("commitlog/{:020}", 0))
}

/// It works in place, as a disk does, so a running broker meets it.
fn flip_in_place(broker: &Broker, at: u64) {
    let file = File::options()
        .read(true)
        .write(true)
        .open(first_file(broker));
    let (file, mut byte) = (file.unwrap(), [0]);
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ 4], at).unwrap();
    file.sync_all().unwrap();
}

/// Fills two files and part of a third with the scrub turned off, and returns the first one's bytes.
async fn filled(mut cluster: Cluster) -> (Cluster, Vec<u8>) {
    for broker in &mut cluster.brokers {
        broker.set("scrubBytesPerSecond", 0);
    }
    let (cluster, leader, client) = with_leader(cluster).await;
    for number in 0..MESSAGES {
        send(&client, 0, large(&number.to_string())).await;
    }
    wait_until("two files to be on all", || {
        cluster.assert_same_files() >= 2
    });
    let sound = fs::read(first_file(&cluster.brokers[leader])).unwrap();
    (cluster, sound)
}

/// Tries again after a refusal, as clients do, and returns how often that was.
async fn assert_all_arrive(client: &Connection) -> usize {
    let (mut pull, mut messages, mut refusals) = (Pull::new(GROUP, TOPIC, 0, 0), Vec::new(), 0);
    eventually("the queue's end", async || {
        match client.pull(&pull).await {
            Ok(pulled) => {
                messages.extend(pulled.messages);
                pull.offset = pulled.next_offset;
            }
            Err(error) => {
                assert!(error.to_string().contains("another replica"), "{error}");
                refusals += 1;
            }
        }
        pull.offset == MESSAGES as u64
    })
    .await;
    let all = Vec::from_iter((0..MESSAGES).map(|it| it.to_string()));
    assert_eq!(names(&messages), all);
    refusals
}

#[tokio::test]
async fn a_pull_gets_a_damaged_record_from_whichever_follower_has_it() {
    let (mut cluster, sound) = filled(Cluster::controlled(brokers(3), name_server())).await;
    // The next leader has nothing in memory.
    let old = cluster.await_sync();
    cluster.brokers[old].kill();
    let leader = cluster.await_successor(old);
    cluster.brokers[old].start();
    assert_eq!(cluster.await_sync(), leader);
    for (step, places) in [[100, 300_000], [100, 700_000], [300_000, 900_000]]
        .iter()
        .enumerate()
    {
        let broker = &cluster.brokers[(leader + step) % 3];
        places.iter().for_each(|&at| flip_in_place(broker, at));
    }

    let leader = &cluster.brokers[leader];
    assert!(assert_all_arrive(&connect(leader).await).await > 0);
    assert!(fs::read(first_file(leader)).unwrap() == sound);
    assert!(leader.output().contains("repaired from another replica"));
}

#[tokio::test]
async fn the_scrub_repairs_master_and_slave_from_each_other_with_no_consumer() {
    let (mut cluster, sound) = filled(Cluster::fixed(brokers(2), name_server())).await;
    for (broker, at) in cluster.brokers.iter_mut().zip([100, 500_000]) {
        broker.kill();
        flip_in_place(broker, at);
        broker.unset("scrubBytesPerSecond");
    }
    cluster.brokers.iter_mut().for_each(Broker::start);
    for broker in &cluster.brokers {
        wait_until("the repair, and the scrub's count", || {
            let metrics = broker.get("/metrics").unwrap().1;
            let mut counts = metrics
                .lines()
                .filter(|it| it.starts_with("ullage_scrub_findings"));
            counts.any(|it| it.ends_with(" 1")) && fs::read(first_file(broker)).unwrap() == sound
        });
    }
    assert_eq!(
        assert_all_arrive(&connect(&cluster.brokers[0]).await).await,
        0
    );
}

#[tokio::test]
async fn a_pull_waits_for_a_slave_that_is_being_restarted() {
    let mut cluster = Cluster::fixed(brokers(2), name_server());
    cluster.brokers[0].set("brokerRole", "ASYNC_MASTER");
    let (mut cluster, _) = filled(cluster).await;
    cluster.brokers.iter_mut().for_each(|it| it.kill());
    flip_in_place(&cluster.brokers[0], 2000);
    cluster.brokers[0].start();
    let client = connect(&cluster.brokers[0]).await;
    let refusal = client
        .pull(&Pull::new(GROUP, TOPIC, 0, 0))
        .await
        .err()
        .unwrap();
    assert!(refusal.to_string().contains("another replica"), "{refusal}");
    cluster.brokers[1].start();
    assert_all_arrive(&client).await;
}
