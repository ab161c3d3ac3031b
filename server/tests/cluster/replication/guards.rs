//! Replicas prove who they are, and forwarding opens no door.

use std::fs;

use ullage_protocol::client::Connection;
use ullage_protocol::response::NO_PERMISSION;
use ullage_testkit::{ACCOUNTS, Cluster, credentials, issue, wait_until};

use super::{brokers, name_server};
use crate::kit::*;

const ACCOUNT_KEY: &str = "innerClientAuthenticationCredentials";

fn account(name: &str) -> String {
    format!(r#"{{"accessKey":"{name}","secretKey":"{name}-secret"}}"#)
}

#[tokio::test]
async fn only_an_admin_may_follow_and_a_forwarded_client_has_its_own_rights() {
    let guarded = (brokers(2).into_iter()).map(|it| {
        it.with_accounts(ACCOUNTS)
            .with(ACCOUNT_KEY, account("operator"))
    });
    let mut cluster = Cluster::fixed(guarded.collect(), name_server()).started();
    let through_slave = async || {
        Connection::connect(cluster.brokers[1].address())
            .await
            .unwrap()
    };
    let billing = through_slave()
        .await
        .with_credentials(credentials("billing"));
    send(&billing, 0, message("allowed")).await;
    assert_refused(
        &billing,
        message("m").request("secrets", 0),
        NO_PERMISSION,
        "secrets",
    )
    .await;
    assert_refused(
        &through_slave().await,
        message("m").request(TOPIC, 0),
        NO_PERMISSION,
        "not signed",
    )
    .await;

    let slave = &mut cluster.brokers[1];
    assert!(slave.store().join("config/topics.json").exists());
    slave.kill();
    fs::remove_dir_all(slave.store()).unwrap();
    slave.set(ACCOUNT_KEY, account("billing")).start();
    wait_until("the refusal", || {
        slave.output().contains("needs an account with admin")
    });
    assert!(!slave.store().join("config/topics.json").exists());
}

#[test]
fn replicas_and_their_clients_use_tls_through_a_switch() {
    let mut cluster = Cluster::dledger(brokers(3), name_server());
    let directory = cluster.brokers[0].directory().to_owned();
    issue(&directory, "ours", &["replica"]);
    let files = [
        ("certPath", "replica.pem"),
        ("keyPath", "replica.key"),
        ("trustCertPath", "ours.pem"),
    ];
    let keys = |side| files.map(|(key, name)| (format!("tls.{side}.{key}"), directory.join(name)));
    let server = cluster.name_servers.remove(0);
    let server =
        (keys("server").iter()).fold(server, |it, (key, path)| it.with(key, path.display()));
    cluster.name_servers.push(server);
    for broker in &mut cluster.brokers {
        for (key, path) in [keys("server"), keys("client")].concat() {
            broker.set(&key, path.display());
        }
        broker
            .set("tls.enable", true)
            .set("tls.server.mode", "enforcing")
            .set("tls.server.need.client.auth", "require");
    }
    let cluster = cluster.started();
    let cli = |words: &str| {
        cluster.cli(&format!(
            "{words} --tls-ca ours.pem --tls-cert replica.pem --tls-key replica.key"
        ))
    };
    cli("send orders before").exits(0);
    cli("cluster switch").exits(0);
    cluster.await_sync();
    cli("send orders after").exits(0);
    cli("consume orders").exits(0).says("before").says("after");
    cluster.cli("send orders plain").exits(1);
}
