//! RocketMQ 5's users and policies.

mod changes;
mod decisions;
mod moving;
mod replicas;
mod settings;
mod tools;

use std::net::SocketAddr;

use serde_json::{Value, json};
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::*;
use ullage_protocol::response::NO_PERMISSION;
use ullage_testkit::{Broker, credentials};

use crate::kit::*;

const AS_OPERATOR: &str = "--access-key operator --secret-key operator-secret";
const BILLING: [&str; 2] = ["Allow Pub,Sub Topic:orders", "Allow Sub Group:billing"];

/// Starts a broker with [`TOPIC`], and signs in as its super user and as the user of [`BILLING`].
async fn with_billing(broker: Broker) -> (Broker, Connection, Connection) {
    let broker = broker.with_users().started();
    let operator = sign_in(broker.address(), "operator").await;
    operator.create_topic(TOPIC, 1).await.unwrap();
    add_user(&operator, "billing", &BILLING).await;
    let billing = sign_in(broker.address(), "billing").await;
    (broker, operator, billing)
}

pub(crate) async fn sign_in(address: SocketAddr, name: &str) -> Connection {
    let connection = Connection::connect(address).await.unwrap();
    connection.with_credentials(credentials(name))
}

fn about_user(code: i32, name: &str, body: Value) -> Request {
    Request::new(code)
        .field("username", name)
        .body(body.to_string())
}

fn create_user(name: &str, kind: &str) -> Request {
    let body = json!({"password": format!("{name}-secret"), "userType": kind});
    about_user(AUTH_CREATE_USER, name, body)
}

fn about_acl(code: i32, name: &str) -> Request {
    Request::new(code).field("subject", &*format!("User:{name}"))
}

/// Each entry is `[Default] Allow Pub,Sub Topic:a* [10.0.0.0/8]`.
fn put_entries(name: &str, entries: &[&str]) -> Request {
    let policy = |kind: &str| {
        let own = entries
            .iter()
            .filter_map(|text| match text.strip_prefix("Default ") {
                Some(rest) => (kind == "Default").then_some(rest),
                None => (kind == "Custom").then_some(*text),
            });
        let own = Vec::from_iter(own.map(|text| {
            let words = Vec::from_iter(text.split(' '));
            let actions = Vec::from_iter(words[1].split(','));
            json!({"decision": words[0], "actions": actions, "resource": words[2], "sourceIps": words[3..]})
        }));
        (!own.is_empty()).then(|| json!({"policyType": kind, "entries": own}))
    };
    let policies = Vec::from_iter(["Custom", "Default"].into_iter().filter_map(policy));
    let body = json!({"subject": format!("User:{name}"), "policies": policies});
    about_acl(AUTH_CREATE_ACL, name).body(body.to_string())
}

pub(crate) async fn add_user(operator: &Connection, name: &str, entries: &[&str]) {
    ask(operator, create_user(name, "Normal")).await;
    if !entries.is_empty() {
        ask(operator, put_entries(name, entries)).await;
    }
}

async fn read_json(client: &Connection, request: Request) -> Value {
    serde_json::from_slice(&ask(client, request).await.body).unwrap()
}

async fn is_let_in(client: &Connection, request: Request) -> bool {
    client.call(request).await.unwrap().header.code != NO_PERMISSION
}

pub(crate) async fn may_send(client: &Connection, topic: &str) -> bool {
    match client.send(topic, 0, &message("m")).await {
        Ok(_) => true,
        Err(error) if error.code() == Some(NO_PERMISSION) => false,
        Err(error) => panic!("{error}"),
    }
}
