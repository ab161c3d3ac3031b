//! The PROXY protocol on each port. HAProxy itself is in `outside`.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use ullage_messaging as grpc;
use ullage_protocol::client::{Connection, Pull, Request};
use ullage_protocol::request::{PUT_KV_CONFIG, ULLAGE_DESCRIBE_VOTER};
use ullage_testkit::{Cluster, broker};

use super::{await_line, name_server};
use crate::kit::*;

const CLIENT: &str = "192.0.2.7:12345";
const TEXT: &[u8] = b"PROXY TCP4 192.0.2.7 10.0.0.1 12345 80\r\n";
const BINARY: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\x0a\0\0\x01\x30\x39\0\x50";

async fn open(address: SocketAddr, header: &[u8]) -> std::io::Result<TcpStream> {
    let mut socket = TcpStream::connect(address).await?;
    socket.write_all(header).await.map(|()| socket)
}

async fn through(address: SocketAddr, header: &[u8]) -> Connection {
    let connection = Connection::connect_through(address.to_string(), open(address, header));
    connection.await.unwrap()
}

/// Returns all that comes before the server hangs up.
async fn answer_to(address: SocketAddr, bytes: &[u8]) -> String {
    let mut answer = String::new();
    let mut socket = open(address, bytes).await.unwrap();
    let _ = socket.read_to_string(&mut answer).await;
    answer
}

async fn send_by_grpc(address: SocketAddr, header: &[u8]) {
    let socket = open(address, header).await.unwrap();
    let client = grpc::Client::over(socket, "balancer", "client")
        .await
        .unwrap();
    let message = grpc::Message {
        topic: Some(grpc::Resource::named("by-grpc")),
        system_properties: Some(grpc::SystemProperties {
            message_id: "01".into(),
            message_type: grpc::MessageType::Normal.into(),
            ..Default::default()
        }),
        body: "hello".into(),
        ..Default::default()
    };
    let messages = vec![message];
    let answer = client.call(grpc::SendMessageRequest { messages }).await;
    let status = answer.unwrap().status.unwrap();
    assert_eq!(status.code(), grpc::Code::Ok, "{status:?}");
}

#[tokio::test]
async fn each_port_of_a_broker_knows_the_real_client() {
    for header in [TEXT, BINARY] {
        let broker = (broker!().with("proxyProtocolFrom", "10.9.0.0/16; 127.0.0.1")).started();
        let (direct, client) = (
            with_topic(&broker).await,
            through(broker.address(), header).await,
        );
        send(&client, 0, message("hello")).await;
        assert_eq!(
            read(&direct, TOPIC, 0).await[0].born_host.to_string(),
            CLIENT
        );
        direct.commit_offset(GROUP, TOPIC, 0, 0).await.unwrap();
        eventually("lag to name the client", async || {
            client.pull(&Pull::new(GROUP, TOPIC, 0, 0)).await.unwrap();
            broker
                .cli("lag billing --queues --json")
                .out
                .contains(CLIENT)
        })
        .await;

        send_by_grpc(broker.grpc_address(), header).await;
        let put = Request::new(PUT_KV_CONFIG).field("namespace", "n");
        let name_server = through(broker.name_server(), header).await;
        ask(&name_server, put.field("key", "k").field("value", "v")).await;
        let run =
            b"POST /v1/retention/run HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
        let answer = answer_to(broker.admin_address(), &[header, run].concat()).await;
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        for port in ["gRPC port", "name server port", "admin port"] {
            await_line(|| broker.output(), &["audit:", CLIENT, port]);
        }
    }
}

#[tokio::test]
async fn a_follower_tells_the_leader_whom_its_balancer_named() {
    let replicas = (0..2).map(|_| small_broker().with("proxyProtocolFrom", "127.0.0.1"));
    let server = name_server().with("proxyProtocolFrom", "127.0.0.1");
    let cluster = Cluster::controlled(replicas.collect(), vec![server]).started();
    let leader = cluster.await_sync();
    let (leader, follower) = (&cluster.brokers[leader], &cluster.brokers[1 - leader]);
    let client = through(follower.address(), BINARY).await;
    client.create_topic(TOPIC, 1).await.unwrap();
    send_by_grpc(follower.grpc_address(), TEXT).await;
    for port in ["broker port", "gRPC port"] {
        await_line(|| leader.output(), &["audit:", CLIENT, port]);
    }
    let voter = through(cluster.name_servers[0].voter_address(), TEXT).await;
    ask(&voter, Request::new(ULLAGE_DESCRIBE_VOTER)).await;
}

#[tokio::test]
async fn a_header_that_cannot_be_believed_is_refused_with_its_cause() {
    let mut broker = broker!().with("proxyProtocolFrom", "127.0.0.2").started();
    let ports = [
        broker.address(),
        broker.name_server(),
        broker.grpc_address(),
        broker.admin_address(),
    ];
    for (address, header) in ports.into_iter().flat_map(|it| [(it, TEXT), (it, BINARY)]) {
        assert_eq!(answer_to(address, header).await, "");
    }
    eventually("a line for each", async || {
        broker
            .output()
            .matches("is not in proxyProtocolFrom")
            .count()
            == 8
    })
    .await;

    broker.set("proxyProtocolFrom", "127.0.0.0/8").restart();
    for (bytes, cause) in [
        (b"PROXY TCP4 nobody\r\n".to_vec(), "is malformed"),
        ([BINARY, TEXT].concat(), "behind another"),
    ] {
        assert_eq!(answer_to(broker.address(), &bytes).await, "");
        await_line(|| broker.output(), &[cause]);
    }
    broker.terminate();
    let refusal = broker.set("proxyProtocolFrom", "lb.example").start_fails();
    assert!(refusal.output.contains("write IP addresses"));
}
