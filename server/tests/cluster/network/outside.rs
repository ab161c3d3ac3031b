//! Inside and outside clients each get the addresses that work for them.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use ullage_protocol::client::Connection;
use ullage_testkit::{
    Client, Cluster, Need, Process, Running, broker, issue, lan, needs, wait_until,
};

use super::{await_line, name_server};
use crate::kit::*;

/// Returns the addresses in the topic's route, and those in the cluster's description.
async fn addresses_at(name_server: SocketAddr) -> [Vec<String>; 2] {
    let client = Connection::connect(name_server).await.unwrap();
    let route = client.route(TOPIC).await.unwrap_or_default().broker_datas;
    let cluster = client.cluster().await.unwrap().broker_addr_table;
    [route, cluster.into_values().collect()].map(|brokers| {
        Vec::from_iter(
            brokers
                .into_iter()
                .flat_map(|it| it.broker_addrs.into_values()),
        )
    })
}

#[tokio::test]
async fn a_name_server_gives_each_side_the_addresses_of_the_replicas_across_a_switch() {
    let outside = ["mq0.example:30001", "[2001:db8::1]:30002"];
    let replicas = outside.map(|it| small_broker().with("outsideAddress", it));
    let server = name_server();
    let (inner, outer) = (server.address(), server.spare_address());
    let server = server.with("outsideListenPort", outer.port());
    let cluster = Cluster::controlled(replicas.into(), vec![server]).started();
    let first = cluster.await_sync();
    with_topic(&cluster.brokers[first]).await;
    let inside = [0, 1].map(|it| cluster.brokers[it].address().to_string());
    let assert_led_by = async |leader: usize| {
        for (server, side) in [(inner, inside.clone()), (outer, outside.map(String::from))] {
            let [leader, follower] = [leader, 1 - leader].map(|it| side[it].clone());
            let wanted = [vec![leader.clone()], vec![leader, follower]];
            eventually("the addresses", async || {
                addresses_at(server).await == wanted
            })
            .await;
        }
    };
    assert_led_by(first).await;
    cluster.cli("cluster switch").exits(0);
    assert_led_by(1 - first).await;
}

#[tokio::test]
async fn a_broker_without_an_outside_address_keeps_its_own() {
    let first = broker!().with("outsideAddress", "mq.example:443");
    let outer = first.spare_address();
    let first = (first.with("outsideNamesrvListenPort", outer.port())).started();
    let second = broker!()
        .with("brokerName", "broker-b")
        .with("namesrvListenPort", 0)
        .with("namesrvAddr", first.name_server())
        .started();
    for broker in [&first, &second] {
        with_topic(broker).await;
    }
    let wanted = vec!["mq.example:443".to_owned(), second.address().to_string()];
    let wanted = [wanted.clone(), wanted];
    eventually("the addresses", async || {
        addresses_at(outer).await == wanted
    })
    .await;
}

/// Only the balancer reaches the broker from outside, at other ports, and no inside client reaches
/// the balancer. The access rules go by the clients' own addresses.
#[test]
fn stock_clients_work_from_inside_and_through_haproxy_from_outside() {
    let [go, java] = [Client::Go, Client::Java5].map(Need::Client);
    if !needs(&[Need::Root, Need::Tool("haproxy"), go, java]) {
        return;
    }
    lan(5, |hosts| {
        let [home, gateway, inside, outside, stranger] = &hosts[..] else {
            unreachable!()
        };
        home.ignore(outside);
        home.ignore(stranger);
        gateway.ignore(inside);
        let at_gateway = |port| SocketAddr::from((gateway.ip, port));
        let broker = broker!().on(home);
        let rules = format!(
            "globalWhiteRemoteAddresses: [{}, {}]\n",
            inside.ip, outside.ip
        );
        fs::write(broker.directory().join("plain_acl.yml"), rules).unwrap();
        issue(broker.directory(), "ours", &["server"]);
        let broker = broker
            .with("aclEnable", true)
            .with("tls.server.certPath", "server.pem")
            .with("tls.server.keyPath", "server.key")
            .with("outsideAddress", at_gateway(30911))
            .with("proxyProtocolFrom", gateway.ip)
            .started();

        let settings = format!(
            "defaults\n mode tcp\n maxconn 200\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n\
             listen routes\n bind :30876\n server mq {}:9877 send-proxy check inter 100ms\n\
             listen broker\n bind :30911\n server mq {} send-proxy-v2 proxy-v2-options crc32c check inter 100ms\n",
            home.ip,
            broker.address()
        );
        let file = broker.directory().join("haproxy.cfg");
        fs::write(&file, settings).unwrap();
        let mut haproxy = Command::new("haproxy");
        haproxy.args(["-db", "-f"]).arg(&file);
        let _haproxy = gateway.inside(|| Process::spawn(haproxy, &file.with_extension("log")));
        wait_until("HAProxy", || {
            std::net::TcpStream::connect(at_gateway(30911)).is_ok()
        });

        let (inner, outer) = (broker.name_server(), at_gateway(30876));
        let tls = [("JAVA_TOOL_OPTIONS", "-Dtls.enable=true")];
        let running = [
            inside.inside(|| Client::Go.start(inner, &["auto-create"], SCRATCH, &[])),
            outside.inside(|| Client::Go.start(outer, &["auto-create"], SCRATCH, &[])),
            outside.inside(|| Client::Java5.start(outer, &["auto-create"], SCRATCH, &tls)),
        ];
        running.into_iter().for_each(Running::finish);
        for client in [inside, outside] {
            let who = format!("at {}:", client.ip);
            await_line(|| broker.output(), &["audit:", &who, "created topic"]);
        }
        let send = format!("send orders hello -n {outer}");
        outside.inside(|| broker.cli(&send)).exits(0);
        stranger
            .inside(|| broker.cli(&send))
            .exits(1)
            .says("not signed");
        let log = broker.output();
        assert!(!log.contains(&format!("from {}:", gateway.ip)), "{log}");
    });
}
