//! Several brokers under one name server, RocketMQ's or Ullage's.

use ullage_protocol::body::PERM_WRITE;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::*;
use ullage_testkit::{Broker, Client, Need, Signal, Stock, broker, needs};

use crate::kit::*;

/// The brokers of [`TOPIC`], with `(drained)` after those that take no sends.
pub(crate) async fn routes_become(name_server: &Connection, wanted: &[&str]) {
    eventually(&format!("routes to {wanted:?}"), async || {
        let queues = name_server
            .route(TOPIC)
            .await
            .unwrap_or_default()
            .queue_datas;
        let mut found = Vec::from_iter(queues.into_iter().map(|it| match it.perm & PERM_WRITE {
            0 => format!("{} (drained)", it.broker_name),
            _ => it.broker_name,
        }));
        found.sort();
        found == wanted
    })
    .await;
}

pub(crate) fn joining(name: &str, name_server: std::net::SocketAddr) -> Broker {
    broker!()
        .with("brokerName", name)
        .with("namesrvAddr", name_server)
}

#[test]
fn a_topic_on_rocketmq_and_ullage_keeps_flowing_when_either_stops() {
    if !needs(&[Need::Stock, Need::Client(Client::Java5)]) {
        return;
    }
    let mut stock = Stock::start(SCRATCH, &[]);
    let (mut ullage, mut client) = stock.inside(|| {
        let ullage = joining("ullage", stock.name_server()).started();
        block_on(async {
            for address in [stock.address(), ullage.address()] {
                let broker = Connection::connect(address).await.unwrap();
                broker.create_topic(TOPIC, 2).await.unwrap();
            }
            let name_server = Connection::connect(stock.name_server()).await.unwrap();
            routes_become(&name_server, &["broker-a", "ullage"]).await;
            let client = connect(&ullage).await;
            for (permission, routed) in [(4, "ullage (drained)"), (6, "ullage")] {
                let change = format!("brokerPermission={permission}");
                ask(&client, Request::new(UPDATE_BROKER_CONFIG).body(change)).await;
                routes_become(&name_server, &["broker-a", routed]).await;
            }
        });
        let client = Client::Java5.start(stock.name_server(), &["two-brokers"], SCRATCH, &[]);
        (ullage, client)
    });
    client.reaches("step 0");
    ullage.kill();
    client.reaches("step 1");
    stock.inside(|| ullage.start());
    client.reaches("step 2");
    stock.stop_broker(Signal::KILL);
    client.finish();
}

#[test]
fn rocketmqs_broker_registers_with_the_embedded_name_server() {
    if !needs(&[Need::Stock]) {
        return;
    }
    let mut stock = Stock::start_name_server(SCRATCH);
    let ullage = stock.inside(|| broker!().with("brokerName", "ullage").started());
    let both = format!("{};{}", ullage.name_server(), stock.name_server());
    stock.start_broker(&[("namesrvAddr", &both)]);
    let expect = async |wanted: &[&str]| {
        routes_become(
            &Connection::connect(ullage.name_server()).await.unwrap(),
            wanted,
        )
        .await;
    };
    stock.inside(|| {
        block_on(async {
            let broker = Connection::connect(stock.address()).await.unwrap();
            broker.create_topic(TOPIC, 2).await.unwrap();
            with_topic(&ullage).await;
            expect(&["broker-a", "ullage"]).await;
        });
        let lag = ullage.cli(&format!("lag -n {}", ullage.name_server()));
        lag.exits(3).says("broker-a is a stock RocketMQ");
        assert!(ullage.get("/").unwrap().1.contains("is a stock RocketMQ"));
    });
    stock.stop_broker(Signal::KILL);
    stock.inside(|| block_on(expect(&["ullage"])));
}

#[tokio::test]
async fn one_ullage_joins_another_is_drained_and_leaves() {
    let mut first = broker!().started();
    let mut second = joining("broker-b", first.name_server()).started();
    with_topic(&first).await;
    let client = with_topic(&second).await;
    let name_server = Connection::connect(first.name_server()).await.unwrap();
    routes_become(&name_server, &["broker-a", "broker-b"]).await;

    send(&client, 0, message("before")).await;
    let about_second = |code| Request::new(code).field("brokerName", "broker-b");
    ask(&name_server, about_second(WIPE_WRITE_PERM_OF_BROKER)).await;
    routes_become(&name_server, &["broker-a", "broker-b (drained)"]).await;
    first.cli("consume orders").exits(0).says("before");
    ask(&name_server, about_second(ADD_WRITE_PERM_OF_BROKER)).await;
    routes_become(&name_server, &["broker-a", "broker-b"]).await;

    let twin = joining("broker-b", first.name_server()).started();
    eventually("a complaint", async || {
        twin.output().contains("already called broker-b")
    })
    .await;
    drop(twin);

    first.restart();
    let name_server = Connection::connect(first.name_server()).await.unwrap();
    routes_become(&name_server, &["broker-a", "broker-b"]).await;
    second.terminate();
    routes_become(&name_server, &["broker-a"]).await;
}

#[tokio::test]
async fn a_default_name_is_given_up_for_good_after_a_clash() {
    let hub = broker!().with("brokerName", "hub").started();
    let spare = broker!().with("brokerName", "spare").started();
    let mut real = joining("broker-a", hub.name_server()).started();
    with_topic(&real).await;
    let at_hub = Connection::connect(hub.name_server()).await.unwrap();
    routes_become(&at_hub, &["broker-a"]).await;

    let both = format!("{};{}", hub.name_server(), spare.name_server());
    let trial = broker!().with("namesrvAddr", both).started();
    with_topic(&trial).await;
    eventually("a complaint", async || {
        trial.output().contains("already called broker-a")
    })
    .await;
    assert!(trial.output().contains("giving up"));
    let at_spare = Connection::connect(spare.name_server()).await.unwrap();
    routes_become(&at_spare, &[]).await;

    real.terminate();
    // Longer than a broker waits before it tries again.
    pass(1500).await;
    assert!(at_hub.route(TOPIC).await.is_err());
}

#[tokio::test]
async fn the_name_is_checked_before_every_registration() {
    let hub = broker!().with("brokerName", "hub").started();
    let second = joining("broker-b", hub.name_server()).started();
    let client = with_topic(&second).await;
    let name_server = Connection::connect(hub.name_server()).await.unwrap();
    routes_become(&name_server, &["broker-b"]).await;

    // RocketMQ's name server hands a name over like this whenever another broker asks for it.
    let about = |code, address: &str| {
        Request::new(code)
            .field("clusterName", "DefaultCluster")
            .field("brokerName", "broker-b")
            .field("brokerAddr", address)
            .field("brokerId", 0)
    };
    ask(
        &name_server,
        about(UNREGISTER_BROKER, &second.address().to_string()),
    )
    .await;
    ask(&name_server, about(REGISTER_BROKER, "127.0.0.1:1")).await;
    client.create_topic("another", 1).await.unwrap();
    eventually("a complaint", async || {
        second.output().contains("trying again")
    })
    .await;
    let output = second.output();
    let first = output
        .lines()
        .find(|line| line.contains("trying again"))
        .unwrap();
    assert!(
        first.contains(r#"again: the broker at "127.0.0.1:1""#),
        "{first}"
    );
}
