//! Who is shown a message, and who a report.

use base64::prelude::{BASE64_STANDARD, Engine};
use ullage_protocol::client::{Connection, NewMessage};
use ullage_protocol::signature::Credentials;
use ullage_testkit::Broker;

use crate::kit::*;

const TOKEN: &str = "the-token-of-broker-a";
const READER: &str = "reading:reading-secret";
const ACCOUNTS: &str = "accounts:
  - {accessKey: operator, secretKey: operator-secret, admin: true}
  - {accessKey: reading, secretKey: reading-secret, topicPerms: [orders=SUB]}
  - {accessKey: writing, secretKey: writing-secret, topicPerms: [orders=PUB]}
";

fn guarded() -> Broker {
    let broker = small_broker();
    std::fs::write(broker.directory().join("plain_acl.yml"), ACCOUNTS).unwrap();
    let inner = r#"{"accessKey":"operator","secretKey":"operator-secret"}"#;
    broker
        .with("aclEnable", true)
        .with("innerClientAuthenticationCredentials", inner)
}

fn visit(broker: &Broker, query: &str, login: &str) -> (u16, String) {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false);
    let mut request = ureq::Agent::from(config.build())
        .get(format!("http://{}/?{query}", broker.admin_address()));
    if !login.is_empty() {
        request = request.header(
            "Authorization",
            format!("Basic {}", BASE64_STANDARD.encode(login)),
        );
    }
    let mut answer = request.call().unwrap();
    (
        answer.status().as_u16(),
        answer.body_mut().read_to_string().unwrap(),
    )
}

#[tokio::test]
async fn a_body_needs_rights_on_its_topic_or_the_token_of_its_own_broker() {
    let mut first = guarded().started();
    let second = guarded()
        .with("brokerName", "broker-b")
        .with("namesrvAddr", first.name_server())
        .started();
    let mut ids = Vec::new();
    for (broker, body) in [(&first, "private-here"), (&second, "private-there")] {
        let client = Connection::connect(broker.address()).await.unwrap();
        let client = client.with_credentials(Some(Credentials::new("operator", "operator-secret")));
        client.create_topic(TOPIC, 1).await.unwrap();
        let message = NewMessage::new(body)
            .property("KEYS", "k")
            .property("note", body);
        ids.push(format!(
            "find={}",
            send(&client, 0, message).await.message_id
        ));
    }
    let by_key = "find=k&topic=orders";
    eventually("both brokers", async || {
        visit(&first, by_key, READER).1.contains("private-there")
    })
    .await;
    assert!(visit(&first, &ids[0], READER).1.contains("private-here"));
    for login in ["", "reading:wrong", "writing:writing-secret"] {
        for query in [by_key, &ids[0], &ids[1]] {
            let (_, page) = visit(&first, query, login);
            assert!(!page.contains("private-"), "{page}");
            assert!(
                page.contains("are hidden") || page.contains("not searched"),
                "{page}"
            );
        }
    }
    let signing_in = |login| visit(&first, &format!("{by_key}&sign_in"), login).0;
    assert_eq!(
        ["", "reading:wrong", READER].map(signing_in),
        [401, 401, 200]
    );

    let lag = |name| {
        format!(
            "lag -n {} --access-key {name} --secret-key {name}-secret",
            first.name_server()
        )
    };
    first.cli(&lag("operator")).exits(0);
    first.cli(&lag("reading")).exits(3).says("broker-b refuses");

    first.set("adminToken", TOKEN).restart();
    assert_eq!(visit(&first, by_key, READER).0, 401);
    let mut page = String::new();
    eventually("the other broker", async || {
        page = visit(&first, by_key, &format!(":{TOKEN}")).1;
        page.contains("broker-b was not searched: it refuses")
    })
    .await;
    assert!(page.contains("private-here") && !page.contains("private-there"));
}

#[tokio::test]
async fn the_white_list_of_another_broker_lends_a_visitor_no_rights() {
    let first = guarded().started();
    let second = guarded()
        .with("brokerName", "broker-b")
        .with("namesrvAddr", first.name_server());
    let rules = format!("{ACCOUNTS}globalWhiteRemoteAddresses: [127.0.0.1]\n");
    std::fs::write(second.directory().join("plain_acl.yml"), rules).unwrap();
    let second = second.started();
    let client = Connection::connect(second.address()).await.unwrap();
    client.create_topic(TOPIC, 1).await.unwrap();
    let sent = send(&client, 0, NewMessage::new("private-there")).await;
    let by_id = format!("find={}", sent.message_id);
    eventually("the other broker", async || {
        visit(&first, &by_id, READER).1.contains("private-there")
    })
    .await;
    let (_, page) = visit(&first, &by_id, "writing:writing-secret");
    assert!(page.contains("are hidden"), "{page}");
    assert!(!page.contains("private-"), "{page}");
}
