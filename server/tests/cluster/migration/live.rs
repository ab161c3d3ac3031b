//! Ullage follows a RocketMQ master that checks users, and takes over from it.

use std::fs;
use std::path::{Path, PathBuf};

use ullage_protocol::body::GroupConfig;
use ullage_protocol::client::{Connection, Leased, Sent};
use ullage_protocol::response;
use ullage_testkit::{Broker, Need, Ran, Signal, Stock, USER_SETTINGS, needs, wait_until};

use super::numbers;
use crate::kit::*;
use crate::pop_groups::*;
use crate::users::{add_user, may_send, sign_in};

const EXPIRED: &str = "expired";
const MASTER: [(&str, &str); 6] = [
    ("brokerIP2", "127.0.0.1"),
    ("brokerRole", "SYNC_MASTER"),
    ("inSyncReplicas", "2"),
    ("slaveTimeout", "2000"),
    ("messageDelayLevel", "1s 1h"),
    ("timerFlushIntervalMs", "100"),
];
const ACCOUNT: &str = r#"{"accessKey":"operator","secretKey":"operator-secret"}"#;
const TOKEN: &str = "a-token-of-the-operator";

#[test]
fn a_slave_of_rocketmq_survives_crashes_and_takes_over_with_everything() {
    if !needs(&[Need::Stock]) {
        return;
    }
    let mut stock = Stock::start_name_server(SCRATCH);
    let store = stock.directory().join("store");
    let master = [&MASTER[..], &USER_SETTINGS].concat();
    let mut slave = small_broker()
        .with("adminToken", TOKEN)
        .with("authenticationEnabled", true)
        .with("brokerName", "broker-a")
        .with("brokerRole", "SLAVE")
        .with("brokerId", 1)
        .with("namesrvAddr", stock.name_server())
        .with("storePathCommitLog", "log")
        .with("messageDelayLevel", "1s 1s")
        .with("innerClientAuthenticationCredentials", ACCOUNT);
    stock.inside(|| slave.start());
    start_small(&mut stock, &store, &master);
    stock.inside(|| block_on(fill_through_a_crash(&stock, &mut slave)));

    stock.stop_broker(Signal::KILL);
    stock.inside(|| {
        await_obstacle(&slave, "not seen the master stop cleanly");
        takeover(&slave, "").exits(1).says("--force");
    });
    // RocketMQ expires nothing in its first minute.
    fs::remove_file(log_file(&store, 0)).unwrap();
    start_small(&mut stock, &store, &master);
    let mirror = slave.store().join("commitlog/mirror");
    wait_until("the expired file to be deleted", || {
        !log_file(&mirror, 0).exists() && fs::read_dir(mirror.join("trash")).unwrap().count() == 0
    });
    let (open, receipts) = stock.inside(|| block_on(leave_things_waiting(&stock, &slave)));

    stock.stop_broker(Signal::TERM);
    stock.inside(|| {
        let taken = takeover(&slave, "").exits(0);
        taken
            .says("1 linked and 1 copied")
            .says("1 delayed message, 1 timer and 1 half message");
        assert!(!mirror.exists());
        block_on(check_new_master(&stock, &slave, &open));
        block_on(async {
            let client = sign_in(slave.address(), "operator").await;
            go_on_with_workers(&client, &receipts).await;
            start_over_in_order(&client).await;
        });
        slave.kill();
        slave.start();
        takeover(&slave, "").exits(1).says("master already");
        let next = block_on(async {
            send(
                &sign_in(slave.address(), "operator").await,
                0,
                message("next"),
            )
            .await
        });
        assert_eq!(next.queue_offset, 42);
    });
}

fn log_file(store: &Path, number: u64) -> PathBuf {
    store.join(format!("commitlog/{:020}", number * FILE_BYTES))
}

fn takeover(slave: &Broker, options: &str) -> Ran {
    slave.cli(format!("cluster takeover --token {TOKEN} {options}").trim_end())
}

fn await_following(slave: &Broker) {
    wait_until("the slave to have the master's log", || {
        let seen = takeover(slave, "--dry-run --json").json();
        seen["trouble"].is_null() && seen["lag_bytes"] == 0
    });
}

fn await_obstacle(slave: &Broker, why: &str) {
    wait_until(why, || takeover(slave, "--dry-run").out.contains(why));
}

async fn fill_through_a_crash(stock: &Stock, slave: &mut Broker) {
    let stranger = Connection::connect(stock.address()).await.unwrap();
    let refusal = stranger.create_topic(TOPIC, 2).await.unwrap_err();
    assert_eq!(refusal.code(), Some(response::NO_PERMISSION));
    let client = sign_in(stock.address(), "operator").await;
    for topic in [TOPIC, EXPIRED] {
        client.create_topic(topic, 2).await.unwrap();
    }
    add_user(&client, "billing", &["Allow Pub Topic:new*"]).await;
    wait_until("the refusal to guard less than the master", || {
        slave.output().contains("it has authorizationEnabled=true")
    });
    slave.set("authorizationEnabled", true).restart();
    await_following(slave);
    client.send(EXPIRED, 0, &message("old")).await.unwrap();
    for number in 0..20 {
        send(&client, 0, large(&number.to_string())).await;
    }
    slave.kill();
    let alone = client.call(large("20").request(TOPIC, 0)).await.unwrap();
    assert_ne!(alone.header.code, response::SUCCESS);

    let refused = slave.set("brokerRole", "ASYNC_MASTER").set("brokerId", 0);
    assert!(refused.start_fails().output.contains("cluster takeover"));
    slave.set("brokerRole", "SLAVE").set("brokerId", 1).start();
    await_following(slave);
    for number in 21..40 {
        send(&client, 0, large(&number.to_string())).await;
    }
    takeover(slave, "").exits(1).says("still runs");
}

/// Returns a half message that is still open, and the receipts of what is in flight.
async fn leave_things_waiting(stock: &Stock, slave: &Broker) -> (Sent, [Leased; 4]) {
    await_following(slave);
    let client = sign_in(stock.address(), "operator").await;
    let receipts = pop_from_stock(&client).await;
    create_group(&client, GroupConfig::new(GROUP)).await;
    client.commit_offset(GROUP, TOPIC, 0, 30).await.unwrap();
    send(&client, 1, delayed("level-done", 1)).await;
    read_with(&client, TOPIC, 1, &["level-done"]).await;
    send(&client, 1, timer("timer-done", now_ms() + 500)).await;
    read_with(&client, TOPIC, 1, &["timer-done"]).await;
    ask(
        &client,
        verdict(&send(&client, 1, half("committed")).await, COMMIT),
    )
    .await;
    send(&client, 1, delayed("level-pending", 2)).await;
    send(&client, 1, timer("tomorrow", now_ms() + 86_400_000)).await;
    let open = send(&client, 0, half("open")).await;

    let saved = slave
        .store()
        .join("commitlog/mirror/config/delayOffset.json");
    wait_until("the progress of the first delay level", || {
        fs::read_to_string(&saved).unwrap().contains("1:1")
    });
    await_revival(&client).await;
    wait_until("the progress of the revive log", || {
        let offsets = fs::read_to_string(saved.with_file_name("consumerOffset.json"));
        offsets.unwrap().contains("@CID_RMQ_SYS_REVIVE_GROUP")
    });
    client.send("newest", 1, &message("last")).await.unwrap();
    (open, receipts)
}

async fn check_new_master(stock: &Stock, master: &Broker, open: &Sent) {
    let name_server = Connection::connect(stock.name_server()).await.unwrap();
    let address = master.address().to_string();
    eventually("the new route", async || {
        let route = name_server.route(TOPIC).await;
        route.is_ok_and(|it| it.broker_datas[0].master_address() == Some(&*address))
    })
    .await;

    let billing = sign_in(master.address(), "billing").await;
    assert!(may_send(&billing, "newest").await && !may_send(&billing, "secrets").await);
    let client = sign_in(master.address(), "operator").await;
    assert_eq!(names(&read(&client, TOPIC, 0).await), numbers(15..40, &[]));
    assert_eq!(consume(&client, TOPIC, 0, 0).await, numbers(30..40, &[]));
    assert_eq!(bodies(&read(&client, "newest", 1).await), ["last"]);
    let next = client.send(EXPIRED, 0, &message("next")).await.unwrap();
    assert_eq!(next.queue_offset, 1);
    assert_eq!(
        bodies(&read_with(&client, TOPIC, 1, &["level-pending"]).await),
        ["level-done", "timer-done", "committed", "level-pending"]
    );
    ask(&client, verdict(open, COMMIT)).await;
    read_with(&client, TOPIC, 0, &["open"]).await;
    assert_eq!(send(&client, 0, message("new")).await.queue_offset, 41);
}
