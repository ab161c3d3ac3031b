//! What outlives a leader, and what is refused when there are too few replicas or voters.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use ullage_protocol::body::{LockRequest, LockResponse, MessageQueue};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::json;
use ullage_protocol::request::*;
use ullage_protocol::response::SERVICE_NOT_AVAILABLE;
use ullage_testkit::{Broker, Cluster, Disk, Need, Signal, needs, wait_until};

use super::{brokers, name_server, pair, with_leader};
use crate::kit::*;

#[tokio::test]
async fn everything_outlives_the_leader_and_its_disk() {
    let mut cluster = Cluster::controlled(brokers(2), name_server());
    for broker in &mut cluster.brokers {
        broker.set("messageDelayLevel", "2s");
    }
    let (mut cluster, old, client) = with_leader(cluster).await;
    for body in ["read", "unread"] {
        send(&client, 0, message(body)).await;
        client.send("gone", 0, &message(body)).await.unwrap();
    }
    for topic in [TOPIC, "gone"] {
        client.commit_offset(GROUP, topic, 0, 1).await.unwrap();
    }
    let offsets = cluster.brokers[1 - old]
        .store()
        .join("config/consumerOffset.json");
    wait_until("the offsets to reach the follower", || {
        fs::read_to_string(&offsets).is_ok_and(|text| text.contains("orders@billing"))
    });
    client.delete_topic("gone").await.unwrap();
    ask(
        &client,
        Request::new(UPDATE_BROKER_CONFIG).body("fileReservedTime=99"),
    )
    .await;
    assert!(lock(&client, "first").await);
    let (open, committed) = (
        send(&client, 1, half("open")).await,
        send(&client, 1, half("committed")).await,
    );
    ask(&client, verdict(&committed, COMMIT)).await;
    send(&client, 0, delayed("delayed", 1)).await;
    send(&client, 0, timer("timer", now_ms() + 2000)).await;
    cluster.brokers[old].kill();
    fs::remove_dir_all(cluster.brokers[old].store()).unwrap();

    let leader = &cluster.brokers[cluster.await_successor(old)];
    let client = connect(leader).await;
    assert_eq!(client.read_offset(GROUP, TOPIC, 0).await.unwrap(), Some(1));
    assert!(!lock(&client, "second").await && lock(&client, "first").await);
    let settings = ask(&client, Request::new(GET_BROKER_CONFIG)).await.body;
    assert!(String::from_utf8_lossy(&settings).contains("fileReservedTime=99\n"));
    leader.cli("retention losses").says("topic-deleted");
    for half in [&committed, &open] {
        client.call(verdict(half, COMMIT)).await.unwrap();
    }
    assert_eq!(
        bodies(&read(&client, TOPIC, 1).await),
        ["committed", "open"]
    );
    let all = read_with(&client, TOPIC, 0, &["delayed", "timer"]).await;
    assert_eq!(bodies(&all)[..2], ["read", "unread"]);
    let name_server = Connection::connect(cluster.name_servers[0].address())
        .await
        .unwrap();
    let route = name_server.route(TOPIC).await.unwrap();
    assert_eq!(
        route.broker_datas[0].master_address(),
        Some(&*leader.address().to_string())
    );

    cluster.brokers[old].start();
    assert_eq!(cluster.await_sync(), 1 - old);
}

#[tokio::test]
async fn a_leader_that_wakes_up_replaced_acknowledges_nothing_of_its_own() {
    let (mut cluster, old, client) = pair().await;
    send(&client, 0, message("before")).await;
    cluster.brokers[old].signal(Signal::STOP);
    let stale = message("stale");
    let late = client.send(TOPIC, 0, &stale);
    let meanwhile = async {
        // The send must be in the old leader's socket before this thread blocks.
        pass(now_ms() + 50).await;
        let client = connect(&cluster.brokers[cluster.await_successor(old)]).await;
        assert_eq!(send(&client, 0, message("after")).await.queue_offset, 1);
        cluster.brokers[old].signal(Signal::CONT);
        client
    };
    let (late, client) = tokio::join!(late, meanwhile);
    assert_eq!(cluster.await_sync(), 1 - old);
    // It may also have been passed on to the new leader.
    let expected = ["before", "after"]
        .into_iter()
        .chain(late.ok().map(|_| "stale"));
    let expected = Vec::from_iter(expected);
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), expected);

    cluster.cli("cluster switch").exits(0);
    assert_eq!(cluster.await_sync(), old);
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), expected);
    assert!(cluster.assert_same_files() >= 2);
}

/// The second leader is the replica that had forwarded it, and the third is one that it forwards to.
#[tokio::test]
async fn a_producer_that_sends_nothing_more_is_known_to_each_new_leader() {
    let (mut cluster, old, _) = pair().await;
    let producer = connect(&cluster.brokers[1 - old]).await;
    join_as_producer(&producer).await;
    let await_producer = async |leader: &Broker| {
        let client = connect(leader).await;
        eventually("the leader to know the producer", async || {
            let list = Request::new(GET_PRODUCER_CONNECTION_LIST).field("producerGroup", PRODUCERS);
            client.ask(list).await.is_ok()
        })
        .await;
    };
    cluster.brokers[old].kill();
    await_producer(&cluster.brokers[cluster.await_successor(old)]).await;

    cluster.brokers[old].start();
    cluster.await_sync();
    cluster.cli("cluster switch").exits(0);
    assert_eq!(cluster.await_sync(), old);
    await_producer(&cluster.brokers[old]).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_moves_no_consumer() {
    let (mut cluster, leader, client) = pair().await;
    send(&client, 0, message("unread")).await;
    client.commit_offset(GROUP, TOPIC, 0, 0).await.unwrap();
    cluster.name_servers[0].stop(Signal::KILL);
    cluster.brokers[1 - leader].kill();
    let delete_group = Request::new(DELETE_SUBSCRIPTIONGROUP).field("groupName", GROUP);
    let requests = [
        Request::new(DELETE_TOPIC_IN_BROKER).field("topic", TOPIC),
        delete_group.field("cleanOffset", "true"),
        Request::new(INVOKE_BROKER_TO_RESET_OFFSET)
            .field("topic", TOPIC)
            .field("group", GROUP)
            .field("timestamp", -1)
            .field("isForce", "true"),
    ];
    let refuse = |it| assert_refused(&client, it, SERVICE_NOT_AVAILABLE, "nothing was changed");
    join_all(requests.map(refuse)).await;
    assert_eq!(client.read_offset(GROUP, TOPIC, 0).await.unwrap(), Some(0));
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["unread"]);
}

#[tokio::test]
async fn without_controllers_sends_go_on_until_a_follower_is_lost_too() {
    let (mut cluster, leader, client) = pair().await;
    cluster.name_servers[0].stop(Signal::KILL);
    send(&client, 0, message("on both")).await;
    cluster.brokers[1 - leader].kill();
    let alone = message("alone").request(TOPIC, 0);
    assert_refused(
        &client,
        alone,
        SERVICE_NOT_AVAILABLE,
        "no majority of the controllers",
    )
    .await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["on both"]);

    assert!(cluster.name_servers[0].try_start());
    eventually("the leader to go on alone", async || {
        client.send(TOPIC, 0, &message("on one")).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_replica_that_is_behind_leads_only_when_forced() {
    let (mut cluster, old, client) = pair().await;
    send(&client, 0, message("on both")).await;
    cluster.brokers[1 - old].kill();
    send(&client, 0, message("on one")).await;
    cluster.brokers[old].kill();
    let behind = &mut cluster.brokers[1 - old];
    behind.start();
    wait_until("it to give up on the leader", || {
        behind.output().contains("not following")
    });
    let switch = format!("cluster switch --to {}", behind.address());
    assert_eq!(behind.replication().unwrap()["is_leader"], false);
    cluster
        .cli("cluster status")
        .exits(1)
        .says("no leader that answers");
    cluster
        .cli("consume orders")
        .exits(1)
        .says("no broker is registered");
    cluster.cli(&switch).exits(1).says("--force");

    cluster.cli(&format!("{switch} --force")).exits(0);
    let client = connect(&cluster.brokers[cluster.await_successor(old)]).await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["on both"]);
    let losses = cluster.brokers[1 - old].cli("retention losses --topic orders");
    losses.says("orders 0 1 ? ? forced-failover");
    cluster.brokers[old].start();
    assert_eq!(cluster.await_sync(), 1 - old);
}

#[tokio::test]
async fn three_brokers_with_dledgers_keys_outlive_one_and_never_acknowledge_a_lone_copy() {
    let (mut cluster, first, client) =
        with_leader(Cluster::dledger(brokers(3), name_server())).await;
    send(&client, 0, message("three")).await;
    cluster.brokers[first].kill();
    let second = cluster.await_leader("two to be in sync", |_, status| {
        (status["followers"].as_array().unwrap().iter()).any(|it| it["in_sync"] == true)
    });
    let client = connect(&cluster.brokers[second]).await;
    eventually("a send", async || {
        client.send(TOPIC, 0, &message("two")).await.is_ok()
    })
    .await;
    cluster.brokers[3 - first - second].kill();
    let alone = message("one").request(TOPIC, 0);
    assert_refused(&client, alone, SERVICE_NOT_AVAILABLE, "").await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await), ["three", "two"]);
}

#[tokio::test]
async fn a_leader_whose_disk_fails_gives_the_lead_up_and_the_hook_runs() {
    if !needs(&[Need::Root]) {
        return;
    }
    let disk = Disk::ext4(SCRATCH, &["-m0"]);
    let mut cluster = Cluster::controlled(brokers(2), name_server());
    cluster.brokers[0].set("storePathRootDir", disk.root().join("store").display());
    let hook = cluster.brokers[1].directory().join("hook");
    fs::write(
        &hook,
        "#!/bin/sh\necho \"$ULLAGE_BROKER_NAME $ULLAGE_EPOCH\" > \"$0.ran\"\n",
    )
    .unwrap();
    fs::set_permissions(&hook, fs::Permissions::from_mode(0o700)).unwrap();
    cluster.brokers[1].set("promotionHook", hook.display());
    let (cluster, _, client) = with_leader(cluster).await;
    cluster
        .cli(&format!(
            "cluster switch --to {}",
            cluster.brokers[0].address()
        ))
        .exits(0);
    assert_eq!(cluster.await_sync(), 0);
    send(&client, 0, message("before")).await;

    disk.shut_down();
    assert!(client.send(TOPIC, 0, &message("refused")).await.is_err());
    let leader = &cluster.brokers[cluster.await_successor(0)];
    let client = connect(leader).await;
    send(&client, 0, message("after")).await;
    assert_eq!(bodies(&read(&client, TOPIC, 0).await)[0], "before");
    let told = format!("broker-a {}\n", leader.replication().unwrap()["epoch"]);
    wait_until("the hook", || {
        fs::read_to_string(hook.with_extension("ran")).is_ok_and(|it| it == told)
    });
}

#[test]
fn an_empty_replica_does_not_take_the_name_of_a_broker_that_runs_alone() {
    let mut cluster = Cluster::controlled(brokers(2), name_server());
    assert!(cluster.name_servers[0].try_start());
    cluster.brokers[0].unset("enableControllerMode").start();
    cluster.brokers[1].start();
    let refusal = format!("\"{}\" is already called", cluster.brokers[0].address());
    wait_until("the refusal", || {
        cluster.brokers[1].output().contains(&refusal)
    });
}

/// Says whether this member of [`GROUP`] gets the first queue.
async fn lock(client: &Connection, member: &str) -> bool {
    let queue = MessageQueue {
        topic: TOPIC.into(),
        broker_name: "broker-a".into(),
        queue_id: 0,
    };
    let body = LockRequest {
        consumer_group: GROUP.into(),
        client_id: member.into(),
        mq_set: [queue].into(),
    };
    let answer = ask(
        client,
        Request::new(LOCK_BATCH_MQ).body(json::to_vec(&body)),
    )
    .await;
    !answer
        .json::<LockResponse>()
        .unwrap()
        .lock_ok_mq_set
        .is_empty()
}
