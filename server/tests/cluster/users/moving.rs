//! Users on their way from RocketMQ, and back.

use std::os::unix::fs::MetadataExt;

use ullage_testkit::{Need, Signal, Stock, USER_SETTINGS, needs};

use super::decisions::{add_users, assert_decisions};
use super::tools::as_operator;
use super::*;

#[test]
fn rocketmq_decides_alike_and_its_users_move_in_and_back() {
    if !needs(&[Need::Stock]) {
        return;
    }
    let (mut stock, mut broker) = (
        Stock::start_name_server(SCRATCH),
        small_broker().with_users(),
    );
    let (source, copy) = (
        stock.directory().join("store"),
        broker.directory().join("copy.json"),
    );
    start_small(&mut stock, &source, &USER_SETTINGS);
    stock.inside(|| {
        block_on(async {
            add_users(&sign_in(stock.address(), "operator").await).await;
            assert_decisions(stock.address(), true).await;
            copy_back(&stock).await;
        });
        let fetch = format!("store fetch-users {} copy.json", stock.address());
        broker.cli(&fetch).exits(2).says("sign as one");
        let fetched = broker.cli(&format!("{fetch} {AS_OPERATOR}"));
        fetched.exits(0).says("27 users");
    });
    assert_eq!(copy.metadata().unwrap().mode() & 0o777, 0o600);
    stock.stop_broker(Signal::TERM);

    let import = |options| migrate("import", &source, &broker.store(), options);
    let with_users = ["--users", copy.to_str().unwrap()];
    import(&["--dry-run"]).exits(0).says("fetch-users");
    import(&[]).exits(2).says("--without-users");
    import(&with_users).exits(0).says("Moved 27 users");
    broker.unset("initAuthenticationUser").start();
    block_on(assert_decisions(broker.address(), false));
    broker.terminate();
    let exported = migrate(
        "export",
        &broker.store(),
        &broker.directory().join("back"),
        &["--dry-run"],
    );
    exported.exits(0).says("27 users").says("copyUser");
}

async fn copy_back(stock: &Stock) {
    let (broker, operator, _) = with_billing(small_broker()).await;
    ask(
        &operator,
        put_entries("billing", &["Default Allow Pub Topic:bill* 127.0.0.1"]),
    )
    .await;
    add_user(&operator, "resting", &BILLING).await;
    let disable = json!({"userStatus": "disable"});
    ask(&operator, about_user(AUTH_UPDATE_USER, "resting", disable)).await;
    let commands = ["copyUser", "copyAcl"]
        .map(|it| format!("{it} -f {} -t {}", broker.address(), stock.address()));
    let home = broker.directory().join("tool");
    as_operator(
        &home,
        stock.name_server(),
        &commands.each_ref().map(String::as_str),
    );
    for (name, topic, may) in [
        ("billing", TOPIC, true),
        ("billing", "bills", true),
        ("billing", "secrets", false),
        ("resting", TOPIC, false),
    ] {
        let client = sign_in(stock.address(), name).await;
        let request = message("m").request(topic, 0);
        assert_eq!(is_let_in(&client, request).await, may, "{name} {topic}");
    }
}
