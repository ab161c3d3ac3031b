//! Plays `script.txt`, which has every command of `mqadmin` 5.3.3, on Ullage and on RocketMQ.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ullage_protocol::client::{Connection, NewMessage, Pull, Request};
use ullage_protocol::request::VIEW_MESSAGE_BY_ID;
use ullage_testkit::{Cluster, Mqadmin, NameServer, Need, Signal, Stock, needs, single_spaced};

use crate::kit::*;

const KEY: &str = "7F00000100017F000001000100000000";
const PATIENCE: Duration = Duration::from_secs(60);

/// A broker with a follower and a controller.
struct Site<'a> {
    is_stock: bool,
    home: &'a Path,
    name_server: SocketAddr,
    controller: SocketAddr,
    broker: SocketAddr,
    follower: SocketAddr,
    /// This broker keeps users of its own.
    other: SocketAddr,
    store: &'a Path,
}

#[test]
fn each_works_on_ullage_or_is_listed_as_unsupported() {
    if !needs(&[Need::Mqadmin]) {
        return;
    }
    let replica = || small_broker().with("shards", 1);
    let replicas = [replica(), replica()].map(|it| it.with("traceTopicEnable", true));
    let name_server = NameServer::new(env!("CARGO_BIN_EXE_ullage"), SCRATCH);
    let mut cluster = Cluster::controlled(replicas.into(), vec![name_server]);
    // The first to start is replica 1, and leads.
    let follower = cluster.brokers.pop().unwrap();
    let mut cluster = cluster.started();
    cluster.brokers.push(follower.started());
    // Only a super user is shown the passwords that `copyUser` needs.
    let operator = r#"{"username":"operator","password":"operator-secret"}"#;
    let other = replica().with("authenticationEnabled", true);
    let other = other.with("initAuthenticationUser", operator).started();
    let leader = cluster.await_sync();
    let site = Site {
        is_stock: false,
        home: other.directory(),
        name_server: cluster.name_servers[0].address(),
        controller: cluster.name_servers[0].voter_address(),
        broker: cluster.brokers[leader].address(),
        follower: cluster.brokers[1 - leader].address(),
        other: other.address(),
        store: &cluster.brokers[leader].store(),
    };
    let lacking = block_on(site.play(|| cluster.brokers[leader].kill()));

    let page = read_file("../docs/compatibility.md");
    let (_, section) = page.split_once("\n## mqadmin\n").unwrap();
    let lines = section.lines().take_while(|it| !it.starts_with('#'));
    let cells = lines.filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let listed = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    assert_eq!(lacking, listed.map(String::from).collect());
}

/// `make test-stock` runs this, which shows that the script asks for what RocketMQ does.
#[test]
fn rocketmq_prints_the_same() {
    if env::var_os("ULLAGE_TEST_STOCK").is_none() || !needs(&[Need::Mqadmin, Need::Stock]) {
        return;
    }
    let voter = [
        "enableControllerInNamesrv=true",
        "controllerDLegerGroup=group",
        "controllerDLegerPeers=n0-127.0.0.1:9878",
        "controllerDLegerSelfId=n0",
    ];
    let settings = [
        ("enableControllerMode", "true"),
        ("controllerAddr", "127.0.0.1:9878"),
        ("traceTopicEnable", "true"),
        (
            "authenticationMetadataProvider",
            "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
        ),
        (
            "authorizationMetadataProvider",
            "org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider",
        ),
    ];
    let mut stock = Stock::start_name_server_with(SCRATCH, &voter);
    stock.start_broker(&settings);
    let ports = [("listenPort", "10921"), ("haListenPort", "10922")];
    let _follower = stock.start_other_broker("follower", &[&settings[..], &ports].concat());
    let on_port = |port| SocketAddr::new(stock.address().ip(), port);
    let site = Site {
        is_stock: true,
        home: stock.directory(),
        name_server: stock.name_server(),
        controller: on_port(9878),
        broker: stock.address(),
        follower: on_port(10921),
        other: on_port(10921),
        store: &stock.directory().join("store"),
    };
    stock.inside(|| block_on(site.play(|| stock.signal_broker(Signal::KILL))));
}

impl Site<'_> {
    /// Returns the commands that Ullage lacks. The head of the script explains its lines.
    async fn play(&self, mut kill_broker: impl FnMut()) -> BTreeSet<String> {
        let mut tool = Mqadmin::start("mqadmin", self.home, self.name_server);
        let help = tool.run("");
        let entries = help.lines().filter(|line| line.starts_with("   "));
        let all = BTreeSet::from_iter(entries.filter_map(|it| it.split_whitespace().next()));

        let client = Connection::connect(self.broker).await.unwrap();
        let script = self.fill_in(&self.prepare(&client).await);
        let lines = Vec::from_iter(
            script
                .lines()
                .filter(|it| !it.is_empty() && !it.starts_with('#')),
        );
        let (mut played, mut lacking, mut faults) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for step in lines.chunk_by(|_, next| next.starts_with(' ')) {
            let (sign, text) = step[0].split_once(' ').unwrap();
            let (name, wanted) = (text.split(' ').next().unwrap(), self.own_lines(&step[1..]));
            match sign {
                "$" | "?" => played.extend([name]),
                "-" => lacking.extend([name]),
                ">" => fs::write(self.home.join(text), wanted.join("\n")).unwrap(),
                "<" => {}
                "!" => kill_broker(),
                _ => panic!("{step:?} is no step"),
            }
            let start = Instant::now();
            while !">!".contains(sign) {
                let printed = single_spaced(&match sign {
                    "<" => fs::read_to_string(self.home.join(text)).unwrap_or_default(),
                    _ => tool.run(text),
                });
                let Some(fault) = judge(&printed, &wanted, sign != "<") else {
                    break;
                };
                if !"?<".contains(sign) || start.elapsed() > PATIENCE {
                    faults.push(format!("{text}: {fault} in {printed:.1500}"));
                    break;
                }
                thread::sleep(Duration::from_millis(200));
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        assert!(played.is_disjoint(&lacking));
        assert_eq!(&played | &lacking, all);
        lacking.into_iter().map(String::from).collect()
    }

    /// Makes what the head of the script describes, and returns the first message's id.
    async fn prepare(&self, client: &Connection) -> String {
        client.create_topic(TOPIC, 2).await.unwrap();
        let first = NewMessage::new("first").property("UNIQ_KEY", KEY);
        let first = send(client, 0, first.property("KEYS", "order-1")).await;
        for number in 1..30 {
            let tag = if number % 10 == 0 { "paid" } else { "other" };
            send(client, 0, message(&format!("m{number}")).tag(tag)).await;
        }
        let heartbeat = member("member-1", GROUP, "*");
        client.heartbeat(&heartbeat).await.unwrap();
        join_as_producer(client).await;
        let pull = Pull::new(GROUP, TOPIC, 0, 0);
        eventually("the index", async || {
            client.max_offset(TOPIC, 0).await.unwrap() == 30
        })
        .await;
        client.pull(&pull).await.unwrap();
        client.commit_offset(GROUP, TOPIC, 0, 12).await.unwrap();

        let view = Request::new(VIEW_MESSAGE_BY_ID).field("topic", TOPIC);
        let record = ask(client, view.field("offset", log_offset(&first))).await;
        fs::write(self.home.join("record"), record.body).unwrap();
        let trace = format!("Pub|1|region|shop|orders|{KEY}|tag|keys|127.0.0.1:1|5|77|0|true");
        let trace = NewMessage::new(trace.replace('|', "\u{1}")).property("KEYS", KEY);
        (client.send("RMQ_SYS_TRACE_TOPIC", 0, &trace).await).unwrap();
        first.message_id
    }

    fn fill_in(&self, id: &str) -> String {
        let values = [
            ("{name_server}", self.name_server.to_string()),
            ("{name_server_port}", self.name_server.port().to_string()),
            ("{controller}", self.controller.to_string()),
            ("{broker}", self.broker.to_string()),
            ("{follower}", self.follower.to_string()),
            ("{other}", self.other.to_string()),
            ("{store}", self.store.display().to_string()),
            ("{id}", id.to_owned()),
            ("{key}", KEY.to_owned()),
        ];
        let script = read_file("tests/operations/mqadmin/script.txt");
        (values.iter()).fold(script, |script, (name, value)| script.replace(name, value))
    }

    fn own_lines<'a>(&self, lines: &[&'a str]) -> Vec<&'a str> {
        let own = |line: &'a str| match line.split_once(": ") {
            Some(("RocketMQ", rest)) => self.is_stock.then_some(rest),
            Some(("Ullage", rest)) => (!self.is_stock).then_some(rest),
            _ => Some(line),
        };
        lines.iter().filter_map(|line| own(line.trim())).collect()
    }
}

fn judge(printed: &str, wanted: &[&str], is_from_tool: bool) -> Option<String> {
    assert!(!wanted.is_empty(), "a step expects nothing of {printed}");
    let may_fail = wanted.iter().any(|it| it.contains("Exception"));
    if is_from_tool && !may_fail && printed.contains("Exception") {
        return Some("a failure".into());
    }
    let unmet = wanted.iter().find(|line| match line.strip_prefix("not ") {
        Some(unwanted) => printed.contains(unwanted),
        None => !printed.contains(**line),
    });
    unmet.map(|line| format!("wanted {line:?}"))
}

fn read_file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}
