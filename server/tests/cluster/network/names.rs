//! Names that resolve late, change, or get no answer at all.

use std::fs;
use std::net::UdpSocket;
use std::path::Path;

use ullage_protocol::MessageId;
use ullage_testkit::{
    Broker, Cluster, Host, Need, Signal, broker, lan, needs, wait_until, with_own_names,
};

use super::{await_line, name_server};
use crate::kit::*;

/// `work` gets a file of names that is empty. Other names are asked of each host's loopback.
fn among_hosts(count: u8, work: impl FnOnce(Vec<Host>, &Path) + Send) {
    let directory = tempfile::tempdir_in(SCRATCH).unwrap();
    for (name, text) in [
        ("hosts", ""),
        (
            "resolv.conf",
            "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n",
        ),
        ("nsswitch.conf", "hosts: files dns\n"),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let file = directory.path().join("hosts");
    with_own_names(directory.path(), || lan(count, |hosts| work(hosts, &file)));
}

fn await_ids_of(broker: &Broker) {
    block_on(async {
        let client = with_topic(broker).await;
        eventually("message ids to name the broker", async || {
            let id = send(&client, 0, message("hello")).await.message_id;
            id.parse::<MessageId>().unwrap().host == broker.address()
        })
        .await
    });
}

/// As in a StatefulSet, each process starts before its name exists, and comes back at another address.
#[test]
fn a_cluster_forms_once_its_names_resolve_and_follows_them_when_they_move() {
    if !needs(&[Need::Root]) {
        return;
    }
    among_hosts(5, |hosts, file| {
        let publish = |places: [usize; 3]| {
            let lines = ["mq-0", "mq-1", "routes"].iter().zip(places);
            let lines = lines.map(|(name, at)| format!("{} {name}\n", hosts[at].ip));
            fs::write(file, String::from_iter(lines)).unwrap();
        };
        let place = |broker: Broker, number: usize, at: usize| {
            (broker
                .on(&hosts[at])
                .with("brokerIP1", format!("mq-{number}")))
            .with("bindAddress", "0.0.0.0")
        };
        let replicas = Vec::from_iter((0..2).map(|it| place(small_broker(), it, it)));
        let mut cluster = Cluster::controlled(replicas, vec![name_server().on(&hosts[2])]);
        let server = cluster.name_servers.remove(0);
        let [routes, voter] =
            [server.address(), server.voter_address()].map(|it| format!("routes:{}", it.port()));
        let mut server = (server.with("controllerDLegerPeers", format!("n0-{voter}"))).started();
        for broker in &mut cluster.brokers {
            broker
                .set("namesrvAddr", &routes)
                .set("controllerAddr", &voter)
                .start();
            await_line(|| broker.output(), &["its name does not resolve"]);
        }
        let mut places = [0, 1, 2];
        publish(places);
        let old = cluster.await_sync();
        await_ids_of(&cluster.brokers[old]);

        server.stop(Signal::KILL);
        let _server = server.on(&hosts[3]).started();
        let mut moved = cluster.brokers.remove(old);
        moved.kill();
        (cluster.brokers).insert(old, place(moved, old, 4).started());
        (places[old], places[2]) = (4, 3);
        publish(places);
        if cluster.await_sync() != old {
            let switch = format!("cluster switch -n {routes}");
            wait_until("a switch", || {
                cluster.brokers[0].cli(&switch).code == Some(0)
            });
            cluster.await_leader("the moved replica to lead", |it, _| it == old);
        }
        await_ids_of(&cluster.brokers[old]);
        let consume = format!("consume orders -n {routes}");
        wait_until("a route by name", || {
            cluster.brokers[0].cli(&consume).out.contains("hello")
        });
    });
}

#[test]
fn a_slave_finds_a_master_whose_name_comes_late() {
    if !needs(&[Need::Root]) {
        return;
    }
    among_hosts(2, |hosts, file| {
        let master = (small_broker()
            .on(&hosts[0])
            .with("brokerRole", "SYNC_MASTER"))
        .started();
        let slave = small_broker()
            .on(&hosts[1])
            .with("brokerRole", "SLAVE")
            .with("brokerId", 1)
            .with(
                "haMasterAddress",
                format!("master:{}", master.address().port()),
            )
            .started();
        await_line(|| slave.output(), &["master:", "its name does not resolve"]);
        fs::write(file, format!("{} master\n", hosts[0].ip)).unwrap();
        await_line(|| slave.output(), &["following the leader"]);
    });
}

/// A look-up takes minutes here, which is longer than any wait of this test.
#[test]
fn silent_dns_holds_up_no_start_send_or_stop() {
    if !needs(&[Need::Root]) {
        return;
    }
    among_hosts(1, |hosts, _| {
        let _silent = hosts[0].inside(|| UdpSocket::bind("127.0.0.1:53").unwrap());
        let broker = broker!().on(&hosts[0]).with("brokerIP1", "mq-0");
        let mut broker = broker.with("namesrvAddr", "routes:9876").started();
        await_line(|| broker.output(), &["\"mq-0\" does not resolve here yet"]);
        await_ids_of(&broker);
        assert!(broker.terminate().status.success());
    });
}

#[test]
fn message_ids_follow_the_brokers_name() {
    if !needs(&[Need::Root]) {
        return;
    }
    among_hosts(1, |hosts, file| {
        let broker = broker!().on(&hosts[0]).with("brokerIP1", "mq-0");
        let broker = broker.with("bindAddress", "0.0.0.0").started();
        await_line(|| broker.output(), &["message ids name 127.0.0.1"]);
        fs::write(file, "10.0.0.99 mq-0\n").unwrap();
        await_line(|| broker.output(), &["brokerIP1 resolves to 10.0.0.99"]);
        fs::write(file, format!("{} mq-0\n", hosts[0].ip)).unwrap();
        await_ids_of(&broker);
    });
}
