//! Reports on all the brokers that a name server knows.

use std::io::Read;
use std::net::TcpListener;

use serde_json::{Value, json};
use ullage_protocol::client::{Connection, Pull, Request};
use ullage_protocol::request::REGISTER_BROKER;
use ullage_testkit::{Broker, Signal, run};

use crate::kit::*;

/// Both have [`TOPIC`], and the first has the name server.
pub(crate) async fn two_brokers() -> ([Broker; 2], [Connection; 2]) {
    let first = small_broker().started();
    let second = small_broker().with("brokerName", "broker-b");
    let second = second.with("namesrvAddr", first.name_server()).started();
    let clients = [with_topic(&first).await, with_topic(&second).await];
    let name_server = Connection::connect(first.name_server()).await.unwrap();
    eventually("both routes", async || {
        name_server.route(TOPIC).await.unwrap().broker_datas.len() == 2
    })
    .await;
    ([first, second], clients)
}

#[tokio::test]
async fn a_group_is_counted_and_judged_over_all_brokers() {
    let ([first, second], [a, b]) = two_brokers().await;
    let all = |words: &str| first.cli(&format!("{words} -n {}", first.name_server()));
    for (client, count) in [(&a, 10), (&b, 20)] {
        send_mixed(client, 0, count).await;
        client.commit_offset(GROUP, TOPIC, 0, 0).await.unwrap();
    }
    let row = all("lag --queues --json").exits(1).json()[0].take();
    assert_tells(
        &row,
        &["Offline on broker-b and broker-a, with 30 messages waiting"],
    );
    let shares = [
        &row["brokers"][1]["backlog"],
        &row["queues"][2]["backlog"],
        &row["queues"][2]["broker"],
    ];
    assert_eq!(json!(shares), json!([20, 20, "broker-b"]));
    all("lag --queues").says("billing on orders, by queue of broker-b");
    // The tests' NAMESRV_ADDR does not count.
    assert_eq!(first.cli("lag --json").json()[0]["backlog"], 10);

    // Four members share four queues, of which each broker has two. A named group is looked at afresh.
    let mut members = Vec::new();
    for (at, broker) in [&first, &second].into_iter().enumerate() {
        for number in 0..4 {
            let client = connect(broker).await;
            client
                .heartbeat(&member(&format!("m{number}"), GROUP, "*"))
                .await
                .unwrap();
            if number / 2 == at {
                client
                    .pull(&Pull::new(GROUP, TOPIC, number as i32 % 2, 0))
                    .await
                    .unwrap();
            }
            members.push(client);
        }
        if at == 0 {
            all("lag billing")
                .says("Its members read on broker-a but not on broker-b, with 20 messages");
        }
    }
    let row = all("lag billing --json").json()[0].take();
    assert_eq!(row["members"], 4);
    first.cli("lag billing").says("2 of 4 members are idle");
    assert!(!all("lag billing").out.contains("idle"));

    drop(members);
    b.delete_topic(TOPIC).await.unwrap();
    all("retention losses")
        .exits(0)
        .says("== broker-b == WHEN")
        .says("20 unread messages in all");
    all("retention status")
        .exits(0)
        .says("== broker-a == sends accepted")
        .says("lost 20 unread");
    let plans = all("retention plan --json").exits(0).out;
    let plans = Vec::from_iter(
        plans
            .lines()
            .map(|it| serde_json::from_str::<Value>(it).unwrap()),
    );
    assert!(
        plans.len() == 2
            && plans[1]["broker"] == "broker-b"
            && plans[1]["report"]["limits"].is_array()
    );
    all("retention run").exits(1).says("one broker at a time");
}

#[tokio::test]
async fn a_broker_that_gives_no_report_is_named_and_none_is_sent_the_token() {
    const TOKEN: &str = "a-token-for-one-broker";
    let ([first, mut second], [a, _]) = two_brokers().await;
    a.commit_offset(GROUP, TOPIC, 0, 0).await.unwrap();
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let registration = Request::new(REGISTER_BROKER)
        .field("clusterName", "DefaultCluster")
        .field("brokerName", "mute")
        .field("brokerId", 0)
        .field("brokerAddr", &*mute.local_addr().unwrap().to_string());
    let registrar = Connection::connect(first.name_server()).await.unwrap();
    ask(&registrar, registration).await;
    second.signal(Signal::STOP);

    let all = |words: &str| {
        let mut command = first.command(&format!("{words} -n {}", first.name_server()));
        run(command.env("ULLAGE_ADMIN_TOKEN", TOKEN))
    };
    let frozen = format!("broker-b does not answer at {}", second.address());
    all("lag")
        .exits(3)
        .says("billing orders 0")
        .says("leaves out 2 brokers")
        .says(&frozen);
    let mut heard = Vec::new();
    mute.accept().unwrap().0.read_to_end(&mut heard).unwrap();
    let heard = String::from_utf8_lossy(&heard);
    assert!(heard.contains("/v1/") && !heard.contains(TOKEN), "{heard}");

    second.signal(Signal::CONT);
    drop(mute);
    let status = all("retention status --json").exits(1);
    assert_eq!(status.out.lines().count(), 3);
    status.says(r#"{"broker":"mute","report":null,"error":"does not answer at"#);
}
