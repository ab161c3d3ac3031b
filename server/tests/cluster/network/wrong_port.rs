//! A client at the wrong port is told so, in a form that it shows.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use ullage_messaging as grpc;
use ullage_protocol::client::Connection;
use ullage_testkit::{Cluster, Need, Ran, broker, needs, run, wait_until};

use super::{await_line, name_server};
use crate::kit::*;

fn curl(words: &str) -> Ran {
    let options = ["--silent", "--show-error", "--insecure", "--noproxy", "*"];
    run(Command::new("curl").args(options).args(words.split(' ')))
}

async fn grpc_error(address: SocketAddr) -> String {
    let client = grpc::Client::connect(&address.to_string(), "lost").await;
    let outcome = client
        .unwrap()
        .call(grpc::HeartbeatRequest::default())
        .await;
    outcome.unwrap_err().message().to_owned()
}

#[tokio::test]
async fn each_protocol_is_sent_to_its_own_port() {
    if !needs(&[Need::Tool("curl")]) {
        return;
    }
    let broker = broker!();
    let slaves = broker.spare_address();
    let broker = broker.with("haListenPort", slaves.port()).started();
    let (own, routes) = (broker.address(), broker.name_server());
    let (grpc, admin) = (broker.grpc_address(), broker.admin_address());
    let at = |address: SocketAddr| format!("port {} of this broker", address.port());
    for address in [own, slaves, routes, admin] {
        let error = grpc_error(address).await;
        assert!(
            error.contains("spoke gRPC") && error.ends_with(&at(grpc)),
            "{error}"
        );
    }
    for address in [own, slaves, routes, grpc] {
        curl(&format!("http://{address}/metrics"))
            .says("spoke HTTP")
            .says(&at(admin));
    }
    for address in [own, grpc, admin] {
        broker
            .cli(&format!("topic list -n {address}"))
            .exits(1)
            .says(&at(routes));
    }
    let lost = Connection::connect(routes).await.unwrap();
    let error = lost.send(TOPIC, 0, &message("lost")).await.unwrap_err();
    assert!(error.to_string().contains(&at(own)), "{error}");

    broker
        .cli(&format!("topic list --tls -n {grpc}"))
        .exits(1)
        .says("spoke RocketMQ's remoting");
    curl(&format!("https://{own}/")).says("spoke gRPC or HTTP/2 to a broker's port");
    curl(&format!("--http1.1 https://{grpc}/")).says(&at(admin));
    curl(&format!("https://{admin}/")).exits(35);
    await_line(
        || broker.output(),
        &["spoke TLS to a broker's admin port; use http://"],
    );
}

#[tokio::test]
async fn so_do_a_name_server_a_controller_and_a_follower() {
    let replicas = Vec::from_iter((0..2).map(|_| small_broker()));
    let cluster = Cluster::controlled(replicas, vec![name_server()]).started();
    let (server, follower) = (
        &cluster.name_servers[0],
        &cluster.brokers[1 - cluster.await_sync()],
    );
    for (address, port) in [
        (server.address(), "a name server's port"),
        (server.voter_address(), "a controller's port"),
        (follower.address(), "a broker's port"),
        (follower.admin_address(), "a broker's admin port"),
    ] {
        let error = grpc_error(address).await;
        assert!(error.contains(port), "{error}");
    }
    let list_at = |address| cluster.cli(&format!("topic list -n {address}")).exits(1);
    list_at(server.voter_address())
        .says(&format!("a name server: port {}", server.address().port()));
    list_at(follower.grpc_address()).says("this broker's namesrvAddr");
}

#[tokio::test]
async fn a_client_is_told_that_it_needs_tls() {
    let broker = broker!().with("tls.server.mode", "enforcing").started();
    broker.cli("topic list").exits(1).says("turn TLS on");
    assert!(
        grpc_error(broker.grpc_address())
            .await
            .contains("turn TLS on")
    );
}

#[test]
fn a_flood_of_lost_clients_is_answered_and_not_all_logged() {
    const CLIENTS: usize = 500;
    let mut broker = broker!().started();
    for _ in 0..CLIENTS {
        let (mut socket, mut answer) =
            (TcpStream::connect(broker.address()).unwrap(), String::new());
        socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 400"), "{answer}");
    }
    wait_until("the connections to be counted off", || {
        (broker.get("/metrics").unwrap().1.lines())
            .any(|line| line.starts_with("ullage_connections") && line.ends_with(" 0"))
    });
    let log = broker.terminate().output;
    assert!(log.contains("further refusals are only counted"));
    assert!(log.matches("spoke HTTP").count() < CLIENTS / 2);
}
