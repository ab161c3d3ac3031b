//! The SDKs' signatures, under each kind of access control. The account `billing` may use every
//! group, and every topic but `secrets`.

use std::fs;

use serde_json::json;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::{AUTH_CREATE_ACL, AUTH_CREATE_USER};
use ullage_protocol::signature::Credentials;
use ullage_testkit::Client::{self, *};
use ullage_testkit::broker;
use ullage_testkit::talk::{ask, block_on};

use super::site::Site;

const SDKS: [Client; 3] = [GrpcJava, GrpcPython, GrpcNode];
const ACCOUNTS: &str = "\
accounts:
- accessKey: operator
  secretKey: operator-secret
  admin: true
- accessKey: billing
  secretKey: billing-secret
  defaultTopicPerm: PUB|SUB
  defaultGroupPerm: SUB
  topicPerms: [secrets=DENY]
";

fn operator() -> Option<Credentials> {
    Some(Credentials::new("operator", "operator-secret"))
}

fn run_as_billing(mut site: Site) {
    site.operator = operator();
    site.prepare("", &["secrets"]);
    let account = [("ACCESS_KEY", "billing"), ("SECRET_KEY", "billing-secret")];
    for sdk in SDKS {
        site.run(sdk, &["refused", "transaction-check", "retry"], &account);
    }
}

#[test]
fn accounts_of_plain_acl_yml() {
    let broker = broker!().with("aclEnable", true);
    fs::write(broker.directory().join("plain_acl.yml"), ACCOUNTS).unwrap();
    Site::ullage(&SDKS, broker, run_as_billing);
}

#[test]
fn users_and_policies() {
    let first_user = json!({ "username": "operator", "password": "operator-secret" });
    let broker = broker!()
        .with("authenticationEnabled", true)
        .with("authorizationEnabled", true)
        .with("initAuthenticationUser", first_user);
    let address = broker.address();
    let user = json!({ "username": "billing", "password": "billing-secret", "userType": "Normal" });
    let entries = [("Topic:*", "Allow"), ("Group:*", "Allow"), ("Topic:secrets", "Deny")].map(
        |(resource, decision)| json!({ "resource": resource, "actions": ["Pub", "Sub"], "decision": decision }),
    );
    let acl = json!({ "subject": "User:billing", "policies": [{ "entries": entries }] });
    Site::ullage(&SDKS, broker, |site| {
        block_on(async {
            let connection = Connection::connect(address).await.unwrap();
            let connection = connection.with_credentials(operator());
            let request = Request::new(AUTH_CREATE_USER).field("username", "billing");
            ask(&connection, request.body(user.to_string())).await;
            let request = Request::new(AUTH_CREATE_ACL).field("subject", "User:billing");
            ask(&connection, request.body(acl.to_string())).await;
        });
        run_as_billing(site);
    });
}
