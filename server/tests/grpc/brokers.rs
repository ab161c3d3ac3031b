//! Several brokers, and the replicas of one.

use std::collections::BTreeSet;

use ullage_messaging::SendMessageRequest;
use ullage_testkit::{Broker, Cluster, NameServer, broker};

use crate::kit::*;

/// Each broker's name, with where its queues are said to be.
async fn brokers_of(client: &Client, topic: &str) -> BTreeSet<(String, String)> {
    let brokers = route(client, topic)
        .await
        .message_queues
        .into_iter()
        .map(|it| it.broker.unwrap());
    BTreeSet::from_iter(brokers.map(|it| {
        let address = &it.endpoints.unwrap().addresses[0];
        (it.name, format!("{}:{}", address.host, address.port))
    }))
}

#[tokio::test]
async fn any_broker_names_the_grpc_port_of_each_that_holds_a_topic() {
    let first = broker!().with("brokerName", "a").started();
    let joined = |name| {
        broker!()
            .with("brokerName", name)
            .with("namesrvListenPort", 0)
            .with("namesrvAddr", first.name_server())
    };
    let (second, closed) = (
        joined("b").started(),
        joined("c").with("grpcServerPort", 0).started(),
    );
    let at = |name: &str, broker: &Broker| (name.to_owned(), broker.grpc_address().to_string());
    for broker in [&second, &closed] {
        talk::with_topic(broker).await;
    }
    for broker in [&first, &second] {
        let client = connect(broker, "client").await;
        eventually("the topic's route", async || {
            brokers_of(&client, TOPIC).await == [at("b", &second)].into()
        })
        .await;
        assert_eq!(
            brokers_of(&client, "to-come").await,
            [at("a", &first), at("b", &second)].into()
        );
    }
    drop(first);
    let unknown = route(&connect(&second, "client").await, TOPIC).await;
    assert_status(&unknown.status, Code::InternalServerError, "no name server");
}

/// Sends as an SDK does: again after a failure, on a new connection.
async fn send_through(broker: &Broker, body: &str) -> Client {
    let mut last = None;
    eventually("a send to succeed", async || {
        let sent = async {
            let client = Client::connect(&broker.grpc_address().to_string(), "client")
                .await
                .ok()?;
            let status = client
                .call(SendMessageRequest {
                    messages: vec![message(body)],
                })
                .await
                .ok()?
                .status?;
            (status.code() == Code::Ok).then_some(client)
        };
        last = sent.await;
        last.is_some()
    })
    .await;
    last.unwrap()
}

#[tokio::test]
async fn every_replica_serves_clients_through_a_switch_and_a_failover() {
    let replicas = Vec::from_iter((0..2).map(|_| broker!().with("diskMinFreeBytes", "1MiB")));
    let name_server = NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH);
    let mut cluster = Cluster::controlled(replicas, vec![name_server]).started();
    let old = cluster.await_sync();
    talk::with_topic(&cluster.brokers[old]).await;

    // The leader knows a forwarded client by its own address.
    let socket = tokio::net::TcpStream::connect(cluster.brokers[1 - old].grpc_address())
        .await
        .unwrap();
    let own = socket.local_addr().unwrap();
    let forwarded = Client::over(socket, "follower", "client").await.unwrap();
    send(&forwarded, message("before")).await;
    let held = receive(&forwarded, receiving(), 1).await;
    assert_eq!(system(&held[0]).born_host, own.to_string());
    let queues = route(&forwarded, TOPIC).await.message_queues;
    assert_eq!(
        queues[0].broker.as_ref().unwrap().endpoints,
        own_endpoints()
    );

    let (mut telemetry, _) = Telemetry::of_producer(&forwarded, &[TOPIC]).await.unwrap();
    cluster.cli("cluster switch").exits(0);
    assert_eq!(telemetry.answers.message().await.unwrap(), None);
    let client = send_through(&cluster.brokers[old], "switched").await;
    ack(&client, &held).await;

    assert_eq!(cluster.await_sync(), 1 - old);
    cluster.brokers[1 - old].kill();
    let client = send_through(&cluster.brokers[old], "failed over").await;
    let mut seen = BTreeSet::new();
    while !(seen.contains("switched") && seen.contains("failed over")) {
        let (status, messages) = try_receive(&client, receiving()).await;
        assert_ok(&status);
        seen.extend(bodies(&messages).into_iter().map(String::from));
    }
}

#[tokio::test]
async fn the_outside_port_of_any_replica_names_outside_addresses() {
    let outside = |broker: Broker, address: &str| {
        let port = broker.spare_address().port();
        (broker.with("outsideGrpcAddress", address)).with("outsideGrpcListenPort", port)
    };
    let replicas = ["a0.example:443", "a1.example:443"].map(|it| outside(broker!(), it));
    let name_server = NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH);
    let cluster = Cluster::fixed(replicas.into(), vec![name_server]).started();
    let other = outside(broker!(), "[2001:db8::2]:30081")
        .with("brokerName", "b")
        .with("namesrvListenPort", 0)
        .with("namesrvAddr", cluster.name_server_list())
        .started();
    let [leader, follower] = [0, 1].map(|it| &cluster.brokers[it]);
    for broker in [leader, &other] {
        talk::with_topic(broker).await;
    }
    let both =
        |a: &str, b: &str| [("broker-a", a), ("b", b)].map(|(name, at)| (name.into(), at.into()));
    let [a, b] = [leader, &other].map(|it| it.grpc_address().to_string());
    for broker in [leader, follower, &other] {
        for (address, wanted) in [
            (broker.grpc_address(), both(&a, &b)),
            (
                broker.spare_address(),
                both("a0.example:443", "2001:db8::2:30081"),
            ),
        ] {
            let client = Client::connect(&address.to_string(), "client")
                .await
                .unwrap();
            let wanted = BTreeSet::from(wanted);
            eventually("the route", async || {
                brokers_of(&client, TOPIC).await == wanted
            })
            .await;
        }
    }
}
