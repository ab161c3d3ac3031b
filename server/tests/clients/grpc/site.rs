//! A broker that serves gRPC in a network of its own, and the topics that the scenarios expect.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::{Value, json};
use ullage_protocol::body::TopicConfig;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP;
use ullage_protocol::signature::Credentials;
use ullage_testkit::talk::{ask, block_on, eventually};
use ullage_testkit::{Broker, Client, Need, Proxy, Stock, broker, in_new_network, needs};

use crate::SCRATCH;

const QUICK_CHECKS: [(&str, &str); 3] = [
    // A busy client may need many intervals for its answer.
    ("transactionCheckMax", "200"),
    ("transactionCheckInterval", "500"),
    ("transactionTimeOut", "1000"),
];
/// Ullage has these on by default.
const STOCK_FEATURES: [(&str, &str); 2] = [
    ("enablePropertyFilter", "true"),
    ("recallMessageEnable", "true"),
];

pub(super) struct Site {
    pub endpoint: SocketAddr,
    pub name_server: SocketAddr,
    broker: SocketAddr,
    /// It makes the topics and groups.
    pub operator: Option<Credentials>,
}

impl Site {
    /// Runs `work` against Ullage, or against RocketMQ and its proxy. The directory `tls` holds
    /// `server.pem` and `server.key`.
    pub(super) fn either(clients: &[Client], tls: Option<&Path>, work: impl FnOnce(Self) + Send) {
        if !crate::is_on_stock() {
            let mut broker = broker!();
            if let Some(tls) = tls {
                broker.set("tls.server.certPath", tls.join("server.pem").display());
                broker.set("tls.server.keyPath", tls.join("server.key").display());
            }
            Self::ullage(clients, broker, work);
        } else if has(clients) && needs(&[Need::Stock]) {
            let stock = Stock::start(SCRATCH, &[&QUICK_CHECKS[..], &STOCK_FEATURES].concat());
            let site = Self::new(Proxy::ADDRESS, stock.name_server(), stock.address());
            stock.inside(|| site.behind_proxy(tls, work));
        }
    }

    pub(super) fn ullage(clients: &[Client], mut broker: Broker, work: impl FnOnce(Self) + Send) {
        if !has(clients) {
            return;
        }
        in_new_network(|| {
            for (key, value) in QUICK_CHECKS {
                broker.set(key, value);
            }
            broker.start();
            work(Self::new(
                broker.grpc_address(),
                broker.name_server(),
                broker.address(),
            ));
            let status = broker.terminate().status;
            assert!(status.success(), "SIGTERM ended the broker with {status}");
        });
    }

    /// Runs `work` with RocketMQ's proxy for the endpoint.
    pub(super) fn behind_proxy(mut self, tls: Option<&Path>, work: impl FnOnce(Self)) {
        let mut settings = json!({
            "minInvisibleTimeMillsForRecv": 1000,
            "grpcClientConsumerMinLongPollingTimeoutMillis": 500,
            // RocketMQ wakes no poll for a retry.
            "grpcClientConsumerMaxLongPollingTimeoutMillis": 2000,
            "transactionHeartbeatPeriodSecond": 1,
        });
        if let Some(tls) = tls {
            settings["tlsTestModeEnable"] = json!(false);
            settings["tlsCertPath"] = json!(tls.join("server.pem"));
            settings["tlsKeyPath"] = json!(tls.join("server.key"));
        }
        let _proxy = Proxy::start(SCRATCH, self.name_server, &settings);
        self.endpoint = Proxy::ADDRESS;
        work(self);
    }

    /// Runs scenarios side by side, each with a new topic and a new group.
    #[track_caller]
    pub(super) fn run(&self, client: Client, scenarios: &[&str], environment: &[(&str, &str)]) {
        let prefix = prefix(client);
        self.prepare(&prefix, scenarios);
        let environment = [environment, &[("PREFIX", &prefix)]].concat();
        let running = client.start(self.endpoint, scenarios, SCRATCH, &environment);
        running.finish();
    }

    /// Makes a topic and a group for each name. Its first word is the type of its messages.
    pub(super) fn prepare(&self, prefix: &str, names: &[&str]) {
        block_on(async {
            let broker = Connection::connect(self.broker).await.unwrap();
            let broker = broker.with_credentials(self.operator.clone());
            let mut topics = Vec::new();
            for name in names {
                let mut kinds = ["fifo", "delay", "transaction"].into_iter();
                let kind = kinds.find(|it| name.starts_with(it)).unwrap_or("normal");
                let group = json!({
                    "groupName": format!("{prefix}{name}"),
                    "consumeMessageOrderly": kind == "fifo",
                    "retryMaxTimes": 2,
                    "groupRetryPolicy": retry_policy(prefix),
                });
                let request = Request::new(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP);
                ask(&broker, request.body(group.to_string())).await;
                topics.push((TopicConfig::new(format!("{prefix}{name}"), 4), kind));
                if name.ends_with("dead-letter") {
                    // The proxy remembers for 20 seconds that a topic was missing.
                    let dead_letters = format!("%DLQ%{prefix}{name}");
                    topics.push((TopicConfig::new(&dead_letters, 1), "normal"));
                }
            }
            for (topic, kind) in &topics {
                let attribute = format!("+message.type={}", kind.to_uppercase());
                let request = Request::set_topic(topic).field("attributes", attribute.as_str());
                ask(&broker, request).await;
            }
            let name_server = Connection::connect(self.name_server).await.unwrap();
            for (topic, _) in &topics {
                let is_routed = async || name_server.route(&topic.topic_name).await.is_ok();
                eventually("a route", is_routed).await;
            }
        });
    }

    fn new(endpoint: SocketAddr, name_server: SocketAddr, broker: SocketAddr) -> Self {
        Self {
            endpoint,
            name_server,
            broker,
            operator: None,
        }
    }
}

/// The names of a client's topics and groups begin with this.
pub(super) fn prefix(client: Client) -> String {
    format!("{client:?}-")
}

/// Each retry comes after a second. Node's SDK reads only the one kind, and Python's only the other.
fn retry_policy(names: &str) -> Value {
    if names == prefix(Client::GrpcNode) {
        let policy = json!({ "initial": 1000, "max": 1000, "multiplier": 1 });
        json!({ "type": "EXPONENTIAL", "exponentialRetryPolicy": policy })
    } else {
        json!({ "type": "CUSTOMIZED", "customizedRetryPolicy": { "next": [1000, 1000, 1000] } })
    }
}

fn has(clients: &[Client]) -> bool {
    needs(&[Need::Root]) && (clients.iter()).all(|&client| needs(&[Need::Client(client)]))
}
