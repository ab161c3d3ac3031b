//! What operators and their tools see of the replicas.

use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::REGISTER_BROKER;
use ullage_testkit::{Broker, Cluster, Need, Signal, mqadmin, needs, wait_until};

use super::{brokers, name_server, pair};
use crate::kit::*;

#[tokio::test]
async fn the_page_and_the_metrics_show_the_leader_its_followers_and_what_is_missing() {
    let (mut cluster, leader, _client) = pair().await;
    let follower = cluster.brokers[1 - leader].address();
    let shows = |broker: &Broker, path: &str, text: &str| {
        wait_until(text, || {
            broker
                .get(path)
                .is_some_and(|(_, body)| body.contains(text))
        });
    };
    let labels = r#"cluster="DefaultCluster",node_id="broker-a",node_type="broker""#;
    let (first, second) = (&cluster.brokers[leader], &cluster.brokers[1 - leader]);
    shows(first, "/", "This broker leads, in epoch 1.");
    shows(
        first,
        "/metrics",
        &format!("ullage_replicas_in_sync{{{labels}}} 2"),
    );
    shows(second, "/", &format!("follows <strong>{}", first.address()));
    shows(
        second,
        "/metrics",
        &format!("ullage_replica_following{{{labels}}} 1"),
    );
    second
        .cli("lag")
        .exits(3)
        .says(&first.address().to_string());

    cluster.brokers[1 - leader].kill();
    let away = format!("ullage_follower_in_sync{{{labels},follower=\"{follower}\"}} 0");
    shows(&cluster.brokers[leader], "/metrics", &away);
    shows(&cluster.brokers[leader], "/", "Copies are missing");
    cluster.name_servers[0].stop(Signal::KILL);
    shows(&cluster.brokers[leader], "/", "There is no failover");
    shows(
        &cluster.brokers[leader],
        "/metrics",
        &format!("ullage_controllers_answer{{{labels}}} 0"),
    );
}

#[tokio::test]
async fn mqadmin_lists_the_replicas_and_the_epoch() {
    if !needs(&[Need::Mqadmin]) {
        return;
    }
    let (cluster, leader, client) = pair().await;
    send(&client, 0, message("m")).await;
    let commands = [
        "haStatus -c DefaultCluster",
        "getBrokerEpoch -b broker-a",
        "clusterList",
    ];
    let (home, name_server) = (
        cluster.brokers[0].directory(),
        cluster.name_servers[0].address(),
    );
    let printed = mqadmin("mqadmin", home, name_server, &commands);
    let [leader, follower] = [leader, 1 - leader].map(|at| cluster.brokers[at].address());
    for (text, parts) in printed.iter().zip([
        ["#InSyncSlaveNum 1".to_owned(), follower.to_string()],
        ["epoch=1, startOffset=0".to_owned(), leader.to_string()],
        [format!("broker-a 0 {leader}"), follower.to_string()],
    ]) {
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
}

#[tokio::test]
async fn a_slave_that_is_rocketmqs_is_reported() {
    let mut cluster = Cluster::fixed(brokers(1), name_server());
    cluster.brokers[0].set("brokerRole", "ASYNC_MASTER");
    let cluster = cluster.started();
    let registration = Request::new(REGISTER_BROKER)
        .field("clusterName", "DefaultCluster")
        .field("brokerName", "broker-a")
        .field("brokerId", 1)
        .field("brokerAddr", "127.0.0.1:1");
    let slave = Connection::connect(cluster.name_servers[0].address())
        .await
        .unwrap();
    ask(&slave, registration).await;
    // The master looks whenever it registers.
    let master = &cluster.brokers[0];
    with_topic(master).await;
    wait_until("the error", || master.output().contains("is RocketMQ's"));
    assert!(master.get("/").unwrap().1.contains("A slave gets nothing"));
    assert!(
        master
            .get("/metrics")
            .unwrap()
            .1
            .contains(r#"follower="127.0.0.1:1"} 0"#)
    );
}
