//! The keys beside the two switches.

use std::fs;

use ullage_protocol::json;
use ullage_protocol::signature::Credentials;
use ullage_testkit::{ACCOUNTS, broker};

use super::*;

#[tokio::test]
async fn a_white_list_waives_its_own_check_and_no_other() {
    let broker = broker!()
        .with("authenticationWhitelist", "34, 30,28,3005,9100")
        .with("authorizationWhitelist", "28,31,3005,9100");
    let (broker, operator, billing) = with_billing(broker).await;
    operator.create_topic("secrets", 1).await.unwrap();
    let stranger = connect(&broker).await;
    let forger = connect(&broker).await;
    let forger = forger.with_credentials(Some(Credentials::new("operator", "a guess")));
    let offset = |code, topic| Request::new(code).field("topic", topic).field("queueId", 0);
    let consumer = Request::new(HEART_BEAT).body(json::to_vec(&member("client", GROUP, "*")));
    join_as_producer(&stranger).await;
    for (request, for_strangers, for_billing) in [
        (Request::new(GET_BROKER_RUNTIME_INFO), true, true),
        (consumer, false, true),
        (offset(GET_MAX_OFFSET, "secrets"), false, false),
        (offset(GET_MIN_OFFSET, "secrets"), false, true),
        (Request::new(AUTH_LIST_USER), false, false),
        (Request::new(ULLAGE_REPLICATE), false, false),
    ] {
        for (client, may) in [
            (&stranger, for_strangers),
            (&forger, for_strangers),
            (&billing, for_billing),
        ] {
            assert_eq!(is_let_in(client, request.clone()).await, may, "{request:?}");
        }
    }
}

#[tokio::test]
async fn each_switch_that_is_off_lets_more_in_and_none_shows_passwords() {
    let (mut broker, ..) = with_billing(broker!()).await;
    let has_passwords = async |client: &Connection| {
        read_json(client, Request::new(AUTH_LIST_USER)).await[0]["password"].is_string()
    };
    broker.set("authorizationEnabled", false).restart();
    let billing = sign_in(broker.address(), "billing").await;
    assert!(may_send(&billing, "secrets").await && !has_passwords(&billing).await);
    assert!(!is_let_in(&billing, Request::new(ULLAGE_REPLICATE)).await);
    assert!(!may_send(&connect(&broker).await, TOPIC).await);

    broker.set("authenticationEnabled", false).restart();
    let stranger = connect(&broker).await;
    assert!(may_send(&stranger, TOPIC).await && !has_passwords(&stranger).await);
    assert!(has_passwords(&sign_in(broker.address(), "operator").await).await);
    assert!(
        broker
            .output()
            .contains("the store has users, yet any client")
    );
}

#[tokio::test]
async fn accounts_become_users_once() {
    let mut broker = broker!().with_users();
    broker.unset("initAuthenticationUser");
    assert!(broker.start_fails().output.contains("no one could get in"));
    fs::write(broker.directory().join("plain_acl.yml"), ACCOUNTS).unwrap();
    broker.set("migrateAuthFromV1Enabled", true).start();
    let billing = sign_in(broker.address(), "billing").await;
    assert!(may_send(&billing, TOPIC).await && !may_send(&billing, "secrets").await);
    (billing.heartbeat(&member("client", GROUP, "*")).await).unwrap();
    broker.cli("retention run").exits(1).says("set adminToken");

    let delete = Request::new(AUTH_DELETE_USER).field("username", "billing");
    ask(&sign_in(broker.address(), "operator").await, delete).await;
    broker.restart();
    assert!(!may_send(&sign_in(broker.address(), "billing").await, TOPIC).await);
}
