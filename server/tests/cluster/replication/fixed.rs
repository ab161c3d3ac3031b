//! A master and its slaves, with no controller.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::process::Command;

use ullage_protocol::body::RequestMode;
use ullage_protocol::response::SERVICE_NOT_AVAILABLE;
use ullage_testkit::{Cluster, Signal, run, wait_until};

use super::{brokers, name_server, with_leader};
use crate::assignments::{modes, set_mode};
use crate::kit::*;

#[tokio::test]
async fn a_sync_master_acknowledges_only_what_its_slave_has_and_the_slave_can_be_made_master() {
    let (mut cluster, _, client) = with_leader(Cluster::fixed(brokers(2), name_server())).await;
    send(&client, 0, message("both have this")).await;
    cluster.brokers[1].kill();
    let alone = message("alone").request(TOPIC, 1);
    assert_refused(
        &client,
        alone,
        SERVICE_NOT_AVAILABLE,
        "only 1 of the 2 copies",
    )
    .await;
    assert_eq!(bodies(&read(&client, TOPIC, 1).await), NONE);

    cluster.brokers[1].start();
    cluster.await_sync();
    eventually("sends to be taken again", async || {
        client.send(TOPIC, 0, &message("and this")).await.is_ok()
    })
    .await;
    ask(&client, set_mode(GROUP, TOPIC, RequestMode::Pop, 0)).await;
    cluster.brokers.iter_mut().for_each(|it| it.kill());
    let slave = &mut cluster.brokers[1];
    slave
        .set("brokerId", 0)
        .set("brokerRole", "ASYNC_MASTER")
        .start();
    let held = read(&connect(slave).await, TOPIC, 0).await;
    assert_eq!(bodies(&held), ["both have this", "and this"]);
    assert_eq!(modes(&connect(slave).await).await, ["orders billing Pop"]);
}

#[tokio::test]
async fn an_emptied_slave_catches_up_to_the_same_files_and_deletes_with_its_master() {
    let mut cluster = Cluster::fixed(brokers(2), name_server());
    cluster.brokers[0].set("brokerRole", "ASYNC_MASTER");
    let (mut cluster, _, client) = with_leader(cluster).await;
    cluster.brokers[1].kill();
    fs::remove_dir_all(cluster.brokers[1].store()).unwrap();
    for number in 0..100 {
        if number == 60 {
            cluster.brokers[1].start();
        }
        send(&client, number % 2, large(&number.to_string())).await;
    }
    wait_until("six files to be on both", || {
        cluster.assert_same_files() >= 6
    });

    let first = cluster.brokers[1]
        .store()
        .join(format!("commitlog/{:020}", 0));
    assert!(first.exists());
    cluster.brokers[0]
        .set("retentionBytes", "3MiB")
        .set("cleanResourceInterval", 100)
        .restart();
    wait_until("the slave to delete its first file", || !first.exists());
    let trash = cluster.brokers[1].store().join("trash");
    wait_until("its trash to be freed", || {
        fs::read_dir(&trash).unwrap().count() == 0
    });
}

#[tokio::test]
async fn a_store_that_holds_another_log_is_left_as_it_is() {
    let mut cluster = Cluster::fixed(brokers(2), name_server());
    let stranger = &mut cluster.brokers[1];
    assert!(cluster.name_servers[0].try_start());
    stranger
        .set("brokerId", 0)
        .set("brokerRole", "ASYNC_MASTER")
        .start();
    send(&with_topic(stranger).await, 0, message("mine")).await;
    stranger.terminate();
    let log = stranger.store().join(format!("commitlog/{:020}", 0));
    let before = fingerprint(&log);

    stranger
        .set("brokerId", 1)
        .set("brokerRole", "SLAVE")
        .start();
    cluster.brokers[0].start();
    let stranger = &cluster.brokers[1];
    wait_until("the refusal", || {
        stranger.output().contains("holds another log")
    });
    assert_eq!(fingerprint(&log), before);
    assert_eq!(stranger.get("/readyz").unwrap().0, 503);
}

#[tokio::test]
async fn a_master_that_is_restored_from_a_backup_takes_nothing_from_its_slave() {
    let (mut cluster, _, client) = with_leader(Cluster::fixed(brokers(2), name_server())).await;
    let (store, backup) = (
        cluster.brokers[0].store(),
        cluster.brokers[0].directory().join("backup"),
    );
    cluster.brokers[0].signal(Signal::STOP);
    run(Command::new("cp").arg("-a").args([&store, &backup])).exits(0);
    cluster.brokers[0].signal(Signal::CONT);
    send(&client, 0, message("after the backup")).await;
    cluster.brokers[0].kill();
    fs::remove_dir_all(&store).unwrap();
    fs::rename(backup, store).unwrap();
    cluster.brokers[0].start();
    let slave = &cluster.brokers[1];
    wait_until("the refusal", || {
        slave.output().contains("holds another log")
    });
}

#[test]
fn a_slave_claims_no_offset_at_a_port_like_rocketmqs_and_follows_ullage_at_its_own() {
    let stock = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut slave = small_broker()
        .with("brokerRole", "SLAVE")
        .with("brokerId", 1)
        .with("haMasterAddress", stock.local_addr().unwrap())
        .started();
    let (mut socket, mut claimed) = (stock.accept().unwrap().0, Vec::new());
    socket.read_to_end(&mut claimed).unwrap();
    assert_eq!(claimed, [0; 8]);
    wait_until("the cure", || slave.output().contains("to follow RocketMQ"));

    let master = small_broker().with("brokerRole", "SYNC_MASTER").started();
    let ha_address = format!("127.0.0.1:{}", master.address().port() + 1);
    slave.set("haMasterAddress", ha_address).restart();
    wait_until("it to follow", || slave.output().contains("INFO following"));
    wait_until("a send", || {
        master.cli("send orders copied").code == Some(0)
    });
}
