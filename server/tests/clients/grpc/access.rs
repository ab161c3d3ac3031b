//! The SDKs' signatures, under each kind of access control. The account `billing` may use every
//! group, and every topic but `secrets`.

use serde_json::json;
use ullage_protocol::client::{Connection, Request};
use ullage_protocol::request::{AUTH_CREATE_ACL, AUTH_CREATE_USER};
use ullage_testkit::Client::{self, *};
use ullage_testkit::talk::{ask, block_on};
use ullage_testkit::{ACCOUNTS, broker, credentials};

use super::site::Site;

const SDKS: [Client; 3] = [GrpcJava, GrpcPython, GrpcNode];

fn run_as_billing(mut site: Site) {
    site.operator = credentials("operator");
    site.prepare("", &["secrets"]);
    let account = [("ACCESS_KEY", "billing"), ("SECRET_KEY", "billing-secret")];
    for sdk in SDKS {
        site.run(sdk, &["refused", "transaction-check", "retry"], &account);
    }
}

#[test]
fn accounts_of_plain_acl_yml() {
    // Its last account is `billing`.
    let defaults = "  defaultTopicPerm: PUB|SUB\n  defaultGroupPerm: SUB\n";
    let accounts = ACCOUNTS.replace("orders=PUB|SUB", "secrets=DENY") + defaults;
    let broker = broker!().with_accounts(&accounts);
    Site::ullage(&SDKS, broker, run_as_billing);
}

#[test]
fn users_and_policies() {
    let broker = broker!().with_users();
    let address = broker.address();
    let user = json!({ "username": "billing", "password": "billing-secret", "userType": "Normal" });
    let entries = [("Topic:*", "Allow"), ("Group:*", "Allow"), ("Topic:secrets", "Deny")].map(
        |(resource, decision)| json!({ "resource": resource, "actions": ["Pub", "Sub"], "decision": decision }),
    );
    let acl = json!({ "subject": "User:billing", "policies": [{ "entries": entries }] });
    Site::ullage(&SDKS, broker, |site| {
        block_on(async {
            let connection = Connection::connect(address).await.unwrap();
            let connection = connection.with_credentials(credentials("operator"));
            let request = Request::new(AUTH_CREATE_USER).field("username", "billing");
            ask(&connection, request.body(user.to_string())).await;
            let request = Request::new(AUTH_CREATE_ACL).field("subject", "User:billing");
            ask(&connection, request.body(acl.to_string())).await;
        });
        run_as_billing(site);
    });
}
