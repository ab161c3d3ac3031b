//! Routes while a broker name passes from one replica to another.

use std::time::{Duration, Instant};

use serde_json::json;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::*;
use ullage_testkit::{NameServer, broker};

use crate::kit::*;

fn about(code: i32, address: &str, id: u64, epoch: u64) -> Request {
    let table = json!({
        "dataVersion": { "stateVersion": epoch },
        "topicConfigTable": { TOPIC: { "topicName": TOPIC } },
    });
    Request::new(code)
        .field("clusterName", "DefaultCluster")
        .field("brokerName", "broker-a")
        .field("brokerAddr", address)
        .field("brokerId", id)
        .body(json!({ "topicConfigSerializeWrapper": table }).to_string())
}

async fn routed(names: &Connection) -> Vec<String> {
    let brokers = names.route(TOPIC).await.unwrap_or_default().broker_datas;
    let addresses = brokers.into_iter().flat_map(|it| it.broker_addrs);
    Vec::from_iter(addresses.map(|(id, address)| format!("{id}={address}")))
}

async fn with_connections<const N: usize>() -> (NameServer, [Connection; N]) {
    let server = NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH).started();
    let mut connections = Vec::new();
    for _ in 0..N {
        connections.push(Connection::connect(server.address()).await.unwrap());
    }
    (server, connections.try_into().unwrap())
}

#[tokio::test]
async fn a_later_epoch_takes_the_name_and_the_old_holder_cannot_remove_it() {
    let (server, [old, new, client]) = with_connections().await;
    ask(&old, about(REGISTER_BROKER, "old:1", 0, 1)).await;
    ask(&new, about(REGISTER_BROKER, "new:1", 2, 1)).await;
    let equal = new.ask(about(REGISTER_BROKER, "new:1", 0, 1)).await;
    assert!(equal.unwrap_err().to_string().contains("already called"));
    ask(&new, about(REGISTER_BROKER, "new:1", 0, 2)).await;
    assert_eq!(routed(&client).await, ["0=new:1"]);

    let late = old.ask(about(REGISTER_BROKER, "old:1", 0, 1)).await;
    assert!(late.unwrap_err().to_string().contains("epoch 1 is over"));
    ask(&old, about(UNREGISTER_BROKER, "old:1", 0, 1)).await;
    ask(&old, about(REGISTER_BROKER, "old:1", 1, 2)).await;
    assert_eq!(routed(&client).await, ["0=new:1", "1=old:1"]);
    drop(old);
    eventually("the end of the connection", async || {
        server.output().contains("has lost its connection")
    })
    .await;
    assert_eq!(routed(&client).await, ["0=new:1"]);
}

#[tokio::test]
async fn route_queries_wait_for_the_next_master_but_not_for_long() {
    let (_server, [replica, client]) = with_connections().await;
    ask(&replica, about(REGISTER_BROKER, "old:1", 0, 1)).await;
    ask(&replica, about(UNREGISTER_BROKER, "old:1", 0, 1)).await;
    let (held, ()) = tokio::join!(routed(&client), async {
        // Other topics and connections are served meanwhile.
        assert!(replica.route("other").await.is_err());
        ask(&replica, about(REGISTER_BROKER, "new:1", 0, 2)).await;
    });
    assert_eq!(held, ["0=new:1"]);

    let start = Instant::now();
    ask(&replica, about(REGISTER_BROKER, "new:1", 1, 2)).await;
    let answers = tokio::join!(routed(&client), routed(&client), routed(&client));
    assert_eq!(answers.2, ["1=new:1"]);
    let (waited, once) = (start.elapsed(), Duration::from_secs(2));
    assert!((once..3 * once).contains(&waited), "{waited:?}");
}

#[tokio::test]
async fn an_embedded_name_server_lists_its_brokers_slaves() {
    let master = broker!().started();
    with_topic(&master).await;
    let names = Connection::connect(master.name_server()).await.unwrap();
    let answer = names
        .ask(about(REGISTER_BROKER, "slave:1", 1, 0))
        .await
        .unwrap();
    let address = master.address().to_string();
    assert_eq!(answer.header.fields.get("masterAddr"), Some(&*address));
    assert_eq!(routed(&names).await, [&format!("0={address}"), "1=slave:1"]);
    let cluster = names.cluster().await.unwrap();
    assert_eq!(cluster.cluster_addr_table["DefaultCluster"], ["broker-a"]);
    assert_eq!(cluster.broker_addr_table["broker-a"].broker_addrs.len(), 2);
}
