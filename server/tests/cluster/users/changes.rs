//! Changes of users: who may make them, when they count, and what is left of them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use ullage_testkit::{broker, run};

use super::*;

fn update(name: &str, body: Value) -> Request {
    about_user(AUTH_UPDATE_USER, name, body)
}

#[tokio::test]
async fn a_change_counts_at_once_and_is_audited_without_the_password() {
    let (broker, operator, billing) = with_billing(broker!()).await;
    let status = |status| update("billing", json!({"userStatus": status}));
    let password = |password| update("billing", json!({"password": password}));
    let revoke = about_acl(AUTH_DELETE_ACL, "billing").field("resource", "Topic:orders");
    let delete = Request::new(AUTH_DELETE_USER).field("username", "billing");
    for (change, refusal) in [
        (status("disable"), Some("is disabled")),
        (status("enable"), None),
        (password("another-secret"), Some("signature is not")),
        (password("billing-secret"), None),
        (revoke, Some("lacks Pub on \"Topic:orders\"")),
        (put_entries("billing", &["Allow Pub Topic:o*"]), None),
        (delete, Some("signature is not")),
        (create_user("billing", "Normal"), Some("lacks Pub")),
    ] {
        ask(&operator, change).await;
        let request = message("m").request(TOPIC, 0);
        match refusal {
            Some(cause) => assert_refused(&billing, request, NO_PERMISSION, cause).await,
            None => drop(ask(&billing, request).await),
        }
    }
    eventually("the last line of the trail", async || {
        broker.output().matches("created user \"billing\"").count() == 2
    })
    .await;
    let output = broker.output();
    for deed in [
        r#"changed user "billing" from Normal, enabled to Normal, disabled"#,
        r#"changed the password of user "billing""#,
        r#"took from user "billing" the entry Custom Allow Pub,Sub on "Topic:orders""#,
        r#"gave user "billing" the entry Custom Allow Pub on "Topic:o*""#,
        r#"deleted user "billing""#,
    ] {
        let is_told =
            |line: &str| line.contains("audit: account \"operator\"") && line.contains(deed);
        assert!(output.lines().any(is_told), "{deed} is not in {output}");
    }
    let config = ask(&operator, Request::new(GET_BROKER_CONFIG)).await.body;
    let config = String::from_utf8_lossy(&config).into_owned();
    let checked = broker.cli("config check -c broker.conf").exits(0).out;
    for text in [output, config, checked, broker.get("/").unwrap().1] {
        assert!(!text.contains("-secret"), "{text}");
    }
}

#[tokio::test]
async fn a_producer_that_has_lost_its_right_is_not_asked_for_verdicts() {
    let quick = broker!().with("transactionTimeOut", 100);
    let (broker, operator, billing) =
        with_billing(quick.with("transactionCheckInterval", 100)).await;
    add_user(&operator, "shop", &BILLING).await;
    let shop = sign_in(broker.address(), "shop").await;
    for producer in [&billing, &shop] {
        join_as_producer(producer).await;
    }
    ask(
        &operator,
        update("billing", json!({"userStatus": "disable"})),
    )
    .await;
    send(&operator, 0, half("open")).await;
    // Producers are asked in turn, so the other's turn has come between two of these.
    for _ in 0..3 {
        tokio::select! {
            biased;
            _ = next_check(&billing) => panic!("a disabled user got a half message"),
            _ = next_check(&shop) => {}
        }
    }
}

#[tokio::test]
async fn only_a_super_user_sees_passwords_and_touches_super_users() {
    let inner = r#"{"accessKey":"peer","secretKey":"peer-secret"}"#;
    let broker = broker!().with("innerClientAuthenticationCredentials", inner);
    let (broker, operator, _) = with_billing(broker).await;
    add_user(&operator, "clerk", &["Allow All *"]).await;
    let clerk = sign_in(broker.address(), "clerk").await;
    let get = || Request::new(AUTH_GET_USER).field("username", "billing");
    let list = || Request::new(AUTH_LIST_USER).field("filter", "ill");
    let mut shown = json!({"username": "billing", "userType": "Normal", "userStatus": "enable"});
    for client in [&clerk, &operator] {
        assert_eq!(read_json(client, get()).await, shown);
        assert_eq!(read_json(client, list()).await, json!([shown]));
        shown["password"] = "billing-secret".into();
    }
    ask(&clerk, create_user("another", "Normal")).await;
    for request in [
        create_user("boss", "Super"),
        create_user("peer", "Normal"),
        update("clerk", json!({"userType": "super"})),
        update("operator", json!({"userType": "Normal"})),
        update("operator", json!({"password": "mine"})),
        Request::new(AUTH_DELETE_USER).field("username", "operator"),
    ] {
        assert_refused(&clerk, request, NO_PERMISSION, "only a super user").await;
    }
    let delete = Request::new(AUTH_DELETE_USER).field("username", "peer");
    assert_refused(&operator, delete, NO_PERMISSION, "change it in broker.conf").await;
    assert_refused(&operator, create_user("clerk", ""), NO_PERMISSION, "exists").await;
    assert_refused(
        &operator,
        put_entries("absent", &BILLING),
        NO_PERMISSION,
        "no user",
    )
    .await;
}

#[tokio::test]
async fn users_outlast_a_kill_in_files_that_only_the_owner_can_read() {
    let (mut broker, operator, _) = with_billing(broker!()).await;
    // These fill the journal, so some users are in the file and the last in the journal.
    let many = Vec::from_iter((0..10_000).map(|it| format!("Deny Pub Topic:t{it}-*")));
    let many = Vec::from_iter(
        many.iter()
            .map(String::as_str)
            .chain(["Allow Pub Topic:t*"]),
    );
    add_user(&operator, "wide", &many).await;
    add_user(&operator, "gone", &BILLING).await;
    ask(
        &operator,
        Request::new(AUTH_DELETE_USER).field("username", "gone"),
    )
    .await;
    ask(
        &operator,
        update("operator", json!({"password": "new-secret"})),
    )
    .await;
    broker.kill();
    broker.cli("store verify store").exits(0);
    broker.start();
    for (name, topic, may) in [
        ("billing", TOPIC, true),
        ("wide", "t9999", true),
        ("wide", "t9999-a", false),
        ("gone", TOPIC, false),
        ("operator", TOPIC, false),
    ] {
        let client = sign_in(broker.address(), name).await;
        assert_eq!(may_send(&client, topic).await, may, "{name} {topic}");
    }
    let config = broker.store().join("config");
    let files = fs::read_dir(&config).unwrap().map(|it| it.unwrap().path());
    let has_password =
        |path: &_| String::from_utf8_lossy(&fs::read(path).unwrap()).contains("-secret");
    let modes = Vec::from_iter(
        files
            .filter(has_password)
            .map(|it| it.metadata().unwrap().mode() & 0o777),
    );
    assert!(
        modes.len() >= 3 && modes.iter().all(|&mode| mode == 0o600),
        "{modes:?}"
    );

    // To start without them could bring back a password that was changed.
    broker.kill();
    for name in ["users.json", "users.json.bak"] {
        fs::write(config.join(name), "{}").unwrap();
    }
    assert!(broker.start_fails().output.contains("users.json"));
}

/// Never replace this fixture: add another.
#[tokio::test]
async fn users_of_format_version_1_are_read() {
    let mut broker = broker!().started();
    broker.terminate();
    let fixture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/store/fixtures/users-v1.tar.gz"
    );
    let mut tar = Command::new("tar");
    run(tar
        .args(["--no-same-owner", "-xzf", fixture])
        .current_dir(broker.store()))
    .exits(0);
    let broker = broker.with_users().started();
    for (name, topic, may) in [
        ("billing", TOPIC, true),
        ("billing", "secrets", false),
        ("resting", TOPIC, false),
        ("gone", TOPIC, false),
    ] {
        let client = sign_in(broker.address(), name).await;
        assert_eq!(may_send(&client, topic).await, may, "{name} {topic}");
    }
}
