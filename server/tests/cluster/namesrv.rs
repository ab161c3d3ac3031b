//! `ullage namesrv`: the name server by itself.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use ullage_protocol::Form;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::*;
use ullage_testkit::{ACCOUNTS, Client, NameServer, Need, Signal, Stock, mqadmin, needs, run};

use crate::kit::*;
use crate::name_servers::{joining, routes_become};

const ULLAGE: &str = env!("CARGO_BIN_EXE_ullage");

fn name_server() -> NameServer {
    NameServer::new(ULLAGE, SCRATCH)
}

async fn dial(server: &NameServer) -> Connection {
    Connection::connect(server.address()).await.unwrap()
}

fn about_key(code: i32, key: &str) -> Request {
    let request = Request::new(code).field("namespace", "ORDER_TOPIC_CONFIG");
    request.field("key", key)
}

fn registration(name: &str, topics: usize) -> Request {
    let topics = (0..topics).map(|number| {
        let name = format!("{name}-topic-{number}");
        (name.clone(), json!({ "topicName": name }))
    });
    let table = json!({ "topicConfigTable": serde_json::Map::from_iter(topics) });
    Request::new(REGISTER_BROKER)
        .field("clusterName", "DefaultCluster")
        .field("brokerName", name)
        .field("brokerAddr", format!("{name}:1"))
        .field("brokerId", 0)
        .body(json!({ "topicConfigSerializeWrapper": table }).to_string())
}

#[tokio::test]
async fn routes_and_values_are_back_after_a_stop_or_a_kill() {
    let mut server = name_server().with("orderMessageEnable", true).started();
    let on_loopback = format!("name server  {}\n", server.address());
    assert!(server.output().contains(&on_loopback));
    let mut broker = joining("broker-b", server.address()).started();
    with_topic(&broker).await;

    for (signal, order) in [(Signal::TERM, "broker-b:1"), (Signal::KILL, "broker-b:2")] {
        let put = about_key(PUT_KV_CONFIG, TOPIC).field("value", order);
        ask(&dial(&server).await, put).await;
        let exit = server.stop(signal);
        assert_eq!(exit.status.success(), signal == Signal::TERM);

        server = server.started();
        let names = dial(&server).await;
        routes_become(&names, &["broker-b"]).await;
        let route = Request::new(GET_ROUTEINFO_BY_TOPIC).field("topic", TOPIC);
        let route: Value = serde_json::from_slice(&names.call(route).await.unwrap().body).unwrap();
        assert_eq!(route["orderTopicConf"], order);
    }
    broker.kill();
    routes_become(&dial(&server).await, &[]).await;
}

#[tokio::test]
async fn a_changed_setting_outlasts_a_kill_and_holds_until_the_file_agrees() {
    let update = |text: &'static str| Request::new(UPDATE_NAMESRV_CONFIG).body(text);
    let gives_order = async |server: &NameServer| {
        let names = dial(server).await;
        ask(&names, registration("a", 1)).await;
        let route = Request::new(GET_ROUTEINFO_BY_TOPIC).field("topic", "a-topic-0");
        let route: Value = serde_json::from_slice(&ask(&names, route).await.body).unwrap();
        let shown = ask(&names, Request::new(GET_NAMESRV_CONFIG)).await.body;
        let (shown, is_given) = (
            str::from_utf8(&shown).unwrap(),
            route["orderTopicConf"] == "a:1",
        );
        assert!(shown.contains(&format!("orderMessageEnable={is_given}")));
        assert!(shown.contains("Credentials=******"), "{shown}");
        is_given
    };
    let inner = r#"{"accessKey":"brokers","secretKey":"brokers-secret"}"#;
    let mut server = (name_server().with("innerClientAuthenticationCredentials", inner)).started();
    let names = dial(&server).await;
    ask(
        &names,
        about_key(PUT_KV_CONFIG, "a-topic-0").field("value", "a:1"),
    )
    .await;
    assert_refused(
        &names,
        update("orderMessageEnable=true\nlistenPort=1"),
        16,
        "listenPort",
    )
    .await;
    assert_refused(
        &names,
        update("orderMessageEnable=yes"),
        29,
        "true or false",
    )
    .await;
    assert!(!gives_order(&server).await);
    ask(&names, update("orderMessageEnable=true")).await;
    assert!(gives_order(&server).await);
    let deed = r#"changed the setting orderMessageEnable from "false" to "true""#;
    eventually("the audit", async || server.output().contains(deed)).await;

    for (written, in_force) in [(false, true), (true, true), (false, false)] {
        server.stop(Signal::KILL);
        server = server.with("orderMessageEnable", written).started();
        assert_eq!(gives_order(&server).await, in_force);
    }

    server.stop(Signal::KILL);
    let server = server.with("authenticationEnabled", true).started();
    let stranger = dial(&server).await;
    for request in [
        Request::new(GET_NAMESRV_CONFIG),
        update("orderMessageEnable=true"),
    ] {
        assert_refused(&stranger, request, 16, "not signed").await;
    }
}

#[test]
fn a_start_is_refused_for_a_file_in_use_a_damaged_one_or_a_voter_without_peers() {
    let refusal = |mut server: NameServer| {
        assert!(!server.try_start());
        server.output()
    };
    let mut first = name_server().started();
    let file = first.directory().join("namesrv/kvConfig.json");
    let second = || name_server().with("kvConfigPath", file.display());
    assert!(refusal(second()).contains("give each its own kvConfigPath"));

    first.stop(Signal::TERM);
    fs::write(&file, "{}").unwrap();
    assert!(refusal(second()).contains("is damaged"));
    let controller = name_server().with("enableControllerInNamesrv", true);
    assert!(refusal(controller).contains("set controllerDLegerPeers too"));
}

#[tokio::test]
async fn accounts_tls_and_the_audit_trail_guard_its_port() {
    let server = name_server().with("aclEnable", true);
    fs::write(server.directory().join("plain_acl.yml"), ACCOUNTS).unwrap();
    let server = server.with("tls.server.mode", "enforcing").started();
    let credentials = r#"{"accessKey":"operator","secretKey":"operator-secret"}"#;
    let broker = joining("broker-b", server.address())
        .with("innerClientAuthenticationCredentials", credentials)
        .with("tls.enable", true)
        .started();
    with_topic(&broker).await;
    let audit = "on the name server port registered broker \"broker-b\"";
    eventually("an audit line", async || {
        let is_audit = |line: &str| line.contains(audit) && line.contains("account \"operator\"");
        server.output().lines().any(is_audit)
    })
    .await;
    let cli = |words: &str| {
        let mut command = Command::new(ULLAGE);
        let address = server.address().to_string();
        run(command.args(words.split(' ')).env("NAMESRV_ADDR", address))
    };
    cli("send orders hello --tls").exits(0);
    cli("send orders hello").exits(1);
    cli("topic list --tls").exits(1).says("not signed");
}

#[tokio::test]
async fn unfinished_frames_and_unread_answers_hold_up_no_route() {
    let server = name_server().started();
    let names = dial(&server).await;
    ask(&names, registration("first", 5000)).await;

    // Together these pass the room for long frames.
    let long = Request::new(PUT_KV_CONFIG).body(vec![0; 12 << 20]);
    let long = long.encode(Form::Json, 0, false).unwrap();
    let unfinished = [(); 3].map(|()| {
        let mut socket = TcpStream::connect(server.address()).unwrap();
        socket.write_all(&long[..long.len() - 1]).unwrap();
        socket
    });
    let list = Request::new(GET_ALL_TOPIC_LIST_FROM_NAMESERVER);
    let mut deaf = TcpStream::connect(server.address()).unwrap();
    let lists = list.encode(Form::Json, 0, false).unwrap().repeat(200);
    deaf.write_all(&lists).unwrap();

    names.route("first-topic-7").await.unwrap();
    // One of them has had to take the single turn, which ends soon.
    eventually("a slow sender to be closed", async || {
        server.output().contains("took too long")
    })
    .await;
    ask(&names, registration("second", 5000)).await;
    assert_eq!(names.topics().await.unwrap().len(), 10_000);
    assert_ne!(deaf.read(&mut [0; 4]).unwrap(), 0);
    drop(unfinished);
}

#[test]
fn rocketmqs_broker_client_and_mqadmin_work_with_it() {
    if !needs(&[Need::Stock, Need::Mqadmin, Need::Client(Client::Java5)]) {
        return;
    }
    let mut stock = Stock::start_name_server(SCRATCH);
    let server = stock.inside(|| name_server().started());
    let both = format!("{};{}", server.address(), stock.name_server());
    stock.start_broker(&[("namesrvAddr", &both)]);
    stock.inside(|| {
        let ullage = joining("ullage", server.address()).started();
        block_on(async {
            let broker = Connection::connect(stock.address()).await.unwrap();
            broker.create_topic(TOPIC, 2).await.unwrap();
            with_topic(&ullage).await;
            routes_become(&dial(&server).await, &["broker-a", "ullage"]).await;
        });
        let commands = [
            "topicRoute -t orders",
            "updateKvConfig -s colours -k sky -v blue",
            "wipeWritePerm -b broker-a",
        ];
        let printed = mqadmin("mqadmin", server.directory(), server.address(), &commands);
        assert!(printed[0].contains("broker-a") && printed[0].contains("ullage"));
        let saved = fs::read_to_string(server.directory().join("namesrv/kvConfig.json"));
        assert_eq!(
            saved.unwrap(),
            r#"{"configTable":{"colours":{"sky":"blue"}}}"#
        );
        block_on(async {
            routes_become(&dial(&server).await, &["broker-a (drained)", "ullage"]).await;
        });
    });
    stock.stop_broker(Signal::KILL);
    stock.inside(|| {
        let _ullage = joining("ullage", server.address()).started();
        Client::Java5.run(server.address(), &["sync", "push"], SCRATCH);
    });
}
