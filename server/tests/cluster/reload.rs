//! SIGHUP reloads the settings, and ends no process.

use std::fs;
use std::process::Command;

use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::*;
use ullage_testkit::{Broker, Cluster, NameServer, Process, Signal, broker, run, wait_until};

use crate::kit::*;

const ULLAGE: &str = env!("CARGO_BIN_EXE_ullage");

#[track_caller]
fn assert_has(log: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|it| log.contains(it)),
        "{parts:?} in {log}"
    );
}

async fn has_setting(broker: &Broker, line: &str) -> bool {
    let answer = ask(&connect(broker).await, Request::new(GET_BROKER_CONFIG)).await;
    String::from_utf8_lossy(&answer.body)
        .lines()
        .any(|it| it == line)
}

async fn await_setting(broker: &Broker, line: &str) {
    eventually(line, async || has_setting(broker, line).await).await
}

#[tokio::test]
async fn live_keys_apply_and_are_audited_and_the_others_are_named() {
    let mut broker = broker!()
        .with("retentionBytes", "1TiB")
        .with("adminToken", "the-first-of-two-tokens")
        .started();
    let client = with_topic(&broker).await;
    broker.unset("retentionBytes").set("brokerPermission", 4);
    broker.set("adminToken", "the-second-of-two-tokens");
    let log = broker.set("maxMessageSize", "1MiB").reload();
    assert_has(
        &log,
        &[
            r#"audit: SIGHUP changed the setting brokerPermission from "6" to "4""#,
            r#"audit: SIGHUP changed the setting retentionBytes from "1099511627776" to unset"#,
            "only a restart applies the change of adminToken, maxMessageSize\n",
        ],
    );
    assert!(!log.contains("two-tokens"));
    await_setting(&broker, "brokerPermission=4").await;
    assert!(has_setting(&broker, "maxMessageSize=4194304").await);
    assert!(!has_setting(&broker, "retentionBytes=1099511627776").await);
    let routes = Connection::connect(broker.name_server()).await.unwrap();
    assert_eq!(routes.route(TOPIC).await.unwrap().queue_datas[0].perm, 4);
    assert_has(&broker.reload(), &["maxMessageSize", "and changed 0"]);
    client.max_offset(TOPIC, 0).await.unwrap();
}

#[tokio::test]
async fn a_change_by_mqadmin_holds_until_its_own_key_is_edited() {
    let mut broker = broker!().started();
    let update = Request::new(UPDATE_BROKER_CONFIG).body(b"fileReservedTime=500".to_vec());
    ask(&connect(&broker).await, update).await;
    broker.set("deleteFileBatchMax", 3).reload();
    await_setting(&broker, "deleteFileBatchMax=3").await;
    assert!(has_setting(&broker, "fileReservedTime=500").await);
    broker.set("fileReservedTime", 96).reload();
    await_setting(&broker, "fileReservedTime=96").await;
    broker.unset("fileReservedTime").restart();
    assert!(has_setting(&broker, "fileReservedTime=72").await);
}

#[tokio::test]
async fn a_broken_file_changes_nothing() {
    let mut broker = broker!().with("fileReservedTime", 500).started();
    let log = broker
        .set("fileReservedTime", 1)
        .set("shards", "many")
        .reload();
    assert_has(
        &log,
        &["keeping the settings", "broker.conf:", "shards=many"],
    );
    let file = broker.directory().join("broker.conf");
    for (text, cause) in [
        (Some(""), "check that the file is whole"),
        (None, "is missing"),
    ] {
        text.map_or_else(|| fs::remove_file(&file), |it| fs::write(&file, it))
            .unwrap();
        broker.signal(Signal::HUP);
        wait_until(cause, || broker.output().contains(cause));
    }
    assert!(has_setting(&broker, "fileReservedTime=500").await);
    assert!(!broker.output().contains("audit: SIGHUP"));
}

#[tokio::test]
async fn a_follower_keeps_its_changes_for_when_it_leads_and_a_voter_goes_on() {
    let replicas = Vec::from_iter((0..2).map(|_| small_broker()));
    let server = NameServer::new(ULLAGE, SCRATCH);
    let mut cluster = Cluster::controlled(replicas, vec![server]).started();
    let follower = 1 - cluster.await_sync();
    cluster.brokers[follower]
        .set("fileReservedTime", 96)
        .reload();
    let log = cluster.name_servers[0].reload_with("controllerDLegerGroup", "other");
    assert_has(
        &log,
        &["only a restart applies the change of controllerDLegerGroup"],
    );
    cluster.cli("cluster switch").exits(0);
    cluster.await_leader("the switch", |it, _| it == follower);
    assert!(has_setting(&cluster.brokers[follower], "fileReservedTime=96").await);
    cluster.brokers[follower]
        .set("fileReservedTime", 97)
        .reload();
    await_setting(&cluster.brokers[follower], "fileReservedTime=97").await;
}

#[tokio::test]
async fn a_name_server_applies_its_live_key() {
    let mut server = NameServer::new(ULLAGE, SCRATCH).started();
    let client = Connection::connect(server.address()).await.unwrap();
    let log = server.reload_with("orderMessageEnable", true);
    assert_has(
        &log,
        &["audit: SIGHUP changed the setting orderMessageEnable"],
    );
    let log = server.reload_with("orderMessageEnable", "perhaps");
    assert_has(&log, &["keeping the settings", "write true or false"]);
    eventually("the setting", async || {
        let settings = ask(&client, Request::new(GET_NAMESRV_CONFIG)).await.body;
        String::from_utf8_lossy(&settings).contains("orderMessageEnable=true")
    })
    .await;
}

#[test]
fn a_slave_that_waits_for_its_master_reloads() {
    let server = NameServer::new(ULLAGE, SCRATCH).started();
    let mut slave = broker!()
        .with("brokerRole", "SLAVE")
        .with("brokerId", 1)
        .with("namesrvAddr", server.address())
        .started();
    assert_has(
        &slave.set("fileReservedTime", 96).reload(),
        &["and changed 1"],
    );
    assert!(slave.terminate().status.success());
}

/// The settings come through a pipe, so the test knows when the broker has only just begun.
#[tokio::test]
async fn a_storm_of_signals_breaks_off_no_recovery_and_no_stop() {
    let mut broker = small_broker().started();
    let client = with_topic(&broker).await;
    for number in 0..40 {
        send(&client, 0, large(&number.to_string())).await;
    }
    broker.kill();
    let pipe = broker.directory().join("pipe");
    run(Command::new("mkfifo").arg(&pipe)).exits(0);
    let mut command = Command::new(ULLAGE);
    command
        .args(["serve", "-c"])
        .arg(&pipe)
        .env_remove("NAMESRV_ADDR");
    let mut process = Process::spawn(command, &pipe.with_extension("log"));
    let mut writer = fs::File::create(&pipe).unwrap();
    process.signal(Signal::HUP);
    let mut settings = fs::File::open(broker.directory().join("broker.conf")).unwrap();
    std::io::copy(&mut settings, &mut writer).unwrap();
    drop(writer);
    wait_until("the start", || {
        process.signal(Signal::HUP);
        process.output().contains("ready\n")
    });
    assert_eq!(
        connect(&broker).await.max_offset(TOPIC, 0).await.unwrap(),
        40
    );
    process.signal(Signal::TERM);
    let pid = rustix::process::Pid::from_raw(process.pid() as i32).unwrap();
    wait_until("the stop", || {
        // Until it has been waited for, the pid is still this process's.
        rustix::process::kill_process(pid, Signal::HUP).unwrap();
        process.status().is_some()
    });
    assert!(process.status().unwrap().success());
    assert_has(&process.output(), &["is no regular file"]);
}
