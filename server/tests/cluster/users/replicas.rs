//! Users among replicas, voters and a name server that has no store.

use std::os::unix::fs::MetadataExt;

use ullage_testkit::{Cluster, NameServer};

use super::*;

const INNER_KEY: &str = "innerClientAuthenticationCredentials";
const INNER: &str = r#"{"accessKey":"peer","secretKey":"peer-secret"}"#;

#[tokio::test]
async fn followers_and_voters_know_the_users_and_a_failover_keeps_them() {
    let name_server = NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH)
        .with("authenticationEnabled", true)
        .with(INNER_KEY, INNER);
    let brokers = (0..3).map(|_| {
        small_broker()
            .with_users()
            .with("shards", 1)
            .with(INNER_KEY, INNER)
    });
    let mut cluster = Cluster::dledger(brokers.collect(), vec![name_server]).started();
    let leader = cluster.await_sync();
    let follower = &cluster.brokers[(leader + 1) % 3];
    let operator = sign_in(follower.address(), "operator").await;
    operator.create_topic(TOPIC, 1).await.unwrap();
    add_user(&operator, "billing", &BILLING).await;
    add_user(&operator, "gone", &["Allow All *"]).await;
    let journal = follower.store().join("config/users.journal");
    assert_eq!(journal.metadata().unwrap().mode() & 0o777, 0o600);

    let voter = sign_in(follower.voter_address(), "gone").await;
    let describe = || Request::new(ULLAGE_DESCRIBE_VOTER);
    eventually("the new user", async || is_let_in(&voter, describe()).await).await;
    assert!(!is_let_in(&voter, Request::new(ULLAGE_RAFT)).await);
    ask(
        &operator,
        Request::new(AUTH_DELETE_USER).field("username", "gone"),
    )
    .await;
    eventually("the deletion", async || {
        !is_let_in(&voter, describe()).await
    })
    .await;
    let names = Connection::connect(cluster.name_servers[0].address())
        .await
        .unwrap();
    assert!(!is_let_in(&names, Request::new(REGISTER_BROKER)).await);
    cluster
        .cli(&format!("cluster status {AS_OPERATOR}"))
        .exits(0);

    ask(&operator, put_entries("billing", &["Allow Pub Topic:last"])).await;
    cluster.brokers[leader].kill();
    let address = cluster.brokers[cluster.await_successor(leader)].address();
    let billing = sign_in(address, "billing").await;
    assert!(may_send(&billing, "last").await && !may_send(&billing, "secrets").await);
    assert!(!may_send(&sign_in(address, "gone").await, TOPIC).await);
    add_user(&sign_in(address, "operator").await, "later", &BILLING).await;
    assert!(may_send(&sign_in(address, "later").await, TOPIC).await);
}
